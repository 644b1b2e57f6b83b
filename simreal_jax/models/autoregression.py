"""Forecasting further than a model does, by feeding it its own forecasts."""

from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp

from simreal_jax.data.pipeline import Fields


def blocks_ahead(step: Callable[[Fields], Fields], inputs: Fields) -> Iterator[Fields]:
    """Endless blocks of {field: (B, T, H, W)}, each the `step` from the one before.

    A point with no valid input, as inside a body, is fed back as invalid: that is how the model met
    it in training, where no loss held its forecast to anything.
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
