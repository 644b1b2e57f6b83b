"""Files of named arrays: .npz, .npy, HDF5, NetCDF, Zarr and MATLAB."""

import contextlib
import functools
import itertools
import json
import math
import shutil
import tempfile
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np

from simreal_jax.data.output import lack_of_room
from simreal_jax.errors import UserError, require
from simreal_jax.sources.files.frames import usual
from simreal_jax.sources.files.lazy import Arrays, Index, Lazy, lazy, npy_array, transposed
from simreal_jax.sources.files.matlab import matlab_arrays

_PACKING = ("_FillValue", "missing_value", "scale_factor", "add_offset")
_SMALL = 2**24  # bytes of an array in an .npz file that is simply loaded
_MOST_COMPRESSION = 2000  # values in a byte. Zip and HDF5's gzip reach 1,032 bytes in one


def is_container(path: Path) -> bool:
    """Whether `open_arrays` can read this file or folder."""
    if path.is_dir():
        return any((path / name).exists() for name in ("zarr.json", ".zgroup", ".zarray"))
    return path.suffix.lower() in _READERS


def open_arrays(path: Path, stack: contextlib.ExitStack) -> dict[str, Any]:
    """The file's arrays of real numbers. If the format allows, they are read only on demand."""
    arrays = (_zarr if path.is_dir() else _READERS[path.suffix.lower()])(path, stack)
    arrays = {k: a for k, a in arrays.items() if a.dtype.kind in "fiub" and a.shape is not None}
    return {k: _refused(path, k, a) if _is_hollow(path, a) else a for k, a in arrays.items()}


def _is_hollow(path: Path, array: Any) -> bool:
    """Whether the array is far larger than any compression lets the file or folder hold."""
    if (values := math.prod(array.shape)) <= _SMALL or "is_linked" in lazy(array).attrs:
        return False
    files = path.rglob("*") if path.is_dir() else [path]
    sizes = itertools.accumulate(file.stat().st_size for file in files if file.is_file())
    return all(_MOST_COMPRESSION * size < values for size in sizes)


def _refused(path: Path, key: str, array: Any) -> Lazy:
    def read(index: Index) -> np.ndarray:
        raise UserError(
            f"{path} declares the shape {tuple(array.shape)} for {key}, and is far too small to "
            "hold it. Perhaps its writing was interrupted. Export or copy it again."
        )

    return lazy(array, read=read)


def dataset_arrays(dataset: Any) -> Arrays:
    """The arrays of real numbers in an xarray Dataset. Dates become seconds from the first."""
    if not hasattr(dataset, "data_vars"):
        raise UserError(f"Expected a path or an xarray Dataset, not a {type(dataset).__name__}.")
    arrays = {str(key): array for key, array in dataset.variables.items()}
    for key, array in arrays.items():
        if array.dtype.kind in "mM" and array.size:
            times = array.values - array.values.flat[0] if array.dtype.kind == "M" else array.values
            arrays[key] = array.to_base_variable().copy(data=times / np.timedelta64(1, "s"))
            arrays[key].attrs = {"units": "s"}
    numeric = {key: array for key, array in arrays.items() if array.dtype.kind in "fiub"}
    return _numbers(dataset.attrs) | _aligned(numeric)


@contextlib.contextmanager
def reading(path: object) -> Iterator[None]:
    """Turns any error from a format's library into a `UserError` that names the file."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        if cause := lack_of_room(error):
            raise UserError(
                f"Reading {path} needs a temporary file in {tempfile.gettempdir()}, which cannot "
                f"be written ({cause}). Free some space, raise the limit on the size of a file, or "
                "set TMPDIR to another folder."
            ) from None
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise UserError(f"Cannot read {path} ({cause}). Export or copy it again.") from None


def _npz(path: Path, stack: contextlib.ExitStack) -> Arrays:
    archive, arrays = stack.enter_context(zipfile.ZipFile(path)), {}

    @functools.cache
    def extracted(name: str) -> IO[bytes]:
        file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(archive.open(name), file, 2**22)
        file.flush()
        return file

    @functools.cache
    def loaded(name: str) -> np.ndarray:
        return np.lib.format.read_array(archive.open(name))

    for info in archive.infolist():
        name = info.filename
        with archive.open(info) as header:
            array = npy_array(header, info.file_size, functools.partial(extracted, name))
        if info.file_size <= _SMALL:
            array = lazy(array, read=lambda index, name=name: loaded(name)[index])
        arrays[name.removesuffix(".npy")] = array
    if (text := arrays.get("units")) and text.dtype.kind == "U" and not text.shape:
        with contextlib.suppress(ValueError, AttributeError):  # any other text is just a note
            for key, unit in json.loads(str(text[...])).items():
                arrays |= {key: lazy(arrays[key], attrs={"units": unit})} if key in arrays else {}
    return arrays


def _npy(path: Path, stack: contextlib.ExitStack) -> Arrays:
    file = stack.enter_context(path.open("rb"))
    return {_lone_name(path): npy_array(file, path.stat().st_size, lambda: file)}


def _lone_name(path: Path) -> str:
    """A single array with no name is u, unless its file is named for another field."""
    return path.stem if usual(path.stem) in ("v", "w", "p") else "u"


def _hdf5(path: Path, stack: contextlib.ExitStack) -> Arrays:
    file = stack.enter_context(h5py.File(path))
    arrays = _numbers(file.attrs)

    def add(key: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset) and node.shape is not None and node.dtype.kind in "fiub":
            # A zero is HDF5's default fill value, and is also a good velocity.
            is_filled = node.fillvalue != 0 and (node.dtype.kind == "f" or usual(key))
            arrays[key] = _unpacked(node, {"_FillValue": node.fillvalue} if is_filled else {})
            if "spatial_dims" in (group := node.parent.attrs):  # The Well's order of the axes
                arrays[key] = lazy(arrays[key], attrs={**group, **node.attrs})
            if node.is_virtual or node.external:  # its values are in other files
                arrays[key] = lazy(arrays[key], attrs={**arrays[key].attrs, "is_linked": True})

    file.visititems(add)
    return arrays


def _unpacked(array: Any, defaults: Mapping[str, Any]) -> Any:
    """Applies the attributes by which the CF conventions pack numbers and mark missing ones."""
    packing = {**defaults, **{key: array.attrs[key] for key in _PACKING if key in array.attrs}}
    limits = [array.attrs.get("valid_min", -np.inf), array.attrs.get("valid_max", np.inf)]
    low, high = array.attrs.get("valid_range", limits)
    if not packing and np.isinf([low, high]).all():
        return array
    if array.dtype.kind == "f":  # -999.9 is another number in double precision than in single
        packing |= {k: np.asarray(packing[k], array.dtype) for k in _PACKING[:2] if k in packing}

    def read(index: Index) -> np.ndarray:
        import xarray  # it is slow to import

        raw = np.asarray(array[index])
        packed = xarray.Dataset({"values": (list("abcdefgh"[: raw.ndim]), raw, packing)})
        return xarray.decode_cf(packed)["values"].where((low <= raw) & (raw <= high)).to_numpy()

    return lazy(array, read=read)


def _netcdf(path: Path, stack: contextlib.ExitStack) -> Arrays:
    root = stack.enter_context(require("netCDF4", "readers").Dataset(path))

    def variables(group: Any) -> Iterator[tuple[str, Lazy]]:
        for name, variable in group.variables.items():
            if isinstance(variable.datatype, np.dtype):
                read = functools.partial(_unmasked, variable)
                array = Lazy(
                    variable.shape, variable.dtype, read, variable.dimensions, vars(variable)
                )
                yield f"{group.path}/{name}".lstrip("/"), array
        for child in group.groups.values():
            yield from variables(child)

    arrays = _aligned(dict(variables(root)))
    # PIVview's attributes are its settings, not flow parameters.
    return arrays if "piv_flags" in arrays else _numbers(vars(root)) | arrays


def _unmasked(variable: Any, index: Index) -> np.ndarray:
    """netCDF4 unpacks, and masks stated and default fill values and those out of range."""
    with warnings.catch_warnings(action="ignore"):  # it skips a missing value in another precision
        values = variable[index or ...]
    if variable.dtype.kind == "f" and hasattr(variable, "missing_value"):
        is_missing = np.isin(values, np.asarray(variable.missing_value, variable.dtype))
        values = np.ma.masked_where(is_missing, values)
    return np.ma.filled(values.astype(float), np.nan) if np.ma.is_masked(values) else values


def _aligned(arrays: Arrays) -> dict[str, Any]:
    """Arrays with named axes, all with their axes in the order of the largest."""
    largest = max(arrays.values(), key=lambda array: np.prod(array.shape), default=None)
    rank = {name: i for i, name in enumerate(() if largest is None else largest.dims)}
    return {
        key: transposed(
            a, np.argsort([rank.get(d, len(rank)) for d in a.dims], stable=True).tolist()
        )
        for key, a in arrays.items()
    }


def _zarr(path: Path, stack: contextlib.ExitStack) -> Arrays:
    zarr = require("zarr", "readers")
    root = zarr.open(path, mode="r")
    if isinstance(root, zarr.Array):
        return {_lone_name(path): root}
    arrays = {k: a for k, a in root.members(max_depth=None) if isinstance(a, zarr.Array)}
    is_named = all(_has_named_axes(array) or not array.shape for array in arrays.values())
    if not is_named or any(_is_hollow(path, a) for a in arrays.values()):  # xarray would load t
        return _numbers(root.attrs) | {key: _unpacked(a, {}) for key, a in arrays.items()}
    import xarray  # it is slow to import

    settings: dict[str, Any] = dict.fromkeys(("consolidated", "decode_times"), False)
    dataset = xarray.open_dataset(path, engine="zarr", decode_timedelta=False, **settings)
    return {**_numbers(root.attrs), **arrays, **dataset_arrays(dataset)}


def _has_named_axes(array: Any) -> bool:
    names = getattr(array.metadata, "dimension_names", None)  # in Zarr 3
    return bool(names) or "_ARRAY_DIMENSIONS" in array.attrs


def _numbers(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {
        k: np.asarray(v) for k, v in attributes.items() if isinstance(v, int | float | np.number)
    }


_READERS = {
    ".npz": _npz,
    ".npy": _npy,
    **dict.fromkeys((".h5", ".hdf5", ".hdf", ".he5"), _hdf5),
    **dict.fromkeys((".nc", ".nc4", ".cdf"), _netcdf),
    ".mat": matlab_arrays,
}
SUFFIXES = tuple(_READERS)
