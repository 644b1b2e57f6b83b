"""Forecasting further than a model does, by feeding it its own forecasts."""

from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp

from simreal_jax.data.pipeline import Fields


def blocks_ahead(step: Callable[[Fields], Fields], inputs: Fields) -> Iterator[Fields]:
    """Yields forecasts without end. Each is `step` applied to the one before.

    A point with no valid input, such as one inside a body, is fed back as invalid. It was invalid
    in training too, so the loss never constrained the forecast there.
    """
    block = step(inputs)
    while True:
        yield block
        block = step(_masked(block, inputs))


@jax.jit
def _masked(block: Fields, inputs: Fields) -> Fields:
    return {
        field: jnp.where(jnp.isfinite(inputs[field]).any(1, keepdims=True), x, jnp.nan)
        for field, x in block.items()
        if field in inputs
    }
