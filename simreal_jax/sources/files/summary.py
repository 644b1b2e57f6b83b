"""The few lines that say how a file was understood."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from simreal_jax.data.recording import Plane
from simreal_jax.data.units import Units
from simreal_jax.errors import listing
from simreal_jax.sources.files.frames import Options, Series
from simreal_jax.sources.files.placement import Placement
from simreal_jax.sources.files.selection import Selection


@dataclass
class Summary:
    """Counts the invalid points as the frames pass. Call `lines` when all have been read."""

    selection: Selection
    series: Series
    options: Options
    units: Units
    grid: Placement | None
    frames: int = 0
    missing: int = 0  # frames
    invalid: float = 0  # the sum of each frame's share

    def count(self, fields: Mapping[str, Plane], is_missing: bool) -> None:
        """Adds one frame, as it is on the grid."""
        invalid = np.logical_or.reduce([np.isnan(values) for values in fields.values()])
        self.invalid += np.count_nonzero(invalid) / invalid.size
        self.frames += 1
        self.missing += is_missing

    def lines(self) -> list[str]:
        """The fields, axes, time step, units, and the invalid points with their causes."""
        fields = [
            k if k == key else f"{k} from {key!r}" for k, key in self.selection.fields.items()
        ]
        notes = ""
        if self.selection.zero_w:
            notes += f"; {self.selection.zero_w!r} is zero, and left out"
        if not self.selection.fields.keys() & {"u", "v", "w"}:
            notes += "; no velocity"
        unknown = [name for name in (*self.selection.fields, *"xyt") if name not in self.units]
        known = [f"{name} in {unit}" for name, unit in self.units.items()]
        units = [listing(known)] if known else []
        if unknown:
            units.append(f"unknown for {listing(unknown)} (give them with `units`)")
        return [
            f"fields: {listing(fields)}{notes}",
            f"axes: {self._axes()}",
            f"time step: {self._time_step()}",
            f"units: {'; '.join(units)}",
            f"invalid: {self._invalid()}",
        ]

    def _axes(self) -> str:
        parts = [f"stored as ({', '.join(self.series.axes)})"] if self.series.axes else []
        if self.grid is None:
            return "; ".join([*parts, "no coordinates, so rows are y and columns are x"])
        for axis, values in (("x", self.grid.x), ("y", self.grid.y)):
            key = self.selection.position[axis]
            source = "" if key.lower() == axis else f" (from {key!r})"
            parts.append(f"{axis} = {values[0]:g} to {values[-1]:g}{source}")
        if self.options.plane:
            parts.append("cut at {} = {:g}".format(*self.options.plane))
        return "; ".join([*parts, "resampled"] if self.options.grid else parts)

    def _time_step(self) -> str:
        if not (dt := self.options.dt or self.series.dt):
            return "not recorded (give it with `dt`)"
        source = "as you gave it" if self.options.dt else "from the recorded times"
        if not self.options.dt and (scale := self.options.scale.get("t", 1)) != 1:
            source += f" multiplied by {scale:g}"
        if (stride := self.options.time_stride) > 1:
            return f"{dt * stride:g}, which is {stride} × {dt:g} {source}"
        return f"{dt:g}, {source}"

    def _invalid(self) -> str:
        validity, frames = self.selection.validity, max(self.frames, 1)
        points = validity.points
        if self.grid and not self.options.grid:  # a file may lack rows for some of the nodes
            points = max(points, (frames - self.missing) * len(self.grid.x) * len(self.grid.y))
        weight = (1 - self.missing / frames) / max(points, 1)
        shares = {cause: count * weight for cause, count in validity.causes.items() if count}
        if self.missing:
            shares["missing frames"] = self.missing / frames
        if (rest := self.invalid / frames - sum(shares.values())) > 1e-9:
            if self.options.grid:
                shares["outside the data, or in a hole"] = rest
            else:
                shares["rows absent from a file"] = rest
        text = f"{_percent(self.invalid / frames)} of the points" if shares else "none"
        text += "".join(f"; {cause}: {_percent(share)}" for cause, share in shares.items())
        if validity.zeros:
            text += (
                f". {_percent(validity.zeros * weight)} of the vectors are exactly zero; if all of "
                "them are masked vectors, and none is on a wall, add `invalid='speed=0'`"
            )
        return text


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"
