"""Writing a forecast as .npz, NetCDF or HDF5. `simreal import` reads each of them."""

from pathlib import Path

import h5py
import numpy as np
import xarray

from simreal_jax.data.output import replacing
from simreal_jax.errors import require

# It is text, because importing takes any number beside the fields for a flow parameter.
FORMAT = "simreal_jax forecast 1"


def write_forecast(path: Path, forecast: xarray.Dataset) -> None:
    """Writes the format that the path's suffix names."""
    with replacing(path) as partial:
        _WRITERS[path.suffix.lower()](partial, forecast)


def _npz(path: Path, forecast: xarray.Dataset) -> None:
    arrays: dict = {str(name): variable.values for name, variable in forecast.variables.items()}
    with path.open("wb") as file:
        np.savez(file, **forecast.attrs | arrays)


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


_WRITERS = {".npz": _npz, ".nc": _netcdf, ".h5": _hdf5, ".hdf5": _hdf5}
SUFFIXES = tuple(_WRITERS)
