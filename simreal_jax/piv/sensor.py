"""Estimating what a PIV system does to a flow, so that a simulation can be measured likewise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from scipy import ndimage

from simreal_jax.piv.differences import derivative
from simreal_jax.piv.median_test import Marks
from simreal_jax.piv.pressure_plan import PressurePlan
from simreal_jax.piv.regions import Velocity
from simreal_jax.sources.sensor import Sensor

_SMOOTHING = (1, 2.5, 2.5)  # of the vorticity equation's terms, in frames and points
_PLANAR = 0.1  # the share of the variance of ∂ω/∂t that the equation may leave unexplained
_FEWEST_FRAMES = 16
_WIDEST = 2.0  # the variance of a window of five spacings


@dataclass(frozen=True)
class Measurement:
    """Some frames of the experiment, as measured and as the chain cleans them."""

    raw: Velocity
    clean: Velocity
    accepted: Marks
    noise: Float[np.ndarray, " component"]
    plan: PressurePlan | None


@dataclass(frozen=True)
class SensorModel:
    """Speeds are in units of the flow's standard deviation, and lengths in vector spacings."""

    averaging: float  # the variance of the interrogation window along each axis
    noise: Float[np.ndarray, " component"]
    correlation: float  # of the noise of neighbouring vectors
    faults: Velocity  # NaN in a gap, the error of a spurious vector, and 0 elsewhere

    @classmethod
    def of(cls, measurements: Sequence[Measurement], window: float = 0) -> "SensorModel":
        """`window` is the side of the interrogation window, or 0 if it must be estimated."""
        spreads = [spread(m.clean) for m in measurements]
        errors = [(m.raw - m.clean) / s for m, s in zip(measurements, spreads, strict=True)]
        error = np.concatenate(errors, 1)
        accepted = np.concatenate([m.accepted for m in measurements])
        in_body = np.concatenate([np.isnan(m.clean[0]) for m in measurements])
        noise = np.where(accepted, error, 0)
        near = np.sum(noise[..., 1:] * noise[..., :-1]) / (np.sum(noise**2) or 1)
        found = [v for m in measurements if (v := _averaging(m)) is not None]
        return cls(
            window**2 / 12 if window else float(np.mean(found or [0])),
            np.mean([m.noise / s for m, s in zip(measurements, spreads, strict=True)], 0),
            float(np.clip(near, 0, 0.7)),
            np.where(accepted | in_body, 0, error),
        )

    @classmethod
    def typical(cls, components: int, window: float = 0) -> "SensorModel":
        """For a store without an experiment: white noise of 5%, and no faults of its own."""
        return cls(window**2 / 12, np.full(components, 0.05), 0, np.zeros((components, 1, 1, 1)))

    def measure(self, velocity: Velocity, rng: np.random.Generator) -> Velocity:
        """The simulated velocity as this sensor would give it, with its faults at other places."""
        white = rng.standard_normal(velocity.shape, np.float32)
        if rho := self.correlation:  # the filter (a, 1, a) gives neighbours this correlation
            a = (1 - math.sqrt(1 - 2 * rho**2)) / (2 * rho)
            for axis in (-2, -1):
                white = ndimage.convolve1d(white, np.array([a, 1, a]) / math.hypot(a, 1, a), axis)
        faults = self.faults
        for axis in (1, 2, 3):  # a random stretch of the pattern, repeated by reflection
            size = faults.shape[axis]
            places = (rng.integers(2 * size) + np.arange(velocity.shape[axis])) % (2 * size)
            faults = faults.take(np.minimum(places, 2 * size - 1 - places), axis)
        errors = self.noise[:, None, None, None] * white + faults
        blurred = averaged(velocity, self.averaging, np.isfinite(velocity))
        return (blurred + spread(velocity) * errors).astype(np.float32)


def spread(velocity: Velocity) -> float:
    """The standard deviation of the components together."""
    return float(np.sqrt(np.nanvar(velocity, (1, 2, 3), float).mean())) or 1.0


def averaged(
    x: Float[Any, "*batch y x"], variance: float, fluid: Bool[Any, "*batch y x"]
) -> Float[Any, "*batch y x"]:
    """The field as windows of this variance see it, by steps of diffusion, in NumPy or JAX.

    At the edge of the view the curvature continues, and nothing diffuses beside a body.
    """
    xp, steps = x.__array_namespace__(), math.ceil(2.5 * variance)
    for _ in range(2 * steps):
        if x.shape[-1] > 2:
            inside = fluid[..., 2:] & fluid[..., 1:-1] & fluid[..., :-2]
            curvature = xp.where(inside, x[..., 2:] - 2 * x[..., 1:-1] + x[..., :-2], 0)
            edges = [(0, 0)] * (x.ndim - 1) + [(1, 1)]
            x = x + variance / (2 * steps) * xp.pad(curvature, edges, "edge") * fluid
        x, fluid = x.swapaxes(-1, -2), fluid.swapaxes(-1, -2)
    return x


def clusters(shape: tuple[int, ...], rng: np.random.Generator) -> Marks:
    """Vectors to hide: 5% in drifting clusters of a random size and life, and 0.5% alone."""
    size, life, drift = rng.uniform([1, 0.01, -0.5], [2.5, 4, 0.5])
    pattern = Sensor(gaps=0.05, gap_size=size, gap_life=life, gap_drift=drift)
    return pattern.lost(shape, rng) | (rng.random(shape) < 0.005)


def _averaging(m: Measurement) -> float | None:
    """The window's variance s, from the vorticity equation of the averaged flow (Clark's model).

        ∂ω/∂t + u·∇ω = −s ∇·(Δx² ∂u/∂x ∂ω/∂x + Δy² ∂u/∂y ∂ω/∂y) + viscosity ∇²ω − drag ω + force

    A regression gives s, whatever the viscosity, drag and steady force. It is None unless the flow
    obeys the equation, as only a planar one does, and both halves of the frames give the same.
    """
    plan, frames = m.plan, m.clean.shape[1]
    if (
        not (plan and plan.dt)
        or frames < _FEWEST_FRAMES
        or np.isnan(m.clean[:, :, plan.grid.fluid]).any()
    ):
        return None
    grid, (dy, dx) = plan.grid, plan.grid.spacing
    d_dx, d_dy = grid.d_dx, grid.d_dy
    u, v = map(grid.at_points, plan.factors * m.clean[:2])
    w = d_dx @ v - d_dy @ u
    w_x, w_y, w_t = d_dx @ w, d_dy @ w, w @ derivative(np.ones(frames, bool), 0, plan.dt).T
    flux_x, flux_y = (dx**2 * (d_dx @ q) * w_x + dy**2 * (d_dy @ q) * w_y for q in (u, v))
    stress, viscous = -(d_dx @ flux_x + d_dy @ flux_y), d_dx @ w_x + d_dy @ w_y
    # The terms fade out towards the boundaries, since a sharp cut would let their noise through.
    depth = ndimage.distance_transform_edt(np.pad(grid.fluid, 1))[1:-1, 1:-1]
    weight = np.sin(np.pi / 2 * np.clip((depth - 2) / 8, 0, 1)) ** 2
    terms = (w_t, w_t + u * w_x + v * w_y, stress, viscous, w)
    fields = (weight * np.nan_to_num(grid.on_grid(q)[2:-2]) for q in terms)
    smooth = np.stack([ndimage.gaussian_filter(q - q.mean(0), _SMOOTHING) for q in fields])
    found = []
    for half in np.array_split(smooth, 2, axis=1):
        change, imbalance, *others = half.reshape(len(half), -1)
        norms = np.maximum(np.linalg.norm(others, axis=1), 1e-300)
        weights = np.linalg.lstsq(np.transpose(others) / norms, imbalance)[0] / norms
        if not np.var(imbalance - weights @ others) < _PLANAR * np.var(change):
            return None
        found.append(weights[0])
    if np.ptp(found) > 0.15 + 0.3 * np.mean(found):
        return None
    return float(np.clip(np.mean(found), 0, _WIDEST))
