"""Finding the trajectories in a file or a folder, with the reader that suits its format."""

import contextlib
import dataclasses
import functools
import logging
import os
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from simreal_jax.errors import UserError, listing
from simreal_jax.sources.files import folders, formats, layouts, meshes, pivlab, text
from simreal_jax.sources.files.frames import Frame, Options, Part, Series, as_user_errors, usual
from simreal_jax.sources.files.parts import gathered, joined
from simreal_jax.sources.files.times import checked_series, timed_series

_log = logging.getLogger(__name__)


def open_trajectories(
    path: Path, options: Options, stack: contextlib.ExitStack
) -> tuple[str, list[Callable[[], Series]]]:
    """The path's name, and a function to open each of its trajectories. Most paths have one."""
    if not path.exists():
        raise UserError(f"There is no file or folder {path}. Check the path.")
    named = Path(os.path.normpath(path.absolute()))
    name = named.stem if folders.suffix(named) else named.name
    if meshes.is_case(path) or folders.suffix(path) in formats.MESH_SERIES:
        is_named = path.suffix.lower() == ".pvd" or path.is_dir()
        series = functools.partial(meshes.mesh_series, path, options, stack)
        return (named if is_named else named.parent).name.removesuffix(".pvd"), [series]
    if path.is_dir() and not formats.has_arrays(path):
        name, files = named.name, folders.data_files(path, options.pattern, formats.suffixes())
        if not any(map(_is_data, files)) and (times := folders.time_folders(path)):
            return name, [lambda: _time_series(path, times, options)]
        if len(collections := list(path.glob("*.pvd"))) == 1 and options.pattern == "*":
            return name, [lambda: meshes.mesh_series(collections[0], options, stack)]
        if not files:
            raise _no_frames(path, options)
        files = pivlab.without_named_statistics(path, folders.one_recording(path, files, _is_data))
        if len(files) > 1:
            return name, [lambda: _folder_series(path, files, options)]
        (path,) = files  # a folder with one file is that file
    elif path.is_file():
        pivlab.without_named_statistics(path.parent, [path])
    if formats.has_arrays(path):
        with as_user_errors(path):
            arrays = formats.open_arrays(path, stack)
            return name, layouts.trajectories(str(path), arrays, options)
    return name, [lambda: gathered(str(path), _parts(path, options), options, stack)]


def _no_frames(folder: Path, options: Options) -> UserError:
    inner = sorted(path.name for path in folder.iterdir() if path.is_dir())
    advice = f" Perhaps they are in one of its folders: {listing(inner, 5)}." if inner else ""
    return UserError(
        f"{folder} has no frames that match {options.pattern!r}. They end in: "
        f"{listing(formats.suffixes(), 40)}.{advice}"
    )


def _is_data(path: Path) -> bool:
    """Whether the file may hold a frame. A text file may be just a note."""
    return formats.frame_reader(path) is not text.read_text or text.has_table(path)


def _parts(path: Path, options: Options) -> Iterable[Part]:
    if read := formats.frame_reader(path):
        return read(path, options)
    if not formats.has_arrays(path):
        known = listing(formats.suffixes(), 40)
        raise UserError(f"Cannot import {path}. Give a folder, or one of: {known}.")
    # A file of arrays in a folder should be one frame. Two are enough to show that it is not.
    with contextlib.ExitStack() as stack:
        arrays = formats.open_arrays(path, stack)
        found = layouts.trajectories(str(path), arrays, options, one_frame=True)
        opened = [series() for series in found[:2]]
        frames = [frame for each in opened for frame in each.read(range(min(each.count, 2)))]
    return enumerate(filter(None, frames))


def _one_frame(path: Path, options: Options) -> Frame:
    with as_user_errors(path):
        parts: list[Part] = []
        for key, part in _parts(path, options):
            if parts and key != parts[0][0]:
                raise UserError(
                    f"{path} holds several frames, so it is a trajectory of its own. Give the "
                    "files themselves, not their folder."
                )
            parts.append((key, part))
        return joined([part for _, part in parts])


def _folder_series(folder: Path, files: list[Path], options: Options) -> Series:
    files, counter = folders.in_order(folder, files)
    ends = {path: _one_frame(path, options) for path in files[:1]}
    if ends[files[0]].time is not None:
        ends[files[-1]] = _one_frame(files[-1], options)
    times = [frame.time for frame in ends.values() if frame.time is not None]
    is_timed = len(set(times)) > 1
    if not is_timed and "t" not in options.scale:
        folders.check_direction(folder, files)
    if is_timed and times[0] > times[1]:
        _log.info(f"{folder}: by the recorded times, {files[-1].name} comes first.")
        files, counter = files[::-1], -counter[::-1]
    spaced = folders.with_gaps(folder, files, counter, is_timed, options.dt)

    def frame(number: int) -> Frame | None:
        return (ends.get(path) or _one_frame(path, options)) if (path := spaced[number]) else None

    return checked_series(len(spaced), frame, options)


def _time_series(folder: Path, times: dict[float, Path], options: Options) -> Series:
    """OpenFOAM's sampled surfaces: a folder for each time, and often a file for each field."""
    places = list(times.values())

    def frame(number: int) -> Frame:
        files = folders.data_files(places[number], options.pattern, formats.suffixes())
        if not (frames := [_one_frame(path, options) for path in files if _is_data(path)]):
            raise _no_frames(places[number], options)
        variables: dict[str, np.ndarray] = {}
        units = {"t": "s"}
        for each in frames:
            for key, values in each.variables.items():
                if not np.array_equal(variables.setdefault(key, values), values, equal_nan=True):
                    raise _several_surfaces(places[number], files)
            units |= {key: unit for key, unit in each.units.items() if unit}
        if any(path.suffix in (".raw", ".xy") for path in files):  # OpenFOAM works in SI units
            units = {key: "m" for key in variables if usual(key) in ("x", "y")} | units
            units = {key: "m/s" for key in variables if usual(key) in ("u", "v", "w")} | units
        origin = str(places[number]) if len(frames) > 1 else frames[0].origin
        return dataclasses.replace(frames[0], origin=origin, variables=variables, units=units)

    return timed_series(str(folder), list(times), frame, options)


def _several_surfaces(folder: Path, files: list[Path]) -> UserError:
    # A file is named after its surface, perhaps with the field and an underscore before that.
    names = [path.name for path in files]
    end = next((name[2:] for name in names if name.startswith("U_")), None)
    return UserError(
        f"{folder} holds more than one surface, in {listing(names, 6)}. Pick one, as in "
        f"`pattern='{f'*_{end}' if end else names[0]}'`. If the folders are not times but separate "
        "recordings, give the folders themselves."
    )
