"""Self-attention along several axes of the token grid, in plain JAX."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from simreal_jax.models.dropout import drop
from simreal_jax.models.kernels.heads import mix, scores
from simreal_jax.models.layers import linear, softmax


class Axis(NamedTuple):
    """One axis's attention. Each layer is a kernel (dim, dim) and a bias (dim,)."""

    axis: int
    query: tuple[Array, Array]  # already divided by the square root of a head's width
    key: Array  # its bias would add the same to all of a query's logits, which the softmax ignores
    value: tuple[Array, Array]
    output: tuple[Array, Array]
    seeds: Array | None  # (B, 2) uint32 for the dropout of the weights, or None for no dropout


def attention(x: Array, axes: Sequence[Axis], heads: int, rate: float) -> list[Array]:
    """(B, ..., dim) → terms of that shape, which add up to the attention along all the axes."""
    terms = []
    for axis, query, key, value, output, seeds in axes:
        projected = linear(x, *query), linear(x, key), linear(x, *value)
        q, k, v = (jnp.moveaxis(y, axis, -2) for y in projected)
        weights = drop(softmax(scores(q, k, heads)), seeds, rate)
        terms.append(linear(jnp.moveaxis(mix(weights, v, heads), -2, axis), *output))
    return terms
