"""Values that were never measured are not trusted, and measurements are not invented."""

import numpy as np
import pytest

from benchmarks.checks import errors, measured
from benchmarks.reconstruction import flow
from simreal_jax import read, reconstruct
from simreal_jax.data.screen import Screen
from simreal_jax.piv.holes import moving_bodies
from simreal_jax.sources.sensor import RandomFaults
from tests.piv.test_checks import GIVEN, TRUE, exact
from tests.support import shared

pytestmark = pytest.mark.usefixtures("small_patches")

BODY = np.s_[:, 8:12, 8:13]


def changed(data, where, value):
    data = data[["u", "v"]].copy(deep=True)
    for values in (data.u.values, data.v.values):
        values[where] = value(values[where]) if callable(value) else value
    return data


@pytest.mark.parametrize("value", [-9999, 9.99e9, -2, 1, 0])
def test_a_body_that_is_written_as_a_constant_stays_empty(value, imported, tmp_path):
    found, body = reconstruct(given := changed(GIVEN, BODY, value)), np.zeros(GIVEN.u.shape, bool)
    body[BODY] = True
    np.testing.assert_array_equal(found.p.isnull(), body)
    assert max(errors(found, TRUE).values()) < 0.02 and "not measurements" in found.input
    np.savez(path := tmp_path / "in.npz", **given.variables)
    np.testing.assert_array_equal(np.isnan(imported(path)[0]["u"]), body)
    assert np.isfinite(imported(path, "--invalid=none")[0]["u"]).all()


def test_two_markers_are_found_in_any_frame_of_a_long_recording(monkeypatch):
    monkeypatch.setattr("simreal_jax.piv.first_pass._SCREENED_POINTS", 1)
    found = reconstruct(changed(changed(GIVEN, np.s_[2, :9], -999), np.s_[21, :, :9], -9999))
    assert found.measured.sum() == 24 * 480 - 9 * 44 and errors(found, TRUE)["p"] < 0.03


def test_fluid_at_rest_and_coarsely_rounded_vectors_are_no_mask():
    y, x = np.mgrid[-8:8:40j, -8:8:40j]
    swirl = np.exp(-(x**2) - y**2)[None]
    for digits in (1, 4):
        frames = {"u": np.round(-y * swirl * 2, digits), "v": np.round(x * swirl * 2, digits)}
        assert (frames["u"] == 0).mean() > 0.5 and not Screen.of([frames])


@pytest.mark.parametrize(
    ("where", "change"),
    [
        (np.s_[9, :, 8:13], lambda x: x + 0.5),
        (np.s_[0, :, :5], lambda x: -3 * x + 1),
        (np.s_[9:12, 4:10, 4:10], lambda x: x + 2),
        (np.s_[9, :, 8:13], lambda x: np.random.default_rng(0).uniform(-3, 3, x.shape)),
        (np.s_[9], lambda x: np.random.default_rng(0).uniform(-3, 3, x.shape)),
    ],
)
def test_clusters_of_wrong_vectors_are_rejected(where, change):
    found = reconstruct(given := changed(GIVEN, where, change))
    assert abs(given.u - TRUE.u).where(found.measured).max() < 0.3 and found.measured.mean() > 0.95
    assert errors(found, TRUE)["p"] < 0.05


def test_the_real_jets_spikes_are_rejected():
    given = read(shared("data/troubles/jet_spike.npz"), units="u=m/s,x=mm,t=s")
    found = reconstruct(given, fluid="air", force=True)
    assert not found.measured.values[given.u > 8].any() and found.measured.mean() > 0.97
    assert abs(found.u).max() < 8 and abs(found.p).max() < 30  # the jet's own is 29 Pa


def moving_cylinder(amplitude, stream):
    """Potential flow round a cylinder of radius 0.6 that oscillates along a stream."""
    axes = 0.05 * np.arange(24), *[np.linspace(-2.4, 2.4, 36)] * 2
    t, y, x = np.meshgrid(*axes, indexing="ij")
    speed, acceleration = 2 * amplitude * np.cos(2 * t), -4 * amplitude * np.sin(2 * t)
    z = x - amplitude * np.sin(2 * t) + 1j * y
    w = stream + (speed - stream) * 0.36 / z**2
    p = (acceleration * 0.36 / z + speed * (w - stream)).real - abs(w) ** 2 / 2
    return flow(*axes, u=w.real, v=-w.imag, p=p).where(abs(z) > 0.6)


@pytest.mark.parametrize(("amplitude", "stream", "mask"), [(1.2, 0, np.nan), (0.4, 1, 0)])
def test_a_moving_body_stays_empty_and_the_pressure_round_it_is_right(amplitude, stream, mask):
    true = moving_cylinder(amplitude, stream)
    found = reconstruct(true[["u", "v"]].fillna(mask))
    np.testing.assert_array_equal(found.u.isnull(), true.u.isnull())
    error = found.p - true.p
    assert (error - error.mean(("y", "x"))).std() < 0.03 * true.p.std()
    assert found.p.count() > 0.995 * true.p.count()


def test_gaps_round_a_moving_body_are_filled():
    true = moving_cylinder(1.2, 0)
    found = reconstruct(measured(true, 0.02, np.random.default_rng(0)))
    assert found.u.isnull().values[true.u.isnull()].all()
    assert found.u.count() > 0.99 * true.u.count() and (found.u - true.u).std() < 0.1 * true.u.std()


def test_the_real_lamprey_is_not_filled_and_keeps_the_vectors_beside_it():
    given = read(shared("data/troubles/lamprey_small.npz"))
    np.testing.assert_array_equal(reconstruct(given).u.isnull(), given.u.isnull())


@pytest.mark.parametrize("seed", range(5))
def test_drifting_gaps_are_no_bodies(seed):
    gaps = RandomFaults().lost((60, 32, 40), np.random.default_rng(seed))
    assert not moving_bodies(gaps, np.zeros((32, 40), bool)).any()


@pytest.mark.parametrize(
    ("where", "is_filled"),
    [
        (np.s_[12:24], False),
        (np.s_[:2], False),
        (np.s_[20:23], False),
        (np.s_[6:30, :, :12], False),
        (np.s_[20:22], True),
    ],
)
def test_only_a_short_gap_in_time_is_filled(where, is_filled):
    true = exact(36)
    found = reconstruct(changed(true, where, np.nan))
    assert found.u.count() == true.u.size - (not is_filled) * true.u.values[where].size
    assert (found.p.isnull() == found.u.isnull()).all() and errors(found, true)["p"] < 0.04
