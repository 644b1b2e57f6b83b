"""Dropout whose mask is a hash of the window's seed, the layer's path and the element's index.

The hash costs a few integer operations and fuses into its neighbours, so the backward pass computes
it again and stores nothing. A window's mask does not depend on which others share its batch, so
micro-batches and meshes leave an update unchanged.
"""

import math
import zlib
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from simreal_jax.data.pipeline import Seeds
from simreal_jax.models.derivatives import with_backward

Batched = Float[Array, "batch ..."]
Elementwise = Callable[[Array], Array]


class Dropout(nn.Module):
    """Dropout in which each instance has its own masks, derived from its path in the network."""

    rate: float

    def __call__(self, x: Batched, seeds: Seeds, before: Elementwise = lambda x: x) -> Batched:
        """Applies dropout to `before(x)`, and keeps only `x` for the backward pass."""
        return drop(x, self.own(seeds), self.rate, before)

    def own(self, seeds: Seeds) -> Seeds:
        """The seeds for the masks of this instance, or None if nothing is dropped."""
        if seeds is None or self.rate == 0:
            return None
        return seeds ^ np.uint32(zlib.crc32("/".join(self.path).encode()))


def drop(x: Batched, seeds: Seeds, rate: float, before: Elementwise = lambda x: x) -> Batched:
    """`Dropout` as a function, which takes the seeds from `Dropout.own`."""

    def dropped(x: Array, seeds: Array | None = None) -> Array:
        if seeds is None:
            return before(x)
        first, second = (seeds[:, i].reshape(-1, *[1] * (x.ndim - 1)) for i in (0, 1))
        keep = kept(_indices(x.shape), first, second, rate)
        return jnp.where(keep, before(x) * (1 / (1 - rate)), 0)

    def backward(saved: tuple[Array, ...], cotangent: Array) -> tuple[Array, None]:
        # Without barriers, XLA would store what the forward pass computed from these: the mask, and
        # on a CPU also GELU's error function. On a TPU, a barrier on x costs a copy.
        x, seeds = saved[0], jax.lax.optimization_barrier(saved[1:])
        x = jax.lax.platform_dependent(x, cpu=jax.lax.optimization_barrier, default=lambda x: x)
        return jax.vjp(lambda x: dropped(x, *seeds), x)[1](cotangent)[0], None

    recomputed = with_backward(lambda *arrays: (dropped(*arrays), arrays), backward)
    return recomputed(x) if seeds is None else recomputed(x, seeds)


def kept(index: Array, first: Array, second: Array, rate: float) -> Array:
    """Whether the element at this uint32 index of its window survives, given the two seeds."""
    bits = (index + first) * np.uint32(0x9E3779B1)
    bits = (bits ^ (bits >> 16) ^ second) * np.uint32(0x85EBCA6B)
    return (bits ^ (bits >> 15)) * np.uint32(0xC2B2AE35) >= np.uint32(rate * 2**32)


def _indices(shape: tuple[int, ...]) -> Array:
    """Each element's index in its window. A reshape would keep the mask from fusing."""
    index = jnp.zeros(shape, jnp.uint32)
    for axis in range(1, len(shape)):
        stride = np.uint32(math.prod(shape[axis + 1 :]))
        index += stride * jax.lax.broadcasted_iota(jnp.uint32, shape, axis)
    return index
