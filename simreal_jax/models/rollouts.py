"""Forecasting further than a model does, by feeding it its own forecasts."""

import itertools
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from simreal_jax.data.pipeline import Batch, Fields
from simreal_jax.models.model import Predict


def blocks_ahead(predict: Predict, batch: Batch) -> Iterator[Fields]:
    """Yields blocks of frames without end. Each is the forecast from the one before.

    A point with no valid input, such as one inside a body, is fed back as invalid. It was invalid
    in training too, so the loss never constrained the forecast there.
    """
    block = predict(batch)
    while True:
        yield block
        if batch.seeds is not None:  # each block gets other random numbers
            batch = batch.replace(seeds=batch.seeds + np.uint32(1))
        block = predict(batch.replace(inputs=_masked(block, batch.inputs), fed_back=True))


def rolled_out(predict: Predict, batch: Batch, blocks: int) -> Fields:
    """The first `blocks` blocks, joined in time."""
    return joined(list(itertools.islice(blocks_ahead(predict, batch), blocks)))


def joined(blocks: Sequence[Fields]) -> Fields:
    """The blocks, one after another in time."""
    return _concatenated(blocks) if len(blocks) > 1 else blocks[0]


@jax.jit
def _concatenated(blocks: Sequence[Fields]) -> Fields:
    return jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=1), *blocks)


@jax.jit
def _masked(block: Fields, inputs: Fields) -> Fields:
    return {
        field: jnp.where(jnp.isfinite(inputs[field]).any(1, keepdims=True), x, jnp.nan)
        for field, x in block.items()
        if field in inputs
    }
