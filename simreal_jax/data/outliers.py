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

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from simreal_jax.data.recording import Frames
from simreal_jax.threads import in_parallel

Velocity = Float[np.ndarray, "component time y x"]  # with NaN where a vector is invalid
Block = Float[np.ndarray, "time y x"]
Marks = Bool[np.ndarray, "time y x"]
Vectors = Float[np.ndarray, "component place"]
Places = Int[np.ndarray, " place"]  # indexes in a flattened block, or steps between them

VELOCITIES = "u", "v", "w"

# Of `spurious`.
_THRESHOLD = 2.0
_GROSS = 6.0  # beyond this, neither a steep slope nor lasting in time excuses a vector
_LEAST_TOLERANCE = 0.05  # as a share of the velocity's spread, for data without noise
_REACHES = (1, 2, 2, 2)  # of each pass; the later ones look only beside the vectors that failed
_MARGIN = 2
_LINES = (0, 0, 1), (0, 1, 0), (0, 1, 1), (0, 1, -1), (1, 0, 0)  # steps in time, y and x
_POINTS_AT_ONCE, _SUSPECTS_AT_ONCE = 2**16, 2**13  # so that their arrays stay in the cache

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
    shape = tuple(size + 2 * _MARGIN for size in velocity.shape[1:])
    inner, strides = (slice(_MARGIN, -_MARGIN),) * 3, np.array([shape[1] * shape[2], shape[2], 1])
    padded = np.full((len(velocity), *shape), np.nan, velocity.dtype)
    np.divide(velocity, epsilon.astype(velocity.dtype)[:, None, None, None], padded[:, *inner])
    scaled = padded.reshape(len(padded), -1)
    pieces = np.array_split(padded, min(shape[0], 1 + scaled.shape[1] // _POINTS_AT_ONCE), 1)
    is_suspect = in_parallel(lambda x: (_from_neighbours(x) > _THRESHOLD).any(0), pieces)
    suspects = np.flatnonzero(np.concatenate(is_suspect))
    # A vector is tested again only if one of those that it was compared with has been removed.
    is_tested, fails, found = np.zeros((3, scaled.shape[1]), bool)
    compared = np.append(_square(_MARGIN, strides), strides[0] * np.arange(-2, 3))
    for reach in _REACHES:
        new = suspects[~is_tested[suspects]]
        test = functools.partial(_tested, scaled, strides, reach)
        results = in_parallel(test, np.array_split(new, 1 + len(new) // _SUSPECTS_AT_ONCE))
        failed, wrong = map(np.concatenate, zip(*results, strict=True))
        is_tested[new], fails[new] = reach == _MARGIN, False
        fails[failed], found[wrong], scaled[:, wrong] = True, True, np.nan
        is_tested[wrong[:, None] + compared] = False
        is_beside = np.zeros_like(found)
        is_beside[suspects[fails[suspects], None] + np.append(_square(1, strides), 0)] = True
        suspects = np.flatnonzero(is_beside)
        suspects = suspects[np.isfinite(scaled[0, suspects])]
    return found.reshape(shape)[inner]


def box_sum(x: Float[np.ndarray, "*batch y x"]) -> Float[np.ndarray, "*batch y x"]:
    """The sum over 3×3 points, with zeros outside the frame."""
    wide = np.pad(x, [(0, 0)] * (x.ndim - 2) + [(1, 1)] * 2)
    rows = wide[..., :-2, :] + wide[..., 1:-1, :] + wide[..., 2:, :]
    return rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]


def _from_neighbours(velocity: Velocity) -> Velocity:
    """The distance from the mean of the valid neighbours, which is far quicker than the median."""
    valid = np.isfinite(velocity[0])
    count = box_sum(valid.astype(velocity.dtype)) - 1
    total = box_sum(np.where(valid, velocity, 0)) - velocity
    return np.abs(velocity - total / np.where(count > 0, count, np.nan))


def _square(reach: int, strides: Places) -> Places:
    """The steps from a point to its neighbours in the frame."""
    steps = itertools.product(range(-reach, reach + 1), repeat=2)
    return np.array([step for step in steps if any(step)]) @ strides[1:]


def _tested(scaled: Vectors, strides: Places, reach: int, places: Places) -> tuple[Places, Places]:
    """The places that fail the median test, and those of them that nothing excuses."""
    around = scaled.take(places[:, None] + _square(reach, strides), 1)
    count = np.einsum("pn->p", np.isfinite(around[0]).view(np.int8))
    around.sort()
    median = _middle(around, count)
    residual = scaled.take(places, 1) - median
    far = np.flatnonzero(_length(residual) > _THRESHOLD)  # the others pass, whatever the spread is
    spread = _middle(np.sort(np.abs(around.take(far, 1) - median[:, far, None])), count[far])
    ratio = _length(residual[:, far] / (spread + 1))
    fails, is_mild = far[ratio > _THRESHOLD], ratio[ratio > _THRESHOLD] < _GROSS
    failed, distance = places[fails], _length(residual[:, fails])
    return failed, failed[~_continues_a_line(scaled, strides, failed, distance, is_mild)]


def _middle(
    ordered: Float[np.ndarray, "component place neighbour"], count: Int[np.ndarray, " place"]
) -> Vectors:
    """The median of the first `count` values. Sorting has put the NaNs after them."""
    starts, values = ordered.shape[2] * np.arange(len(count)), ordered.reshape(len(ordered), -1)
    lower, upper = np.maximum(count - 1, 0) // 2, count // 2
    return (values.take(starts + lower, 1) + values.take(starts + upper, 1)) / 2


def _length(vectors: Vectors) -> Float[np.ndarray, " place"]:
    return np.sqrt(np.square(vectors, dtype=float).sum(0))


def _continues_a_line(
    scaled: Vectors, strides: Places, places: Places, distance: np.ndarray, is_mild: np.ndarray
) -> Bool[np.ndarray, " place"]:
    """Whether each vector is explained by its neighbours along one line in space or in time.

    The median test alone also rejects thin shear layers, small vortices and the flow beside a wall.
    """
    own, explained = scaled.take(places, 1), np.zeros(len(places), bool)
    for line in _LINES:
        a, b, c, d = (scaled.take(places + k * (strides @ line), 1) for k in (-2, -1, 1, 2))
        # At a boundary the line is extrapolated, and its slope may double in the last step.
        slope = np.where(np.isnan(b), c - d, np.where(np.isnan(c), b - a, 0))
        guess = np.where(np.isnan(b), c, np.where(np.isnan(c), b, (b + c) / 2)) + slope
        miss, steepness = _length(own - guess), _length(slope)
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
