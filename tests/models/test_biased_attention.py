import jax
import jax.numpy as jnp
import numpy as np
import pytest

from simreal_jax.models.biased_attention import attend
from tests.support import jit_as_for_users, relative_error


def textbook(q, k, v, bias=0):
    return jax.nn.softmax(q @ k.mT + bias) @ v


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 2e-2)])
@pytest.mark.parametrize(
    ("lead", "queries", "keys", "dim", "bias"),
    [
        ((3, 2), 64, 64, 32, (2, 64, 64)),
        ((1,), 35, 35, 9, None),
        ((5, 3), 1, 10, 16, (3, 1, 10)),
    ],
)
def test_values_and_gradients_are_the_textbook_ones(
    lead, queries, keys, dim, bias, dtype, tolerance
):
    rng = np.random.default_rng(0)
    q, g, k, v = (rng.normal(0, 0.6, (*lead, n, dim)) for n in (queries, queries, keys, keys))
    arrays = [jnp.asarray(x, dtype) for x in (q, k, v)]
    if bias:  # far above what exp can take, and with hidden keys
        hidden = np.arange(keys) % 3 == 0
        arrays.append(np.float32(np.where(hidden, -1e30, 100 + rng.normal(size=bias))))

    def both(function, *arrays):
        y, backward = jax.vjp(function, *arrays)
        return [x.astype("f4") for x in (y, *backward(g.astype(y.dtype)))]

    ours = jit_as_for_users(lambda *arrays: both(attend, *arrays))(*arrays)
    expected = jax.jit(lambda *arrays: both(textbook, *arrays))(*(x.astype("f4") for x in arrays))
    assert max(map(relative_error, ours, expected)) < tolerance
