"""Writing fields as .npz, NetCDF or HDF5, a slab at a time. `simreal import` reads each of them."""

import errno
import functools
import json
import logging
import os
import re
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xarray

from simreal_jax.data.output import not_written, replacing
from simreal_jax.data.recording import slices
from simreal_jax.errors import require

Slabs = Callable[[str], Iterable[np.ndarray]]  # a variable's values in order, some frames at a time

_METADATA_BYTES = 2**15  # more than any format adds to the arrays

_log = logging.getLogger(__name__)


def check_writable(path: Path) -> None:
    """Refuses a format whose library is not installed."""
    if path.suffix.lower() == ".nc":
        require("netCDF4", "readers")


def write_fields(path: Path, dataset: xarray.Dataset, slabs: Slabs | None = None) -> None:
    """Writes the format that the suffix names. `slabs` replaces the data variables' own values."""
    check_writable(path)
    names = {str(key): _storable(str(key)) for key in (*dataset, *dataset.attrs)}
    for old, new in names.items():
        if new != old:
            _log.warning("The name %r is written as %r, which every format allows.", old, new)
    dataset = dataset.rename({str(key): names[str(key)] for key in dataset})
    dataset.attrs = {names[key]: value for key, value in dataset.attrs.items()}
    with replacing(path) as partial:
        check_room(partial, dataset.nbytes + _METADATA_BYTES)
        try:
            _WRITERS[path.suffix.lower()](
                partial, dataset, slabs or (lambda n: [dataset[n].values])
            )
        except (OSError, RuntimeError) as error:
            if path.suffix.lower() == ".nc":  # its library never says why writing failed
                raise not_written(path.parent, error) from None
            raise


def check_room(path: Path, size: int) -> None:
    """The HDF5 library can crash when a write fails, so we try the file's size before it does."""
    if shutil.disk_usage(path.parent).free < size:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    with path.open("wb") as file:
        file.truncate(size)
    path.unlink()


def checksum(variables: Iterable[Iterable[Any]]) -> str:
    """The checksum of the variables, each of which is given in pieces."""

    def extended(crc: int, piece: Any) -> int:
        return zlib.crc32(np.ascontiguousarray(piece).data, crc)

    return f"crc32 {sum(functools.reduce(extended, each, 0) for each in variables) % 2**32:08x}"


def attribute(path: Path, name: str) -> str:
    """A text attribute of a file. NetCDF 4 is a kind of HDF5."""
    with np.load(path) if path.suffix.lower() == ".npz" else h5py.File(path) as file:
        return str(getattr(file, "attrs", file)[name])


def is_unchanged(path: Path) -> bool:
    """Whether the file's arrays still have the checksum that it states."""
    if path.suffix.lower() == ".npz":
        with zipfile.ZipFile(path) as archive:
            found = checksum(_npy_pieces(archive, name) for name in archive.namelist())
    else:
        with h5py.File(path) as file:
            arrays = (array for array in file.values() if array.ndim)
            found = checksum(map(_hdf5_pieces, arrays))
    return found in attribute(path, "checksum")


def _hdf5_pieces(array: Any) -> Iterable[Any]:
    if array.ndim == 4:
        return (array[index] for index in np.ndindex(array.shape[:2]))
    return slices(array) if array.ndim > 1 else [array]


def _npy_pieces(archive: zipfile.ZipFile, name: str) -> Iterator[np.ndarray]:
    with archive.open(name) as file:
        np.lib.format.read_magic(file)
        shape, _, _ = np.lib.format.read_array_header_1_0(file)
        while shape and (piece := file.read(2**22)):
            yield np.frombuffer(piece, np.uint8)


def _storable(name: str) -> str:
    return re.sub(r"^\W|[/\x00-\x1f\x7f]|\s$", "_", name)


def _fill(target: Any, slabs: Iterable[np.ndarray]) -> None:
    """Copies the slabs into an array, one after another. None holds frames of two members."""
    done = 0
    for slab in slabs:
        *leading, start = divmod(done, target.shape[1]) if target.ndim > slab.ndim else [done]
        target[*leading, start : start + len(slab)] = slab
        done += len(slab)


def _npz(path: Path, dataset: xarray.Dataset, slabs: Slabs) -> None:
    variables = {str(name): variable for name, variable in dataset.variables.items()}
    units = {name: v.attrs["units"] for name, v in variables.items() if "units" in v.attrs}
    with zipfile.ZipFile(path, "w") as archive:  # np.savez refuses names such as "file"
        for name, values in {**dataset.attrs, "units": json.dumps(units), **variables}.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                if name not in dataset.data_vars:
                    np.lib.format.write_array(file, np.asarray(values))
                    continue
                header = {"descr": values.dtype.str, "fortran_order": False, "shape": values.shape}
                np.lib.format.write_array_header_1_0(file, header)
                for slab in slabs(name):
                    file.write(slab.tobytes())


def _netcdf(path: Path, dataset: xarray.Dataset, slabs: Slabs) -> None:
    dataset.drop_vars(list(dataset)).to_netcdf(path, engine="netcdf4")
    with require("netCDF4", "readers").Dataset(path, "a") as file:
        for name, values in dataset.items():
            if values.dtype == bool:  # NetCDF has no such type, so we write it as xarray does
                variable = file.createVariable(name, "i1", values.dims)
                variable.setncattr("dtype", "bool")
            else:
                variable = file.createVariable(name, values.dtype, values.dims, fill_value=np.nan)
            variable.setncatts(values.attrs)
            _fill(variable, slabs(str(name)))


def _hdf5(path: Path, dataset: xarray.Dataset, slabs: Slabs) -> None:
    with h5py.File(path, "w") as file:
        file.attrs.update(dataset.attrs)
        for axis, values in dataset.coords.items():
            file.create_dataset(axis, data=values).make_scale(axis)
        for name, values in dataset.items():
            _fill(array := file.create_dataset(name, values.shape, values.dtype), slabs(str(name)))
            for dimension, axis in zip(array.dims, values.dims, strict=True):
                dimension.label = axis
                dimension.attach_scale(file[axis])
        for name, variable in dataset.variables.items():
            file[name].attrs.update(variable.attrs)


_WRITERS = {".npz": _npz, ".nc": _netcdf, ".h5": _hdf5, ".hdf5": _hdf5}
SUFFIXES = tuple(_WRITERS)
