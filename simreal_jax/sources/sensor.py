"""A synthetic PIV system, which turns a true velocity field into an imperfect measurement."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float
from scipy import ndimage, special

Velocity = Float[np.ndarray, "2 time y x"]


@dataclass(frozen=True)
class Sensor:
    """Lengths are in vector spacings, times in frames, and speeds in the flow's own units."""

    window: float = 2.0  # the side of an interrogation window; at 2, windows overlap by half
    noise: float = 0.05  # the standard deviation of each component's error
    spurious: float = 0.0025  # the share of vectors that come from a wrong correlation peak
    search: float = 3.0  # each component of such a vector is uniform between ± this speed
    gaps: float = 0.1  # the share of vectors that are lost where there are too few particles
    gap_size: float = 1.5  # the Gaussian width of the pattern of gaps
    gap_life: float = 3.0  # the same in time
    gap_drift: float = 0.5  # how far the pattern moves along x in one frame

    def measure(self, velocity: Velocity, stride: int, rng: np.random.Generator) -> Velocity:
        """The vectors at every `stride`-th point of a finer grid, with NaN in the gaps.

        The windows of the outermost vectors reach past the grid, so give a margin and cut it off.
        """
        measured = _window_average(velocity, self.window * stride)[..., ::stride, ::stride]
        shape = measured.shape[1:]
        measured = measured + rng.normal(0, self.noise, measured.shape)
        wrong = rng.uniform(-self.search, self.search, measured.shape)
        measured = np.where(rng.random(shape) < self.spurious, wrong, measured)
        return np.where(self.lost(shape, rng), np.nan, measured)

    def lost(
        self, shape: tuple[int, ...], rng: np.random.Generator
    ) -> Bool[np.ndarray, "time y x"]:
        """The places where a smooth random field, which drifts and changes, is highest."""
        widths = (self.gap_life, self.gap_size, self.gap_size)
        margin = int(4 * max(widths))  # so that opposite edges are independent
        white = rng.normal(size=[size + margin for size in shape])
        pattern = np.fft.rfft(ndimage.gaussian_filter(white, widths, mode="wrap"))
        travelled = self.gap_drift * np.arange(len(white))[:, None, None]
        pattern *= np.exp(-2j * np.pi * np.fft.rfftfreq(white.shape[2]) * travelled)
        moved = np.fft.irfft(pattern, white.shape[2])[: shape[0], : shape[1], : shape[2]]
        return moved > moved.std() * special.ndtri(1 - self.gaps)


def _window_average(velocity: Velocity, side: float) -> Velocity:
    """The mean over a square of `side` points around each point."""
    reach = int(side / 2 + 0.5)
    weights = np.clip((side + 1) / 2 - np.abs(np.arange(-reach, reach + 1)), 0, 1)
    for axis in (-2, -1):
        velocity = ndimage.convolve1d(velocity, weights / weights.sum(), axis, mode="nearest")
    return velocity
