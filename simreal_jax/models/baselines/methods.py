"""The baselines of a forecast.

To add one, return it from `baselines`, and give it a label in `Forecasting.known_baselines`.
Those in `METHODS` are also the choices for `predict --method`.
"""

import functools
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from simreal_jax.data.dataset import Dataset
from simreal_jax.data.mean_fields import mean_fields
from simreal_jax.data.pipeline import Batch, Fields
from simreal_jax.models.baselines import dmd, linear, taylor
from simreal_jax.models.baselines.regression import Regression
from simreal_jax.models.baselines.sampler import Sampler
from simreal_jax.models.gaps import Arrays
from simreal_jax.models.model import Compiled, Predict

Means = Mapping[str, Float[np.ndarray, "y x"] | float]  # the weights of the two simple baselines

METHODS = {
    "dmd": Regression(dmd.fit, dmd.advance),
    "taylor": Regression(taylor.fit, taylor.advance),
    "linear": Regression(linear.fit, linear.advance),
}


def baselines(dataset: Dataset, domain: str) -> dict[str, Predict]:
    """Every baseline, fitted to the domain, by name."""
    means, sampler = mean_fields(dataset, domain), Sampler(dataset, domain)
    simple = {"persistence": persistence, "mean": mean_field}
    return {
        **{name: functools.partial(model, means) for name, model in simple.items()},
        **{name: fitted(method, sampler) for name, method in METHODS.items()},
    }


def fitted(method: Regression, sampler: Sampler) -> Predict:
    """The method with its weights."""
    return functools.partial(_quickly, method, method.fit(sampler))


def _quickly(method: Regression, arrays: Arrays, batch: Batch) -> Fields:
    """On one CPU device NumPy is about as fast as JAX, and it has nothing to compile."""
    if jax.device_count() > 1 or jax.default_backend() != "cpu":
        return Compiled(method)(arrays, batch)
    found = method(arrays, batch.replace(inputs=jax.device_get(batch.inputs)))
    return {f: jax.device_put(found[f], x.sharding) for f, x in batch.inputs.items()}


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
