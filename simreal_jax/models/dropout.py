"""Dropout whose mask is a hash of the window's seed, the layer's path and the element's index.

The hash costs a few integer operations and fuses into its neighbours, so the backward pass computes
it again and stores nothing. A window's mask does not depend on which others share its batch, so
micro-batches and meshes leave an update unchanged.
"""

import functools
import math
import zlib
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


class Dropout(nn.Module):
    """Gives each place where values are dropped its own masks."""

    rate: float

    def __call__(
        self, x: Array, seeds: Array | None, before: Callable[[Array], Array] = lambda x: x
    ) -> Array:
        """Drops from `before(x)`, which is (B, ...), and keeps only `x` for the backward pass.

        `seeds` is (B, 2) uint32, or None to drop nothing.
        """
        if seeds is None or self.rate == 0:
            return _recomputed(lambda x, _: before(x), x, None)

        def dropped(x: Array, seeds: Array) -> Array:
            keep = _hash(seeds, x.shape) >= np.uint32(self.rate * 2**32)
            return jnp.where(keep, before(x) * (1 / (1 - self.rate)), 0)

        return _recomputed(dropped, x, seeds ^ np.uint32(zlib.crc32("/".join(self.path).encode())))


def _hash(seeds: Array, shape: tuple[int, ...]) -> Array:
    """Random uint32 of `shape`, built without a reshape, which would stop it from fusing."""
    bits, second = (seeds[:, i].reshape(-1, *[1] * (len(shape) - 1)) for i in (0, 1))
    for axis in range(1, len(shape)):
        stride = np.uint32(math.prod(shape[axis + 1 :]))
        bits += stride * jax.lax.broadcasted_iota(jnp.uint32, shape, axis)
    bits *= np.uint32(0x9E3779B1)
    bits = (bits ^ (bits >> 16) ^ second) * np.uint32(0x85EBCA6B)
    return (bits ^ (bits >> 15)) * np.uint32(0xC2B2AE35)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _recomputed(function: Callable, x: Array, seeds: Array | None) -> Array:
    return function(x, seeds)


def _backward(function: Callable, saved: Any, cotangent: Array) -> tuple[Array, None]:
    # Without barriers, XLA would store what the forward pass computed from these: the mask, and on
    # a CPU also GELU's error function. On a TPU, a barrier on x costs a copy.
    x, seeds = saved[0], jax.lax.optimization_barrier(saved[1])
    x = jax.lax.platform_dependent(x, cpu=jax.lax.optimization_barrier, default=lambda x: x)
    return jax.vjp(lambda x: function(x, seeds), x)[1](cotangent)[0], None


_recomputed.defvjp(lambda function, x, seeds: (function(x, seeds), (x, seeds)), _backward)
