"""What would spoil training on a store or its scores. `train` refuses it, and `inspect` says so."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from simreal_jax.data.conditions import Conditions, declared_units, spacing, time_step
from simreal_jax.data.leaks import leaks, parts_of
from simreal_jax.data.splits import Windows
from simreal_jax.data.store import Store, Trajectory
from simreal_jax.data.units import with_partners
from simreal_jax.errors import listing
from simreal_jax.piv import sizes
from simreal_jax.piv.checks import AS_GIVEN
from simreal_jax.piv.sizes import Size, ratio
from simreal_jax.piv.survey import Found, Survey

Splits = Mapping[str, Mapping[str, Windows]]  # by domain, then split

SAME = 1.05  # the largest accepted ratio of two time steps, or of two spacings
_SAME_PACE = 1.4  # the same for time steps that are measured
_UNITS = (
    "Import again with `replace=True`, and state the units with `units` or convert with `scale`."
)


def refusals(store: Store, found: Survey, windows: Splits) -> Iterator[str]:
    """A message for each fault that a user may still accept. A benchmark stays as it is."""
    if store.is_published:
        return
    every = sizes_of(store, found)
    for domain, each in every.items():
        infos = [store.info(domain, name) for name in found[domain]]
        if unlike := sizes.unlike_within(each):
            yield f"The {domain} trajectories are in different units: {unlike}. {_UNITS}"
        if mixed := mixed_time_steps(domain, infos, [size.speed for size in each]):
            yield mixed
        else:
            yield from _mixed_paces(domain, found[domain], [size.speed for size in each])
        yield from _mixed_spacings(domain, infos)
        yield from _shared_frames(store, domain, windows.get(domain, {}))
    if len(every) == 2 and (unlike := sizes.unlike_between(every["sim"], every["exp"])):
        yield (
            f"The domains are on different scales: {unlike}. {_UNITS} If the simulation has no "
            "dimensions, match it with `simreal calibrate`."
        )
    yield from _mixed_readings(found)
    yield from empty_splits(store, windows, ["val"])


def unlike_a_run(
    store: Store, found: Survey, run: object, trained: Mapping[str, Conditions]
) -> Iterator[str]:
    """A message if the store is not in the units in which a run has learned."""
    theirs = [
        Size(f"the {domain} data of {run}", {f: r.rms for f, r in c.ranges.items()}, c.units)
        for domain, c in trained.items()
    ]
    for ours in sizes_of(store, found).values():
        alike = [size for size in theirs if size.rms.keys() & ours[0].rms.keys()]
        reasons = [sizes.unlike_between(ours, [size]) for size in alike]
        if reasons and all(reasons):  # it is enough to match one of the run's domains
            unlike = min(reasons)
            yield f"The store {store.path.name} is not in the units of {run}: {unlike}. {_UNITS}"


def empty_splits(store: Store, windows: Splits, among: Collection[str]) -> Iterator[str]:
    """A message for each split without a valid target. It stops reading at the first valid one."""

    def has_target(domain: str, split: Windows, index: int) -> bool:
        name, start = split[index]
        target = store.read(domain, name, start + split.framing.lead, start + split.framing.span)
        return any(np.isfinite(values).any() for values in target.values())

    for domain, splits in windows.items():
        for name, split in splits.items():
            if name in among and not any(has_target(domain, split, i) for i in range(len(split))):
                yield (
                    f"The {name} split of {domain} has no valid target value, in "
                    f"{listing(split.names, 4)}. Import the data without its invalid frames, or "
                    "hold out other trajectories with config.data.val and config.data.test."
                )


def mixed_time_steps(domain: str, infos: Sequence[Trajectory], speeds: Sequence[float] = ()) -> str:
    """A message if the time steps differ, unless they make up for different `speeds`.

    A lab often records a faster flow at a higher rate, so that it moves as far in each frame.
    """
    units = declared_units(infos)
    steps = [time_step(t.dt, t.units, units) for t in infos]
    known = sorted((dt, t.name) for dt, t in zip(steps, infos, strict=True) if dt)
    if not known or (apart := known[-1][0] / known[0][0]) <= SAME:
        return ""
    moves = [dt * speed for dt, speed in zip(steps, speeds, strict=False) if dt]
    if moves and 0 < max(moves) < min(moves) * apart**0.5:
        return ""
    return (
        f"The {domain} trajectories are on different clocks, with time steps from {known[0][0]:g} "
        f"to {known[-1][0]:g} ({known[0][1]} and {known[-1][1]}), which a model cannot tell apart. "
        "Import again with `replace=True`, and match them with `time_stride` or correct `dt`."
    )


def sizes_of(store: Store, found: Survey) -> dict[str, list[Size]]:
    """The size of each trajectory, by domain."""
    return {
        domain: [
            Size(
                f"{domain}/{name}",
                {field: summary.rms for field, summary in each.fields.items()},
                store.info(domain, name).units,
            )
            for name, each in trajectories.items()
        ]
        for domain, trajectories in found.items()
    }


def _mixed_readings(found: Survey) -> Iterator[str]:
    """A model learns any one reading of the components, but not two."""
    named = {f"{d}/{name}": each.verdict for d in found for name, each in found[d].items()}
    if len({verdict.reading for verdict in named.values()} - {""}) > 1:
        name = next(name for name, each in named.items() if each.reading not in ("", AS_GIVEN))
        alike = [other for other, each in named.items() if each.reading == named[name].reading]
        yield (
            f"The velocity of {listing(alike, 5)} does not mean the same as that of the other "
            f"trajectories, so import it again with `replace=True`. {named[name].finding}"
        )


def _mixed_paces(domain: str, found: Mapping[str, Found], speeds: Sequence[float]) -> Iterator[str]:
    """Mixed time steps that the files do not state, and that the motion of planar flows shows."""
    known = sorted(
        (each.verdict.pace, speed, name)
        for (name, each), speed in zip(found.items(), speeds, strict=True)
        if each.verdict.pace and each.verdict.is_planar
    )
    if known:
        (short, slow, first), (long, fast, second) = known[0], known[-1]
        if min(long / short, ratio(long * fast, short * slow)) > _SAME_PACE:
            yield (
                f"The {domain} trajectories are on different clocks: at the same speed, the eddies "
                f"of {second} move {long / short:.2g} times as far in a frame as those of {first}. "
                "Import again with `replace=True`, and match them with `time_stride` or `scale`."
            )


def _mixed_spacings(domain: str, infos: Sequence[Trajectory]) -> Iterator[str]:
    units = with_partners(declared_units(infos))
    found = {t.name: s for t in infos if (s := spacing(t.y, t.x, with_partners(t.units), units))}
    for axis, steps in zip("yx", zip(*found.values(), strict=True), strict=False):
        named = list(zip(steps, found, strict=True))
        (low, fine), (high, coarse) = min(named), max(named)
        if ratio(low, high) > SAME:
            yield (
                f"The {domain} trajectories have different spacings, from {low:g} to {high:g} in "
                f"{axis} ({fine} and {coarse}), which a model cannot tell apart. Import again with "
                f"`replace=True`, and state `units` or resample with `grid='{domain}'`."
            )
            return


def _shared_frames(store: Store, domain: str, splits: Mapping[str, Windows]) -> Iterator[str]:
    names = {name for windows in splits.values() for name in windows.names}
    if not names or (domain == "sim" and len(names) == 1):
        return
    parts = parts_of(store, domain, splits, sorted(store.info(domain, min(names)).fields))
    for first, second in itertools.combinations(parts, 2):
        if leak := next(leaks(parts[second], parts[first]), None):
            cure = (
                "Import it again without the repeated frames."
                if leak.held_out == leak.other
                else "Import each recording once: delete the folders of the duplicates, or hold "
                "out other trajectories with config.data.val and config.data.test."
            )
            yield (
                f"The {second} and {first} splits of {domain} hold the same frames, so the scores "
                f"would be too good: {leak}. {cure}"
            )
            return
