"""Reading a store to sum up each field, with the signs of faults that `problems.py` reports."""

import collections
import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from tqdm import tqdm

from simreal_jax.data import outliers
from simreal_jax.data.outliers import Block
from simreal_jax.data.store import Store
from simreal_jax.piv.kinematics import Kinematics, kinematics

_BLOCK_VALUES = 2**21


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
    usual: tuple[float, ...] = ()  # the range without the spikes, for each block of frames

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
            zeros = int(outliers.at_rest(block)[:, 1:-1, 1:-1].sum())
            for field, values in block.items():
                found.fields[field] += _summarise(values, zeros)
            found.motion = found.motion or kinematics(block, info)
    return result


def by_field(trajectories: Mapping[str, Found]) -> dict[str, Summary]:
    """A domain's summaries, added over its trajectories."""
    fields = next(iter(trajectories.values())).fields
    return {f: sum((t.fields[f] for t in trajectories.values()), Summary()) for f in fields}


def _summarise(block: Block, zeros: int) -> Summary:
    """Also writes NaN over the markers and spikes of `block`, so that no later check sees them."""
    if not (values := block[~np.isnan(block)]).size:
        return Summary(block.size)
    summary = Summary(block.size, values.size, float(values.min()), float(values.max()))
    for marker in outliers.markers(block):
        summary.markers[marker], block[block == marker] = int((block == marker).sum()), np.nan
    summary.squares = float(np.nansum(np.square(block, dtype=float)))
    block[spikes := outliers.spikes(block)] = np.nan
    summary.zeros, summary.spikes = zeros, int(spikes.sum())
    summary.usual = float(np.nanmin(block)), float(np.nanmax(block))
    wide = block.astype(float)
    mean = np.nansum(wide, axis=0) / np.maximum((~np.isnan(block)).sum(0), 1)
    summary.changes = float(np.nansum(np.diff(wide, axis=0) ** 2))
    summary.variation = float(np.nansum((wide - mean) ** 2))
    return summary
