"""Cleaning measured velocity: reject spurious vectors, fill the gaps, and remove the noise.

`fit_cleaner` chooses every setting once for a recording. `cleaned` then works on any block of it.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy import ndimage

from simreal_jax.piv.median_test import Marks, spurious, tolerance
from simreal_jax.piv.patches import Patches, denoised, learn_patches
from simreal_jax.piv.regions import Fluid, Velocity, fluid_points
from simreal_jax.piv.splines import Stiffness, interpolated

_RELATED = 0.2  # successive frames with a lower correlation are not time-resolved
_FRAMES_FOR_MEAN = 30
_TRIAL_POINTS, _TRIAL_SIDE = 150_000, 80  # the part of the frames on which stiffnesses are tried
_FEW_GAPS = 0.03
_CHOICES = {
    "along_t": (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0),
    "along_y": (0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 10.0),
    "decay": (1e-3, 0.03, 0.1, 0.3, 1.0),
}


@dataclass(frozen=True)
class Cleaner:
    """The settings for one recording."""

    fluid: Fluid
    tolerance: Float[np.ndarray, " component"]  # of the median test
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


def fit_cleaner(stretches: Sequence[Velocity], fluid: Fluid | None = None) -> Cleaner:
    """Chooses the settings from one or more equally long stretches of consecutive frames.

    Without `fluid`, the bodies and shadows are found from these frames too.
    """
    if fluid is None:
        valid = np.concatenate([np.isfinite(each).all(0) for each in stretches])
        fluid = fluid_points(valid.sum(0), len(valid))
    stretches = [_in_fluid(each, fluid) for each in stretches]
    for _ in range(2):  # many spurious vectors make the first tolerance too large
        epsilon = tolerance(np.concatenate(stretches, 1))
        stretches = [np.where(spurious(each, epsilon), np.nan, each) for each in stretches]
    correlation = _correlation(stretches)
    in_time = correlation > _RELATED
    first = Stiffness(along_t=float(in_time))
    background, scale = _background(stretches, fluid, first)
    stretches = [(each - background) / scale for each in stretches]
    fullest = max(stretches, key=lambda each: np.isfinite(each).sum())
    stiffness = _cross_validated(fullest, fluid, first)
    filled = [interpolated(each, fluid, stiffness) for each in stretches]
    patches = learn_patches(filled, [np.isnan(each[0]) for each in stretches], fluid, in_time)
    return Cleaner(fluid, epsilon, correlation, background, scale, stiffness, patches)


def cleaned(cleaner: Cleaner, velocity: Velocity) -> tuple[Velocity, Marks]:
    """The clean velocity, with NaN outside the fluid, and where a measured vector was accepted."""
    velocity = _in_fluid(velocity, cleaner.fluid)
    measured = np.isfinite(velocity[0]) & ~spurious(velocity, cleaner.tolerance)
    x = np.where(measured, (velocity - cleaner.background) / cleaner.scale, np.nan)
    x = interpolated(x, cleaner.fluid, cleaner.stiffness)
    if cleaner.patches:
        x = denoised(x, ~measured, cleaner.patches)
    return np.where(cleaner.fluid, cleaner.background + cleaner.scale * x, np.nan), measured


def _in_fluid(velocity: Velocity, fluid: Fluid) -> Velocity:
    return np.where(np.isfinite(velocity).all(0) & fluid, velocity, np.nan).astype(np.float32)


def _correlation(stretches: Sequence[Velocity]) -> float:
    """1 − (mean squared change in a frame) / (2 variance), of sums over 2×2 points.

    The sums weaken the noise. Two frames, or a steady flow, give 0.
    """
    x = np.stack(stretches, 1).astype(float)
    if min(x.shape[-2:]) > 1:
        x = x[..., 1:, 1:] + x[..., 1:, :-1] + x[..., :-1, 1:] + x[..., :-1, :-1]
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
    fluid = fluid[window := np.s_[top : top + _TRIAL_SIDE, left : left + _TRIAL_SIDE]]
    x = x[:, : _TRIAL_POINTS // fluid.size, *window]
    gaps = np.isnan(x[0]) & fluid
    if gaps.mean() > _FEW_GAPS:  # the recording's own gaps, at other places
        hidden = np.roll(gaps, np.array(fluid.shape) // 3, (1, 2))
    else:
        pattern = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=gaps.shape), 1.5)
        hidden = pattern > np.percentile(pattern, 95)
    hidden &= np.isfinite(x[0])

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
