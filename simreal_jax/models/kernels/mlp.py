"""The MLP of a block, in plain JAX."""

from jax import Array

from simreal_jax.models.dropout import drop
from simreal_jax.models.layers import gelu, linear

Layer = tuple[Array, Array]  # a kernel (inputs, outputs) and a bias (outputs,)


def mlp(x: Array, widen: Layer, narrow: Layer, seeds: Array | None, rate: float) -> Array:
    """(B, ..., dim) → the same. `seeds` is (B, 2) uint32 for the hidden dropout, or None."""
    return linear(drop(linear(x, *widen), seeds, rate, before=gelu), *narrow)
