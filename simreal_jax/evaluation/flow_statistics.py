"""Flow statistics: vorticity, Reynolds stresses and spectra. NaN marks an invalid point."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from scipy import signal

Plane = Float[np.ndarray, "y x"]
Frames = Float[np.ndarray, "time y x"]
Spectrum = Float[np.ndarray, " bin"]

_PADDING = 16  # zero padding in time, which locates a peak between the FFT's own frequencies
_FEWEST_PERIODS = 2


def valid_mean(x: Frames) -> Plane:
    """The time mean of the valid values. It is NaN, without a warning, where there are none."""
    count = (~np.isnan(x)).sum(0)
    return np.nansum(x, 0, np.float64) / np.where(count, count, np.nan)


def vorticity(u: Plane, v: Plane, x: np.ndarray, y: np.ndarray) -> Plane:
    """∂v/∂x − ∂u/∂y by central differences. It is NaN at and next to an invalid point."""
    curl = np.gradient(v, x, axis=-1) - np.gradient(u, y, axis=-2)
    return np.where(np.isnan(u + v), np.nan, curl)


def fluctuation(a: Frames) -> Frames:
    """a' = a − the time mean of a."""
    return a - valid_mean(a)


def stress(a: Frames, b: Frames) -> Plane:
    """The Reynolds stress: the time mean of a'b'."""
    return valid_mean(fluctuation(a) * fluctuation(b))


def energy_spectrum(
    fields: Sequence[Frames], dx: float, means: Sequence[Plane] = ()
) -> tuple[Spectrum, Spectrum]:
    """The wavenumbers k along x, and E(k), whose integral is half the fields' summed variance.

    Each row gets a Hann window, and an invalid point counts as zero fluctuation. Fluctuations
    are about the `means`, or else about the fields' own.
    """
    total = np.zeros(())
    for values, mean in zip(fields, means or map(valid_mean, fields), strict=True):
        rows = np.nan_to_num(values - mean)
        k, density = signal.periodogram(rows, 2 * np.pi / abs(dx), "hann", detrend=False)
        total = total + density.mean((0, 1)) / 2
    return k, total


def power_spectrum(fields: Sequence[Frames], dt: float) -> tuple[Spectrum, Spectrum]:
    """The frequencies, and the fields' summed power spectral density, averaged over all points."""
    total = np.zeros(())
    for values in fields:
        for row in np.nan_to_num(fluctuation(values)).swapaxes(0, 1):  # row by row, to save memory
            f, density = signal.periodogram(row.T, 1 / dt, "hann", _PADDING * len(row))
            total = total + density.mean(0) / values.shape[1]
    return f, total


def dominant_frequency(f: Spectrum, density: Spectrum, duration: float) -> float:
    """The frequency of the peak, or NaN if the record is too short to tell it from a drift."""
    peak = float(f[density.argmax()])
    return peak if peak * duration >= _FEWEST_PERIODS else np.nan
