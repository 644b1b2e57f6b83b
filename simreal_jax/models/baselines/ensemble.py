"""The weighted mean of a network's forecast and the classical ones, for one domain.

The weights are fitted on validation windows, for each field and lead time. They are not negative
and they sum to one, so on those windows the ensemble is at least as good as its best member. DMD
takes over on a periodic flow, and the network on a chaotic one.

On clean data the linear regression has huge gains, and in a rollout it amplifies its own errors. So
a second set of weights, without it, serves when the input is itself a forecast.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import einops
import jax
import numpy as np
from jaxtyping import Float

from simreal_jax.data.pipeline import Batch, Fields
from simreal_jax.data.statistics import Statistics
from simreal_jax.models.baselines.methods import METHODS, arrays_of
from simreal_jax.models.baselines.regression import fluctuations, uses_numpy
from simreal_jax.models.baselines.sampler import Sampler
from simreal_jax.models.gaps import Arrays, Either
from simreal_jax.models.model import Model

# Stored runs hold a weight for each member, in this order. Rollouts leave out the last.
MEMBERS = ("network", "mean", "dmd", "taylor", "linear")
_FITTED = {name: METHODS[name] for name in MEMBERS[2:]}
_ALIKE = 3.0  # in RMS fluctuations; frames that are further from the mean field show another flow

Forecasts = Float[Either, "member batch field time y x"]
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
        shares = arrays["rollout_weights" if batch.fed_back else "weights"]
        if not shares[..., 1:].any():
            return forecast
        mixed = _mixed(arrays, batch.inputs, forecast, shares)
        return {name: jax.device_put(x, forecast[name].sharding) for name, x in mixed.items()}


def fit(sampler: Sampler) -> dict[str, np.ndarray]:
    """The arrays of every classical member, and weights that choose the network alone."""
    arrays = dict(sampler.arrays)
    for name in _FITTED:
        own = arrays_of(name, sampler)
        arrays |= {f"{name}_{key}": x for key, x in own.items() if key not in sampler.arrays}
    unknown = np.zeros((len(sampler.fields), sampler.frames, len(MEMBERS), len(MEMBERS)))
    return {key: x.astype(np.float32) for key, x in (arrays | weights_from(unknown)).items()}


def _quickly(function: Callable[..., Any]) -> Callable[..., Any]:
    """Runs a function of arrays in NumPy or compiled, whichever suits the devices."""
    compiled = jax.jit(function)

    def call(*arguments: Any) -> Any:
        return function(*jax.device_get(arguments)) if uses_numpy() else compiled(*arguments)

    return call


@_quickly
def _mixed(arrays: Arrays, inputs: Fields, network: Fields, weights: Weights) -> Fields:
    xp = weights.__array_namespace__()
    members = _members(arrays, inputs, network, np.ravel(weights.any((0, 1))) if xp is np else ())
    weights = xp.moveaxis(weights, -1, 0)[:, None, :, :, None, None]
    is_alike = _distance(arrays, inputs) < _ALIKE
    x = xp.where(is_alike[:, None, None, None, None], (weights * members).sum(0), members[0])
    return {
        name: arrays["mean"][i] + arrays["scale"][i] * x[:, i]
        for i, name in enumerate(sorted(inputs))
    }


def _distance(arrays: Arrays, inputs: Fields) -> Float[Either, " batch"]:
    """How far the input is from the mean field, in RMS fluctuations. Spikes do not count."""
    x = abs(_fluctuations(arrays, inputs)).clip(max=2 * _ALIKE)
    xp, axes = x.__array_namespace__(), (1, 2, 3, 4)
    count = (~xp.isnan(x)).sum(axes)
    return xp.where(count > 0, xp.nansum(x, axes) / xp.maximum(count, 1), np.inf)


@_quickly
def error_products(arrays: Arrays, inputs: Fields, network: Fields, targets: Fields) -> Either:
    """For each field and lead time, the sum of the product of each two members' errors."""
    truth = _fluctuations(arrays, targets)
    xp = truth.__array_namespace__()
    errors = xp.where(xp.isnan(truth), 0, _members(arrays, inputs, network) - truth)
    errors = einops.rearrange(errors, "member b f t y x -> f t member (b y x)")
    with jax.default_matmul_precision("highest"):
        return errors @ errors.mT


def weights_from(products: Products) -> dict[str, Weights]:
    """Both sets of weights, from the sum of `error_products` over the validation windows."""
    stable = np.pad(best_weights(products[..., :-1, :-1]), [(0, 0), (0, 0), (0, 1)])
    return {"weights": best_weights(products), "rollout_weights": stable}


def best_weights(products: Products) -> Weights:
    """The weights with the least squared error. Without any valid target, the network gets all."""
    from scipy.optimize import nnls  # slow to import, and a forecast does not need it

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


def _members(arrays: Arrays, inputs: Fields, network: Fields, used: Iterable = ()) -> Forecasts:
    """Each member's forecast as fluctuations. It is zero for one that is known not to be `used`."""
    idle = {name for name, is_used in zip(MEMBERS, used, strict=False) if not is_used}
    x = fluctuations(arrays, inputs)
    members = [_fluctuations(arrays, network), 0 * x]
    for name, method in _FITTED.items():
        own = {key.removeprefix(f"{name}_"): value for key, value in arrays.items()}
        members.append(0 * x if name in idle else method.bounded(own, x))
    return x.__array_namespace__().stack(members)


def _fluctuations(arrays: Arrays, fields: Fields) -> Float[Either, "batch field time y x"]:
    xp = fields[min(fields)].__array_namespace__()
    frames = xp.stack([fields[name] for name in sorted(fields)], 1)
    return (frames - arrays["mean"][:, None]) / arrays["scale"][:, None, None, None]
