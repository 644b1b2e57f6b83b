"""Reading one trajectory from a file or a folder, with the reader that suits its format."""

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tqdm import tqdm

from simreal_jax.data.recording import Recording
from simreal_jax.errors import UserError, listing
from simreal_jax.sources.files import containers, text, vendors
from simreal_jax.sources.files.arrays import array_series
from simreal_jax.sources.files.folders import frame_files
from simreal_jax.sources.files.frames import Frame, Options, Series, coordinate, time_step
from simreal_jax.sources.files.gridding import to_recording

_TEXT = (".txt", ".dat", ".csv", ".tsv", ".vec", ".tec", ".plt", ".asc")
SUFFIXES = (*_TEXT, ".vc7", *vendors.VTK, *containers.SUFFIXES)


@contextlib.contextmanager
def open_recording(path: Path, options: Options) -> Iterator[Recording]:
    """The trajectory in a file, or in a folder of frames. It is named after the path."""
    if not path.exists():
        raise UserError(f"There is no file or folder {path}. Check the path.")
    named = Path(os.path.normpath(path.absolute()))
    name = named.stem
    if path.is_dir() and not containers.is_container(path):
        first, *others = frame_files(path, options.pattern, SUFFIXES)
        if others or not first:
            yield to_recording(named.name, _folder_series([first, *others], options), options)
            return
        name, path = named.name, first  # a folder with one file is that file
    if containers.is_container(path):
        with containers.open_arrays(path) as arrays:
            with containers.reading(path):
                series = array_series(str(path), vendors.plain_arrays(arrays), options)
            yield to_recording(name, series, options)
    else:
        yield to_recording(name, _file_series(path, options), options)


def _read_frames(path: Path, options: Options) -> list[Frame]:
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise UserError(f"Cannot import {path}. Give a folder, or one of: {listing(SUFFIXES, 30)}.")
    with containers.reading(path):
        if suffix in _TEXT:
            return text.read_text(path, options)
        if suffix == ".vc7":
            return vendors.read_vc7(path)
        if suffix in vendors.VTK:
            return vendors.read_vtk(path)
        with containers.open_arrays(path) as arrays:
            whole = dataclasses.replace(options, time_stride=1)
            series = array_series(str(path), vendors.plain_arrays(arrays), whole, one_frame=True)
            return list(itertools.islice(filter(None, series.frames), 2))


def _folder_series(files: list[Path | None], options: Options) -> Series:
    files = files[:: options.time_stride]

    def frame(path: Path) -> Frame:
        first, *more = _read_frames(path, options)
        if more:
            raise UserError(
                f"{path} holds several frames, so it is a trajectory of its own. Give the files "
                "themselves, not their folder."
            )
        return first

    progress = tqdm(files, "Reading", unit="frame", leave=False, delay=2, disable=None)
    frames = (frame(path) if path else None for path in progress)
    opening = list(itertools.islice(frames, 2))
    times = [_time(frame, options) for frame in opening]
    step = times[-1] - times[0]
    if options.dt or not step > 0:
        return Series(len(files), itertools.chain(opening, frames))

    def on_time() -> Iterator[Frame | None]:
        due = times[1]
        for frame in frames:
            due += step
            if frame and abs((now := _time(frame, options)) - due) > step / 2:
                raise UserError(
                    f"{frame.origin} is at t = {now:g}, where {due:g} was expected. Frames must be "
                    "evenly spaced: split the folder, or give `dt` to ignore t."
                )
            due = now if frame and np.isfinite(now) else due
            yield frame

    checked = itertools.chain(opening, on_time())
    return Series(len(files), checked, step / options.time_stride, t0=times[0])


def _time(frame: Frame | None, options: Options) -> float:
    """The time that the frame records, or NaN if it has none."""
    if frame is None:
        return np.nan
    if key := coordinate("t", frame.variables, options, frame.origin):
        column = frame.variables[key]  # if it varies within the frame, it is a temperature
        return float(column.flat[0]) if np.ptp(column) == 0 else np.nan
    return np.nan if frame.time is None else frame.time


def _file_series(path: Path, options: Options) -> Series:
    """The frames of one file: its zones, or its rows grouped by time if the points repeat."""
    frames, dt = _read_frames(path, options), None
    variables = frames[0].variables
    keys = [coordinate(axis, variables, options, str(path)) for axis in "txy"]
    if len(frames) == 1 and all(keys):
        t, x, y = (np.ravel(variables[str(key)]) for key in keys)
        if len(np.unique(x + 1j * y)) < len(t):
            times = np.unique(t)
            others = {name: np.ravel(v) for name, v in variables.items() if name != keys[0]}
            frames = [
                Frame(str(path), {k: v[t == now] for k, v in others.items()}, time=float(now))
                for now in times
            ]
            dt = options.dt or time_step(str(path), times)
    elif len({frame.time for frame in frames} - {None}) == len(frames):
        frames.sort(key=lambda frame: frame.time or 0)
        dt = options.dt or time_step(str(path), np.array([frame.time for frame in frames]))
    kept = frames[:: options.time_stride]
    return Series(len(kept), kept, dt, t0=frames[0].time or 0)
