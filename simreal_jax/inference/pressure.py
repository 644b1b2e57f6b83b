"""The pressure of a forecast: whether it can be inferred, its speed, and its unit."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from simreal_jax.data.units import Units, factor, in_si, squared
from simreal_jax.errors import UserError, listing
from simreal_jax.inference.admission import Admitted
from simreal_jax.inference.likeness import Reference, slowed
from simreal_jax.inference.sampling import is_finer_or_coarser

_MOST_SPEED = 10  # between two flows whose units are not known, if the pressure is in Pa
_KINEMATIC = 0.003, 50  # the range of p over the square of the velocity

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Inference:
    """Fields that only the simulation taught, for one input."""

    names: tuple[str, ...]
    simulation: Reference
    speed: float  # the input's over the simulation's, in the numbers that the model sees
    withheld: str  # why the fields are NaN, if they are
    unbounded: str  # why their bounds are NaN, if they are

    @classmethod
    def of(
        cls, names: Sequence[str], given: Admitted, simulation: Reference, force: bool
    ) -> "Inference":
        """Compares the input, at the simulation's speed, with the simulation."""
        speed = simulation.speed(given.fields, exact=True)
        fields = slowed(given.fields, speed)
        why, unbounded = "", ""
        if simulation.other_flow(fields) or _is_resampled(given, simulation):
            why = "the input shows another flow, view or speed than the simulation that taught it"
        elif (clock := simulation.clock(fields, speed)) != 1:
            why = (
                f"the input evolves {clock:.3g} times as far in one frame as the simulation that "
                "taught it"
            )
        elif not simulation.has_grid(fields) or simulation.other_values(fields, for_bounds=True):
            unbounded = "the input differs from it in its grid or its mean flow"
        elif other := simulation.other_quality(fields):
            unbounded = f"{other} there"
        if force:
            why = unbounded = ""
        if why:
            why = (
                f"{listing(names)} is NaN, because {why}. Train with a simulation of this flow, "
                "after `simreal calibrate`. `simreal reconstruct` gives the pressure of measured "
                "frames."
            )
        elif speed != 1:
            _log.warning(
                f"The input is {speed:.3g} times as fast as the simulation, so {listing(names)} is "
                "inferred at the simulation's speed and scaled back."
            )
        if unbounded:
            unbounded = (
                f"The bounds of {listing(names)} are NaN, because they could be calibrated only on "
                f"the simulation, and {unbounded}."
            )
        return cls(tuple(names), simulation, speed, why, unbounded)


def _is_resampled(given: Admitted, simulation: Reference) -> bool:
    """Whether the input has another grid and spacing. The network counts lengths in points."""
    ours, theirs = given.reference.conditions, simulation.conditions
    return bool(ours and theirs and ours.grid != theirs.grid and is_finer_or_coarser(ours, theirs))


@dataclass(frozen=True)
class PressureUnit:
    """How the model's p is written."""

    factor: float  # from the model's numbers to the file's
    unit: str | None
    is_kinematic: bool

    @property
    def name(self) -> str:
        """What p is, in words."""
        return "kinematic pressure" if self.is_kinematic else "pressure"

    def with_density(self, density: float | None) -> "PressureUnit":
        """In Pa, if the density and the unit of the velocity are known."""
        if not (density and self.is_kinematic):
            return self
        unit = "Pa" if in_si(self.unit) else None
        return PressureUnit(self.factor * _in_pascals(self.unit, density), unit, False)


def given_unit(given: Units, trained: Units, density: float | None) -> PressureUnit:
    """The unit of an input's own p, in which its forecast comes back."""
    theirs = trained.get("p") or squared(speed_unit(trained))
    ours = given.get("p") or (squared(speed_unit(given)) if _is_kinematic(theirs) else None)
    size = factor(theirs, ours)
    if in_si(ours) and in_si(theirs) and _is_kinematic(ours) != _is_kinematic(theirs):
        if density:
            size = _in_pascals(theirs, density) / _in_pascals(ours, density)
        elif "p" in trained:
            raise UserError(
                f"p is in {ours}, and was in {theirs} in training. To convert it, give `fluid` or "
                "`density`."
            )
    return PressureUnit(size, ours or theirs, _is_kinematic(ours or theirs))


def may_be_kinematic(reference: Reference) -> bool:
    """Whether the size of a domain's p suits its velocity. That of water in Pa does not."""
    velocity, p = [r for name in "uvw" if (r := reference.range(name))], reference.range("p")
    if not (velocity and p):
        return True
    least, most = sum(r.std**2 for r in velocity), sum(r.rms**2 for r in velocity)
    return _KINEMATIC[0] * least <= p.std <= _KINEMATIC[1] * most


def inferred_unit(taught: Units, model: Units, output: Units, speed: float) -> PressureUnit:
    """The unit of an inferred p, from those of the simulation, the model's input and the file.

    p has been multiplied by `speed` squared, where `speed` is a ratio of numbers. If the simulation
    had another unit of speed than the model's input, that ratio holds their conversion too.
    """
    unit, theirs, ours = taught.get("p"), speed_unit(taught), speed_unit(model)
    if _is_kinematic(unit):
        wanted = speed_unit(output)
        size = factor(unit, squared(theirs)) * factor(ours, wanted) ** 2
        return PressureUnit(size, squared(wanted) if wanted or theirs else unit, True)
    if not (in_si(theirs) and in_si(ours)) and not 1 / _MOST_SPEED <= speed <= _MOST_SPEED:
        raise UserError(
            f"The input's velocity is {speed:.3g} times the simulation's, and their units are not "
            f"both known, so p cannot be given in {unit}. Import both with `units`, or leave out "
            "`infer`."
        )
    return PressureUnit(factor(ours, theirs) ** 2, unit, False)


def speed_unit(units: Units) -> str | None:
    """The unit of the first component of the velocity that has one."""
    return next((units[name] for name in "uvw" if name in units), None)


def _in_pascals(unit: str | None, density: float) -> float:
    return (in_si(unit) or 1) * (density if _is_kinematic(unit) else 1)


def _is_kinematic(unit: str | None) -> bool:
    """Whether this is the square of a speed. No unit, or that of a pure number, counts as such."""
    return not unit or unit in ("1", "-") or factor(unit, "m2/s2") != factor(unit, "mm2/s2")
