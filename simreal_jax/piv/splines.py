"""Filling gaps of any size with the smoothest field that agrees with the valid vectors.

The field z minimises ‖M z‖², where M = decay − ∂²/∂x² − along_y ∂²/∂y² − along_t ∂²/∂t², in points
and frames. This is the penalty of Garcia (2010). Here M links only neighbours that are both fluid,
so nothing crosses a body.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy import sparse
from scipy.sparse.linalg import cg

from simreal_jax.piv.regions import Fluid, Velocity
from simreal_jax.threads import in_parallel

_ITERATIONS = 300  # only large holes need so many
_TOLERANCE = 1e-2  # a smaller one gains nothing, since kriging improves the result


class Stiffness(NamedTuple):
    """The weights in M."""

    along_t: float = 1.0
    along_y: float = 1.0
    decay: float = 1e-3  # with more of it, the middle of a large gap is closer to zero


def interpolated(velocity: Velocity, fluid: Fluid, stiffness: Stiffness) -> Velocity:
    """The velocity with its gaps filled, and with zeros outside the fluid."""
    gaps = np.isnan(velocity[0]) & fluid
    filled = np.where(gaps | ~fluid, np.float32(0), velocity)
    if not gaps.any():
        return filled
    rows = _rows(gaps, fluid, stiffness)
    touched = np.zeros(gaps.size, bool)
    touched[rows.indices] = True
    around = _rows(touched.reshape(gaps.shape), fluid, stiffness)
    where = np.flatnonzero(gaps)
    membrane, columns = rows[:, where], around[:, where]
    plate = columns.T.tocsr() @ columns

    def fill(values: Float[np.ndarray, " point"]) -> None:
        # M z = 0 converges far sooner than MᵀM z = 0, and is a good start for it.
        values[where] = _solved(membrane, -(rows @ values))
        values[where] += _solved(plate, -(columns.T @ (around @ values)))

    in_parallel(fill, components := filled.reshape(len(filled), -1))
    return components.reshape(velocity.shape)


def _rows(points: Bool[np.ndarray, "time y x"], fluid: Fluid, by: Stiffness) -> sparse.csr_array:
    """The rows of M at these points."""
    frames, height, width = points.shape
    own = np.flatnonzero(points).astype(np.int32)
    t, place = np.divmod(own, height * width)
    wide = np.pad(fluid, 1)
    beside = np.stack([wide[:-2, 1:-1], wide[1:-1, :-2], fluid, wide[1:-1, 2:], wide[2:, 1:-1]], -1)
    linked = np.column_stack([t > 0, beside.reshape(-1, 5)[place], t < frames - 1])
    steps = np.array([-fluid.size, -width, -1, 0, 1, width, fluid.size], np.int32)
    weights = np.array([by.along_t, by.along_y, 1, 0, 1, by.along_y, by.along_t], np.float32)
    entries = linked * -weights
    entries[:, 3] = by.decay + linked @ weights
    columns = own[:, None] + linked * steps
    starts = np.arange(0, entries.size + 1, len(steps), dtype=np.int32)
    return sparse.csr_array((entries.ravel(), columns.ravel(), starts), (len(own), points.size))


def _solved(matrix: sparse.csr_array, target: Float[np.ndarray, " gap"]) -> np.ndarray:
    return cg(matrix, target, rtol=_TOLERANCE, maxiter=_ITERATIONS)[0]
