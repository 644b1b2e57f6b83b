"""Means and standard deviations of the training windows, before any augmentation."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float
from scipy import ndimage

from simreal_jax.data.outliers import at_rest
from simreal_jax.errors import UserError

if TYPE_CHECKING:  # it needs TensorStore, which is slow to import
    from simreal_jax.data.dataset import Dataset

_BLOCK_FRAMES = 64
_WINDOWS_FOR_ZEROS = 16


@dataclass(frozen=True)
class Scale:
    """The typical values of one field or parameter. Standardised, it is (value − mean) / std."""

    name: str
    mean: float
    std: float
    low: float = -math.inf
    high: float = math.inf
    fluctuation: float = 0.0  # the RMS deviation from the mean field, if it was measured
    change: float = 0.0  # the RMS change that a model has to predict, if it was measured

    @property
    def rms(self) -> float:
        """The root mean square."""
        return math.hypot(self.mean, self.std)


@dataclass(frozen=True)
class DomainStatistics:
    """One domain's own scales, without its spurious vectors. The velocities share their sizes."""

    name: str
    grid: tuple[int, int]
    fields: tuple[Scale, ...]
    mirrors: tuple[str, ...]  # the axes, "y" or "x", along which the flow may be mirrored
    averaging: float = 0.0  # the variance of the sensor's window, in points², if it was estimated
    reversed: bool = True  # whether training may play a window backwards
    kind: str = "planar series"  # of the recordings whose pressure it corrects; see `piv/chain.py`


@dataclass(frozen=True)
class Statistics:
    """The scale of each field, in the order of the decoder's slots, and of each parameter."""

    fields: tuple[Scale, ...]
    parameters: tuple[Scale, ...] = ()
    domains: tuple[DomainStatistics, ...] = ()  # only if the task measures each domain
    origins: tuple[tuple[str, float], ...] = ()  # by field, what augmentation takes for zero

    @property
    def names(self) -> tuple[str, ...]:
        """The fields, in the order of their slots."""
        return tuple(scale.name for scale in self.fields)

    def of(self, domain: str) -> DomainStatistics | None:
        """Those of this domain. A run that had only the other domain uses that one's."""
        return max(self.domains, key=lambda known: known.name == domain, default=None)

    def own_scales(self, domain: str) -> tuple[Scale, ...]:
        """Each field's scale in this domain. A field that it lacks gets the other domain's."""
        found = {
            s.name: Scale(s.name, s.mean, s.std, fluctuation=s.std, change=s.std)
            for s in self.fields
        }
        for known in sorted(self.domains, key=lambda known: known.name == domain):
            found |= {s.name: s for s in known.fields}
        return tuple(found.values())


class Moments:
    """One field's weighted mean and variance at each point of the grid, leaving out NaN."""

    def __init__(self, grid: tuple[int, ...]) -> None:
        self.count, self.mean, self.squares = np.zeros((3, *grid))
        self.low, self.high = np.inf, -np.inf

    def add(
        self, frames: Float[np.ndarray, "time *grid"], weights: Float[np.ndarray, " time"]
    ) -> None:
        """Counts each frame as many times as its weight says."""
        valid = ~np.isnan(frames)
        values = np.where(valid, frames, 0).astype(np.float64)
        count = np.tensordot(weights, valid, 1)
        mean = np.tensordot(weights, values, 1) / np.maximum(count, 1)
        shift, share = mean - self.mean, count / np.maximum(self.count + count, 1)
        self.squares += np.tensordot(weights, valid * (values - mean) ** 2, 1)
        self.squares += shift**2 * self.count * share
        self.mean += shift * share
        self.count += count
        counted = frames[weights > 0]
        self.low = np.fmin.reduce(counted, None, initial=self.low)
        self.high = np.fmax.reduce(counted, None, initial=self.high)

    def scale(self, name: str) -> Scale:
        """The mean and deviation over all points. A constant field gets a deviation of 1."""
        if not self.count.any():
            raise UserError(
                f"Field {name} has no valid value in the training windows. Import the data "
                "without it (`fields`), or hold out other trajectories."
            )
        mean = np.average(self.mean, weights=self.count)
        squares = self.squares.sum() + (self.count * (self.mean - mean) ** 2).sum()
        std = np.sqrt(squares / self.count.sum())
        std = std if std > 1e-10 * abs(mean) else 1.0
        return Scale(name, float(mean), float(std), float(self.low), float(self.high))

    def mean_field(self, name: str) -> Float[np.ndarray, "y x"]:
        """The mean at each point. A point that was never valid gets the overall mean."""
        return np.where(self.count > 0, self.mean, self.scale(name).mean).astype(np.float32)


def training_moments(dataset: "Dataset", domain: str) -> dict[str, Moments]:
    """The moments of each field. A frame counts once for each training input that contains it."""
    store, grid = dataset.store, dataset.grid(domain)
    moments = {field: Moments(grid) for field in dataset.fields[domain]}
    for name, uses in _uses(dataset, domain):
        for start in range(0, len(uses), _BLOCK_FRAMES):
            if (weights := uses[start : start + _BLOCK_FRAMES]).any():
                frames = store.read(domain, name, start, start + len(weights))
                for field, each in moments.items():
                    each.add(frames[field], weights)
    return moments


def has_zeros(dataset: "Dataset", domain: str) -> bool:
    """Whether some training inputs have a valid patch that is exactly at rest, such as a body."""
    windows = dataset.windows[domain]["train"].thinned(_WINDOWS_FOR_ZEROS)
    starts = (windows[i] for i in range(len(windows)))
    inputs = (dataset.store.read(domain, name, t, t + windows.frames) for name, t in starts)
    return any(ndimage.binary_erosion(at_rest(x), np.ones((1, 2, 2))).any() for x in inputs)


def compute_statistics(
    dataset: "Dataset", moments: Mapping[str, Mapping[str, Moments]]
) -> Statistics:
    """The scales come from the simulation, or from the experiment for fields that only it has.

    `moments` has each domain's `training_moments`.
    """
    scales: dict[str, Scale] = {}
    for by_field in moments.values():
        scales = {field: each.scale(field) for field, each in by_field.items()} | scales
    return Statistics(
        tuple(scales[field] for field in dataset.all_fields),
        tuple(_parameter_scale(dataset, name) for name in dataset.parameters),
    )


def _parameter_scale(dataset: "Dataset", parameter: str) -> Scale:
    """The scale over the simulations, or over both domains if no simulation varies the value."""
    moments, seen = Moments((1,)), set()
    for domain in dataset.fields:
        for name, uses in _uses(dataset, domain):
            seen.add(value := dataset.store.info(domain, name).parameters[parameter])
            moments.add(np.array([[value]]), uses.sum(keepdims=True))
        if len(seen) > 1:
            break
    return moments.scale(parameter)


def _uses(dataset: "Dataset", domain: str) -> Iterator[tuple[str, np.ndarray]]:
    """Each training trajectory, with how many windows have each of its frames as an input."""
    windows = dataset.windows[domain]["train"]
    for i, name in enumerate(windows.names):
        starts = np.bincount(windows.start[windows.trajectory == i])
        yield name, np.convolve(starts, np.ones(windows.frames))
