"""Each wrapper takes a model, and is a model that does a little more."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import jax.numpy as jnp
from flax.core import FrozenDict
from jax import Array
from jaxtyping import Float

from simreal_jax.config.specs import DOMAINS
from simreal_jax.data.pipeline import Batch, Fields
from simreal_jax.data.statistics import Scale, Statistics
from simreal_jax.models.model import Model

Scales = Mapping[str, tuple[Scale, ...]]  # by domain, in the order of the slots

_HEADROOM = 0.2  # how far an output may leave the range of the data, in widths of that range
_T = TypeVar("_T")


def by_domain(value: Callable[[str], _T]) -> Mapping[str, _T]:
    """The value for each domain, in a mapping that a frozen model can hold."""
    return FrozenDict({domain: value(domain) for domain in DOMAINS})


def in_units_of_change(statistics: Statistics) -> Scales:
    """Each domain's own means, with the change that a model has to predict as the unit."""
    return by_domain(
        lambda domain: tuple(Scale(s.name, s.mean, s.change) for s in statistics.own_scales(domain))
    )


def standardised(values: Mapping[str, Array], scales: Sequence[Scale]) -> dict[str, Array]:
    """(value − mean) / std of those values that have a scale, in the order of the scales."""
    return {s.name: (values[s.name] - s.mean) / s.std for s in scales if s.name in values}


@dataclass(frozen=True)
class Scaled:
    """Takes and returns the data's units, while the model inside sees standardised values."""

    model: Model
    scales: Scales
    parameters: tuple[Scale, ...] = ()

    def __call__(self, weights: Any, batch: Batch) -> Fields:
        scales = self.scales[batch.domain]
        inputs = standardised(batch.inputs, scales)
        parameters = standardised(batch.parameters, self.parameters)
        y = self.model(weights, batch.replace(inputs=inputs, parameters=parameters))
        return {s.name: y[s.name] * s.std + s.mean for s in scales if s.name in y}


@dataclass(frozen=True)
class Residual:
    """Predicts the change from the last frame, so that an output of zero means persistence.

    The model inside sees the last frame, and each earlier frame as its difference from the last.
    At each point, "last" means the last valid value, or 0 if there is none.
    """

    model: Model

    def __call__(self, weights: Any, batch: Batch) -> Fields:
        last = {name: _last_valid(x) for name, x in batch.inputs.items()}
        inputs = {
            name: jnp.concatenate([x[:, :-1] - last[name], last[name]], 1)
            for name, x in batch.inputs.items()
        }
        change = self.model(weights, batch.replace(inputs=inputs))
        return {name: last[name] + y for name, y in change.items()}


def _last_valid(x: Float[Array, "batch time y x"]) -> Float[Array, "batch 1 y x"]:
    frame = jnp.arange(x.shape[1])[:, None, None]
    newest = jnp.where(jnp.isfinite(x), frame, -1).max(1, keepdims=True)
    return jnp.where(frame == newest, x, 0).sum(1, keepdims=True)


@dataclass(frozen=True)
class Clipped:
    """Keeps the output near the range of the training data, so that a rollout cannot diverge."""

    model: Model
    scales: Scales

    def __call__(self, weights: Any, batch: Batch) -> Fields:
        found, scales = self.model(weights, batch), {s.name: s for s in self.scales[batch.domain]}
        for name, x in found.items():
            low, high = scales[name].low, scales[name].high
            found[name] = x.clip(low - _HEADROOM * (high - low), high + _HEADROOM * (high - low))
        return found


@dataclass(frozen=True)
class ZeroFilled:
    """Gives the model zeros for each of its `fields` that the input lacks, as RealPDEBench does."""

    model: Model
    fields: tuple[str, ...]

    def __call__(self, weights: Any, batch: Batch) -> Fields:
        found = self.model(weights, batch.replace(inputs=with_zeros(batch.inputs, self.fields)))
        return {name: found[name] for name in batch.inputs}


def with_zeros(fields: Fields, names: Sequence[str]) -> Fields:
    """Adds each absent field as zeros in the data's units, with the gaps of the others."""
    zeros = 0 * fields[min(fields)]
    return {name: fields.get(name, zeros) for name in names}


@dataclass(frozen=True)
class Inferring:
    """Predicts only the named fields, from the other fields alone."""

    model: Model
    fields: tuple[str, ...]

    def __call__(self, weights: Any, batch: Batch) -> Fields:
        withheld = dict.fromkeys(self.fields, jnp.nan * batch.inputs[min(batch.inputs)])
        found = self.model(weights, batch.replace(inputs=batch.inputs | withheld))
        return {name: found[name] for name in self.fields}
