"""DaVis's binary vector fields, .vc7, through LaVision's own library."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from simreal_jax.errors import require
from simreal_jax.sources.files.frames import Frame, Options, Part

_FIRST_ALTERED = 4  # ACTIVE_CHOICE 0 to 3 are correlation peaks; 4 and 5 are filled or smoothed

_log = logging.getLogger(__name__)


def read_vc7(path: Path, options: Options) -> Iterator[Part]:
    """The file's vector fields, with each vector at the centre of its window."""
    buffer = require("lvpyio", "readers").read_buffer(str(path))
    for index, field in enumerate(buffer):
        planes, scales = [_plane(field, number) for number in range(len(field))], field.scales
        variables = {key: np.squeeze([plane[key] for plane in planes]) for key in planes[0]}
        units = dict.fromkeys("uvw", scales.i.unit) | {a: getattr(scales, a).unit for a in "xyz"}
        # The time since the recording began, as in "1500.000 µs".
        stamp = {**buffer.attributes, **field.attributes}.get("AcqTimeSeries", "")
        found = re.match(r"[-+]?\d[\d.]*(?:[eE][-+]?\d+)?", str(stamp).replace(",", "."))
        time = float(found[0]) / 1e6 if found else None
        yield index, Frame(str(path), variables, time, units | {"t": "s" if found else ""})


def _plane(field: Any, number: int) -> dict[str, np.ndarray]:
    vectors, choice = field.as_masked_array(number), np.asarray(field.active_choice[number])
    rows, columns = np.indices(vectors.shape)
    windows = {"x": columns, "y": rows} | ({"z": 0 * rows + number} if len(field) > 1 else {})
    variables = {name: vectors[name].filled(np.nan) for name in vectors.dtype.names}
    for axis, window in windows.items():
        scale = getattr(field.scales, axis)
        variables[axis] = scale.offset + scale.slope * getattr(field.grid, axis) * (window + 0.5)
    is_enabled = np.isfinite(variables["u"])
    filled = is_enabled & (choice >= _FIRST_ALTERED)
    if filled.sum() > 0.9 * is_enabled.sum():  # a filter went over the whole field
        filled &= choice != np.bincount(choice[filled]).argmax()
    return variables | {"ACTIVE_CHOICE": choice, "filled": filled.astype(int)}


def report_smoothing(frame: Frame) -> None:
    """Says how many vectors DaVis has altered, if they are kept."""
    if {"ACTIVE_CHOICE", "filled"} <= (variables := frame.variables).keys():
        is_kept = np.isfinite(variables["u"]) & (variables["filled"] == 0)
        if (altered := variables["ACTIVE_CHOICE"][is_kept] >= _FIRST_ALTERED).any():
            _log.warning(
                f"{frame.origin}: {altered.mean():.0%} of the vectors have an ACTIVE_CHOICE of 4 "
                "or 5, so DaVis has filtered the whole field. They are kept."
            )
