"""Collecting a result that comes in pieces, in memory or in a file of any size."""

import contextlib
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray

from simreal_jax.data.output import scratch
from simreal_jax.inference import field_files
from simreal_jax.waiting import progress

_SLAB_POINTS = 2**21


class Piece(NamedTuple):
    """Some consecutive frames of one variable."""

    name: str
    place: tuple[int, ...]  # of the first, along the leading axes
    values: np.ndarray


def gathered(
    shapes: Mapping[str, tuple[int, ...]], pieces: Iterable[Piece]
) -> dict[str, np.ndarray]:
    """The whole arrays, with NaN where no piece came."""
    found: dict[str, Any] = {
        name: np.full(shape, np.nan, np.float32) for name, shape in shapes.items()
    }
    for name, (*leading, start), values in pieces:
        found[name][*leading, start : start + len(values)] = values
    return found


class Spill:
    """A temporary file for each variable of an `outline`, because .npz stores them in turn."""

    def __init__(self, folder: Path, outline: xarray.Dataset) -> None:
        self._folder, self._outline = folder, outline

    def put(self, piece: Piece) -> None:
        """Saves the piece. A variable must get all its pieces, or none."""
        variable, path = self._outline[piece.name], self._file(piece.name)
        place = (*piece.place, *[0] * (variable.ndim - len(piece.place)))
        path.touch()
        with path.open("r+b") as file:
            file.seek(int(np.ravel_multi_index(place, variable.shape)) * variable.dtype.itemsize)
            file.write(np.ascontiguousarray(piece.values, variable.dtype).data)

    def read(self, name: str, start: int, count: int) -> np.ndarray:
        """Frames of a variable, counted through all its members. Without pieces, they are NaN."""
        variable = self._outline[name]
        shape = variable.shape[-2:] if "x" in variable.dims else ()
        if not (path := self._file(name)).exists():
            return np.full((count, *shape), np.nan, variable.dtype)
        size, dtype = math.prod(shape), variable.dtype
        values = np.fromfile(path, dtype, count * size, "", start * size * dtype.itemsize)
        return values.reshape(-1, *shape)

    def write(self, path: Path) -> None:
        """Writes the result, with the checksum of its arrays."""
        outline, frames = self._outline, self._outline.sizes["t"]
        step = max(1, _SLAB_POINTS // (outline.sizes["y"] * outline.sizes["x"]))

        def slabs(name: str) -> Iterator[np.ndarray]:
            if "t" not in outline[name].dims:
                yield self.read(name, 0, 1)[0]
                return
            for first in range(0, frames * outline[name].sizes.get("member", 1), frames):
                for start in range(0, frames, step):
                    yield (slab := self.read(name, first + start, min(step, frames - start)))
                    bar.update(slab.nbytes // 2)  # it is read twice

        with progress(doing="Writing", total=outline.nbytes, unit="B") as bar:
            axes = ([axis] for axis in outline.coords.values())
            checksum = field_files.checksum([*(slabs(str(name)) for name in outline), *axes])
            field_files.write_fields(path, outline.assign_attrs(checksum=checksum), slabs)

    def _file(self, name: str) -> Path:
        return self._folder / str([*self._outline].index(name))


@contextlib.contextmanager
def spilling(path: Path, outline: xarray.Dataset) -> Iterator[Spill]:
    """Takes pieces, and then writes the file. It needs twice the file's size on disk."""
    with scratch(path.parent) as folder:
        field_files.check_room(folder / "room", 2 * outline.nbytes)
        yield (spill := Spill(folder, outline))
        spill.write(path)
