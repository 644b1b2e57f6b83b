"""The readers of files that hold named arrays: .npz, .npy, HDF5, NetCDF and Zarr."""

import contextlib
import functools
import itertools
import json
import shutil
import tempfile
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np
import xarray
from xarray import Variable

from simreal_jax.errors import UserError, require
from simreal_jax.sources.files.frames import usual
from simreal_jax.sources.files.lazy import Arrays, Slices, as_variable, lazy, npy_array, transposed

_REAL = "fiub"  # NumPy's letters for floats, integers, unsigned integers and booleans
_MISSING = ("_FillValue", "missing_value")
_PACKING = (*_MISSING, "scale_factor", "add_offset")
_SMALL = 2**24  # bytes of an array in an .npz file that is simply loaded
_MOST_COMPRESSION = 2000  # values in a byte. Zip and HDF5's gzip reach 1,032 bytes in one


def read_npz(path: Path, stack: contextlib.ExitStack) -> Arrays:
    """A small array is loaded when it is first used. A large one goes to a temporary file."""
    archive = stack.enter_context(zipfile.ZipFile(path))

    @functools.cache
    def extracted(name: str) -> IO[bytes]:
        file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(archive.open(name), file, 2**22)
        file.flush()
        return file

    @functools.cache
    def loaded(name: str) -> np.ndarray:
        return np.lib.format.read_array(archive.open(name))

    def member(name: str, size: int) -> Variable:
        with archive.open(name) as header:
            array = npy_array(header, size, lambda: extracted(name))
        if size > _SMALL:
            return array
        return lazy(lambda index: loaded(name)[index], array.shape, array.dtype)

    sizes = {info.filename: info.file_size for info in archive.infolist()}
    arrays = {name.removesuffix(".npy"): member(name, size) for name, size in sizes.items()}
    # Our own results state their units as JSON text. Any other text is just a note.
    if "units" in arrays and arrays["units"].dtype.kind == "U" and arrays["units"].ndim == 0:
        with contextlib.suppress(ValueError, AttributeError):
            for key, unit in json.loads(str(arrays["units"].values)).items():
                if key in arrays:
                    arrays[key].attrs["units"] = unit
    return arrays


def read_npy(path: Path, stack: contextlib.ExitStack) -> Arrays:
    """The one array of the file."""
    file = stack.enter_context(path.open("rb"))
    return {_lone_name(path): npy_array(file, path.stat().st_size, lambda: file)}


def _lone_name(path: Path) -> str:
    """A single array with no name is u, unless its file is named for another field."""
    return path.stem if usual(path.stem) in ("v", "w", "p") else "u"


def read_hdf5(path: Path, stack: contextlib.ExitStack) -> Arrays:
    """The arrays of all groups, under names such as "flow/u"."""
    file = stack.enter_context(h5py.File(path))
    arrays = _numbers(file.attrs)

    def add(key: str, node: Any) -> None:
        if not isinstance(node, h5py.Dataset) or node.shape is None or node.dtype.kind not in _REAL:
            return
        # A zero is HDF5's default fill value, and is also a good velocity.
        is_filled = node.fillvalue != 0 and (node.dtype.kind == "f" or usual(key))
        array = _unpacked(hdf5_variable(node), {"_FillValue": node.fillvalue} if is_filled else {})
        if "spatial_dims" in node.parent.attrs:  # The Well's order of the axes
            array.attrs = _attributes(node.parent) | array.attrs
        array.attrs["is_linked"] = node.is_virtual or bool(node.external)  # to other files
        arrays[key] = array

    file.visititems(add)
    return arrays


def hdf5_variable(node: h5py.Dataset) -> Variable:
    """An array of an HDF5 file, with its attributes and the labels of its axes."""
    return as_variable(node, [axis.label for axis in node.dims], _attributes(node))


def _attributes(node: h5py.HLObject) -> dict[str, Any]:
    """A node's attributes, without those of a type that h5py cannot read."""
    attributes = {}
    for key in node.attrs:
        with contextlib.suppress(OSError, TypeError, ValueError):
            attributes[key] = node.attrs[key]
    return attributes


def _unpacked(array: Variable, defaults: Mapping[str, Any]) -> Variable:
    """Applies the attributes by which the CF conventions pack numbers and mark missing ones."""
    packing = {**defaults, **{key: array.attrs[key] for key in _PACKING if key in array.attrs}}
    limits = [array.attrs.get("valid_min", -np.inf), array.attrs.get("valid_max", np.inf)]
    low, high = array.attrs.get("valid_range", limits)
    if not packing and np.isinf([low, high]).all():
        return array
    if array.dtype.kind == "f":  # -999.9 is another number in double precision than in single
        packing |= {k: np.asarray(packing[k], array.dtype) for k in _MISSING if k in packing}

    def read(index: Slices) -> np.ndarray:
        raw = array[index].values
        packed = xarray.Dataset({"values": (array.dims, raw, packing)})
        return xarray.decode_cf(packed)["values"].where((low <= raw) & (raw <= high)).to_numpy()

    return lazy(read, array.shape, array.dtype, array.dims, array.attrs)


def read_netcdf(path: Path, stack: contextlib.ExitStack) -> Arrays:
    """The arrays of all groups. `xarray.open_dataset` would keep values that were never written."""
    root = stack.enter_context(require("netCDF4", "readers").Dataset(path))

    def variables(group: Any) -> Iterator[tuple[str, Variable]]:
        for name, node in group.variables.items():
            if isinstance(node.datatype, np.dtype):
                read = functools.partial(_masked_as_nan, node)
                array = lazy(read, node.shape, node.dtype, node.dimensions, vars(node))
                yield f"{group.path}/{name}".lstrip("/"), array
        for child in group.groups.values():
            yield from variables(child)

    arrays = _aligned(dict(variables(root)))
    # PIVview's attributes are its settings, not flow parameters.
    return arrays if "piv_flags" in arrays else _numbers(vars(root)) | arrays


def _masked_as_nan(node: Any, index: Slices) -> np.ndarray:
    """netCDF4 unpacks the values. It masks fill values, and values outside the valid range."""
    with warnings.catch_warnings(action="ignore"):  # it skips a missing value in another precision
        values = node[index or ...]
    if node.dtype.kind == "f" and hasattr(node, "missing_value"):
        is_missing = np.isin(values, np.asarray(node.missing_value, node.dtype))
        values = np.ma.masked_where(is_missing, values)
    return np.ma.filled(values.astype(float), np.nan) if np.ma.is_masked(values) else values


def is_zarr(path: Path) -> bool:
    """Whether the path is a folder in the Zarr format, of version 2 or 3."""
    return any((path / name).exists() for name in ("zarr.json", ".zgroup", ".zarray"))


def read_zarr(path: Path) -> Arrays:
    """The arrays of all groups. If their axes have names, xarray reads them."""
    zarr = require("zarr", "readers")
    root = zarr.open(path, mode="r")
    if isinstance(root, zarr.Array):
        return {_lone_name(path): as_variable(root, attrs=root.attrs)}
    nodes = {k: node for k, node in root.members(max_depth=None) if isinstance(node, zarr.Array)}
    arrays = {key: as_variable(node, attrs=node.attrs) for key, node in nodes.items()}
    is_named = all(_has_named_axes(node) or not node.shape for node in nodes.values())
    # xarray loads the coordinates at once, however long the file says that they are.
    if not is_named or any(_is_too_large(path, array) for array in arrays.values()):
        return _numbers(root.attrs) | {key: _unpacked(a, {}) for key, a in arrays.items()}
    dataset = xarray.open_dataset(
        path, engine="zarr", consolidated=False, decode_times=False, decode_timedelta=False
    )
    return {**_numbers(root.attrs), **arrays, **dataset_arrays(dataset)}


def _has_named_axes(node: Any) -> bool:
    names = getattr(node.metadata, "dimension_names", None)  # in Zarr 3
    return bool(names) or "_ARRAY_DIMENSIONS" in node.attrs


def dataset_arrays(dataset: xarray.Dataset) -> Arrays:
    """The arrays of real numbers in an xarray Dataset. Dates become seconds from the first."""
    if not hasattr(dataset, "data_vars"):
        raise UserError(f"Expected a path or an xarray Dataset, not a {type(dataset).__name__}.")
    arrays = {}
    for key, array in dataset.variables.items():
        if array.dtype.kind in _REAL:
            arrays[str(key)] = array
        elif array.dtype.kind in "mM" and array.size:  # durations or dates
            times = array.values - array.values.flat[0] if array.dtype.kind == "M" else array.values
            arrays[str(key)] = Variable(array.dims, times / np.timedelta64(1, "s"), {"units": "s"})
    return _numbers(dataset.attrs) | _aligned(arrays)


def _numbers(attributes: Mapping[Any, Any]) -> dict[str, Variable]:
    """The attributes that are single numbers. They may be flow parameters, such as Re."""
    return {
        k: Variable((), v) for k, v in attributes.items() if isinstance(v, int | float | np.number)
    }


def _aligned(arrays: Arrays) -> dict[str, Variable]:
    """Arrays with named axes, all with their axes in the order of the largest array's."""
    if not arrays:
        return {}
    names = max(arrays.values(), key=lambda array: array.size).dims

    def order(array: Variable) -> list[int]:
        places = [names.index(name) if name in names else len(names) for name in array.dims]
        return np.argsort(places, stable=True).tolist()

    return {key: transposed(array, order(array)) for key, array in arrays.items()}


def usable(path: Path, arrays: Arrays) -> Arrays:
    """The arrays of real numbers. One that the file cannot hold raises an error when it is read."""
    real = {key: array for key, array in arrays.items() if array.dtype.kind in _REAL}
    return {k: _unreadable(path, k, a) if _is_too_large(path, a) else a for k, a in real.items()}


def _is_too_large(path: Path, array: Variable) -> bool:
    """Whether the array is far larger than any compression lets the file or folder hold."""
    if array.size <= _SMALL or array.attrs.get("is_linked"):
        return False
    files = path.rglob("*") if path.is_dir() else [path]
    sizes = itertools.accumulate(file.stat().st_size for file in files if file.is_file())
    return all(_MOST_COMPRESSION * size < array.size for size in sizes)


def _unreadable(path: Path, key: str, array: Variable) -> Variable:
    def read(index: Slices) -> np.ndarray:
        raise UserError(
            f"{path} declares the shape {array.shape} for {key}, and is far too small to hold it. "
            "Perhaps its writing was interrupted. Export or copy it again."
        )

    return lazy(read, array.shape, array.dtype, array.dims, array.attrs)
