"""Adding bounds and a horizon to a forecast of a user's frames."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from simreal_jax.data.recording import Frames
from simreal_jax.errors import UserError, listing
from simreal_jax.evaluation.intervals import bounds, highest_level
from simreal_jax.runs.error_models import ErrorModel

_log = logging.getLogger(__name__)


def output_names(field: str, with_bounds: bool = True) -> list[str]:
    """The names of a field's forecast, and of its lower and upper bounds."""
    return [field, f"{field}_lower", f"{field}_upper"] if with_bounds else [field]


@dataclass(frozen=True)
class Bounds:
    """The bounds at one level, for an input that is like `domain`."""

    level: float
    domain: str
    grid: tuple[int, ...]  # of the input
    models: Mapping[str, ErrorModel]  # by field; the given fields come first

    def __post_init__(self) -> None:
        for name, model in self.models.items():
            if self.level > (highest := highest_level(model.fields[name])):
                raise UserError(
                    f"The {model.domain} validation windows have too few valid values for a "
                    f"`level` of {self.level:g}. Give at most {highest:g}, or train with more "
                    "held-out data in config.data.val."
                )

    def of(self, inputs: Frames, forecast: Frames, block: int) -> Frames:
        """u_lower, u_upper and so on, for one whole block of a rollout from `inputs`."""
        found: Frames = {}
        for name, model in self.models.items():
            past, levels = inputs.get(name), [self.level]
            (ends,) = bounds(
                model.fields[name], past, forecast[name], block, levels, self._is_mapped(name)
            )
            found |= zip(output_names(name)[1:], ends, strict=True)
        return found

    def announce(self, frames: int) -> dict[str, Any]:
        """Logs how far a forecast of this length can be trusted, and returns its attributes."""
        first, model = next(iter(self.models.items()))
        summary = (
            f"The {100 * self.level:g}% bounds were calibrated on {model.windows} validation "
            f"windows of {model.domain}."
        )
        if model.horizon < model.leads:
            horizon = f"There the forecast beats the mean field for {model.horizon} frame(s)."
            past = "is past that horizon, where the mean field is the better forecast."
        else:
            horizon = (
                f"There the forecast beats the mean field for all {model.horizon} frame(s) that "
                "could be checked, so this horizon is only a lower bound."
            )
            past = "is past that horizon, and nothing is known of its error there."
        warnings = []
        if frames > model.horizon:
            warnings.append(f"The end of this forecast of {frames} frames {past}")
        if frames > model.leads:
            warnings.append(
                f"After frame {model.leads}, the bounds are the flow's usual range about its mean, "
                "widened to hold the forecast."
            )
        if not self._is_mapped(first):
            warnings.append(
                f"The input has another grid than {model.domain}, so the bounds use no map of its "
                "errors. They hold only as far as this view is like that one."
            )
        if borrowed := [name for name, m in self.models.items() if m.domain != self.domain]:
            other = "simulation" if self.domain == "exp" else "the experiment"
            warnings.append(
                f"The bounds of {listing(borrowed)} were calibrated on {other} alone, so they may "
                "be too narrow for this flow."
            )
        _log.info("%s %s", summary, horizon)
        for warning in warnings:
            _log.warning("%s", warning)
        note = " ".join([summary, horizon, *warnings])
        return {"horizon": model.horizon, "level": float(self.level), "intervals": note}

    def _is_mapped(self, name: str) -> bool:
        model = self.models[name]
        return model.domain == self.domain and model.fields[name].maps.mean.shape == self.grid
