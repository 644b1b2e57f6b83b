"""The standard error of a pressure, from three signs in the frames themselves.

- **The rest** of the acceleration, which is no gradient. Noise, gaps, body forces and a poor ∂u/∂t
  leave one. They harm p mostly through the edge of the view, and most where eddies cross it.
- **The pressure of u' ∇·u'**, which is zero in a planar flow. It stands for the third axis.
- **The curvature of p**, which interrogation windows reduce.

Their weights were fitted to known errors of development flows; see `docs/reconstructing.md`.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy import ndimage, special

from simreal_jax.piv.pressure import AtPoints, Integrator

Block = Float[np.ndarray, "time y x"]

# The weights of the signs' mean squares in the variance.
_REST, _REST_AT_EDGES, _OFF_PLANE, _CURVATURE = 0.16, 0.85, 1.85, 0.09
_NEAR = 9  # points, over which a local sign is averaged
_MOST_OPEN = 10  # the largest mean of `ErrorModel.openness`, which a flow without vorticity has
_TAILS = 6  # the degrees of freedom of Student's distribution, which the errors follow


@dataclass(frozen=True)
class ErrorModel:
    """That of one recording."""

    openness: Float[np.ndarray, "y x"]  # how much the edge of the view affects each point
    is_axisymmetric: bool  # so that its divergence is harmless

    @classmethod
    def of(cls, potential: Block, stream: Block, is_axisymmetric: bool) -> "ErrorModel":
        """The arguments are the `Integrator.split` of the eddies' own velocity."""
        through = _mean_square(potential, 0)[0]
        within = _mean_square(stream) + _mean_square(potential) / _MOST_OPEN
        return cls(through / (within.item() or np.inf), is_axisymmetric)

    def variances(self, p: Block, rest: Block, off_plane: Block) -> tuple[Block, Block]:
        """Those of what is in p by mistake, and of what p lacks."""
        added = (_REST + _REST_AT_EDGES * self.openness) * _mean_square(rest, (1, 2))
        curvature = np.zeros(p.shape, np.float32)
        inner = p[:, 1:-1, 2:] + p[:, 1:-1, :-2] + p[:, 2:, 1:-1] + p[:, :-2, 1:-1]
        curvature[:, 1:-1, 1:-1] = np.nan_to_num(inner - 4 * p[:, 1:-1, 1:-1]) ** 2
        lacking = _CURVATURE * ndimage.uniform_filter(curvature, (1, _NEAR, _NEAR)).clip(0)
        if not self.is_axisymmetric:
            local = ndimage.uniform_filter(_mean_square(off_plane, 0), (1, _NEAR, _NEAR)).clip(0)
            lacking += _OFF_PLANE * (_mean_square(off_plane) + local) / 2
        return added + 0 * p, lacking


def off_plane(grid: Integrator, u: AtPoints, v: AtPoints) -> AtPoints:
    """The second sign, from the velocity of the eddies."""
    divergence = grid.d_dx @ u + grid.d_dy @ v
    return grid.potential(u * divergence, v * divergence)


def half_width(level: float) -> float:
    """The number of standard errors on each side that hold this share of the true values."""
    ours, ours_at_90 = special.stdtrit(_TAILS, [(1 + level) / 2, 0.95])
    return float(ours / ours_at_90 * special.ndtri(0.95))


def _mean_square(x: Block, axes: int | tuple[int, ...] | None = None) -> Block:
    """Of the valid values. It keeps its axes, and is 0 where there are none."""
    counts = np.isfinite(x).sum(axes, keepdims=True)
    return np.nansum(x**2, axes, keepdims=True) / np.maximum(counts, 1)
