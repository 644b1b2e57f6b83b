"""DaVis's binary vector fields, .vc7, through LaVision's own library."""

import re
from pathlib import Path

import numpy as np

from simreal_jax.errors import require
from simreal_jax.sources.files.frames import Frame


def read_vc7(path: Path) -> list[Frame]:
    """The file's vector fields, with each vector at the centre of its window."""
    frames = []
    buffer = require("lvpyio", "readers").read_buffer(str(path))
    for field in buffer:
        vectors, scales = field.as_masked_array(), field.scales
        rows, columns = np.indices(vectors.shape) + 0.5
        variables = {
            "x": scales.x.offset + scales.x.slope * field.grid.x * columns,
            "y": scales.y.offset + scales.y.slope * field.grid.y * rows,
            **{name: vectors[name].filled(np.nan) for name in vectors.dtype.names},
        }
        units = dict.fromkeys(variables, scales.i.unit) | {"x": scales.x.unit, "y": scales.y.unit}
        # The time since the recording began, as in "1500.000 µs".
        stamp = {**buffer.attributes, **field.attributes}.get("AcqTimeSeries", "")
        found = re.match(r"[-+]?\d[\d.]*(?:[eE][-+]?\d+)?", str(stamp).replace(",", "."))
        time = float(found[0]) / 1e6 if found else None
        frames.append(Frame(str(path), variables, time, units | {"t": "s" if found else ""}))
    return frames
