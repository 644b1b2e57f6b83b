"""Reading a store to sum up each field, with the signs of faults that `problems.py` reports."""

import collections
import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float
from tqdm import tqdm

from simreal_jax.data.kinematics import Kinematics, kinematics
from simreal_jax.data.recording import Frames
from simreal_jax.data.store import Store

Block = Float[np.ndarray, "time y x"]

_BLOCK_VALUES = 2**21
_SPIKE = 4  # how many widths of the central 90% a spike lies outside it
_MARKER = 10  # how many widths of the central 99% a marker lies outside it
_REPEATS = 3  # a value that comes less often is a spike, not a marker


@dataclass
class Summary:
    """Sums over one field's valid values. All but the first four leave out the markers."""

    size: int = 0
    valid: int = 0
    low: float = np.inf
    high: float = -np.inf
    squares: float = 0.0
    changes: float = 0.0  # squared, from each frame to the next
    variation: float = 0.0  # squared, about each point's mean in time
    spikes: int = 0
    zeros: int = 0  # where all components of the velocity are exactly zero, away from the edges
    markers: collections.Counter[float] = dataclasses.field(default_factory=collections.Counter)
    usual: tuple[float, ...] = ()  # limits that only spikes pass, two for each block of frames

    def __add__(self, other: "Summary") -> "Summary":
        total = Summary(*(value + getattr(other, name) for name, value in vars(self).items()))
        total.low, total.high = min(self.low, other.low), max(self.high, other.high)
        return total

    @property
    def rms(self) -> float:
        """The root mean square."""
        return (self.squares / max(self.valid - self.markers.total(), 1)) ** 0.5

    @property
    def pace(self) -> float:
        """The RMS change in one frame, divided by the RMS fluctuation. It is √2 for noise."""
        return (self.changes / self.variation) ** 0.5 if self.variation else 0.0


@dataclass
class Found:
    """What the survey finds in one trajectory."""

    fields: dict[str, Summary]
    motion: Kinematics | None = None


Survey = Mapping[str, Mapping[str, Found]]  # by domain and trajectory


def survey(store: Store, most_values: float = np.inf) -> Survey:
    """Reads every frame, which verifies every checksum, or else evenly spread blocks of them."""
    result: dict[str, dict[str, Found]] = {domain: {} for domain in store.domains}
    every = [(d, store.info(d, name)) for d in store.domains for name in store.names(d)]
    size = sum(len(t.fields) * t.frames * t.grid[0] * t.grid[1] for _, t in every)
    skip = max(1, int(np.ceil(size / most_values)))
    for domain, info in tqdm(every, "Checking", unit="trajectory", leave=False, disable=None):
        length = max(8, _BLOCK_VALUES // (info.grid[0] * info.grid[1]) // skip)
        result[domain][info.name] = found = Found({field: Summary() for field in info.fields})
        for start in range(0, info.frames, length * skip):
            block = store.read(domain, info.name, start, start + length)
            still = _at_rest(block)
            for field, values in block.items():
                found.fields[field] += _summarise(
                    values, still if field in ("u", "v", "w") else None
                )
            found.motion = found.motion or kinematics(block, info)
    return result


def by_field(trajectories: Mapping[str, Found]) -> dict[str, Summary]:
    """A domain's summaries, added over its trajectories."""
    fields = next(iter(trajectories.values())).fields
    return {f: sum((t.fields[f] for t in trajectories.values()), Summary()) for f in fields}


def _at_rest(block: Frames) -> Bool[np.ndarray, "..."]:
    return np.all([values == 0 for name, values in block.items() if name in ("u", "v", "w")], 0)


def _summarise(block: Block, at_rest: Bool[np.ndarray, "time y x"] | None) -> Summary:
    """Also writes NaN over the markers and spikes of `block`, so that no later check sees them."""
    if not (values := block[~np.isnan(block)]).size:
        return Summary(block.size)
    summary = Summary(block.size, values.size, float(values.min()), float(values.max()))
    summary.zeros = 0 if at_rest is None else int(at_rest[:, 1:-1, 1:-1].sum())
    for extreme in (summary.low, summary.high):
        others = _sample(values[(values != summary.low) & (values != summary.high)])
        if extreme and others.size and (count := int((values == extreme).sum())) >= _REPEATS:
            low, high = np.percentile(others, [0.5, 99.5])
            if high > low and max(low - extreme, extreme - high) > _MARKER * (high - low):
                summary.markers[extreme], block[block == extreme] = count, np.nan
    wide, valid = block.astype(float), ~np.isnan(block)
    mean = np.nansum(wide, axis=0) / np.maximum(valid.sum(0), 1)
    summary.squares = float(np.nansum(wide**2))
    low, high = np.percentile(_sample(wide[valid]), [5, 95])
    if high > low:
        spikes = _spikes(np.abs(wide - (low + high) / 2), (_SPIKE + 0.5) * (high - low))
        summary.spikes, block[spikes], wide[spikes] = int(spikes.sum()), np.nan, np.nan
        summary.usual = low - _SPIKE * (high - low), high + _SPIKE * (high - low)
    summary.changes = float(np.nansum(np.diff(wide, axis=0) ** 2))
    summary.variation = float(np.nansum((wide - mean) ** 2))
    return summary


def _sample(values: np.ndarray) -> np.ndarray:
    return values[:: 1 + 2 * (values.size // 200_000)]


def _spikes(distance: Block, limit: float) -> Bool[np.ndarray, "time y x"]:
    """Far values that rise sharply in space or time. A vortex's core or a flame does neither."""
    spikes = distance > limit
    t, y, x = np.array(np.nonzero(spikes)) + 1
    wide = np.pad(distance, 1, constant_values=np.nan)
    beside = np.fmin.reduce([wide[t, y + i, x + j] for i, j in ((0, 1), (1, 0), (0, -1), (-1, 0))])
    before_and_after = np.fmax(wide[t - 1, y, x], wide[t + 1, y, x])
    spikes[t - 1, y - 1, x - 1] = np.fmin(beside, before_and_after) < wide[t, y, x] / 4
    return spikes
