"""Values that are not the flow: markers of missing data, spikes, and masks written as zeros."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float
from scipy import ndimage

from simreal_jax.data.recording import Frames

Block = Float[np.ndarray, "time y x"]
Marks = Bool[np.ndarray, "time y x"]

VELOCITIES = "u", "v", "w"
_REPEATS = 3  # a value that comes less often is a spike, not a marker
_MOST_MARKERS = 3
_HUGE = 100  # times the other values
_WALL, _CLIFF = 0.02, 0.3  # the least steps round a mask, as shares of the flow's range
_LEVELS = 20  # a field with fewer distinct values is not continuous, and may have gaps between them
_FAR = 4.5  # widths of the central 90%, from its middle
_GROUP = 5  # the frames in one median over time
_REACH = 4  # of the median round a brief spike, in points
_MOST_BRIEF = 0.05  # the largest share of a block that can be spikes


def at_rest(frames: Frames) -> Marks:
    """Where all components of the velocity are exactly zero."""
    zeros = [values == 0 for name, values in frames.items() if name in VELOCITIES]
    return np.all(zeros, 0) if zeros else np.zeros(frames[min(frames)].shape, bool)


def markers(block: Block) -> list[float]:
    """The largest and the smallest values, if they repeat exactly and a gap sets them apart."""
    values = block.ravel()
    found: list[float] = []
    while values.size and len(found) < _MOST_MARKERS:
        extremes = np.fmin.reduce(values), np.fmax.reduce(values)
        if max(np.count_nonzero(values == x) for x in extremes) < _REPEATS:
            break
        others = _sample(values)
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
        levels = np.unique(_sample(distance[distance > 0]))
        rounding = np.diff(levels).min() if len(levels) > 3 else 0
        # The fluid beside a wall is slow, so zeros need only a small step.
        step = np.percentile(rim, 90) / _WALL if value == 0 else np.median(rim) / _CLIFF
        if step > np.percentile(levels, 95) and np.percentile(rim, 90) > 2.5 * rounding:
            found.add(float(value))
    return found


def limits(blocks: Sequence[Block]) -> tuple[float, float] | None:
    """A range that holds the flow with a margin, if the blocks have spikes outside it."""
    wrong = [spikes(block) for block in blocks]
    if not any(each.any() for each in wrong):
        return None
    usual = np.concatenate([x[~w & ~np.isnan(x)] for x, w in zip(blocks, wrong, strict=True)])
    low, high = np.percentile(usual, [0.002, 99.998])
    low, high = float(low - (high - low) / 5), float(high + (high - low) / 5)
    return (low, high) if any(((x < low) | (x > high)).any() for x in blocks) else None


def spikes(block: Block) -> Marks:
    """Far values that rise sharply in space or in time. The core of a vortex does neither."""
    if not (values := _sample(block[~np.isnan(block)])).size:
        return np.zeros(block.shape, bool)
    low, high = np.percentile(values, [5, 95])
    distance = np.abs(block - (low + high) / 2)
    sharp = (distance > max(_FAR * (high - low), np.nanmax(distance) / 2)) & (high > low)
    around = _around(distance, sharp, 1) / distance[sharp][:, None]
    has_slope = ((around > 0.25) & (around < 0.75)).any(1)
    sharp[sharp.copy()] = (around <= 0.25).any(1) & ~has_slope
    brief = _brief(block)
    brief[brief.copy()] = np.nanmedian(_around(distance, brief, _REACH), 1) < distance[brief] / 3
    return sharp | brief


def _brief(block: Block) -> Marks:
    """The values that lie a whole range outside the range of what lasts for a few frames."""
    whole = block[: len(block) // _GROUP * _GROUP].reshape(-1, _GROUP, *block.shape[1:])
    lasting = np.sort(whole, 1)[:, _GROUP // 2][~np.isnan(whole).any(1)]
    low, high = np.percentile(_sample(lasting), [0.05, 99.95]) if lasting.size else (0, 0)
    brief = (block < 2 * low - high) | (block > 2 * high - low)
    return brief & (high > low) & (brief.mean() < _MOST_BRIEF)


def _around(block: Block, centres: Marks, reach: int) -> Float[np.ndarray, "centres neighbours"]:
    wide = np.pad(block, [(0, 0), (reach, reach), (reach, reach)], constant_values=np.nan)
    squares = np.lib.stride_tricks.sliding_window_view(wide, (2 * reach + 1,) * 2, (1, 2))
    return squares[centres].reshape(-1, (2 * reach + 1) ** 2)


def _sample(values: np.ndarray) -> np.ndarray:
    return values[:: 1 + 2 * (values.size // 200_000)]
