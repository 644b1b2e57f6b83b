"""The tests for wrong values. There are three, because none can do the job of another.

`spurious` is the one to use. It is the normalised median test of Westerweel and Scarano (2005),
and `reconstruct` applies it, followed by the search for clusters in `piv/clusters.py`. It visits
only the suspect points, whose number varies, so JAX cannot compile it.

`spurious_in_windows` is a simpler median test that JAX can compile. It is a part of the baselines
and of trained `lab` models, so its marks must never change. It finds 91% of the spurious vectors
where `spurious` finds 98%, and in `reconstruct` it would raise the error of u by two thirds.

`spikes` finds only values far outside the range of the flow, and sets the `limits` of a store. Its
false alarms are costly, since a limit removes such values from every frame. Either median test
would remove the core of a vortex with a radius of two points, which `spikes` keeps.

`benchmarks/outliers.py` measures these figures.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from simreal_jax.data.recording import Frames

Velocity = Float[np.ndarray, "component time y x"]  # with NaN where a vector is invalid
Block = Float[np.ndarray, "time y x"]
Marks = Bool[np.ndarray, "time y x"]
Points = tuple[Any, ...]  # their indexes in time, y and x

VELOCITIES = "u", "v", "w"

# Of `spurious`.
_THRESHOLD = 2.0
_GROSS = 6.0  # beyond this, neither a steep slope nor lasting in time excuses a vector
_LEAST_TOLERANCE = 0.05  # as a share of the velocity's spread, for data without noise
_REACHES = (1, 2, 2, 2)  # of each pass; the later ones look only beside the vectors that failed
_MARGIN = 2
_LINES = (0, 0, 1), (0, 1, 0), (0, 1, 1), (0, 1, -1), (1, 0, 0)  # steps in time, y and x

# Of `spurious_in_windows`, in units of the RMS fluctuation.
_NOISE = 0.15  # the test allows for this much noise
_HUGE = 8.0

# Of `spikes`.
_FAR = 4.5  # widths of the central 90%, from its middle
_GROUP = 5  # the frames in one median over time
_REACH = 4  # of the median round a brief spike, in points
_MOST_BRIEF = 0.05  # the largest share of a block that can be spikes


def tolerance(velocity: Velocity) -> Float[np.ndarray, " component"]:
    """The test's ε for each component: the usual distance of a vector from its neighbours."""
    found = []
    for values, residuals in zip(velocity, _from_neighbours(velocity), strict=True):
        known = np.isfinite(residuals)
        low, high = np.nanpercentile(values, [2, 98])
        usual = 2 * np.median(residuals[known]) if known.any() else 0
        found.append((usual, _LEAST_TOLERANCE * (high - low) / 4))
    usual, least = np.transpose(found)
    return np.maximum(usual, max(least.max(), 1e-20))


def spurious(velocity: Velocity, epsilon: Float[np.ndarray, " component"]) -> Marks:
    """The vectors for which |u − median| / (median |uᵢ − median| + ε) exceeds 2.

    The medians are over the valid neighbours uᵢ, and the components add in squares.
    """
    scaled = velocity / epsilon.astype(velocity.dtype)[:, None, None, None]
    scaled = np.pad(scaled, [(0, 0)] + [(_MARGIN, _MARGIN)] * 3, constant_values=np.nan)
    found = np.zeros(scaled.shape[1:], bool)
    suspects = (_from_neighbours(scaled) > _THRESHOLD).any(0)
    for reach in _REACHES:
        points, distance, ratio = _failing(scaled, np.nonzero(suspects), reach)
        wrong = ~_continues_a_line(scaled, points, distance, ratio < _GROSS)
        failed = np.zeros(found.shape, np.uint8)
        failed[points], found[points] = 1, wrong
        scaled[:, *(index[wrong] for index in points)] = np.nan
        suspects = (_box_sum(failed) > 0) & np.isfinite(scaled[0])
    return found[(slice(_MARGIN, -_MARGIN),) * 3]


def _box_sum(x: Float[np.ndarray, "*batch y x"]) -> Float[np.ndarray, "*batch y x"]:
    wide = np.pad(x, [(0, 0)] * (x.ndim - 2) + [(1, 1)] * 2)
    rows = wide[..., :-2, :] + wide[..., 1:-1, :] + wide[..., 2:, :]
    return rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]


def _from_neighbours(velocity: Velocity) -> Velocity:
    """The distance from the mean of the valid neighbours, which is far quicker than the median."""
    valid = np.isfinite(velocity[0])
    count = _box_sum(valid.astype(velocity.dtype)) - 1
    total = _box_sum(np.where(valid, velocity, 0)) - velocity
    return np.abs(velocity - total / np.where(count > 0, count, np.nan))


def _failing(scaled: Velocity, points: Points, reach: int) -> tuple[Points, np.ndarray, np.ndarray]:
    """The points that fail the test, their distances from the median, and the test's ratios."""
    t, y, x = (index[:, None] for index in points)
    steps = itertools.product(range(-reach, reach + 1), repeat=2)
    dy, dx = np.transpose([step for step in steps if any(step)])
    around = scaled[:, t, y + dy, x + dx]
    median = _median(around)
    residual = scaled[:, *points] - median
    spread = _median(np.abs(around - median[..., None]))
    distance, ratio = np.hypot.reduce([residual, residual / (spread + 1)], axis=1, initial=0)
    fails = ratio > _THRESHOLD
    return tuple(index[fails] for index in points), distance[fails], ratio[fails]


def _median(values: np.ndarray) -> np.ndarray:
    """`np.nanmedian` over the last axis, but quicker."""
    ordered, count = np.sort(values), np.isfinite(values).sum(-1, keepdims=True)
    return np.take_along_axis(ordered, np.concatenate([count - 1, count], -1) // 2, -1).mean(-1)


def _continues_a_line(
    scaled: Velocity, points: Points, distance: np.ndarray, is_mild: np.ndarray
) -> np.ndarray:
    """Whether each vector is explained by its neighbours along one line in space or in time.

    The median test alone also rejects thin shear layers, small vortices and the flow beside a wall.
    """
    own, explained = scaled[:, *points], np.zeros(len(distance), bool)
    for line in _LINES:
        a, b, c, d = (
            scaled[:, *(index + k * step for index, step in zip(points, line, strict=True))]
            for k in (-2, -1, 1, 2)
        )
        # At a boundary the line is extrapolated, and its slope may double in the last step.
        slope = np.where(np.isnan(b), c - d, np.where(np.isnan(c), b - a, 0))
        guess = np.where(np.isnan(b), c, np.where(np.isnan(c), b, (b + c) / 2)) + slope
        miss, steepness = np.hypot.reduce([own - guess, slope], axis=1, initial=0)
        is_near = miss < np.maximum(np.maximum(distance / 3, is_mild * steepness), _THRESHOLD)
        explained |= is_near & is_mild if line[0] else is_near
    return explained


def spurious_in_windows(x: Float[Any, "batch field time y x"]) -> Bool[Any, "batch field time y x"]:
    """The values that fail a normalised median test on 3×3 points, and also jump in time.

    `x` is the fluctuation about the mean flow, divided by its RMS value, in NumPy or JAX.
    A small vortex can fail the median test too, but it is still there one frame later. A huge value
    is spurious unless its neighbours in both space and time support it.
    """
    xp, (frames, rows, columns) = x.__array_namespace__(), x.shape[2:]
    wider = xp.pad(x, [(0, 0)] * 3 + [(1, 1)] * 2, "edge")
    by_row = _median_of_three([wider[..., j : j + columns] for j in range(3)])
    median = _median_of_three([by_row[..., i : i + rows, :] for i in range(3)])
    # The spread is the median, over the three rows, of how far a row's ends are from that median.
    ends = [
        [abs(wider[..., i : i + rows, j : j + columns] - median) for j in (0, 2)] for i in range(3)
    ]
    spread = _median_of_three([xp.fmax(*pair) for pair in ends])
    longer = xp.pad(x, [(0, 0), (0, 0), (1, 1), (0, 0), (0, 0)], constant_values=np.nan)
    jump = xp.fmin(*(abs(x - longer[:, :, t : t + frames]) for t in (0, 2)))
    residual = abs(x - median)
    stands_out = (residual > 2 * (spread + _NOISE)) & ~(jump < residual / 2)
    return stands_out | ((abs(x) > _HUGE) & (xp.fmax(jump, residual) > abs(x) / 2))


def _median_of_three(three: Sequence[Any]) -> Any:
    """The median of three arrays. Where one is NaN, it gives one of the others."""
    a, b, c = three
    xp = a.__array_namespace__()
    return xp.fmax(xp.fmin(a, b), xp.fmin(xp.fmax(a, b), c))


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
    if not (values := thinned(block[~np.isnan(block)])).size:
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
    low, high = np.percentile(thinned(lasting), [0.05, 99.95]) if lasting.size else (0, 0)
    brief = (block < 2 * low - high) | (block > 2 * high - low)
    return brief & (high > low) & (brief.mean() < _MOST_BRIEF)


def _around(block: Block, centres: Marks, reach: int) -> Float[np.ndarray, "centres neighbours"]:
    wide = np.pad(block, [(0, 0), (reach, reach), (reach, reach)], constant_values=np.nan)
    squares = np.lib.stride_tricks.sliding_window_view(wide, (2 * reach + 1,) * 2, (1, 2))
    return squares[centres].reshape(-1, (2 * reach + 1) ** 2)


def thinned(values: Float[np.ndarray, " value"]) -> Float[np.ndarray, " fewer"]:
    """Evenly spread values that are enough for a percentile."""
    return values[:: 1 + 2 * (values.size // 200_000)]


def at_rest(frames: Frames) -> Marks:
    """Where all components of the velocity are exactly zero."""
    zeros = [values == 0 for name, values in frames.items() if name in VELOCITIES]
    return np.all(zeros, 0) if zeros else np.zeros(frames[min(frames)].shape, bool)
