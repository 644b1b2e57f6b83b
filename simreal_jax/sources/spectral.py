"""A pseudo-spectral solver for incompressible 2-D flow in a periodic box of side 2π.

    ∂u/∂t + u·∇u = −∇p + viscosity ∇²u − drag u + force sin(wavenumber y) eₓ,    ∇·u = 0

It advances the vorticity by fourth-order Runge-Kutta steps with an integrating factor, and removes
aliasing by the two-thirds rule. It uses NumPy in float64, because the flow amplifies rounding
errors and the same seed should give the same flow on every machine.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from jaxtyping import Complex, Float
from scipy import fft

Spectrum = Complex[np.ndarray, "*field ky kx"]


@dataclass(frozen=True)
class Box:
    """The equation's coefficients, and its resolution. The density is 1."""

    viscosity: float
    drag: float = 0.0  # as from the floor under a thin layer of fluid
    force: float = 0.0
    wavenumber: int = 4
    points: int = 96  # along each side
    longest_step: float = 1 / 60


def simulate(
    box: Box, vorticity: Float[np.ndarray, "y x"], dt: float, skip: int = 0, points: int = 0
) -> Iterator[Float[np.ndarray, "3 y x"]]:
    """Yields u, v and p without end, at the times `skip`·dt, (`skip` + 1)·dt and so on.

    They are interpolated to `points` along each side, if that is given. Pressure has zero mean.
    """
    solver = _Solver(box, dt)
    omega = solver.forward(vorticity)
    for _ in range(skip):
        omega = solver.advanced(omega)
    while True:
        yield solver.backward(solver.primitives(omega), points or box.points)
        omega = solver.advanced(omega)


class _Solver:
    """A spectrum holds only the kx that survive de-aliasing, which saves a third of the work."""

    def __init__(self, box: Box, dt: float) -> None:
        self.points, self.highest = box.points, (box.points - 1) // 3
        self.kx = kx = np.arange(self.highest + 1.0)
        self.ky = ky = np.rint(fft.fftfreq(box.points) * box.points)[:, None]
        squared = kx**2 + ky**2
        self.kept = (np.abs(ky) <= self.highest) & (squared > 0)
        self.inverse = self.kept / np.maximum(squared, 1)
        self.to_velocity = 1j * np.stack([ky * self.inverse, -kx * self.inverse])
        self.to_tendency = self.kept * np.stack([kx * ky, kx**2 - ky**2])
        y = np.broadcast_to(np.arange(box.points)[:, None], (box.points, box.points))
        curl = -box.force * box.wavenumber * np.cos(box.wavenumber * 2 * np.pi * y / box.points)
        self.forcing = self.forward(curl)
        self.steps = math.ceil(dt / box.longest_step - 1e-9)
        self.step = dt / self.steps
        self.decay = np.exp(-(box.viscosity * squared + box.drag) * self.step / 2)  # in half a step

    def forward(self, fields: Float[np.ndarray, "*field y x"]) -> Spectrum:
        along_x = fft.rfft(fields, norm="forward")[..., : self.highest + 1]
        return self.kept * fft.fft(along_x, axis=-2, norm="forward")

    def backward(self, spectrum: Spectrum, points: int) -> Float[np.ndarray, "*field y x"]:
        if points > self.points:
            zeros = [self.points // 2] * (points - self.points)
            spectrum = np.insert(spectrum, zeros, 0, axis=-2)
        return fft.irfft(fft.ifft(spectrum, axis=-2, norm="forward"), points, norm="forward")

    def tendency(self, omega: Spectrum) -> Spectrum:
        """The forcing minus u·∇ω, where u·∇ω = ∂x∂y(v² − u²) + (∂x² − ∂y²)(uv)."""
        u, v = self.backward(self.to_velocity * omega, self.points)
        products = self.forward(np.stack([v * v - u * u, u * v]))
        return self.forcing + self.to_tendency[0] * products[0] + self.to_tendency[1] * products[1]

    def advanced(self, omega: Spectrum) -> Spectrum:
        h, decay = self.step, self.decay
        for _ in range(self.steps):
            midway, a = decay * omega, decay * self.tendency(omega)
            b = self.tendency(midway + h / 2 * a)
            c = self.tendency(midway + h / 2 * b)
            d = self.tendency(decay * (midway + h * c))
            omega = decay * (midway + h / 6 * (a + 2 * (b + c))) + h / 6 * d
        return omega

    def primitives(self, omega: Spectrum) -> Spectrum:
        """u, v and p. The force has no divergence, so ∇²p = −∂ᵢ∂ⱼ(uᵢuⱼ)."""
        velocity, kx, ky = self.to_velocity * omega, self.kx, self.ky
        u, v = self.backward(velocity, self.points)
        uu, uv, vv = self.forward(np.stack([u * u, u * v, v * v]))
        pressure = -self.inverse * (kx**2 * uu + 2 * kx * ky * uv + ky**2 * vv)
        return np.stack([*velocity, pressure])
