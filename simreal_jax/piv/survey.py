"""Reading a store to sum up each field, with the signs of faults that the checks look for."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from simreal_jax.data.outliers import Block
from simreal_jax.data.store import Store
from simreal_jax.piv.checks import Verdict, check_frames, frames_to_check
from simreal_jax.waiting import progress

SAMPLE_VALUES = 2**27  # of a larger store, a run surveys a sample of this size
_BLOCK_VALUES = 2**21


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
        """The RMS change in one frame, divided by the RMS fluctuation. It is √2 for noise."""
        return (self.changes / self.variation) ** 0.5 if self.variation else 0.0


@dataclass
class Found:
    """What the survey finds in one trajectory."""

    fields: dict[str, Summary]
    verdict: Verdict  # of its first frames


Survey = Mapping[str, Mapping[str, Found]]  # by domain and trajectory


def survey(store: Store, most_values: float = np.inf) -> Survey:
    """Reads every frame, which verifies every checksum, or else evenly spread blocks of them."""
    result: dict[str, dict[str, Found]] = {domain: {} for domain in store.domains}
    every = [(d, store.info(d, name)) for d in store.domains for name in store.names(d)]
    size = sum(len(t.fields) * t.frames * t.grid[0] * t.grid[1] for _, t in every)
    skip = max(1, int(np.ceil(size / most_values)))
    with progress(doing="Checking", total=sum(t.frames for _, t in every), unit="frame") as bar:
        for domain, info in every:
            length = max(8, _BLOCK_VALUES // (info.grid[0] * info.grid[1]) // skip)
            fields = {field: Summary() for field in info.fields}
            for start in range(0, info.frames, length * skip):
                block = store.read(domain, info.name, start, start + length)
                for field, values in block.items():
                    fields[field] += _summarise(values)
                bar.update(min(length * skip, info.frames - start))
            first = store.read(domain, info.name, 0, frames_to_check(info.grid))
            result[domain][info.name] = Found(fields, check_frames(first, info))
    return result


def by_field(trajectories: Mapping[str, Found]) -> dict[str, Summary]:
    """A domain's summaries, added over its trajectories."""
    fields = next(iter(trajectories.values())).fields
    return {f: sum((t.fields[f] for t in trajectories.values()), Summary()) for f in fields}


def _summarise(block: Block) -> Summary:
    if not (values := block[~np.isnan(block)]).size:
        return Summary(block.size)
    summary = Summary(block.size, values.size, float(values.min()), float(values.max()))
    summary.squares = float(np.nansum(np.square(block, dtype=float)))
    wide = block.astype(float)
    mean = np.nansum(wide, axis=0) / np.maximum((~np.isnan(block)).sum(0), 1)
    summary.changes = float(np.nansum(np.diff(wide, axis=0) ** 2))
    summary.variation = float(np.nansum((wide - mean) ** 2))
    return summary
