"""Two laws that a resolved flow obeys, measured for any way of reading its components.

    continuity:           ∂u/∂x + ∂v/∂y ≈ 0
    vorticity equation:   ω(x + u Δt/2, t + Δt) ≈ ω(x − u Δt/2, t)

Both hold exactly in a planar flow, and roughly in a plane through 3-D turbulence. Both are measured
at several scales, because noise spoils the small scales and the edges spoil the large ones.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from simreal_jax.piv.holes import moving_bodies
from simreal_jax.piv.regions import Velocity, fluid_points

Block = Float[np.ndarray, "time y x"]
Samples = Float[np.ndarray, "step time place"]
Components = tuple[tuple[int, int], tuple[int, int]]  # the matrix from the file's u, v to the true

_FEWEST_LINES = 8  # of a coarse grid
_FEWEST_VALUES = 60
_FEWEST_FRAMES, _MOST_FRAMES, _MOST_VALUES = 24, 64, 2**16  # of one scale
_PAIRS, _POINTS = 8, 250  # of frames and of places, at which the vorticity is followed
_SHIFTS = np.geomspace(0.03, 12, 16)  # the RMS distances that are tried, in grid spacings
_ROUNDING = 1e-5  # a smaller share of a value may be an error of float32
_TINY = 0.1  # in grid spacings
_EXACT = 0.03  # a misfit that no other scale needs to improve
_ROTATIONAL = 0.1  # the least share of the vorticity in the change of the velocity gradient


class Transport(NamedTuple):
    """How well the velocity carries the vorticity, if one frame lasts each of these `steps`."""

    steps: Float[np.ndarray, " step"]  # ascending, from negative to positive
    misfits: Float[np.ndarray, " step"]  # the share of the change of ω that is left unexplained
    is_sharp: bool  # false if the best step is tiny, or so long that the eddies leave the view

    @property
    def step(self) -> float:
        """The time step that fits best."""
        return float(self.steps[self.misfits.argmin()])

    @property
    def misfit(self) -> float:
        """The misfit of the best time step."""
        return float(self.misfits.min())

    def at(self, step: float) -> float:
        """The misfit of any time step."""
        return float(np.interp(step, self.steps, self.misfits, 1, 1))


@dataclass(frozen=True)
class Scale:
    """The smoothed velocity on a coarse grid, with NaN near the edges and the bodies."""

    velocity: Velocity
    spacing: tuple[float, float]  # (dy, dx)

    @functools.cached_property
    def gradient(self) -> Float[np.ndarray, "component axis time y x"]:
        """The derivatives along x, and then along y."""
        slopes = np.stack(np.gradient(self.velocity, *self.spacing, axis=(2, 3))[::-1], 1)
        return np.where(np.isfinite(slopes).all((0, 1)), slopes, np.nan)

    @functools.cached_property
    def slopes(self) -> Float[np.ndarray, "component axis value"]:
        """The valid values of `gradient`."""
        return self.gradient[:, :, np.isfinite(self.gradient[0, 0])].astype(float)

    def divergence(self, components: Components) -> float:
        """The mean square of the divergence, over that of the whole gradient.

        It is 0 in a planar flow, 1/6 in isotropic turbulence, and 1/2 in noise.
        """
        g = _turned(components, self.slopes)
        return float(np.sum((g[0, 0] + g[1, 1]) ** 2) / np.sum(g**2))

    def stretching(self) -> tuple[float, float]:
        """The correlation of ∂u/∂x with ∂v/∂y, and the ratio of their standard deviations."""
        (xx, xy), (_, yy) = np.cov(self.slopes[0, 0], self.slopes[1, 1])
        if min(xx, yy) < 1e-9 * np.mean(self.slopes**2):
            return 0.0, 1.0
        return float(xy / np.sqrt(xx * yy)), float(np.sqrt(xx / yy))

    def axisymmetric_divergence(self, components: Components) -> float:
        """As `divergence`, for a flow about the best axis along x or y: it adds v / r or u / r."""
        valid, found = np.isfinite(self.gradient[0, 0]), []
        planar, velocity = np.trace(_turned(components, self.slopes)), self.velocity
        for radial, place, h in zip(
            _turned(components, velocity)[::-1], np.nonzero(valid)[1:], self.spacing, strict=True
        ):
            moment = h * place * planar + radial[valid]  # this is `planar` times the axis's place
            axis = moment @ planar / (planar @ planar or 1)
            found.append(np.sum((moment - axis * planar) ** 2 / ((h * place - axis) ** 2 + h**2)))
        return float(min(found) / np.sum(self.slopes**2))

    def lasting_divergence(self, components: Components) -> float | None:
        """As `divergence`, of the fluctuations that last to the next frame, so without noise."""
        g = _turned(components, self.gradient - _time_mean(self.gradient))
        div, whole = g[0, 0] + g[1, 1], _mean(g[:, :, 1:] * g[:, :, :-1])
        if not whole > max(0.5 * _mean(g**2), _ROUNDING**2 * np.mean(self.slopes**2)):
            return None
        return _mean(div[1:] * div[:-1]) / (4 * whole)

    @property
    def correlation(self) -> float:
        """That of successive frames, about the mean flow."""
        x = self.velocity - _time_mean(self.velocity)
        changes = _mean(x**2) > _ROUNDING**2 * _mean(self.velocity**2)
        return 1 - _mean(np.diff(x, axis=1) ** 2) / (2 * _mean(x**2)) if changes else 0

    @property
    def turn(self) -> float:
        """The typical change of phase from one frame to the next, in radians."""
        first, second = (_mean(np.diff(self.velocity, n, axis=1) ** 2) for n in (1, 2))
        return float(np.sqrt(second / first)) if first else 0.0

    @property
    def is_steady(self) -> bool:
        """Whether the frames differ by far less than the places do."""
        mean = _time_mean(self.velocity)
        pattern = _mean((mean - np.nanmean(mean, (1, 2, 3), keepdims=True)) ** 2)
        return _mean((self.velocity - mean) ** 2) <= max(pattern / 400, _mean(mean**2) / 4000)

    @property
    def passage(self) -> float:
        """The time in which the flow carries a pattern over half of its wavelength."""
        x, g = (q - _time_mean(q) for q in (self.velocity, self.gradient))
        return np.pi * np.sqrt(_mean(x**2) / (2 * _mean(g**2) * _mean(self.velocity**2) or np.inf))

    @functools.cached_property
    def eddies(self) -> float:
        """About how many independent values the gradient has, in space and time together."""
        g, weights = self.gradient, np.sum(self.slopes**2, (0, 1))
        count = weights.sum() ** 2 / (weights @ weights)  # a thin layer may hold all the gradient
        for axis in (2, 3, 4):
            change = np.diff(g, axis=axis) ** 2
            if np.isfinite(change).any():
                loss = np.nanmean(change, dtype=float) / (2 * np.mean(self.slopes**2))
                count *= np.clip(np.sqrt(2 * loss / np.pi), 1 / g.shape[axis], 1)
        return float(count)

    @functools.cached_property
    def lags(self) -> list[int]:
        """One frame, and a longer time in which a slow flow changes by more than its noise."""
        x, frames = self.velocity[..., ::2, ::2], self.velocity.shape[1]
        changes = {
            lag: _mean((x[:, lag:] - x[:, :-lag]) ** 2)
            for lag in (1, 2, 4, 8, 16)
            if lag == 1 or 3 * lag <= frames
        }
        allowed = changes[1] + 0.4 * _mean((x - _time_mean(x)) ** 2)
        longest = 1
        for lag, change in changes.items():
            if change > allowed:
                break
            longest = lag
        return sorted({1, longest})

    def transport(self, components: Components, lag: int) -> Transport | None:
        """Follows the vorticity over `lag` frames. It gives None if there is none that changes.

        Each end is the mean of up to `lag` frames, which weakens the noise.
        """
        frames = self.velocity.shape[1]
        first = np.unique(np.linspace(0, frames - 2 * lag, _PAIRS).astype(int))
        times = first[:, None] + np.arange(2 * lag).reshape(2, 1, lag)  # (end, pair, frame)
        g = _turned(components, _time_mean(self.gradient[:, :, times])[..., 0, :, :])
        before, after = g[1, 0] - g[0, 1]
        energy = np.nansum((after - before) ** 2, 0, float)
        if not energy.sum() > _ROTATIONAL * np.nansum((g[:, :, 1] - g[:, :, 0]) ** 2, dtype=float):
            return None
        # The places are drawn from those where the vorticity changes much.
        active = np.flatnonzero(energy > 0.1 * energy[energy > 0].mean())
        y, x = np.unravel_index(
            np.random.default_rng(0).permutation(active)[:_POINTS], energy.shape
        )
        middle = _time_mean(self.velocity[:, times])[..., 0, y, x].mean(1)
        rate = _turned(components, middle)[::-1] / np.reshape(self.spacing, (2, 1, 1))
        if not (speed := np.sqrt(2 * _mean(rate**2))):
            return None
        change = (after - before)[:, y, x]

        def misfits(shifts: Float[np.ndarray, " step"]) -> Float[np.ndarray, "2 step"]:
            dy, dx = (shifts[:, None, None] * rate[:, None] / (2 * speed)).astype(np.float32)
            a, b = _at(before, y - dy, x - dx), _at(after, y + dy, x + dx)
            valid = np.isfinite(a + b + change)
            left, still, *own = (_squares(q, valid) for q in (b - a, change, a, b))
            # Without the second limit, a shift into a calm region would seem to fit.
            whole = np.minimum(still, own[0] + own[1])
            whole[0] = np.minimum(whole[0], sum(_spread(q, valid) for q in (a, b)))
            is_enough = valid.sum((1, 2)) >= max(_FEWEST_VALUES, np.isfinite(change).sum() / 4)
            return np.divide(left, whole, np.ones_like(left), where=is_enough & (whole > 0))

        shifts = np.concatenate([-_SHIFTS[::-1], _SHIFTS])
        coarse = misfits(shifts)
        kind = int(len(first) > 3 and coarse[1].min() < coarse[0].min())  # which sum of `_squares`
        near = shifts[coarse[kind].argmin()] * np.geomspace(0.72, 1.39, 10)
        shifts, found = np.append(shifts, near), np.append(coarse[kind], misfits(near)[kind])
        order = shifts.argsort()
        shifts, found = shifts[order], found[order]
        best = found.argmin()
        is_sharp = abs(shifts[best]) > _TINY and (found[max(best - 1, 0) : best + 2] != 1).all()
        return Transport(shifts / (speed * lag), found, bool(is_sharp))


def liveliest(velocity: Velocity) -> slice:
    """The frames to judge. They are the first ones, unless later ones change far more."""
    changes = np.nansum(np.diff(velocity[..., ::3, ::3], axis=1) ** 2, (0, 2, 3), float)
    if len(changes) < _MOST_FRAMES:
        return slice(None)
    usual = np.median(sliding_window_view(changes, _MOST_FRAMES - 1), 1)
    start = int(usual.argmax()) if usual.max() > 4 * usual[0] else 0
    return slice(start, start + _MOST_FRAMES)


def scales(velocity: Velocity, spacing: tuple[float, float]) -> list[Scale]:
    """The velocity's first two components on ever coarser grids, if they have any gradient."""
    velocity = velocity[:2]
    found = [Scale(x, (k * spacing[0], k * spacing[1])) for k, x in _pyramid(velocity)]
    least = _ROUNDING * np.sqrt(_mean(velocity[:, ::4] ** 2)) / max(spacing)
    return [
        each
        for each in found
        if each.slopes.shape[-1] >= _FEWEST_VALUES and np.sqrt(np.mean(each.slopes**2)) > least
    ]


def best_transport(found: Sequence[Scale], components: Components) -> Transport | None:
    """The clearest result of any scale and lag."""
    results = []
    tries = [(each, lag) for each in found if each.velocity.shape[1] > 1 for lag in each.lags[::-1]]
    for scale, lag in tries:
        if result := scale.transport(components, lag):
            results.append(result)
            if result.misfit < _EXACT:
                break
    return min(results, key=lambda result: result.misfit, default=None)


def _pyramid(velocity: Velocity) -> Iterator[tuple[int, Velocity]]:
    """Averages over 1, 2×2, 4×4... points, each smoothed, with the number of points per side."""
    weight = np.isfinite(velocity).all(0)
    centre = np.nanmean(velocity, (1, 2, 3), keepdims=True)
    sums = np.array([*np.where(weight, velocity - centre, 0), weight], np.float32)
    standing = ~fluid_points(weight.sum(0), len(weight))
    bodies = standing | moving_bodies(~weight, standing)
    sums[:2, bodies] = np.nan  # unlike a gap, a body is not filled
    side, given = 1, 0
    while min(sums.shape[2:]) >= (_FEWEST_LINES if side > 1 else 5) and given < 3:
        rows, columns = (size // 2 * 2 for size in sums.shape[2:])
        frames = _MOST_VALUES // (rows * columns)
        if frames >= min(len(weight), _FEWEST_FRAMES) or min(rows, columns) < 2 * _FEWEST_LINES:
            yield side, centre + _smoothed(sums[:, : max(frames, _FEWEST_FRAMES)])
            given += 1
        even = sums[..., :rows, :columns]
        sums = np.mean([even[..., i::2, j::2] for i in (0, 1) for j in (0, 1)], 0)
        side *= 2


def _smoothed(sums: Float[np.ndarray, "3 time y x"]) -> Velocity:
    """A weighted mean over 3×3 points, after small gaps were closed with a wider one."""
    fluid = np.where(np.isnan(sums[0]), np.float32(0), sums)
    *wide, weight = ndimage.gaussian_filter(fluid, (0, 0, 1, 1), mode="constant", truncate=2)
    guess = np.where(weight > 0.4, wide / np.maximum(weight, 0.4), np.nan)
    x = np.where(sums[2] > 0.999, sums[:2], sums[:2] + (1 - sums[2]) * guess)
    for axis in (2, 3):
        x = ndimage.convolve1d(x, [0.25, 0.5, 0.25], axis, mode="constant", cval=np.nan)
    return x


def _at(field: Block, y: np.ndarray, x: np.ndarray) -> Samples:
    """Interpolates each frame linearly. The edges are NaN, so the outside is too."""
    _, rows, columns = field.shape
    y, x = (np.nan_to_num(q).clip(0, size - 1.001) for q, size in ((y, rows), (x, columns)))
    j, i = y.astype(np.int32), x.astype(np.int32)
    corner = (np.arange(len(field), dtype=np.int32)[:, None] * rows + j) * columns + i
    a, b, c, d = (field.take(corner + k) for k in (0, 1, columns, columns + 1))
    low, high = a + (x - i) * (b - a), c + (x - i) * (d - c)
    return low + (y - j) * (high - low)


def _time_mean(x: Float[np.ndarray, "*batch time y x"]) -> Float[np.ndarray, "*batch 1 y x"]:
    valid: Bool[np.ndarray, "*batch time y x"] = np.isfinite(x)
    count = valid.sum(-3, x.dtype, keepdims=True)
    return np.where(valid, x, 0).sum(-3, keepdims=True) / np.where(count, count, np.nan)


def _squares(x: Samples, valid: Bool[np.ndarray, "step time place"]) -> Float[np.ndarray, "2 step"]:
    """The sum of the squares, as they are and less each place's mean in time.

    The second sum leaves out what steady forces and stresses do, but needs more frames.
    """
    x = np.where(valid, x, 0).astype(float)
    whole = (x**2).sum((1, 2))
    return np.stack([whole, whole - (x.sum(1) ** 2 / np.maximum(valid.sum(1), 1)).sum(1)])


def _spread(x: Samples, valid: Bool[np.ndarray, "step time place"]) -> Float[np.ndarray, " step"]:
    """The sum of the squared differences from the overall mean."""
    return _squares(*(q.reshape(len(q), -1, 1) for q in np.broadcast_arrays(x, valid)))[1]


def _turned(
    components: Components, x: Float[np.ndarray, "2 *rest"]
) -> Float[np.ndarray, "2 *rest"]:
    """The matrix `components` times x. Each of its rows has only one entry that is not zero."""
    return np.stack([a * x[0] if a else b * x[1] for a, b in components])


def _mean(x: np.ndarray) -> float:
    return float(np.nansum(x, dtype=float) / max(np.isfinite(x).sum(), 1))
