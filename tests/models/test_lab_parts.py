"""The ensemble's weights, the symmetries and the cleaning wrapper, against plain truths."""

import jax
import numpy as np
import pytest
from scipy.optimize import minimize

from simreal_jax.data.statistics import Scale
from simreal_jax.models.baselines import ensemble
from simreal_jax.models.cleaning import FLAGS, Cleaned
from simreal_jax.models.symmetries import MeanOverMirrors, Mirrors, RandomSymmetry, cropped
from tests.support import batch_of, vortices


@pytest.mark.parametrize("seed", range(5))
def test_the_weights_are_those_of_a_general_optimiser(seed):
    rng = np.random.default_rng(seed)
    errors = rng.normal(size=(5, 3)) @ rng.normal(size=(3, 200)) + rng.normal(size=(5, 200))
    gram = errors @ errors.T / 200
    sums_to_one = {"type": "eq", "fun": lambda w: w.sum() - 1}
    best = minimize(lambda w: w @ gram @ w, [0.2] * 5, bounds=[(0, 1)] * 5, constraints=sums_to_one)
    np.testing.assert_allclose(ensemble.best_weights(gram), best.x, atol=2e-3)


def test_an_almost_exact_member_is_not_diluted_and_rollouts_leave_out_the_regression():
    errors = np.random.default_rng(0).normal(size=(5, 100)) * [[1], [3], [0.5], [2], [1e-7]]
    found = ensemble.weights_from((errors @ errors.T)[None, None])
    assert np.linalg.norm(found["weights"] @ errors) <= 1.001 * np.linalg.norm(errors[-1])
    assert found["rollout_weights"][0, 0].argmax() == 2 and found["rollout_weights"][0, 0, -1] == 0


def euler_residual(inputs, targets, step):
    u, v, p = (np.concatenate([inputs[n], targets[n]], 1) for n in "uvp")
    (u_t, u_y, u_x), (v_t, v_y, v_x), (_, p_y, p_x) = (
        np.gradient(q, step, axis=(1, 2, 3)) for q in (u, v, p)
    )
    each = u_t + u * u_x + v * u_y + p_x, v_t + u * v_x + v * v_y + p_y, u_x + v_y
    return np.abs(np.array(each)[..., 1:-1, 1:-1, 1:-1]).max()


def test_every_transformed_window_still_solves_the_euler_equations():
    flow = vortices(*(0.3 + 0.05 * np.arange(n) for n in (6, 16, 30)))
    halves = (
        {name: np.repeat(np.float32(x[None, part]), 64, 0) for name, x in flow.items()}
        for part in (slice(3), slice(3, 6))
    )
    keys = jax.random.split(jax.random.key(0), 64)
    batch = jax.jit(RandomSymmetry(Mirrors({"sim": ("y", "x")}), True, ("sim",)).__call__)(
        batch_of(*halves), keys
    )
    assert batch.inputs["u"].shape == (64, 3, 12, 22)
    assert len(np.unique(batch.inputs["u"], axis=0)) > 50
    assert euler_residual(batch.inputs, batch.targets, 0.05) < 0.005
    wrong = ({**half, "v": -half["v"]} for half in (batch.inputs, batch.targets))
    assert euler_residual(*wrong, 0.05) > 0.5


def test_a_crop_is_padded_like_the_whole_grid_and_has_a_largest_size():
    for size in range(1, 300):
        (part,) = cropped([size])
        assert part % 4 == size % 4 and min(size, 10) <= part <= min(size, 48)


def test_the_mean_over_mirrors_commutes_with_a_mirror():
    def lopsided(_, batch):
        return {"u": batch.inputs["v"].cumsum(2) ** 3, "v": batch.inputs["u"] + 1}

    def forecast(inputs):
        return MeanOverMirrors(lopsided, Mirrors({"sim": ("y",)}))(None, batch_of(inputs))

    u, v = np.random.default_rng(0).normal(size=(2, 1, 2, 5, 4)).astype(np.float32)
    direct, image = forecast({"u": u, "v": v}), forecast({"u": u[:, :, ::-1], "v": -v[:, :, ::-1]})
    np.testing.assert_allclose(image["u"][:, :, ::-1], direct["u"], atol=1e-5)
    np.testing.assert_allclose(-image["v"][:, :, ::-1], direct["v"], atol=1e-5)


def test_the_network_sees_no_gap_or_spike_but_flags_for_them():
    exact = np.float32(vortices(*(0.15 * np.arange(n) for n in (5, 12, 14)))["v"])[None]
    spoiled, seen = exact.copy(), []
    spoiled[0, -1, 3, 4], spoiled[0, -1, 7:9, 8:10] = 40, np.nan

    def network(_, batch):
        seen.append(batch.inputs[FLAGS])
        return {"v": 0 * batch.inputs["v"]}

    scales = {"sim": (Scale("v", 0, 0.25, fluctuation=0.25, change=1),)}
    held = Cleaned(network, scales, residual=True)(None, batch_of({"v": spoiled}))["v"]
    np.testing.assert_allclose(held, exact[:, [-1] * 5], atol=0.08)
    np.testing.assert_array_equal(seen[0], spoiled != exact)
