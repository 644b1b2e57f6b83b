"""The weighted mean of a network's forecast and the classical ones, for one domain.

The weights are fitted on validation windows, for each field and lead time. They are not negative
and they sum to one, so on those windows the ensemble is at least as good as its best member. DMD
takes over on a periodic flow, and the network on a chaotic one.

On clean data the linear regression has huge gains, and in a rollout it amplifies its own errors. So
a second set of weights, without it, serves when the input is itself a forecast.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float
from scipy.optimize import nnls

from simreal_jax.data.pipeline import Batch, Fields
from simreal_jax.data.statistics import Statistics
from simreal_jax.models.baselines.methods import METHODS, arrays_of
from simreal_jax.models.baselines.regression import fluctuations
from simreal_jax.models.baselines.sampler import Sampler
from simreal_jax.models.gaps import Arrays
from simreal_jax.models.model import Model

# Stored runs hold a weight for each member, in this order. Rollouts leave out the last.
MEMBERS = ("network", "mean", "dmd", "taylor", "linear")
_FITTED = {name: METHODS[name] for name in MEMBERS[2:]}
_ALIKE = 3.0  # in RMS fluctuations; frames that are further from the mean field show another flow

Forecasts = Float[Array, "member batch field time y x"]
Products = Float[np.ndarray, "field time member member"]
Weights = Float[np.ndarray, "field time member"]


@dataclass(frozen=True)
class Ensemble:
    """Its weights are a pair: those of the `network`, and the arrays from `fit` by domain.

    The baselines hold a mean field. So another view, other fields or another flow get the
    network's forecast alone.
    """

    network: Model
    statistics: Statistics

    def __call__(self, weights: tuple[Any, Mapping[str, Arrays]], batch: Batch) -> Fields:
        params, by_domain = weights
        forecast, known = self.network(params, batch), self.statistics.of(batch.domain)
        if not known or batch.grid != known.grid or {*forecast} != {s.name for s in known.fields}:
            return forecast
        arrays = by_domain[known.name]
        return _mixed(
            arrays, *_members(arrays, batch.inputs, forecast), bool(batch.fed_back), forecast
        )


def fit(sampler: Sampler) -> dict[str, np.ndarray]:
    """The arrays of every classical member, and weights that choose the network alone."""
    arrays = dict(sampler.arrays)
    for name in _FITTED:
        own = arrays_of(name, sampler)
        arrays |= {f"{name}_{key}": x for key, x in own.items() if key not in sampler.arrays}
    unknown = np.zeros((len(sampler.fields), sampler.frames, len(MEMBERS), len(MEMBERS)))
    return {key: x.astype(np.float32) for key, x in (arrays | weights_from(unknown)).items()}


@jax.jit
def _mixed(
    arrays: Arrays, members: Forecasts, is_alike: Array, fed_back: bool, like: Fields
) -> Fields:
    weights = jnp.where(fed_back, arrays["rollout_weights"], arrays["weights"])
    weights = jnp.moveaxis(weights, -1, 0)[:, None, :, :, None, None]
    x = jnp.where(is_alike[:, None, None, None, None], (weights * members).sum(0), members[0])
    return {
        name: arrays["mean"][i] + arrays["scale"][i] * x[:, i]
        for i, name in enumerate(sorted(like))
    }


def _distance(arrays: Arrays, inputs: Fields) -> Float[Array, " batch"]:
    """How far the input is from the mean field, in RMS fluctuations. Spikes do not count."""
    x = jnp.abs(_fluctuations(arrays, inputs))
    return jnp.nanmean(jnp.minimum(x, 2 * _ALIKE), (1, 2, 3, 4))


def error_products(arrays: Arrays, inputs: Fields, network: Fields, targets: Fields) -> Array:
    """For each field and lead time, the sum of the product of each two members' errors."""
    return _products(arrays, _members(arrays, inputs, network)[0], targets)


@jax.jit
def _products(arrays: Arrays, members: Forecasts, targets: Fields) -> Array:
    truth = _fluctuations(arrays, targets)
    errors = jnp.where(jnp.isnan(truth), 0, members - truth)
    return jnp.einsum("mbftyx,nbftyx->ftmn", errors, errors, precision="highest")


def weights_from(products: Products) -> dict[str, Weights]:
    """Both sets of weights, from the sum of `error_products` over the validation windows."""
    stable = np.pad(best_weights(products[..., :-1, :-1]), [(0, 0), (0, 0), (0, 1)])
    return {"weights": best_weights(products), "rollout_weights": stable}


def best_weights(products: Products) -> Weights:
    """The weights with the least squared error. Without any valid target, the network gets all."""
    weights = np.zeros(products.shape[:-1], np.float32)
    weights[..., 0] = 1
    for index in np.ndindex(products.shape[:-2]):
        if (sizes := np.sqrt(np.diag(gram := products[index]))).any():
            # Least squares with a penalty on the weights' sum has the right solution up to a
            # factor. Each member is scaled first, since their errors may differ by a million.
            sizes = np.maximum(sizes, 1e-8 * sizes.max())
            variances, directions = np.linalg.eigh(gram / np.outer(sizes, sizes))
            root = np.sqrt(variances.clip(0) + 1e-6)[:, None] * directions.T
            scaled, _ = nnls(np.vstack([root, sizes.min() / sizes]), np.eye(len(sizes) + 1)[-1])
            weights[index] = scaled / sizes / (scaled / sizes).sum()
    return weights


@jax.jit
def _members(arrays: Arrays, inputs: Fields, network: Fields) -> tuple[Forecasts, Array]:
    """Each member's forecast as fluctuations, and for each window whether it shows this flow."""
    x = fluctuations(arrays, inputs)
    members = [_fluctuations(arrays, network), 0 * x]
    for name, method in _FITTED.items():
        own = {key.removeprefix(f"{name}_"): value for key, value in arrays.items()}
        members.append(method.bounded(own, x))
    return jnp.stack(members), _distance(arrays, inputs) < _ALIKE


def _fluctuations(arrays: Arrays, fields: Fields) -> Float[Array, "batch field time y x"]:
    frames = jnp.stack([fields[name] for name in sorted(fields)], 1)
    return (frames - arrays["mean"][:, None]) / arrays["scale"][:, None, None, None]
