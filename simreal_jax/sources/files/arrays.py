"""Making frames from named arrays, by sorting them into fields, coordinates, masks and scalars."""

import dataclasses
import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from simreal_jax.data.recording import check_grid, common_shape, slices
from simreal_jax.errors import UserError, listing
from simreal_jax.sources.files import frames
from simreal_jax.sources.files.axes import at_points, in_order, infer_axes, misfit
from simreal_jax.sources.files.containers import Arrays, reading
from simreal_jax.sources.files.frames import Frame, Options, Series, bare, find, is_flag, usual

_log = logging.getLogger(__name__)


def array_series(origin: str, arrays: Arrays, options: Options, one_frame: bool = False) -> Series:
    """The frames of the arrays that have the fields' shape. Scalars become parameters."""
    arrays, options = _split_components(origin, arrays, options)
    sizes = {key: math.prod(array.shape) for key, array in arrays.items()}
    scalars = {bare(k): float(np.ravel(a[...])[0]) for k, a in arrays.items() if sizes[k] == 1}
    scalars = {name: value for name, value in scalars.items() if np.isfinite(value)}
    arrays = {key: array for key, array in arrays.items() if sizes[key] > 1}
    vectors = [k for k, array in arrays.items() if max(array.shape) == sizes[k]]
    keys = {axis: frames.coordinate(axis, arrays, options, origin) for axis in "xy"}
    keys["t"] = frames.coordinate("t", vectors, options, origin)
    depth = frames.coordinate("z", vectors, options, origin)
    known = {axis: arrays[key] for axis, key in keys.items() if key}
    fields = _fields(origin, {k: a for k, a in arrays.items() if k not in keys.values()}, options)
    first = next(iter(fields.values()))
    axes = infer_axes(origin, first, known, keys, options, one_frame)

    length = dict(zip(axes, first.shape, strict=True))
    if depth and sizes[depth] == length.get("t") and "t" not in known and not options.axes:
        raise UserError(
            f"{origin} is a volume. Export a slice, or add `axes='{axes}'` if z is time."
        )
    mesh = tuple(length[axis] for axis in axes if axis in "yxn")
    check_grid(origin, *mesh)
    count = length.get("t", 1)
    grid = tuple(length[axis] for axis in "yxn" if axis in length)
    position = {
        str(keys[axis]): at_points(origin, axis, known[axis], axes, first.shape)
        for axis in "xy"
        if axis in known
    }
    if len(position) == 1 and "n" not in axes:  # the other axis keeps its order
        position["y" if "x" in known else "x"] = np.indices(grid)[int("y" in known)]
    # A mask that holds for every frame has the shape of the mesh.
    masks = [key for key in arrays if is_flag(key) and tuple(arrays[key].shape) == mesh]
    position |= {key: at_points(origin, key, arrays[key], axes, first.shape) for key in masks}

    if left := [k for k in arrays if k not in {*fields, *position, *vectors}]:
        shapes = listing(f"{key} {tuple(arrays[key].shape)}" for key in left)
        advice = "If there is an axis of components, say so, as in `axes='tyxc'`."
        _log.warning("%s: leaving out %s, shaped unlike the fields. %s", origin, shapes, advice)
    named = {usual(name): value for name, value in scalars.items()}

    def each(array: Any) -> Iterator[np.ndarray]:
        if "t" in axes:
            return slices(array, axes.index("t"), options.time_stride)
        return iter([np.asarray(array[...])])

    def each_frame() -> Iterator[Frame]:
        with reading(origin):
            for values in zip(*map(each, fields.values()), strict=True):
                planes = (in_order(frame, axes).reshape(grid) for frame in values)
                variables = position | dict(zip(fields, planes, strict=True))
                yield Frame(origin, variables, time=named.get("t"))

    dt, t0 = options.dt or named.get("dt"), 0.0
    if not options.dt and "t" in known:  # a scalar dt beside t may be the solver's own step
        times = np.ravel(known["t"][...])
        if len(times) != count:
            raise misfit(origin, "t", times.shape, first.shape)
        dt, t0 = frames.time_step(origin, times), float(times[0])
    parameters = {name: value for name, value in scalars.items() if not usual(name)}
    kept = len(range(0, count, options.time_stride))
    units = {key: _unit(key, array) for key, array in arrays.items()}
    units["t"] = units.get(str(keys["t"]), "")
    return Series(kept, each_frame(), dt, parameters, not one_frame, t0, units)


def _unit(key: str, array: Any) -> str:
    unit = getattr(array, "attrs", {}).get("units", "")
    return (unit.decode() if isinstance(unit, bytes) else str(unit)) or frames.unit_in_name(key)


@dataclass(frozen=True)
class _Component:
    """One entry along an axis of a lazy array."""

    array: Any
    axis: int
    index: int

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(n for axis, n in enumerate(self.array.shape) if axis != self.axis)

    def __getitem__(self, index: Any) -> np.ndarray:
        parts = list(index) if isinstance(index, tuple) else []
        parts += [slice(None)] * (len(self.shape) - len(parts))
        return self.array[(*parts[: self.axis], self.index, *parts[self.axis :])]


def _split_components(origin: str, arrays: Arrays, options: Options) -> tuple[Arrays, Options]:
    """With a c in `axes`, replaces the array that has that axis by one for each component."""
    if "c" not in options.axes:
        return arrays, options
    packed = [key for key, array in arrays.items() if len(array.shape) == len(options.axes)]
    if not packed:
        raise UserError(f"{origin} has no array with {len(options.axes)} axes. Check `axes`.")
    key = max(packed, key=lambda key: usual(key) == "u" or "vel" in key.lower())
    axis, names = options.axes.index("c"), list(options.columns) or ["u", "v"]
    if len(names) != (count := arrays[key].shape[axis]):
        raise UserError(
            f"{origin} has {count} components in {key}. Name each, as in `columns='u,v,p'`."
        )
    components = {name: _Component(arrays[key], axis, i) for i, name in enumerate(names)}
    others = {name: array for name, array in arrays.items() if name != key}
    return components | others, dataclasses.replace(options, axes=options.axes.replace("c", ""))


def _fields(origin: str, arrays: Arrays, options: Options) -> dict[str, Any]:
    """All arrays with the shape of the requested fields, else of the flow, else of the largest."""
    asked = [e.split("=", 1)[-1] for e in options.fields if e[:2] not in ("x=", "y=", "t=")]
    keys = [find(name, arrays, origin) for name in asked]
    keys = keys or [key for key in arrays if usual(key) in ("u", "v", "w", "p")]
    keys = keys or sorted(arrays, key=lambda key: math.prod(arrays[key].shape))[-1:]
    if not keys:
        raise UserError(f"{origin} has no array of real numbers. Save each field as (time, y, x).")
    if len({len(arrays[key].shape) for key in keys}) > 1:
        raise UserError(
            f"In {origin}, {listing(keys)} differ in their axes. Name the axes, as in "
            "`axes='tyxc'`."
        )
    shape = common_shape(origin, {key: arrays[key].shape for key in keys})
    alike = {key: array for key, array in arrays.items() if tuple(array.shape) == shape}
    return {key: alike[key] for key in keys} | alike
