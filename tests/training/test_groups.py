"""Short updates go to the device in groups, which must change nothing."""

import dataclasses

import jax
import numpy as np

import simreal_jax
from simreal_jax.cli.app import main
from simreal_jax.config import checking, get_config
from simreal_jax.parallel import planning
from simreal_jax.training.loop import _groups
from tests.support import command, logged


def test_single_updates_give_the_same_run(trained, pair, tmp_path, monkeypatch):
    grouped, usual, sizes = trained("joint"), planning.updates_in_a_call, []
    monkeypatch.setattr(planning, "updates_in_a_call", lambda *a: sizes.append(usual(*a)) or 1)
    main(command("joint", pair, tmp_path))
    assert min(sizes) > 1
    np.testing.assert_allclose(logged(tmp_path, "loss/sim"), logged(grouped, "loss/sim"), rtol=1e-5)
    weights = (jax.tree.leaves(simreal_jax.load(run).params) for run in (tmp_path, grouped))
    for ours, theirs in zip(*weights, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_groups_hold_every_step_once_and_end_at_every_duty():
    rng, usual = np.random.default_rng(0), checking.check(get_config("joint"))
    for _ in range(200):
        *periods, first, count, most = rng.integers(1, 40, 6).tolist()
        keys = "log_every", "validate_every", "checkpoint_every"
        spec = dataclasses.replace(usual, **dict(zip(keys, periods, strict=True)))
        groups = _groups(spec, steps := range(first, first + count), most)
        assert [step for group in groups for step in group] == [*steps]
        assert max(map(len, groups)) <= most
        assert all(step % period for group in groups for step in group[:-1] for period in periods)
