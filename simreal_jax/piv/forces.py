"""Weighing the terms of the momentum equation, to learn whether viscosity and time matter.

Each term is a gradient, which gives pressure, plus a rest. The rests of inertia and of viscosity
must cancel, which measures the viscosity. Where the viscous term has no rest, as in a laminar
channel, the flow cannot show the viscosity, although the pressure depends on it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from simreal_jax.piv.kinematics import Scale
from simreal_jax.piv.pressure import AtPoints, Integrator, rates

_FRAMES = 12
_FEWEST_FINE_POINTS, _FEWEST_COARSE_POINTS = 20, 60  # of the finest scale, and of the others
_MATTERS = 0.2  # the share of the pressure that a neglected term may have
_CURVED = 2.0  # the least ∇²u that is not noise, in units of the speed and the fluid's width
_BENT = 0.3  # the same for the acceleration, with the view's width
_HAS_REST = 0.25  # the share of the viscous term above which it is not a gradient
_MEASURED = 0.7  # the share of inertia's rest that a measured viscosity explains


@dataclass(frozen=True)
class _Term:
    """A force per unit mass, away from the boundaries."""

    size: float
    pressure: AtPoints
    rest: AtPoints


@dataclass(frozen=True)
class Forces:
    """Inertia, and the viscous term of a viscosity of 1."""

    inertia: _Term
    friction: _Term
    speed: float
    width: float  # of the widest part of the fluid
    view: float  # the shorter side

    @classmethod
    def of(cls, scale: Scale, dt: float | None, window: int, fewest: int) -> "Forces | None":
        """Without `dt` the terms are means over the frames. It needs `fewest` inner points."""
        seen = np.flatnonzero(np.isfinite(scale.velocity[0]).any((1, 2)))
        velocity = scale.velocity.astype(float)
        changes = [rates(q, dt, window) for q in velocity] if dt else 0 * velocity
        if dt:  # the differences are of lower order in the first and the last frames
            seen = seen[1:-1][:: 1 + len(seen) // _FRAMES]
        fluid = np.isfinite(changes[0][seen]).all(0)
        inner = ndimage.binary_erosion(fluid, np.ones((3, 3)))
        if not len(seen) or inner.sum() < fewest:
            return None
        grid = Integrator(fluid, scale.spacing)
        u, v, u_t, v_t = (grid.at_points(q[seen]) for q in (*velocity, *changes))

        def term(x: AtPoints, y: AtPoints) -> _Term:
            if not dt:
                x, y = x.mean(1, keepdims=True), y.mean(1, keepdims=True)
            p, kept = grid.potential(x, y), inner[fluid]
            rest = np.concatenate([(x - grid.d_dx @ p)[kept], (y - grid.d_dy @ p)[kept]])
            return _Term(_rms(np.concatenate([x[kept], y[kept]])), p, rest)

        return cls(
            inertia=term(-u_t - grid.carried(u, v, u, 0), -v_t - grid.carried(u, v, v, 0)),
            friction=term(grid.laplacian(u), grid.laplacian(v)),
            speed=_rms(np.hypot(u, v)),
            view=float(np.min(np.multiply(fluid.shape, scale.spacing))),
            width=2 * float(ndimage.distance_transform_edt(np.pad(fluid, 1), scale.spacing).max()),
        )

    @property
    def is_curved(self) -> bool:
        """Whether the velocity has enough curvature for viscosity to act on."""
        return self.friction.size * self.width**2 > _CURVED * self.speed

    @property
    def hides_viscosity(self) -> bool:
        """Whether the viscous term is a gradient, so that any viscosity fits the flow."""
        return self.is_curved and _rms(self.friction.rest) < _HAS_REST * self.friction.size

    @property
    def viscosity(self) -> float | None:
        """The viscosity that the flow shows, if it shows one."""
        a, b = self.inertia.rest.ravel(), self.friction.rest.ravel()
        if not self.is_curved or self.hides_viscosity:
            return None
        cancels = a @ b < 0 and (a @ b) ** 2 > _MEASURED * (a @ a) * (b @ b)
        return -(a @ b) / (b @ b) if cancels else None

    def contradicts(self, given: float) -> bool:
        """Whether the flow rules out this viscosity, and the pressure would be wrong with it."""
        if not self.is_curved or self.hides_viscosity:
            return False
        true = self.viscosity or 0
        pressure = self.inertia.pressure + true * self.friction.pressure
        if abs(given - true) * _rms(self.friction.pressure) < _MATTERS * _rms(pressure):
            return False
        if true:
            return not true / 2 < given < 2 * true
        return given * _rms(self.friction.rest) > 3 * _rms(self.inertia.rest)

    def imbalance(self, viscosity: float) -> float:
        """The share of the acceleration that neither pressure nor viscosity explains."""
        if self.inertia.size * self.view < _BENT * self.speed**2 or self.hides_viscosity:
            return 0.0
        rest = self.inertia.rest + (self.viscosity or viscosity) * self.friction.rest
        return _rms(rest) / self.inertia.size


def forces_of(found: Sequence[Scale], dt: float | None, window: int) -> list[Forces]:
    """The forces at each scale that has enough points. In a few points, any term is a gradient."""
    each = (
        Forces.of(scale, dt, window, _FEWEST_FINE_POINTS if i == 0 else _FEWEST_COARSE_POINTS)
        for i, scale in enumerate(found)
    )
    return [forces for forces in each if forces]


def _rms(x: np.ndarray) -> float:
    return float(np.sqrt(np.mean(x**2)))
