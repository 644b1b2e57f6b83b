"""A network with its wrappers, as a pure function of weights and named fields."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import flax.errors
import jax
import jax.numpy as jnp

from simreal_jax.config.specs import DataSpec, InitSpec, ModelSpec
from simreal_jax.data.pipeline import Fields, Parameters, Seeds
from simreal_jax.data.statistics import Scale, Statistics
from simreal_jax.errors import UserError
from simreal_jax.models import wrappers
from simreal_jax.models.adaptation import merged, with_lora
from simreal_jax.models.architectures import build_network
from simreal_jax.models.layers import Params
from simreal_jax.models.network import Network, Planes, Prediction, initial_params


@dataclass(frozen=True)
class Forecaster:
    """A field uses the same decoder slot whichever other fields are present."""

    network: Network
    statistics: Statistics
    zero_fill: bool = False

    @classmethod
    def of(
        cls, model: ModelSpec, data: DataSpec, statistics: Statistics, precision: str
    ) -> "Forecaster":
        """The forecaster of a run with these settings."""
        planes = len(statistics.fields) + len(statistics.parameters)
        return cls(build_network(model, data.frames, planes, precision), statistics, data.zero_fill)

    def initial_params(self, seed: int) -> Params:
        """Random weights."""
        counts = len(self.statistics.fields), len(self.statistics.parameters)
        return initial_params(self.network, seed, *counts)

    @functools.cache  # noqa: B019
    def shapes(self, init: InitSpec) -> Params:
        """The tree of a run's weights, with a shape and a dtype for each leaf."""
        return jax.eval_shape(lambda: with_lora(self.initial_params(0), init, 0))

    def standardise(self, fields: Fields) -> Prediction:
        """The fields as the network sees them, in the order of their slots."""
        fields = self.complete(fields)
        return wrappers.standardised(fields, [*self._slots(fields).values()])

    def standardised_forecast(
        self, params: Params, inputs: Fields, parameters: Parameters, seeds: Seeds = None
    ) -> Prediction:
        """The next frames of `inputs`, standardised and stacked as by `standardise`."""
        slots = [*self._slots(self.complete(inputs))]
        return self._predict(params, slots, parameters, seeds)(self.standardise(inputs))

    @functools.partial(jax.jit, static_argnums=0)
    def forecast(self, params: Params, inputs: Fields, parameters: Parameters) -> Fields:
        """The next frames of the same fields, in physical units."""
        slots = self._slots(complete := self.complete(inputs))
        predict = self._predict(params, [*slots], parameters, None)
        forecast = wrappers.in_physical_units(predict, [*slots.values()])(complete)
        return {name: forecast[name] for name in inputs}

    def infer(
        self, params: Params, inputs: Fields, parameters: Parameters, names: Sequence[str]
    ) -> Fields:
        """The next frames of the named fields, which are not among the `inputs`."""
        withheld = dict.fromkeys(names, jnp.nan * inputs[min(inputs)])
        forecast = self.forecast(params, inputs | withheld, parameters)
        return {name: forecast[name] for name in names}

    def complete(self, fields: Fields) -> Fields:
        """With `zero_fill`, adds each absent field as zeros in physical units, keeping the gaps."""
        if not self.zero_fill:
            return fields
        zeros = 0 * fields[min(fields)]
        return {scale.name: fields.get(scale.name, zeros) for scale in self.statistics.fields}

    def _slots(self, fields: Fields) -> dict[int, Scale]:
        return {i: scale for i, scale in enumerate(self.statistics.fields) if scale.name in fields}

    def _predict(
        self, params: Params, slots: Sequence[int], parameters: Parameters, seeds: Seeds
    ) -> wrappers.Predict:
        values = [(parameters[s.name] - s.mean) / s.std for s in self.statistics.parameters]
        predict: wrappers.Predict = functools.partial(self._apply, params, slots, seeds)
        predict = wrappers.with_constant_planes(wrappers.with_gaps_at_the_mean(predict), values)
        return wrappers.around_last_frame(predict) if self.network.spec.residual else predict

    def _apply(self, params: Params, slots: Sequence[int], seeds: Seeds, x: Planes) -> Prediction:
        name, expected = type(self.network).__name__, (*x.shape[:-1], len(slots))
        try:
            # Accelerators round the inputs of float32 matmuls unless told not to.
            with jax.default_matmul_precision("highest"):
                y = self.network.apply({"params": merged(params)}, x, slots, seeds)
        except (flax.errors.ScopeParamShapeError, flax.errors.ScopeParamNotFoundError) as error:
            raise UserError(
                f"The weights of {name} do not suit an input of shape {x.shape}. Their shapes must "
                f"not depend on the grid, nor on which fields a domain has. {error}"
            ) from None
        if (shape := getattr(y, "shape", type(y).__name__)) != expected:
            raise UserError(f"{name} must return an array of shape {expected}, and gave {shape}.")
        return jnp.asarray(y, jnp.float32)
