"""Jitter of the whole frame, as from a camera that vibrates.

It adds the same velocity to all vectors, and its ∂u/∂t would become a pressure gradient. A stream
that pulsates does the same. So only a motion that is fast, tiny and uniform counts as jitter.
"""

import numpy as np
from jaxtyping import Float
from scipy import fft, ndimage

from simreal_jax.piv.regions import Velocity

Series = Float[np.ndarray, "component time"]

_FEWEST_FRAMES = 8
_FAST = 0.9  # the least change of phase in a frame, in radians, so a period under seven frames
_TINY = 0.3  # the largest RMS displacement, in spacings
_UNIFORM = 2.0  # the least ratio of the motion to its differences between the view's quarters


def has_jitter(velocity: Velocity, spacings_per_frame: float) -> bool:
    """Judges consecutive frames, in which a velocity of 1 moves by `spacings_per_frame`."""
    if velocity.shape[1] < _FEWEST_FRAMES:
        return False
    changes = np.diff(velocity[:2], axis=1)  # of the same points, since a body may move
    rows, columns = ((slice(n // 2), slice(n // 2, None)) for n in changes.shape[2:])
    series = np.array([_mean(changes), *(_mean(changes[..., y, x]) for y in rows for x in columns)])
    spectra, phases = _spectrum(series)
    whole, *quarters = spectra * (phases > _FAST)
    moved = np.sqrt(np.mean((whole / np.maximum(phases, _FAST) ** 2) ** 2)) * spacings_per_frame
    differences = np.mean((np.array(quarters) - whole) ** 2)
    return bool(np.mean(whole**2) > _UNIFORM**2 * differences and moved < _TINY)


def without_jitter(velocity: Velocity, expected: Velocity) -> tuple[Velocity, float]:
    """The frames without it, and the RMS of what is left of it in the change of one frame.

    `expected` is the change in one frame that the eddies cause. All other uniform change is jitter
    if it is fast. If it is slow, a Wiener filter keeps what is stronger than white jitter.
    """
    if velocity.shape[1] < _FEWEST_FRAMES:
        return velocity, 0.0
    other = _mean(np.diff(velocity, axis=1) - (expected[:, 1:] + expected[:, :-1]) / 2)
    spectra, phases = _spectrum(other)
    of_white, is_fast = 4 * np.sin(phases / 2) ** 2, phases > _FAST
    levels = spectra[:, is_fast] ** 2 / of_white[is_fast]
    # The median of a squared Gaussian is 0.455 of its mean. It ignores a vibration's few lines,
    # which reach the slow cosines only through the first and the last frame.
    noise = of_white * np.median(levels, 1, keepdims=True) / 0.455
    noise += 4 / len(phases) * levels.mean(1, keepdims=True)
    power = np.maximum(ndimage.uniform_filter1d(spectra**2, 3), 2 * noise + 1e-300)
    gain = ~is_fast * (1 - 2 * noise / power)
    jitter = np.pad(fft.idct((1 - gain) * spectra, norm="ortho").cumsum(1), [(0, 0), (1, 0)])
    jitter -= jitter.mean(1, keepdims=True)
    return velocity - jitter[..., None, None], float(np.sqrt(np.mean(gain * noise)))


def _mean(x: Velocity) -> Series:
    return np.nansum(x, (2, 3), float) / np.maximum(np.isfinite(x).sum((2, 3)), 1)


def _spectrum(x: Float[np.ndarray, "*batch time"]) -> tuple[np.ndarray, np.ndarray]:
    """The amplitudes of cosines, and their changes of phase in one frame."""
    return fft.dct(x, norm="ortho"), np.pi * np.arange(x.shape[-1]) / x.shape[-1]
