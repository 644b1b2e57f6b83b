"""Reads a whole store, to find the range of each field and faults that would spoil a study."""

import collections
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from tqdm import tqdm

from simreal_jax.data.splits import Windows
from simreal_jax.data.store import Store
from simreal_jax.errors import listing

_BLOCK_VALUES = 2**22
_DOMAIN_SCALE = 3  # the largest accepted ratio of the two domains' RMS values
_TRAJECTORY_SCALE = 5  # the same for a trajectory's RMS and its domain's median
_SAME = 1.05  # the same for two time steps, or two widths of the field of view
_PACE = 3  # the same for the two domains' `Summary.pace`
_SPIKE = 4  # how many widths of the central 90% a spike lies outside it


@dataclass
class Summary:
    """Sums over one field's valid values."""

    size: int = 0
    valid: int = 0
    low: float = np.inf
    high: float = -np.inf
    squares: float = 0.0
    changes: float = 0.0  # squared, from each frame to the next
    variation: float = 0.0  # squared, about each point's mean in time
    spikes: int = 0

    def __add__(self, other: "Summary") -> "Summary":
        total = Summary(*(value + getattr(other, name) for name, value in vars(self).items()))
        total.low, total.high = min(self.low, other.low), max(self.high, other.high)
        return total

    @property
    def rms(self) -> float:
        """The root mean square."""
        return (self.squares / max(self.valid, 1)) ** 0.5

    @property
    def pace(self) -> float:
        """The RMS change in one frame, divided by the RMS fluctuation in time."""
        return (self.changes / self.variation) ** 0.5 if self.variation else 0.0


# By domain, trajectory and field.
Survey = Mapping[str, Mapping[str, Mapping[str, Summary]]]


def survey(store: Store) -> Survey:
    """Summarises every field. This reads every frame, and so also verifies every checksum."""
    result: dict[str, dict[str, dict[str, Summary]]] = {domain: {} for domain in store.domains}
    every = [(domain, name) for domain in store.domains for name in store.names(domain)]
    for domain, name in tqdm(every, "Reading", unit="trajectory", leave=False, disable=None):
        info = store.info(domain, name)
        block = max(8, _BLOCK_VALUES // (info.grid[0] * info.grid[1]))
        result[domain][name] = fields = {field: Summary() for field in info.fields}
        for start in range(0, info.frames, block):
            for field, values in store.read(domain, name, start, start + block).items():
                fields[field] += _summarise(values.astype(np.float64))
    return result


def _summarise(block: np.ndarray) -> Summary:
    is_valid = ~np.isnan(block)
    if not (values := block[is_valid]).size:
        return Summary(block.size)
    mean = np.nansum(block, axis=0) / np.maximum(is_valid.sum(0), 1)
    low, high = np.percentile(values[:: 1 + values.size // 100_000], [5, 95])
    t, y, x = np.nonzero(np.abs(block - (low + high) / 2) > (_SPIKE + 0.5) * (high - low))
    # Unlike the core of a vortex or a flame, a spike is far from its neighbours too.
    padded = np.pad(block, ((0, 0), (0, 0), (1, 1)), constant_values=np.nan)
    excess = np.abs(block[t, y, x] - (low + high) / 2) / 2
    near = [np.abs(padded[t, y, x + side] - block[t, y, x]) < excess for side in (0, 2)]
    return Summary(
        size=block.size,
        valid=values.size,
        low=values.min(),
        high=values.max(),
        squares=values @ values,
        changes=np.nansum(np.diff(block, axis=0) ** 2),
        variation=np.nansum((block - mean) ** 2),
        spikes=int((~np.any(near, axis=0)).sum()),
    )


def by_field(trajectories: Mapping[str, Mapping[str, Summary]]) -> dict[str, Summary]:
    """A domain's summaries, added over its trajectories."""
    fields = next(iter(trajectories.values()))
    return {f: sum((t[f] for t in trajectories.values()), Summary()) for f in fields}


def problems(
    store: Store, found: Survey, windows: Mapping[str, Mapping[str, Windows]]
) -> Iterator[str]:
    """A message for each problem in the data, with advice on how to fix it."""
    if len(found) == 2:
        yield from _between_domains(store, by_field(found["sim"]), by_field(found["exp"]))
    twins = collections.defaultdict(list)
    for domain, trajectories in found.items():
        yield from _within_domain(store, domain, trajectories)
        yield from _leaks(domain, windows.get(domain, {}))
        for name in trajectories:
            twins[store.info(domain, name).sha256].append(f"{domain}/{name}")
    for names in twins.values():
        if len(names) > 1:
            yield f"{listing(names)} are duplicates. Delete all but one of their folders."


def _ratio(a: float, b: float) -> float:
    return max(a, b) / min(a, b) if a and b else 1.0


def _between_domains(
    store: Store, sim: dict[str, Summary], exp: dict[str, Summary]
) -> Iterator[str]:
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
    advice = "If they are the same flow, match them by importing with `time_stride`."
    steps = [store.info(domain, store.names(domain)[0]).dt for domain in ("sim", "exp")]
    paces = [side[shared[0]].pace for side in (sim, exp)]
    if _ratio(steps[0] or 0, steps[1] or 0) > _SAME:
        yield (
            f"The domains are on different clocks: the time step is {steps[0]:g} in sim and "
            f"{steps[1]:g} in exp. {advice}"
        )
    elif _ratio(*paces) > _PACE:
        yield (
            f"The domains may be on different clocks: in one frame {shared[0]} changes by "
            f"{paces[0]:.0%} of its variation in sim and {paces[1]:.0%} in exp. Noise can also "
            f"do this. {advice}"
        )


def _within_domain(
    store: Store, domain: str, found: Mapping[str, Mapping[str, Summary]]
) -> Iterator[str]:
    infos = {name: store.info(domain, name) for name in found}
    steps = [t.dt for t in infos.values() if t.dt]
    if steps and _ratio(min(steps), max(steps)) > _SAME:
        yield (
            f"The {domain} trajectories are on different clocks, with time steps from "
            f"{min(steps):g} to {max(steps):g}. Match them by importing with `time_stride`."
        )
    sizes = [max(t.x) - min(t.x) for t in infos.values() if t.x]
    if sizes and _ratio(min(sizes), max(sizes)) > _SAME:
        yield (
            f"The {domain} trajectories span from {min(sizes):g} to {max(sizes):g} in x. Check "
            f"their units, or import them with `grid='{domain}'`."
        )
    for field in next(iter(found.values())):
        each = {name: fields[field] for name, fields in found.items()}
        usual = sorted(summary.rms for summary in each.values())[(len(each) - 1) // 2]
        outliers = [name for name, s in each.items() if _ratio(s.rms, usual) > _TRAJECTORY_SCALE]
        if off := [f"{name} ({each[name].rms:.3g})" for name in outliers]:
            yield (
                f"In {domain}, {field} is far off the usual scale, an RMS of {usual:.3g}, in "
                f"{listing(off, 5)}. Check the units. Import again with `scale` and `replace=True`."
            )
        if spiky := [f"{name} ({s.spikes})" for name, s in each.items() if s.spikes]:
            yield (
                f"In {domain}, {field} has spikes in {listing(spiky, 5)}. They dominate a squared "
                f"error: import again with `invalid='{field}>HIGH,{field}<LOW'`, in the files' "
                "own units."
            )
        still = [
            n for n, s in each.items() if s.low == s.high or (not s.changes and infos[n].frames > 1)
        ]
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
