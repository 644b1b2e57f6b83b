"""Pressure from planar velocity, by least-squares integration of the momentum equation.

    ∇p / density = −∂u/∂t − (u·∇)u + viscosity ∇²u

The least-squares fit needs no boundary values. The edges of the view, of bodies and of shadows all
take the measured gradient. Every function returns p / density, with zero mean in each region.
"""

import functools
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float, Int
from scipy import ndimage, sparse
from scipy.sparse.linalg import splu

from simreal_jax.piv.differences import derivative, neighbours, polynomial_fit
from simreal_jax.piv.regions import IN_FRAME, Fluid, Velocity
from simreal_jax.threads import in_parallel

AtPoints = Float[np.ndarray, "point time"]
Pair = Float[
    np.ndarray, "2 point time"
]  # a potential and a stream function; see `Integrator.split`
Regions = Int[np.ndarray, "time y x"]

_WINDOWS = (7, 9, 13, 17, 21)  # the numbers of frames from which ∂u/∂t may be fitted
_LARGE_SCALE = 4  # in points; see `Integrator.smoothed`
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
        self._laplacian, self._solve = laplacian, _solver(laplacian, pins)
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
        return self.poisson(np.add(*sources))

    def poisson(self, sources: AtPoints) -> AtPoints:
        """The solution of −∇²p = sources, which must sum to zero in each region."""
        p = self._solve(sources)
        return p - self.mean(p)

    def mean(self, q: AtPoints) -> AtPoints:
        """For each point, the mean over its region."""
        return (self._means @ q)[self._region]

    def split(self, x: AtPoints, y: AtPoints) -> Pair:
        """The `potential` p of a vector, and the stream function of the rest, vector − ∇p."""
        p = self.potential(x, y)
        return np.stack([p, self.potential(self.d_dy @ p - y, x - self.d_dx @ p)])

    def smoothed(self, q: AtPoints) -> AtPoints:
        """The large scales of q. It diffuses through the fluid only, and so never across a body."""
        return self._diffused(q) / (_LARGE_SCALE**2 * np.prod(self.spacing))

    @functools.cached_property
    def _diffused(self) -> Callable[[AtPoints], AtPoints]:
        rate = 1 / (_LARGE_SCALE**2 * np.prod(self.spacing))
        return _solver(self._laplacian, np.full(len(self._region), rate))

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


def _solver(
    laplacian: sparse.csr_array, diagonal: Float[np.ndarray, " point"]
) -> Callable[[AtPoints], AtPoints]:
    matrix = (laplacian + sparse.diags_array(diagonal, format="csr")).T  # it is symmetric
    # The factors are so sparse that SuperLU's usual blocks of columns would only cost time.
    return splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0, relax=4, panel_size=2).solve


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
) -> Float[np.ndarray, "3 time y x"]:
    """The pressure from the measured ∂u/∂t, and the x and y parts of ∇p that it misses."""

    def parts(own: Integrator, u: AtPoints, v: AtPoints, *changes: AtPoints) -> list[AtPoints]:
        p = own.potential(*(gradient := momentum(own, u, v, changes, viscosity)))
        return [p, gradient[0] - own.d_dx @ p, gradient[1] - own.d_dy @ p]

    changes = in_parallel(lambda q: rates(q, dt, window), velocity[:2])
    return in_each_frame(grid, [*velocity[:2], *changes], parts, 3)


def momentum(
    grid: Integrator, u: AtPoints, v: AtPoints, changes: Sequence[AtPoints], viscosity: float
) -> list[AtPoints]:
    """∇p / density, if ∂u/∂t and ∂v/∂t are these `changes`."""
    return [-q_t - grid.carried(u, v, q, viscosity) for q, q_t in zip((u, v), changes, strict=True)]


def in_each_frame(
    grid: Integrator,
    fields: Sequence[Float[np.ndarray, "time y x"]],
    function: Callable[..., Sequence[AtPoints]],
    results: int,
) -> Float[np.ndarray, "result time y x"]:
    """Calls `function` with a grid and the fields at its points, for a few frames at a time.

    Where a body moves, the last field is NaN, and each such frame gets a grid of its own.
    """
    found = np.full((results, *fields[-1].shape), np.nan)
    masks = np.isfinite(fields[-1]) & grid.fluid
    is_whole = (masks == grid.fluid).all((1, 2))
    whole = np.flatnonzero(is_whole)
    together = np.split(whole, range(_AT_ONCE, len(whole), _AT_ONCE))
    alone = np.flatnonzero(~is_whole)[:, None]

    def compute(frames: Int[np.ndarray, " time"]) -> None:
        if not masks[frames].any():
            return
        own = grid
        if not is_whole[frames[0]]:
            own = grid.within(_connected(wide_parts(masks[frames[0]]), grid.regions.max()))
        parts = function(own, *(own.at_points(q[frames]) for q in fields))
        for out, part in zip(found, parts, strict=True):
            out[frames] = own.on_grid(part)

    in_parallel(compute, [*together, *alone])
    return found


def centred(p: Float[np.ndarray, "time y x"]) -> tuple[Float[np.ndarray, "time y x"], Regions]:
    """The values less their mean in each region of each frame, and the numbers of those regions."""
    regions, _ = ndimage.label(np.isfinite(p), IN_FRAME)
    sums, sizes = np.bincount(regions.ravel(), p.ravel()), np.bincount(regions.ravel())
    return p - (sums / np.maximum(sizes, 1))[regions], regions


def time_window(grid: Integrator, noisy: Velocity, noise: Float[np.ndarray, " component"]) -> int:
    """The best `window` for frames with noise of this size.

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
    return min(risks, key=risks.__getitem__)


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
