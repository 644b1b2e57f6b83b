"""Self-attention along several axes of the token grid, in plain JAX."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from simreal_jax.data.pipeline import Seeds
from simreal_jax.models.dropout import drop
from simreal_jax.models.kernels import strided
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
    return [_along(x, *weights, axis=axis, heads=heads, rate=rate) for axis, *weights in axes]


@functools.partial(jax.jit, static_argnames=("axis", "heads", "rate"))
def _along(*arrays: Any, **settings: Any) -> Tokens:
    forms = {"cuda": strided.attention, "default": _attention}
    return jax.lax.platform_dependent(
        *arrays, **{name: functools.partial(form, **settings) for name, form in forms.items()}
    )


def _attention(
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
    projected = linear(x, *query), linear(x, key), linear(x, *value)
    q, k, v = (jnp.moveaxis(y, axis, -2) for y in projected)
    weights = drop(softmax(scores(q, k, heads)), seeds, rate)
    return linear(jnp.moveaxis(mix(weights, v, heads), -2, axis), *output)
