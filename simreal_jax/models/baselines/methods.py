"""The baselines of a forecast.

To add one, return it from `baselines`, and give it a label in `Forecasting.known_baselines`.
Those in `METHODS` are also the choices for `predict --method`.
"""

import functools
from collections.abc import Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from simreal_jax.data.cache import cached
from simreal_jax.data.dataset import Dataset
from simreal_jax.data.mean_fields import mean_fields
from simreal_jax.data.pipeline import Batch, Fields
from simreal_jax.models.baselines import dmd, linear, taylor
from simreal_jax.models.baselines.regression import Regression, fluctuations, uses_numpy
from simreal_jax.models.baselines.sampler import Sampler
from simreal_jax.models.gaps import Arrays
from simreal_jax.models.model import Compiled, Predict
from simreal_jax.waiting import progress

Means = Mapping[str, Float[np.ndarray, "y x"] | float]  # the weights of the two simple baselines

_VERSION = 1  # of the cached weights; raise it whenever a method or the sampler changes
METHODS = {
    "dmd": Regression(dmd.fit, dmd.advance),
    "taylor": Regression(taylor.fit, taylor.advance),
    "linear": Regression(linear.fit, linear.advance),
}


def baselines(dataset: Dataset, domain: str) -> dict[str, Predict]:
    """Every baseline, fitted to the domain, by name."""
    means, simple = mean_fields(dataset, domain), {"persistence": persistence, "mean": mean_field}
    return {
        **{name: functools.partial(model, means) for name, model in simple.items()},
        **fitted(Sampler(dataset, domain), METHODS),
    }


def arrays_of(name: str, sampler: Sampler) -> Arrays:
    """The weights of one of the `METHODS`. They are fitted once for each set of windows."""
    fit = functools.partial(METHODS[name].fit, sampler)
    return cached(f"baselines-{_VERSION}", [name, sampler.fingerprint], fit)


def fitted(sampler: Sampler, names: Collection[str]) -> dict[str, Predict]:
    """These methods with their weights."""
    weights = {
        name: arrays_of(name, sampler) for name in progress(names, doing="Fitting baselines")
    }
    if not uses_numpy():
        return {n: functools.partial(Compiled(METHODS[n]), each) for n, each in weights.items()}
    latest: list[Any] = [None, None]  # the methods take turns on a batch, which is cleaned once

    def predict(name: str, batch: Batch) -> Fields:
        if latest[0] is not batch.inputs:
            latest[:] = batch.inputs, fluctuations(weights[name], jax.device_get(batch.inputs))
        found = METHODS[name].fields(weights[name], latest[1], [*batch.inputs])
        return {f: jax.device_put(found[f], x.sharding) for f, x in batch.inputs.items()}

    return {name: functools.partial(predict, name) for name in weights}


def persistence(means: Means, batch: Batch) -> Fields:
    """Repeats the last valid value of each point, or its mean where it has none."""
    return {name: _held(x, means[name]) for name, x in batch.inputs.items()}


def mean_field(means: Means, batch: Batch) -> Fields:
    """Repeats the time mean of the training frames."""
    return {name: _repeated(x, means[name]) for name, x in batch.inputs.items()}


@jax.jit
def _held(frames: Float[Array, "batch time y x"], last: Array) -> Float[Array, "batch time y x"]:
    for t in range(frames.shape[1]):
        last = jnp.where(jnp.isnan(frames[:, t]), last, frames[:, t])
    return jnp.broadcast_to(last[:, None], frames.shape)


@functools.partial(jax.jit, keep_unused=True)  # `frames` says which devices the result is for
def _repeated(
    frames: Float[Array, "batch time y x"], field: Array
) -> Float[Array, "batch time y x"]:
    return jnp.broadcast_to(field, frames.shape)
