"""Filling gaps of any size with the smoothest field that agrees with the valid vectors.

The field z minimises ‖M z‖², where M = decay − ∂²/∂x² − along_y ∂²/∂y² − along_t ∂²/∂t², in points
and frames. This is the penalty of Garcia (2010). Here M links only neighbours that are both fluid,
so nothing crosses a body.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from simreal_jax.piv.regions import Fluid, Velocity
from simreal_jax.threads import in_parallel

Values = Float[np.ndarray, " point"]
Points = Int[np.ndarray, "row 7"]  # the flat indexes of a point and of its six neighbours
Weights = Float[np.ndarray, "row 7"]

_ITERATIONS = 300  # only large holes need so many
_TOLERANCE = 5e-3  # kriging follows, so a smaller one lowers the error in gaps by under 1%


class Stiffness(NamedTuple):
    """The weights in M."""

    along_t: float = 1.0
    along_y: float = 1.0
    decay: float = 1e-3  # with more of it, the middle of a large gap is closer to zero


def interpolated(velocity: Velocity, fluid: Fluid, stiffness: Stiffness) -> Velocity:
    """The velocity with its gaps filled, and with zeros outside the fluid."""
    gaps = np.isnan(velocity[0]) & fluid
    filled = np.ascontiguousarray(np.where(gaps | ~fluid, np.float32(0), velocity))
    if not (where := np.flatnonzero(gaps)).size:
        return filled
    weights, points = _rows(where, len(gaps), fluid, stiffness)
    numbers = np.zeros(gaps.size, np.int32)
    numbers[where] = np.arange(len(where))
    membrane = _matrix(weights * gaps.take(points), numbers.take(points), len(where))
    is_touched = np.zeros(gaps.size, bool)  # whether M z at a point depends on a gap
    is_touched[points] = True
    touched = np.flatnonzero(is_touched)
    numbers[touched] = np.arange(len(touched))
    around = _matrix(*_rows(touched, len(gaps), fluid, stiffness), gaps.size)
    onto_gaps = _matrix(weights, numbers.take(points), len(touched))
    from_gaps = onto_gaps.T  # M is symmetric

    def fill(values: Values) -> None:
        # M z = 0 converges far sooner than MᵀM z = 0, and is a good start for it.
        values[where] = _solved(membrane.dot, -(around @ values)[numbers[where]])
        target = -(onto_gaps @ (around @ values))
        values[where] += _solved(lambda z: onto_gaps @ (from_gaps @ z), target)

    in_parallel(fill, filled.reshape(len(filled), -1))
    return filled


def _rows(
    own: Int[np.ndarray, " row"], frames: int, fluid: Fluid, by: Stiffness
) -> tuple[Weights, Points]:
    """The rows of M at these points. A link that does not exist has a weight of zero."""
    wide, width = np.pad(fluid, 1), fluid.shape[1]
    beside = [wide[:-2, 1:-1], wide[1:-1, :-2], fluid, wide[1:-1, 2:], wide[2:, 1:-1]]
    linked = np.stack([fluid, *beside, fluid], -1).reshape(-1, 7)
    sizes = np.array([by.along_t, by.along_y, 1, 0, 1, by.along_y, by.along_t], np.float32)
    steps = np.array([-fluid.size, -width, -1, 0, 1, width, fluid.size], np.int32)
    place, table = own % fluid.size, linked * -sizes
    weights, points = table.take(place, 0), (linked * steps).take(place, 0)
    second, last = np.searchsorted(own, [fluid.size, (frames - 1) * fluid.size])
    weights[:second, 0] = weights[last:, -1] = points[:second, 0] = points[last:, -1] = 0
    weights[:, 3] = by.decay - weights @ np.ones(7, np.float32)
    return weights, points + own.astype(np.int32)[:, None]


def _matrix(weights: Weights, points: Points, columns: int) -> sparse.csr_array:
    """It keeps its zeros, because a product is twice as fast if all rows are equally long."""
    starts = np.arange(0, weights.size + 1, weights.shape[1], dtype=np.int32)
    return sparse.csr_array((weights.ravel(), points.ravel(), starts), (len(weights), columns))


def _solved(product: Callable[[Values], Values], target: Values) -> Values:
    matrix = LinearOperator(2 * target.shape, product, dtype=target.dtype)
    return cg(matrix, target, rtol=_TOLERANCE, maxiter=_ITERATIONS)[0]
