"""A reconstruction's file, which is written without holding all frames in memory."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray

from simreal_jax.data.output import scratch
from simreal_jax.inference import field_files
from simreal_jax.inference.reconstruction import Reconstruction
from simreal_jax.waiting import progress

_SLAB_POINTS = 2**21


class Tally(NamedTuple):
    """Sums over all frames. The first three count vectors."""

    accepted: int
    filled: int
    empty: int  # NaN, in bodies and in gaps that are too large to fill
    pressure: tuple[float, float] | None  # the RMS values of p and of p_error


def write_reconstruction(
    path: Path, job: Reconstruction, source: Path
) -> tuple[xarray.Dataset, Tally]:
    """Returns the frame `job.example` as written, and what became of the vectors.

    The variables first go to a temporary file each, because .npz stores one after the other.
    """
    outline, (frames, *grid) = job.outline(source), job.recording.shape
    points, accepted, empty = math.prod(grid), 0, 0
    squares, pressures = np.zeros(2), 0
    with scratch(path.parent) as folder:
        for block in job.blocks():
            if "p" in block:
                squares += [np.nansum(np.square(block[n], dtype=float)) for n in ("p", "p_error")]
                pressures += int(np.isfinite(block["p"]).sum())
            accepted += int(np.sum(block.get("measured", 0)))
            empty += int(np.isnan(block.get(job.recording.fields[0], 0)).sum())
            for name, values in block.items():
                with (folder / name).open("ab") as file:
                    file.write(np.ascontiguousarray(values, outline[name].dtype).data)

        def read(name: str, start: int, count: int) -> np.ndarray:
            dtype, shape = outline[name].dtype, grid if "x" in outline[name].dims else []
            size = math.prod(shape)
            values = np.fromfile(
                folder / name, dtype, count * size, "", start * size * dtype.itemsize
            )
            return values.reshape(-1, *shape)

        def slabs(name: str) -> Iterator[np.ndarray]:
            count = max(1, _SLAB_POINTS // points)
            has_time = "t" in outline[name].dims
            for start in range(0, frames if has_time else 1, count):
                slab = read(name, start, count)
                yield slab if has_time else slab[0]
                bar.update(slab.nbytes // 2)  # it is read twice

        names = list(map(str, outline))
        with progress(doing="Writing", total=outline.nbytes, unit="B") as bar:
            checksum = field_files.checksum([*map(slabs, names), *([outline[a]] for a in "tyx")])
            field_files.write_fields(path, outline.assign_attrs(checksum=checksum), slabs)
        example = {
            name: read(name, job.example * ("t" in outline[name].dims), 1)[0] for name in names
        }
    size, error = np.sqrt(squares / max(pressures, 1))
    sizes = (size, error) if pressures else None
    tally = Tally(accepted, frames * points - accepted - empty, empty, sizes)
    return outline.isel(t=job.example).copy(data=example), tally


def is_reconstruction(path: Path) -> bool:
    """Whether the file is a reconstruction, and not a user's changed copy."""
    stated = field_files.attribute(path, "format")
    return "simreal_jax reconstruction" in stated and field_files.is_unchanged(path)
