"""A reconstruction's file, which is written without holding all frames in memory."""

import collections
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray

from simreal_jax.inference import field_files
from simreal_jax.inference.reconstruction import Reconstruction
from simreal_jax.inference.spill import Piece, spilling


class Tally(NamedTuple):
    """Sums over all frames. The first three count vectors."""

    accepted: int
    filled: int
    empty: int  # NaN, in bodies and in gaps that are too large to fill
    pressure: tuple[float, float] | None  # the RMS values of p and of p_error


def write_reconstruction(
    path: Path, job: Reconstruction, source: Path
) -> tuple[xarray.Dataset, Tally]:
    """Returns the frame `job.example` as written, and what became of the vectors."""
    outline, (frames, *grid) = job.outline(source), job.recording.shape
    points, accepted, empty = math.prod(grid), 0, 0
    squares, pressures, done = np.zeros(2), 0, collections.Counter[str]()
    with spilling(path, outline) as spill:
        for block in job.blocks():
            if "p" in block:
                squares += [np.nansum(np.square(block[n], dtype=float)) for n in ("p", "p_error")]
                pressures += int(np.isfinite(block["p"]).sum())
            accepted += int(np.sum(block.get("measured", 0)))
            empty += int(np.isnan(block.get(job.recording.fields[0], 0)).sum())
            for name, values in block.items():
                spill.put(Piece(name, (done[name],), values))
                done[name] += len(values)
        example = {
            name: spill.read(str(name), job.example * ("t" in x.dims), 1)[0]
            for name, x in outline.items()
        }
    size, error = np.sqrt(squares / max(pressures, 1))
    sizes = (size, error) if pressures else None
    tally = Tally(accepted, frames * points - accepted - empty, empty, sizes)
    return outline.isel(t=job.example).copy(data=example), tally


def is_reconstruction(path: Path) -> bool:
    """Whether the file is a reconstruction, and not a user's changed copy."""
    stated = field_files.attribute(path, "format")
    return "simreal_jax reconstruction" in stated and field_files.is_unchanged(path)
