"""The two products of multi-head attention, which make up its forward and its backward pass.

Each has two forms with equal results. A CPU splits the features into heads. A TPU would pad
those narrow heads to its tiles and copy them. So on a TPU every head spans all features, and the
features of the other heads are set to zero. GPUs use `strided.py`.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jax import Array
from jaxtyping import Float

from simreal_jax.models.derivatives import with_backward
from simreal_jax.models.layers import precision_of

Features = Float[Array, "... length dim"]
Scores = Float[Array, "... heads length length"]


def _split(x: Array, heads: int) -> Array:
    return rearrange(x, "... length (heads c) -> ... heads length c", heads=heads)


def _masked(x: Features, heads: int) -> Float[Array, "... heads length dim"]:
    head_of_feature = np.arange(x.shape[-1]) * heads // x.shape[-1]
    return jnp.where(head_of_feature == np.arange(heads)[:, None, None], x[..., None, :, :], 0)


def _split_scores(a: Array, b: Array, heads: int) -> Array:
    return jnp.einsum("...qc,...kc->...qk", _split(a, heads), _split(b, heads))


def _masked_scores(a: Array, b: Array, heads: int) -> Array:
    return jnp.einsum("...qd,...hkd->...hqk", a, _masked(b, heads))


def _split_mix(weights: Array, b: Array, heads: int) -> Array:
    mixed = jnp.einsum("...qk,...kc->...qc", weights, _split(b, heads))
    return rearrange(mixed, "... heads length c -> ... length (heads c)")


def _masked_mix(weights: Array, b: Array, heads: int) -> Array:
    return jnp.einsum("...hqk,...hkd->...qd", weights, _masked(b, heads))


@functools.partial(jax.jit, static_argnums=(0, 1, 4))
def _by_platform(split: Callable, masked: Callable, a: Array, b: Array, heads: int) -> Array:
    forms = {"default": lambda *x: split(*x, heads), "tpu": lambda *x: masked(*x, heads)}
    if a.dtype == jnp.bfloat16:  # jax 0.12.1 aborts when a CPU transposes bfloat16 heads

        def widened(*operands: Array) -> Array:
            wide = jax.lax.optimization_barrier([x.astype(jnp.float32) for x in operands])
            return jax.lax.optimization_barrier(split(*wide, heads)).astype(a.dtype)

        forms["cpu"] = widened
    with jax.default_matmul_precision(precision_of(a)):
        return jax.lax.platform_dependent(a, b, **forms)


def scores(a: Features, b: Features, heads: int) -> Scores:
    """For each head, the dot product of every row of `a` with every row of `b`."""
    return with_backward(
        lambda a, b: (_by_platform(_split_scores, _masked_scores, a, b, heads), (a, b)),
        lambda ab, g: (mix(g, ab[1], heads), mix(g.mT, ab[0], heads)),
    )(a, b)


def mix(weights: Scores, b: Features, heads: int) -> Features:
    """For each head, the weighted sums of the rows of `b`."""
    return with_backward(
        lambda w, b: (_by_platform(_split_mix, _masked_mix, w, b, heads), (w, b)),
        lambda wb, g: (scores(g, wb[1], heads), mix(wb[0].mT, g, heads)),
    )(weights, b)
