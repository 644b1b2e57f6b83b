"""Self-attention along several axes of the token grid, in plain JAX."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp

from simreal_jax.data.pipeline import Seeds
from simreal_jax.models.dropout import drop
from simreal_jax.models.kernels.heads import mix, scores
from simreal_jax.models.kernels.mlp import Tokens
from simreal_jax.models.layers import Kernel, Layer, linear, softmax


class Axis(NamedTuple):
    """The weights of the attention along one axis."""

    axis: int
    query: Layer  # already divided by the square root of a head's width
    key: Kernel  # its bias would add the same to all of a query's logits, which the softmax ignores
    value: Layer
    output: Layer
    seeds: Seeds  # for the dropout of the attention weights


def attention(x: Tokens, axes: Sequence[Axis], heads: int, rate: float) -> list[Tokens]:
    """Terms that add up to the attention along all the axes."""
    terms = []
    for axis, query, key, value, output, seeds in axes:
        projected = linear(x, *query), linear(x, key), linear(x, *value)
        q, k, v = (jnp.moveaxis(y, axis, -2) for y in projected)
        weights = drop(softmax(scores(q, k, heads)), seeds, rate)
        terms.append(linear(jnp.moveaxis(mix(weights, v, heads), -2, axis), *output))
    return terms
