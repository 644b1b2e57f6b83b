"""Finding the time, y and x axes of an array, from `axes`, dimension names or coordinates."""

import logging
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from simreal_jax.data.recording import slices
from simreal_jax.errors import UserError
from simreal_jax.sources.files.frames import Options, usual

_log = logging.getLogger(__name__)


def infer_axes(
    origin: str,
    field: Any,
    known: Mapping[str, Any],
    keys: Mapping[str, str | None],
    options: Options,
    one_frame: bool,
) -> str:
    """A letter for each axis: t, y, x, n (scattered points), or - (length 1)."""
    shape = tuple(field.shape)
    if options.axes:
        if len(options.axes) != len(shape):
            raise UserError(f"{origin} has fields of shape {shape}. Give `axes` a letter for each.")
        return options.axes
    by_key = {key: axis for axis, key in keys.items()}
    labels = [getattr(d, "label", d) for d in getattr(field, "dims", ())]  # HDF5's, or xarray's
    dims = [by_key.get(label) or usual(label) or "" for label in labels]
    named = "".join(
        d if d in ("t", "y", "x") else "-" if n == 1 else "t"
        for d, n in zip(dims, shape, strict=False)
    )
    if sorted(named.replace("-", "")) in (["t", "x", "y"], ["x", "y"]):
        return named

    layouts = ["tyx", "yxt", "txy", "xyt", "ytx", "xty"] if len(shape) == 3 else []
    if len(shape) == 2 and (one_frame or "t" not in known):
        layouts = ["yx", "xy"]
    if "x" in known and "y" in known:  # the points may be scattered
        layouts += [axes for axes in ("tn", "nt", "n") if len(axes) == len(shape)]
    fitting = [axes for axes in layouts if all(_fits(a, c, axes, shape) for a, c in known.items())]
    if fitting and (fitting[0] == layouts[0] or len(fitting) == 1):
        if fitting[0] not in ("tyx", "yx", "tn", "n"):
            _log.info("%s: from its coordinates, the axes are %s.", origin, ", ".join(fitting[0]))
        return fitting[0]
    beside = "".join(f", {axis} {tuple(array.shape)}" for axis, array in known.items())
    raise UserError(
        f"{origin} has fields of shape {shape}{beside}, where (time, y, x) was expected. Name the "
        "axes, as in `axes='yxt'`, or `axes='tyxc'` for an axis of components."
    )


def _fits(axis: str, coordinates: Any, axes: str, shape: tuple[int, ...]) -> bool:
    """Whether coordinates, as a vector or as a mesh, suit fields with these axes."""
    length = dict(zip(axes, shape, strict=True))
    if max(coordinates.shape) == math.prod(coordinates.shape):
        return max(coordinates.shape) == length.get(axis, length.get("n") if axis != "t" else 0)
    # A mesh places its own points, so the order of y and x makes no difference.
    mesh = tuple(n for a, n in length.items() if a in "yx")
    return axes.replace("t", "") == "yx" and tuple(coordinates.shape) in (mesh, shape)


def at_points(
    origin: str, axis: str, coordinates: Any, axes: str, shape: tuple[int, ...]
) -> np.ndarray:
    """The value of one coordinate at every point of a frame."""
    length = dict(zip(axes, shape, strict=True))
    spatial = "".join(a for a in axes if a in "yxn")
    grid = tuple(length[a] for a in "yxn" if a in length)
    if tuple(coordinates.shape) == shape and "t" in axes:
        return in_order(next(slices(coordinates, axes.index("t"))), axes).reshape(grid)
    if tuple(coordinates.shape) == tuple(length[a] for a in spatial):
        return in_order(np.asarray(coordinates[...]), spatial)
    if math.prod(coordinates.shape) != length.get(axis, length.get("n")):
        raise misfit(origin, axis, coordinates.shape, shape)
    vector = np.ravel(coordinates[...])
    return np.broadcast_to(vector[:, None] if axis == "y" and "y" in axes else vector, grid)


def in_order(frame: np.ndarray, axes: str) -> np.ndarray:
    """Transposes one frame of an array with these axes, so that y comes before x."""
    axes = axes.replace("t", "")
    return frame.transpose(sorted(range(len(axes)), key=lambda i: "-yxn".index(axes[i])))


def misfit(origin: str, axis: str, shape: tuple[int, ...], fields: tuple[int, ...]) -> UserError:
    """The error for a coordinate whose shape does not match the fields."""
    return UserError(
        f"In {origin}, {axis} has the shape {tuple(shape)}, which does not suit fields of shape "
        f"{fields}. Check `axes`; the default is (time, y, x)."
    )
