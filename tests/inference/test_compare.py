"""An experiment and a simulation of one flow, whose scales and differences are planted."""

import numpy as np
import pytest
import xarray
from scipy import ndimage

import simreal_jax
from simreal_jax.cli.app import main
from simreal_jax.inference.overlay import seen


def wake(t, y, x):
    """A stream function: a wake that recovers, and waves that grow in it and then fade."""

    def psi(t, y, x):
        width = 0.5 + 0.06 * x
        mean = y - 0.8 * np.exp(-x / 6) * width * np.tanh(y / width)
        return mean + 0.15 * x * np.exp(-x / 2.5 - y**2) * np.sin(1.5 * x - 1.1 * t)

    t, y, x = np.meshgrid(t, y, x, indexing="ij")
    u = (psi(t, y + 1e-4, x) - psi(t, y - 1e-4, x)) / 2e-4
    return {"u": u, "v": (psi(t, y, x - 1e-4) - psi(t, y, x + 1e-4)) / 2e-4}


def labelled(fields, t, y, x):
    return xarray.Dataset(
        {n: (tuple("tyx"), q) for n, q in fields.items()}, {"t": t, "y": y, "x": x}
    )


AXES = 0.2 * np.arange(130), np.linspace(-2.5, 2.5, 41), np.linspace(0, 9, 61)
SIM = labelled(wake(*AXES), *AXES)
T, Y, X = 3 + 0.27 * np.arange(110), np.linspace(-1.7, 2.1, 24), np.linspace(1.2, 7.5, 36)
DEFICIT = 0.15 * np.exp(-((((Y[:, None] - 1.1) / 0.6) ** 2 + ((X - 4) / 1.1) ** 2) ** 2))


def measured(speed=0.3, length=12.0, time=0.04, origin=(20.0, -7.0), deficit=0.0):
    rng, fields = np.random.default_rng(0), wake(T, Y, X)
    fields["u"] *= 1 - deficit
    lost = rng.random(fields["u"].shape) < 0.05
    fields = {n: speed * np.where(lost, np.nan, rng.normal(x, 0.03)) for n, x in fields.items()}
    return labelled(fields, time * T, origin[1] + length * Y, origin[0] + length * X)


@pytest.mark.parametrize(("speed", "length", "time"), [(0.3, 12, 0.04), (40, 0.01, 3), (1, 1, 1)])
def test_the_scales_are_found_and_only_a_planted_deficit_is_marked(speed, length, time):
    origin = (0, 0) if length == 1 else (2 * length, -0.6 * length)
    found = simreal_jax.compare(measured(speed, length, time, origin, DEFICIT), SIM)
    scales = [float(found[f"{name}_scale"]) for name in ("velocity", "length", "time")]
    assert scales == pytest.approx([speed, length, time], rel=0.02)
    assert [found.origin_x, found.origin_y] == pytest.approx(origin, abs=0.1 * length)
    assert found.differs.values[DEFICIT > 0.12].all()
    assert found.differs.values[DEFICIT < 0.005].mean() < 0.02
    expected = -speed * DEFICIT * found.u_sim / speed
    assert abs(found.u_difference - expected).max() < 0.04 * speed


def eddies(seed):
    """A random flow without divergence, which has no mean pattern."""
    white = np.random.default_rng(seed).normal(size=(200, 20, 24))
    psi = ndimage.gaussian_filter(white, (4, 3, 3), mode="wrap")
    u, v = 1 + 50 * np.gradient(psi, axis=1), -50 * np.gradient(psi, axis=2)
    return xarray.Dataset({"u": (tuple("tyx"), u), "v": (tuple("tyx"), v)}).assign_coords(
        y=0.5 * np.arange(20), x=0.5 * np.arange(24)
    )


def test_two_records_of_one_random_flow_differ_at_no_more_than_the_stated_rate():
    found = [simreal_jax.compare(eddies(seed), eddies(seed + 10)) for seed in range(4)]
    assert np.mean([each.differs.mean() for each in found]) <= found[0].rate
    assert all(each.length_scale == 1 for each in found)


def test_an_alignment_that_the_data_does_not_settle_is_refused_until_it_is_given():
    exp = eddies(0).assign_coords(x=100 + 7 * eddies(0).x, y=7 * eddies(0).y)
    with pytest.raises(simreal_jax.UserError, match=r"does not settle.*length_scale"):
        simreal_jax.compare(exp, eddies(1))
    found = simreal_jax.compare(exp, eddies(1), length_scale=7, origin=(100, 0), velocity_scale=2)
    np.testing.assert_allclose(found.u_sim.mean(), 2, rtol=0.02)
    assert found.differs.mean() > 0.5


@pytest.mark.parametrize("given", [{"length_scale": 12}, {"origin": (20, -7)}])
def test_what_is_not_given_is_still_fitted(given):
    found = simreal_jax.compare(measured(), SIM, **given)
    fitted = [found.length_scale, found.origin_x, found.origin_y]
    assert fitted == pytest.approx([12, 20, -7], abs=0.3)
    assert found.length_scale == 12 if "length_scale" in given else found.origin_x == 20


def test_a_window_damps_a_wave_as_its_transfer_function_says():
    fine, coarse = np.linspace(0, 10, 201), np.linspace(1, 9, 17)
    found = seen(np.sin(3 * fine) + 0 * fine[:, None], (fine, fine), (coarse, coarse), 2)
    np.testing.assert_allclose(found[3], np.sinc(1.5 / np.pi) * np.sin(3 * coarse), atol=3e-3)


def test_three_commands_lead_from_raw_files_to_a_store_that_compare_finds_aligned(
    tmp_path, capsys, unrendered
):
    measured(deficit=DEFICIT).to_netcdf(exp := tmp_path / "piv.nc")
    SIM.to_netcdf(sim := tmp_path / "cfd.nc")
    store, lab = tmp_path / "store", "--units=u=m/s,x=mm,t=s"
    main(["compare", str(exp), str(sim), f"--out={tmp_path}/page", lab, "--sim-time-stride=2"])
    first, second, *_ = capsys.readouterr().out.splitlines()
    assert "The mean flows differ in" in first
    assert "mm, the experiment's u is lower" in second and "or 1" in second
    main(["import", str(exp), f"--store={store}", "--domain=exp", lab])
    main(["import", str(sim), f"--store={store}", "--domain=sim"])
    for name, flags in ("placed", []), ("gridded", ["--same-grid"]):
        main(["calibrate", str(store), f"--out={tmp_path / name}", *flags])
        found = simreal_jax.compare(tmp_path / name)
        scales = [float(found[f"{name}_scale"]) for name in ("velocity", "length", "time")]
        assert scales == pytest.approx([1, 1, 1], rel=0.02)
        assert found.differs.values[DEFICIT > 0.12].all() and found.differs.mean() < 0.2
    placed, gridded = (
        simreal_jax.open_store(tmp_path / n).info("sim", "cfd") for n in ("placed", "gridded")
    )
    np.testing.assert_allclose(placed.x, 20 + 12 * AXES[2], atol=1)
    assert gridded.grid == (24, 36) and placed.units["x"] == gridded.units["x"] == "mm"


def test_bad_input_is_refused(tmp_path, pair, refused):
    SIM[["u"]].to_netcdf(first := tmp_path / "u.nc")
    SIM[["v"]].to_netcdf(second := tmp_path / "v.nc")
    out = f"--out={tmp_path}/page"
    assert "or one store" in refused("compare", first, out)
    assert "same names" in refused("compare", first, second, out)
    assert "Leave out --dt" in refused("compare", pair, "--dt=1", out)
    assert "--length-scale is -1" in refused("compare", first, first, "--length-scale=-1", out)
    assert "--origin" in refused("compare", first, first, "--origin=1", out)
    assert "No point" in refused("compare", first, first, "--origin=99,0", "--length-scale=1", out)
    assert not (tmp_path / "page").exists()
