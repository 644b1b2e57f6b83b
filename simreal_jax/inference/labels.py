"""The units of an input and of its forecast, and the attributes that describe the forecast."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from simreal_jax.data.conditions import Conditions
from simreal_jax.data.recording import Recording
from simreal_jax.data.units import Units
from simreal_jax.errors import UserError
from simreal_jax.inference import pressure, values
from simreal_jax.inference.bounds import horizon, output_names
from simreal_jax.inference.forecast_file import FORMAT, Forecast
from simreal_jax.inference.rollout import Rollout
from simreal_jax.inference.sampling import Sampling

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Labels:
    """Converts from the units of a recording to those of training, and back."""

    recording: Recording
    trained: Units  # of the model's input
    factors: Mapping[str, float]  # for each field, from the recording's unit to that
    density: float | None

    @classmethod
    def of(
        cls,
        recording: Recording,
        conditions: Mapping[str, Conditions],
        likely: Sequence[str],
        fields: Sequence[str],
        density: float | None,
    ) -> "Labels":
        """A field has its unit in the most `likely` domain, or else in the one that has it."""
        trained: dict[str, str | None] = {}
        for known in [*conditions.values(), *(conditions[domain] for domain in likely[:1])]:
            trained |= {name: known.units.get(name) for name in known.fields if name in fields}
        units = {name: unit for name, unit in trained.items() if unit}
        factors = values.in_trained_units(recording, units)
        if "p" in factors:
            factors["p"] = 1 / pressure.given_unit(recording.units, units, density).factor
        return cls(recording, units, factors, density)

    def forecast(self, rollout: Rollout, start: int, reading: Sampling, run: str) -> Forecast:
        """Gives the fields their units and coordinates. The first frame is number `start`."""
        (count, _, members, seed), inference = rollout.request, rollout.inference
        empty = np.float32(np.nan)
        fields = {name: np.broadcast_to(empty, x[-3:]) for name, x in rollout.shapes.items()}
        inferred = inference.names if inference else ()
        units = {
            **self.trained,
            **{k: u for k, u in self.recording.units.items() if k not in inferred},
        }
        sizes = {name: 1 / self.factors[name] for name in rollout.given.fields}
        about, names, factors = horizon(rollout.given, count, bool(members)), {}, {}
        if "p" in fields and not (inference and inference.withheld and "p" in inferred):
            p = self._pressure(rollout, units)
            units = {k: u for k, u in units.items() if k != "p"} | ({"p": p.unit} if p.unit else {})
            sizes["p"], about["pressure"] = p.factor, p.name
            names = dict.fromkeys(fields.keys() & {*output_names("p")}, p.name)
        for name in (*rollout.given.fields, *inferred):
            for part in output_names(name, bool(rollout.bounds)):
                factors[part] = sizes.get(name, 1)
                units |= {part: units[name]} if name in units else {}
        if rollout.bounds:
            about |= rollout.bounds.attributes(count)
            _log.info("%s", about["intervals"])
            about["intervals"] += f" {about['horizon_note']}"
        if inference and inference.withheld:
            about["withheld"] = inference.withheld
        elif inference and inference.unbounded and rollout.bounds:
            about["withheld"] = inference.unbounded
            _log.warning("%s", inference.unbounded)
        parameters = {k: x for k, x in self.recording.parameters.items() if k != "level"}
        recording = dataclasses.replace(self.recording, units=units, parameters=parameters)
        forecast = recording.labelled(fields, start, reading.stride, reading.step)
        for part, name in names.items():
            forecast[part].attrs["long_name"] = name
        if members:
            for name in (*rollout.given.fields, *inferred):
                forecast[name] = forecast[name].expand_dims(member=np.arange(members))
            about["members"] = f"{members} from the seed {seed}"
        return Forecast(rollout, forecast.assign_attrs(about, format=FORMAT, run=run), factors)

    def _pressure(self, rollout: Rollout, units: Units) -> pressure.PressureUnit:
        reference, declared = rollout.given.reference, "p" in units
        if (inference := rollout.inference) and "p" in inference.names:
            reference, speed = inference.simulation, inference.speed
            taught = reference.conditions.units if reference.conditions else {}
            # Where the training data had no unit, its numbers count in the unit of the input.
            p = pressure.inferred_unit(taught, {**units, **self.trained}, units, speed)
        else:
            p = pressure.given_unit(self.recording.units, self.trained, self.density)
        if not (declared or pressure.may_be_kinematic(reference)):
            note = "The training data's p has no unit, and its size is not that of a kinematic one."
            if self.density:
                raise UserError(
                    f"{note} Leave out `fluid` and `density`, or import it with `units`."
                )
            _log.info("%s It stays in that unknown unit.", note)
            return pressure.PressureUnit(1, None, is_kinematic=False)
        if self.density and not p.is_kinematic:
            _log.info("p is already in %s, so it is not multiplied by the density.", p.unit)
        elif p.is_kinematic and not self.density:
            _log.info(
                "p is kinematic: the pressure over the density. For Pa, give `fluid` or `density`."
            )
        return p.with_density(self.density)
