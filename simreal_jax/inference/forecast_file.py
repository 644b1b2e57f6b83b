"""A forecast that has been checked and not yet computed, and its file."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xarray

from simreal_jax.data.animation import Film, animated
from simreal_jax.data.units import factor
from simreal_jax.errors import check_memory
from simreal_jax.inference import field_files
from simreal_jax.inference.rollout import Rollout
from simreal_jax.inference.spill import Piece, gathered, spilling
from simreal_jax.runs import upgrade

# It is text, because importing takes any number beside the fields for a flow parameter.
FORMAT = "simreal_jax forecast 4"

_FRAMES_KEPT, _MEMBERS_KEPT, _FIELDS_SHOWN = 60, 3, 4


@dataclass(frozen=True)
class Forecast:
    """The `outline` has the result's coordinates and attributes, and no values."""

    rollout: Rollout
    outline: xarray.Dataset
    factors: Mapping[str, float]  # for each variable, from the model's unit to the user's

    def dataset(self) -> xarray.Dataset:
        """All of it, in memory."""
        what = f"A forecast of {self.outline.sizes['t']:,} frames"
        check_memory(what, self.outline.nbytes, "Ask for fewer, or use `simreal predict`.")
        found = self.outline.copy(data=gathered(self.rollout.shapes, self._pieces()))
        checksum = field_files.checksum([v] for v in found.variables.values() if v.ndim)
        return found.assign_attrs(checksum=checksum)

    def write(self, path: Path) -> xarray.Dataset:
        """Writes it a block at a time. Returns the first frames of the first members."""
        frames = self.outline.sizes["t"]
        first = {"t": slice(_FRAMES_KEPT), "member": slice(_MEMBERS_KEPT)}
        start = self.outline.isel(first, missing_dims="ignore")
        with spilling(path, self.outline) as spill:
            for piece in self._pieces():
                spill.put(piece)
            values = {}
            for name, x in start.items():
                members = range(x.sizes.get("member", 1))
                each = [spill.read(str(name), member * frames, x.sizes["t"]) for member in members]
                values[name] = np.reshape(each, x.shape)
        return start.copy(data=values)

    def _pieces(self) -> Iterator[Piece]:
        for name, place, values in self.rollout.pieces():
            yield Piece(name, place, values * np.float32(self.factors[name]))


def animation(start: xarray.Dataset) -> bytes:
    """A GIF of what `Forecast.write` returns, with a row for each field."""
    fields = {str(n): x for n, x in start.items() if not str(n).endswith(("_lower", "_upper"))}
    units = (start[axis].attrs.get("units") for axis in "yx")
    x, y = start.x.values, start.y.values * factor(*units)
    films = []
    for name, field in [*fields.items()][:_FIELDS_SHOWN]:
        series = {"forecast": field.values}
        if "member" in field.dims:
            series = {f"member {number}": frames for number, frames in enumerate(field.values)}
        unit = field.attrs.get("units")
        films.append(Film(f"{name} ({unit})" if unit else name, series, x, y))
    return animated(films, [f"{n + 1} frame(s) ahead" for n in range(start.sizes["t"])])[0]


def is_forecast(path: Path) -> bool:
    """Whether the file is a forecast, and not a user's changed copy."""
    stated = field_files.attribute(path, "format")
    if any(kind in stated for kind in upgrade.FILES_WITHOUT_CHECKSUM):
        return True
    return "simreal_jax forecast" in stated and field_files.is_unchanged(path)
