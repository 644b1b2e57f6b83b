"""Finding spurious vectors with the normalised median test of Westerweel and Scarano (2005)."""

import itertools
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from simreal_jax.piv.regions import Velocity

Marks = Bool[np.ndarray, "time y x"]
Points = tuple[Any, ...]  # their indexes in time, y and x

_THRESHOLD = 2.0
_GROSS = 6.0  # beyond this, neither a steep slope nor lasting in time excuses a vector
_LEAST_TOLERANCE = 0.05  # as a share of the velocity's spread, for data without noise
_REACHES = (1, 2, 2, 2)  # of each pass; the later ones look only beside the vectors that failed
_MARGIN = 2
_LINES = (0, 0, 1), (0, 1, 0), (0, 1, 1), (0, 1, -1), (1, 0, 0)  # steps in time, y and x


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
