"""A pseudo-spectral solver for incompressible 3-D flow in a periodic box of side 2π.

    ∂u/∂t = u × ω − ∇(p + u²/2) + viscosity ∇²u + f,    ∇·u = 0

The force f is parallel to the velocity of the largest eddies, and gives them a constant power. The
method is that of `spectral.py`. It uses float32, since its runs are too short for rounding to grow.
"""

import math
from dataclasses import dataclass

import numpy as np
from jaxtyping import Complex, Float
from scipy import fft

Spectrum = Complex[np.ndarray, "*field kz ky kx"]  # only the wavenumbers that survive de-aliasing

_FORCED = 2.5  # the highest wavenumber that the force drives
_COURANT = 0.55  # the time step times the highest wavenumber, for an RMS velocity near 1


@dataclass(frozen=True)
class Cube:
    """The equation's coefficients, and its resolution. The density is 1."""

    viscosity: float
    power: float  # of the force, per unit mass
    points: int = 64  # along each side


class Solver:
    """Velocities are spectra of u, v and w."""

    def __init__(self, cube: Cube) -> None:
        self.cube, self.highest = cube, (cube.points - 1) // 3
        self.wavenumbers = k = np.r_[0 : self.highest + 1, -self.highest : 0]
        axes = np.meshgrid(k, k, k[: self.highest + 1], indexing="ij")
        self.k = np.array(axes[::-1], np.float32)
        self._squared = (self.k**2).sum(0)
        self._inverse = self.k / np.maximum(self._squared, 1)
        self._forced = (self._squared > 0) & (self._squared <= _FORCED**2)

    def forward(self, fields: Float[np.ndarray, "*field z y x"]) -> Spectrum:
        """The spectrum of values at the box's points."""
        x = fft.rfft(fields.astype(np.float32, copy=False), norm="forward")[..., : self.highest + 1]
        for axis in (-2, -3):
            x = fft.fft(x, axis=axis, norm="forward").take(self.wavenumbers, axis)
        return x

    def backward(self, x: Spectrum) -> Float[np.ndarray, "*field z y x"]:
        """The inverse of `forward`."""
        for axis in (-3, -2):
            shape = list(x.shape)
            shape[axis] = self.cube.points
            wide = np.zeros(shape, x.dtype)
            wide.swapaxes(0, axis)[self.wavenumbers] = x.swapaxes(0, axis)
            x = fft.ifft(wide, axis=axis, norm="forward", overwrite_x=True)
        return fft.irfft(x, self.cube.points, norm="forward")

    def random_velocity(self, rng: np.random.Generator) -> Spectrum:
        """Large eddies without divergence. Each component has an RMS value of about 1."""
        white = self.forward(rng.normal(size=(3, *3 * [self.cube.points])))
        velocity = self._solenoidal(white * np.sqrt(self._squared) / (4 + self._squared) ** 2)
        return velocity / self.backward(velocity).std()

    def refined(self, velocity: Spectrum, coarse: "Solver") -> Spectrum:
        """A velocity of a solver with fewer points, for this one."""
        fine, k = np.zeros(self.k.shape, velocity.dtype), coarse.wavenumbers
        fine[:, k[:, None], k, : coarse.highest + 1] = velocity
        return fine

    def advanced(self, velocity: Spectrum, time: float) -> Spectrum:
        """The velocity after this time."""
        steps = math.ceil(time * self.highest / _COURANT)
        h = time / steps
        decay = np.exp(-self.cube.viscosity * self._squared * h / 2)  # in half a step
        for _ in range(steps):
            midway, a = decay * velocity, decay * self._tendency(velocity)
            b = self._tendency(midway + h / 2 * a)
            c = self._tendency(midway + h / 2 * b)
            d = self._tendency(decay * (midway + h * c))
            velocity = decay * (midway + h / 6 * (a + 2 * (b + c))) + h / 6 * d
        return velocity

    def pressure(self, velocity: Spectrum) -> Spectrum:
        """The solution of ∇²p = −∂ᵢ∂ⱼ(uᵢuⱼ) with zero mean."""
        u, (i, j) = self.backward(velocity), np.triu_indices(3)
        twice = np.where(i == j, 1, 2).astype(np.float32)[:, None, None, None]
        return -(twice * self.k[i] * self._inverse[j] * self.forward(u[i] * u[j])).sum(0)

    def _tendency(self, velocity: Spectrum) -> Spectrum:
        u, omega = self.backward(velocity), self.backward(1j * _cross(self.k, velocity))
        found = self._solenoidal(self.forward(_cross(u, omega)))
        if self.cube.power:
            largest = velocity[:, self._forced]
            counts = np.where(self.k[0, self._forced], 2, 1)  # kx also stands for −kx
            energy = (counts * abs(largest) ** 2).sum()
            found[:, self._forced] += self.cube.power / energy * largest
        return found

    def _solenoidal(self, x: Spectrum) -> Spectrum:
        return x - self._inverse * (self.k * x).sum(0)


def _cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The cross product along the first axis. NumPy's own is far slower on this layout."""
    return np.stack([a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)])
