"""Notes on a store. Its scores are right despite these; `refusals.py` has what would spoil them."""

import collections
import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from simreal_jax.data.conditions import time_step
from simreal_jax.data.outliers import VELOCITIES
from simreal_jax.data.splits import Windows
from simreal_jax.data.store import Store, Trajectory
from simreal_jax.errors import listing
from simreal_jax.piv.refusals import SAME, Splits
from simreal_jax.piv.sizes import ratio
from simreal_jax.piv.survey import Found, Summary, Survey, by_field

_SPEED = 3  # the largest ratio of the two domains' RMS speeds that needs no note
_PACE = 3  # the same for their `Summary.pace`
_CLOCK = 1.5  # the same for the clock ratio of `calibrate`
_OVERLAP = 0.7  # the smallest such share of the two views' joint extent that both cover
_UNRELATED = 1.25  # at this `Summary.pace`, the correlation of successive frames is about 0.2


def notes(store: Store, found: Survey, windows: Splits, clock: float | None) -> Iterator[str]:
    """A message for each thing that limits what a model can learn. `clock` is an `Alignment`'s."""
    if len(found) == 2:
        yield from _between_domains(store, found, clock)
    twins = collections.defaultdict(list)
    for domain, trajectories in found.items():
        infos = [store.info(domain, name) for name in trajectories]
        yield from _sampling(domain, trajectories)
        yield from _constant(domain, infos, trajectories)
        yield from _shipped_leaks(domain, windows.get(domain, {}))
        for info in infos:
            twins[info.sha256].append(f"{domain}/{info.name}")
    for names in twins.values():
        if len(names) > 1:
            yield f"{listing(names)} are duplicates. Delete all but one of their folders."


def _is_unresolved(fields: Mapping[str, Summary]) -> bool:
    return min((s.pace for s in fields.values() if s.pace), default=0) > _UNRELATED


def _between_domains(store: Store, found: Survey, clock: float | None) -> Iterator[str]:
    sim, exp = by_field(found["sim"]), by_field(found["exp"])
    if not (shared := [field for field in sim if field in exp]):
        return
    advice = "If they are the same flow, match them with `simreal calibrate`."
    speeds = [np.linalg.norm([s[f].rms for f in shared if f in VELOCITIES]) for s in (sim, exp)]
    if ratio(*map(float, speeds)) > _SPEED:
        yield (
            f"The domains differ in speed: its RMS is {speeds[0]:.3g} in sim and {speeds[1]:.3g} "
            f"in exp. The faster one dominates the balanced RMSE. {advice}"
        )
    ours, theirs = (store.info(domain, store.names(domain)[0]) for domain in ("sim", "exp"))
    for name, a, b in zip("yx", ours.axes(theirs.units), theirs.axes(theirs.units), strict=False):
        common = min(a.max(), b.max()) - max(a.min(), b.min())
        cell = max(np.ptp(axis) / max(len(axis) - 1, 1) for axis in (a, b))
        if common + cell < _OVERLAP * np.ptp([*a, *b]):
            yield (
                f"The domains have different extents: {name} runs from {a.min():.4g} to "
                f"{a.max():.4g} in sim and from {b.min():.4g} to {b.max():.4g} in exp. {advice} If "
                "they already share one origin and unit, import the simulation with `grid='exp'`."
            )
            break
    steps = [time_step(t.dt, t.units, theirs.units) for t in (ours, theirs)]
    paces = [side[shared[0]].pace for side in (sim, exp)]
    if _is_unresolved(sim) or _is_unresolved(exp):
        return
    if ratio(*steps) > SAME:
        yield (
            f"The domains are on different clocks: the time step is {steps[0]:g} in sim and "
            f"{steps[1]:g} in exp. {advice}"
        )
    elif clock:
        if ratio(clock, 1) > _CLOCK:
            yield (
                "The domains may be on different clocks: the flow changes as much in one frame of "
                f"exp as in {clock:.2g} of sim. {advice}"
            )
    elif ratio(*paces) > _PACE:
        yield (
            f"The domains may be on different clocks: in one frame {shared[0]} changes by "
            f"{paces[0]:.0%} of its variation in sim and {paces[1]:.0%} in exp. Noise can also "
            f"do this. {advice}"
        )


def _sampling(domain: str, found: Mapping[str, Found]) -> Iterator[str]:
    if unrelated := [name for name, each in found.items() if _is_unresolved(each.fields)]:
        yield (
            f"In {domain}, the frames of {listing(unrelated, 5)} are not time-resolved: each is "
            "almost unrelated to the one before. No forecast can then beat the mean field. Record "
            "at a higher rate, and check that the frames are in order."
        )
    findings = collections.defaultdict(list)  # trajectories with the same kind share a message
    for name, each in found.items():
        verdict = each.verdict
        findings[verdict.reading, bool(verdict.refusal), bool(verdict.finding)].append(name)
    for names in findings.values():
        if text := found[names[0]].verdict.finding:
            yield f"In {domain}, {listing(names, 5)}: {text}"


def _constant(
    domain: str, infos: Sequence[Trajectory], found: Mapping[str, Found]
) -> Iterator[str]:
    for field in infos[0].fields:
        each = {name: t.fields[field] for name, t in found.items()}
        frames = {t.name: t.frames for t in infos}
        still = [n for n, s in each.items() if s.low == s.high or (frames[n] > 1 and not s.changes)]
        if still:
            yield f"In {domain}, {field} is constant in {listing(still, 5)}. Omit it with `fields`."


def _shipped_leaks(domain: str, windows: Mapping[str, Windows]) -> Iterator[str]:
    covered = {split: w.covered() for split, w in windows.items()}
    for (first, a), (second, b) in itertools.combinations(covered.items(), 2):
        if shared := sum(len(np.intersect1d(a[name], b[name])) for name in a.keys() & b.keys()):
            yield (
                f"In {domain}, {shared} of the {sum(map(len, b.values()))} frames of {second} are "
                f"shared with {first}. For splits that do not leak, train with "
                "config.data.splits=clean."
            )
