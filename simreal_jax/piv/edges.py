"""The part of the pressure that enters through the edge of the view.

A velocity field fixes ∇²p. It also fixes ∇²ψ, where ψ is the stream function of the acceleration
that is left unexplained. Without a good ∂u/∂t, a harmonic function stays unknown in p, and its
conjugate in ψ. A wrong one makes both fields larger and rougher near the edge. So we choose the one
that makes them smallest and smoothest.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy import linalg, ndimage, sparse

from simreal_jax.piv.pressure import AtPoints, Integrator, Pair

Modes = Float[np.ndarray, "point mode"]

_WAVES = 16  # the most that run round the edge
# The weights of the values, the slopes and the curvatures, each relative to its own mean square.
_OF_PRESSURE, _OF_REST = (0.04, 0.7, 1.2), (0.02, 1.0, 1.8)


@dataclass(frozen=True)
class Edges:
    """The correction for one grid and one flow."""

    steady: Pair  # one frame, which needs no correction
    analysis: Float[np.ndarray, "2 mode point"]
    modes: Float[np.ndarray, "2 point mode"]

    @classmethod
    def of(cls, grid: Integrator, sample: Pair, steady: Pair) -> "Edges":
        """Takes the sizes of p and of ψ from some frames. Their `steady` part is right."""
        harmonic = grid.poisson(_waves(grid))
        harmonic /= np.linalg.norm(harmonic, axis=0) + 1e-300
        modes = np.stack([harmonic, grid.potential(grid.d_dy @ harmonic, -grid.d_dx @ harmonic)])
        each = zip(modes, sample - steady, (_OF_PRESSURE, _OF_REST), strict=True)
        costs = np.stack([_cost(grid, *arguments).T for arguments in each])
        return cls(steady, -linalg.pinvh((costs @ modes).sum(0), rtol=1e-9) @ costs, modes)

    def corrected(self, pair: Pair) -> Pair:
        """The pair with the best harmonic part."""
        return pair + self.modes @ (self.analysis @ (pair - self.steady)).sum(0)


def _waves(grid: Integrator) -> Modes:
    """Fluxes through the edge. Its points are ordered by their angle about the centre."""
    filled, (y, x) = ndimage.binary_fill_holes(grid.fluid), np.nonzero(grid.fluid)
    edge = grid.at_points((filled & ~ndimage.binary_erosion(filled))[None])
    on_edge = np.flatnonzero(edge)
    order = on_edge[np.arctan2(y - y.mean(), x - x.mean())[on_edge].argsort()]
    phase = np.zeros_like(edge)
    phase[order, 0] = np.linspace(0, 2 * np.pi, len(order), endpoint=False)
    phase = phase * np.arange(1, np.clip(len(order) // 4, 1, _WAVES) + 1)
    flux = edge * np.hstack([np.cos(phase), np.sin(phase)])
    return flux - edge * grid.mean(flux) / np.maximum(grid.mean(edge), 1e-300)  # as much leaves


def _cost(grid: Integrator, modes: Modes, sample: AtPoints, weights: tuple[float, ...]) -> Modes:
    """Q @ modes, where qᵀQq is the weighted sum of the squares of q and of its derivatives."""
    total, slopes = np.zeros_like(modes), [grid.d_dx, grid.d_dy]
    orders = [sparse.eye_array(len(modes))], slopes, [a @ b for a in slopes for b in slopes]
    for weight, operators in zip(weights, orders, strict=True):
        size = sum(np.mean((d @ sample) ** 2) for d in operators) + 1e-100
        total += weight / size * sum(d.T @ (d @ modes) for d in operators)
    return total
