"""The units of a flow's quantities, for labels. A unit is claimed only if the data declares it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from simreal_jax.data.units import INDEX, factor, in_si, squared, with_partners

if TYPE_CHECKING:
    from simreal_jax.data.record import Record
    from simreal_jax.data.store import Trajectory


def labelled(name: str, unit: str, between: str = " ") -> str:
    """Such as "x (mm)", or only "x" without a unit."""
    return f"{name}{between}({unit})" if unit else name


@dataclass(frozen=True)
class FlowUnits:
    """The units of one trajectory, and of what is derived from it. An unknown unit is ""."""

    info: "Trajectory | Record"

    def of(self, name: str) -> str:
        """The unit of a field or of an axis."""
        axes = {"x": self.info.x, "y": self.info.y, "t": self.info.dt}
        unit = with_partners(self.info.units).get(name, "")
        return unit if unit != INDEX and axes.get(name, True) else ""

    def axis(self, name: str) -> str:
        """The unit of x or y, or "column" or "row" if it only counts the points."""
        is_known = getattr(self.info, name) and self.info.units.get(name) != INDEX
        return self.of(name) if is_known else {"x": "column", "y": "row"}[name]

    def square(self, field: str) -> str:
        """The unit of a field's variance."""
        if not (unit := self.of(field)):
            return ""
        return (squared(unit) or (f"{unit}2" if unit.isalpha() else f"({unit})2")).replace("2", "²")

    @property
    def length(self) -> str:
        """The unit for derivatives and wavenumbers, which is the velocity's own if it has one."""
        if in_si(self.of("u")) and in_si(self.of("x")) and in_si(self.of("y")):
            return self.of("u").partition("/")[0]
        return self.of("x")

    def to_length(self, axis: str) -> float:
        """The factor from an axis's unit to `length`."""
        return factor(self.of(axis), self.length)

    @property
    def vorticity(self) -> tuple[float, str]:
        """The factor from a velocity over `length` to the vorticity's unit, and that unit."""
        length, _, time = self.of("u").partition("/")
        if not time or length != self.length:
            return 1.0, ""
        return (factor("s", time), "1/s") if in_si(time) else (1.0, f"1/{time}")

    @property
    def time_step(self) -> tuple[float, str]:
        """The time step, in seconds if its unit is known, and the unit of a frequency."""
        if not self.info.dt or self.info.units.get("t") == INDEX:
            return self.info.dt or 1.0, "per frame"
        unit = self.of("t")
        return self.info.dt * factor(unit, "s"), "Hz" if in_si(unit) else "per unit time"
