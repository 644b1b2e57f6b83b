"""The force on the bodies that lie wholly in the view, from the momentum of the fluid round them.

    F / density = ∫ (uu + p / density − viscosity (∇u + ∇uᵀ))·∇φ + ∫ u ∂φ/∂t − d/dt ∫ φ u

The weight φ falls smoothly from 1 at the bodies to 0 in the fluid, and moves with them. So the
force needs no value at a wall, where PIV does not resolve the flow.
"""

import numpy as np
from jaxtyping import Bool, Float
from scipy import ndimage

from simreal_jax.data.outliers import Marks
from simreal_jax.piv.pressure import rates
from simreal_jax.piv.regions import IN_FRAME, Velocity
from simreal_jax.piv.uncertainty import Block

Series = Float[np.ndarray, "component time"]

_SMALLEST = 9  # points; a smaller hole is no body
_REACHES = 0.5, 1.0  # of two weights, in body sizes. Their forces differ by about the error
_NARROWEST = 3  # points of fluid between a body and the edge of the view
_FEWEST_FRAMES = 9  # for d/dt, since points enter and leave the sums as a body moves
_AT_WALL = 0.03  # the share of the force that is lost where the mask hides some fluid
_ENDS = 2  # frames


def bodies_in_view(holes: Marks) -> Marks:
    """The holes that have fluid all round them. A shadow joins a body to the edge of the view."""
    labels, _ = ndimage.label(holes, ndimage.binary_dilation(IN_FRAME, IN_FRAME))
    is_body = np.bincount(labels.ravel()) >= _SMALLEST
    rim = np.ones(holes.shape[1:], bool)
    rim[_NARROWEST:-_NARROWEST, _NARROWEST:-_NARROWEST] = False
    is_body[0] = is_body[labels[:, rim]] = False
    return is_body[labels]


def loads(
    velocity: Velocity,
    p: Block,
    p_error: Block,
    spacing: tuple[float, float],
    viscosity: float,
    dt: float | None,
    window: int,
) -> Float[np.ndarray, "3 time"]:
    """The force along x and along y and its standard error, per unit span and density.

    They are NaN in a frame that has no body wholly in view. Without `dt`, the flow is steady.
    """
    holes = np.isnan(p)
    bodies, area = bodies_in_view(holes), np.prod(spacing)
    counts = bodies.sum((1, 2))
    has_body, size = counts > 0, np.sqrt(counts.max())
    stays = (holes == holes[:1]).all()
    window = window if stays else max(window, _FEWEST_FRAMES)
    some = slice(1) if stays else slice(None)
    weights = np.stack([*map(_weights, bodies[some], holes[some], len(p) * [size])], 1)
    weights = np.where(has_body[some, None, None], weights, np.nan)
    velocity = np.where(holes, np.nan, velocity)
    # The mean velocity carries no net momentum, so leaving it out only removes noise.
    flow = velocity - np.nanmean(velocity, (1, 2, 3), keepdims=True)
    slopes = np.nan_to_num([np.gradient(q, *spacing, axis=(1, 2))[::-1] for q in velocity])
    flux = np.nan_to_num(flow[:, None] * velocity + np.eye(2)[..., None, None, None] * p)
    flux -= viscosity * (slopes + slopes.swapaxes(0, 1))
    flow, found = np.nan_to_num(flow), []
    for weight in weights:
        force = (flux * np.gradient(weight, *spacing, axis=(1, 2))[::-1]).sum((1, 3, 4))
        stored = (_storing(flow, weight, dt, frames) if dt else 0 for frames in (window, 0))
        found.append([area * (force - each) for each in stored])
    (near, _), (far, _) = found
    force, quick = np.mean(found, 0)
    around = weights[0] * ~holes
    of_pressure = (around * np.nan_to_num(p_error)).sum((1, 2)) / around.sum((1, 2)) * size
    variance = _mean_square(near - far) + area * of_pressure**2 + _AT_WALL**2 * _mean_square(force)
    for end in np.s_[:_ENDS, -_ENDS:]:  # there d/dt is one-sided, and the two ways to get it differ
        variance[end] += 2 * _mean_square((force - quick)[:, end])
    return np.stack([*force, np.sqrt(variance) + 0 * force[0]])


def _storing(flow: Velocity, weight: Block, dt: float, window: int) -> Series:
    """d/dt ∫ φ u − ∫ u ∂φ/∂t. A weight with one frame does not move."""
    stored = rates((weight * flow).sum((2, 3)).T[..., None], dt, window)[..., 0].T
    return stored - (flow * rates(weight, dt, window)).sum((2, 3)) if len(weight) > 1 else stored


def _mean_square(force: Series) -> float:
    return float(np.nansum(force**2) / max(np.isfinite(force[0]).sum(), 1))


def _weights(
    bodies: Bool[np.ndarray, "y x"], holes: Bool[np.ndarray, "y x"], size: float
) -> Float[np.ndarray, "reach y x"]:
    """They are constant beside all holes and edges, so that their gradient lies in the fluid."""
    large = ndimage.binary_opening(holes & ~bodies, np.ones((2, 2)))
    inner = (ndimage.distance_transform_edt(~bodies) - 1).clip(0)
    outer = (ndimage.distance_transform_edt(np.pad(~large, 1))[1:-1, 1:-1] - 2).clip(0)
    reaches = np.maximum(np.multiply(_REACHES, size), [3, 6])[:, None, None]
    left = np.minimum(outer, (reaches - inner).clip(0))
    share = np.where(inner > 0, left / np.maximum(left + inner, 1e-9), 1)
    return share**2 * (3 - 2 * share)
