"""`simreal reconstruct` and `simreal_jax.reconstruct`, on an exact flow and on real exports."""

import logging

import numpy as np
import pytest
import xarray

from benchmarks.reconstruction import flow, pressure_error, velocity
from simreal_jax import UserError, read, reconstruct
from simreal_jax.cli.app import main
from simreal_jax.inference import reconstruction_picture
from simreal_jax.inference.reconstruction_file import is_reconstruction
from simreal_jax.sources.sensor import Sensor
from tests.support import ROOT, files, relative_error, shared, vortices

SI = "u=m/s,v=m/s,x=m,y=m,t=s"


def exact(frames=8, dt=0.1):
    axes = dt * np.arange(frames), 0.15 * np.arange(14), 0.12 * np.arange(20)
    return flow(*axes, **vortices(*axes))


def measured(true, noise=0.01):
    u, v = Sensor(noise).measure(velocity(true), np.random.default_rng(0))
    return flow(true.t, true.y, true.x, u=u, v=v)


@pytest.fixture
def said(caplog):
    caplog.set_level(logging.INFO, "simreal_jax")
    return caplog


@pytest.mark.parametrize("suffix", [".npz", ".nc", ".h5"])
def test_the_file_is_what_python_gives_and_can_be_read_again(tmp_path, capsys, monkeypatch, suffix):
    if suffix != ".npz":  # the picture is slow, and does not depend on the format
        monkeypatch.setattr(reconstruction_picture, "draw", lambda path, *_: path.touch())
    raw, out = measured(exact(14)), tmp_path / f"out{suffix}"
    np.savez(source := tmp_path / "in.npz", **raw.variables)
    (tmp_path / "out.png").write_text("mine")
    main(["reconstruct", str(source), f"--out={out}", f"--units={SI}", "--density=998"])
    assert "The pressure is relative" in capsys.readouterr().err
    expected, found = reconstruct(source, units=SI, density=998), read(out)
    for name in ("u", "v", "p", "measured"):
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-6)
    assert (expected.source, expected.density, expected.viscosity) == ("in.npz", 998, 0)
    assert expected.noise == pytest.approx(0.01, rel=0.2)
    np.testing.assert_allclose(expected.p_mean, expected.p.mean("t"), atol=1e-3)
    assert found.p.units == "Pa" and found.x.units == "m" and is_reconstruction(out)
    assert not expected.measured.values[raw.u.isnull()].any() and expected.measured.dtype == bool
    assert (tmp_path / "out.png").read_text() == "mine" and (tmp_path / "out-2.png").exists()
    if suffix == ".nc":
        with xarray.open_dataset(out) as opened:
            xarray.testing.assert_identical(opened, expected)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_the_released_format_is_read_and_recognised(tmp_path, version):
    path = ROOT / "tests" / "formats" / f"reconstruction-{version}.npz"
    found = read(path)
    assert list(found) == ["u", "v", "p", *["p_error"] * (version > 2), "measured"]
    assert found.p.units == "Pa"
    assert is_reconstruction(path)
    np.savez(changed := tmp_path / "changed.npz", **{**np.load(path), "p": 2 * found.p.values})
    assert not is_reconstruction(changed)


def test_units_density_and_the_reference_point_set_the_pressure():
    true = exact()
    given = (100 * true[["u", "v"]]).assign_coords(x=1e3 * true.x, y=1e3 * true.y, t=1e3 * true.t)
    found = reconstruct(given, units="u=cm/s,x=mm,t=ms", density=998, reference=(480, 310))
    assert relative_error(found.p, 998 * (true.p - true.p[:, 2, 4]).values) < 0.03
    xarray.testing.assert_allclose(found.u, given.u, atol=0.01)


@pytest.mark.parametrize(
    ("options", "density", "label"),
    [
        ({"units": SI}, 1, {"long_name": "kinematic pressure", "units": "m2/s2"}),
        ({}, 1, {"long_name": "kinematic pressure"}),
        ({"density": 998}, 998, {"long_name": "pressure"}),
        ({"units": SI, "fluid": "water"}, 998.2, {"long_name": "pressure", "units": "Pa"}),
        ({"units": SI, "fluid": "Air"}, 1.204, {"long_name": "pressure", "units": "Pa"}),
    ],
)
def test_the_pressure_is_in_pascals_only_with_a_density_and_units(options, density, label):
    true = exact()
    found = reconstruct(true[["u", "v"]], **options)
    assert found.p.attrs == found.p_mean.attrs == label
    assert pressure_error(found, density * true) < 0.03


@pytest.mark.parametrize("reason", ["time step is unknown", "not time-resolved", "no coordinates"])
def test_each_frame_and_the_mean_get_a_pressure_if_time_is_of_no_use(said, reason):
    true = exact(16, np.pi / 8 / 1.7)
    if "unknown" in reason:
        given = true.drop_vars("t")
    elif "coordinates" in reason:
        given = true.drop_vars(["x", "y"])
    else:
        given = true.isel(t=7 * np.arange(16) % 16).assign_coords(t=true.t)
    found = reconstruct(given[["u", "v"]])
    assert reason in said.text and pressure_error(found, given) < 0.15
    assert pressure_error(found.p_mean.to_dataset(name="p"), true.mean("t")) < 0.03


def test_each_fluid_region_has_its_own_pressure_level(said):
    true = exact()
    found = reconstruct(true[["u", "v"]].where(true.x != true.x[9]), reference=(0, 0))
    assert "2 separate regions" in said.text and found.p[..., 9].isnull().all()
    assert not found.p[:, 0, 0].any() and abs(found.p[..., 10:].mean(("y", "x"))).max() < 1e-6
    for side in ({"x": slice(9)}, {"x": slice(10, None)}):
        assert pressure_error(found.isel(side), true.isel(side)) < 0.05


def test_one_component_is_cleaned_and_gets_no_pressure(said):
    true = exact(14)
    found = reconstruct(measured(true)[["u"]])
    assert list(found) == ["u", "measured"] and "needs both u and v" in said.text
    assert (found.u - true.u).std() < 0.005


@pytest.mark.parametrize(("divergence", "has_pressure"), [(0, True), (0.4, False)])
def test_a_large_w_withholds_the_pressure_if_the_flow_changes_along_z(divergence, has_pressure):
    true = exact(12)
    given = true[["u", "v"]].assign(w=true.u)
    given["u"] = true.u + divergence * np.sin(2.9 * (true.x - true.t) + true.y)
    found = reconstruct(given)
    assert ("p" in found) == ("p_mean" in found) == has_pressure == ("w has" not in found.pressure)
    assert relative_error(found.w, true.u.values) < 1e-3


def test_blocks_leave_no_seams(monkeypatch):
    true = exact(85)
    whole = reconstruct(raw := measured(true))
    monkeypatch.setattr("simreal_jax.inference.reconstruction._LONGEST_BLOCK", 36)
    pieces = reconstruct(raw)
    xarray.testing.assert_equal(pieces.measured, whole.measured)
    assert 0 < abs(pieces.u - whole.u).max() < 0.005  # half of the noise
    errors = [(each.p - true.p).std(("y", "x"))[8:-8] for each in (whole, pieces)]
    assert errors[1].max() < 1.25 * errors[0].max()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--density=0"], "above zero"),
        (["--viscosity=-1"], "zero or more"),
        (["--fluid=oil"], "water, air"),
        (["--fluid=water"], "--units u=m/s"),
        (["--reference=1"], "x and y"),
        (["--reference=9,1"], "from 0 to 2.28"),
        (["--reference=0,0"], "in a body"),
        (["--fields=p"], "no velocity"),
        (["--invalid=u>-9"], "too few vectors"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(tmp_path, refused, flags, message):
    true = exact(2)
    np.savez(source := tmp_path / "in.npz", **true.where(true.x > 0).variables)
    before = files(tmp_path)
    assert message in refused("reconstruct", source, "--out", tmp_path / "out.npz", *flags)
    assert files(tmp_path) == before


def test_only_a_dataset_or_a_path_is_taken():
    with pytest.raises(UserError, match="Expected a path or an xarray Dataset"):
        reconstruct(np.ones((3, 4, 5)))


@pytest.mark.parametrize(
    "name",
    [
        "cfd_ascii",
        "davis_txt",
        "davis_vc7",
        "openpiv_txt",
        "pivlab_mat",
        "pivview_netcdf",
        "tecplot_ascii",
        "tsi_insight_vec",
    ],
)
def test_real_exports_pass_and_keep_their_vectors(name):
    options = {"pattern": "Run*" if "tsi" in name else "*", "stride": 1 + 2 * ("ascii" in name)}
    path = shared(f"data/formats/{name}")
    raw, found = read(path, **options), reconstruct(path, **options)
    assert found.measured.sum() > 0.85 * raw.u.count()
    assert ("p" in found) == (raw.sizes["t"] >= 10) and "continuity" not in found.input
    assert xarray.corr(raw.u.where(found.measured), found.u) > 0.6
