import dataclasses

import jax
import numpy as np
import optax
import pytest
from flax.traverse_util import flatten_dict

import simreal_jax
from simreal_jax.config.specs import AugmentSpec, RunSpec
from simreal_jax.data.pipeline import Batch, data_mesh
from simreal_jax.data.statistics import Scale, Statistics
from simreal_jax.models.networks.morph import Morph
from simreal_jax.models.predictor import Forecaster
from simreal_jax.models.torch_import import convert
from simreal_jax.training.augmentation import augment
from simreal_jax.training.protocols import Stage, batches_drawn, stages_of
from simreal_jax.training.step import Objective, State, empty_losses, make_step
from tests.support import REFERENCE, relative_error

CASES = np.load(REFERENCE / "sequence_cases.npz")


def named(x):
    return dict(zip("uvp", np.moveaxis(x, -1, 0), strict=False))


BATCHES = {
    d: Batch(named(CASES[f"{d}_input"]), named(CASES[f"{d}_target"]), {}) for d in ("sim", "exp")
}


def reference(dropout=0.0, noise=0.0, micro_batch=2, precision="float32"):
    module, params = simreal_jax.from_torch(REFERENCE / "sequence.pth", heads=2, field_heads=4)
    network = Morph(dataclasses.replace(module.spec, dropout=dropout), precision)
    forecaster = Forecaster(network, Statistics(tuple(Scale(name, 0, 1) for name in "uvp")))
    return Objective(
        forecaster, AugmentSpec(noise, noise), ("p",), 0, data_mesh(), micro_batch
    ), params


def start(stage, params):
    return State(params, stage.optimizer.init(params), {"sim": np.int32(0), "exp": np.int32(0)})


def gradient(objective, params, weights, batches):
    """What the real step hands its optimiser, and the risks it reports."""
    keep = optax.GradientTransformation(lambda p: jax.tree.map(np.array, p), lambda g, *_: (g, g))
    stage = Stage("probe", 1, weights, keep)
    state, losses = make_step(objective, stage)(start(stage, params), empty_losses(stage), batches)
    return flatten_dict(state.optimizer), {d: float(loss.compute()) for d, loss in losses.items()}


def flat(leaves):
    return np.concatenate([np.ravel(leaves[name]) for name in sorted(leaves)])


def test_the_joint_gradient_matches_the_original(optimised_once):
    ours, risks = gradient(*reference(), {"sim": 1.0, "exp": 1.0}, BATCHES)
    theirs = flatten_dict(convert(np.load(REFERENCE / "sequence_joint_gradient.npz")))
    assert risks == pytest.approx({d: float(CASES[f"{d}_risk"]) for d in risks}, rel=1e-5)
    assert relative_error(flat(ours), flat(theirs)) < 1e-5
    for name, expected in theirs.items():
        if np.abs(expected).max() > 1e-12:  # the true gradient of a key's bias is zero
            assert relative_error(ours[name], expected) < 1e-4, name


@pytest.mark.parametrize("protocol", ["joint", "sim_only", "exp_only", "sim_to_exp"])
def test_each_protocols_losses_match_the_original(protocol):
    objective, params = reference()
    history = []
    for stage in stages_of(RunSpec(protocol, steps=8, learning_rate=1e-3)):
        step, state = make_step(objective, stage), start(stage, params)
        for _ in range(stage.steps):
            donated = state.params["position"]
            state, losses = step(state, empty_losses(stage), BATCHES)
            history.append(sum(loss.compute() for loss in losses.values()))
        assert donated.is_deleted()
        params = state.params
    np.testing.assert_allclose(history, CASES[f"{protocol}_losses"], rtol=1e-4)
    for domain, expected in zip(BATCHES, CASES[f"{protocol}_final_risks"], strict=True):
        forecast = objective.forecaster.forecast(params, BATCHES[domain].inputs, {})
        errors = [forecast[name] - target for name, target in BATCHES[domain].targets.items()]
        assert np.mean(np.square(errors)) == pytest.approx(expected, rel=1e-4)


def test_micro_batches_and_padding_leave_a_random_update_unchanged():
    batch = jax.tree.map(np.copy, BATCHES["sim"])
    batch.targets["u"][0, :, :7] = np.nan  # so that the windows weigh differently
    padded = jax.tree.map(lambda x: np.concatenate([x, np.nan * x[:1]]), batch)
    whole, risks = gradient(*reference(0.1, 0.5, 2), {"sim": 1.0}, {"sim": batch})
    parts, same = gradient(*reference(0.1, 0.5, 1), {"sim": 0.5}, {"sim": padded})
    assert risks["sim"] != pytest.approx(CASES["sim_risk"], rel=0.01)  # randomness is on
    assert same == pytest.approx(risks, rel=1e-5)
    assert relative_error(2 * flat(parts), flat(whole)) < 1e-5


def test_each_update_draws_new_randomness_and_counts_its_batch():
    objective, params = reference(0.1, 0.5)
    stage = Stage("still", 2, {"sim": 1.0}, optax.set_to_zero())
    step, state, risks = make_step(objective, stage), start(stage, params), []
    for _ in range(stage.steps):
        state, losses = step(state, empty_losses(stage), BATCHES)
        risks.append(losses["sim"].compute())
    assert risks[0] != risks[1] and state.drawn == {"sim": 2, "exp": 0}


def test_gaps_leave_the_risk_and_the_experiment_is_not_augmented():
    batch = jax.tree.map(np.copy, BATCHES["exp"])
    batch.targets["v"][:, 1:, 5:] = np.nan
    error = CASES["exp_prediction"] - np.stack(list(batch.targets.values()), -1)
    grads, risks = gradient(*reference(noise=0.5), {"exp": 1.0}, {"exp": batch})
    assert risks["exp"] == pytest.approx(np.nanmean(error**2), rel=1e-5)
    assert np.isfinite(flat(grads)).all()


def test_bfloat16_gives_nearly_the_same_float32_gradient(optimised_once):
    ours, _ = gradient(*reference(precision="bfloat16"), {"sim": 1.0, "exp": 1.0}, BATCHES)
    theirs = flatten_dict(convert(np.load(REFERENCE / "sequence_joint_gradient.npz")))
    assert flat(ours).dtype == np.float32
    assert relative_error(flat(ours), flat(theirs)) < 3e-2


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_step_lowers_for_accelerators(platform):
    objective, params = reference(0.1, 0.1, precision="bfloat16")
    (stage,) = stages_of(RunSpec())
    export = jax.export.export(make_step(objective, stage), platforms=[platform])
    exported = export(start(stage, params), empty_losses(stage), BATCHES)
    assert "bf16" in exported.mlir_module()


def test_augmentation_masks_whole_windows_and_multiplies_by_noise():
    ones = {name: np.full((2000, 2, 3, 4), 5, np.float32) for name in "up"}
    keys = jax.random.split(jax.random.key(0), 2000)
    inputs, targets, _ = augment(Batch(ones, ones, {}), keys, AugmentSpec(0.3, 0.1), ["p"])
    zeros = np.hstack([inputs["p"], targets["p"]]).reshape(2000, -1) == 0
    assert (zeros.all(1) == zeros.any(1)).all()
    assert zeros.mean() == pytest.approx(0.3, abs=0.04)
    assert (inputs["u"].mean(), targets["u"].std()) == pytest.approx((5, 0.5), rel=0.02)
    assert abs(np.corrcoef(inputs["u"].ravel(), targets["u"].ravel())[0, 1]) < 0.02


def test_joint_and_fine_tuning_draw_as_many_batches():
    joint, tuned = (stages_of(RunSpec(protocol, steps=10)) for protocol in ("joint", "sim_to_exp"))
    assert batches_drawn(joint, 10) == batches_drawn(tuned, 20) == {"sim": 10, "exp": 10}
    assert batches_drawn(tuned, 13) == {"sim": 10, "exp": 3}


def test_the_logged_cosine_is_that_of_the_domains_gradients():
    sim, exp = (flat(gradient(*reference(), {d: 1.0}, BATCHES)[0]) for d in BATCHES)
    objective, params = reference()
    stage = Stage("joint", 1, {"sim": 0.3, "exp": 1.0}, optax.sgd(1.0), cosine=True)
    before = flat(flatten_dict(params))
    state, losses = make_step(objective, stage)(start(stage, params), empty_losses(stage), BATCHES)
    expected = sim @ exp / np.linalg.norm(sim) / np.linalg.norm(exp)
    assert losses["cosine"].compute() == pytest.approx(expected, abs=1e-5)
    assert relative_error(before - flat(flatten_dict(state.params)), 0.3 * sim + exp) < 1e-4
