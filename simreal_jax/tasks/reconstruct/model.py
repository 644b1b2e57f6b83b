"""The model of the reconstruction task: a network that corrects the classical chain."""

import dataclasses
import functools
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from simreal_jax.config.specs import RunSpec
from simreal_jax.data.pipeline import Fields, Parameters, Seeds
from simreal_jax.data.statistics import Scale, Statistics
from simreal_jax.errors import UserError
from simreal_jax.models.architectures import build_network
from simreal_jax.models.layers import Params
from simreal_jax.models.network import Prediction, initial_params
from simreal_jax.models.symmetries import over_mirrors
from simreal_jax.piv.sensor import averaged
from simreal_jax.tasks.forecast.model import Forecaster

# Typical sizes, in standard deviations of the field.
_ERROR, _PRESSURE_ERROR = 0.05, 0.1  # of the chain
_CURVATURE = 0.2  # the Laplacian, in points
_RESIDUAL = 0.05  # that of the momentum equation, times a spacing


def model_of(spec: RunSpec, statistics: Statistics) -> Forecaster:
    """The model of a run's task."""
    if not spec.reconstructs:
        return Forecaster.of(spec.model, spec.data, statistics, spec.precision, spec.lab)
    planes = len(statistics.fields) + _other_planes(statistics)
    network = build_network(spec.model, spec.data.frames, planes, spec.precision)
    return Corrector(network, statistics, lab=spec.lab)


def _other_planes(statistics: Statistics) -> int:
    """Two for each velocity component, two residuals with the pressure, the gaps and the edges."""
    return 2 * len(statistics.fields) + 2


@dataclass(frozen=True)
class Corrector(Forecaster):
    """Its inputs are those of `data.tasks.reconstruction`. Untrained, it changes nothing.

    It estimates the true flow. On the experiment, the targets have passed through interrogation
    windows, so the estimate is averaged likewise before it is compared with them.
    """

    def on(self, domain: str) -> "Corrector":
        """The model for the targets of this domain."""
        return dataclasses.replace(self, domain=domain)

    def initial_params(self, seed: int) -> Params:
        """Random weights for the network."""
        counts = len(self.statistics.fields), _other_planes(self.statistics)
        return initial_params(self.network, seed, *counts)

    @functools.partial(jax.jit, static_argnums=0)
    def corrected(self, params: Params, inputs: Fields) -> Fields:
        """The estimate of the true fields, with NaN outside the fluid."""
        correct = functools.partial(self._corrected, params, seeds=None)
        if self.lab.symmetries and (known := self._known(inputs)):
            correct = over_mirrors(correct, known.mirrors)  # type: ignore[assignment]
        return {name: x + 0 * inputs["edge"] for name, x in correct(inputs).items()}

    def standardised_forecast(
        self, params: Params, inputs: Fields, parameters: Parameters, seeds: Seeds = None
    ) -> Prediction:
        """The estimate of the domain's targets, standardised and stacked as by `standardise`."""
        return self.standardise(self._as_targets(self._corrected(params, inputs, seeds), inputs))

    def forecast(
        self, params: Params, inputs: Fields, parameters: Parameters, fed_back: bool = False
    ) -> Fields:
        """The estimate of the domain's targets, in physical units."""
        return self._as_targets(self.corrected(params, inputs), inputs)

    @functools.partial(jax.jit, static_argnums=0)
    def _as_targets(self, fields: Fields, inputs: Fields) -> Fields:
        if not self.domain:
            raise UserError("A reconstruction's risk depends on the domain. Give `domain` too.")
        if self.domain == "sim":
            return fields
        known, fluid = self._known(inputs), jnp.isfinite(inputs["edge"])
        variance = known.averaging if known else 0
        return {n: averaged(x, variance, fluid) for n, x in fields.items() if n != "p"}

    def _corrected(self, params: Params, inputs: Fields, seeds: Seeds) -> Fields:
        spreads = self._spreads({scale.name: inputs["edge"] for scale in self.statistics.fields})
        chain = {s.name: inputs[f"{s.name}_chain"] for s in spreads}
        planes = [(chain[s.name] - s.mean) / s.std for s in spreads]
        for s in spreads:
            if s.name == "p":
                planes += [inputs[f"{n}_residual"] / (_RESIDUAL * s.std) for n in "uv"]
            else:
                planes.append((inputs[f"{s.name}_raw"] - chain[s.name]) / (_ERROR * s.std))
                planes.append(_laplacian(chain[s.name]) / (_CURVATURE * s.std))
        gaps = jnp.isnan(inputs[f"{spreads[0].name}_raw"]) + 0 * inputs["edge"]
        x = jnp.nan_to_num(jnp.stack([*planes, gaps, inputs["edge"]], -1))
        y = self._apply(params, range(len(spreads)), seeds, x)
        return {
            s.name: jnp.nan_to_num(chain[s.name])
            + (_PRESSURE_ERROR if s.name == "p" else _ERROR) * s.std * y[..., i]
            for i, s in enumerate(spreads)
        }

    def _slots(self, fields: Fields) -> dict[int, Scale]:
        return dict(enumerate(Scale(s.name, s.mean, s.change) for s in self._spreads(fields)))


def _laplacian(x: Array) -> Array:
    """In points. It is the effect of a narrow window, divided by half the window's variance."""
    return (averaged(x, 0.1, jnp.isfinite(x)) - x) / 0.05
