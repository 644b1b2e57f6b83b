"""A recording's spacing and time step, in the units that the equations of motion need."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from simreal_jax.data.conditions import spacing, time_step
from simreal_jax.data.record import Record
from simreal_jax.data.recording import Recording
from simreal_jax.data.units import INDEX, Units, factor, in_si

if TYPE_CHECKING:  # the store needs TensorStore, which is slow to import
    from simreal_jax.data.store import Trajectory

_PARTNERS = {"u": "v", "v": "u", "w": "u", "x": "y", "y": "x"}


@dataclass(frozen=True)
class Sampling:
    """The units are SI if the velocity's unit is known. Otherwise they are the file's own."""

    spacing: tuple[float, float] | None  # (dy, dx)
    dt: float | None
    factors: Float[np.ndarray, "3 1 1 1"]  # bring u, v and w to these units
    is_si: bool
    has_length: bool  # whether the file states a unit of length that we know

    @classmethod
    def of(cls, about: "Recording | Record | Trajectory") -> "Sampling":
        """An unknown unit is that of its partner, or else follows from the velocity's."""
        units = _completed(about.units)
        speed = in_si(units.get("u"))
        wanted = {"x": "m", "y": "m", "t": "s"} if speed else {"y": units.get("x", "")}
        factors = [(speed or 1) * factor(units.get(name), units.get("u")) for name in "uvw"]
        return cls(
            spacing=spacing(about.y, about.x, units, wanted),
            dt=time_step(about.dt, units, wanted),
            factors=np.array(factors)[:, None, None, None],
            is_si=bool(speed),
            has_length=any(in_si(about.units.get(axis)) for axis in "xy"),
        )


def _completed(given: Units) -> Units:
    units = dict(given)
    for name, partner in _PARTNERS.items():
        if units.get(partner, INDEX) != INDEX:
            units.setdefault(name, units[partner])
    if in_si(units.get("u")):
        length, _, time = units["u"].partition("/")
        return {"x": length, "y": length, "t": time} | units
    return units
