"""Adding a trajectory from arrays in memory, for data in a format that has no reader."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray
from numpy.typing import ArrayLike

from simreal_jax.data.recording import with_nan
from simreal_jax.data.writer import add_trajectories
from simreal_jax.errors import UserError, local_path
from simreal_jax.sources.files.arrays import array_series
from simreal_jax.sources.files.containers import dataset_arrays
from simreal_jax.sources.files.frames import Options, usual
from simreal_jax.sources.files.gridding import to_recording
from simreal_jax.sources.files.lazy import as_variable


def add_trajectory(
    store: str | os.PathLike[str],
    domain: str,
    name: str,
    fields: Mapping[str, ArrayLike],
    *,
    x: ArrayLike | None = None,
    y: ArrayLike | None = None,
    dt: float | None = None,
    parameters: Mapping[str, float] | None = None,
    units: Mapping[str, str] | None = None,
    replace: bool = False,
) -> None:
    """Adds fields of shape (time, y, x) to the "sim" or "exp" domain of a new or existing store.

    NaN or a mask marks an invalid value. The coordinates `x` and `y` must be evenly spaced. Fields
    from xarray may have their axes in any order, and bring their own coordinates and units.
    """
    given = {k: as_variable(with_nan(a)) for k, a in {"x": x, "y": y}.items() if a is not None}
    if not fields or any(key in ("x", "y") or np.ndim(fields[key]) != 3 for key in fields):
        shapes = {key: np.shape(array) for key, array in fields.items()}
        raise UserError(f"Expected fields of shape (T, H, W), none named x or y, and got {shapes}.")
    if (dataset := as_dataset(fields)) is None:
        arrays = {key: as_variable(with_nan(array)) for key, array in fields.items()}
    else:
        arrays = {k: a for k, a in dataset_arrays(dataset).items() if usual(k) not in given}
    axes = "tyx" if dataset is None else ""  # a Dataset names its own
    options = Options(fields=tuple(fields), axes=axes, dt=dt and float(dt), units=units or {})
    recording = to_recording(name, array_series(repr(name), arrays | given, options), options)
    known = {**recording.parameters, **(parameters or {})}
    recording = dataclasses.replace(recording, parameters=known)
    add_trajectories(local_path(store), domain, [recording], replace=replace)


def as_dataset(fields: Mapping[str, Any]) -> Any:
    """The fields as one xarray Dataset if their dimensions are named as axes, or else None."""
    names = [[usual(str(d)) for d in getattr(array, "dims", ())] for array in fields.values()]
    if not any({"t", "y", "x"} & {*each} for each in names):
        return None
    if hasattr(fields, "data_vars"):
        return fields
    dims = next(array.dims for array in fields.values() if hasattr(array, "dims"))
    named = {k: a if hasattr(a, "dims") else (dims, with_nan(a)) for k, a in fields.items()}
    try:
        return xarray.merge([named], join="exact", compat="equals")
    except ValueError as error:
        raise UserError(
            f"The fields do not make one Dataset ({str(error)[:160]}). Give all of them as "
            "DataArrays with the same coordinates."
        ) from None
