"""Taylor's hypothesis: a flow U carries the eddies u' without changing them.

    ∂u/∂t = −(U·∇)u' + (u'·∇)U

The last term keeps ∂u/∂t free of divergence. U is fitted, since eddies often move more slowly or
more uniformly than the mean flow does.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from simreal_jax.piv.pressure import AtPoints, Integrator, in_each_frame, momentum
from simreal_jax.piv.regions import Velocity

Stream = Float[np.ndarray, "2 1 y x"]

_FASTEST = 1.2  # the speed of the eddies, relative to the mean flow


class Convection(NamedTuple):
    """The hypothesis for one flow."""

    carrier: Stream  # U
    standing: Stream  # the mean flow, as far as it stays in place
    stays: float = 1.0  # the share of its pattern that does; a short mean also holds eddies

    def eddies(self, grid: Integrator, u: AtPoints, v: AtPoints) -> list[AtPoints]:
        """u' and v'."""
        return [u - grid.at_points(self.standing[0]), v - grid.at_points(self.standing[1])]

    def changes(self, grid: Integrator, u: AtPoints, v: AtPoints) -> list[AtPoints]:
        """∂u/∂t and ∂v/∂t."""
        (mean_u, mean_v), (u, v) = map(grid.at_points, self.carrier), self.eddies(grid, u, v)
        return [
            grid.carried(u, v, mean, 0) - grid.carried(mean_u, mean_v, q, 0)
            for mean, q in ((mean_u, u), (mean_v, v))
        ]

    def fitted(self, grid: Integrator, sample: Velocity, viscosity: float) -> "Convection":
        """If this one has the mean flow, the one with which these frames are most a gradient."""
        mean = self.carrier
        uniform = mean[..., grid.fluid].mean(-1)[..., None, None] + 0 * mean
        pattern = mean - uniform

        def rests(own: Integrator, u: AtPoints, v: AtPoints) -> Sequence[AtPoints]:
            moving = Convection(uniform, 0 * mean).changes
            terms = (
                moving(own, u, v),
                Convection(pattern, uniform).changes(own, u, v),
                moving(own, *map(own.at_points, -pattern)),
            )
            each = (own.split(*term)[1] + 0 * u for term in terms)
            return own.split(*momentum(own, u, v, (0 * u, 0 * v), viscosity))[1], *each

        rest, *parts = np.nan_to_num(in_each_frame(grid, [*sample], rests, 4)).reshape(4, -1)
        products = np.inner(parts, parts)
        pull = 1e-3 * np.trace(products) + 1e-300  # towards 1, for a term that has no effect
        factors = np.linalg.solve(products + pull * np.eye(3), np.inner(parts, rest) + pull)
        speed, shape, standing = factors.clip(1e-3, _FASTEST)
        stays = min(standing / speed, 1) if np.ptp(mean, (2, 3)).any() else 0
        return Convection(speed * uniform + shape * pattern, uniform + stays * pattern, stays)
