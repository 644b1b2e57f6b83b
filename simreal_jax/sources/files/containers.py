"""Files of named arrays: .npz, .npy, HDF5, NetCDF, Zarr and MATLAB."""

import contextlib
import functools
import logging
import math
import zipfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from simreal_jax.errors import UserError, listing, require
from simreal_jax.sources.files.frames import usual

# By name: anything with a shape and a dtype that can be sliced. Some also have `dims` and `attrs`.
Arrays = Mapping[str, Any]

_log = logging.getLogger(__name__)


def is_container(path: Path) -> bool:
    """Whether `open_arrays` can read this file or folder."""
    if path.is_dir():
        return any((path / name).exists() for name in ("zarr.json", ".zgroup", ".zarray"))
    return path.suffix.lower() in _READERS


@contextlib.contextmanager
def open_arrays(path: Path) -> Iterator[dict[str, Any]]:
    """The file's arrays of real numbers. If the format allows, they are read only on demand."""
    with contextlib.ExitStack() as stack:
        with reading(path):
            arrays = (_zarr if path.is_dir() else _READERS[path.suffix.lower()])(path, stack)
        yield {k: a for k, a in arrays.items() if a.dtype.kind in "fiub" and a.shape is not None}


def dataset_arrays(dataset: Any) -> Arrays:
    """The arrays of real numbers in an xarray Dataset. Dates become seconds from the first."""
    if not hasattr(dataset, "data_vars"):
        raise UserError(f"Expected a path or an xarray Dataset, not a {type(dataset).__name__}.")
    arrays = _numbers(dataset.attrs) | _variables(dataset)
    for key, array in arrays.items():
        if array.dtype.kind in "mM" and array.size:
            times = array.values - array.values.flat[0] if array.dtype.kind == "M" else array.values
            arrays[key] = array.to_base_variable().copy(data=times / np.timedelta64(1, "s"))
            arrays[key].attrs = {"units": "s"}
    return {key: array for key, array in arrays.items() if array.dtype.kind in "fiub"}


@contextlib.contextmanager
def reading(path: object) -> Iterator[None]:
    """Turns any error from a format's library into a `UserError` that names the file."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise UserError(f"Cannot read {path} ({cause}). Export or copy it again.") from None


@dataclass
class _Member:
    """An array in an .npz file, loaded on first use."""

    shape: tuple[int, ...]
    dtype: np.dtype
    load: Callable[[], np.ndarray]

    def __getitem__(self, index: Any) -> np.ndarray:
        return self.load()[index]


def _npz(path: Path, stack: contextlib.ExitStack) -> Arrays:
    archive, arrays = stack.enter_context(zipfile.ZipFile(path)), {}
    for info in archive.infolist():
        with archive.open(info) as file:
            if np.lib.format.read_magic(file) == (1, 0):
                shape, _, dtype = np.lib.format.read_array_header_1_0(file)
            else:
                shape, _, dtype = np.lib.format.read_array_header_2_0(file)
        if dtype.kind in "fiub" and math.prod(shape) * dtype.itemsize > info.file_size:
            raise ValueError(f"{info.filename} is too small for its declared shape {shape}")
        load = functools.cache(lambda info=info: np.lib.format.read_array(archive.open(info)))
        arrays[info.filename.removesuffix(".npy")] = _Member(shape, dtype, load)
    return arrays


def _npy(path: Path, stack: contextlib.ExitStack) -> Arrays:
    return {_lone_name(path): np.load(path, mmap_mode="r")}


def _lone_name(path: Path) -> str:
    """A single array with no name is u, unless its file is named for another field."""
    return path.stem if usual(path.stem) in ("v", "w", "p") else "u"


def _hdf5(path: Path, stack: contextlib.ExitStack) -> Arrays:
    file = stack.enter_context(h5py.File(path))
    arrays = _numbers(file.attrs)
    file.visititems(lambda key, node: arrays.update({key: node} if hasattr(node, "dtype") else {}))
    return arrays


def _open_xarray(path: Path, **options: Any) -> Any:
    import xarray  # it is slow to import

    return xarray.open_dataset(path, decode_times=False, decode_timedelta=False, **options)


def _netcdf(path: Path, stack: contextlib.ExitStack) -> Arrays:
    require("netCDF4", "readers")
    dataset = stack.enter_context(_open_xarray(path, engine="netcdf4"))
    if "piv_flags" in dataset:  # PIVview's attributes are its settings, not flow parameters
        return _variables(dataset)
    return _numbers(dataset.attrs) | _variables(dataset)


def _variables(dataset: Any) -> dict[str, Any]:
    """The variables of an xarray Dataset, all with their axes in the order of the largest."""
    largest = max(dataset.variables.values(), key=lambda variable: variable.size, default=None)
    order = () if largest is None else largest.dims
    return {str(key): array for key, array in dataset.transpose(*order, ...).variables.items()}


def _zarr(path: Path, stack: contextlib.ExitStack) -> Arrays:
    zarr = require("zarr", "readers")
    root = zarr.open(path, mode="r")
    if isinstance(root, zarr.Array):
        return {_lone_name(path): root}
    arrays = {k: a for k, a in root.members(max_depth=None) if isinstance(a, zarr.Array)}
    if all(_has_named_axes(array) or not array.shape for array in arrays.values()):
        arrays |= _variables(_open_xarray(path, engine="zarr", consolidated=False))
    return {**_numbers(root.attrs), **arrays}


def _has_named_axes(array: Any) -> bool:
    names = getattr(array.metadata, "dimension_names", None)  # in Zarr 3
    return bool(names) or "_ARRAY_DIMENSIONS" in array.attrs


def _matlab(path: Path, stack: contextlib.ExitStack) -> Arrays:
    def leaves(content: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, np.ndarray]]:
        for key, value in content.items():
            if isinstance(value, dict):
                yield from leaves(value, f"{prefix}{key}/")
            elif not isinstance(value, list):
                yield prefix + key, np.asarray(value)
            elif (frames := _stacked(value, f"{path}: {key}")) is not None:
                yield prefix + key, frames

    return dict(leaves(require("pymatreader", "readers").read_mat(str(path)), ""))


def _stacked(cells: list[Any], origin: str) -> np.ndarray | None:
    """Stacks a cell array of frames, with NaN for empty cells. Other cell arrays give None."""
    filled = [cell for cell in cells if not isinstance(cell, np.ndarray) or cell.size]
    if not all(isinstance(c, np.ndarray) for c in filled) or len({c.shape for c in filled}) != 1:
        return None
    if empty := [i + 1 for i, cell in enumerate(cells) if not cell.size]:
        _log.warning("%s is empty in cell %s, which is taken as invalid.", origin, listing(empty))
    return np.stack([cell if cell.size else np.full(filled[0].shape, np.nan) for cell in cells])


def _numbers(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {
        k: np.asarray(v) for k, v in attributes.items() if isinstance(v, int | float | np.number)
    }


_READERS = {
    ".npz": _npz,
    ".npy": _npy,
    **dict.fromkeys((".h5", ".hdf5", ".hdf", ".he5"), _hdf5),
    **dict.fromkeys((".nc", ".nc4", ".cdf"), _netcdf),
    ".mat": _matlab,
}
SUFFIXES = tuple(_READERS)
