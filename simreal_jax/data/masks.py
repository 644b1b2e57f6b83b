"""Finding the constants that a file holds in place of missing vectors: markers and masks."""

import numpy as np
from scipy import ndimage

from simreal_jax.data.outliers import VELOCITIES, Block, thinned
from simreal_jax.data.recording import Frames

_REPEATS = 3  # a value that comes less often is a spike, not a marker
_MOST_MARKERS = 3
_HUGE = 100  # times the other values
_WALL, _CLIFF = 0.02, 0.3  # the least steps round a mask, as shares of the flow's range
_LEVELS = 20  # a field with fewer distinct values is not continuous, and may have gaps between them


def markers(block: Block) -> list[float]:
    """The largest and the smallest values, if they repeat exactly and a gap sets them apart."""
    values = block.ravel()
    found: list[float] = []
    while values.size and len(found) < _MOST_MARKERS:
        extremes = np.fmin.reduce(values), np.fmax.reduce(values)
        if max(np.count_nonzero(values == x) for x in extremes) < _REPEATS:
            break
        others = thinned(values)
        others = others[(others > extremes[0]) & (others < extremes[1])]
        if len(np.unique(others[:: 1 + others.size // 1000])) >= _LEVELS:
            low, high = np.percentile(others, [0.05, 99.95])
            reach = (high - low) / 2
        else:  # only a huge value stands out from a field that has few levels
            low, high, sizes = 0, 0, np.sort(np.abs(extremes))
            reach = _HUGE * max(np.abs(others).max(initial=sizes[0]), 1)
        apart = [x for x in extremes if x and max(low - x, x - high) > reach]
        if not (new := [float(x) for x in apart if (values == x).sum() >= _REPEATS]):
            break
        found += new
        values = values[~np.isin(values, apart)]
    return found


def mask_values(frames: Frames) -> set[float]:
    """The values, such as 0, that all components of the velocity have in a patch with a sharp edge.

    Fluid at rest, or a uniform stream, joins the flow around it smoothly.
    """
    first, *others = [x for name, x in frames.items() if name in VELOCITIES] or [np.zeros((0,) * 3)]
    same = np.all([first == x for x in others], 0) if others else first == 0
    if not same.any():
        return set()
    for axis in (1, 2):  # a patch has the same value at the next point along y, and along x
        is_next = np.roll(same, -1, axis) & (np.roll(first, -1, axis) == first)
        np.moveaxis(is_next, axis, 0)[-1] = False
        same &= is_next
    found = set()
    values, counts = np.unique(first[same], return_counts=True)
    for value in values[counts.argsort()[-_MOST_MARKERS:]]:
        distance = np.max([np.abs(x - value) for x in (first, *others)], 0)
        rim = distance[ndimage.binary_dilation(distance == 0) & (distance > 0)]
        if not rim.size:
            continue
        levels = np.unique(thinned(distance[distance > 0]))
        rounding = np.diff(levels).min() if len(levels) > 3 else 0
        # The fluid beside a wall is slow, so zeros need only a small step.
        step = np.percentile(rim, 90) / _WALL if value == 0 else np.median(rim) / _CLIFF
        if step > np.percentile(levels, 95) and np.percentile(rim, 90) > 2.5 * rounding:
            found.add(float(value))
    return found
