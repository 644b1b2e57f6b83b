"""Cleaning synthetic measurements of a known flow, and real ones with hidden vectors."""

import numpy as np
import pytest
from scipy import ndimage

from benchmarks.reconstruction import hidden_errors, potential_flow, velocity
from simreal_jax import read
from simreal_jax.data.outliers import spurious, tolerance
from simreal_jax.piv.cleaning import Sample, cleaned, fit_cleaner
from simreal_jax.piv.clusters import Outliers
from simreal_jax.piv.holes import _filled_boxes
from simreal_jax.piv.regions import fluid_points
from simreal_jax.piv.splines import Stiffness, interpolated
from simreal_jax.sources.sensor import RandomFaults, Sensor
from tests.support import shared, vortices

NOISE = 0.03


def truth(frames=24, grid=(20, 24)):
    flow = vortices(0.1 * np.arange(frames), *(0.12 * np.arange(size) for size in grid))
    return np.stack([flow["u"], flow["v"]])


def rms(x):
    return np.sqrt(np.mean(x**2))


def test_noise_gaps_and_spurious_vectors_are_removed():
    true, rng = truth(), np.random.default_rng(0)
    raw = Sensor(NOISE, RandomFaults(spurious=0.03)).measure(true, rng)
    cleaner = fit_cleaner(Sample.of([raw]))
    clean, measured = cleaned(cleaner, raw)
    error = np.abs(raw - true).max(0)
    assert not measured[error > 0.6].any() and measured[error < 3 * NOISE].mean() > 0.995
    assert cleaner.noise == pytest.approx(NOISE, rel=0.15)
    assert rms((clean - true)[:, measured]) < NOISE / 3
    assert rms((clean - true)[:, np.isnan(error)]) < NOISE / 2


def test_the_noise_of_overlapping_windows_is_recognised():
    true = truth()
    white = np.random.default_rng(0).normal(0, 2 * NOISE, true.shape)
    raw = true + ndimage.uniform_filter(white, (1, 1, 2, 2), mode="wrap")
    cleaner = fit_cleaner(Sample.of([raw]))
    assert cleaner.noise == pytest.approx(NOISE, rel=0.15)
    assert rms(cleaned(cleaner, raw)[0] - true) < NOISE / 2.5


def test_a_large_hole_that_drifts_and_closes_is_filled():
    true = truth()
    t, y, x = np.indices(true.shape[1:])
    hole = np.hypot(x - 23 + t, y - 10) < 6 * np.sin(np.pi * (t - 3) / 17)
    raw = np.where(hole, np.nan, np.random.default_rng(0).normal(true, NOISE))
    assert rms((cleaned(fit_cleaner(Sample.of([raw])), raw)[0] - true)[:, hole]) < NOISE


def test_the_spline_minimises_its_penalty(monkeypatch):
    monkeypatch.setattr("simreal_jax.piv.splines._TOLERANCE", 1e-6)
    rng, shape = np.random.default_rng(0), (4, 5, 6)
    x, gaps = rng.normal(size=(1, *shape)).astype("f4"), rng.random(shape) < 0.3
    points = np.eye(gaps.size).reshape(*shape, -1)
    steps = (np.diff(points, axis=axis).reshape(-1, gaps.size) for axis in range(3))
    m = 0.1 * np.eye(gaps.size) + sum(w * d.T @ d for w, d in zip((0.3, 2, 1), steps, strict=True))
    expected = np.linalg.lstsq(m[:, gaps.ravel()], -m[:, ~gaps.ravel()] @ x[0, ~gaps])[0]
    found = interpolated(
        np.where(gaps, np.nan, x), np.ones(shape[1:], bool), Stiffness(0.3, 2, 0.1)
    )
    np.testing.assert_allclose(found[0, gaps], expected, atol=1e-4)


@pytest.mark.parametrize("box", [(1, 2, 2), (1, 5, 5), (4, 1, 1), (3, 6, 1), (13, 1, 1)])
def test_the_quick_opening_is_that_of_scipy(box):
    marks = np.random.default_rng(0).random((12, 14, 16)) < 0.93
    expected = ndimage.binary_opening(marks, np.ones(box))
    np.testing.assert_array_equal(_filled_boxes(marks, box), expected)


def test_wrong_vectors_do_not_depend_on_the_pieces_of_the_work(monkeypatch):
    raw = Sensor(NOISE).measure(truth(10), np.random.default_rng(0)).astype("f4")
    raw[0, 4:6, 5:11, 5:11] += 4
    together = (outliers := Outliers.of(raw)).wrong(raw)
    for name in ("data.outliers._POINTS", "data.outliers._SUSPECTS", "piv.clusters."):
        monkeypatch.setattr(f"simreal_jax.{name}_AT_ONCE", 16)
    assert together[4:6, 5:11, 5:11][np.isfinite(raw[0, 4:6, 5:11, 5:11])].all()
    np.testing.assert_array_equal(outliers.wrong(raw), together)


def test_nothing_crosses_a_thin_wall():
    rng = np.random.default_rng(0)
    raw = Sensor(NOISE, RandomFaults(spurious=0)).measure(truth(12), rng)
    raw[:, :, 10] = np.nan
    cleaner, other = fit_cleaner(Sample.of([raw])), raw.copy()
    other[:, :, 11:] *= -2
    first, second = (cleaned(cleaner, each)[0] for each in (raw, other))
    assert np.isnan(first[:, :, 10]).all() and np.isfinite(np.delete(first, 10, 2)).all()
    assert np.abs(first - second)[:, :, :10].max() < NOISE / 3


def test_the_median_test_spares_a_thin_jet_and_finds_clusters_and_reflections():
    raw = np.random.default_rng(0).normal(truth(8), 0.005)
    raw[0, :, 15] += 1
    wrong = np.zeros(raw.shape[1:], bool)
    wrong[3, 4:7, 4:7] = wrong[:, 8, 18] = wrong[5, 0, 0] = True
    raw[1, wrong] = 3
    np.testing.assert_array_equal(spurious(raw, tolerance(raw)), wrong)


def test_the_median_test_spares_the_flow_beside_a_coarsely_resolved_cylinder():
    true = velocity(potential_flow(32))
    assert not spurious(true, tolerance(true)).any()


def test_a_shadow_with_stray_vectors_is_not_fluid():
    rng, shadow = np.random.default_rng(0), np.zeros((30, 30), bool)
    shadow[5:20, 10:] = True
    counts = rng.binomial(40, np.where(shadow, 0.05, 0.7))
    counts[10, 20] = 40
    np.testing.assert_array_equal(fluid_points(counts, 40), ~shadow)


def test_one_frame_has_small_gaps_and_large_bodies():
    body = np.zeros((30, 30), bool)
    body[5:12, 5:12] = body[20, 10:] = True
    counts = (~body).astype(int)
    counts[25:28, 3:6] = counts[0, 0] = 0
    np.testing.assert_array_equal(fluid_points(counts, 1), ~body)


def test_in_a_dozen_frames_a_small_hole_is_a_body_only_if_it_is_never_valid():
    counts = np.random.default_rng(0).integers(9, 13, (20, 20))
    counts[3:5, 3:5], counts[10, 10:13] = 0, (2, 0, 1)
    assert np.argwhere(~fluid_points(counts, 12)).tolist() == [[3, 3], [3, 4], [4, 3], [4, 4]]


@pytest.mark.parametrize("shape", [(1, 2, 2), (2, 9, 7), (5, 3, 3), (31, 1, 12)])
@pytest.mark.parametrize("size", [0, 1e-6, 1e5])
def test_tiny_recordings_of_any_magnitude_stay_as_they_are(shape, size):
    true = size * truth(shape[0], shape[1:])
    np.testing.assert_allclose(
        cleaned(fit_cleaner(Sample.of([true])), true)[0], true, atol=0.01 * size
    )


@pytest.mark.parametrize("name", ["piv_jet.npz", "wake_pairs/cylinder_exp.npz"])
def test_hidden_real_vectors_are_found_better_than_by_interpolation_or_gappy_pod(name):
    measured = read(shared(f"data/{name}")).isel(t=slice(90), y=slice(24, 56), x=slice(40, 72))
    *others, ours = hidden_errors(measured, RandomFaults())
    assert ours < min(others)
