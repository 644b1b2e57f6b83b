"""Whole runs through the command line, on a tiny model with dropout and augmentation on."""

import jax
import numpy as np
import pytest

import simreal_jax
from simreal_jax.cli.app import main
from simreal_jax.config.specs import ModelSpec, RunSpec
from simreal_jax.training.finishing import finish
from simreal_jax.training.run import complete
from tests.networks import Small
from tests.support import (
    assert_same_weights,
    command,
    files,
    logged,
    results,
    unfinished,
    waves,
    write_store,
)


@pytest.mark.parametrize(
    ("protocol", "stages"),
    [
        ("joint", [("joint", 6)]),
        ("sim_only", [("sim", 6)]),
        ("exp_only", [("exp", 6)]),
        ("sim_to_exp", [("sim", 6), ("exp", 12)]),
    ],
)
def test_every_stage_is_scored_on_both_domains(trained, protocol, stages):
    saved = results(trained(protocol))
    assert (saved["protocol"], saved["devices"], saved["resumed_at"]) == (protocol, 1, [])
    assert [(stage["name"], stage["step"]) for stage in saved["stages"]] == stages
    assert list(saved["baselines"]) == ["persistence", "mean", "dmd", "taylor", "linear"]
    for stage in saved["stages"]:
        assert list(stage["sim"]["fields"]) == list("uv" if protocol == "exp_only" else "uvp")
        assert list(stage["exp"]["fields"]) == ["u", "v"]
        assert stage["balanced"] == simreal_jax.balanced_scores(stage["sim"], stage["exp"])
        assert np.isfinite(jax.tree.leaves([stage["sim"], stage["exp"]])).all()


def test_results_are_what_the_predictor_and_numpy_give(trained, pair):
    saved, model = results(trained("joint")), simreal_jax.load(trained("joint"))
    store = simreal_jax.open_store(pair)
    for domain, name in [("sim", "cfd"), ("exp", "piv")]:
        pairs = [[store.read(domain, name, t, t + 4) for t in (s, s + 4)] for s in range(48, 53)]
        forecast = np.array([[model(x)[f] for f in "uv"] for x, _ in pairs])
        target = np.array([[y[f] for f in "uv"] for _, y in pairs])
        expected = simreal_jax.score(np.moveaxis(forecast, 1, -1), np.moveaxis(target, 1, -1))
        assert {k: saved["stages"][0][domain][k] for k in expected} == pytest.approx(expected, 1e-4)
    p = store.read("sim", "cfd")["p"]
    future = np.array([p[s + 4 : s + 8] for s in range(48, 53)])
    mean = np.mean([p[s : s + 4] for s in range(36 - 7)], axis=(0, 1))
    for baseline, guess in [("persistence", p[51:56, None]), ("mean", mean)]:
        rmse = saved["baselines"][baseline]["sim"]["fields"]["p"]["rmse"]
        assert rmse == pytest.approx(np.sqrt(np.mean((guess - future) ** 2)), rel=1e-5)


def test_logs_and_checkpoints(trained):
    run = trained("sim_to_exp")
    assert [step for step, _ in logged(run, "loss/sim")] == [2, 4, 6]
    assert [step for step, _ in logged(run, "loss/exp")] == [8, 10, 12]
    for key in ("val/sim/p/rmse", "val/exp/rmse", "val/balanced/rmse"):
        assert [step for step, _ in logged(run, key)] == [3, 6, 9, 12]
    assert b"val/exp/rmse" in next((run / "tensorboard").iterdir()).read_bytes()
    assert "block_0/mlp_in/kernel" in (trained("joint:morph") / "parameters.txt").read_text()
    assert {p.name for p in (run / "checkpoints").iterdir()} == {"6", "10", "12"}


def test_simulation_only_is_the_first_stage_of_fine_tuning(trained):
    first_stage = simreal_jax.load(trained("sim_to_exp"), stage="sim")
    assert_same_weights(simreal_jax.load(trained("sim_only")), first_stage)


def test_masking_and_zero_fill_teach_that_absent_pressure_is_zero(pair, tmp_path):
    settings = ["augment.mask_probability=1", "data.zero_fill", "steps=150", "learning_rate=2e-2"]
    settings += ["checkpoint_every=150", "validate_every=150"]
    main(command("joint", pair, tmp_path, *(f"--config.{s}" for s in settings)))
    forecast = simreal_jax.load(tmp_path)(waves("uv", 4) | {"p": np.zeros((4, 8, 12))})
    means = {name: values.mean() for name, values in forecast.items()}
    assert means == pytest.approx({"u": 3, "v": 6, "p": 0}, abs=0.5)  # unmasked, p is about 9


def test_a_lone_experiment_with_a_parameter_learns(tmp_path):
    store = write_store(tmp_path / "store", exp={"a": waves("u"), "b": waves("u", seed=1)})
    settings = ["steps=300", "learning_rate=1e-2", "model.dropout=0", "data.parameters=Re"]
    settings += ["checkpoint_every=300", "validate_every=300"]
    main(command("exp_only", store, tmp_path / "run", *(f"--config.{s}" for s in settings)))
    saved = results(tmp_path / "run")
    assert set(saved["stages"][0]) == {"name", "step", "exp"}
    unfitted = min(saved["baselines"][name]["exp"]["rmse"] for name in ("persistence", "mean"))
    assert saved["stages"][0]["exp"]["rmse"] < unfitted / 2


def test_speed_is_logged_and_a_profile_is_captured(pair, tmp_path):
    main(command("exp_only", pair, tmp_path, "--config.profile_step=2"))
    assert list(tmp_path.glob("tensorboard/plugins/profile/*/*.xplane.pb"))
    rates, tflops, waits = (
        np.array(logged(tmp_path, key))[:, 1]
        for key in ("updates_per_second", "tflops", "data_wait_share")
    )
    each = 2 * 6 * Small(ModelSpec(16)).multiplications(4, (7, 10), 2)
    np.testing.assert_allclose(tflops * 1e12 / rates, [each] * 3)
    assert ((waits > 0) & (waits < 1)).all()


def test_fine_tuning_can_adopt_its_first_stage(trained, pair, tmp_path):
    whole = trained("sim_to_exp")
    spec = RunSpec.from_dict(results(whole)["config"])
    assert (
        complete(spec, tmp_path, first_stage=trained("sim_only"))["stages"]
        == results(whole)["stages"]
    )
    assert results(tmp_path)["resumed_at"] == []
    assert logged(tmp_path, "loss/sim") == logged(whole, "loss/sim")


def test_finishing_can_be_repeated_and_trains_nothing(trained, tmp_path):
    run = unfinished(trained("joint"), tmp_path / "run", 6)
    before = files(run / "checkpoints" / "6" / "params")
    assert finish(run) == results(run) == results(trained("joint"))
    assert files(run / "checkpoints" / "6" / "params") == before
