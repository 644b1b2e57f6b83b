"""Forecasts that need no training, which a model has to beat."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from simreal_jax.data.dataset import Dataset
from simreal_jax.data.pipeline import Batch
from simreal_jax.evaluation.mean_fields import mean_fields

# From a batch's inputs to {field: (B, T, H, W)}, for the fields that can be forecast.
Forecast = Callable[[Batch], dict[str, Array]]


def baselines(dataset: Dataset, domain: str) -> dict[str, Forecast]:
    """Repeating the last frame, and repeating the domain's mean field over the training windows."""
    means = mean_fields(dataset, domain)
    return {
        "persistence": lambda batch: {f: persistence(x, means[f]) for f, x in batch.inputs.items()},
        "mean": lambda batch: {f: _repeated(x, means[f]) for f, x in batch.inputs.items()},
    }


@jax.jit
def persistence(frames: Array, fallback: Array) -> Array:
    """Holds each point of (B, T, H, W) at its last valid value, or at `fallback` (H, W) if none."""
    last = fallback
    for t in range(frames.shape[1]):
        last = jnp.where(jnp.isnan(frames[:, t]), last, frames[:, t])
    return jnp.broadcast_to(last[:, None], frames.shape)


@functools.partial(jax.jit, keep_unused=True)  # `frames` says which devices the result is for
def _repeated(frames: Array, field: Array) -> Array:
    return jnp.broadcast_to(field, frames.shape)
