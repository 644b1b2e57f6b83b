"""Whether an input is like the data of one domain, as it is or at another speed.

If u, p is a flow, then s·u, s²·p is the same flow s times as fast. A model can forecast it from u,
provided that it changes as much from frame to frame as the training data did.

On the domain's own grid, each trait of the input must lie in the range that the training windows
had. The range is widened by half its width, and by what the model's own error would hide.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from simreal_jax.data.conditions import Conditions
from simreal_jax.data.recording import Frames
from simreal_jax.data.statistics import Scale
from simreal_jax.data.units import power_of_velocity
from simreal_jax.tasks.forecast.error_models import ErrorModel, Usual
from simreal_jax.tasks.forecast.traits import Traits, traits

_SAME_SPEED = 0.003, 0.1  # the least and the most that the model's error adds to a range of speeds
_SAME_CLOCK = 0.05
_SAME_SCALES = 0.1  # of the eddies, counted in points
_OFFSET = 0.2  # what a forecast without bounds can bear, in RMS fluctuations
_MORE_GAPS = 0.01
# These hold where there are no traits to compare, as on another grid.
_LARGER, _SMALLER, _ANY_DOMAIN = 2.5, 5, 20  # accepted ratios of RMS
_MOST_OUTSIDE = 0.3  # the accepted share of values a deviation outside the training range
_FAR = 3  # the accepted distance from the mean field, in its spreads


def velocities(fields: Frames) -> list[str]:
    """The components of the velocity among these fields."""
    return [name for name in fields if power_of_velocity(name) == 1]


def slowed(fields: Mapping[str, Any], speed: float) -> dict[str, Any]:
    """The same flow, `speed` times as slow."""
    return {name: x / speed ** power_of_velocity(name) for name, x in fields.items()}


@dataclass(frozen=True)
class Reference:
    """All that is known of one domain."""

    domain: str
    conditions: Conditions | None
    usual: Usual | None
    errors: ErrorModel | str  # or why they are not known
    overall: Mapping[str, Scale]  # the run's statistics, which may come from the other domain

    def range(self, name: str) -> Scale | None:
        """The field's values in this domain."""
        if self.conditions and name in self.conditions.ranges:
            return self.conditions.ranges[name]
        if self.usual and name in self.usual.fields:
            mean, size = (np.nanmean(self._column(key, [name])) for key in ("mean", "size"))
            return Scale(name, mean, math.sqrt(max(size**2 - mean**2, 0)))
        return None

    def has_grid(self, fields: Frames) -> bool:
        """Whether the fields have the size of this domain's frames, as far as that is known."""
        grid = fields[min(fields)].shape[1:]
        if self.conditions:
            return grid == self.conditions.grid
        return not self.usual or all(grid == f.mean.shape for f in self.usual.fields.values())

    def has_traits(self, fields: Frames) -> bool:
        """Whether the traits of these fields were recorded."""
        return bool(self.usual and fields.keys() <= self.usual.fields.keys())

    def speed(self, fields: Frames, exact: bool = False) -> float:
        """How many times as fast the input is as the nearest trajectory, or 1 if it is in range.

        Unless `exact` is set, a difference that the model's error would hide counts as none.
        """
        if not (self.usual and self.has_traits(fields) and (names := velocities(fields))):
            return 1.0
        ours, theirs = self._trait("size", fields, names), self._column("size", names)
        known = np.isfinite(theirs)
        numbers, theirs = np.array(self.usual.trajectories)[known], theirs[known]
        groups = [theirs[numbers == n] for n in np.unique(numbers)]
        if not (ours and theirs.any()):
            return 1.0
        hidden = 0 if exact else self._error(names) / 2 / ours
        margin = np.median([np.ptp(g) for g in groups]) / 2 + ours * np.clip(hidden, *_SAME_SPEED)
        margin += self._shadowed(fields, names[0]) * np.nanmax(self._column("distance", names))
        if theirs.min() - margin <= ours <= theirs.max() + margin:
            return 1.0
        return float(ours / min(filter(None, map(np.median, groups)), key=lambda s: abs(s - ours)))

    def other_values(self, fields: Frames, for_bounds: bool = False) -> str:
        """The name of a field whose values are unlike the domain's, or "". Bounds bear less."""
        compare = self.has_traits(fields) and self.has_grid(fields)
        for name in fields:
            if self._differs(fields, name, for_bounds) if compare else self._is_far(fields, name):
                return name
        return ""

    def other_flow(self, fields: Frames) -> bool:
        """Whether the velocity, at the domain's speed, shows another flow than the domain's."""
        if not self.has_traits(fields):
            return bool(self.other_values(fields)) or self._has_other_speed(fields)
        if self.has_grid(fields):
            return bool(self.other_values(fields))
        if any(self._differs(fields, name, for_bounds=True) for name in fields):
            return True
        names = velocities(fields) or [*fields]
        keys = "along_y", "along_x"
        margin = _SAME_SCALES * math.hypot(*(np.nanmax(self._column(k, names)) for k in keys))
        return any(self._ratio(key, fields, names, margin) != 1 for key in keys)

    def clock(self, fields: Frames, speed: float = 1.0, exact: bool = False) -> float:
        """How many times as fast as the domain the input evolves per frame, or 1 if it is in range.

        The fields have been divided by `speed`, and we expect a clock of either 1 or `speed`.
        Unless `exact` is set, a difference that the model's error would hide counts as none.
        """
        if not self.has_traits(fields):
            return 1.0
        names = velocities(fields) or [*fields]
        ours, theirs = self._pace(fields, names)
        if not (np.isfinite(ours) and theirs.size):
            return 1.0
        low, typical, high = np.percentile(theirs, [5, 50, 95])
        fluctuation = np.nanmin(self._column("distance", names))
        hidden = 0 if exact or not fluctuation else self._error(names) / fluctuation
        clock, margin = float(ours / typical), (high - low) / 2 + hidden * typical
        if abs(clock - 1) <= abs(clock - speed):
            margin += _SAME_CLOCK * typical
        if ours < low and fluctuation:  # a calmer flow also changes less
            low *= np.fmin(1, self._trait("distance", fields, names) / fluctuation)
        return 1.0 if low - margin <= ours <= high + margin else clock

    def other_quality(self, fields: Frames) -> str:
        """Says so if the input has more noise or gaps than the bounds were calibrated for."""
        if not self.has_traits(fields):
            return ""
        for name in fields:
            ours = self._traits(fields, name)
            noise, gaps = (np.fmax.reduce(self._column(key, [name])) for key in ("noise", "gaps"))
            if ours.noise > math.hypot(1.25 * noise, self._error([name]) / 3):
                return f"{name} has noise of {ours.noise:.2g}, and had at most {noise:.2g}"
            # A gap acts like an error as large as the fluctuation.
            more = (missing := ours.gaps + self._shadowed(fields, name)) - 1.5 * gaps
            if more > _MORE_GAPS and math.sqrt(more) * ours.distance > 1.25 * self._error([name]):
                return f"{name} has {missing:.0%} of gaps, and had at most {gaps:.0%}"
        return ""

    def is_noisier_than(self, fields: Frames) -> bool:
        """Whether the domain has over twice the input's noise, so that its bounds are too wide."""
        if not self.has_traits(fields):
            return False
        least = np.fmin.reduce(self._column("noise", [*fields]))
        return bool(self._trait("noise", fields, [*fields]) < least / 2)

    def other_parameter(self, parameters: Mapping[str, float]) -> str:
        """Says so if a flow parameter is far outside the values of the data."""
        if not self.usual:
            return ""
        for name, (low, high) in self.usual.parameters.items():
            margin = (high - low) / 2 + 0.01 * abs(high)
            if not low - margin <= parameters[name] <= high + margin:
                return f"{name} is {parameters[name]:g}, and was from {low:g} to {high:g}"
        return ""

    def usually_at_rest(self, fields: Frames) -> bool:
        """Whether this is a simulation that has as many vectors of exactly zero as the input."""
        name = next(iter(fields))
        if self.domain != "sim" or not self.has_traits(fields):
            return self.domain == "sim"
        most = np.fmax.reduce(self._column("at_rest", [name]))
        return bool(most and (self._traits(fields, name).at_rest <= 1.5 * most))

    def _pace(self, fields: Frames, names: Sequence[str]) -> tuple[float, np.ndarray]:
        """The change per frame of the input and of the windows, in whichever measure varies least.

        Over the change along the stream, it is the number of points that an eddy moves in a frame.
        """
        paces = []
        for key in ("size", "along_y", "along_x"):
            ours, theirs = self._trait(key, fields, names), self._column(key, names)
            usable = (theirs > 0) & ((change := self._column("change", names)) > 0)
            if ours > 0 and usable.mean() > 0.9:
                own = self._trait("change", fields, names) / ours
                paces.append((own, change[usable] / theirs[usable]))
        return min(paces, key=lambda pace: np.log(pace[1]).std(), default=(np.nan, np.zeros(0)))

    def _differs(self, fields: Frames, name: str, for_bounds: bool) -> bool:
        names = [name]
        fluctuation = np.nanmax(self._column("distance", names))
        margin = self._error(names) / 2 + (0 if for_bounds else _OFFSET * fluctuation)
        margin += self._shadowed(fields, name) * fluctuation + 1e-4 * np.nanmax(
            self._column("size", names)
        )
        if any(self._ratio(key, fields, names, margin) != 1 for key in ("size", "mean")):
            return True
        return self._ratio("distance", fields, names, margin) > 1

    def _is_far(self, fields: Frames, name: str) -> bool:
        """The test for another view, which may show any part of the flow."""
        values = fields[name][np.isfinite(fields[name])].astype(float)
        size = np.sqrt(np.mean(values**2))
        if not (known := self.range(name)):
            return bool(size) and abs(math.log(size / self.overall[name].rms)) > math.log(
                _ANY_DOMAIN
            )
        smallest = known.rms / (_ANY_DOMAIN if abs(known.mean) < known.std else _SMALLER)
        outside = np.abs(values - values.clip(known.low, known.high)) > known.std
        maps = self.errors.fields[name].maps if isinstance(self.errors, ErrorModel) else None
        if maps and maps.mean.shape == fields[name].shape[1:]:
            distance = np.nanmean(np.abs(fields[name] - maps.mean))
            if distance > _FAR * maps.spread.mean() + 1e-4 * size:
                return True
        is_large = np.median(np.abs(values)) > _LARGER * known.rms
        return bool(is_large or size < smallest or outside.mean() > _MOST_OUTSIDE)

    def _has_other_speed(self, fields: Frames) -> bool:
        """Without traits, we take it that the speed varies by half the fluctuations' energy."""
        known = [self.range(name) or self.overall[name] for name in velocities(fields)]
        ours = math.hypot(*(traits(fields, name, None).size for name in velocities(fields)))
        speed, spread = math.hypot(*(r.rms for r in known)), math.hypot(*(r.std for r in known))
        return bool(speed and abs(ours / speed - 1) > 0.02 + (spread / speed) ** 2 / 4)

    def _error(self, names: Sequence[str]) -> float:
        """The model's typical error in these fields. If unknown, a third of their fluctuation."""
        if isinstance(self.errors, str):
            return float(np.nanmean(self._column("distance", names))) / 3
        tables = (self.errors.fields[name].constant for name in names)
        return math.hypot(*(table[:-2][np.isfinite(table[:-2])].mean() for table in tables))

    def _shadowed(self, fields: Frames, name: str) -> float:
        """The share of the points that were measured in training, and are not here."""
        assert self.usual
        if not self.has_grid(fields):
            return 0.0
        return float(
            np.mean(np.isnan(fields[name]).all(0) & (self.usual.fields[name].variance > 0))
        )

    def _ratio(self, key: str, fields: Frames, names: Sequence[str], margin: float) -> float:
        """1 if the trait is in its widened range or is unknown, and otherwise how far off it is."""
        ours, theirs = self._trait(key, fields, names), self._column(key, names)
        low, high = np.fmin.reduce(theirs), np.fmax.reduce(theirs)
        margin += (high - low) / 2
        if not (ours < low - margin or ours > high + margin):
            return 1.0
        typical = float(np.nanmedian(theirs))
        return ours / typical if typical else math.inf

    def _traits(self, fields: Frames, name: str) -> Traits:
        assert self.usual
        return traits(fields, name, self.usual.fields[name])

    def _trait(self, key: str, fields: Frames, names: Sequence[str]) -> float:
        return float(_together([getattr(self._traits(fields, name), key) for name in names]))

    def _column(self, key: str, names: Sequence[str]) -> np.ndarray:
        assert self.usual
        column = Traits._fields.index(key)
        return _together([self.usual.fields[name].traits[:, column] for name in names])


def _together(parts: Sequence) -> np.ndarray:
    """The trait of one field, or the length of the vector of several."""
    return np.asarray(parts[0]) if len(parts) == 1 else np.linalg.norm(parts, axis=0)
