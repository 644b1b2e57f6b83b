"""A few numbers that describe a window, by which we tell whether an input is like the data."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from simreal_jax.data.dataset import Dataset
from simreal_jax.data.mean_fields import mean_fields
from simreal_jax.data.outliers import at_rest
from simreal_jax.data.recording import Frames
from simreal_jax.data.statistics import Moments
from simreal_jax.tasks.forecast.error_features import Block
from simreal_jax.tasks.forecast.error_models import Usual, UsualField

_MOST_WINDOWS = {"train": 48, "val": 16}
_FOR_VARIANCE = {"train": 12}
_SPIKES = 0.5  # the percentage of values that is cut at each end


class Traits(NamedTuple):
    """One field in one window, in its own unit. A trait that cannot be measured is NaN."""

    size: float  # the root mean square
    mean: float
    distance: float  # the RMS distance from the mean field
    change: float  # from one frame to the next, without the noise
    along_y: float  # the same from one row to the next
    along_x: float
    noise: float
    gaps: float  # the share of invalid values, at the points that have a valid one
    at_rest: float  # the share of vectors that are exactly zero


def traits(window: Frames, name: str, usual: UsualField | None) -> Traits:
    """With the maps of `usual`, they are corrected for the part of the view that gaps hide."""
    if not (valid := np.isfinite(x := window[name])).any():
        return Traits(*[np.nan] * len(Traits._fields))
    x = x.clip(*np.percentile(x[valid], [_SPIKES, 100 - _SPIKES])).astype(float)
    size, mean, distance, change = _rms(x), x[valid].mean(), np.nan, _step(x, 0)
    if usual and usual.mean.shape == x.shape[1:]:

        def whole_over_seen(square: np.ndarray) -> float:
            seen = np.average(square, weights=valid.sum(0))
            return float(np.sqrt(square.mean() / seen)) if seen else 1.0

        size *= whole_over_seen(usual.mean.astype(float) ** 2 + usual.variance)
        mean += usual.mean.mean() - np.average(usual.mean, weights=valid.sum(0))
        distance = _rms(x - usual.mean) * whole_over_seen(usual.variance)
        change *= whole_over_seen(usual.variance)
    gaps, zeros = 1 - valid[:, valid.any(0)].mean(), at_rest(window).mean()
    return Traits(size, mean, distance, change, _step(x, 1), _step(x, 2), _noise(x), gaps, zeros)


def usual_inputs(dataset: Dataset, domain: str) -> Usual:
    """The traits of evenly spread training and validation windows."""
    means = mean_fields(dataset, domain)
    moments = {name: Moments(mean.shape) for name, mean in means.items()}
    for _, window in _inputs(dataset, domain, _FOR_VARIANCE):
        for name, each in moments.items():
            each.add(window[name], np.ones(len(window[name])))
    fields = {
        name: UsualField(means[name], m.squares / np.maximum(m.count, 1), np.zeros(0))
        for name, m in moments.items()
    }
    names, rows = [], []
    for trajectory, window in _inputs(dataset, domain, _MOST_WINDOWS):
        names.append(trajectory)
        rows.append([traits(window, name, usual) for name, usual in fields.items()])
    tables = zip(fields.items(), np.swapaxes(rows, 0, 1), strict=True)
    given = [dataset.store.info(domain, n).parameters for n in dataset.contents[domain]]
    values = {key: [each[key] for each in given] for key in dataset.parameters}
    return Usual(
        trajectories=tuple(map(names.index, names)),
        parameters={key: (min(each), max(each)) for key, each in values.items()},
        fields={name: dataclasses.replace(usual, traits=table) for (name, usual), table in tables},
    )


def _inputs(dataset: Dataset, domain: str, most: dict[str, int]) -> Iterator[tuple[str, Frames]]:
    for split, count in most.items():
        windows = dataset.windows[domain][split].thinned(count)
        for name, start in map(windows.__getitem__, range(len(windows))):
            yield name, dataset.store.read(domain, name, start, start + windows.frames)


def _rms(x: np.ndarray) -> float:
    finite = x[np.isfinite(x)]
    return float(np.sqrt(np.mean(finite**2))) if finite.size else np.nan


def _step(x: Block, axis: int) -> float:
    """The RMS difference between neighbours along an axis, without the noise.

    Over two steps, the squared difference of a smooth signal grows fourfold. That of noise stays.
    """
    x = np.moveaxis(x, axis, 0)
    one, two = x[1:-1] - x[:-2], x[2:] - x[:-2]
    both = np.isfinite(one + two)
    other = (x[2:] - x[1:-1])[both]
    excess = _rms(two[both]) ** 2 - (_rms(one[both]) ** 2 + _rms(other) ** 2) / 2
    return float(np.sqrt(np.maximum(excess, 0) / 3))


def _noise(x: Block) -> float:
    """The deviation of white noise. A second difference along every axis leaves little else."""
    for axis in range(3):
        x = np.diff(x, 2, axis) / np.sqrt(6)
    finite = np.abs(x[np.isfinite(x)])
    return 1.4826 * float(np.median(finite)) if finite.size else np.nan
