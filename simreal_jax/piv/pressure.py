"""Pressure from planar velocity, by least-squares integration of the momentum equation.

    ∇p / density = −∂u/∂t − (u·∇)u + viscosity ∇²u

The least-squares fit needs no boundary values. The edges of the view, of bodies and of shadows all
take the measured gradient. Every function returns p / density, with zero mean in each region.
"""

import functools

import numpy as np
from jaxtyping import Float, Int
from scipy import ndimage, sparse
from scipy.sparse.linalg import splu

from simreal_jax.piv.differences import derivative, neighbours, polynomial_fit
from simreal_jax.piv.regions import IN_FRAME, Fluid, Velocity
from simreal_jax.threads import in_parallel

AtPoints = Float[np.ndarray, "point time"]
Regions = Int[np.ndarray, "time y x"]

_WINDOWS = (7, 9, 13, 17, 21)  # the numbers of frames from which ∂u/∂t may be fitted
_AT_ONCE = 8  # frames; more would leave the cache


class Integrator:
    """The differences and the factorised Poisson matrix of one grid. `spacing` is (dy, dx)."""

    def __init__(self, fluid: Fluid, spacing: tuple[float, float]) -> None:
        self.fluid, self.spacing, self.regions = fluid, spacing, ndimage.label(fluid)[0]
        self.d_dy, self.d_dx = (derivative(fluid, axis, h) for axis, h in enumerate(spacing))
        count = int(fluid.sum())
        laplacian, self._sources = sparse.csr_array((count, count)), []
        for axis, (h, slope) in enumerate(zip(spacing, (self.d_dy, self.d_dx), strict=True)):
            ahead = neighbours(fluid, axis, 1)
            ends = np.stack([np.flatnonzero(ahead >= 0), ahead[ahead >= 0]], 1)  # of each edge
            difference, mean = (_of_edges(ends, w, count) for w in ([-1 / h, 1 / h], [0.5, 0.5]))
            laplacian += (divergence := difference.T.tocsr()) @ difference
            # The gradient's mean along an edge is the trapezoidal rule with its end correction.
            self._sources.append((divergence, mean, h * h / 12 * difference, slope))
        labels = self.regions[fluid]
        _, first, self._region = np.unique(labels, return_index=True, return_inverse=True)
        pins = np.bincount(first, minlength=count) / min(spacing) ** 2  # for each region's constant
        matrix = (laplacian + sparse.diags_array(pins, format="csr")).T  # it is symmetric
        # The factors are so sparse that SuperLU's usual blocks of columns would only cost time.
        self._solve = splu(
            matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0, relax=4, panel_size=2
        ).solve
        members = sparse.eye_array(len(first), format="csr")[self._region].T
        self._means = sparse.diags_array(1 / members.sum(1)) @ members

    def at_points(self, field: Float[np.ndarray, "time y x"]) -> AtPoints:
        """The values in the fluid, as the matrices take them."""
        return np.ascontiguousarray(field[:, self.fluid].T, float)

    def carried(self, u: AtPoints, v: AtPoints, q: AtPoints, viscosity: float) -> AtPoints:
        """(u, v)·∇q − viscosity ∇²q."""
        friction = viscosity * self.laplacian(q) if viscosity else 0
        return u * (self.d_dx @ q) + v * (self.d_dy @ q) - friction

    def laplacian(self, q: AtPoints) -> AtPoints:
        """∇²q."""
        return self.d_dx @ (self.d_dx @ q) + self.d_dy @ (self.d_dy @ q)

    def potential(self, p_x: AtPoints, p_y: AtPoints) -> AtPoints:
        """The values whose gradient is nearest to (p_x, p_y), with zero mean in each region."""
        sources = (
            divergence @ (mean @ q - correction @ (slope @ q))
            for q, (divergence, mean, correction, slope) in zip(
                (p_y, p_x), self._sources, strict=True
            )
        )
        p = self._solve(sum(sources))
        return p - (self._means @ p)[self._region]

    def integrated(self, p_x: AtPoints, p_y: AtPoints) -> Float[np.ndarray, "time y x"]:
        """The `potential` on the grid, with NaN outside the fluid."""
        return self.on_grid(self.potential(p_x, p_y))

    def within(self, fluid: Fluid) -> "Integrator":
        """The same grid with other fluid points."""
        return self if np.array_equal(fluid, self.fluid) else Integrator(fluid, self.spacing)

    def on_grid(self, values: AtPoints) -> Float[np.ndarray, "time y x"]:
        """The inverse of `at_points`, with NaN outside the fluid."""
        field = np.full((values.shape[1], *self.fluid.shape), np.nan)
        field[:, self.fluid] = values.T
        return field


def _of_edges(
    ends: Int[np.ndarray, "edge 2"], weights: list[float], points: int
) -> sparse.csr_array:
    """The matrix that weighs the values at the two ends of each edge."""
    entries = np.tile(weights, len(ends)), ends.ravel(), np.arange(0, ends.size + 1, 2)
    return sparse.csr_array(entries, (len(ends), points))


def wide_parts(fluid: Fluid) -> Fluid:
    """The fluid without its passages of one point, across which there is no derivative."""
    wide = ndimage.binary_opening(fluid, np.ones((2, 2)))
    return wide if wide.any() else fluid


def _connected(fluid: Fluid, count: int) -> Fluid:
    """The `count` largest regions. A part that a hole cuts off for a while has no known level."""
    regions, _ = ndimage.label(fluid)
    return fluid & np.isin(regions, np.bincount(regions[fluid]).argsort()[-count:])


def rates(
    x: Float[np.ndarray, "time y x"], dt: float, window: int
) -> Float[np.ndarray, "time y x"]:
    """∂/∂t within each point's stretches of valid frames. It is NaN in a stretch of one frame.

    It is the slope of a polynomial fitted to `window` frames. A `window` of 0 gives differences.
    """
    series = x.reshape(len(x), -1)
    if (valid := np.isfinite(series)).all() and len(x) > 1:
        return (_slopes(len(x), window) / dt @ series).reshape(x.shape)
    found = np.full(series.shape, np.nan)
    partial = np.flatnonzero(valid.any(0) & ~valid.all(0))
    patterns, kinds = np.unique(valid[:, partial], return_inverse=True, axis=1)
    groups = [partial[kinds.ravel() == kind] for kind in range(patterns.shape[1])]
    for points in filter(len, [np.flatnonzero(valid.all(0)), *groups]):
        for (frames,) in ndimage.find_objects(ndimage.label(valid[:, points[0]])[0]):
            if (count := frames.stop - frames.start) > 1:
                found[frames, points] = _slopes(count, window) @ series[frames, points] / dt
    return found.reshape(x.shape)


@functools.lru_cache(64)
def _slopes(count: int, window: int) -> sparse.csr_array:
    if window and count >= min(window, _WINDOWS[0]):
        return sparse.csr_array(polynomial_fit(count, min(window, count))[1])
    return derivative(np.ones(count, bool), 0, 1)


def balance(
    grid: Integrator,
    velocity: Velocity,
    dt: float,
    viscosity: float = 0.0,
    window: int = 0,
    rest: bool = False,
) -> Float[np.ndarray, "part time y x"]:
    """The pressure of consecutive frames. `rest` adds the x and y parts of ∇p that it misses.

    Where a body moves, the velocity is NaN, and each such frame gets a grid of its own.
    """
    changes = in_parallel(lambda q: rates(q, dt, window), velocity[:2])
    found = np.full((3 if rest else 1, *changes[0].shape), np.nan)
    masks = np.isfinite(changes[0]) & grid.fluid
    is_whole = (masks == grid.fluid).all((1, 2))
    whole = np.flatnonzero(is_whole)
    together = np.split(whole, range(_AT_ONCE, len(whole), _AT_ONCE))
    alone = np.flatnonzero(~is_whole)[:, None]

    def integrate(frames: Int[np.ndarray, " time"]) -> None:
        if not masks[frames].any():
            return
        own = grid
        if not is_whole[frames[0]]:
            own = grid.within(_connected(wide_parts(masks[frames[0]]), grid.regions.max()))
        u, v, u_t, v_t = (own.at_points(q[frames]) for q in (*velocity[:2], *changes))
        p_x, p_y = (-q_t - own.carried(u, v, q, viscosity) for q, q_t in ((u, u_t), (v, v_t)))
        p = own.potential(p_x, p_y)
        parts = (p, p_x - own.d_dx @ p, p_y - own.d_dy @ p) if rest else (p,)
        for out, part in zip(found, parts, strict=True):
            out[frames] = own.on_grid(part)

    in_parallel(integrate, [*together, *alone])
    return found


def centred(p: Float[np.ndarray, "time y x"]) -> tuple[Float[np.ndarray, "time y x"], Regions]:
    """The values less their mean in each region of each frame, and the numbers of those regions."""
    regions, _ = ndimage.label(np.isfinite(p), IN_FRAME)
    sums, sizes = np.bincount(regions.ravel(), p.ravel()), np.bincount(regions.ravel())
    return p - (sums / np.maximum(sizes, 1))[regions], regions


def time_window(
    grid: Integrator, noisy: Velocity, noise: Float[np.ndarray, " component"]
) -> tuple[int, float]:
    """The best `window` for frames with noise of this size, and the noise left in p, times dt.

    Only the potential part of ∂u/∂t enters the pressure, and its noise is at the largest scales,
    which no smoothing in space removes. So this minimises Mallows's estimate of the error in the
    velocity's smoothed potential.
    """
    frames = noisy.shape[1]
    white = np.random.default_rng(0).normal(size=noisy[:2].shape) * noise[:2, None, None, None]

    def potentials(start: int) -> list[AtPoints]:
        pieces = (each[:2, start : start + _AT_ONCE] for each in (noisy, white))
        return [grid.potential(*map(grid.at_points, piece)) for piece in pieces]

    potential, of_noise = np.concatenate(in_parallel(potentials, range(0, frames, _AT_ONCE)), 2)
    variance = np.mean(of_noise**2)
    risks = {0: 2 * variance}
    for window in (window for window in _WINDOWS if window <= frames):
        smooth = polynomial_fit(frames, window)[0]
        residual = np.mean((potential - potential @ smooth.T) ** 2)
        risks[window] = residual + 2 * variance * np.trace(smooth) / frames
    best = min(risks, key=risks.__getitem__)
    return best, float(np.sqrt(variance * np.mean((_slopes(frames, best) ** 2).sum(1))))


def moments(velocity: Velocity) -> Float[np.ndarray, "5 y x"]:
    """The sums of u, v, uu, uv and vv over the frames."""
    u, v = velocity[:2].astype(float)
    return np.stack([q.sum(0) for q in (u, v, u * u, u * v, v * v)])


def mean_pressure(
    grid: Integrator, means: Float[np.ndarray, "7 y x"], viscosity: float = 0.0
) -> Float[np.ndarray, "y x"]:
    """The mean pressure, from the means of the `moments`, of ∂u/∂t and of ∂v/∂t.

    ∇P / density = −⟨∂u/∂t⟩ − (U·∇)U − ∇·⟨u'u'⟩ + viscosity ∇²U
    """
    u, v, uu, uv, vv, u_t, v_t = (grid.at_points(each[None]) for each in means)
    uu, uv, vv = uu - u * u, uv - u * v, vv - v * v
    p_x = -u_t - grid.carried(u, v, u, viscosity) - grid.d_dx @ uu - grid.d_dy @ uv
    p_y = -v_t - grid.carried(u, v, v, viscosity) - grid.d_dx @ uv - grid.d_dy @ vv
    return grid.integrated(p_x, p_y)[0]
