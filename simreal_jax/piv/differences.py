"""Finite differences that never reach into or across a body."""

import functools

import numpy as np
from jaxtyping import Bool, Float
from scipy import sparse

# Each point uses the first of these stencils that lies wholly in the fluid.
_STENCILS = (-2, 2), (-1, 2), (-2, 1), (-1, 1), (0, 2), (-2, 0), (0, 1), (-1, 0)
_REACH = 2
_DEGREE = 4  # of a fitted polynomial


def derivative(inside: Bool[np.ndarray, "*grid"], axis: int, step: float) -> sparse.csr_array:
    """The matrix of the first derivative along `axis`, for values at the points `inside`.

    It is of fourth order far from a boundary, and of second order at one. It is zero at a point
    that has no neighbour along the axis.
    """
    around = np.stack([neighbours(inside, axis, k) for k in range(-_REACH, _REACH + 1)], -1)
    weights = _weights().take((around >= 0) @ 2 ** np.arange(2 * _REACH + 1), 0) / step
    used = np.flatnonzero(weights)
    starts = np.searchsorted(used, np.arange(0, weights.size + 1, weights.shape[1]))
    return sparse.csr_array((weights.take(used), around.take(used), starts), 2 * (len(around),))


@functools.cache
def _weights() -> Float[np.ndarray, "pattern offset"]:
    """The stencil for each pattern of points in the fluid. A pattern has a bit for each offset."""
    width = 2 * _REACH + 1
    is_inside = np.arange(2**width)[:, None] >> np.arange(width) & 1
    weights = np.zeros(is_inside.shape)
    for first, last in _STENCILS:
        offsets, used = np.arange(first, last + 1.0), slice(first + _REACH, last + _REACH + 1)
        fits = is_inside[:, used].all(1) & ~weights.any(1)
        # The slope at 0 of the polynomial through the stencil's points.
        weights[fits, used] = np.linalg.inv(np.vander(offsets, increasing=True))[1]
    return weights


def polynomial_fit(count: int, window: int) -> Float[np.ndarray, "2 count count"]:
    """The matrices of the value and the slope of a polynomial fitted to the nearest points."""
    own = np.arange(window)
    fits = np.linalg.pinv((own - own[:, None])[..., None] ** np.arange(_DEGREE + 1.0))[:, :2]
    points = np.arange(count)
    first = np.clip(points - window // 2, 0, count - window)
    matrices = np.zeros((2, count, count))
    matrices[:, points[:, None], first[:, None] + own] = fits[points - first].swapaxes(0, 1)
    return matrices


def neighbours(inside: Bool[np.ndarray, "*grid"], axis: int, offset: int) -> np.ndarray:
    """For each point `inside`, the number of the one `offset` further along `axis`, or else −1."""
    numbers = np.where(inside, np.cumsum(inside).reshape(inside.shape) - 1, -1)
    places = np.arange(inside.shape[axis]) + offset
    moved = numbers.take(places, axis, mode="clip")
    moved.swapaxes(0, axis)[(places < 0) | (places >= len(places))] = -1
    return moved[inside]
