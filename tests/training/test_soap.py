"""The optimiser of the recipes lab and reconstruct."""

import jax
import numpy as np

from simreal_jax.training.soap import scale_by_soap

BETA2 = 0.97


def steps_for(gradients):
    soap = scale_by_soap(BETA2)

    def update(state, gradient):
        return soap.update(gradient, state)[::-1]

    return np.asarray(jax.lax.scan(update, soap.init(gradients[0]), gradients)[1])


def nesterov_adam(gradients):
    mean = square = 0
    for count, g in enumerate(gradients, 1):
        mean, square = 0.9 * mean + 0.1 * g, BETA2 * square + (1 - BETA2) * g**2
        yield (0.9 * mean + 0.1 * g) / (1 - 0.9**count) / np.sqrt(square / (1 - BETA2**count))


def test_a_bias_gets_adam():
    gradients = np.random.default_rng(0).normal(size=(50, 7)).astype(np.float32)
    np.testing.assert_allclose(steps_for(gradients), [*nesterov_adam(gradients)], atol=1e-4)


def test_a_matrix_gets_adam_along_the_principal_axes_of_its_gradients():
    """These gradients are diagonal along known axes, so nothing else may be in the steps."""
    rng = np.random.default_rng(0)
    left, right = (np.linalg.qr(rng.normal(size=(3, 3)))[0] for _ in range(2))
    diagonals = (1 + 0.3 * rng.normal(size=(400, 3))) * [9, 3, 1]
    noise = 0.02 * rng.normal(size=(400, 3, 3))
    gradients = np.float32(left @ (diagonals[..., None] * np.eye(3) + noise) @ right.T)
    along_axes = (left.T @ steps_for(gradients) @ right)[-100:]
    expected = np.array([*nesterov_adam(diagonals)])[-100:]
    np.testing.assert_allclose(np.einsum("tii->ti", along_axes), expected, atol=0.02)
