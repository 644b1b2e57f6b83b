"""The model of a PIV system, which turns a true velocity field into an imperfect measurement.

Its interrogation windows average the flow. It then adds noise, spurious vectors and gaps.
The built-in turbulence sets its numbers by hand. `piv/sensor.py` estimates them from an experiment.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from scipy import ndimage, special

Velocity = Float[np.ndarray, "component time y x"]  # with NaN where a vector is invalid


@dataclass(frozen=True)
class RandomFaults:
    """Spurious vectors at random places, and gaps in clusters that drift and change."""

    spurious: float = 0.0025  # the share of vectors that come from a wrong correlation peak
    search: float = 3.0  # each component of such a vector is uniform between ± this speed
    gaps: float = 0.1  # the share of vectors that are lost where there are too few particles
    gap_size: float = 1.5  # the Gaussian width of the pattern of gaps
    gap_life: float = 3.0  # the same in time
    gap_drift: float = 0.5  # how far the pattern moves along x in one frame

    def added_to(self, velocity: Velocity, rng: np.random.Generator, unit: float) -> Velocity:
        """The velocity with new faults. `unit` is as in `Sensor.measure`."""
        shape = velocity.shape[1:]
        wrong = unit * rng.uniform(-self.search, self.search, velocity.shape)
        velocity = np.where(rng.random(shape) < self.spurious, wrong, velocity)
        return np.where(self.lost(shape, rng), np.nan, velocity)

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


@dataclass(frozen=True)
class RecordedFaults:
    """The spurious vectors and gaps of a real experiment."""

    errors: Velocity  # NaN in a gap, the error of a spurious vector, and 0 elsewhere

    def added_to(self, velocity: Velocity, rng: np.random.Generator, unit: float) -> Velocity:
        """The velocity with these faults, shifted at random, and repeated by reflection."""
        errors = self.errors
        for axis in (1, 2, 3):
            size = errors.shape[axis]
            places = (rng.integers(2 * size) + np.arange(velocity.shape[axis])) % (2 * size)
            errors = errors.take(np.minimum(places, 2 * size - 1 - places), axis)
        return velocity + unit * errors.astype(float)


@dataclass(frozen=True)
class Sensor:
    """Lengths are in vector spacings, and times are in frames."""

    noise: float | Float[np.ndarray, " component"] = 0.05  # its standard deviation
    faults: RandomFaults | RecordedFaults | None = RandomFaults()
    correlation: float = 0.0  # of the noise of neighbouring vectors
    averaging: float = 0.0  # the variance of the interrogation window; see `averaged`

    def measure(self, velocity: Velocity, rng: np.random.Generator, unit: float = 1.0) -> Velocity:
        """The velocity as this sensor gives it. Noise and faults are in multiples of `unit`."""
        measured = averaged(velocity, self.averaging, np.isfinite(velocity))
        noise = rng.standard_normal(velocity.shape, velocity.dtype)
        if rho := self.correlation:  # the filter (a, 1, a) gives neighbours this correlation
            a = (1 - math.sqrt(1 - 2 * rho**2)) / (2 * rho)
            for axis in (-2, -1):
                noise = ndimage.convolve1d(noise, np.array([a, 1, a]) / math.hypot(a, 1, a), axis)
        measured = measured + unit * (np.reshape(self.noise, (-1, 1, 1, 1)) * noise)
        if self.faults:
            measured = self.faults.added_to(measured, rng, unit)
        return measured.astype(velocity.dtype)


def averaged(
    x: Float[Any, "*batch y x"],
    variance: float,
    fluid: Bool[Any, "*batch y x"],
    steps: int | None = None,
) -> Float[Any, "*batch y x"]:
    """The field as interrogation windows see it, from its values at the vectors. NumPy or JAX.

    A square window of side w has the variance w² / 12. So few points cannot show a window's shape,
    and the field diffuses instead, until it has spread by that variance. One step with a variance
    of 1/2 gives the weights (1/4, 1/2, 1/4). By default the steps are smaller than that.

    At the edge of the view the curvature continues, and nothing diffuses beside a body.
    """
    xp = x.__array_namespace__()
    steps = steps or math.ceil(2.5 * variance)
    for _ in range(2 * steps):  # along x and along y in turn
        if x.shape[-1] > 2:
            inside = fluid[..., 2:] & fluid[..., 1:-1] & fluid[..., :-2]
            curvature = xp.where(inside, x[..., 2:] - 2 * x[..., 1:-1] + x[..., :-2], 0)
            edges = [(0, 0)] * (x.ndim - 1) + [(1, 1)]
            x = x + variance / (2 * steps) * xp.pad(curvature, edges, "edge") * fluid
        x, fluid = x.swapaxes(-1, -2), fluid.swapaxes(-1, -2)
    return x


def window_weights(
    distance: Float[np.ndarray, "*window cell"], side: float, cell: float
) -> Float[np.ndarray, "*window cell"]:
    """The share of a window that each cell covers, along one axis of a solver's finer grid.

    `distance` is from the window's centre to the cell's. The built-in flows use these exact windows
    and not `averaged`, so that they can show how good that approximation is.
    """
    overlap = np.clip((side + cell) / 2 - np.abs(distance), 0, cell)
    return overlap / overlap.sum(axis=-1, keepdims=True)


def window_means(fine: Velocity, side: float, stride: int) -> Velocity:
    """The mean over a square of `side` points, around every `stride`-th point of a fine grid.

    The outermost squares reach past the grid, so give a margin and cut it off.
    """
    reach = int(side / 2 + 0.5)
    weights = window_weights(np.arange(-reach, reach + 1), side, cell=1)
    for axis in (-2, -1):
        fine = ndimage.convolve1d(fine, weights, axis, mode="nearest")
    return fine[..., ::stride, ::stride]
