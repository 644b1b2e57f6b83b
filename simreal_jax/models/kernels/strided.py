"""The plain attention along one axis, arranged so that a GPU copies the tokens only once.

The axis is moved to the front. Then all heads of all sequences lie at equal distances in memory,
and a GPU's batched matmul reads and writes them where they are. In any other order, it would first
transpose q, k, v and the result, and then the gradient of each.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from simreal_jax.data.pipeline import Seeds
from simreal_jax.models.derivatives import with_backward
from simreal_jax.models.dropout import drop
from simreal_jax.models.kernels.mlp import Tokens
from simreal_jax.models.layers import Bias, Kernel, Layer, add_bias, precision_of, softmax

Rows = Float[Array, "length batch sequences features"]
Heads = Float[Array, "length batch sequences*heads width"]
Scores = Float[Array, "batch sequences*heads length length"]

_ONES = 16  # columns that carry the biases. One would do, but tensor cores take 16 at a time.


def attention(
    x: Tokens,
    query: Layer,
    key: Kernel,
    value: Layer,
    output: Layer,
    seeds: Seeds,
    *,
    axis: int,
    heads: int,
    rate: float,
) -> Tokens:
    """The attention along `axis`."""
    moved = jnp.moveaxis(x, axis, 0)
    # The batch stays apart, since devices share it. Other axes of length 1 would confuse XLA.
    x = moved.reshape(*moved.shape[:2], -1, x.shape[-1])
    kernels = [_with_bias(*layer) for layer in (query, (key, jnp.zeros(key.shape[1])), value)]
    q, k, v = (y.reshape(*x.shape[:2], -1, x.shape[-1] // heads) for y in _project(x, kernels))
    y = _mix(drop(softmax(_scores(q, k)), seeds, rate), v).reshape(x.shape)
    return add_bias(jnp.moveaxis(_matmul(y, output[0]).reshape(moved.shape), 0, axis), output[1])


def _matmul(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b.astype(a.dtype), precision=precision_of(a))


def _with_bias(kernel: Kernel, bias: Bias) -> Kernel:
    return jnp.concatenate([kernel, bias[None], jnp.zeros((_ONES - 1, len(bias)))])


def _with_ones(x: Rows) -> Rows:
    return jnp.pad(x, [(0, 0)] * 3 + [(0, _ONES)], constant_values=1)


@jax.custom_jvp
def _project(x: Rows, kernels: list[Kernel]) -> list[Rows]:
    """Linear layers, as [x 1] @ [kernel; bias]. Adding a bias afterwards costs a further pass."""
    results: list[Rows] = []
    for kernel in kernels:
        # Each waits for the one before, or XLA would merge them and then copy the results apart.
        results, kernel = jax.lax.optimization_barrier((results, kernel))
        results.append(_matmul(_with_ones(x), kernel))
    return results


@_project.defjvp
def _(arguments: tuple, tangents: tuple) -> tuple[list[Rows], list[Rows]]:
    """The product rule, written out so that no gradient is computed for the ones."""
    (x, kernels), (d_x, d_kernels), padded = arguments, tangents, _with_ones(arguments[0])
    return _project(x, kernels), [
        _matmul(d_x, kernel[:-_ONES]) + _matmul(padded, d_kernel)
        for kernel, d_kernel in zip(kernels, d_kernels, strict=True)
    ]


def _dots(a: Heads, b: Heads) -> Scores:
    return _matmul(jnp.moveaxis(a, 0, -2), jnp.moveaxis(b, 0, -1))


def _sums(weights: Scores, b: Heads) -> Heads:
    return jnp.moveaxis(_matmul(weights, jnp.moveaxis(b, 0, -2)), -2, 0)


_scores = with_backward(
    lambda a, b: (_dots(a, b), (a, b)), lambda ab, g: (_sums(g, ab[1]), _sums(g.mT, ab[0]))
)
_mix = with_backward(
    lambda w, b: (_sums(w, b), (w, b)), lambda wb, g: (_dots(g, wb[1]), _sums(wb[0].mT, g))
)
