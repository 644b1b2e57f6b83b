"""What a forecast says of its own errors: its horizon, and any bounds."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from simreal_jax.data.recording import Frames
from simreal_jax.errors import UserError
from simreal_jax.inference.admission import Admitted
from simreal_jax.inference.likeness import Reference
from simreal_jax.inference.pressure import Inference
from simreal_jax.tasks.forecast.error_models import ErrorModel
from simreal_jax.tasks.forecast.intervals import bounds, highest_level, unsupported

_MOST_ENERGY = 1.5  # the factor by which that of long rollouts may differ from the flow's


def output_names(field: str, with_bounds: bool = True) -> list[str]:
    """The names of a field's forecast, and of its lower and upper bounds."""
    return [field, f"{field}_lower", f"{field}_upper"] if with_bounds else [field]


def horizon(given: Admitted, frames: int, has_members: bool) -> dict[str, Any]:
    """The attributes that say for how many frames a forecast beats the mean flow."""
    model, domain = given.reference.errors, given.reference.domain
    if isinstance(model, str):
        note = (
            f"The horizon is not known, so the frames may be no better than the mean flow. {model}"
        )
        return {"horizon": math.nan, "horizon_note": note}
    if given.fault or not _is_mapped(model, given.fields):
        note = (
            "The horizon is not known, because the input has another grid, time step or flow than "
            f"the {domain} validation data. There it is {model.horizon} frame(s)."
        )
        return {"horizon": math.nan, "horizon_note": note}
    note = (
        f"The horizon is {model.horizon} frame(s): for so long the forecast beats the mean flow on "
        f"the validation data of {domain}."
    )
    if model.horizon == model.leads:
        note += " No more could be checked, so this is only a lower bound."
    if frames > model.horizon:
        note += f" Frames {model.horizon + 1} to {frames} are past that horizon. "
        if has_members:
            note += "There the members show what the flow is like, and not what it will do."
        else:
            note += "Take them as no better than the mean flow: they do not have its statistics."
            note += " Those of `members` do." * _keeps_energy(model)
    return {"horizon": model.horizon, "horizon_note": note}


def check_members(given: Admitted, frames: int, force: bool) -> None:
    """Refuses members whose spread is not known to be right."""
    model = given.reference.errors
    if isinstance(model, str):
        raise UserError(f"{model} Or leave out `members`.")
    if not (force or _is_mapped(model, given.fields)):
        raise UserError(_other_grid(model, "members' spread", "members"))
    if not (force or frames <= model.horizon or _keeps_energy(model)):
        raise UserError(
            f"In long rollouts, this run's members have {model.energy:.0%} of the flow's energy. "
            f"Ask for at most {model.horizon} `frames`, train for more steps, or add `force=True`."
        )


def _keeps_energy(model: ErrorModel) -> bool:
    return model.energy is not None and 1 / _MOST_ENERGY < model.energy < _MOST_ENERGY


def _other_grid(model: ErrorModel, what: str, argument: str) -> str:
    return (
        f"The input has another grid than {model.domain}, where the errors were measured, so the "
        f"{what} would not hold. Read it with `grid='{model.domain}'` and `store='DIR'`, or leave "
        f"out `{argument}`. For a rough guess, add `force=True`."
    )


@dataclass(frozen=True)
class Bounds:
    """The bounds at one level."""

    level: float
    models: Mapping[str, ErrorModel]  # by field; the given fields come first

    @classmethod
    def of(
        cls, level: float, given: Admitted, inference: Inference | None, force: bool
    ) -> "Bounds":
        """Refuses a level or a grid for which the validation windows say too little."""
        model = _error_model(given.reference)
        if not (force or _is_mapped(model, given.fields)):
            raise UserError(_other_grid(model, "bounds", "level"))
        models = dict.fromkeys(given.fields, model)
        if inference and not (inference.withheld or inference.unbounded):
            models |= dict.fromkeys(inference.names, _error_model(inference.simulation))
        highest, name = min((highest_level(m.fields[name]), name) for name, m in models.items())
        if reason := unsupported(models[name], name, level):
            raise UserError(f"{reason} Give at most {highest:g}, as `level='{highest:g}'`.")
        return cls(level, models)

    def around(self, forecast: Frames, inputs: Frames, block: int) -> Frames:
        """u_lower, u_upper and so on, for one whole block of a rollout from `inputs`."""
        found: Frames = {}
        for name in forecast.keys() & self.models.keys():
            errors, mapped = self.models[name].fields[name], _is_mapped(self.models[name], inputs)
            (ends,) = bounds(errors, inputs, forecast, name, block, [self.level], mapped)
            found |= zip(output_names(name)[1:], ends, strict=True)
        return found

    def attributes(self, frames: int) -> dict[str, Any]:
        """The level, and a text that says where the bounds come from."""
        model = next(iter(self.models.values()))
        note = (
            f"The {100 * self.level:g}% bounds were calibrated on {model.windows} validation "
            f"windows of {model.domain}."
        )
        if frames > model.leads:
            note += (
                f" After frame {model.leads}, the bounds are the flow's usual range about its "
                "mean, widened to hold the forecast."
            )
        return {"level": float(self.level), "intervals": note}


def _error_model(reference: Reference) -> ErrorModel:
    if isinstance(reference.errors, str):
        raise UserError(f"{reference.errors} Or leave out `level`.")
    return reference.errors


def _is_mapped(model: ErrorModel, inputs: Frames) -> bool:
    name = min(inputs)
    return model.fields[name].maps.mean.shape == inputs[name].shape[1:]
