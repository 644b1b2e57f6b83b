import jax
import numpy as np
import pytest

from simreal_jax.models.dropout import drop
from simreal_jax.models.kernels import heads as attention
from simreal_jax.models.kernels import strided
from tests.support import relative_error


def plain(q, k, v, heads):
    """One head at a time, without a softmax."""
    parts = zip(*(jax.numpy.split(x, heads, -1) for x in (q, k, v)), strict=True)
    return jax.numpy.concatenate([jax.numpy.tanh(a @ b.mT) @ c for a, b, c in parts], -1)


@pytest.mark.parametrize("form", ["split", "masked"])
@pytest.mark.parametrize(("shape", "heads"), [((2, 3, 5, 12), 3), ((4, 7, 8), 1)])
def test_both_forms_and_their_gradients_match_plain_attention(monkeypatch, form, shape, heads):
    def chosen(split, masked, *arguments):
        return {"split": split, "masked": masked}[form](*arguments)

    def ours(q, k, v, heads):
        return attention.mix(jax.numpy.tanh(attention.scores(q, k, heads)), v, heads)

    def outputs(function):
        y, backward = jax.vjp(lambda *qkv: function(*qkv, heads), *qkv)
        return [y, *backward(cotangent)]

    monkeypatch.setattr(attention, "_by_platform", chosen)
    *qkv, cotangent = np.random.default_rng(0).standard_normal((4, *shape), np.float32)
    assert (
        relative_error(jax.jit(lambda: outputs(ours))(), jax.jit(lambda: outputs(plain))()) < 1e-5
    )


@pytest.mark.parametrize(("windows", "axis"), [(2, 2), (1, 1)])
def test_the_form_for_gpus_has_the_same_masks_and_derivatives(windows, axis):
    rng, seeds = np.random.default_rng(0), np.uint32([[1, 2], [3, 4]])[:windows]
    x, cotangent = rng.standard_normal((2, windows, 3, 5, 2, 8), np.float32)
    kernels, biases = (np.float32(rng.normal(0, 0.4, shape)) for shape in [(4, 8, 8), (4, 8)])

    def ours(x, kernels, biases):
        q, k, v, output = zip(kernels, biases, strict=True)
        return strided.attention(x, q, k[0], v, output, seeds, axis=axis, heads=2, rate=0.3)

    def textbook(x, kernels, biases):
        x = jax.numpy.moveaxis(x, axis, -2)
        q, k, v = ((x @ kernels[i] + biases[i]).reshape(*x.shape[:-1], 2, 4) for i in range(3))
        weights = drop(jax.nn.softmax(jax.numpy.einsum("...qhc,...khc->...hqk", q, k)), seeds, 0.3)
        y = jax.numpy.einsum("...hqk,...khc->...qhc", weights, v).reshape(x.shape)
        return jax.numpy.moveaxis(y @ kernels[3] + biases[3], -2, axis)

    def outputs(function, *point):
        return *jax.jvp(function, point, point), *jax.vjp(function, *point)[1](cotangent)

    found, expected = (
        jax.jit(outputs, static_argnums=0)(each, x, kernels, biases) for each in (ours, textbook)
    )
    for a, b in zip(found, expected, strict=True):
        assert relative_error(a, b) < 1e-5
