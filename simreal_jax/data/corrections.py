"""Deciding how a run sees a store: in one set of units, and without what was never measured."""

from collections.abc import Iterator, Sequence

import numpy as np

from simreal_jax.data.outliers import VELOCITIES, at_rest
from simreal_jax.data.recording import Frames
from simreal_jax.data.screen import Screen
from simreal_jax.data.store import Correction, Corrections, Store, Trajectory
from simreal_jax.data.units import Units, factor, in_si, is_convertible, squared, with_partners
from simreal_jax.errors import listing
from simreal_jax.waiting import progress

_BLOCK_VALUES = 2**21  # of one field
_SPREAD_BLOCKS = 4


def corrections_of(store: Store, wanted: Units | None = None) -> Corrections:
    """Reads a whole store that has no corrections yet. A benchmark keeps its published numbers.

    Fields get the `wanted` units. Otherwise, where trajectories disagree, they get the SI unit if
    any trajectory has it, or else the simulation's.
    """
    if store.is_published:
        return {}
    every = [(d, store.info(d, name)) for d in store.domains for name in store.names(d)]
    units = _common_units([info for _, info in every], with_partners(wanted or {}))
    found: dict[str, dict[str, Correction]] = {}
    for domain, info in progress(every, doing="Looking for masks and spikes", unit="trajectory"):
        screen = Screen.of(_samples(store, domain, info), is_measured=domain == "exp")
        factors = field_factors(info.fields, info.units, units)
        if screen or factors:
            new = {name: units[name] for name in factors if name in with_partners(info.units)}
            found.setdefault(domain, {})[info.name] = Correction(screen, factors, new)
    return found


def field_factors(fields: Sequence[str], given: Units, wanted: Units) -> dict[str, float]:
    """The factor of each field that is not in the `wanted` unit.

    A pressure without a unit is kinematic, so it follows the square of the velocity.
    """
    given, wanted = with_partners(given), with_partners(wanted)
    factors = {name: factor(given.get(name), wanted.get(name)) for name in fields}
    if "p" in fields and "p" not in given:
        factors["p"] = factor(given.get("u"), wanted.get("u")) ** 2
    return {name: value for name, value in factors.items() if value != 1}


def described(corrections: Corrections) -> Iterator[str]:
    """A line for each distinct correction, with the trajectories that get it."""
    names: dict[str, list[str]] = {}
    for domain, trajectories in corrections.items():
        for name, each in trajectories.items():
            changes = listing(
                f"{field} by {value:g}"
                + (f" to {each.units[field]}" if field in each.units else "")
                for field, value in each.factors.items()
            )
            texts = [f"the units are converted: we multiply {changes}"] * bool(each.factors)
            texts += [f"these values count as invalid: {each.screen}"] * bool(each.screen)
            for text in texts:
                names.setdefault(text, []).append(f"{domain}/{name}")
    yield from (f"In {listing(where, 5)}, {text}." for text, where in names.items())


def _common_units(trajectories: Sequence[Trajectory], wanted: Units) -> Units:
    def chosen(names: Sequence[str]) -> str:
        known = [unit for t in trajectories for n in names if in_si(unit := t.units.get(n, ""))]
        if known and is_convertible(known[0], wanted.get(names[0])):
            return wanted[names[0]]
        return min(known, key=lambda unit: in_si(unit) != 1, default="")

    speed = chosen(VELOCITIES)
    units = {name: chosen([name]) for t in trajectories for name in t.units if name in t.fields}
    units |= dict.fromkeys(VELOCITIES, speed)
    if is_convertible(units.get("p"), squared(speed)) and units["p"] != wanted.get("p"):
        units["p"] = squared(speed) or ""
    return {name: unit for name, unit in units.items() if unit}


def _samples(store: Store, domain: str, info: Trajectory) -> list[Frames]:
    """Evenly spread blocks of frames, and those with the most extreme values and the most zeros."""
    length = max(10, _BLOCK_VALUES // (info.grid[0] * info.grid[1]))
    starts = range(0, info.frames, length)

    def block(number: int) -> Frames:
        return store.read(domain, info.name, starts[number], starts[number] + length)

    def extremes(frames: Frames) -> list[float]:
        ends = (
            np.fmax.reduce(s * x, None, initial=-np.inf) for x in frames.values() for s in (1, -1)
        )
        return [*ends, at_rest(frames).sum()]

    chosen = set(np.linspace(0, len(starts) - 1, _SPREAD_BLOCKS).round().astype(int))
    if len(chosen) < len(starts):
        chosen |= set(np.argmax([extremes(block(i)) for i in range(len(starts))], 0))
    return [block(number) for number in sorted(chosen)]
