"""Reducing points in space to a plane: flat data, a mesh one cell thick, or a cut of a volume."""

import contextlib
import itertools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import scipy  # it loads scipy.spatial only on first use
from jaxtyping import Float, Int

from simreal_jax.errors import UserError
from simreal_jax.sources.files.frames import Options
from simreal_jax.sources.files.placement import Points, on_own_grid

_FLAT = 2e-4  # the thickness that rounding gives a plane, as a share of its width


@dataclass(frozen=True)
class Cut:
    """Each point of the plane lies between two points of the file, `weight` of the way."""

    below: Int[np.ndarray, " cut"]
    above: Int[np.ndarray, " cut"]
    weight: Float[np.ndarray, " cut"] | float

    def __call__(self, values: Points) -> Float[np.ndarray, " cut"]:
        low, high = values[self.below], values[self.above]
        # A point with no weight must not pass its NaN on.
        ends = [self.weight < 1e-6, self.weight > 1 - 1e-6]
        return np.select(ends, [low, high], low + self.weight * (high - low))


def plane_axes(points: Mapping[str, np.ndarray], options: Options) -> str:
    """The file's two axes in the plane, followed by the one across it."""
    normal = "z"
    if options.plane:
        normal = options.plane[0]
    elif len(points) == 2:
        (normal,) = {"x", "y", "z"} - points.keys()
    elif len(points) == 3 and not any(entry[:2] in ("x=", "y=") for entry in options.fields):
        width = max(map(np.ptp, points.values()))
        layers = {axis: _layer_count(np.ravel(points[axis]), width) for axis in "zyx"}
        normal = min(layers, key=layers.__getitem__)
    return "xyz".replace(normal, "") + normal


def _layer_count(z: Points, width: float) -> int:
    """1 for a plane, 2 for two parallel planes, and 3 for anything else."""
    if np.ptp(z) <= _FLAT * width:
        return 1
    return 2 if (np.minimum(z - z.min(), z.max() - z) <= 1e-3 * np.ptp(z)).all() else 3


def between_faces(origin: str, normal: str, x: Points, y: Points, z: Points) -> Cut | None:
    """The middle of a mesh that is one cell thick, or None if the points are a plane already."""
    if _layer_count(z, 0) == 2 and (pairs := _pairs(x, y, z < z.mean(), z > z.mean())):
        return Cut(*pairs, 0.5)
    if _layer_count(z, max(np.ptp(x), np.ptp(y))) == 1:
        return None
    with contextlib.suppress(UserError):
        on_own_grid(origin, x, y)  # a light sheet that is slightly tilted
        return None
    raise not_a_plane(origin, normal, z)


def not_a_plane(origin: str, normal: str, z: Points) -> UserError:
    """The error for a volume."""
    return UserError(
        f"{origin} is a volume, not a plane: {normal} runs from {z.min():g} to {z.max():g}. Say "
        f"where to cut it, as in `plane='{normal}={(z.min() + z.max()) / 2:g}'`."
    )


def cut_at(origin: str, plane: tuple[str, float], x: Points, y: Points, z: Points) -> Cut | None:
    """Interpolates linearly between two layers of points, or else in their tetrahedra."""
    (normal, level), width = plane, max(np.ptp(x), np.ptp(y))
    near = 1e-6 * max(np.abs(z).max(), np.ptp(z))
    is_flat = np.ptp(z) <= max(near, 1e-9 * width)
    if abs(level - np.clip(level, z.min(), z.max())) > (_FLAT * width if is_flat else near):
        raise UserError(
            f"`plane` is at {normal} = {level:g}, and the points of {origin} have {normal} from "
            f"{z.min():g} to {z.max():g}. Give a value in that range, in the file's own unit."
        )
    if is_flat:
        return None
    is_below = (z <= level + near) & (z < z.max() - near)
    low, high = z[is_below].max(), z[~is_below].min()
    if pairs := _pairs(x, y, np.abs(z - low) <= near, np.abs(z - high) <= near):
        return Cut(*pairs, (level - low) / (high - low))
    try:
        corners = scipy.spatial.Delaunay(np.stack([x, y, z], -1)).simplices
    except scipy.spatial.QhullError:
        raise UserError(f"The points of {origin} fill no volume, so leave out `plane`.") from None
    corners = corners[np.ptp(is_below[corners].astype(int), axis=1) > 0]
    edges = np.concatenate([corners[:, pair] for pair in itertools.permutations(range(4), 2)])
    below, above = np.unique(edges[is_below[edges[:, 0]] & ~is_below[edges[:, 1]]], axis=0).T
    return Cut(below, above, (level - z[below]) / (z[above] - z[below]))


def _pairs(
    x: Points, y: Points, lower: np.ndarray, upper: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """The points of one layer, and those of the other at the same x and y. None if they differ."""
    below, above = np.flatnonzero(lower), np.flatnonzero(upper)
    if len(below) != len(above) or len(below) < 4 or not (np.ptp(x[below]) and np.ptp(y[below])):
        return None
    tree = scipy.spatial.KDTree(np.stack([x[above], y[above]], -1))
    distance, nearest = tree.query(np.stack([x[below], y[below]], -1))
    return (below, above[nearest]) if distance.max() <= 1e-5 * max(np.ptp(x), np.ptp(y)) else None
