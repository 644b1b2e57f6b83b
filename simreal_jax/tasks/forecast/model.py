"""A network with its wrappers, as a pure function of weights and named fields."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import flax.errors
import jax
import jax.numpy as jnp

from simreal_jax.config.specs import DataSpec, InitSpec, LabSpec, ModelSpec
from simreal_jax.data.pipeline import Fields, Parameters, Seeds
from simreal_jax.data.recording import Frames
from simreal_jax.data.statistics import DomainStatistics, Scale, Spread, Statistics
from simreal_jax.errors import UserError
from simreal_jax.models import wrappers
from simreal_jax.models.adaptation import FITTED, merged, with_lora
from simreal_jax.models.architectures import build_network
from simreal_jax.models.baselines import ensemble
from simreal_jax.models.cleaning import on_cleaned_frames
from simreal_jax.models.layers import Params
from simreal_jax.models.network import Network, Planes, Prediction, initial_params
from simreal_jax.models.symmetries import over_mirrors

_HEADROOM = 0.2  # how far a cleaned forecast may leave the range of the data, in widths of it


@dataclass(frozen=True)
class Forecaster:
    """A field uses the same decoder slot whichever other fields are present."""

    network: Network
    statistics: Statistics
    zero_fill: bool = False
    lab: LabSpec = dataclasses.field(default_factory=LabSpec)
    domain: str = ""  # that of the input, if it is known; only the lab recipe depends on it

    @classmethod
    def of(
        cls,
        model: ModelSpec,
        data: DataSpec,
        statistics: Statistics,
        precision: str,
        lab: LabSpec | None = None,
    ) -> "Forecaster":
        """The forecaster of a run with these settings."""
        lab = lab or LabSpec()
        planes = len(statistics.fields) + len(statistics.parameters) + lab.cleaning
        network = build_network(model, data.frames, planes, precision)
        return cls(network, statistics, data.zero_fill, lab)

    def on(self, domain: str) -> "Forecaster":
        """The forecaster for inputs from this domain."""
        return dataclasses.replace(self, domain=domain) if self.statistics.domains else self

    def initial_params(self, seed: int) -> Params:
        """Random weights for the network."""
        others = len(self.statistics.parameters) + self.lab.cleaning
        return initial_params(self.network, seed, len(self.statistics.fields), others)

    @functools.cache  # noqa: B019
    def shapes(self, init: InitSpec) -> Params:
        """The tree of a run's weights, with a shape and a dtype for each leaf."""
        shapes = jax.eval_shape(lambda: with_lora(self.initial_params(0), init, 0))
        fitted = {
            known.name: {name: jax.ShapeDtypeStruct(shape, "f4") for name, shape in known.shapes}
            for known in self.statistics.domains
            if known.shapes
        }
        return shapes | ({FITTED: fitted} if fitted else {})

    def standardise(self, fields: Fields) -> Prediction:
        """The fields in the units of the loss, in the order of their slots."""
        fields = self.complete(fields)
        return wrappers.standardised(fields, [*self._slots(fields).values()])

    def standardised_forecast(
        self, params: Params, inputs: Fields, parameters: Parameters, seeds: Seeds = None
    ) -> Prediction:
        """The network's next frames of `inputs`, standardised and stacked as by `standardise`."""
        predict = self._predict(params, self.complete(inputs), parameters, seeds)
        return predict(self.standardise(inputs))

    @functools.partial(jax.jit, static_argnums=0)
    def network_forecast(self, params: Params, inputs: Fields, parameters: Parameters) -> Fields:
        """The next frames of the same fields, in physical units, without any ensemble."""
        slots = self._slots(complete := self.complete(inputs))
        predict = self._predict(params, complete, parameters, None)
        advance = wrappers.in_physical_units(predict, [*slots.values()])
        if self.lab.symmetries and (known := self._known(inputs)):
            advance = over_mirrors(advance, known.mirrors)
        forecast = advance(complete)
        for s in self._spreads(complete) if self.lab.cleaning else ():
            margin = _HEADROOM * (s.high - s.low)
            forecast[s.name] = forecast[s.name].clip(s.low - margin, s.high + margin)
        return {name: forecast[name] for name in inputs}

    def forecast(
        self, params: Params, inputs: Fields, parameters: Parameters, fed_back: bool = False
    ) -> Fields:
        """The next frames of the same fields, in their units. `fed_back` inputs are forecasts."""
        forecast = self.network_forecast(params, inputs, parameters)
        if (known := self._known(inputs)) and known.shapes and _suits(known, inputs):
            return ensemble.forecast(params[FITTED][known.name], inputs, forecast, fed_back)
        return forecast

    def likely_domain(self, params: Params, frames: Frames) -> str:
        """Of the ensembles that suit these frames, the domain of the one with the nearest mean."""
        inputs = {name: jnp.asarray(x[None]) for name, x in frames.items()}
        suited = [d.name for d in self.statistics.domains if d.shapes and _suits(d, inputs)]
        apart = {d: float(ensemble.distance(params[FITTED][d], inputs).mean()) for d in suited}
        return min(apart, key=apart.__getitem__, default="")

    def infer(
        self, params: Params, inputs: Fields, parameters: Parameters, names: Sequence[str]
    ) -> Fields:
        """The next frames of the named fields, which are not among the `inputs`."""
        withheld = dict.fromkeys(names, jnp.nan * inputs[min(inputs)])
        forecast = self.network_forecast(params, inputs | withheld, parameters)
        return {name: forecast[name] for name in names}

    def complete(self, fields: Fields) -> Fields:
        """With `zero_fill`, adds each absent field as zeros in physical units, keeping the gaps."""
        if not self.zero_fill:
            return fields
        zeros = 0 * fields[min(fields)]
        return {scale.name: fields.get(scale.name, zeros) for scale in self.statistics.fields}

    def _known(self, fields: Fields) -> DomainStatistics | None:
        """The statistics of `domain`, or of the domain with the input's grid and fields."""

        def likeness(known: DomainStatistics) -> tuple[bool, ...]:
            has_grid = known.grid == fields[min(fields)].shape[2:]
            return known.name == self.domain, has_grid, {s.name for s in known.fields} == {*fields}

        return max(reversed(self.statistics.domains), key=likeness, default=None)

    def _spreads(self, fields: Fields) -> list[Spread]:
        """Those of these fields, by slot. A field that the domain lacks gets the other's."""
        found = {
            s.name: Spread(s.name, s.mean, s.std, s.std, s.std, -math.inf, math.inf)
            for s in self.statistics.fields
            if s.name in fields
        }
        for known in filter(None, [*self.statistics.domains, self._known(fields)]):
            found |= {s.name: s for s in known.fields if s.name in found}
        return [*found.values()]

    def _slots(self, fields: Fields) -> dict[int, Scale]:
        slots = {i: s for i, s in enumerate(self.statistics.fields) if s.name in fields}
        if not self.lab.cleaning:
            return slots
        own = (Scale(s.name, s.mean, s.change) for s in self._spreads(fields))
        return dict(zip(slots, own, strict=True))

    def _predict(
        self, params: Params, fields: Fields, parameters: Parameters, seeds: Seeds
    ) -> wrappers.Predict:
        slots, residual = [*self._slots(fields)], self.network.spec.residual
        values = [(parameters[s.name] - s.mean) / s.std for s in self.statistics.parameters]
        predict: wrappers.Predict = functools.partial(self._apply, params, slots, seeds)
        predict = wrappers.with_constant_planes(wrappers.with_gaps_at_the_mean(predict), values)
        if self.lab.cleaning:
            return on_cleaned_frames(predict, self._spreads(fields), residual)
        return wrappers.around_last_frame(predict) if residual else predict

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


def _suits(known: DomainStatistics, inputs: Fields) -> bool:
    """Whether the input has the very fields and grid that the domain's baselines were fitted to."""
    grid = inputs[min(inputs)].shape[2:]
    return grid == known.grid and {*inputs} == {s.name for s in known.fields}
