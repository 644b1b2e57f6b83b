"""Forecasts that need no network, which a model has to beat."""

import functools
from collections.abc import Callable
from types import ModuleType

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from simreal_jax.data.dataset import Dataset
from simreal_jax.data.mean_fields import mean_fields
from simreal_jax.data.pipeline import Batch, Fields
from simreal_jax.models.baselines import dmd, linear, taylor
from simreal_jax.models.baselines.sampler import Sampler
from simreal_jax.models.gaps import applied

Frames = Float[Array, "batch time y x"]
Forecast = Callable[[Batch], Fields]  # it may leave out the fields that it cannot forecast

# Each of these modules has `fit(dataset, domain)` and `forecast(arrays, inputs)`.
METHODS = {"dmd": dmd, "taylor": taylor, "linear": linear}


def baselines(dataset: Dataset, domain: str) -> dict[str, Forecast]:
    """The baselines of the dataset's task, by name."""
    names = dataset.windows[domain]["train"].task.baselines
    if names == ("chain",):
        return {"chain": lambda batch: {f: batch.inputs[f"{f}_chain"] for f in batch.targets}}
    means = mean_fields(dataset, domain)
    known: dict[str, Forecast] = {
        "persistence": lambda batch: {f: persistence(x, means[f]) for f, x in batch.inputs.items()},
        "mean": lambda batch: {f: _repeated(x, means[f]) for f, x in batch.inputs.items()},
    }
    sampler = Sampler(dataset, domain)
    return {name: known.get(name) or _fitted(METHODS[name], sampler) for name in names}


def _fitted(method: ModuleType, sampler: Sampler) -> Forecast:
    arrays = method.fit_to(sampler).arrays
    if jax.device_count() > 1 or jax.default_backend() != "cpu":
        return lambda batch: method.forecast(arrays, batch.inputs)

    def in_numpy(batch: Batch) -> Fields:
        """On one CPU device NumPy is about as fast as JAX, and it has nothing to compile."""
        found = applied(method.advance, arrays, jax.device_get(batch.inputs))
        return {f: jax.device_put(found[f], x.sharding) for f, x in batch.inputs.items()}

    return in_numpy


@jax.jit
def persistence(frames: Frames, fallback: Float[Array, "y x"]) -> Frames:
    """Repeats the last valid value of each point, or `fallback` where a point has none."""
    last = fallback
    for t in range(frames.shape[1]):
        last = jnp.where(jnp.isnan(frames[:, t]), last, frames[:, t])
    return jnp.broadcast_to(last[:, None], frames.shape)


@functools.partial(jax.jit, keep_unused=True)  # `frames` says which devices the result is for
def _repeated(frames: Frames, field: Float[Array, "y x"]) -> Frames:
    return jnp.broadcast_to(field, frames.shape)
