"""Whether the values of trajectories can be in the same units, judged by their sizes."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from simreal_jax.data.outliers import VELOCITIES
from simreal_jax.data.units import Units, in_si, is_convertible, with_partners

# The largest accepted ratio of sizes. A simulation without dimensions may be this far from m/s.
_APART = 30
_DECLARED = 10  # the limit is this much wider if both sides declare their unit
_NO_UNIT = (None, "", "1", "-")
_SPEED = "the velocity"


class Size(NamedTuple):
    """The RMS of each field of one trajectory, or of the data that a run was trained on."""

    name: str
    rms: Mapping[str, float]
    units: Units

    def of(self, quantity: str) -> float:
        """The RMS of a field, or of the whole velocity."""
        names = VELOCITIES if quantity == _SPEED else [quantity]
        return math.hypot(*(self.rms.get(name, 0) for name in names))

    def unit(self, quantity: str) -> str | None:
        """Its declared unit, if it has a dimension."""
        unit = with_partners(self.units).get("u" if quantity == _SPEED else quantity)
        return None if unit in _NO_UNIT else unit

    @property
    def speed(self) -> float:
        """The RMS of the whole velocity, or 0 without one."""
        return self.of(_SPEED)


def unlike_within(sizes: Sequence[Size]) -> str:
    """Names two trajectories whose units differ, if any. A sweep grows in small steps."""
    for quantity in _quantities(sizes):
        if reason := _inconvertible(sizes, quantity):
            return reason
        for a, b in _neighbours(sizes, quantity):
            if reason := _too_far(a, b, quantity):
                return reason
    return ""


def unlike_between(ours: Sequence[Size], theirs: Sequence[Size]) -> str:
    """The same for two groups. They differ if even their two closest members do."""
    shared = ours[0].rms.keys() & theirs[0].rms.keys()
    sizes = [
        s._replace(rms={f: x for f, x in s.rms.items() if f in shared}) for s in (*ours, *theirs)
    ]
    names = {size.name for size in ours}
    for quantity in _quantities(sizes):
        if reason := _inconvertible(sizes, quantity):
            return reason
        pairs = _neighbours(sizes, quantity)
        across = [(a, b) for a, b in pairs if (a.name in names) != (b.name in names)]
        reasons = [_too_far(a, b, quantity) for a, b in across]
        if reasons and all(reasons):
            return min(reasons)
    return ""


def ratio(a: float | None, b: float | None) -> float:
    """The larger over the smaller, or 1 if either is zero or unknown."""
    return max(a, b) / min(a, b) if a and b else 1.0


def _quantities(sizes: Sequence[Size]) -> list[str]:
    return [_SPEED, *(name for name in sizes[0].rms if name not in VELOCITIES)]


def _neighbours(sizes: Sequence[Size], quantity: str) -> Iterator[tuple[Size, Size]]:
    moving = (size for size in sizes if size.of(quantity))
    return itertools.pairwise(sorted(moving, key=lambda size: size.of(quantity)))


def _inconvertible(sizes: Sequence[Size], quantity: str) -> str:
    """Two units that we do not know may be two spellings of one, so they pass."""
    owners = {unit: size.name for size in sizes if (unit := size.unit(quantity))}
    for a, b in itertools.combinations(owners, 2):
        if (in_si(a) or in_si(b)) and not is_convertible(a, b):
            return f"{quantity} is in {a} in {owners[a]} and in {b} in {owners[b]}"
    return ""


def _too_far(a: Size, b: Size, quantity: str) -> str:
    small, large = a.of(quantity), b.of(quantity)
    apart = large / small
    if quantity == "p" and a.speed and b.speed:  # it grows with the square of the speed
        apart = min(apart, ratio(small / a.speed**2, large / b.speed**2))
    if apart <= _APART * (_DECLARED if is_convertible(a.unit(quantity), b.unit(quantity)) else 1):
        return ""
    return f"{quantity} has an RMS of {small:.3g} in {a.name} and {large:.3g} in {b.name}"
