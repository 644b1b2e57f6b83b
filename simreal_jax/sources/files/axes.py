"""Finding the time and space axes of an array, from `axes`, dimension names or coordinates."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from simreal_jax.data.recording import slices
from simreal_jax.errors import UserError
from simreal_jax.sources.files.frames import Options, usual
from simreal_jax.sources.files.lazy import lazy

SPACE = "zyxn"  # in the order that a frame has them


def infer_axes(
    origin: str,
    field: Any,
    known: Mapping[str, Any],
    keys: Mapping[str, str | None],
    options: Options,
    one_frame: bool,
) -> str:
    """A letter for each axis: t, z, y, x, n (scattered points), or - (length 1)."""
    shape = tuple(field.shape)
    if options.axes:
        if one_frame and len(options.axes.replace("t", "")) == len(shape):
            return options.axes.replace("t", "")  # the files of the folder are the axis of time
        if len(options.axes) != len(shape):
            raise UserError(f"{origin} has fields of shape {shape}. Give `axes` a letter for each.")
        return options.axes
    by_key = {key: axis for axis, key in keys.items()}
    dims = [by_key.get(label) or usual(label) or "" for label in lazy(field).dims]
    named = "".join(
        d if d in ("t", "y", "x") else "-" if n == 1 else "z" if d == "z" else "t"
        for d, n in zip(dims, shape, strict=False)
    )
    if sorted(named.replace("-", "").replace("t", "", 1).replace("z", "", 1)) == ["x", "y"]:
        return named

    layouts = ["tyx", "yxt", "txy", "xyt", "ytx", "xty"] if len(shape) == 3 else []
    if len(shape) == 2 and (one_frame or "t" not in known):
        layouts = ["yx", "xy"]
    if len(shape) == 4 and "z" in known:
        layouts = ["tzyx", "txyz", "yxzt", "xyzt", "zyxt"]
    if "x" in known and "y" in known:  # the points may be scattered
        layouts += [axes for axes in ("tn", "nt", "n") if len(axes) == len(shape)]
    fitting = [axes for axes in layouts if all(_fits(a, c, axes, shape) for a, c in known.items())]
    if "yxt" in fitting[1:] and origin.lower().endswith(".mat") and not _cells(field):
        raise _unclear_time(origin, shape)
    if fitting and (fitting[0] == layouts[0] or len(fitting) == 1):
        if fitting[0] == "tyx" and _is_depth(known.get("z"), shape) and "t" not in known:
            return "zyx"
        return fitting[0]
    beside = "".join(f", {axis} {tuple(array.shape)}" for axis, array in known.items())
    if fitting:
        choices = " or ".join(f"`axes='{axes}'`" for axes in fitting)
        raise UserError(f"{origin} has fields of shape {shape}{beside}. Choose {choices}.")
    raise UserError(
        f"{origin} has fields of shape {shape}{beside}, where (time, y, x) was expected. Give "
        "`axes` a letter for each axis: t, x, y or z, c for components, r for separate runs, or n "
        "for scattered points."
    )


def _cells(field: Any) -> bool:
    return "cells" in lazy(field).attrs


def _unclear_time(origin: str, shape: tuple[int, ...]) -> UserError:
    """MATLAB's users mostly put time last, and nothing in the file says whether this one did."""
    first, last = "{} frames of {}×{}".format(*shape), "{2} frames of {0}×{1}".format(*shape)
    return UserError(
        f"{origin} has fields of shape {shape}, and no coordinates that tell which axis is time. "
        f"Add `axes='yxt'` for {last}, as is usual in MATLAB, or `axes='tyx'` for {first}."
    )


def _is_depth(z: Any, shape: tuple[int, ...]) -> bool:
    """Whether z, as a vector or as a mesh, varies in the way that time would."""
    if z is None or tuple(z.shape) != shape:
        return z is not None and math.prod(z.shape) == shape[0]
    return bool(np.ptp(z[:2, :2, :2]) > 0)


def _fits(axis: str, coordinates: Any, axes: str, shape: tuple[int, ...]) -> bool:
    """Whether coordinates, as a vector or as a mesh, suit fields with these axes."""
    length = dict(zip(axes, shape, strict=True))
    if axis == "z" and "z" not in axes:
        return True
    if max(coordinates.shape) == math.prod(coordinates.shape):
        return max(coordinates.shape) == length.get(axis, length.get("n") if axis != "t" else 0)
    # A mesh places its own points, so the order of y and x makes no difference.
    mesh = tuple(n for a, n in length.items() if a != "t")
    is_usual = axes.replace("t", "") in ("yx", "zyx", "n")
    return is_usual and tuple(coordinates.shape) in (mesh, shape)


def at_points(
    origin: str, axis: str, coordinates: Any, axes: str, shape: tuple[int, ...]
) -> np.ndarray:
    """The value of one coordinate at every point of a frame."""
    length = dict(zip(axes, shape, strict=True))
    spatial = "".join(a for a in axes if a in SPACE)
    order = [a for a in SPACE if a in length]
    grid = tuple(length[a] for a in order)
    if tuple(coordinates.shape) == shape and "t" in axes:
        return in_order(next(slices(coordinates, axes.index("t"), range(1))), axes).reshape(grid)
    if spatial == "xy" and axis in "xy" and tuple(coordinates.shape) == grid:
        mesh = np.asarray(coordinates[...])
        if not np.ptp(mesh, axis="xy".index(axis)).any():  # it is (y, x), unlike the fields
            return mesh
    if tuple(coordinates.shape) == tuple(length[a] for a in spatial):
        return in_order(np.asarray(coordinates[...]), spatial)
    along = axis if axis in length else "n"
    if math.prod(coordinates.shape) != length.get(along):
        raise misfit(origin, axis, coordinates.shape, shape)
    vector = np.reshape(coordinates[...], [-1 if a == along else 1 for a in order])
    return np.broadcast_to(vector, grid)


def in_order(frame: np.ndarray, axes: str) -> np.ndarray:
    """Transposes one frame of an array with these axes, so that y comes before x."""
    axes = axes.replace("t", "")
    return frame.transpose(sorted(range(len(axes)), key=lambda i: f"-{SPACE}".index(axes[i])))


def misfit(origin: str, axis: str, shape: tuple[int, ...], fields: tuple[int, ...]) -> UserError:
    """The error for a coordinate whose shape does not match the fields."""
    return UserError(
        f"In {origin}, {axis} has the shape {tuple(shape)}, which does not suit fields of shape "
        f"{fields}. Check `axes`; the default is (time, y, x)."
    )
