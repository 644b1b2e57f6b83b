"""Turning a reader's frames into a recording: fields are selected, scaled and put on one grid."""

import itertools
import logging
from collections.abc import Iterator, Mapping

import numpy as np

from simreal_jax.data.recording import Recording
from simreal_jax.data.units import Units, after_scaling, spelled
from simreal_jax.errors import UserError, listing, unknown
from simreal_jax.sources.files import placement
from simreal_jax.sources.files.frames import Frame, Options, Series, coordinate, unit_in_name
from simreal_jax.sources.files.placement import Placement
from simreal_jax.sources.files.selection import Selection

_log = logging.getLogger(__name__)


def to_recording(name: str, series: Series, options: Options) -> Recording:
    """The first frame decides the fields and the grid, and the other frames must match it."""
    frames = iter(series.frames)
    first = next(frames)
    assert first is not None, "a series starts with a frame that exists"
    selection = Selection.of(first, options, series.take_all)
    placer = _Placer(selection, options)
    placed = placer(first)
    grid = next(iter(placed.values())).shape
    gap = dict.fromkeys(placed, np.full(grid, np.nan))

    def rest() -> Iterator[dict[str, np.ndarray]]:
        for frame in frames:
            values = placer(frame) if frame else gap
            if frame and (shape := next(iter(values.values())).shape) != grid:
                raise _another_grid(frame.origin, shape, grid)
            yield values

    dt = options.dt or series.dt
    return Recording(
        name,
        tuple(placed),
        (series.count, *grid),
        itertools.chain([placed], rest()),
        parameters=series.parameters,
        dt=dt and dt * options.time_stride,
        x=placer.first.x if placer.first else None,
        y=placer.first.y if placer.first else None,
        t0=0 if options.dt else series.t0,
        units=_units(first, series, selection, placer.scale, options),
        time_stride=options.time_stride,
    )


def _units(
    first: Frame, series: Series, selection: Selection, scale: Mapping[str, float], options: Options
) -> Units:
    """The units that the user gave, or else those in the file, as they are after scaling."""
    keys = {**selection.fields, **{a: key for a, key in selection.position.items() if a != "z"}}
    found = {name: series.units.get(key) or unit_in_name(key) for name, key in keys.items()}
    if not options.dt:
        column = coordinate("t", first.variables, options, first.origin)
        found["t"] = series.units.get("t") or unit_in_name(column or "")
    if absent := options.units.keys() - {*keys, "t"}:
        raise unknown("name in `units`:", min(absent), [*keys, "t"])
    scaled = {name: after_scaling(spelled(u), scale.get(name, 1)) for name, u in found.items()}
    given = {name: spelled(unit) for name, unit in options.units.items()}
    return {name: unit for name, unit in (scaled | given).items() if unit}


class _Placer:
    """Puts the fields of each frame on the grid of the first. The points may differ by frame."""

    def __init__(self, selection: Selection, options: Options) -> None:
        self._selection, self._options = selection, options
        names, self.scale = [*selection.fields, *selection.position], dict(options.scale)
        if "velocity" in self.scale and (velocity := {"u", "v", "w"} & set(names)):
            self.scale = dict.fromkeys(velocity, self.scale.pop("velocity")) | self.scale
        if absent := self.scale.keys() - set(names):
            raise unknown("name in `scale`:", min(absent), names)
        self.first: Placement | None = None
        self._last: tuple[np.ndarray, np.ndarray, Placement] | None = None

    def __call__(self, frame: Frame) -> dict[str, np.ndarray]:
        values = self._selection.values(frame)
        for name, factor in self.scale.items():
            values[name] = values[name] * factor
        fields = {name: values[name] for name in self._selection.fields}
        shape = next(iter(fields.values())).shape
        if not {"x", "y"} <= self._selection.position.keys():
            if len(shape) == 2 and not self._options.grid:
                return fields
            raise UserError(
                f"{frame.origin} has no x and y among {listing(frame.variables)}. Name them, as in "
                "`fields='x=NAME,y=NAME'`, or name every column with `columns`."
            )
        x, y = (np.ravel(values[axis]).astype(float) for axis in "xy")
        last = self._last
        if not (last and np.array_equal(x, last[0]) and np.array_equal(y, last[1])):
            self._last = last = x, y, self._placement(frame.origin, x, y, values.get("z"))
        return {name: last[2].place(np.ravel(field)) for name, field in fields.items()}

    def _placement(
        self, origin: str, x: np.ndarray, y: np.ndarray, z: np.ndarray | None
    ) -> Placement:
        if not np.isfinite([x, y]).all():
            raise UserError(f"{origin} has a point with no x or y. Correct it, or export it again.")
        if self._options.grid:
            # Two planes are a 2-D mesh that is one cell thick.
            if z is not None and len(np.unique(np.round(z / (1e-4 * np.ptp(x) or 1)))) > 2:
                raise UserError(f"{origin} is not a plane: its z varies. Export a slice of it.")
            found = placement.resampled(origin, x, y, *self._target(x, y))
        else:
            found = placement.on_own_grid(origin, x, y)
        if self.first is None:
            self.first = found
            if not found.is_full:
                _log.warning(
                    f"{origin} has only {len(x)} points of a {found} grid; the rest are invalid."
                )
        elif not self.first.same_grid(found):
            raise _another_grid(origin, found, self.first)
        elif self.first.is_full and not found.is_full:
            raise UserError(f"{origin} lacks points that the first frame has. Export it again.")
        return found

    def _target(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.first:
            return self.first.y, self.first.x
        assert self._options.grid is not None
        rows, columns = self._options.grid
        if isinstance(rows, np.ndarray):
            return np.sort(rows), np.sort(np.asarray(columns))
        x0, x1, y0, y1 = self._options.view or (x.min(), x.max(), y.min(), y.max())
        return np.linspace(y0, y1, rows), np.linspace(x0, x1, int(columns))


def _another_grid(origin: str, found: object, first: object) -> UserError:
    return UserError(
        f"{origin} is on another grid, {found}, than the first frame, {first}. Move it out of the "
        "folder, or resample every frame with `grid='HxW'`."
    )
