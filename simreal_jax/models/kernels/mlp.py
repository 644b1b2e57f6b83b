"""The MLP of a block, in plain JAX."""

from jax import Array
from jaxtyping import Float

from simreal_jax.data.pipeline import Seeds
from simreal_jax.models.dropout import drop
from simreal_jax.models.layers import Layer, gelu, linear

Tokens = Float[Array, "batch ... dim"]


def mlp(x: Tokens, widen: Layer, narrow: Layer, seeds: Seeds, rate: float) -> Tokens:
    """Two linear layers, with GELU and dropout between them."""
    return linear(drop(linear(x, *widen), seeds, rate, before=gelu), *narrow)
