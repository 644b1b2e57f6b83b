"""Writing a forecast as .npz, NetCDF or HDF5. `simreal import` reads each of them."""

import json
import logging
import re
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xarray

from simreal_jax.data.output import replacing
from simreal_jax.errors import require

# It is text, because importing takes any number beside the fields for a flow parameter.
FORMAT = "simreal_jax forecast 2"

_log = logging.getLogger(__name__)


def write_forecast(path: Path, forecast: xarray.Dataset) -> None:
    """Writes the format that the path's suffix names."""
    names = {str(key): _storable(str(key)) for key in (*forecast, *forecast.attrs)}
    for old, new in names.items():
        if new != old:
            _log.warning("The name %r is written as %r, which every format allows.", old, new)
    forecast = forecast.rename({str(key): names[str(key)] for key in forecast})
    forecast.attrs = {names[key]: value for key, value in forecast.attrs.items()}
    with replacing(path) as partial:
        _WRITERS[path.suffix.lower()](partial, forecast)


def stamped(forecast: xarray.Dataset, run: str) -> xarray.Dataset:
    """The forecast with the attributes that identify it."""
    checksum = _checksum(forecast.variables.values())
    return forecast.assign_attrs(format=FORMAT, run=run, checksum=checksum)


def is_forecast(path: Path) -> bool:
    """Whether the file is a forecast, and not a user's changed copy. NetCDF 4 is a kind of HDF5."""
    with np.load(path) if path.suffix.lower() == ".npz" else h5py.File(path) as file:
        about = getattr(file, "attrs", file)
        if "simreal_jax forecast 1" in str(about["format"]):  # which has no checksum
            return True
        return _checksum(file[name] for name in file) in str(about["checksum"])


def _checksum(variables: Iterable[Any]) -> str:
    arrays = (np.ascontiguousarray(variable) for variable in variables if variable.ndim)
    return f"crc32 {sum(zlib.crc32(array.data) for array in arrays) % 2**32:08x}"


def _storable(name: str) -> str:
    return re.sub(r"^\W|[/\x00-\x1f\x7f]|\s$", "_", name)


def _npz(path: Path, forecast: xarray.Dataset) -> None:
    variables = {str(name): variable for name, variable in forecast.variables.items()}
    units = {name: v.attrs["units"] for name, v in variables.items() if "units" in v.attrs}
    with zipfile.ZipFile(path, "w") as archive:  # np.savez refuses names such as "file"
        for name, values in {**forecast.attrs, "units": json.dumps(units), **variables}.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, np.asarray(values))


def _netcdf(path: Path, forecast: xarray.Dataset) -> None:
    require("netCDF4", "readers")
    forecast.to_netcdf(path, engine="netcdf4")


def _hdf5(path: Path, forecast: xarray.Dataset) -> None:
    with h5py.File(path, "w") as file:
        file.attrs.update(forecast.attrs)
        for axis, values in forecast.coords.items():
            file.create_dataset(axis, data=values).make_scale(axis)
        for name, values in forecast.items():
            dimensions = file.create_dataset(name, data=values).dims
            for dimension, axis in zip(dimensions, values.dims, strict=True):
                dimension.label = axis
                dimension.attach_scale(file[axis])
        for name, variable in forecast.variables.items():
            file[name].attrs.update(variable.attrs)


_WRITERS = {".npz": _npz, ".nc": _netcdf, ".h5": _hdf5, ".hdf5": _hdf5}
SUFFIXES = tuple(_WRITERS)
