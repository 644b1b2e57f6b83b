"""A forecast with its coordinates, as .npz, NetCDF or HDF5. `simreal import` reads each of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from simreal_jax.data.output import replacing
from simreal_jax.errors import require

# Text, because importing takes any number beside the fields for a flow parameter.
FORMAT = "simreal_jax forecast 1"


@dataclass(frozen=True)
class Frames:
    """Fields on a grid, over time."""

    fields: Mapping[str, np.ndarray]  # (T, H, W)
    coordinates: Mapping[str, np.ndarray]  # t (T,), y (H,) and x (W,), in that order
    parameters: Mapping[str, float]


def write_forecast(path: Path, forecast: Frames) -> None:
    """In the format that the suffix names."""
    with replacing(path) as partial:
        _WRITERS[path.suffix.lower()](partial, forecast, {**forecast.parameters, "format": FORMAT})


def _npz(path: Path, forecast: Frames, attributes: dict[str, Any]) -> None:
    with path.open("wb") as file:
        np.savez(file, **{**attributes, **forecast.fields, **forecast.coordinates})


def _netcdf(path: Path, forecast: Frames, attributes: dict[str, Any]) -> None:
    require("netCDF4", "readers")
    fields = {name: (tuple(forecast.coordinates), x) for name, x in forecast.fields.items()}
    dataset = require("xarray", "readers").Dataset(fields, forecast.coordinates, attributes)
    dataset.to_netcdf(path, engine="netcdf4")


def _hdf5(path: Path, forecast: Frames, attributes: dict[str, Any]) -> None:
    with h5py.File(path, "w") as file:
        file.attrs.update(attributes)
        for axis, values in forecast.coordinates.items():
            file.create_dataset(axis, data=values).make_scale(axis)
        for name, values in forecast.fields.items():
            dimensions = file.create_dataset(name, data=values).dims
            for dimension, axis in zip(dimensions, forecast.coordinates, strict=True):
                dimension.label = axis
                dimension.attach_scale(file[axis])


_WRITERS = {".npz": _npz, ".nc": _netcdf, ".h5": _hdf5, ".hdf5": _hdf5}
SUFFIXES = tuple(_WRITERS)
