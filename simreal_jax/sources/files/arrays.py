"""Making frames from named arrays, by sorting them into fields, coordinates, masks and scalars."""

import dataclasses
import logging
from collections.abc import Iterator

import numpy as np
from xarray import Variable

from simreal_jax.data.recording import check_grid, common_shape, slices
from simreal_jax.errors import UserError, listing
from simreal_jax.sources.files import frames
from simreal_jax.sources.files.axes import SPACE, at_points, in_order, infer_axes, is_vector, misfit
from simreal_jax.sources.files.frames import (
    Frame,
    Options,
    Series,
    as_user_errors,
    bare,
    is_flag,
    usual,
)
from simreal_jax.sources.files.lazy import Arrays, picked
from simreal_jax.sources.files.times import at_times
from simreal_jax.sources.files.velocity import find_field, is_velocity, velocity_vector

_log = logging.getLogger(__name__)


def array_series(origin: str, arrays: Arrays, options: Options, one_frame: bool = False) -> Series:
    """The frames of the arrays that have the fields' shape. Scalars become parameters.

    With `one_frame`, the arrays are from one file of a folder, and need no axis of time.
    """
    arrays, options = _split_components(origin, arrays, options, one_frame)
    units = {key: _unit(key, array) for key, array in arrays.items()}
    units["t"] = next((unit for key, unit in units.items() if usual(key) == "t"), "")
    scalars = {bare(key): float(a.values.flat[0]) for key, a in arrays.items() if a.size == 1}
    scalars = {name: value for name, value in scalars.items() if np.isfinite(value)}
    arrays = {key: array for key, array in arrays.items() if array.size > 1}
    vectors = [key for key, array in arrays.items() if is_vector(array)]
    keys = {axis: frames.coordinate(axis, arrays, options, origin) for axis in "xy"}
    # An array z that is shaped unlike x is a field, such as the height of a surface.
    like_x = [k for k, a in arrays.items() if keys["x"] and a.shape == arrays[keys["x"]].shape]
    keys["z"] = frames.coordinate("z", dict.fromkeys(vectors + like_x), options, origin)
    keys["t"] = frames.coordinate("t", vectors, options, origin)
    if keys["x"] and not keys["y"] and "z" not in options.axes:  # a plane in x and z
        keys["y"], keys["z"] = keys["z"], None
    known = {axis: arrays[key] for axis, key in keys.items() if key}
    fields = _fields(origin, {k: a for k, a in arrays.items() if k not in keys.values()}, options)
    first = next(iter(fields.values()))
    axes = infer_axes(origin, first, known, keys, options, one_frame)
    if "z" in axes and "t" not in axes and not options.plane:
        raise UserError(
            f"{origin} is a volume. Cut it with `plane='z=VALUE'`, or add "
            f"`axes='{axes.replace('z', 't')}'` if z is time."
        )

    length = dict(zip(axes, first.shape, strict=True))
    mesh = tuple(length[axis] for axis in axes if axis in SPACE)
    check_grid(origin, *mesh)
    count, grid = length.get("t", 1), tuple(length[axis] for axis in SPACE if axis in length)
    position = _position(origin, known, keys, axes, first.shape)
    # A mask that holds for every frame has the shape of the mesh.
    masks = [key for key in arrays if is_flag(key) and arrays[key].shape == mesh]
    position |= {key: at_points(origin, key, arrays[key], axes, first.shape) for key in masks}
    left = [k for k in arrays if k not in {*fields, *position, *vectors, *keys.values()}]
    _leave_out(origin, {key: arrays[key] for key in left}, fields, options)
    named = {usual(name): value for name, value in scalars.items()}
    units["t"] = units.get(str(keys["t"]), units["t"])

    def each(array: Variable, numbers: range) -> Iterator[np.ndarray]:
        if "t" in axes:
            return slices(array, axes.index("t"), numbers, len(fields))
        return (array.values for _ in numbers)

    def read(numbers: range) -> Iterator[Frame]:
        with as_user_errors(origin):
            for values in zip(*(each(array, numbers) for array in fields.values()), strict=True):
                planes = (in_order(frame, axes).reshape(grid) for frame in values)
                variables = position | dict(zip(fields, planes, strict=True))
                yield Frame(origin, variables, named.get("t"), units)

    scalars.pop("horizon", None)  # every forecast states one
    parameters = {name: value for name, value in scalars.items() if not usual(name)}
    dt, t0 = named.get("dt"), named.get("t", 0.0)
    stored_as = axes.replace("-", "")
    series = Series(count, read, dt, t0, parameters, take_all=not one_frame, axes=stored_as)
    if "t" in known and known["t"].size == count:  # a dt beside t may be the solver's own
        return at_times(origin, series, known["t"].values.ravel().astype(float), options)
    if "t" in known and not options.dt:
        raise misfit(origin, "t", known["t"].shape, first.shape)
    return series


def _unit(key: str, array: Variable) -> str:
    unit = array.attrs.get("units", "")
    return (unit.decode() if isinstance(unit, bytes) else str(unit)) or frames.unit_in_name(key)


def _position(
    origin: str, known: Arrays, keys: dict[str, str | None], axes: str, shape: tuple[int, ...]
) -> dict[str, np.ndarray]:
    """The coordinates of a frame's points. If only some axes have any, the others are numbered."""
    length = dict(zip(axes, shape, strict=True))
    wanted = [axis for axis in "xyz" if axis in axes or ("n" in axes and axis in known)]
    if "n" in axes and "z" in known and length["n"] not in known["z"].shape:
        wanted.remove("z")
    if "z" not in wanted and not known.keys() & {"x", "y"}:
        return {}
    vectors = {a: known[a] if a in known else Variable(a, np.arange(length[a])) for a in wanted}
    return {
        keys[a] or a: at_points(origin, a, values, axes, shape) for a, values in vectors.items()
    }


def _leave_out(origin: str, left: Arrays, fields: Arrays, options: Options) -> None:
    """Warns of arrays that are shaped unlike the fields, or stops if one is the only velocity."""

    def shapes(keys: list[str]) -> str:
        return listing(f"{key} {left[key].shape}" for key in keys)

    has_velocity = (
        {"u", "v"} & set(map(usual, fields)) or velocity_vector(fields) or _asked(options)
    )
    if not has_velocity and (lost := [key for key in left if is_velocity(key)]):
        raise UserError(
            f"In {origin}, {shapes(lost)} is shaped unlike {listing(fields)}. Give `axes` a letter "
            "for each of its axes, with c for its components, or leave it out with `fields`."
        )
    if left:
        _log.warning("%s: leaving out %s, shaped unlike the fields.", origin, shapes(list(left)))


def _split_components(
    origin: str, arrays: Arrays, options: Options, one_frame: bool
) -> tuple[Arrays, Options]:
    """Replaces the array that has an axis of components by one array for each component."""
    flows = [key for key in arrays if is_velocity(key) and arrays[key].ndim > 2]
    if "c" in options.axes:
        key, axis = _packed(origin, arrays, flows, options), options.axes.index("c")
        names = list(options.columns) or ["u", "v"]
        names = [f"{key}/{name}" if f"{key}/{name}" in options.fields else name for name in names]
    else:
        # An axis of length 2 or 3 holds components if the array is named "velocity", but not if it
        # is named "u" or "velocity_x", which are components themselves.
        flows = [key for key in flows if "vel" in bare(key).lower() and not usual(key)]
        flows = [key for key in flows if arrays[key].ndim == (3 if one_frame else 4)]
        places = [(k, i) for k in flows for i, n in enumerate(arrays[k].shape) if n in (2, 3)]
        if len(places) != 1 or options.axes or {"u", "v"} & set(map(usual, arrays)):
            return arrays, options
        ((key, axis),) = places
        names = list(options.columns) or [*"uvw"][: arrays[key].shape[axis]]
    if len(names) != (count := arrays[key].shape[axis]):
        raise UserError(
            f"{origin} has {count} components in {key}. Name each, in its order, with `columns`."
        )
    components = {name: picked(arrays[key], axis, i) for i, name in enumerate(names)}
    others = {name: array for name, array in arrays.items() if name != key}
    return components | others, dataclasses.replace(options, axes=options.axes.replace("c", ""))


def _packed(origin: str, arrays: Arrays, flows: list[str], options: Options) -> str:
    """The array that `axes` describes: the one in `fields`, the velocity, or the only one."""
    fitting = [key for key, array in arrays.items() if array.ndim == len(options.axes)]
    chosen = [key for key in fitting if any(e.startswith(f"{key}/") for e in options.fields)]
    chosen = chosen or [key for key in fitting if key in flows]
    larger = [key for key in flows if arrays[key].ndim > len(options.axes)]
    if not chosen and (larger or not fitting):
        shapes = listing(f"{key} {arrays[key].shape}" for key in larger or arrays)
        raise UserError(
            f"{origin} has {shapes}, and `axes` has {len(options.axes)} letters. Give a letter for "
            "each axis of the velocity, with r for separate runs."
        )
    if len(chosen := chosen or fitting) > 1:
        choices = " or ".join(f"`fields='{key}/u,{key}/v'`" for key in chosen)
        raise UserError(f"In {origin}, several arrays have these axes. Choose {choices}.")
    return chosen[0]


def _asked(options: Options) -> list[str]:
    """The variables that `fields` names as fields: "u=Vx,p,x=a" gives Vx and p."""
    return [e.split("=", 1)[-1] for e in options.fields if e[:2] not in ("x=", "y=", "z=", "t=")]


def _fields(origin: str, arrays: Arrays, options: Options) -> Arrays:
    """All arrays with the shape of the requested fields, else of the flow, else of the largest."""
    keys = [find_field(name, arrays, origin) for name in _asked(options)]
    keys = keys or [key for key in arrays if usual(key) in ("u", "v", "w", "p")]
    keys = keys or list(velocity_vector(arrays).values())
    keys = keys or sorted(arrays, key=lambda key: arrays[key].size)[-1:]
    if not keys:
        raise UserError(f"{origin} has no array of real numbers. Save each field as (time, y, x).")
    if len({arrays[key].ndim for key in keys}) > 1:
        raise UserError(
            f"In {origin}, {listing(keys)} differ in their axes. Give `axes` a letter for each "
            "axis of the velocity, with c for its components, or choose some with `fields`."
        )
    shape = common_shape(origin, {key: arrays[key].shape for key in keys})
    cells = arrays[keys[0]].attrs.get("cells", ())
    if empty := [number for number, cell in enumerate(cells, start=1) if cell is None]:
        _log.warning(f"{origin}: {keys[0]} is empty in cell {listing(empty)}, which is invalid.")
    alike = {key: array for key, array in arrays.items() if array.shape == shape}
    return {key: alike[key] for key in keys} | alike
