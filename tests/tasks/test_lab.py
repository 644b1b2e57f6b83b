"""The lab recipe, through the commands."""

import signal

import jax
import numpy as np
import pytest

import simreal_jax
from simreal_jax.cli.app import main
from simreal_jax.config import checking, get_config
from simreal_jax.runs.loading import find_weights
from simreal_jax.sources.datasets import open_dataset
from simreal_jax.tasks import task_of
from simreal_jax.training.progress import Progress
from simreal_jax.training.sharing import shared_stages
from tests.support import (
    assert_fields,
    assert_same_weights,
    batch_of,
    command,
    results,
    statistics_of,
    unfinished,
    waves,
    write_store,
)

FLAGS = "--config.steps=8", "--config.checkpoint_every=4", "--config.validate_every=8"


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    """Two domains with the same fields and grid, so that only their values tell them apart."""
    measured = {name: 50 + 3 * x[::-1] for name, x in waves("uv", seed=1).items()}
    measured["u"][::7, 3, 4] = measured["v"][::7, 3, 4] = np.nan
    path = tmp_path_factory.mktemp("twins") / "store"
    return write_store(path, sim={"cfd": waves("uv")}, exp={"piv": measured})


@pytest.fixture(scope="module")
def run(twins):
    main(command("joint:lab", twins, run := twins.with_name("run"), *FLAGS))
    return run


def test_after_a_few_updates_it_matches_the_best_baseline_on_test_windows(run):
    found = results(run)
    for domain in ("sim", "exp"):
        best = min(baseline[domain]["rmse"] for baseline in found["baselines"].values())
        assert found["stages"][0][domain]["rmse"] <= 1.02 * best
        assert best < 0.2 * found["baselines"]["persistence"][domain]["rmse"]


@pytest.mark.parametrize(("domain", "name"), [("sim", "cfd"), ("exp", "piv")])
def test_a_predictor_finds_the_domain_and_gives_the_scored_forecast(run, twins, domain, name):
    truth, model = simreal_jax.open_store(twins).read(domain, name, 48), simreal_jax.load(run)
    errors = [
        model({n: x[t : t + 4] for n, x in truth.items()})["v"] - truth["v"][t + 4 : t + 8]
        for t in range(5)  # the test windows
    ]
    scored = results(run)["stages"][0][domain]["fields"]["v"]["rmse"]
    assert np.sqrt(np.nanmean(np.square(errors))) == pytest.approx(scored, rel=1e-3)


def test_the_ensemble_of_an_accelerator_gives_the_same_forecast(run, monkeypatch):
    model, past = simreal_jax.load(run), waves("uv", frames=4)
    past["u"][-1, 2, 3] = np.nan
    expected = model(past, frames=8)
    monkeypatch.setattr("simreal_jax.models.baselines.ensemble.uses_numpy", lambda: False)
    assert_fields(model(past, frames=8), expected, atol=1e-3)


def test_windows_are_played_backwards_only_if_they_are_used_many_times(twins):
    def is_reversed(steps):
        config = get_config("joint", "lab")
        config.data.store, config.data.frames, config.steps = str(twins), 4, steps
        config.lab.ensemble = False
        task = task_of(spec := checking.check(config))
        dataset = open_dataset(spec.data, framing=task.framing())
        fitted = task.fit(dataset, statistics_of(dataset))
        return {domain.reversed for domain in fitted.statistics.domains}

    assert is_reversed(20) == {False} and is_reversed(2000) == {True}


def test_a_spike_in_the_input_hardly_changes_the_forecast(run):
    model, clean = simreal_jax.load(run), waves("uv", frames=4)
    spoiled = {name: x.copy() for name, x in clean.items()}
    spoiled["u"][-1, 4, 5] = 300
    assert_fields(model(spoiled), model(clean), atol=0.5)  # the wave's amplitude is 2


def test_a_long_rollout_stays_in_range_and_an_export_repeats_it(run, tmp_path):
    past = waves("uv", frames=4)
    future = simreal_jax.load(run)(past, frames=200)
    assert np.abs(future["u"] - 3).max() < 1.5 * 2.2
    main(["export", str(run), f"--out={tmp_path}/model.npz"])
    assert_fields(simreal_jax.load(tmp_path / "model.npz")(past, frames=200), future)


def test_another_view_or_flow_gets_the_network_alone(run):
    weights = find_weights(run)
    task = task_of(weights.manifest.config)
    for grid, offset, is_alone in ((8, 12), 0, False), ((8, 12), 15, True), ((9, 7), 0, True):
        batch = batch_of({name: x[None] + offset for name, x in waves("uv", 4, grid).items()})
        both = task.predictor(weights)(batch), task.network_alone(weights)(weights.params, batch)
        assert np.allclose(both[0]["u"], both[1]["u"], atol=1e-4) == is_alone


def test_members_are_as_exact_as_dmd_on_a_periodic_flow(run):
    """The wave's amplitude is 2, and its noise 0.05."""
    truth = waves("uv", frames=204)
    found = simreal_jax.load(run)({n: x[:4] for n, x in truth.items()}, frames=40, members=2)
    assert np.std(found["u"] - truth["u"][4:44]) < 0.15
    assert 0.03 < np.std(found["u"][0] - found["u"][1]) < 0.15


def test_the_baselines_are_not_counted_as_parameters(run):
    count = sum(x.size for x in jax.tree.leaves(find_weights(run).params))
    assert f"Total: {count:,} " in (run / "parameters.txt").read_text()
    assert "dmd" not in (run / "parameters.txt").read_text()


def test_it_resumes_bit_for_bit(run, twins, tmp_path):
    main(command("joint:lab", twins, copy := unfinished(run, tmp_path / "copy", 4), *FLAGS))
    assert_same_weights(find_weights(copy), find_weights(run))


def test_an_interrupted_run_keeps_its_latest_ensemble(run, twins, tmp_path, monkeypatch):
    def queued(self, steps, *_):
        if 5 in steps:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Progress, "queued", queued)
    with pytest.raises(SystemExit, match="130"):
        main(command("joint:lab", twins, tmp_path, *FLAGS))
    stopped, before = (  # the group of updates that holds step 5 ends at 6
        find_weights(tmp_path, step=n).fitted.baselines["exp"]["weights"] for n in (6, 4)
    )
    assert (stopped == before).all() and before[..., 0].min() < 0.5


def test_a_study_does_not_share_a_stage_that_has_seen_more_of_the_experiment():
    def spec(protocol, words, fraction):
        config = get_config(protocol, words)
        config.data.exp_fraction = fraction
        return checking.check(config)

    for words, shared in ("tuned", 1), ("lab", 0), ("reconstruct", 0):
        assert shared_stages(spec("sim_only", words, 1), spec("sim_to_exp", words, 0.2)) == shared
        assert shared_stages(spec("sim_only", words, 1), spec("sim_to_exp", words, 1)) == 1


def test_a_source_of_another_recipe_is_refused(pair, trained, tmp_path, refused):
    source = f"--config.init.source={trained('joint')}"
    assert "lab.cleaning" in refused(*command("joint:lab", pair, tmp_path / "run", source))
