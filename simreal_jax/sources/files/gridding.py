"""Turning a reader's frames into a recording: fields are selected, scaled and put on one grid."""

import functools
import itertools
import logging
import math
from collections.abc import Iterator, Mapping

import numpy as np

from simreal_jax.data.recording import Plane, Recording, Stream
from simreal_jax.data.units import INDEX, Units, after_scaling, factor, in_si, spelled
from simreal_jax.errors import UserError, listing, unknown
from simreal_jax.sources.files import holes, pivlab, placement, planes, times
from simreal_jax.sources.files.frames import Frame, Options, Series, unit_in_name
from simreal_jax.sources.files.placement import Placement, Points
from simreal_jax.sources.files.selection import Selection
from simreal_jax.sources.files.summary import Summary
from simreal_jax.sources.files.validity import variable

_OPENING = 4  # frames that decide the fields
_SAME_STEP = 0.05  # how far a given time step may be from the recorded one
_SAME_FACES = 0.05  # how far the two faces of a thin mesh may differ, as a share of a field's range

_log = logging.getLogger(__name__)


def to_recording(name: str, series: Series, options: Options) -> Recording:
    """The first frames decide the fields and the grid, and the other frames must match them."""
    (start,) = series.read(range(1))
    assert start is not None, "a series starts with a frame that exists"
    series = times.rescaled(name, pivlab.without_unnamed_statistics(name, series, start), options)
    numbers = range(0, series.count, options.time_stride)
    opening = list(series.read(numbers[:_OPENING]))
    first = opening[0] or start
    selection = Selection.of(list(filter(None, opening)), options, series.take_all)
    t_unit, recorded_dt = _time_unit(first, series, options)
    scale, units = _scale_and_units(first, selection, options)
    units = {**units, "t": t_unit} if t_unit else units
    placer = _Placer(selection, scale, options)
    placed = placer(first)
    grid = next(iter(placed.values())).shape
    gap = dict.fromkeys(placed, np.full(grid, np.nan))
    summary = Summary(selection, series, options, units, placer.first)

    def frames(start: int, stop: int) -> Iterator[dict[str, Plane]]:
        later = series.read(numbers[max(start, _OPENING) : stop])
        for frame in itertools.chain(opening[start:stop], later):
            if frame is None:
                values = gap
            elif frame is first:
                values = placed
            else:
                values = placer(frame)
            if frame and (shape := next(iter(values.values())).shape) != grid:
                raise placement.another_grid(frame.origin, shape, grid)
            summary.count(values, is_missing=frame is None)
            yield values

    dt = options.dt or series.dt
    return Recording(
        name,
        tuple(placed),
        (len(numbers), *grid),
        Stream(len(numbers), frames),
        parameters=series.parameters,
        dt=dt and dt * options.time_stride,
        x=placer.first.x if placer.first else None,
        y=placer.first.y if placer.first else None,
        t0=0 if options.dt else series.t0,
        units=units,
        time_stride=options.time_stride,
        summary=summary.lines,
        recorded_dt=recorded_dt and recorded_dt * options.time_stride,
        is_reordered=_is_reordered(first, selection, scale, options),
    )


def _is_reordered(
    first: Frame, selection: Selection, scale: Mapping[str, float], options: Options
) -> bool:
    """Whether the file's points are not stored in rows, with x and y rising."""
    if "xy" in options.axes or not {"x", "y"} <= selection.position.keys():
        return "xy" in options.axes
    x, y = (scale.get(n, 1) * np.ravel(first.variables[selection.position[n]]) for n in "xy")
    return bool(x[-1] < x[0] or y[-1] < y[0] or x[0] == x[:2][-1])


def _time_unit(first: Frame, series: Series, options: Options) -> tuple[str | None, float | None]:
    """The unit of t, and in that unit the recorded step, if the user's `dt` contradicts it."""
    own = after_scaling(spelled(first.units.get("t", "")), options.scale.get("t", 1))
    unit, dt, step = spelled(options.units.get("t", "")), options.dt, series.dt
    if not dt:
        return unit or own, None
    if not step or own == INDEX:
        return unit or (own if own == "s" else None), None

    def distance(unit: str | None) -> float:
        return abs(math.log(abs(step) * factor(own, unit) / dt))

    if not unit and own and in_si(own):
        # Beside a recorded step of 2 ms, a dt of 2 or 4 is in ms, and 0.002 or 0.004 is in s.
        same = [each for each in (own, "s", "ms", "us") if distance(each) < _SAME_STEP]
        near = [each for each in (own, "s") if own == "s" or distance(each) < math.log(8)]
        unit = next(iter(same + near), "")
    recorded = abs(step) * factor(own, unit)
    if abs(dt / recorded - 1) <= _SAME_STEP:
        return unit or own, None
    return unit, recorded


def _scale_and_units(
    first: Frame, selection: Selection, options: Options
) -> tuple[dict[str, float], Units]:
    """The factor for each field and coordinate, and the units as they are after scaling."""
    keys, scale = {**selection.fields, **selection.position}, dict(options.scale)
    scale.pop("t", None)
    if "velocity" in scale and (velocity := {"u", "v", "w"} & keys.keys()):
        scale = dict.fromkeys(velocity, scale.pop("velocity")) | scale
    if absent := scale.keys() - keys.keys():
        raise unknown("name in `scale`:", min(absent), [*keys, "t"])
    keys.pop("z", None)
    if absent := options.units.keys() - {*keys, "t"}:
        raise unknown("name in `units`:", min(absent), [*keys, "t"])
    found = {name: first.units.get(key) or unit_in_name(key) for name, key in keys.items()}
    scaled = {name: after_scaling(spelled(u), scale.get(name, 1)) for name, u in found.items()}
    given = {name: spelled(unit) for name, unit in options.units.items() if name != "t"}
    # The unit of u is that of v and w too, unless they were written or scaled in another way.
    for name, other in (*itertools.permutations("uvw", 2), *itertools.permutations("xy")):
        is_alike = name in given and other in keys and found[other] in ("", found[name])
        if is_alike and abs(scale.get(name, 1)) == abs(scale.get(other, 1)):
            given.setdefault(other, given[name])
    units = {name: unit for name, unit in (scaled | given).items() if unit}
    for axis, other in ("xy", "yx"):
        ours, theirs = (u.get(axis) or u.get(other, "") for u in (units, options.grid_units))
        if (change := factor(ours, theirs)) != 1:
            _log.info(f"{first.origin}: converting {axis} from {ours} to the grid's {theirs}.")
            scale[axis], units[axis] = scale.get(axis, 1) * change, theirs
    return scale, units


class _Placer:
    """Puts the fields of each frame on the grid of the first. The points may differ by frame."""

    def __init__(self, selection: Selection, scale: Mapping[str, float], options: Options) -> None:
        self._selection, self._scale, self._options = selection, scale, options
        self.first: Placement | None = None
        # The last frame's points, and what was worked out from them.
        self._points: list[np.ndarray] = []
        self._cut: planes.Cut | None = None
        self._placement: Placement | None = None

    def __call__(self, frame: Frame) -> dict[str, Plane]:
        fields, position = self._selection.values(frame), self._selection.position
        for name in self._scale.keys() & fields.keys():
            fields[name] = fields[name] * self._scale[name]
        if self._options.plane and len(position) < 3:
            raise UserError(f"{frame.origin} lacks x, y or z, so `plane` has no volume to cut.")
        if not {"x", "y"} <= position.keys():
            if next(iter(fields.values())).ndim == 2 and not self._options.grid:
                return fields
            raise UserError(
                f"{frame.origin} has no x and y among {listing(frame.variables)}. Name them, as in "
                "`fields='x=NAME,y=NAME'`, or name every column with `columns`."
            )
        points = [variable(frame, key) for key in position.values()]
        pairs = itertools.zip_longest(points, self._points)
        if not all(new is old or np.array_equal(new, old) for new, old in pairs):
            self._locate(frame, *(np.ravel(axis).astype(float) for axis in points))
            self._points = points
        assert self._placement is not None
        fields = {name: np.ravel(values) for name, values in fields.items()}
        if cut := self._cut:
            if not (self._options.plane or frame.has_cells or _faces_agree(cut, fields)):
                raise planes.not_a_plane(frame.origin, self._selection.normal, points[2])
            fields = {name: cut(values) for name, values in fields.items()}
        return {name: self._placement.place(values) for name, values in fields.items()}

    def _locate(self, frame: Frame, x: Points, y: Points, z: Points | None = None) -> None:
        origin = frame.origin
        if not np.isfinite([x, y]).all():
            raise UserError(f"{origin} has a point with no x or y. Correct it, or export it again.")
        if z is not None and self._options.plane:
            self._cut = planes.cut_at(origin, self._options.plane, x, y, z)
        elif z is not None and np.isfinite(z).all():
            self._cut = planes.between_faces(origin, self._selection.normal, x, y, z)
        if self._cut:
            x, y = self._cut(x), self._cut(y)
        x, y = x * self._scale.get("x", 1), y * self._scale.get("y", 1)
        if self._options.grid:
            covers = self._cells(frame)
            self._placement = placement.resampled(origin, x, y, *self._target(x, y), covers)
        elif self.first:
            may_end_early = "absent" in self._options.invalid
            self._placement = placement.on_same_grid(origin, x, y, self.first, may_end_early)
        else:
            self._placement = found = placement.on_own_grid(origin, x, y)
            if len(x) < len(found.x) * len(found.y):
                _log.warning(
                    f"{origin} has only {len(x)} points of a {found} grid; the rest are invalid."
                )
        self.first = self.first or self._placement

    def _cells(self, frame: Frame) -> holes.Covers | None:
        """The test of which nodes lie in a cell, if the points are those of a mesh."""
        axes = "".join(self._selection.position.values())
        if frame.mesh is None or sorted(axes) != [*"xyz"]:
            return None
        scale = [self._scale.get(axis, 1) for axis in "xy"]
        level = self._options.plane[1] if self._options.plane else None
        return functools.partial(holes.in_cells, frame.mesh, axes, scale, level)

    def _target(self, x: Points, y: Points) -> tuple[np.ndarray, np.ndarray]:
        if self.first:
            return self.first.y, self.first.x
        assert self._options.grid is not None
        rows, columns = self._options.grid
        if isinstance(rows, np.ndarray):
            return np.sort(rows), np.sort(np.asarray(columns))
        x0, x1, y0, y1 = self._options.view or (x.min(), x.max(), y.min(), y.max())
        return np.linspace(y0, y1, rows), np.linspace(x0, x1, int(columns))


def _faces_agree(cut: planes.Cut, fields: Mapping[str, Points]) -> bool:
    """Whether two planes hold the same flow, as the faces of a mesh that is one cell thick do.

    Otherwise they are two measurements, which must not be averaged.
    """
    for values in [fields[name] for name in "uv" if name in fields] or fields.values():
        finite = values[np.isfinite(values)]
        allowed = _SAME_FACES * np.ptp(finite) + 1e-9 if finite.size else 0
        if (np.abs(values[cut.above] - values[cut.below]) > allowed).any():
            return False
    return True
