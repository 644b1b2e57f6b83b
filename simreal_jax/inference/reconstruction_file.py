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
    """The numbers of vectors in all frames."""

    accepted: int
    filled: int
    empty: int  # NaN, in bodies and in gaps that are too large to fill


def write_reconstruction(
    path: Path, job: Reconstruction, source: Path
) -> tuple[xarray.Dataset, Tally]:
    """Returns the frame `job.example` as written, and what became of the vectors.

    The variables first go to a temporary file each, because .npz stores one after the other.
    """
    outline, (frames, *grid) = job.outline(source), job.recording.shape
    points, accepted, empty = math.prod(grid), 0, 0
    with scratch(path.parent) as folder:
        for block in job.blocks():
            accepted += int(np.sum(block.get("measured", 0)))
            empty += int(np.isnan(block.get(job.recording.fields[0], 0)).sum())
            for name, values in block.items():
                with (folder / name).open("ab") as file:
                    file.write(np.ascontiguousarray(values, outline[name].dtype).data)

        def read(name: str, start: int, count: int) -> np.ndarray:
            dtype = outline[name].dtype
            offset = start * points * dtype.itemsize
            return np.fromfile(folder / name, dtype, count * points, "", offset).reshape(-1, *grid)

        def slabs(name: str) -> Iterator[np.ndarray]:
            count = max(1, _SLAB_POINTS // points)
            has_time = outline[name].ndim > 2
            for start in range(0, frames if has_time else 1, count):
                slab = read(name, start, count)
                yield slab if has_time else slab[0]
                bar.update(slab.nbytes // 2)  # it is read twice

        names = list(map(str, outline))
        with progress(doing="Writing", total=outline.nbytes, unit="B") as bar:
            checksum = field_files.checksum([*map(slabs, names), *([outline[a]] for a in "tyx")])
            field_files.write_fields(path, outline.assign_attrs(checksum=checksum), slabs)
        example = {name: read(name, job.example * (outline[name].ndim > 2), 1)[0] for name in names}
    return outline.isel(t=job.example).copy(data=example), Tally(
        accepted, frames * points - accepted - empty, empty
    )


def is_reconstruction(path: Path) -> bool:
    """Whether the file is a reconstruction, and not a user's changed copy."""
    stated = field_files.attribute(path, "format")
    return "simreal_jax reconstruction" in stated and field_files.is_unchanged(path)
