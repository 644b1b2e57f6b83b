"""Cleaning a window of frames: finding its spurious vectors, and filling them and its gaps.

Every function that takes an `Either` works in NumPy as well as in JAX. NumPy serves where compiling
would take longer than the work itself.
"""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float

from simreal_jax.data.outliers import spurious_in_windows

Either = Any  # an array of NumPy or of JAX
# The numbers of a fitted method. A field axis is always in the alphabetical order of the names.
# Every method has "mean" (field, y, x), and "scale" (field), the RMS fluctuation about that mean.
# Its "limit" (field) bounds the forecast fluctuations, since a regression may diverge in a rollout.
Arrays = Mapping[str, Either]
Fluctuations = Float[Either, "batch field time y x"]  # about the mean, in units of the scale
Mask = Bool[Either, "batch field time y x"]

_WIDTHS = (3.0, 1.2, 1.0)  # of the passes that fill a gap, in points and in frames
_LEAST_WEIGHT = 1e-3  # with less valid data than this in reach, a pass changes little


def cleaned(
    arrays: Arrays, frames: Float[Either, "batch field time y x"]
) -> tuple[Fluctuations, Mask]:
    """The fluctuations without gaps or spurious vectors, and where they are as measured."""
    xp = frames.__array_namespace__()
    valid = xp.isfinite(frames)
    x = xp.where(valid, frames - arrays["mean"][:, None], 0) / arrays["scale"][:, None, None, None]
    trusted = valid & ~spurious_in_windows(xp.where(valid, x, np.nan))
    x = xp.where(trusted, x, 0)
    if xp is np:
        return x if trusted.all() else _interpolated(x, trusted), trusted
    return jax.lax.cond(trusted.all(), lambda x, _: x, _interpolated, x, trusted), trusted


def _interpolated(x: Fluctuations, trusted: Mask) -> Fluctuations:
    """Fills the other points by Barnes's successive corrections in space and time.

    Each pass adds a Gaussian average of what the estimate still misses at the trusted points.
    """
    xp, weight, estimate = x.__array_namespace__(), trusted.astype(x.dtype), 0
    for width in _WIDTHS:
        both = smoothed(xp.stack([weight * (x - estimate), weight]), width)
        missed, total = in_time(_gaussian(x.shape[2], width), both)
        estimate = estimate + missed / (total + _LEAST_WEIGHT)
    return xp.where(trusted, x, estimate)


@functools.lru_cache(32)
def _gaussian(size: int, width: float) -> Float[np.ndarray, "size size"]:
    """The matrix that smooths a line of points. `width` is the standard deviation in points."""
    distance = np.abs(np.arange(size) - np.arange(size)[:, None]) / width
    weights = np.exp(-0.5 * distance**2) * (distance < 5)
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def smoothed(x: Float[Either, "*batch y x"], width: float) -> Float[Either, "*batch y x"]:
    """A Gaussian average over y and x."""
    rows, columns = (_gaussian(size, width) for size in x.shape[-2:])
    return rows @ (x.reshape(-1, len(columns)) @ columns.T).reshape(x.shape)


def in_time(
    weights: Float[np.ndarray, "sum time"], x: Float[Either, "*batch time y x"]
) -> Float[Either, "*batch sum y x"]:
    """Weighted sums of the frames."""
    return (weights @ x.reshape(*x.shape[:-2], -1)).reshape(*x.shape[:-3], -1, *x.shape[-2:])
