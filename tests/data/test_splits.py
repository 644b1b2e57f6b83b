import re

import numpy as np
import pytest

from simreal_jax import UserError
from simreal_jax.config.specs import DataSpec
from simreal_jax.data.splits import Windows, split_domain
from simreal_jax.sources.datasets import open_dataset
from tests.support import forecasting, waves, write_store


def test_one_trajectory_is_cut_70_10_20():
    spans = split_domain("exp", {"a": 1000}, forecasting(10), {})
    assert [s["a"] for s in spans.values()] == [range(700), range(700, 800), range(800, 1000)]


def test_short_blocks_are_stretched_to_several_windows():
    spans = split_domain("exp", {"a": 200}, forecasting(20), {})
    assert [len(Windows.within(s, forecasting(20))) for s in spans.values()] == [73, 5, 5]


@pytest.mark.parametrize(("count", "sizes"), [(5, [3, 1, 1]), (10, [7, 1, 2]), (100, [70, 10, 20])])
def test_five_or_more_trajectories_are_held_out_whole(count, sizes):
    spans = split_domain("sim", {str(i): 50 for i in range(count)}, forecasting(10), {})
    assert [len(s) for s in spans.values()] == sizes
    assert all(span == range(50) for s in spans.values() for span in s.values())
    assert {"0", str(count - 1)} <= set(spans["train"])


@pytest.mark.parametrize("seed", range(60))
def test_no_frame_is_in_two_splits_and_none_is_empty(seed):
    rng = np.random.default_rng(seed)
    frames = int(rng.integers(1, 12))
    lengths = {f"r{i}": int(rng.integers(1, 15 * frames)) for i in range(rng.integers(0, 8))}
    lengths |= {"long": int(rng.integers(6 * frames, 9 * frames)), "t": 2 * frames, "v": 9 * frames}
    named = {split: [split[0]] for split in ("val", "test") if rng.random() < 0.5}
    owners = {}
    for split, spans in split_domain("exp", lengths, forecasting(frames), named).items():
        windows = Windows.within(spans, forecasting(frames))
        assert len(windows) > 0
        assert split not in named or list(spans) == named[split]
        for name, start in map(windows.__getitem__, range(len(windows))):
            assert 0 <= start <= lengths[name] - 2 * frames
            for frame in range(start, start + 2 * frames):
                assert owners.setdefault((name, frame), split) == split


@pytest.mark.parametrize("seed", range(30))
def test_the_advice_for_short_data_is_the_most_frames_that_work(seed):
    rng = np.random.default_rng(seed)
    lengths = {f"r{i}": int(n) for i, n in enumerate(rng.integers(6, 60, rng.integers(2, 7)))}
    named = {"test": ["r0"]} if seed % 2 else {}
    with pytest.raises(UserError, match="too short") as error:
        split_domain("exp", lengths, forecasting(40), named)
    frames = int(re.search(r"frames=(\d+)", str(error.value))[1])
    assert all(
        Windows.within(s, forecasting(frames))
        for s in split_domain("exp", lengths, forecasting(frames), named).values()
    )
    with pytest.raises(UserError, match="too short"):
        split_domain("exp", lengths, forecasting(frames + 1), named)


def test_one_short_trajectory_is_left_out_with_a_warning(caplog):
    spans = split_domain("exp", {"a": 100, "stub": 19}, forecasting(10), {})
    assert all(list(s) == ["a"] for s in spans.values())
    assert "stub" in caplog.text


def test_users_name_the_held_out_trajectories(tmp_path):
    both = {name: waves("u", 30) for name in "abc"}
    store = str(write_store(tmp_path, sim=both, exp=both))
    windows = open_dataset(DataSpec(store, 4, val=("exp/b",), test=("a",))).windows
    assert [w.names for w in windows["exp"].values()] == [("c",), ("b",), ("a",)]
    assert [w.names for w in windows["sim"].values()] == [("b", "c"), ("b", "c"), ("a",)]
    for spec, message in [
        (DataSpec(store, 4, test=("d",)), "Unknown trajectory 'd'"),
        (DataSpec(store, 4, val=("a",), test=("sim/a",)), "both name a"),
        (DataSpec(store, 4, test=("a", "b", "c")), "Every sim trajectory"),
    ]:
        with pytest.raises(UserError, match=message):
            open_dataset(spec)


@pytest.mark.parametrize("seed", range(20))
def test_a_fraction_keeps_about_that_share_of_the_frames(seed):
    rng = np.random.default_rng(seed)
    lengths, fraction = rng.integers(60, 120, rng.integers(1, 9)), rng.uniform(0.01, 0.6) ** 2
    windows = Windows.within({str(i): range(n) for i, n in enumerate(lengths)}, forecasting(5))
    kept = windows.shortened(fraction)
    frames = sum(map(len, kept.covered().values()))
    assert frames == pytest.approx(max(10, fraction * lengths.sum()), rel=0.15)
    for held in kept.covered().values():
        assert held.tolist() == list(range(len(held)))  # a recording that stopped early
