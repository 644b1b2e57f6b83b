"""Reading a file, a folder of frames or an xarray Dataset, with the options of `simreal import`."""

import contextlib
import dataclasses
import functools
import inspect
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray

from simreal_jax.config.specs import DOMAINS
from simreal_jax.data.output import kind_of
from simreal_jax.data.recording import Recording, check_grid
from simreal_jax.data.units import Units
from simreal_jax.errors import UserError, unknown
from simreal_jax.sources.files.arrays import array_series
from simreal_jax.sources.files.containers import dataset_arrays
from simreal_jax.sources.files.frames import Options, Series, as_user_errors
from simreal_jax.sources.files.gridding import to_recording
from simreal_jax.sources.files.reading import open_trajectories

Listed = str | float | Sequence[Any] | Mapping[str, Any]  # "u=Vx,p", ["u=Vx", "p"] or {"u": "Vx"}


def read(path: str | os.PathLike[str], stride: int = 1, **options: Any) -> xarray.Dataset:
    """Reads a PIV or CFD file, or a folder of frames, into memory with the axes (t, y, x).

    `docs/importing.md` describes the options. Invalid values are NaN, and flow parameters are
    attributes. If the file has no coordinates, its points and frames are numbered from 0.
    """
    with opened(path, **options) as recording:
        fields = recording.window(recording.fields, 0, recording.shape[0], stride)
        return recording.labelled(fields, 0, stride)


@contextlib.contextmanager
def opened(source: str | os.PathLike[str] | xarray.Dataset, **options: Any) -> Iterator[Recording]:
    """Opens one trajectory as a stream of frames. The options are those of `all_opened`."""
    with all_opened(source, **options) as recordings:
        if (count := len(recordings)) > 1:
            raise UserError(
                f"{source} holds {count} trajectories. Choose one with `trajectory`, from 0 to "
                f"{count - 1}."
            )
        yield recordings[0]()


@contextlib.contextmanager
def all_opened(
    source: str | os.PathLike[str] | xarray.Dataset,
    *,
    fields: Listed = (),
    columns: Listed = (),
    axes: str = "",
    pattern: str = "*",
    invalid: Listed = (),
    dt: float | None = None,
    parameters: Listed = (),
    scale: Listed = (),
    units: Listed = (),
    time_stride: int = 1,
    grid: str | tuple[int, int] | None = None,
    view: Listed = (),
    store: str | os.PathLike[str] | None = None,
    plane: Listed | None = None,
    trajectory: int | None = None,
    **others: object,
) -> Iterator[list[Callable[[], Recording]]]:
    """A function to open each of the source's trajectories. `docs/importing.md` has the options."""
    if others:
        names = inspect.signature(all_opened).parameters.keys() - {"source", "others"}
        raise unknown("option for reading:", min(others), sorted({*names, "stride"}))
    if dt is not None and not 0 < dt < math.inf:
        raise UserError(f"`dt` is {dt:g}. Give the time between frames, above zero.")
    if time_stride < 1:
        raise UserError(f"`time_stride` is {time_stride}. Give a whole number from 1 up.")
    if isinstance(source, str | os.PathLike) and (kind := kind_of(Path(source).expanduser())):
        raise UserError(f"{source} is a {kind}. Give the files of one recording.")
    extent = [_number("view", text) for text in _entries(view)]
    if extent and (len(extent) != 4 or extent[0] >= extent[1] or extent[2] >= extent[3]):
        raise UserError(f"`view` takes X0,X1,Y0,Y1 with X0 < X1 and Y0 < Y1, not {view!r}.")
    factors = _numbers("scale", [e if "=" in e else f"velocity={e}" for e in _entries(scale)])
    given = _numbers("parameters", _entries(parameters))
    target, target_units = _grid(grid, extent, store)
    options = Options(
        fields=_entries(fields),
        columns=_entries(columns),
        axes=_axes(axes),
        pattern=pattern,
        invalid=_entries(invalid),
        scale=factors,
        dt=dt,
        time_stride=time_stride,
        grid=target,
        grid_units=target_units,
        view=extent,
        units=_units(_entries(units)),
    )
    cuts = [dataclasses.replace(options, plane=each) for each in _planes(_entries(plane))]
    with contextlib.ExitStack() as stack:
        found: list[tuple[Callable[[], Series], Options]] = []
        for cut in cuts or [options]:
            if isinstance(source, str | os.PathLike):
                with as_user_errors(source):
                    name, each = open_trajectories(Path(source).expanduser(), cut, stack)
            else:
                name, arrays = "the Dataset", dataset_arrays(source)
                each = [functools.partial(array_series, name, arrays, cut)]
            found += [(series, cut) for series in each]
        if trajectory is not None and not 0 <= trajectory < len(found):
            raise UserError(
                f"`trajectory` is {trajectory}. For {name}, give 0 to {len(found) - 1}."
            )

        def recording(number: int) -> Recording:
            with as_user_errors(source if isinstance(source, str | os.PathLike) else name):
                series = found[number][0]()
            series = dataclasses.replace(series, parameters={**series.parameters, **given})
            own = f"{name}_{number}" if len(found) > 1 else name
            return to_recording(own, series, found[number][1])

        numbers = range(len(found)) if trajectory is None else [trajectory]
        yield [functools.partial(recording, number) for number in numbers]


def _entries(value: Listed | None) -> list[str]:
    if isinstance(value, Mapping):
        return [f"{name}={each}" for name, each in value.items()]
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [entry for each in value for entry in _entries(each)]
    return [] if value is None else [e.strip() for e in str(value).split(",") if e.strip()]


def _number(option: str, text: str) -> float:
    with contextlib.suppress(ValueError):
        if math.isfinite(value := float(text)):
            return value
    raise UserError(f"`{option}` needs a number, not {text!r}.")


def _numbers(option: str, entries: Sequence[str]) -> dict[str, float]:
    pairs = [entry.rpartition("=") for entry in entries]
    if not all(name for name, _, _ in pairs):
        raise UserError(f"`{option}` takes NAME=NUMBER, like Re=100, not {','.join(entries)!r}.")
    return {name.strip(): _number(option, value) for name, _, value in pairs}


def _units(entries: Sequence[str]) -> dict[str, str]:
    pairs = [entry.partition("=") for entry in entries]
    if not all(name and unit for name, _, unit in pairs):
        raise UserError(f"`units` takes NAME=UNIT, like u=m/s,x=mm, not {','.join(entries)!r}.")
    return {name.strip(): unit for name, _, unit in pairs}


def _planes(entries: Sequence[str]) -> list[tuple[str, float]]:
    """An entry without an axis has that of the one before, as in z=0.1,0.2,y=0."""
    axis, planes = "", []
    for entry in entries:
        named, _, value = entry.lower().rpartition("=")
        if (axis := named.strip() or axis) not in ("x", "y", "z"):
            raise UserError(
                f"`plane` takes an axis and values, like z=0.1,0.2, not {','.join(entries)!r}."
            )
        planes.append((axis, _number("plane", value)))
    return planes


def _axes(text: str) -> str:
    axes = re.sub(r"[\s,]", "", text.lower().replace("time", "t"))
    space = "".join(sorted(letter for letter in axes if letter not in "trc"))
    if text and (space not in ("xy", "xyz", "n") or len(set(axes)) < len(axes)):
        raise UserError(
            f"`axes` takes t, y, x and perhaps z, c or r, in the arrays' order, not {text!r}."
        )
    return axes


def _grid(
    grid: object, view: Sequence[float], store: str | os.PathLike[str] | None
) -> tuple[Any, Units]:
    """The numbers of rows and columns, or the y and x of a store's domain with their units."""
    text = "x".join(map(str, grid)) if isinstance(grid, tuple | list) else str(grid or "").lower()
    if size := re.fullmatch(r"([1-9]\d*)[x×]([1-9]\d*)", text):
        check_grid("`grid`", *(shape := (int(size[1]), int(size[2]))))
        return shape, {}
    if view or text not in ("", *DOMAINS):
        raise UserError("Give `grid` as sim, exp, or HxW such as 64x128. `view` goes with HxW.")
    if not text:
        return None, {}
    if not store:
        raise UserError(f"`grid='{text}'` is the grid of a store. Say which with `store='DIR'`.")
    from simreal_jax.data.store import open_store  # TensorStore is slow to import

    data = open_store(store)
    info = next((data.info(text, name) for name in data.names(text)), None)
    if not (info and info.x and info.y):
        raise UserError(
            f"{data.path} has no {text} trajectory with coordinates. Import one first, or give "
            "`grid='HxW'` and `view`."
        )
    return (np.array(info.y), np.array(info.x)), info.units
