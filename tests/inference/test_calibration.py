import re

import numpy as np
import pytest

import simreal_jax
from simreal_jax.cli.app import main
from simreal_jax.config.specs import DataSpec
from simreal_jax.inference.alignment import Given
from simreal_jax.inference.clock import fit_clock
from simreal_jax.inference.store_records import alignment_of
from simreal_jax.sources.datasets import open_dataset
from tests.support import assert_fields, files, shared, vortices, write_store


def calibrate(dataset):
    return alignment_of(dataset, Given())


def flow(times, grid, speed=1.0):
    """Two travelling waves on a stream, exact at any time and on any grid."""
    t, y, x = np.meshgrid(times, *((np.arange(n) + 0.5) / n for n in grid), indexing="ij")
    u = 1 + 0.4 * np.sin(4 * np.pi * x - 0.25 * t) + 0.2 * np.sin(2 * np.pi * y - 0.11 * t)
    v = 0.5 * np.cos(4 * np.pi * x - 0.25 * t)
    return {"u": speed * u, "v": speed * v, "p": speed**2 * u * v}


def planted(path, scale, clock, spoil=lambda fields: None):
    """The experiment starts at another time, on another grid, with noise and gaps."""
    rng, measured = np.random.default_rng(0), flow(17 + clock * np.arange(150), (7, 10), scale)
    del measured["p"]
    for x in measured.values():
        x += rng.normal(0, 0.05 * scale, x.shape)
        x[rng.random(x.shape) < 0.05] = np.nan
    spoil(measured)
    return write_store(path, sim={"cfd": flow(np.arange(200), (8, 12))}, exp={"piv": measured})


@pytest.mark.parametrize(("scale", "clock"), [(1, 1), (0.03, 0.4), (1.7, 1.3), (250, 3)])
def test_a_planted_scale_and_clock_are_recovered_from_training_frames(tmp_path, scale, clock):
    def spoil(fields):
        fields["u"][110:] *= 100  # validation and test

    found = calibrate(open_dataset(DataSpec(str(planted(tmp_path, scale, clock, spoil)), 4)))
    assert (found.velocity, found.clock) == pytest.approx((scale, clock), rel=0.02)


def test_spikes_zeros_and_noise_leave_the_scale_alone(tmp_path):
    def spoil(fields):
        rng = np.random.default_rng(1)
        for x in fields.values():
            x += rng.normal(0, 0.25, x.shape) + 30 * (rng.random(x.shape) < 0.002)
            x[::2, :3, :4] = 0

    found = calibrate(open_dataset(DataSpec(str(planted(tmp_path, 1, 1, spoil)), 4)))
    assert (found.velocity, found.clock) == pytest.approx((1, 1), rel=0.02)


def test_inspect_shows_it_and_calibrate_makes_the_simulation_match(tmp_path, capsys, refused):
    store, out = planted(tmp_path / "store", 2, 1.5), tmp_path / "matched"
    before = files(store)
    main(["inspect", str(store), f"--out={tmp_path}/store.png"])
    shown = re.findall(r"(?:velocity scale|clock ratio) ([\d.]+)", capsys.readouterr().out)
    assert list(map(float, shown)) == pytest.approx([2, 1.5], rel=0.02)
    main(["calibrate", str(store), f"--out={out}"])
    found = calibrate(open_dataset(DataSpec(str(out), 10)))
    assert (found.velocity, found.clock) == pytest.approx((1, 1), rel=0.01)

    main(["calibrate", str(store), f"--out={tmp_path}/exact", "--scale=2", "--clock=1.5"])
    old, new = simreal_jax.open_store(store), simreal_jax.open_store(tmp_path / "exact")
    assert_fields(new.read("sim", "cfd"), flow(1.5 * np.arange(133), (8, 12), 2), atol=2e-3)
    assert_fields(new.read("exp", "piv"), old.read("exp", "piv"))
    assert "exists" in refused("calibrate", store, "--out", store) and files(store) == before


def test_a_clock_that_short_records_leave_open_is_withheld():
    def changes(lags):  # of a slow wave, and of one with small, quick eddies
        wave = 1 - np.cos(np.arange(lags) * np.pi / 110)
        return wave, wave + 0.3 * (1 - np.exp(-((np.arange(lags) / 20) ** 1.5)))

    assert 1 < fit_clock(*changes(300), None) < 1.1  # the eddies change a little sooner
    assert [fit_clock(*changes(lags), None) for lags in (40, 60, 80, 105)] == 4 * [None]


def test_unrelated_flows_get_no_clock(tmp_path, refused):
    def spoil(fields):
        for x in fields.values():
            x[:] = np.random.default_rng(1).normal(size=x.shape)

    store = planted(tmp_path / "store", 1, 1, spoil)
    assert "--clock 1" in refused("calibrate", store, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("rows", "columns", "scale", "clock"),
    [
        (np.s_[10:40], np.s_[:50], 1, 1),
        (np.s_[5:25], np.s_[60:], 1, 1),
        (np.s_[15:35:2], np.s_[10:45:2], 1.4, 2),
    ],
)
def test_the_real_wake_against_a_crop_of_itself(tmp_path, rows, columns, scale, clock):
    wake = dict(np.load(shared("data/cfd_cylinder_wake.npz")))
    x, y = wake["x"], wake["y"]
    crop = {name: scale * wake[name][7::clock, rows, columns] for name in "uv"}
    crop["u"][:, :4, :5] = np.nan  # a shadow
    simreal_jax.add_trajectory(tmp_path, "sim", "a", {f: wake[f] for f in "uvp"}, x=x, y=y)
    simreal_jax.add_trajectory(tmp_path, "exp", "b", crop, x=x[columns], y=y[rows])
    found = calibrate(open_dataset(DataSpec(str(tmp_path), 10)))
    assert (found.velocity, found.clock) == pytest.approx((scale, clock), rel=0.02)
    assert found.placement.scale == pytest.approx((1, 1), rel=0.02)


@pytest.mark.parametrize(
    ("factor", "shift", "unit", "said"),
    [
        (1, 0, "m", "own coordinates"),
        (1000, 0, "mm", "own coordinates"),
        (1, 50, "m", "we take them as the same"),
        (1, 0, "index", "we take them as the same"),
    ],
)
def test_calibration_says_which_region_it_compared(tmp_path, factor, shift, unit, said):
    x, y = np.arange(24.0), np.arange(8.0)
    u = flow(np.arange(100), (8, 24))["u"] * (1 + x)  # much faster downstream
    simreal_jax.add_trajectory(tmp_path, "sim", "a", {"u": u}, x=x, y=y, units={"x": "m", "y": "m"})
    axes = {"x": factor * x[:12] + shift, "y": factor * y, "units": {"x": unit, "y": unit}}
    simreal_jax.add_trajectory(tmp_path, "exp", "b", {"u": u[..., :12]}, **axes)
    found = calibrate(open_dataset(DataSpec(str(tmp_path), 4)))
    assert said in str(found) and (abs(found.velocity - 1) < 1e-3) == (said == "own coordinates")


X, Y = np.linspace(0, 6, 24), np.linspace(-2, 2, 16)
LAB = {"u": "m/s", "v": "m/s", "x": "mm", "y": "mm", "t": "ms"}


def with_piv(path, sim_units, speed=1.0, length=1.0, pressure=1.0):
    """The PIV has 0.2 m/s and 5 mm for the simulation's 1 and 1, and half its frame rate."""
    sim = vortices(0.1 * np.arange(200), Y, X)
    sim = {"u": speed * sim["u"], "v": speed * sim["v"], "p": pressure * sim["p"]}
    where = {"x": length * X, "y": length * Y, "dt": 0.1 * length / speed}
    simreal_jax.add_trajectory(path, "sim", "cfd", sim, units=sim_units, **where)
    exp = vortices(1 + 0.2 * np.arange(100), Y, X)
    measured = {name: np.random.default_rng(0).normal(0.2 * exp[name], 1e-3) for name in "uv"}
    simreal_jax.add_trajectory(path, "exp", "piv", measured, x=5 * X, y=5 * Y, dt=5, units=LAB)
    return path


@pytest.mark.parametrize(
    ("units", "sizes", "scale", "p_unit", "density"),
    [
        ({}, (1, 1, 1), 0.2, None, 1),
        ({"u": "cm/s", "x": "cm", "t": "s"}, (10, 0.5, 100), 2, None, 1),
        ({"u": "cm/s", "x": "cm", "t": "s", "p": "cm2/s2"}, (10, 0.5, 100), 2, "m2/s2", 1),
        ({"u": "cm/s", "x": "cm", "t": "s", "p": "Pa"}, (10, 0.5, 10), 2, "Pa", 1000),
    ],
)
def test_the_new_simulation_is_in_the_experiments_units(
    tmp_path, capsys, units, sizes, scale, p_unit, density
):
    store, out = with_piv(tmp_path / "store", units, *sizes), tmp_path / "out"
    main(["calibrate", str(store), f"--out={out}"])
    shown = re.search(r"velocities × ([\d.]+)", capsys.readouterr().out)
    assert float(shown[1]) == pytest.approx(scale, rel=0.01)
    info = (new := simreal_jax.open_store(out)).info("sim", "cfd")
    assert info.units == LAB | ({"p": p_unit} if p_unit else {}) and info.dt == 5
    np.testing.assert_allclose([*info.x, *info.y], 5 * np.r_[X, Y], rtol=0.02)
    p = 0.04 * density * vortices(0, Y, X)["p"]
    np.testing.assert_allclose(new.read("sim", "cfd", 0, 1)["p"], p, atol=0.02 * p.max())
    main(["inspect", str(out), f"--out={tmp_path}/a.png"])
    assert "No problem found" in capsys.readouterr().out


def test_what_has_no_single_scale_or_clock_is_refused(tmp_path, refused):
    store, out = with_piv(tmp_path / "store", {"p": "Pa"}), tmp_path / "out"
    assert "--units u=m/s" in refused("calibrate", store, "--out", out) and not out.exists()
    simreal_jax.add_trajectory(store, "sim", "slow", vortices(np.arange(60), Y, X), dt=1)
    assert "time steps from 0.1 to 1" in refused("calibrate", store, "--out", out)
