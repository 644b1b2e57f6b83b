"""What a fluids reader checks, from arrays in which NaN is an invalid point."""

from collections.abc import Sequence

import numpy as np
from scipy import signal

_PADDING = 16  # of a record in time, to place a peak between the frequencies of its own transform
_FEWEST_PERIODS = 2


def valid_mean(x: np.ndarray, axis: int | tuple[int, ...] | None = 0) -> np.ndarray:
    """The mean of the valid values; NaN, without a warning, where there is none."""
    count = (~np.isnan(x)).sum(axis)
    return np.nansum(x, axis, np.float64) / np.where(count, count, np.nan)


def vorticity(u: np.ndarray, v: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """∂v/∂x − ∂u/∂y of (..., H, W) by central differences; NaN at and beside an invalid point."""
    curl = np.gradient(v, x, axis=-1) - np.gradient(u, y, axis=-2)
    return np.where(np.isnan(u + v), np.nan, curl)


def fluctuation(a: np.ndarray) -> np.ndarray:
    """(T, H, W) less each point's mean in time."""
    return a - valid_mean(a)


def stress(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """(T, H, W) twice → (H, W), the mean in time of the product of their fluctuations."""
    return valid_mean(fluctuation(a) * fluctuation(b))


def energy_spectrum(fields: Sequence[np.ndarray], dx: float) -> tuple[np.ndarray, np.ndarray]:
    """Wavenumbers along x, and the density whose integral is half the summed variances.

    The fields are (T, H, W). Rows have a Hann window, and an invalid point has no fluctuation.
    """
    total = np.zeros(())
    for values in fields:
        rows = np.nan_to_num(fluctuation(values))
        k, density = signal.periodogram(rows, 2 * np.pi / abs(dx), "hann", detrend=False)
        total = total + density.mean((0, 1)) / 2
    return k, total


def power_spectrum(fields: Sequence[np.ndarray], dt: float) -> tuple[np.ndarray, np.ndarray]:
    """Frequencies, and the density of the summed variances, averaged over points of (T, H, W)."""
    total = np.zeros(())
    for values in fields:
        for row in np.nan_to_num(fluctuation(values)).swapaxes(0, 1):  # padded, all would be large
            f, density = signal.periodogram(row.T, 1 / dt, "hann", _PADDING * len(row))
            total = total + density.mean(0) / values.shape[1]
    return f, total


def dominant_frequency(f: np.ndarray, density: np.ndarray, duration: float) -> float:
    """Where the spectrum peaks; NaN if the record is too short for that to be more than a drift."""
    peak = float(f[density.argmax()])
    return peak if peak * duration >= _FEWEST_PERIODS else np.nan
