"""Array files with a layout of their own: PIVlab, PIVview, The Well, PDEBench and PINN papers."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Sequence

import numpy as np
from xarray import Variable

from simreal_jax.data.recording import check_grid
from simreal_jax.errors import UserError, listing
from simreal_jax.sources.files.arrays import array_series
from simreal_jax.sources.files.frames import Options, Series, bare, usual
from simreal_jax.sources.files.lazy import Arrays, as_variable, picked, stacked

_PIVVIEW_ACTIVE = 1
_MOST_RUNS = 10**6

_log = logging.getLogger(__name__)


def trajectories(
    origin: str, arrays: Arrays, options: Options, one_frame: bool = False
) -> list[Callable[[], Series]]:
    """For each trajectory in the file, the function that opens it."""
    shapes = {key: array.shape for key, array in arrays.items()}
    # Some of PDEBench's files have a group for each trajectory: 0000/data, 0000/grid/t, ...
    groups = [key.removesuffix("/grid/t") for key in arrays if key.endswith("/grid/t")]
    groups = [group for group in groups if f"{group}/data" in arrays]
    pick: Callable[[int], Arrays]
    axes = ""  # a data set's own layout names them, whatever the option says
    if "r" in options.axes:
        count, pick = _runs(arrays, options.axes)
        axes = options.axes.replace("r", "")
    elif groups:
        count, pick = len(groups), lambda number: _pdebench_group(arrays, groups[number])
        # Shallow water has its depth, with x before y. Diffusion-reaction has y before x.
        is_water = shapes[f"{groups[0]}/data"][-1] == 1
        axes, names = ("txyc", ["h"]) if is_water else ("tyxc", ["activator", "inhibitor"])
        options = dataclasses.replace(options, columns=options.columns or names)
    elif "dimensions/time" in arrays and "n_trajectories" in arrays:
        count, pick = int(arrays["n_trajectories"].values), functools.partial(_the_well, arrays)
    elif len(shapes.get("velocity", ())) == 5 and ("force" in arrays or "particles" in arrays):
        count, pick = shapes["velocity"][0], functools.partial(_pdebench, arrays)
    elif len(shapes.get("Vx", ())) > 3 and "t-coordinate" in arrays:
        count, pick = shapes["Vx"][0], functools.partial(_pdebench, arrays)
    else:
        # One trajectory. Each of these functions gives None unless the layout is its own.
        plain = _pivview(arrays) or _pivlab(origin, arrays) or _points_by_time(arrays) or arrays
        return [lambda: array_series(origin, plain, options, one_frame)]

    if count > _MOST_RUNS:
        raise UserError(f"{origin} declares {count:,} trajectories. Export or copy it again.")

    def series(number: int) -> Series:
        found = array_series(origin, pick(number), dataclasses.replace(options, axes=axes))
        return dataclasses.replace(found, take_all=bool(axes))

    return [functools.partial(series, number) for number in range(count)]


def _runs(arrays: Arrays, axes: str) -> tuple[int, Callable[[int], Arrays]]:
    """The number of runs along the axis r, and the function that gives the arrays of one."""
    shapes = [array.shape for array in arrays.values()]
    axis = axes.index("r")
    count = max((shape for shape in shapes if len(shape) > axis), key=len)[axis]

    def pick(number: int) -> Arrays:
        chosen = dict(arrays)
        for key, array in arrays.items():
            if array.ndim == len(axes):
                chosen[key] = picked(array, axis, number)
            elif array.ndim == len(plain := axes.replace("c", "")):
                chosen[key] = picked(array, plain.index("r"), number)
            elif array.shape[:1] == (count,) and array.ndim == (2 if usual(key) else 1):
                chosen[key] = array[number]  # a coordinate or a parameter of each run
        return chosen

    return count, pick


def _the_well(arrays: Arrays, number: int) -> Arrays:
    """Fields are (trajectory, time, x, y), and vectors have their components last."""
    names = np.array(arrays["dimensions/time"].attrs["spatial_dims"]).astype(str).tolist()
    axes = names if sorted(names) == [*"xyz"][: len(names)] else [*"xyz"][: len(names)]
    chosen = {key: a for key, a in arrays.items() if "/" not in key and not key.startswith("n_")}
    for axis, name in zip(["t", *axes], ["time", *names], strict=True):
        array = arrays[f"dimensions/{name}"]
        chosen[axis] = array[number] if array.ndim == 2 else array
    for key, array in arrays.items():
        group, _, name = key.partition("/")
        if group == "scalars":
            varies = array.attrs.get("sample_varying", False)
            chosen[name] = array[number] if varies else array
        elif group == "t0_fields" and array.ndim == len(axes) + 2:
            chosen[name] = _named(array[number], ["t", *axes])
        elif group == "t1_fields" and array.ndim == len(axes) + 3:
            for i, axis in enumerate(axes):
                chosen[f"{name}_{axis}"] = _named(array[number, ..., i], ["t", *axes])
    return chosen


def _pdebench(arrays: Arrays, number: int) -> Arrays:
    """Fields are (trajectory, time, x, y). The incompressible ones have their components last."""
    is_packed = "velocity" in arrays
    shape = arrays["velocity"].shape[:-1] if is_packed else arrays["Vx"].shape
    dims, chosen = tuple("txyz"[: len(shape) - 1]), {}
    for key, array in arrays.items():
        if usual(key) == "t":  # the compressible files have one more time than frames
            times = array[number] if array.ndim == 2 else array
            chosen[key] = times[: shape[1]]
        elif array.shape == shape:
            chosen[key] = _named(array[number], dims)
        elif array.shape[:-1] == shape:
            for i, axis in enumerate("xyz"[: array.shape[-1]]):
                component = _named(array[number, ..., i], dims)
                chosen[f"{key}_{axis}" if array.shape[-1] > 1 else key] = component
        elif array.ndim < 2:
            chosen[key] = array
    return chosen


def _named(array: Variable, dims: Sequence[str]) -> Variable:
    return as_variable(array, dims, array.attrs)


def _pdebench_group(arrays: Arrays, group: str) -> Arrays:
    return {bare(key): array for key, array in arrays.items() if key.startswith(f"{group}/")}


def _points_by_time(arrays: Arrays) -> Arrays | None:
    """X_star is (point, axis), U_star is (point, component, time), and p_star is (point, time)."""
    if "X_star" not in arrays or arrays["X_star"].shape[1:] not in ((2,), (3,)):
        return None
    chosen = dict(arrays)
    for key, names, rank in (("X_star", "xyz", 2), ("U_star", "uvw", 3)):
        if key in chosen and len(shape := chosen[key].shape) == rank:
            whole = chosen.pop(key)
            chosen |= {name: whole[:, i] for i, name in enumerate(names[: shape[1]])}
    return chosen


def _pivlab(origin: str, arrays: Arrays) -> Arrays | None:
    """The validated vectors, or the original ones in a frame that was not validated."""
    versions = []
    for suffix in ("_filtered", "_filt", "_original", ""):
        keys = [f"{name}{suffix}" for name in ("u", "v", "typevector")]
        if all(key in arrays and 0 not in arrays[key].shape for key in keys):
            versions.append([arrays[key] for key in keys])
    if not versions:
        return None
    chosen = versions[0]
    # For each version and each of its three arrays: the list of frames, if it is a cell array.
    cells = [[array.attrs.get("cells", ()) for array in version] for version in versions]
    if all(cells[0]) and all(cells[-1]):
        done = dict(enumerate(cells[0][0]))  # it may end at the last validated frame
        raw = [i for i in range(len(cells[-1][0])) if done.get(i) is None]
        if raw and len(versions) > 1:
            _log.warning(
                f"{origin}: frame {listing(i + 1 for i in raw)} was not validated in PIVlab, so "
                "its original vectors are taken."
            )
        for k, (validated, original) in enumerate(zip(cells[0], cells[-1], strict=True)):
            mixed = stacked([c if i in raw else validated[i] for i, c in enumerate(original)])
            mixed.attrs = chosen[k].attrs | mixed.attrs
            chosen[k] = mixed
    position = {axis: arrays[axis] for axis in "xy" if axis in arrays}
    return position | dict(zip(("u", "v", "Vector type"), chosen, strict=True))


def _pivview(arrays: Arrays) -> Arrays | None:
    """PIVview's NetCDF file has one frame, and gives only the two ends of each coordinate."""
    if "piv_flags" not in arrays or "velocity" not in arrays:
        return None
    variable = arrays["velocity"]
    check_grid("PIVview's velocity", *variable.shape[:3])
    (velocity,), (flags,) = variable.values.astype(float), arrays["piv_flags"].values.astype(int)
    velocity[flags & _PIVVIEW_ACTIVE == 0] = np.nan
    low, high = variable.attrs["coord_min"], variable.attrs["coord_max"]
    x, y = (np.linspace(low[i], high[i], flags.shape[1 - i]) for i in (0, 1))
    length, speed = ({"units": variable.attrs.get(key, "")} for key in ("coord_units", "units"))
    chosen = {}
    for name, values in zip("xy", np.meshgrid(x, y), strict=True):
        chosen[name] = as_variable(values, attrs=length)
    for name, values in zip("uvw", np.moveaxis(velocity, -1, 0), strict=False):
        chosen[name] = as_variable(values, attrs=speed)
    return chosen | {"piv_flags": as_variable(flags)}
