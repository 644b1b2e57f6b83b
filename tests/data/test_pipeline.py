import itertools
import time

import numpy as np
import pytest

from simreal_jax.config.specs import DataSpec
from simreal_jax.data import pipeline
from simreal_jax.data.pipeline import _read, data_mesh, ordered_batches, training_batches
from simreal_jax.data.splits import Framing, Windows
from simreal_jax.data.store import fill
from simreal_jax.sources.datasets import open_dataset
from tests.support import write_store


@pytest.fixture
def clock(tmp_path):
    """Every value is its frame's number. Training has windows that start at 0 to 65."""
    u = np.arange(100.0)[:, None, None] * np.ones((2, 3))
    store = write_store(tmp_path, sim={"a": {"u": u}}, exp={"a": {"u": u}})
    return open_dataset(DataSpec(str(store), frames=2, parameters=("Re",)))


def starts(dataset, count, domain="sim", seed=0, first=0):
    batches = training_batches(dataset, domain, 4, seed, first, data_mesh())
    return [int(t) for b in itertools.islice(batches, count) for t in b.inputs["u"][:, 0, 0, 0]]


def test_each_epoch_is_a_new_order_of_all_training_windows(clock):
    seen, size = starts(clock, 34), len(clock.windows["sim"]["train"])
    first, second = seen[:size], seen[size : 2 * size]
    assert sorted(first) == sorted(second) == list(range(70 - 3))
    assert first != second


def test_a_batch_depends_on_seed_domain_and_number_alone(clock):
    whole = starts(clock, 20)
    assert starts(clock, 5, first=15) == whole[60:]
    assert whole != starts(clock, 20, seed=1)
    assert whole != starts(clock, 20, domain="exp")


def test_ordered_batches_hold_each_window_once_and_then_padding(clock):
    batches = list(ordered_batches(clock, "exp", clock.windows["exp"]["test"], 5, data_mesh()))
    frames = np.concatenate([np.hstack([b.inputs["u"], b.targets["u"]]) for b in batches])
    np.testing.assert_array_equal(frames[:17, :, 0, 0], np.arange(80, 97)[:, None] + np.arange(4))
    assert len(frames) == 20 and np.isnan(frames[17:]).all()
    np.testing.assert_array_equal(batches[0].parameters["Re"], [100] * 5)


@pytest.fixture
def reads(monkeypatch):
    """The spans of each window that the pipeline reads."""
    seen = []
    monkeypatch.setattr(pipeline, "fill", lambda *args: seen.append(args[-1]) or fill(*args))
    return seen


def test_reading_ahead_is_bounded(clock, reads):
    batches = training_batches(clock, "sim", 1, 0, 0, data_mesh())
    next(batches)
    time.sleep(0.3)  # lets the readers run as far ahead as they will
    assert 1 <= len(reads) <= 6


def test_a_host_reads_only_its_own_windows_and_frames(clock, reads):
    ours = np.array([[False, False], [False, True]])  # the second frame of the second window
    batch = _read(clock, "sim", clock.windows["sim"]["train"], np.array([3, 40]), ours)
    (spans,) = reads
    assert [(start, len(out["u"])) for start, out in spans] == [(41, 1), (43, 1)]
    assert (batch.inputs["u"][1, 1, 0, 0], batch.targets["u"][1, 1, 0, 0]) == (41, 43)


@pytest.mark.parametrize("lead", [0, 1, 5])
def test_the_task_says_where_the_target_begins(clock, lead):
    windows = Windows.within({clock.store.names("sim")[0]: range(10, 20)}, Framing(2, lead))
    (batch,) = ordered_batches(clock, "sim", windows, len(windows), data_mesh())
    frames = np.arange(10, 19 - lead)[:, None] + np.arange(2)
    np.testing.assert_array_equal(batch.inputs["u"][..., 0, 0], frames)
    np.testing.assert_array_equal(batch.targets["u"][..., 0, 0], frames + lead)
