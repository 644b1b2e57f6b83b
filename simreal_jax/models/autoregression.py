"""Forecasting further than a model does, by feeding it its own forecasts."""

from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp

from simreal_jax.data.pipeline import Batch, Fields


def blocks_ahead(
    step: Callable[[Fields], Fields],
    inputs: Fields,
    later: Callable[[Fields], Fields] | None = None,
) -> Iterator[Fields]:
    """Yields forecasts without end. Each is `step`, or after the first `later`, of the one before.

    A point with no valid input, such as one inside a body, is fed back as invalid. It was invalid
    in training too, so the loss never constrained the forecast there.
    """
    block = step(inputs)
    while True:
        yield block
        block = (later or step)(_masked(block, inputs))


def batches_ahead(forecast: Callable[[Batch], Fields], batch: Batch) -> Iterator[Fields]:
    """`blocks_ahead` for the forecast of a batch, which is told when its input is `fed_back`."""
    return blocks_ahead(
        lambda inputs: forecast(batch._replace(inputs=inputs)),
        batch.inputs,
        lambda inputs: forecast(batch._replace(inputs=inputs, fed_back=True)),
    )


@jax.jit
def _masked(block: Fields, inputs: Fields) -> Fields:
    return {
        field: jnp.where(jnp.isfinite(inputs[field]).any(1, keepdims=True), x, jnp.nan)
        for field, x in block.items()
        if field in inputs
    }
