"""Attention among many tokens, with a bias on its scores, as Poseidon and Walrus need it.

The scores are by far its largest array, so it is written to pass over them few times.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from simreal_jax.models.derivatives import with_backward
from simreal_jax.models.layers import apart, row_sums, transposed, wide_product

Heads = Float[Array, "*lead token dim"]


def attend(q: Heads, k: Heads, v: Heads, bias: Array | None = None) -> Heads:
    """`softmax(q @ k.mT + bias) @ v`, multiplied in the dtype of `v`.

    `bias` has the last axes of the scores, and is the same along the others.
    """
    arrays = [x.reshape(-1, *x.shape[-2:]).astype(v.dtype) for x in (q, k, v)]
    arrays += [] if bias is None else [bias]
    return with_backward(_forward, _backward)(*arrays).reshape(q.shape)


def _forward(q: Array, k: Array, v: Array, *bias: Array) -> tuple[Array, tuple[Array, ...]]:
    scores, added = wide_product(q, k.mT), bias[0] if bias else jnp.zeros(k.shape[1])
    rows = scores.reshape(-1, *added.shape)
    # The bias is added twice, so that the sum is never stored.
    weights = jnp.exp(rows - apart((rows + added).max(-1))[..., None] + added)
    weights = weights.reshape(scores.shape).astype(v.dtype)
    sums = wide_product(weights, jnp.pad(v, [(0, 0), (0, 0), (0, 1)], constant_values=1))
    y, total = sums[..., :-1] / sums[..., -1:], sums[..., -1:]
    return y.astype(v.dtype), (q, k, v, weights, total, y, *bias)


def _backward(saved: tuple[Array, ...], g: Array) -> list[Array]:
    q, k, v, weights, total, y, *bias = saved
    g = (g / total).astype(v.dtype)
    # A row's weighted mean of the weights' gradient, from arrays far smaller than the scores.
    mean = row_sums(g * y)
    d_scores = (weights * (wide_product(g, v.mT) - mean)).astype(v.dtype)
    d_k, d_v = _by_keys(d_scores, q), _by_keys(weights, g)
    found = [x.astype(v.dtype) for x in (wide_product(d_scores, k), d_k, d_v)]
    for each in bias:
        rows = d_scores.reshape(-1, each.size)  # a CPU with several cores is slow to sum them
        found.append(wide_product(jnp.ones((1, len(rows)), v.dtype), rows).reshape(each.shape))
    return found


def _by_keys(scores: Array, x: Array) -> Array:
    """`scores.mT @ x`. A CPU must copy what it transposes, so it transposes `x`."""

    def turned(scores: Array, x: Array) -> Array:
        return jax.lax.optimization_barrier(wide_product(transposed(x), scores)).mT

    return jax.lax.platform_dependent(
        scores, x, cpu=turned, default=lambda scores, x: wide_product(scores.mT, x)
    )
