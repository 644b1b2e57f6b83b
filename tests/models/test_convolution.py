"""The 3×3 convolution, which has its own backward pass on a CPU."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

from simreal_jax.models.convolution import convolve
from tests.support import relative_error


def by_scipy(x, kernel, bias):
    taps, y = kernel.reshape(3, 3, x.shape[-1], -1), np.zeros((*x.shape[:-1], len(bias))) + bias
    for i, o in itertools.product(*map(range, taps.shape[2:])):
        y[..., o] += ndimage.correlate(x[..., i], taps[None, ..., i, o], mode="constant")
    return y


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 2e-2)])
def test_the_result_and_the_gradients_are_scipys(dtype, tolerance):
    rng, shapes = np.random.default_rng(0), [(2, 5, 7, 3), (27, 4), (4,)]
    arguments, weights = [rng.normal(size=s) for s in shapes], rng.normal(size=(2, 5, 7, 4))

    def ours(x, kernel, bias):
        return convolve(x.astype(dtype), kernel, bias).astype(jnp.float32)

    y, backward = jax.vjp(ours, *map(np.float32, arguments))
    expected = by_scipy(*arguments)
    assert relative_error(y, expected) < tolerance
    for i, gradient in enumerate(backward(np.float32(weights))):
        change = rng.normal(size=shapes[i])  # the result is linear in each argument
        moved = by_scipy(*(x + change if n == i else x for n, x in enumerate(arguments)))
        error = np.vdot(gradient, change) - np.vdot(moved - expected, weights)
        assert abs(error) < tolerance * np.linalg.norm(gradient)
