"""The statistics of one recording, against NumPy and SciPy."""

import tracemalloc

import numpy as np
import pytest
import xarray
from scipy import ndimage, signal

import simreal_jax
from simreal_jax.cli.app import main
from simreal_jax.data.record import Record
from simreal_jax.evaluation.flow_statistics import measure
from tests.support import files, vortices

AXES = {"t": 0.1 * np.arange(150), "y": 0.15 * np.arange(14), "x": 0.2 * np.arange(20)}


def flow(gaps=0.0, noise=0.05):
    rng, exact = np.random.default_rng(0), vortices(*AXES.values())
    lost = rng.random(exact["u"].shape) < gaps
    fields = {n: np.where(lost, np.nan, rng.normal(exact[n], noise)).astype("f4") for n in "uv"}
    return xarray.Dataset({name: (tuple(AXES), x) for name, x in fields.items()}, AXES)


def record(values, **known):
    """Of an array (field, t, y, x)."""
    read = lambda _, a, b: values[:, a:b]  # noqa: E731
    return Record("", (*"uv"[: len(values)],), values.shape[2:], values.shape[1:2], read, **known)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr("simreal_jax.data.record._BLOCK_POINTS", 2**13)


@pytest.mark.parametrize("gaps", [0, 0.2])
def test_means_and_stresses_are_those_of_numpy(gaps):
    given = flow(gaps)
    found, (u, v) = simreal_jax.describe(given), (given[n].values.astype(float) for n in "uv")
    a, b = u - np.nanmean(u, 0), v - np.nanmean(v, 0)
    expected = {"u_mean": u, "v_mean": v, "uu": a * a, "uv": a * b, "vv": b * b}
    for name, x in expected.items():
        np.testing.assert_allclose(found[name], np.nanmean(x, 0), atol=1e-6, err_msg=name)
    curl = found.v_mean.differentiate("x") - found.u_mean.differentiate("y")
    np.testing.assert_allclose(found.vorticity_mean, curl, atol=1e-9)
    assert found.frequency == pytest.approx(1.7 / (2 * np.pi), rel=0.01)
    assert found.valid.mean() == pytest.approx(1 - gaps, abs=0.01)
    assert found.u_noise == pytest.approx(0.05, rel=0.1)


def test_spectra_are_those_of_scipy_and_gaps_do_not_change_them(monkeypatch):
    monkeypatch.setattr("simreal_jax.evaluation.sums._LONGEST_SEGMENT", 50)
    white = np.random.default_rng(0).normal(size=(2, 300, 12, 32))
    x = ndimage.gaussian_filter(white, (0, 0.7, 0, 0.7)).astype("f4")
    whole = measure(record(x, dt=0.1, x=(*range(32),), y=(*range(12),))).dataset
    f, density = signal.welch(x, 10, nperseg=50, axis=1)
    np.testing.assert_allclose([whole.f, whole.spectrum], [f, density.sum(0).mean((1, 2))], 1e-3)
    k, density = signal.periodogram(x - x.mean(1, keepdims=True), 2 * np.pi, "hann", detrend=False)
    expected = [k, density.sum(0).mean((0, 1)) / 2]
    np.testing.assert_allclose([whole.k, whole.energy_spectrum], expected, 1e-3)
    x[:, np.random.default_rng(1).random(x.shape[1:]) < 0.15] = np.nan
    gappy = measure(record(x, dt=0.1, x=(*range(32),), y=(*range(12),))).dataset
    for name in "spectrum", "energy_spectrum":  # zeros in the gaps would triple their far ends
        np.testing.assert_allclose(gappy[name][2:], whole[name][2:], rtol=0.3)


@pytest.mark.parametrize(("sample", "tolerance"), [(256, 1e-4), (40, 0.02)])
def test_the_modes_are_those_of_an_svd(monkeypatch, sample, tolerance):
    monkeypatch.setattr("simreal_jax.evaluation.sums._SAMPLE_FRAMES", (16, sample))
    rng = np.random.default_rng(0)
    flat = rng.normal(size=(150, 30)) * 0.6 ** np.arange(30) @ rng.normal(size=(30, 160))
    flat = 5 + flat + rng.normal(0, 0.02, flat.shape)
    found = measure(record(flat.reshape(150, 2, 8, 10).swapaxes(0, 1).astype("f4")), 4).dataset
    _, sizes, modes = np.linalg.svd(flat - flat.mean(0), full_matrices=False)
    np.testing.assert_allclose(found.mode_energy, sizes[:4] ** 2 / (sizes**2).sum(), tolerance)
    ours = np.stack([found.u_mode, found.v_mode], 1).reshape(4, -1)
    np.testing.assert_allclose(abs(ours @ modes[:4].T), np.eye(4), atol=tolerance)


@pytest.mark.parametrize("memory", [0, 0.8])
def test_the_independent_frames_and_the_error_are_those_of_an_autoregression(memory):
    white = np.random.default_rng(0).normal(size=(1, 900, 12, 12))
    x = signal.lfilter([1], [1, -memory], white, axis=1).astype("f4")
    found = measure(record(x)).dataset
    assert found.independent_frames == pytest.approx(900 * (1 - memory) / (1 + memory), rel=0.2)
    assert (found.u_mean / found.u_mean_error).std() == pytest.approx(1, abs=0.2)
    assert np.isnan(found.frequency)


def test_what_was_never_measured_is_left_out():
    given, clean = flow(), simreal_jax.describe(flow())
    given.u[::10, 5, 6], given.u[3, 2:4, 2:4] = given.u[::10, 5, 6] + np.linspace(0.9, 1, 15), -9999
    given.u[:, 9:13, 9:14] = given.v[:, 9:13, 9:14] = 0
    found = simreal_jax.describe(given)
    assert found.uu.isnull().sum() == 20 and abs(found.uu - clean.uu).max() < 0.005
    assert "u = -9999" in found.input and "exactly zero" in found.input
    assert simreal_jax.describe(given, force=True).uu.max() > 1e4


def test_a_reversed_v_never_gives_a_wrong_stress_or_vorticity():
    given, right = flow().assign(v=-flow().v), simreal_jax.describe(flow())
    np.testing.assert_allclose(simreal_jax.describe(given).uv, right.uv)
    found = simreal_jax.describe(flow().assign(u=-flow().u))  # or v is, and time runs backwards
    assert "uv" not in found and "vorticity_mean" not in found and "`scale=" in found.input


def test_declared_units_give_hertz_and_a_vorticity_in_seconds():
    plain = simreal_jax.describe(flow())
    found = simreal_jax.describe(flow(), units="u=m/s,v=m/s,x=mm,y=mm,t=ms")
    for name, unit in ("frequency", "Hz"), ("vorticity_mean", "1/s"):
        np.testing.assert_allclose(found[name], 1000 * plain[name], rtol=1e-6)
        assert found[name].units == unit


def test_the_memory_does_not_grow_with_the_frames(monkeypatch):
    monkeypatch.setattr("simreal_jax.evaluation.sums._LONGEST_SEGMENT", 64)
    peaks, read = [], lambda _, a, b: np.random.default_rng(a).random((1, b - a, 16, 16), "f4")
    for frames in 320, 320, 3200:
        tracemalloc.start()
        measure(Record("", ("u",), (16, 16), [frames], read), 4)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.1 * peaks[1]


def test_the_page_keeps_names_as_text_and_saves_every_figure(tmp_path, capsys):
    flow(0.05).to_netcdf(source := tmp_path / "<img src=x> $a^$.nc")
    main(["describe", str(source), f"--out={(out := tmp_path / 'page')}"])
    assert "The strongest frequency is 0.27" in capsys.readouterr().out
    assert "<img src=x>" not in (page := (out / "index.html").read_text()) and "$a^$" in page
    for name in (path.stem for path in (out / "figures").glob("*.png")):
        assert (out / "figures" / f"{name}.pdf").read_bytes().startswith(b"%PDF")
        assert xarray.load_dataset(out / "figures" / f"{name}.nc").data_vars
    saved = xarray.load_dataset(out / "statistics.nc")
    xarray.testing.assert_allclose(saved, simreal_jax.describe(source))


@pytest.mark.parametrize(
    "part", [{"t": [0]}, {"t": [0, 1, 2]}, {"y": [0]}, {"y": [0], "x": [0]}, {"x": [0, 1]}]
)
def test_the_smallest_recordings_get_a_page(tmp_path, unrendered, part):
    flow().isel(part).to_netcdf(source := tmp_path / "small.nc")
    main(["describe", str(source), f"--out={tmp_path}/page"])
    assert "nan" not in (tmp_path / "page" / "index.html").read_text().split("<nav>")[0].lower()


def test_bad_input_is_refused_and_loses_nothing(tmp_path, pair, refused):
    np.savez(scalar := tmp_path / "scalar.npz", c=flow().u)
    np.savez(empty := tmp_path / "empty.npz", u=np.nan * flow().u)
    (tmp_path / "index.html").write_text("mine")
    before = files(tmp_path)
    assert "--fields" in refused("describe", scalar, "--out", tmp_path / "page")
    assert "valid" in refused("describe", empty, "--out", tmp_path / "page")
    assert "is a store" in refused("describe", pair, "--out", tmp_path / "page")
    assert "Move it away" in refused("describe", empty, "--out", tmp_path)
    assert files(tmp_path) == before
