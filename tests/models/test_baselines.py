"""DMD, Taylor and Linear, on flows whose future is known."""

import functools
import tracemalloc

import jax
import numpy as np
import pytest

from simreal_jax.config.specs import DataSpec
from simreal_jax.data.mean_fields import mean_fields
from simreal_jax.data.store import Store
from simreal_jax.models.baselines import sampler
from simreal_jax.models.baselines.methods import METHODS, arrays_of
from simreal_jax.models.baselines.sampler import Sampler
from simreal_jax.models.gaps import cleaned
from simreal_jax.models.model import Compiled
from simreal_jax.sources.datasets import open_dataset
from tests.support import batch_of, drifting, relative_error, waves, write_store

dmd, taylor, linear = METHODS.values()
INSIDE = np.s_[..., 3:-3, 7:]  # away from the edges through which the drifting pattern enters


def dataset_of(path, fields, frames=4):
    return open_dataset(DataSpec(str(write_store(path, exp={"a": fields})), frames))


def fit(method, dataset):
    return method.fit(Sampler(dataset, "exp"))


def in_numpy(method, arrays, inputs):
    return method(arrays, batch_of(inputs))


def in_jax(method, arrays, inputs):
    return Compiled(method)(arrays, batch_of(inputs))


def last_window(fields, frames=4):
    spans = slice(-2 * frames, -frames), slice(-frames, None)
    return ({name: x[None, span] for name, x in fields.items()} for span in spans)


@pytest.fixture(scope="module")
def drift(tmp_path_factory):
    dataset = dataset_of(tmp_path_factory.mktemp("drift"), drifting())
    return functools.cache(lambda method: fit(method, dataset))


def test_dmd_continues_two_travelling_waves_exactly(tmp_path):
    t, y, x = np.indices((60, 7, 10))
    flow = {"v": 2 + np.sin(0.5 * x - 0.4 * t), "u": 30 * np.cos(0.3 * y + 0.7 * t)}
    flow = {name: values.astype(np.float32) for name, values in flow.items()}
    past, future = last_window(flow)
    found = in_jax(dmd, fit(dmd, dataset_of(tmp_path, flow)), past)
    assert list(found) == ["v", "u"]
    assert all(relative_error(found[name], future[name]) < 1e-4 for name in flow)


def test_taylor_finds_the_convection_velocity(drift):
    origins = drift(taylor)["origins"]
    moved = (np.indices((24, 48)) - origins[3])[INSIDE].mean((1, 2))
    assert moved == pytest.approx([-2, 4], rel=0.1)


@pytest.mark.parametrize(("method", "share"), [(taylor, 0.35), (linear, 0.1)])
def test_a_new_pattern_is_carried_along(drift, method, share):
    past, future = last_window(drifting(seed=1))
    error = in_jax(method, drift(method), past)["c"] - future["c"]
    held = past["c"][:, -1:] - future["c"]
    assert np.linalg.norm(error[INSIDE]) < share * np.linalg.norm(held[INSIDE])


def test_linear_takes_another_grid_and_can_be_differentiated(drift):
    past, future = last_window(drifting(seed=2, grid=(27, 40)))
    arrays = drift(linear) | {"mean": np.full((1, 27, 40), 5, np.float32)}
    past["c"][0, :, 4, 12] = np.nan

    def loss(inputs):
        return ((in_jax(linear, arrays, inputs)["c"] - future["c"])[INSIDE] ** 2).mean()

    value_and_grad = jax.jit(jax.value_and_grad(loss))
    (value, gradient), step = value_and_grad(past), 0.01 * drifting(3, 4, (27, 40))["c"]
    assert value < 0.05 and gradient["c"][0, -1, 4, 12] == 0
    higher, lower = (value_and_grad({"c": past["c"] + sign * step})[0] for sign in (1, -1))
    assert (gradient["c"] * step).sum() == pytest.approx(float(higher - lower) / 2, rel=0.01)


def test_gaps_and_spikes_are_filled_and_the_rest_is_kept():
    exact = drifting()["c"][None, :4]
    spoiled, arrays = exact.copy(), {"mean": np.full((1, 24, 48), 5.0), "scale": np.ones(1)}
    spoiled[0, 2:, 3:6, 5:8] = np.nan
    spoiled[0, 3, 9, 14], spoiled[0, 0, 0, 5] = 50, -3
    found, bad = 5 + cleaned(arrays, spoiled[:, None])[0][:, 0], spoiled != exact
    assert np.mean(np.abs(found - exact)[~bad] > 1e-6) < 1e-3  # the median test's false alarms
    assert np.sqrt(np.mean((found - exact)[bad] ** 2)) < 0.3  # the pattern's RMS value is 1
    assert not cleaned(arrays, np.nan * exact[:, None])[0].any()


def test_huge_spikes_in_training_and_input_frames_do_little_harm(tmp_path):
    flow, rng = waves("u", frames=100), np.random.default_rng(0)
    spoiled = {"u": np.where(rng.random(flow["u"].shape) < 0.01, np.float32(9999), flow["u"])}
    dataset, (past, _), (_, future) = (
        dataset_of(tmp_path, spoiled),
        *map(last_window, (spoiled, flow)),
    )
    assert past["u"].max() == 9999
    for method in METHODS.values():
        found = in_numpy(method, fit(method, dataset), past)
        assert (found["u"] - future["u"]).std() < 0.6 * future["u"].std()


@pytest.mark.parametrize("method", METHODS.values())
def test_numpy_and_jax_agree_and_a_rollout_stays_bounded(pair, method):
    dataset = open_dataset(DataSpec(str(pair), frames=4))
    arrays, (x, _) = (
        fit(method, dataset),
        last_window(dataset.store.read("exp", "piv")),
    )
    compiled = in_jax(method, arrays, x)
    for field, plain in in_numpy(method, arrays, x).items():
        np.testing.assert_allclose(compiled[field], plain, atol=1e-4)
    for _ in range(30):
        x = in_numpy(method, arrays, x)
    assert np.abs(x["v"] - 6).max() < 3 * 3  # the wave's amplitude is 3


def test_memory_does_not_grow_with_the_record(tmp_path, monkeypatch):
    monkeypatch.setattr(sampler, "_MOST_WINDOWS", {"train": 8, "val": 4})
    monkeypatch.setattr(sampler, "_VALUES_IN_A_READ", 1000)
    flow = waves("u", frames=4000, grid=(20, 24))
    dataset = dataset_of(tmp_path, flow)
    mean_fields(dataset, "exp")  # which is cached, and tested elsewhere
    tracemalloc.start()
    fit(dmd, dataset)
    peak, _ = tracemalloc.get_traced_memory()[1], tracemalloc.stop()
    assert peak < flow["u"].nbytes / 4


@pytest.mark.parametrize("method", METHODS.values())
def test_fitting_is_repeatable_and_reads_no_test_frame(pair, monkeypatch, method):
    dataset = open_dataset(DataSpec(str(pair), frames=4))
    first, read, stops = fit(method, dataset), Store.read, []

    def recorded(store, domain, name, start, stop):
        stops.append(stop)
        return read(store, domain, name, start, stop)

    monkeypatch.setattr(Store, "read", recorded)
    jax.tree.map(np.testing.assert_array_equal, fit(method, dataset), first)
    assert max(stops) == dataset.windows["exp"]["test"].start.min()


def test_a_line_of_six_frames_with_a_constant_field_and_a_lost_frame(tmp_path):
    flow = waves("u", frames=6, grid=(1, 3)) | {"rho": np.full((6, 1, 3), 1.2, np.float32)}
    flow["u"][3] = np.nan  # the only validation target
    dataset, (past, _) = dataset_of(tmp_path, flow, frames=1), last_window(flow, frames=1)
    for method in METHODS.values():
        found = in_jax(method, fit(method, dataset), past)
        assert np.isfinite(found["u"]).all()
        np.testing.assert_allclose(found["rho"], 1.2, rtol=1e-6)


def test_cached_weights_are_used_only_for_the_same_windows(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    flow = waves("uv", frames=60)
    changed = flow | {"v": flow["v"][::-1]}
    for n, (fields, frames) in enumerate([(flow, 4), (changed, 4), (flow, 3), (flow, 4)]):
        dataset = dataset_of(tmp_path / f"store{n}", fields, frames)
        found, expected = arrays_of("dmd", Sampler(dataset, "exp")), fit(dmd, dataset)
        jax.tree.map(np.testing.assert_array_equal, found, dict(expected))
    assert len([*(tmp_path / "cache").rglob("baselines-*/*.npz")]) == 3
