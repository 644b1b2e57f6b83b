"""Estimating what a PIV system does to a flow, so that a simulation can be measured likewise."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy import ndimage

from simreal_jax.data.outliers import Marks
from simreal_jax.piv.differences import derivative
from simreal_jax.piv.pressure_plan import PressurePlan
from simreal_jax.piv.regions import Velocity
from simreal_jax.sources.sensor import RandomFaults, RecordedFaults, Sensor

_SMOOTHING = (1, 2.5, 2.5)  # of the vorticity equation's terms, in frames and points
_PLANAR = 0.1  # the share of the variance of ∂ω/∂t that the equation may leave unexplained
_FEWEST_FRAMES = 16
_WIDEST = 2.0  # the variance of a window of five spacings


@dataclass(frozen=True)
class Measurement:
    """Some frames of the experiment, before and after cleaning."""

    raw: Velocity
    clean: Velocity
    accepted: Marks
    noise: Float[np.ndarray, " component"]
    plan: PressurePlan | None


def estimated_sensor(measurements: Sequence[Measurement], window: float = 0) -> Sensor:
    """The sensor of an experiment. The unit of its noise and faults is the flow's `spread`.

    `window` is the side of the interrogation window in vector spacings, or 0 to estimate it.
    """
    spreads = [spread(m.clean) for m in measurements]
    errors = [(m.raw - m.clean) / s for m, s in zip(measurements, spreads, strict=True)]
    error = np.concatenate(errors, 1)
    accepted = np.concatenate([m.accepted for m in measurements])
    in_body = np.concatenate([np.isnan(m.clean[0]) for m in measurements])
    noise = np.where(accepted, error, 0)
    correlation = np.sum(noise[..., 1:] * noise[..., :-1]) / (np.sum(noise**2) or 1)
    if window:
        averaging = window**2 / 12
    else:
        estimates = [each for each in map(_averaging, measurements) if each is not None]
        averaging = float(np.mean(estimates)) if estimates else 0.0
    return Sensor(
        noise=np.mean([m.noise / s for m, s in zip(measurements, spreads, strict=True)], 0),
        faults=RecordedFaults(np.where(accepted | in_body, 0, error)),
        correlation=float(np.clip(correlation, 0, 0.7)),
        averaging=averaging,
    )


def spread(velocity: Velocity) -> float:
    """The standard deviation of the components together."""
    return float(np.sqrt(np.nanvar(velocity, (1, 2, 3), float).mean())) or 1.0


def clusters(shape: tuple[int, ...], rng: np.random.Generator) -> Marks:
    """Vectors to hide: 5% in drifting clusters of a random size and life, and 0.5% alone."""
    size, life, drift = rng.uniform([1, 0.01, -0.5], [2.5, 4, 0.5])
    pattern = RandomFaults(gaps=0.05, gap_size=size, gap_life=life, gap_drift=drift)
    return pattern.lost(shape, rng) | (rng.random(shape) < 0.005)


def _averaging(m: Measurement) -> float | None:
    """The window's variance s, from the vorticity equation of the averaged flow (Clark's model).

        ∂ω/∂t + u·∇ω = −s ∇·(Δx² ∂u/∂x ∂ω/∂x + Δy² ∂u/∂y ∂ω/∂y) + viscosity ∇²ω − drag ω + force

    A regression gives s, whatever the viscosity, drag and steady force. It is None unless the flow
    obeys the equation, as only a planar one does, and both halves of the frames give the same.
    """
    plan, frames = m.plan, m.clean.shape[1]
    if not (plan and plan.dt) or frames < _FEWEST_FRAMES:
        return None
    if np.isnan(m.clean[:, :, plan.grid.fluid]).any():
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
