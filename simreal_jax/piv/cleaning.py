"""Cleaning measured velocity: reject spurious vectors, fill the gaps, and remove the noise.

`fit_cleaner` chooses every setting once for a recording. `cleaned` then works on any block of it.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import ndimage

from simreal_jax.data.outliers import Marks
from simreal_jax.piv import holes
from simreal_jax.piv.clusters import Outliers
from simreal_jax.piv.patches import Patches, denoised, learn_patches
from simreal_jax.piv.regions import Counts, Fluid, Velocity, fluid_points
from simreal_jax.piv.splines import Stiffness, interpolated

_RELATED = 0.2  # successive frames with a lower correlation are not time-resolved
_FRAMES_FOR_MEAN = 30
_TRIAL_POINTS, _TRIAL_SIDE = 150_000, 80  # the part of the frames on which stiffnesses are tried
_FEW_GAPS = 0.03
_TURN = 0.9  # the largest change of phase across a filled gap in time, in radians
_NARROWEST = 16  # a gap of this many points across is always filled
_CHOICES = {
    "along_t": (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0),
    "along_y": (0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 10.0),
    "decay": (1e-3, 0.03, 0.1, 0.3, 1.0),
}


@dataclass(frozen=True)
class Cleaner:
    """The settings for one recording."""

    fluid: Fluid
    standing: Fluid  # the bodies and shadows that do not move
    outliers: Outliers
    reach: tuple[int, int]  # the most frames, or else points, that a filled gap may span
    correlation: float  # of successive frames, about the mean flow
    background: Float[np.ndarray, "component 1 y x"]  # the mean flow
    scale: float  # the stiffness and the patches apply to (velocity − background) / scale
    stiffness: Stiffness
    patches: Patches | None

    @property
    def is_time_resolved(self) -> bool:
        """Whether a frame says anything about the next. If not, each is cleaned alone."""
        return self.correlation > _RELATED

    @property
    def noise(self) -> Float[np.ndarray, " component"] | None:
        """The estimated standard deviation of the measurement's noise."""
        return self.scale * self.patches.noise if self.patches else None


class Sample(NamedTuple):
    """Equally long stretches of consecutive frames, without their wrong vectors."""

    stretches: Sequence[Velocity]
    fluid: Fluid
    standing: Fluid
    outliers: Outliers

    @classmethod
    def of(
        cls, stretches: Sequence[Velocity], counts: Counts | None = None, frames: int = 0
    ) -> "Sample":
        """`counts` says in how many of a longer recording's `frames` each point is valid."""
        invalid = np.concatenate([np.isnan(each).any(0) for each in stretches])
        if counts is None:
            counts, frames = (~invalid).sum(0), len(invalid)
        fluid = fluid_points(counts, frames)
        swept = holes.swept_points(invalid, fluid)
        fluid, standing = fluid | (swept & (counts > 0)), ~fluid & ~swept
        stretches = [_in_fluid(each, fluid) for each in stretches]
        outliers = Outliers.of(np.concatenate(stretches, 1))
        kept = [np.where(outliers.wrong(each), np.nan, each) for each in stretches]
        kept = [each for each in kept if np.isfinite(each).any()]
        return cls(kept or stretches, fluid, standing, outliers)

    def corrected(self, change: Callable[[Velocity], Velocity]) -> "Sample":
        """The same sample with its components exchanged or reversed."""
        outliers = self.outliers._replace(tolerance=np.abs(change(self.outliers.tolerance)))
        return self._replace(stretches=[change(each) for each in self.stretches], outliers=outliers)


def fit_cleaner(sample: Sample) -> Cleaner:
    """Chooses the settings."""
    stretches, fluid, standing, outliers = sample
    correlation = _correlation(stretches)
    in_time = correlation > _RELATED
    reach = _reach(stretches, correlation)
    first = Stiffness(along_t=float(in_time))
    background, scale = _background(stretches, fluid, first)
    stretches = [(each - background) / scale for each in stretches]
    fullest = max(stretches, key=lambda each: np.isfinite(each).sum())
    stiffness = _cross_validated(fullest, fluid, first)
    filled = [interpolated(each, fluid, stiffness) for each in stretches]
    patches = learn_patches(filled, [np.isnan(each[0]) for each in stretches], fluid, in_time)
    return Cleaner(
        fluid, standing, outliers, reach, correlation, background, scale, stiffness, patches
    )


def cleaned(cleaner: Cleaner, velocity: Velocity) -> tuple[Velocity, Marks]:
    """The clean velocity, and where a measured vector was accepted.

    It is NaN in bodies, whether they stand or move, and in gaps that are too large to fill.
    An infinite velocity marks a body that is known.
    """
    known, velocity = np.isinf(velocity[0]), _in_fluid(velocity, cleaner.fluid)
    moving = known | holes.moving_bodies(np.isnan(velocity[0]), cleaner.standing)
    absent = moving | ~cleaner.fluid
    velocity[:, absent] = np.nan
    measured = np.isfinite(velocity[0]) & ~cleaner.outliers.wrong(velocity)
    if moving.any():
        measured |= _supported(velocity, measured, ndimage.maximum_filter(moving, (1, 3, 3)))
    absent |= holes.unfillable(~measured & cleaner.fluid, cleaner.fluid, *cleaner.reach)
    x = np.where(measured, (velocity - cleaner.background) / cleaner.scale, np.nan)
    clean, is_seen = np.full_like(x, np.nan), ~absent.all((1, 2))
    for frames in ndimage.find_objects(ndimage.label(is_seen)[0]):
        filled = interpolated(x[:, *frames], cleaner.fluid, cleaner.stiffness)
        if cleaner.patches:
            filled = denoised(filled, ~measured[frames], cleaner.patches)
            if (absent[frames] & cleaner.fluid).any():  # no patch has learned what a hole holds
                limit, raw = 3 * np.float32(cleaner.patches.noise.max()), x[:, *frames]
                filled = np.where(measured[frames], filled.clip(raw - limit, raw + limit), filled)
        clean[:, *frames] = cleaner.background + cleaner.scale * filled
    clean[:, absent] = np.nan
    return clean, measured


def _supported(velocity: Velocity, measured: Marks, beside: Marks) -> Marks:
    """The rejected vectors `beside` a body that resemble a neighbour. The flow is steep there."""
    t, y, x = np.nonzero(beside & ~measured & np.isfinite(velocity[0]))
    wide = np.pad(np.where(measured, velocity, np.nan), [(0, 0), (0, 0), (1, 1), (1, 1)])
    own, found = velocity[:, t, y, x], np.zeros_like(measured)
    for j, i in np.ndindex(3, 3):
        distance = np.linalg.norm(wide[:, t, y + j, x + i] - own, axis=0)
        found[t, y, x] |= distance < 0.6 * np.linalg.norm(own, axis=0)
    return found


def _reach(stretches: Sequence[Velocity], correlation: float) -> tuple[int, int]:
    """The widest gaps that can be filled, from how fast the flow changes in time and in space."""
    frames = int(_TURN / np.sqrt(2 * max(1 - correlation, 1e-3)) - 1) if correlation > 0 else 0
    x = stretches[0][:, :: 1 + stretches[0].shape[1] // 8].astype(float)
    x -= np.nanmean(stretches[0], (1, 2, 3), keepdims=True)

    def structure_function(k: int) -> float:
        along_y, along_x = x[..., k:, :] - x[..., :-k, :], x[..., k:] - x[..., :-k]
        return _mean_square(along_y) + _mean_square(along_x)

    growth = structure_function(4) - structure_function(2)  # the noise cancels in this difference
    wavenumber = np.sqrt(max(growth, 0) / (12 * _mean_square(x) or 1))
    return max(frames, 0), int(np.clip(np.pi / max(wavenumber, 1e-3), _NARROWEST, 100))


def _mean_square(x: np.ndarray) -> float:
    return float(np.nansum(x**2) / max(np.isfinite(x).sum(), 1))


def _in_fluid(velocity: Velocity, fluid: Fluid) -> Velocity:
    return np.where(np.isfinite(velocity).all(0) & fluid, velocity, np.nan).astype(np.float32)


def _correlation(stretches: Sequence[Velocity]) -> float:
    """1 − (mean squared change in a frame) / (2 variance), of sums over 2×2 points.

    The sums weaken the noise. Two frames, or a steady flow, give 0.
    """
    x = np.stack(stretches, 1)
    if min(x.shape[-2:]) > 1:
        k = 2 if x.size > 2**20 else 1  # a large sample needs no overlapping sums
        x = x[..., 1::k, :] + x[..., :-1:k, :].astype(float)
        x = x[..., 1::k] + x[..., :-1:k]
    x = x.astype(float, copy=False)
    changes, counts = np.diff(x, axis=2) ** 2, np.isfinite(x).sum((1, 2), keepdims=True)
    squares = np.nansum((x - np.nansum(x, (1, 2), keepdims=True) / np.maximum(counts, 1)) ** 2)
    if not np.nansum(changes):
        return 0.0
    return float(1 - np.nanmean(changes) / (2 * squares / np.maximum(counts - 1, 0).sum()))


def _background(
    stretches: Sequence[Velocity], fluid: Fluid, stiffness: Stiffness
) -> tuple[Float[np.ndarray, "component 1 y x"], float]:
    """The mean flow without its noise, and the velocity's spread. Few frames give a constant."""
    every = np.concatenate(stretches, 1)
    centre = np.nanmean(every, (1, 2, 3), float, keepdims=True).astype(np.float32)
    scale = float(np.sqrt(np.nanmean((every - centre) ** 2, dtype=float))) or 1.0
    if every.shape[1] < _FRAMES_FOR_MEAN:
        return centre * np.ones_like(fluid), scale
    filled = [interpolated((each - centre) / scale, fluid, stiffness) for each in stretches]
    mean, no_gaps = np.concatenate(filled, 1).mean(1, keepdims=True), ~fluid[None]
    if patches := learn_patches([mean], [no_gaps], fluid, in_time=False):
        mean = denoised(mean, no_gaps, patches)
    return centre + scale * mean, scale


def _cross_validated(x: Velocity, fluid: Fluid, start: Stiffness) -> Stiffness:
    """The stiffness that best predicts valid vectors which are hidden in clusters."""
    energy = ndimage.uniform_filter(np.nansum(x**2, (0, 1)), _TRIAL_SIDE // 2, mode="constant")
    centre = np.unravel_index(energy.argmax(), energy.shape)
    top, left = np.clip(
        np.subtract(centre, _TRIAL_SIDE // 2), 0, np.subtract(fluid.shape, _TRIAL_SIDE).clip(0)
    )
    window = np.s_[top : top + _TRIAL_SIDE, left : left + _TRIAL_SIDE]
    fluid = fluid[window]
    x = x[:, : _TRIAL_POINTS // fluid.size, *window]
    gaps = np.isnan(x[0]) & fluid
    if gaps.mean() > _FEW_GAPS:  # the recording's own gaps, at other places
        hidden = np.roll(gaps, np.array(fluid.shape) // 3, (1, 2))
    else:
        pattern = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=gaps.shape), 1.5)
        hidden = pattern > np.percentile(pattern, 95)
    hidden &= np.isfinite(x[0])
    if not hidden.any():  # as when the only gaps are whole frames
        return start

    @functools.cache
    def error(stiffness: Stiffness) -> float:
        filled = interpolated(np.where(hidden, np.nan, x), fluid, stiffness)
        return float(np.sum((filled - x)[:, hidden] ** 2))

    best = start
    for name, choices in _CHOICES.items():
        while (now := getattr(best, name)) in choices:  # an `along_t` of zero stays zero
            nearby = choices[max(choices.index(now) - 1, 0) : choices.index(now) + 2]
            better = min((best._replace(**{name: value}) for value in nearby), key=error)
            if error(better) >= 0.99 * error(best):
                break
            best = better
    return best
