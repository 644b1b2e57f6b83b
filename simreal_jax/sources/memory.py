"""Adding a trajectory from arrays in memory, for data in a format that has no reader."""

import dataclasses
import os
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from simreal_jax.data.recording import with_nan
from simreal_jax.data.writer import add_trajectories
from simreal_jax.errors import UserError, local_path
from simreal_jax.sources.files.arrays import array_series
from simreal_jax.sources.files.frames import Options
from simreal_jax.sources.files.gridding import to_recording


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
    replace: bool = False,
) -> None:
    """Adds fields of shape (time, y, x) to the "sim" or "exp" domain of a new or existing store.

    NaN or a mask marks an invalid value. The coordinates `x` and `y` must be evenly spaced.
    """
    arrays = {key: with_nan(a) for key, a in {**fields, "x": x, "y": y}.items() if a is not None}
    if not fields or any(key not in arrays or arrays[key].ndim != 3 for key in fields):
        shapes = {key: np.shape(array) for key, array in fields.items()}
        raise UserError(f"Expected fields of shape (T, H, W), none named x or y, and got {shapes}.")
    options = Options(fields=tuple(fields), axes="tyx", dt=dt and float(dt))
    recording = to_recording(name, array_series(repr(name), arrays, options), options)
    recording = dataclasses.replace(recording, parameters=parameters or {})
    add_trajectories(local_path(store), domain, [recording], replace=replace)
