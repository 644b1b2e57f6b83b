"""Finding wrong vectors. Those in a cluster support each other, and so pass the median test."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import ndimage

from simreal_jax.data.outliers import Marks, Points, spurious, tolerance
from simreal_jax.piv.regions import IN_FRAME, Velocity

Sizes = Float[np.ndarray, "time y x"]

_LAGS = (1, 3)  # a cluster may last for as many frames as the longest
_LEVELS = (1, 2, 4, 8, 16)  # at which a cluster's outline is tried, in usual changes
_FEWEST = 3  # vectors in a cluster
_LOST = 0.5  # a frame with a larger share of wrong vectors is wrong as a whole
_STEEP = 3  # how many times steeper than the flow around it a cluster's edge is


class Outliers(NamedTuple):
    """The test for wrong vectors, alone or in clusters, with the sizes of one recording."""

    tolerance: Float[np.ndarray, " component"]  # of the median test
    changes: Float[np.ndarray, " lag"]  # see `_usual_changes`
    span: float  # the range of the velocity

    @classmethod
    def of(cls, velocity: Velocity) -> "Outliers":
        """Takes the sizes from some frames."""
        # Many spurious vectors make the first tolerance too large.
        velocity = np.where(spurious(velocity, tolerance(velocity)), np.nan, velocity)
        some_frames = velocity[:, :: 1 + velocity.size // 2**19]
        low, high = np.nanpercentile(some_frames, [2, 98], (1, 2, 3))
        span = float(np.hypot.reduce(high - low))
        return cls(tolerance(velocity), _usual_changes(velocity), span)

    def wrong(self, velocity: Velocity) -> Marks:
        """The wrong vectors of consecutive frames."""
        lone = spurious(velocity, self.tolerance)
        noise = float(np.hypot.reduce(self.tolerance))
        return lone | _clustered(velocity, lone, self.changes, noise, self.span)


def _usual_changes(velocity: Velocity) -> Float[np.ndarray, " lag"]:
    """For each lag, the change that a tenth of a typical frame's vectors exceed, or inf."""
    found = np.full(len(_LAGS), np.inf)
    for i, lag in enumerate(_LAGS):
        times = np.arange(velocity.shape[1] - lag)[:: 1 + velocity.shape[1] // 32]
        changes = _size(velocity[:, times + lag] - velocity[:, times])
        each = [np.percentile(x[known], 90) for x in changes if (known := np.isfinite(x)).any()]
        found[i] = np.median(each) if len(each) > 1 else np.inf
    return found


def _clustered(
    velocity: Velocity, lone: Marks, changes: Float[np.ndarray, " lag"], noise: float, span: float
) -> Marks:
    """The vectors in wrong clusters. `lone` marks those that the median test has found."""
    found = np.zeros(lone.shape, bool)
    # Only frames with several large errors can hold a rough region.
    limit = max(4 * noise, span / 4)
    t, y, x = np.nonzero(lone)
    errors = _size(velocity[:, t, y, x] - velocity[:, t, y - 1, x]) > limit
    suspects = np.bincount(t[errors], minlength=len(lone)) >= _FEWEST
    found[suspects] = _rough(velocity[:, suspects], lone[suspects], limit)
    trusted = np.where(lone, np.nan, velocity)
    for lag, change in zip(_LAGS, changes, strict=True):
        excess = _excess(velocity, trusted, lag)
        least = max(change, 2 * noise, span / 10)
        for level in np.multiply(_LEVELS, least):
            odd = (excess > level) & ~found
            frames = (odd & ~lone).sum((1, 2)) >= _FEWEST
            if not frames.any():
                break
            found[_steep(velocity, excess, odd, np.flatnonzero(frames))] = True
        # Pieces of a cluster may be cut off from it, and have no edge of their own.
        frames = found.any((1, 2))
        near = ndimage.maximum_filter(found[frames], (1, 7, 7))
        found[frames] |= near & ~(excess[frames] <= 2 * least) & (change < np.inf)
    found[(found | lone).sum((1, 2)) > _LOST * np.isfinite(velocity[0]).sum((1, 2))] = True
    return found & np.isfinite(velocity[0])


def _size(vectors: Velocity) -> Sizes:
    return np.sqrt(np.einsum("c...,c...->...", vectors, vectors))


def _excess(velocity: Velocity, trusted: Velocity, lag: int) -> Sizes:
    """How far each vector is outside the range of the trusted ones `lag` frames either side."""
    wide = np.pad(trusted, [(0, 0), (lag, lag), (0, 0), (0, 0)], constant_values=np.nan)
    before, after = wide[:, : -2 * lag], wide[:, 2 * lag :]
    return _size(velocity - velocity.clip(np.fmin(before, after), np.fmax(before, after)))


def _steep(velocity: Velocity, excess: Sizes, odd: Marks, frames: np.ndarray) -> Points:
    """The odd regions that end in a cliff, which is as high as they are odd. Eddies fade out."""
    labels, count = ndimage.label(odd[frames], IN_FRAME)
    frame, y, x = np.nonzero(odd[frames])
    t, own = frames[frame], labels[frame, y, x]
    rows, columns = odd.shape[1:]
    sums = np.zeros((4, count + 1))  # the step across the edge and the next one, and their numbers
    for dy, dx in ((0, 1), (0, -1), (1, 0), (-1, 0)):
        fits = (y + 2 * dy >= 0) & (y + 2 * dy < rows) & (x + 2 * dx >= 0) & (x + 2 * dx < columns)
        fits[fits] = ~odd[t[fits], y[fits] + dy, x[fits] + dx]
        line = [(t[fits], y[fits] + k * dy, x[fits] + k * dx) for k in range(3)]
        a, b, c = (velocity[:, *points] for points in line)
        for i, steps in enumerate((_size(a - b), np.where(odd[line[2]], np.nan, _size(b - c)))):
            known = np.isfinite(steps)
            sums[i] += np.bincount(own[fits][known], steps[known], count + 1)
            sums[i + 2] += np.bincount(own[fits][known], minlength=count + 1)
    across, outside = sums[:2] / np.maximum(sums[2:], 1)
    sizes = np.maximum(np.bincount(own, minlength=count + 1), 1)
    height = np.bincount(own, excess[t, y, x], count + 1) / sizes
    is_cliff = (across > _STEEP * outside) & (across > height / 3) & (height > across / 2)
    # One spurious vector on the crest of an eddy also gives a high mean step, but no plateau.
    is_plateau = np.bincount(own, excess[t, y, x] > height[own] / 2, count + 1) > sizes / 2
    wrong = (is_cliff & is_plateau & (sizes >= _FEWEST) & (sums[3] > 0))[own]
    wrong &= excess[t, y, x] > across[own] / 4
    return t[wrong], y[wrong], x[wrong]


def _rough(velocity: Velocity, lone: Marks, limit: float) -> Marks:
    """The regions where most vectors zigzag along every line by more than `limit`."""
    wide = np.pad(velocity, [(0, 0), (0, 0), (1, 1), (1, 1)], "reflect")
    rows, columns = lone.shape[1:]
    zigzag = np.isfinite(velocity[0])
    for j, i in ((0, 1), (1, 0), (0, 0), (0, 2)):
        ends = wide[..., j : j + rows, i : i + columns]
        ends = ends + wide[..., 2 - j : 2 - j + rows, 2 - i : 2 - i + columns]
        zigzag &= ~(_size(velocity - ends / 2) <= limit) & (np.isfinite(ends[0]) | lone)
    core = ndimage.uniform_filter(zigzag.astype(np.float32), (1, 3, 3)) > 0.7
    if not core.any():
        return core
    grown = ndimage.binary_dilation(core, np.ones((1, 3, 3), bool), iterations=2)
    beside_core = ndimage.maximum_filter(core, (1, 3, 3))
    return ndimage.binary_fill_holes(grown, IN_FRAME) & (beside_core | zigzag)
