"""Pressure from planar velocity, by least-squares integration of the momentum equation.

    ∇p / density = −∂u/∂t − (u·∇)u + viscosity ∇²u

The least-squares fit needs no boundary values. The edges of the view, of bodies and of shadows all
take the measured gradient. Every function returns p / density, with zero mean in each region.
"""

import numpy as np
from jaxtyping import Float
from scipy import ndimage, sparse
from scipy.sparse.linalg import splu

from simreal_jax.piv.differences import derivative, neighbours, polynomial_fit
from simreal_jax.piv.regions import Fluid, Velocity

AtPoints = Float[np.ndarray, "point time"]

_WINDOWS = (7, 9, 13, 17, 21)  # the numbers of frames from which ∂u/∂t may be fitted


class Integrator:
    """The differences and the factorised Poisson matrix of one grid. `spacing` is (dy, dx)."""

    def __init__(self, fluid: Fluid, spacing: tuple[float, float]) -> None:
        self.fluid, self.spacing, self.regions = fluid, spacing, ndimage.label(fluid)[0]
        self.d_dy, self.d_dx = (derivative(fluid, axis, h) for axis, h in enumerate(spacing))
        own = sparse.eye_array(int(fluid.sum()), format="csr")
        laplacian, self._sources = 0 * own, []
        for axis, (h, slope) in enumerate(zip(spacing, (self.d_dy, self.d_dx), strict=True)):
            ahead = neighbours(fluid, axis, 1)
            a, b = own[np.flatnonzero(ahead >= 0)], own[ahead[ahead >= 0]]
            # The gradient's mean from a to b, by the trapezoidal rule with its end correction.
            along_edge, difference = (a + b) / 2 - h / 12 * (b - a) @ slope, (b - a) / h
            laplacian += difference.T @ difference
            self._sources.append((difference.T @ along_edge).tocsr())
        _, first, self._region = np.unique(self.regions[fluid], True, True)
        pins = own[first].T @ own[first] / min(spacing) ** 2  # one for each region's constant
        self._solve = splu((laplacian + pins).tocsc(), "MMD_AT_PLUS_A", 0).solve
        members = sparse.eye_array(len(first), format="csr")[self._region].T
        self._means = sparse.diags_array(1 / members.sum(1)) @ members

    def at_points(self, field: Float[np.ndarray, "time y x"]) -> AtPoints:
        """The values in the fluid, as the matrices take them."""
        return np.ascontiguousarray(field[:, self.fluid].T, float)

    def carried(self, u: AtPoints, v: AtPoints, q: AtPoints, viscosity: float) -> AtPoints:
        """(u, v)·∇q − viscosity ∇²q."""
        q_x, q_y = self.d_dx @ q, self.d_dy @ q
        friction = viscosity * (self.d_dx @ q_x + self.d_dy @ q_y) if viscosity else 0
        return u * q_x + v * q_y - friction

    def integrated(self, p_x: AtPoints, p_y: AtPoints) -> Float[np.ndarray, "time y x"]:
        """The field whose gradient is nearest to (p_x, p_y), with NaN outside the fluid."""
        p = self._solve(self._sources[0] @ p_y + self._sources[1] @ p_x)
        return self.on_grid(self.centred(p))

    def centred(self, p: AtPoints) -> AtPoints:
        """The values less their mean in each region and frame."""
        return p - (self._means @ p)[self._region]

    def on_grid(self, values: AtPoints) -> Float[np.ndarray, "time y x"]:
        """The inverse of `at_points`, with NaN outside the fluid."""
        field = np.full((values.shape[1], *self.fluid.shape), np.nan)
        field[:, self.fluid] = values.T
        return field


def pressure(
    grid: Integrator, velocity: Velocity, dt: float, viscosity: float = 0.0, window: int = 0
) -> Float[np.ndarray, "time y x"]:
    """The pressure of consecutive frames without gaps. The first two components are u and v."""
    return grid.integrated(*gradient(grid, velocity, dt, viscosity, window))


def gradient(
    grid: Integrator, velocity: Velocity, dt: float, viscosity: float = 0.0, window: int = 0
) -> list[AtPoints]:
    """∂p/∂x and ∂p/∂y, as the momentum equation gives them.

    ∂u/∂t is the slope of a polynomial fitted to `window` frames, or else a plain difference.
    """
    u, v = map(grid.at_points, velocity[:2])
    frames = u.shape[1]
    if 0 < window <= frames:
        d_dt = polynomial_fit(frames, window)[1] / dt
    else:
        d_dt = derivative(np.ones(frames, bool), 0, dt).toarray()
    return [-(q @ d_dt.T) - grid.carried(u, v, q, viscosity) for q in (u, v)]


def time_window(grid: Integrator, noisy: Velocity, noise: Float[np.ndarray, " component"]) -> int:
    """The best `window` for frames that have no gaps, but still have noise of this size.

    Only the potential part of ∂u/∂t enters the pressure, and its noise is at the largest scales,
    which no smoothing in space removes. So this minimises Mallows's estimate of the error in the
    velocity's smoothed potential.
    """
    frames = noisy.shape[1]
    white = np.random.default_rng(0).normal(size=noisy[:2].shape) * noise[:2, None, None, None]
    potential, of_noise = (
        grid.at_points(grid.integrated(*map(grid.at_points, each[:2]))) for each in (noisy, white)
    )
    variance = np.mean(of_noise**2)
    risks = {0: 2 * variance}
    for window in (window for window in _WINDOWS if window <= frames):
        smooth = polynomial_fit(frames, window)[0]
        residual = np.mean((potential - potential @ smooth.T) ** 2)
        risks[window] = residual + 2 * variance * np.trace(smooth) / frames
    return min(risks, key=risks.__getitem__)


def moments(velocity: Velocity) -> Float[np.ndarray, "5 y x"]:
    """The sums of u, v, uu, uv and vv over the frames."""
    u, v = velocity[:2].astype(float)
    return np.stack([q.sum(0) for q in (u, v, u * u, u * v, v * v)])


def mean_pressure(
    grid: Integrator, means: Float[np.ndarray, "5 y x"], viscosity: float = 0.0
) -> Float[np.ndarray, "y x"]:
    """The mean pressure, from the `moments` divided by the number of frames.

    ∇P / density = −(U·∇)U − ∇·⟨u'u'⟩ + viscosity ∇²U
    """
    u, v, uu, uv, vv = (grid.at_points(each[None]) for each in means)
    uu, uv, vv = uu - u * u, uv - u * v, vv - v * v
    p_x = -grid.carried(u, v, u, viscosity) - grid.d_dx @ uu - grid.d_dy @ uv
    p_y = -grid.carried(u, v, v, viscosity) - grid.d_dx @ uv - grid.d_dy @ vv
    return grid.integrated(p_x, p_y)[0]
