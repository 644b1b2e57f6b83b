"""A forecast's file, and how to recognise one."""

from pathlib import Path

import xarray

from simreal_jax.inference import field_files
from simreal_jax.runs import upgrade

# It is text, because importing takes any number beside the fields for a flow parameter.
FORMAT = "simreal_jax forecast 3"


def stamped(forecast: xarray.Dataset, run: str) -> xarray.Dataset:
    """The forecast with the attributes that identify it."""
    checksum = field_files.checksum([v] for v in forecast.variables.values() if v.ndim)
    return forecast.assign_attrs(format=FORMAT, run=run, checksum=checksum)


def is_forecast(path: Path) -> bool:
    """Whether the file is a forecast, and not a user's changed copy."""
    stated = field_files.attribute(path, "format")
    if any(kind in stated for kind in upgrade.FILES_WITHOUT_CHECKSUM):
        return True
    return "simreal_jax forecast" in stated and field_files.is_unchanged(path)
