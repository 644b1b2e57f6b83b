"""What would spoil training on a store, with advice. `inspect` and `train` both show these."""

import collections
import itertools
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from simreal_jax.data.calibration import Calibration
from simreal_jax.data.conditions import time_step
from simreal_jax.data.splits import SPLITS, Windows
from simreal_jax.data.store import Store, Trajectory
from simreal_jax.errors import listing
from simreal_jax.piv.kinematics import mirrored_message, units_message
from simreal_jax.piv.survey import Found, Summary, Survey, by_field

_DOMAIN_SCALE = 3  # the largest accepted ratio of the two domains' RMS values
_TRAJECTORY_SCALE = 5  # the same for a trajectory's RMS and its domain's median
_SAME = 1.05  # the same for two time steps, or two widths of one domain's view
_PACE = 3  # the same for the two domains' `Summary.pace`
_CLOCK = 1.5  # the same for the clock ratio of `calibrate`
_OVERLAP = 0.7  # the smallest accepted share of the two views' joint extent that both cover
_UNRELATED = 1.25  # at this `Summary.pace`, the correlation of successive frames is about 0.2
_ZEROS = {"sim": 0.05, "exp": 0.005}  # the accepted shares; a simulated body is truly at rest


def problems(
    store: Store,
    found: Survey,
    windows: Mapping[str, Mapping[str, Windows]],
    calibration: Calibration | None,
) -> Iterator[str]:
    """A message for each problem in the data, except those of `empty_splits`."""
    if len(found) == 2:
        yield from _between_domains(store, found, calibration)
    twins = collections.defaultdict(list)
    for domain, trajectories in found.items():
        infos = [store.info(domain, name) for name in trajectories]
        yield from _sampling(domain, infos, trajectories)
        yield from _values(domain, infos, trajectories)
        yield from _leaks(domain, windows.get(domain, {}))
        for info in infos:
            twins[info.sha256].append(f"{domain}/{info.name}")
    for names in twins.values():
        if len(names) > 1:
            yield f"{listing(names)} are duplicates. Delete all but one of their folders."


def empty_splits(
    store: Store, windows: Mapping[str, Mapping[str, Windows]], among: Collection[str] = SPLITS
) -> Iterator[str]:
    """A message for each split without a valid target. It stops reading at the first valid one."""

    def has_target(domain: str, split: Windows, index: int) -> bool:
        name, start = split[index]
        target = store.read(domain, name, start + split.task.lead, start + split.task.span)
        return any(np.isfinite(values).any() for values in target.values())

    for domain, splits in windows.items():
        for name, split in splits.items():
            if name in among and not any(has_target(domain, split, i) for i in range(len(split))):
                yield (
                    f"The {name} split of {domain} has no valid target value, in "
                    f"{listing(split.names, 4)}. Import the data without its invalid frames, or "
                    "hold out other trajectories with config.data.val and config.data.test."
                )


def _ratio(a: float | None, b: float | None) -> float:
    return max(a, b) / min(a, b) if a and b else 1.0


def _is_unresolved(fields: Mapping[str, Summary]) -> bool:
    return min((s.pace for s in fields.values() if s.pace), default=0) > _UNRELATED


def _between_domains(store: Store, found: Survey, calibration: Calibration | None) -> Iterator[str]:
    sim, exp = by_field(found["sim"]), by_field(found["exp"])
    if not (shared := [field for field in sim if field in exp]):
        yield "The domains share no field. Import with names that match, as in `fields='u=Vx'`."
        return
    for field in shared:
        if _ratio(sim[field].rms, exp[field].rms) > _DOMAIN_SCALE:
            yield (
                f"The domains are on different scales: {field} has an RMS of {sim[field].rms:.3g} "
                f"in sim and {exp[field].rms:.3g} in exp. If their units differ, import with "
                "`scale`."
            )
    ours, theirs = (store.info(domain, store.names(domain)[0]) for domain in ("sim", "exp"))
    for name, a, b in zip("yx", ours.axes(theirs.units), theirs.axes(theirs.units), strict=False):
        common = min(a.max(), b.max()) - max(a.min(), b.min())
        cell = max(np.ptp(axis) / max(len(axis) - 1, 1) for axis in (a, b))
        if common + cell < _OVERLAP * np.ptp([*a, *b]):
            yield (
                f"The domains have different extents: {name} runs from {a.min():.4g} to "
                f"{a.max():.4g} in sim and from {b.min():.4g} to {b.max():.4g} in exp. Give them "
                "the same units with `scale`, and import the simulation with `grid='exp'`."
            )
    advice = "If they are the same flow, match them with `simreal calibrate`."
    steps = [time_step(t.dt, t.units, theirs.units) for t in (ours, theirs)]
    paces = [side[shared[0]].pace for side in (sim, exp)]
    if _is_unresolved(sim) or _is_unresolved(exp):
        return
    if _ratio(*steps) > _SAME:
        yield (
            f"The domains are on different clocks: the time step is {steps[0]:g} in sim and "
            f"{steps[1]:g} in exp. {advice}"
        )
    elif calibration and not calibration.is_doubtful:
        if _ratio(calibration.clock, 1) > _CLOCK:
            yield (
                "The domains may be on different clocks: the flow changes as much in one frame of "
                f"exp as in {calibration.clock:.2g} of sim. {advice}"
            )
    elif _ratio(*paces) > _PACE:
        yield (
            f"The domains may be on different clocks: in one frame {shared[0]} changes by "
            f"{paces[0]:.0%} of its variation in sim and {paces[1]:.0%} in exp. Noise can also "
            f"do this. {advice}"
        )


def _sampling(domain: str, infos: list[Trajectory], found: Mapping[str, Found]) -> Iterator[str]:
    units = infos[0].units
    steps = [dt for t in infos if (dt := time_step(t.dt, t.units, units))]
    if steps and _ratio(min(steps), max(steps)) > _SAME:
        yield (
            f"The {domain} trajectories are on different clocks, with time steps from "
            f"{min(steps):g} to {max(steps):g}, which a model cannot tell apart. Match them by "
            "importing with `time_stride`."
        )
    for name, *axes in zip("yx", *filter(None, (t.axes(units) for t in infos)), strict=False):
        sizes = [np.ptp(axis) for axis in axes]
        if sizes and _ratio(min(sizes), max(sizes)) > _SAME:
            yield (
                f"The {domain} trajectories have different extents, from {min(sizes):g} to "
                f"{max(sizes):g} in {name}. Check their units, or import them with "
                f"`grid='{domain}'`."
            )
    if unrelated := [name for name, each in found.items() if _is_unresolved(each.fields)]:
        yield (
            f"In {domain}, the frames of {listing(unrelated, 5)} are not time-resolved: each is "
            "almost unrelated to the one before. No forecast can then beat the mean field. Record "
            "at a higher rate, and check that the frames are in order."
        )
    motions = {f"{domain}/{name}": each.motion for name, each in found.items() if each.motion}
    if mirrored := [name for name, motion in motions.items() if motion.is_mirrored]:
        yield mirrored_message(listing(mirrored, 5))
    if others := [name for name, motion in motions.items() if motion.has_other_units]:
        yield units_message(listing(others, 5), motions[others[0]].speed)


def _values(domain: str, infos: list[Trajectory], found: Mapping[str, Found]) -> Iterator[str]:
    masked = [
        f"{name} ({s.zeros / s.size:.1%})"
        for name, s in ((name, each.fields[infos[0].fields[0]]) for name, each in found.items())
        if s.zeros > _ZEROS[domain] * s.size and s.low != s.high
    ]
    if masked:
        yield (
            f"In {domain}, the velocity is exactly zero in part of {listing(masked, 5)}. If the "
            "zeros are a mask, such as a shadow, import with `invalid='speed=0'`."
        )
    for field, total in by_field(found).items():
        each = {name: t.fields[field] for name, t in found.items()}
        usual = sorted(summary.rms for summary in each.values())[(len(each) - 1) // 2]
        outliers = [name for name, s in each.items() if _ratio(s.rms, usual) > _TRAJECTORY_SCALE]
        if off := [f"{name} ({each[name].rms:.3g})" for name in outliers]:
            yield (
                f"In {domain}, {field} is far off the usual scale, an RMS of {usual:.3g}, in "
                f"{listing(off, 5)}. Check the units. Import again with `scale` and `replace=True`."
            )
        for value, count in total.markers.most_common(2):
            names = listing((name for name, s in each.items() if value in s.markers), 5)
            yield (
                f"In {domain}, {field} is exactly {value:g} at {count} points of {names}. That "
                f"is a spike, or a marker for missing data: import with "
                f"`invalid='{field}={value:g}'`, with the value as it is before any `scale`."
            )
        if spiky := [f"{name} ({s.spikes})" for name, s in each.items() if s.spikes]:
            low, high = np.array([-0.02, 1.02]) * np.ptp(total.usual) + min(total.usual)
            yield (
                f"In {domain}, {field} has spikes in {listing(spiky, 5)}. They dominate a squared "
                f"error: import with `invalid='{field}<{low:.4g},{field}>{high:.4g}'`, with the "
                "limits as they are before any `scale`."
            )
        frames = {t.name: t.frames for t in infos}
        still = [n for n, s in each.items() if s.low == s.high or (frames[n] > 1 and not s.changes)]
        if still:
            yield f"In {domain}, {field} is constant in {listing(still, 5)}. Omit it with `fields`."


def _leaks(domain: str, windows: Mapping[str, Windows]) -> Iterator[str]:
    covered = {split: w.covered() for split, w in windows.items()}
    for (first, a), (second, b) in itertools.combinations(covered.items(), 2):
        if shared := sum(len(np.intersect1d(a[name], b[name])) for name in a.keys() & b.keys()):
            yield (
                f"In {domain}, {shared} of the {sum(map(len, b.values()))} frames of {second} are "
                f"shared with {first}. For splits that do not leak, train with "
                "config.data.splits=clean."
            )
