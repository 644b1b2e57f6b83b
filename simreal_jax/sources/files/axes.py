"""Finding the time and space axes of an array, from `axes`, dimension names or coordinates."""

from collections.abc import Mapping

import numpy as np
from xarray import Variable

from simreal_jax.data.recording import slices
from simreal_jax.errors import UserError
from simreal_jax.sources.files.frames import Options, usual
from simreal_jax.sources.files.lazy import Arrays

SPACE = "zyxn"  # in the order that a frame has them


def infer_axes(
    origin: str,
    field: Variable,
    known: Arrays,
    keys: Mapping[str, str | None],
    options: Options,
    one_frame: bool,
) -> str:
    """A letter for each axis: t, z, y, x, n (scattered points), or - (length 1).

    `known` has the coordinates that the file holds, by their letters, and `keys` has their names.
    """
    shape = field.shape
    if options.axes:
        if one_frame and len(options.axes.replace("t", "")) == len(shape):
            return options.axes.replace("t", "")  # the files of the folder are the axis of time
        if len(options.axes) != len(shape):
            raise UserError(f"{origin} has fields of shape {shape}. Give `axes` a letter for each.")
        return options.axes
    if named := _from_names(field, keys):
        return named

    layouts = ["tyx", "yxt", "txy", "xyt", "ytx", "xty"] if len(shape) == 3 else []
    if len(shape) == 2 and (one_frame or "t" not in known):
        layouts = ["yx", "xy"]
    if len(shape) == 4 and "z" in known:
        layouts = ["tzyx", "txyz", "yxzt", "xyzt", "zyxt"]
    if "x" in known and "y" in known:  # the points may be scattered
        layouts += [axes for axes in ("tn", "nt", "n") if len(axes) == len(shape)]
    fitting = [axes for axes in layouts if all(_fits(a, c, axes, shape) for a, c in known.items())]
    if "yxt" in fitting[1:] and origin.lower().endswith(".mat") and "cells" not in field.attrs:
        raise _unclear_time(origin, shape)
    if fitting and (fitting[0] == layouts[0] or len(fitting) == 1):
        if fitting[0] == "tyx" and _is_depth(known.get("z"), shape) and "t" not in known:
            return "zyx"
        return fitting[0]
    beside = "".join(f", {axis} {array.shape}" for axis, array in known.items())
    if fitting:
        choices = " or ".join(f"`axes='{axes}'`" for axes in fitting)
        raise UserError(f"{origin} has fields of shape {shape}{beside}. Choose {choices}.")
    raise UserError(
        f"{origin} has fields of shape {shape}{beside}, where (time, y, x) was expected. Give "
        "`axes` a letter for each axis: t, x, y or z, c for components, r for separate runs, or n "
        "for scattered points."
    )


def _from_names(field: Variable, keys: Mapping[str, str | None]) -> str | None:
    """The letters, if the dimensions' names show x and y. An unfamiliar name is taken for time."""
    by_key = {key: axis for axis, key in keys.items()}
    letters = ""
    for name, length in zip(map(str, field.dims), field.shape, strict=True):
        letter = by_key.get(name) or usual(name)
        if letter in ("t", "y", "x"):
            letters += letter
        elif length == 1:
            letters += "-"
        else:
            letters += "z" if letter == "z" else "t"
    is_clear = "".join(sorted(letters.replace("-", ""))) in ("xy", "txy", "xyz", "txyz")
    return letters if is_clear else None


def _unclear_time(origin: str, shape: tuple[int, ...]) -> UserError:
    """MATLAB's users mostly put time last, and nothing in the file says whether this one did."""
    first, last = "{} frames of {}×{}".format(*shape), "{2} frames of {0}×{1}".format(*shape)
    return UserError(
        f"{origin} has fields of shape {shape}, and no coordinates that tell which axis is time. "
        f"Add `axes='yxt'` for {last}, as is usual in MATLAB, or `axes='tyx'` for {first}."
    )


def _is_depth(z: Variable | None, shape: tuple[int, ...]) -> bool:
    """Whether z, as a vector or as a mesh, varies along the first axis, which is then not time."""
    if z is None:
        return False
    if z.shape == shape:
        return bool(np.ptp(z[:2, :2, :2].values) > 0)
    return z.size == shape[0]


def is_vector(array: Variable) -> bool:
    """Whether only one axis is longer than 1, as in the shapes (8,) and (8, 1)."""
    return max(array.shape) == array.size


def _fits(axis: str, coordinates: Variable, axes: str, shape: tuple[int, ...]) -> bool:
    """Whether coordinates, as a vector or as a mesh, suit fields with these axes."""
    length = dict(zip(axes, shape, strict=True))
    if axis == "z" and "z" not in axes:
        return True
    if is_vector(coordinates):
        along = axis if axis in length or axis == "t" else "n"
        return coordinates.size == length.get(along)
    # A mesh places its own points, so the order of y and x makes no difference.
    mesh = tuple(n for a, n in length.items() if a != "t")
    is_usual = axes.replace("t", "") in ("yx", "zyx", "n")
    return is_usual and coordinates.shape in (mesh, shape)


def at_points(
    origin: str, axis: str, coordinates: Variable, axes: str, shape: tuple[int, ...]
) -> np.ndarray:
    """The value of one coordinate at every point of a frame."""
    length = dict(zip(axes, shape, strict=True))
    spatial = "".join(a for a in axes if a in SPACE)
    order = [a for a in SPACE if a in length]
    grid = tuple(length[a] for a in order)
    if coordinates.shape == shape and "t" in axes:
        return in_order(next(slices(coordinates, axes.index("t"), range(1))), axes).reshape(grid)
    if spatial == "xy" and axis in "xy" and coordinates.shape == grid:
        mesh = coordinates.values
        if not np.ptp(mesh, axis="xy".index(axis)).any():  # it is (y, x), unlike the fields
            return mesh
    if coordinates.shape == tuple(length[a] for a in spatial):
        return in_order(coordinates.values, spatial)
    along = axis if axis in length else "n"
    if coordinates.size != length.get(along):
        raise misfit(origin, axis, coordinates.shape, shape)
    vector = coordinates.values.reshape([-1 if a == along else 1 for a in order])
    return np.broadcast_to(vector, grid)


def in_order(frame: np.ndarray, axes: str) -> np.ndarray:
    """Transposes one frame of an array with these axes, so that y comes before x."""
    axes = axes.replace("t", "")
    return frame.transpose(sorted(range(len(axes)), key=lambda i: f"-{SPACE}".index(axes[i])))


def misfit(origin: str, axis: str, shape: tuple[int, ...], fields: tuple[int, ...]) -> UserError:
    """The error for a coordinate whose shape does not match the fields."""
    return UserError(
        f"In {origin}, {axis} has the shape {shape}, which does not suit fields of shape "
        f"{fields}. Check `axes`; the default is (time, y, x)."
    )
