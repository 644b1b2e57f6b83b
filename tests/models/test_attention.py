import jax
import numpy as np
import pytest

from simreal_jax.models.kernels import heads as attention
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
