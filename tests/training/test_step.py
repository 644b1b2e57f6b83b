import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

import simreal_jax
from simreal_jax.config.specs import AugmentSpec, ModelSpec, RunSpec
from simreal_jax.config.stages import Stage, stages_of
from simreal_jax.data.pipeline import Batch, data_mesh, replicated
from simreal_jax.data.statistics import Scale, Statistics
from simreal_jax.models.model import Compiled
from simreal_jax.models.network import initial_params
from simreal_jax.models.networks.morph import Morph
from simreal_jax.parallel.layout import Layout
from simreal_jax.runs.torch_import import convert
from simreal_jax.tasks import task_of
from simreal_jax.tasks.forecast.augmentation import SimulationFaults, augment
from simreal_jax.training.objective import Objective
from simreal_jax.training.protocols import batches_drawn, run_stages
from simreal_jax.training.randomness import Randomness
from simreal_jax.training.step import Step
from tests.networks import Small
from tests.support import REFERENCE, jit_as_for_users, relative_error

CASES = np.load(REFERENCE / "sequence_cases.npz")
STATISTICS = Statistics(tuple(Scale(f, 0, 1) for f in "uvp"))
JOINT = {"sim": 1.0, "exp": 1.0}


def named(x):
    return dict(zip("uvp", np.moveaxis(x, -1, 0), strict=False))


BATCHES = {
    d: Batch(named(CASES[f"{d}_input"]), named(CASES[f"{d}_target"]), {}, d) for d in ("sim", "exp")
}


def step_of(network, params, weights, noise=0.0, micro_batch=2):
    """A step, with its state and empty losses."""
    task = task_of(RunSpec())
    objective = Objective(task.model(network, STATISTICS), task.scales(STATISTICS))
    randomness = Randomness(0, (SimulationFaults(AugmentSpec(noise, noise), ("p",)),))
    layout, stage = Layout(data_mesh(), micro_batch), Stage("", 2, weights, 0, 0.9)
    step = Step(objective, stage, randomness, layout, cosine=len(weights) > 1)
    return step, *step.start(params, {"sim": 0, "exp": 0})


def reference(weights, dropout=0.0, precision="float32", **settings):
    """With the original's network and weights."""
    module, params = simreal_jax.from_torch(REFERENCE / "sequence.pth", heads=2, field_heads=4)
    network = Morph(dataclasses.replace(module.spec, dropout=dropout), precision)
    return step_of(network, params, weights, **settings)


def small(weights, dropout=0.0, **settings):
    network = Small(ModelSpec(dim=8, dropout=dropout))
    return step_of(network, initial_params(network, 0), weights, **settings)


def gradient(made, batches, jit=jax.jit):
    """What the real step hands its optimiser, and the values that it reports."""
    step, state, _ = made
    found, values = jit(step.gradient)(state, batches)
    return flatten_dict(found), {name: float(value) for name, value in values.items()}


def small_prediction():
    step, state, _ = small({})
    return np.stack([*step.objective.model(state.params, BATCHES["exp"]).values()], -1)


def flat(leaves):
    return np.concatenate([np.ravel(leaves[name]) for name in sorted(leaves)])


def jit_as_on_a_gpu(function):
    """Runs here the program that a GPU would get, in which several layers take another form."""
    anywhere = [jax.export.DisabledSafetyCheck.platform()]
    export = jax.export.export(jax.jit(function), platforms=["cuda"], disabled_checks=anywhere)
    return lambda *arguments: export(*arguments).call(*arguments)


@pytest.mark.parametrize("jit", [jit_as_for_users, jit_as_on_a_gpu])
def test_the_joint_gradient_matches_the_original(jit):
    ours, risks = gradient(reference(JOINT, micro_batch=1), BATCHES, jit)
    theirs = flatten_dict(convert(np.load(REFERENCE / "sequence_joint_gradient.npz")))
    for domain in BATCHES:
        assert risks[domain] == pytest.approx(float(CASES[f"{domain}_risk"]), rel=1e-5)
    assert relative_error(flat(ours), flat(theirs)) < 1e-5
    for name, expected in theirs.items():
        if np.abs(expected).max() > 1e-12:  # the true gradient of a key's bias is zero
            assert relative_error(ours[name], expected) < 1e-4, name


def test_the_step_computes_the_objectives_gradient():
    step, state, _ = made = small(JOINT, micro_batch=1)
    (parts, risks), (whole, same) = (
        gradient(made, BATCHES),
        jax.jit(step.objective.gradient)(state.params, BATCHES, JOINT),
    )
    assert relative_error(flat(parts), flat(flatten_dict(whole))) < 1e-5
    assert [risks[d] for d in same] == pytest.approx([float(same[d]) for d in same], rel=1e-5)


def test_each_protocols_losses_match_the_original():
    first, start, _ = reference({})
    predict, history, updates = Compiled(first.objective.model), [], {}

    def train(params, stage):
        step = dataclasses.replace(first, stage=stage)
        update = updates.setdefault(stage.name, step.layout.compile(step.__call__))
        state, empty = jax.device_put(
            step.start(params, {"sim": 0, "exp": 0}), replicated(data_mesh())
        )
        for _ in range(stage.steps):
            donated = state.params["position"]
            state, losses = update(state, empty, BATCHES)
            history.append(sum(loss.compute() for loss in losses.values()))
        assert donated.is_deleted()
        return state.params

    for protocol in ("joint", "sim_only", "exp_only", "sim_to_exp"):
        history.clear()
        stages = stages_of(RunSpec(protocol, steps=8, learning_rate=1e-3))
        params = run_stages(train, stages, jax.tree.map(np.array, start.params))
        np.testing.assert_allclose(history, CASES[f"{protocol}_losses"], rtol=1e-4)
        for batch, expected in zip(BATCHES.values(), CASES[f"{protocol}_final_risks"], strict=True):
            errors = [x - batch.targets[name] for name, x in predict(params, batch).items()]
            assert np.mean(np.square(errors)) == pytest.approx(expected, rel=1e-4)


def test_micro_batches_and_padding_leave_a_random_update_unchanged():
    batch = jax.tree.map(np.copy, BATCHES["sim"])
    batch.targets["u"][0, :, :7] = np.nan  # so that the windows weigh differently
    padded = jax.tree.map(lambda x: np.concatenate([x, np.nan * x[:1]]), batch)
    whole, risks = gradient(small({"sim": 1.0}, 0.1, noise=0.5), {"sim": batch})
    parts, same = gradient(small({"sim": 0.5}, 0.1, noise=0.5, micro_batch=1), {"sim": padded})
    assert risks != pytest.approx(gradient(small({"sim": 1.0}), {"sim": batch})[1], rel=0.01)
    assert same == pytest.approx(risks, rel=1e-5)
    assert relative_error(2 * flat(parts), flat(whole)) < 1e-5


def test_each_update_draws_new_randomness_and_counts_its_batch():
    (step, state, empty), risks = small({"sim": 1.0}, 0.1, noise=0.5), []  # at a learning rate of 0
    update = jax.jit(step.__call__)
    for _ in range(2):
        state, losses = update(state, empty, BATCHES)
        risks.append(losses["sim"].compute())
    assert risks[0] != risks[1] and state.drawn == {"sim": 2, "exp": 0}


def test_gaps_leave_the_risk_and_the_experiment_is_not_augmented():
    batch = jax.tree.map(np.copy, BATCHES["exp"])
    batch.targets["v"][:, 1:, 5:] = np.nan
    error = small_prediction() - np.stack(list(batch.targets.values()), -1)
    grads, risks = gradient(small({"exp": 1.0}, noise=0.5), {"exp": batch})
    assert risks["exp"] == pytest.approx(np.nanmean(error**2), rel=1e-5)
    assert np.isfinite(flat(grads)).all()


def test_bfloat16_gives_nearly_the_same_float32_gradient():
    ours, _ = gradient(reference(JOINT, precision="bfloat16"), BATCHES)
    theirs = flatten_dict(convert(np.load(REFERENCE / "sequence_joint_gradient.npz")))
    assert flat(ours).dtype == np.float32
    assert relative_error(flat(ours), flat(theirs)) < 3e-2


def test_the_step_lowers_for_accelerators():
    step, *arguments = reference(JOINT, 0.1, "bfloat16", noise=0.1)
    exported = jax.export.export(jax.jit(step.__call__), platforms=["cuda", "tpu"])(
        *arguments, BATCHES
    )
    assert "bf16" in exported.mlir_module()


def test_augmentation_masks_whole_windows_and_multiplies_by_noise():
    ones = {name: np.full((2000, 2, 3, 4), 5, np.float32) for name in "up"}
    keys = jax.random.split(jax.random.key(0), 2000)
    batch = augment(Batch(ones, ones, {}, "sim"), keys, AugmentSpec(0.3, 0.1), ["p"])
    inputs, targets = batch.inputs, batch.targets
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
    sim, exp = (flat(gradient(small({d: 1.0}), BATCHES)[0]) for d in BATCHES)
    both, values = gradient(small({"sim": 0.3, "exp": 1.0}), BATCHES)
    expected = sim @ exp / np.linalg.norm(sim) / np.linalg.norm(exp)
    assert values["cosine"] == pytest.approx(expected, abs=1e-5)
    assert relative_error(flat(both), 0.3 * sim + exp) < 1e-4


def test_a_users_loss_is_averaged_over_valid_values_and_never_sees_nan():
    batch = jax.tree.map(np.copy, BATCHES["exp"])
    batch.targets["v"][:, 1:, 5:] = np.nan
    step, state, _ = small({})
    objective = dataclasses.replace(step.objective, loss=lambda p, t: jnp.sqrt((p - t) ** 2) + 1)
    found, risks = jax.jit(objective.gradient)(state.params, {"exp": batch}, {"exp": 1.0})
    error = small_prediction() - np.stack(list(batch.targets.values()), -1)
    assert risks["exp"] == pytest.approx(np.nanmean(np.abs(error)) + 1, rel=1e-5)
    assert np.isfinite(flat(flatten_dict(found))).all()


def rms_divergence(fields, spacing):
    """It is no mean, and its gradient is NaN on a field that is zero."""
    dy, dx = spacing
    divergence = (
        jnp.diff(fields["u"], axis=3)[:, :, 1:] / dx + jnp.diff(fields["v"], axis=2)[..., 1:] / dy
    )
    return jnp.sqrt(jnp.mean(divergence**2))


def test_a_penalty_is_added_for_each_window_however_the_batch_is_divided():
    def found(batch, micro_batch):
        step, state, _ = small({"exp": 1.0}, micro_batch=micro_batch)
        objective = dataclasses.replace(
            step.objective, penalty=rms_divergence, spacings={"exp": (2, -0.5)}
        )
        step = dataclasses.replace(step, objective=objective)
        gradient, risks = jax.jit(step.gradient)(state, {"exp": batch})
        return flat(flatten_dict(gradient)), float(risks["exp"])

    u, v = np.moveaxis(small_prediction(), -1, 0)
    divergence = -2 * np.diff(u, axis=3)[:, :, 1:] + np.diff(v, axis=2)[..., 1:] / 2
    plain, risks = gradient(small({"exp": 1.0}), BATCHES)
    expected = risks["exp"] + np.sqrt(np.mean(divergence**2, (1, 2, 3))).mean()
    padded = jax.tree.map(lambda x: np.concatenate([x, np.nan * x[:1]]), BATCHES["exp"])
    (whole, risk), (parts, same) = found(BATCHES["exp"], 2), found(padded, 1)
    assert [risk, same] == pytest.approx([expected] * 2, rel=1e-5)
    assert relative_error(parts, whole) < 1e-5
    assert relative_error(flat(plain), whole) > 0.1
