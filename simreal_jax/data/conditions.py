"""What a run remembers of a domain's data, so that a predictor can check its input."""

import base64
import dataclasses
import math
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Bool

from simreal_jax.data.statistics import Moments, Scale
from simreal_jax.data.units import INDEX, Units, factor
from simreal_jax.errors import listing

if TYPE_CHECKING:  # the store needs TensorStore, which is slow to import
    from simreal_jax.data.store import Trajectory


@dataclass(frozen=True)
class Conditions:
    """A domain's grid, clock, units and values. What the data did not say is left empty."""

    fields: tuple[str, ...]
    grid: tuple[int, int]
    time_steps: tuple[float, ...]  # each one that a trajectory has
    spacings: tuple[tuple[float, float], ...]  # each (dy, dx) that a trajectory has
    units: Units
    stride: int  # as the data was imported
    time_stride: int
    ranges: Mapping[str, Scale] = dataclasses.field(default_factory=dict)
    never_valid: str = ""  # see `mask`; one bit for each point, compressed, in base 64
    has_zeros: bool | None = None  # whether it had valid patches exactly at rest; None if unknown
    reading: str = ""  # what u and v mean in its first trajectory; see `piv.checks.Verdict`

    def __post_init__(self) -> None:
        try:
            self.mask()
        except zlib.error as error:
            raise ValueError(f"never_valid cannot be read: {error}") from None

    @classmethod
    def of(
        cls,
        trajectories: Sequence["Trajectory"],
        moments: Mapping[str, Moments] | None = None,
        has_zeros: bool | None = None,
    ) -> "Conditions":
        """The conditions of these trajectories. Without `moments`, it has no ranges and no mask."""
        first, ranges, never = trajectories[0], {}, np.zeros(0, bool)
        units = declared_units(trajectories)
        steps = (time_step(t.dt, t.units, units) for t in trajectories)
        spacings = (spacing(t.y, t.x, t.units, units) for t in trajectories)
        if moments:
            never = np.all([m.count == 0 for m in moments.values()], 0)
            ranges = {name: m.scale(name) for name, m in moments.items()}
        packed = base64.b64encode(zlib.compress(np.packbits(never).data)) if never.any() else b""
        return cls(
            fields=first.fields,
            grid=first.grid,
            time_steps=_distinct(steps),
            spacings=_distinct(spacings),
            units=units,
            stride=first.stride,
            time_stride=first.time_stride,
            ranges=ranges,
            never_valid=packed.decode(),
            has_zeros=has_zeros,
        )

    def mask(self) -> Bool[np.ndarray, "y x"]:
        """The points at which no training frame had a valid value, such as those in a body."""
        packed = zlib.decompress(base64.b64decode(self.never_valid)) if self.never_valid else b"\0"
        bits = np.unpackbits(np.frombuffer(packed, np.uint8), count=math.prod(self.grid))
        return bits.reshape(self.grid).astype(bool)

    def __str__(self) -> str:
        parts = ["grid {}×{}".format(*self.grid)]
        parts += [f"spacing {dy:.4g}×{dx:.4g}" for dy, dx in self.spacings[:3]]
        parts += [f"time step {dt:.4g}" for dt in self.time_steps[:3]]
        parts += [f"{self.mask().sum()} points never valid"] if self.never_valid else []
        parts += [listing(f"{k} in {unit}" for k, unit in self.units.items())] if self.units else []
        return "; ".join(parts)


def declared_units(described: Sequence["Trajectory"] | Sequence[Conditions]) -> Units:
    """For each name, the first unit that any of them declares."""
    units: dict[str, str] = {}
    for each in described:
        units |= {k: unit for k, unit in each.units.items() if unit != INDEX and k not in units}
    return units


def time_step(dt: float | None, units: Units, wanted: Units) -> float | None:
    """`dt` in the `wanted` units, or None if it is unknown or only counts frames."""
    if not dt or dt < 0 or units.get("t") == INDEX:
        return None
    return dt * factor(units.get("t"), wanted.get("t"))


def spacing(
    y: Sequence[float] | np.ndarray | None,
    x: Sequence[float] | np.ndarray | None,
    units: Units,
    wanted: Units,
) -> tuple[float, float] | None:
    """(dy, dx) in the `wanted` units, or None if the coordinates do not tell."""
    steps = [
        float(np.ptp(axis)) / (len(axis) - 1) * factor(units.get(name), wanted.get(name))
        for name, axis in (("y", y), ("x", x))
        if axis is not None and len(axis) > 1 and units.get(name) != INDEX
    ]
    return (steps[0], steps[1]) if len(steps) == 2 else None


def _distinct(values: Iterable) -> tuple:
    """The known values, each once, apart from rounding."""
    by_digits = {tuple(f"{n:.4g}" for n in np.ravel(v)): v for v in values if v is not None}
    return tuple(by_digits.values())
