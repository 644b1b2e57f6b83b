"""Finding wrong vectors. Those in a cluster support each other, and so pass the median test."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import ndimage

from simreal_jax.data.outliers import Marks, Places, box_sum, spurious, tolerance
from simreal_jax.piv.regions import IN_FRAME, Velocity
from simreal_jax.threads import in_parallel

Sizes = Float[np.ndarray, "time y x"]

_LONGEST = 3  # the frames for which a cluster may last
_LAGS = (1, _LONGEST)
_AT_ONCE = 2**17  # points, so that their arrays stay in the cache
_LEVELS = (1, 2, 4, 8, 16)  # at which a cluster's outline is tried, in usual changes
_FEWEST = 3  # vectors in a cluster
_LOST = 0.5  # a frame with a larger share of wrong vectors is wrong as a whole
_STEEP = 3  # how many times steeper than the flow around it a cluster's edge is


class Outliers(NamedTuple):
    """The test for wrong vectors, alone or in clusters, with the sizes of one recording."""

    tolerance: Float[np.ndarray, " component"]  # of the median test
    changes: Float[np.ndarray, " lag"]  # see `_usual_change`
    span: float  # the range of the velocity

    @classmethod
    def of(cls, velocity: Velocity) -> "Outliers":
        """Takes the sizes from some frames."""
        frames = velocity.shape[1]
        times = np.arange(frames)[:: 1 + frames // 32]
        fullest = np.isfinite(velocity[0]).sum((1, 2)).argmax()
        kept = np.union1d(times[:, None] + (0, *_LAGS), fullest)
        velocity = velocity[:, (kept := kept[kept < frames])]
        # Many spurious vectors make the first tolerance too large.
        velocity = np.where(spurious(velocity, tolerance(velocity)), np.nan, velocity)
        low, high = np.nanpercentile(velocity, [2, 98], (1, 2, 3))
        pairs = (np.searchsorted(kept, times[times + k < frames] + [[0], [k]]) for k in _LAGS)
        changes = [_usual_change(velocity[:, later] - velocity[:, first]) for first, later in pairs]
        return cls(tolerance(velocity), np.array(changes), float(np.hypot.reduce(high - low)))

    def wrong(self, velocity: Velocity) -> Marks:
        """The wrong vectors of consecutive frames."""
        lone, frames = spurious(velocity, self.tolerance), velocity.shape[1]
        count = max(1, _AT_ONCE // lone[0].size)
        trusted = np.full((len(velocity), frames + 2 * _LONGEST, *lone.shape[1:]), np.nan, "f4")
        np.copyto(trusted[:, _LONGEST:-_LONGEST], velocity, where=~lone)

        def clustered(start: int) -> Marks:
            now, around = slice(start, start + count), slice(start, start + count + 2 * _LONGEST)
            return _clustered(velocity[:, now], lone[now], trusted[:, around], self)

        return lone | np.concatenate(in_parallel(clustered, range(0, frames, count)))


def _usual_change(changes: Velocity) -> float:
    """The change that a tenth of a typical frame's vectors exceed, or inf."""
    each = [np.percentile(x[known], 90) for x in _size(changes) if (known := np.isfinite(x)).any()]
    return float(np.median(each)) if len(each) > 1 else np.inf


def _clustered(velocity: Velocity, lone: Marks, trusted: Velocity, sizes: Outliers) -> Marks:
    """The vectors in wrong clusters. `lone` marks those that the median test has found.

    `trusted` lacks those, and has `_LONGEST` more frames at each end.
    """
    found, velocity = np.zeros(lone.shape, bool), np.ascontiguousarray(velocity)
    noise, span = float(np.hypot.reduce(sizes.tolerance)), sizes.span
    # Only frames with several large errors can hold a rough region.
    limit = max(4 * noise, span / 4)
    t, y, x = np.unravel_index(np.flatnonzero(lone), lone.shape)
    errors = _size(velocity[:, t, y, x] - velocity[:, t, y - 1, x]) > limit
    suspects = np.bincount(t[errors], minlength=len(lone)) >= _FEWEST
    found[suspects] = _rough(velocity.compress(suspects, 1), lone[suspects], limit)
    for lag, change in zip(_LAGS, sizes.changes, strict=True):
        before, after = (trusted[:, _LONGEST + k :][:, : len(lone)] for k in (-lag, lag))
        excess = _excess(velocity, before, after)
        least = max(change, 2 * noise, span / 10)
        for level in np.multiply(_LEVELS, least).tolist():
            odd = (excess > level) & ~found
            times = np.flatnonzero(odd & ~lone) // lone[0].size
            if not (frames := np.bincount(times, minlength=len(lone)) >= _FEWEST).any():
                break
            found.put(_steep(velocity, excess, odd & frames[:, None, None]), True)
        # Pieces of a cluster may be cut off from it, and have no edge of their own.
        some = found.any((1, 2))
        near = ndimage.maximum_filter(found[some], (1, 7, 7))
        found[some] |= near & ~(excess[some] <= 2 * least) & (change < np.inf)
    found[(found | lone).sum((1, 2)) > _LOST * np.isfinite(velocity[0]).sum((1, 2))] = True
    return found & np.isfinite(velocity[0])


def _size(vectors: Velocity) -> Sizes:
    return np.sqrt(np.einsum("c...,c...->...", vectors, vectors))


def _excess(velocity: Velocity, before: Velocity, after: Velocity) -> Sizes:
    """How far each vector is outside the range of an earlier and a later one."""
    nearest = np.minimum(np.maximum(velocity, np.fmin(before, after)), np.fmax(before, after))
    return _size(velocity - nearest)


def _steep(velocity: Velocity, excess: Sizes, odd: Marks) -> Places:
    """The odd regions that end in a cliff, which is as high as they are odd. Eddies fade out."""
    frames = odd.any((1, 2))
    labels, count = ndimage.label(odd[frames], IN_FRAME)
    places, own, (rows, columns) = np.flatnonzero(odd), labels[odd[frames]], odd.shape[1:]
    (_, y, x), vectors = np.unravel_index(places, odd.shape), velocity.reshape(len(velocity), -1)
    sums = np.zeros((4, count + 1))  # the step across the edge and the next one, and their numbers
    has_room = x < columns - 2, x >= 2, y < rows - 2, y >= 2
    for step, fits in zip((1, -1, columns, -columns), has_room, strict=True):
        fits[fits] = ~odd.take(places[fits] + step)
        line, regions = places[fits] + step * np.arange(3)[:, None], own[fits]
        a, b, c = (vectors.take(points, 1) for points in line)
        for i, steps in enumerate(
            (_size(a - b), np.where(odd.take(line[2]), np.nan, _size(b - c)))
        ):
            known = np.isfinite(steps)
            sums[i] += np.bincount(regions[known], steps[known], count + 1)
            sums[i + 2] += np.bincount(regions[known], minlength=count + 1)
    heights = excess.take(places)
    across, outside = sums[:2] / np.maximum(sums[2:], 1)
    sizes = np.maximum(np.bincount(own, minlength=count + 1), 1)
    height = np.bincount(own, heights, count + 1) / sizes
    is_cliff = (across > _STEEP * outside) & (across > height / 3) & (height > across / 2)
    # One spurious vector on the crest of an eddy also gives a high mean step, but no plateau.
    is_plateau = np.bincount(own, heights > height[own] / 2, count + 1) > sizes / 2
    wrong = (is_cliff & is_plateau & (sizes >= _FEWEST) & (sums[3] > 0))[own]
    wrong &= heights > across[own] / 4
    return places[wrong]


def _rough(velocity: Velocity, lone: Marks, limit: float) -> Marks:
    """The regions where most vectors zigzag along every line by more than `limit`."""
    wide = np.pad(velocity, [(0, 0), (0, 0), (1, 1), (1, 1)], "reflect")
    rows, columns = lone.shape[1:]
    zigzag = np.isfinite(velocity[0])
    for j, i in ((0, 1), (1, 0), (0, 0), (0, 2)):
        ends = wide[..., j : j + rows, i : i + columns]
        ends = ends + wide[..., 2 - j : 2 - j + rows, 2 - i : 2 - i + columns]
        zigzag &= ~(_size(velocity - ends / 2) <= limit) & (np.isfinite(ends[0]) | lone)
        counts = np.pad(zigzag.view(np.uint8), [(0, 0), (1, 1), (1, 1)], "edge")
        if not (core := box_sum(counts)[:, 1:-1, 1:-1] >= 7).any():  # of 3×3
            return core
    grown = ndimage.binary_dilation(core, np.ones((1, 3, 3), bool), iterations=2)
    beside_core = ndimage.maximum_filter(core, (1, 3, 3))
    return ndimage.binary_fill_holes(grown, IN_FRAME) & (beside_core | zigzag)
