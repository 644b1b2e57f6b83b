"""Where a user says that the bodies are, as outlines or as a mask."""

import dataclasses
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import xarray
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

from simreal_jax.data.recording import Frames, Recording, Stream
from simreal_jax.errors import UserError, listing
from simreal_jax.sources.files import folders, text
from simreal_jax.sources.files.frames import Options, as_user_errors, bare

Body = str | os.PathLike[str] | ArrayLike
Mask = Bool[np.ndarray, "y x"]
Outline = Float[np.ndarray, "corner 2"]  # a row of NaN begins another body

_TEXT = ".csv", ".txt", ".dat"


def masks_of(body: Body, recording: Recording) -> Callable[[int], Mask]:
    """The points in the bodies, for a frame's number. `docs/reconstructing.md` has the formats."""
    grid, (frames, *shape) = (
        recording.labelled({"": np.zeros((1, *recording.shape[1:]))}, 0, 1),
        recording.shape,
    )
    given = _read(Path(body).expanduser()) if isinstance(body, str | os.PathLike) else body
    if isinstance(given, xarray.DataArray) and {"x", "y"} <= {*given.indexes}:
        given = given.sortby(["y", "x"]).transpose(..., "y", "x")
        given = given.reindex(y=grid.y, x=grid.x, method="nearest").values
    elif not isinstance(given, list) or np.ndim(given[0]) < 2:
        given = np.asarray(given)
        if given.shape[-2:] == (*shape,) and recording.is_reordered:
            raise UserError(
                "The input's points were put in order, so give the `body` mask x and y."
            )
    each = [given] if np.ndim(given[0]) < 2 else given
    if len(each) > 1 and len(each := each[:: recording.time_stride]) != frames:
        raise UserError(f"`body` has {len(each)} frames, and the input {frames}. Give one, or all.")
    points = np.stack(np.meshgrid(grid.x, grid.y), -1)

    def mask(frame: int) -> Mask:
        found = np.asarray(each[frame % len(each)], float)
        if found.shape == (*shape,):
            return np.nan_to_num(found) != 0
        if found.ndim != 2 or found.shape[1] != 2:
            raise UserError(
                f"`body` has the shape {found.shape}. Give a mask of {shape[0]}×{shape[1]} points, "
                "or outlines with an x and a y in each row."
            )
        if (np.isnan(found).sum(1) == 1).any():
            raise UserError("A corner of `body` lacks its x or its y. Complete it, or remove it.")
        return _inside(found, points)

    if not 0 < np.mean([mask(n) for n in range(0, frames, 1 + frames // 20)]) < 0.5:
        raise UserError(
            "`body` covers no point, or most of the view. A mask must be 0 in the fluid, and "
            "outlines need the units of the input's x and y."
        )
    return mask


def covered(recording: Recording, mask: Callable[[int], Mask], value: float) -> Recording:
    """The recording, with this value in the bodies."""
    frames = recording.frames
    assert isinstance(frames, Stream), "only a stream can be read twice"

    def between(start: int, stop: int) -> Iterator[Frames]:
        for number, frame in enumerate(frames.between(start, stop), start):
            inside = mask(number)
            yield {name: np.where(inside, value, x) for name, x in frame.items()}

    return dataclasses.replace(recording, frames=Stream(frames.count, between))


def _inside(outline: Outline, points: Float[np.ndarray, "y x 2"]) -> Mask:
    from matplotlib.path import Path as Polygon  # it is slow to import

    found = np.zeros(points.shape[:2], bool)
    for part in np.split(outline, np.flatnonzero(np.isnan(outline).any(1))):
        if len(corners := part[np.isfinite(part).all(1)]) > 2:
            found |= Polygon(corners).contains_points(points.reshape(-1, 2)).reshape(found.shape)
    return found


def _read(path: Path) -> ArrayLike | Sequence[Outline]:
    if not path.exists():
        raise UserError(f"There is no file or folder {path}. Check the path of `body`.")
    with as_user_errors(path):
        if path.is_dir() and (files := folders.data_files(path, "*", _TEXT)):
            files = folders.in_order(path, files)[0] if len(files) > 1 else files
            return [outline for file in files for outline in _outlines(file)]
        if folders.suffix(path) in _TEXT:
            return _outlines(path)
        if folders.suffix(path) == ".npy":
            return np.load(path, mmap_mode="r")
        if folders.suffix(path) not in (".npz", ".nc"):
            raise UserError(f"`body` takes {listing([*_TEXT, '.npy', '.npz', '.nc'])}, not {path}.")
        arrays = dict(
            np.load(path) if folders.suffix(path) == ".npz" else xarray.open_dataset(path)
        )
    if len(found := [x for x in arrays.values() if x.ndim > 1]) != 1:
        raise UserError(f"{path} has {listing(arrays)}. For `body`, save one mask, with x and y.")
    if not {"x", "y"} <= arrays.keys():
        return found[0]
    return xarray.DataArray(
        found[0], {n: arrays[n] for n in "yx"}, ("t", "y", "x")[-found[0].ndim :]
    )


def _outlines(path: Path) -> list[Outline]:
    """Those of each time or frame in a table."""
    names = [] if text.has_names(path) else ["x", "y"]
    found = []
    for _, part in text.read_text(path, Options(columns=names)):
        columns = {bare(name).lower(): x for name, x in part.variables.items()}
        if not {"x", "y"} <= columns.keys():
            raise UserError(f"{path} has the columns {listing(columns)}. Outlines need x and y.")
        rows = np.stack([columns["x"], columns["y"]], 1)
        frame, body = (columns.get(name, np.zeros(len(rows))) for name in ("frame", "body"))
        for now in (frame == each for each in np.unique(frame)):
            found.append(np.insert(rows[now], np.flatnonzero(np.diff(body[now])) + 1, np.nan, 0))
    return found
