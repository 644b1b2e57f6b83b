"""Copying a store while rescaling the simulation's velocities, clock and lengths."""

import dataclasses
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from simreal_jax.data.conditions import time_step
from simreal_jax.data.output import check_outside, replacing
from simreal_jax.data.record import Record
from simreal_jax.data.recording import Recording
from simreal_jax.data.store import Store, Trajectory
from simreal_jax.data.units import (
    INDEX,
    Units,
    factor,
    in_si,
    is_convertible,
    power_of_velocity,
    with_partners,
)
from simreal_jax.data.writer import add_trajectories
from simreal_jax.errors import UserError
from simreal_jax.inference.overlay import Placement, seen
from simreal_jax.waiting import progress

_BLOCK_FRAMES = 32


def check_destination(out: Path) -> None:
    """Refuses a place that is taken, or that belongs to a store or a run."""
    if out.exists():
        raise UserError(f"{out} exists. Give `out` a new folder.")
    check_outside(out, "out")


def write_rescaled(
    store: Store,
    out: Path,
    scale: float,
    clock: float,
    placement: Placement | None,
    same_grid: bool,
) -> None:
    """Multiplies the simulated velocities by `scale` and the pressure by its square.

    A frame is interpolated every `clock` frames. Without a `placement`, the lengths grow so that
    the flow still crosses as many cells in a frame as its velocities say. The experiment is copied
    unchanged. Any declared units of the simulation's fields must have been converted to its units.
    """
    check_destination(out)
    note = f"simulation rescaled by {scale:.4g} and resampled every {clock:.4g} frames"
    recordings = [_rescaled(store, name, scale, clock) for name in store.names("sim")]
    if placement:
        recordings = [_placed(each, store, placement, same_grid) for each in recordings]
    description = "; ".join(filter(None, [note, store.description]))
    with replacing(out) as new:
        total = sum(each.shape[0] for each in recordings)
        with progress(doing="Rescaling the simulation", total=total, unit="frame") as bar:
            counted = (each.counted(bar.update) for each in recordings)
            add_trajectories(new, "sim", counted, description=description)
        with progress(doing="Copying the experiment"):
            shutil.copytree(store.path / "exp", new / "exp")


def _rescaled(store: Store, name: str, scale: float, clock: float) -> Recording:
    info = store.info("sim", name)
    times = clock * np.arange(int((info.frames - 1) / clock + 1e-9) + 1)

    def frames() -> Iterator[dict[str, np.ndarray]]:
        for block in np.split(times, range(_BLOCK_FRAMES, len(times), _BLOCK_FRAMES)):
            start = max(0, int(block[0]) - 3)
            fields = store.read("sim", name, start, int(block[-1]) + 4)
            for time in block:
                near, weights = _cubic(time, info.frames)
                yield {
                    field: np.tensordot(weights, x[near - start], 1)
                    * scale ** power_of_velocity(field)
                    for field, x in fields.items()
                }

    exp = store.info("exp", store.names("exp")[0])
    units = _new_units(info, exp)
    axes, has_clocks = {}, all(time_step(t.dt, t.units, {}) for t in (info, exp))
    for axis, values in {"x": info.x, "y": info.y}.items():
        stretch = 1.0
        if values and has_clocks and info.units.get(axis) != INDEX:
            assert info.dt and exp.dt
            before = _distance(axis, clock * info.dt, with_partners(info.units))
            units[axis] = _length_unit(axis, info, exp)
            stretch = scale * _distance(axis, exp.dt, with_partners(units)) / before
        axes[axis] = None if values is None else stretch * np.array(values)
    known, shape = {key: unit for key, unit in units.items() if unit}, (len(times), *info.grid)
    return Recording(
        name,
        info.fields,
        shape,
        frames(),
        info.parameters,
        exp.dt,
        axes["x"],
        axes["y"],
        units=known,
    )


def _placed(recording: Recording, store: Store, placement: Placement, same_grid: bool) -> Recording:
    """The recording in the experiment's coordinates, and perhaps on its points."""
    spans = {"sim": {recording.name: range(1)}, "exp": {store.names("exp")[0]: range(1)}}
    sim, exp = (Record.of_store(store, domain, each) for domain, each in spans.items())
    y, x = axes = placement(sim.axes)
    units = {name: unit for name, unit in recording.units.items() if name not in ("x", "y")}
    units |= {name: exp.units[name] for name in "xy" if name in exp.units}
    if same_grid:
        frames = (
            {n: seen(q, axes, exp.axes, 0) for n, q in each.items()} for each in recording.frames
        )
        at_x, at_y = (None if axis is None else np.array(axis) for axis in (exp.x, exp.y))
        shape = recording.shape[0], *exp.grid
        return dataclasses.replace(
            recording, shape=shape, frames=frames, x=at_x, y=at_y, units=units
        )
    if not exp.has_coordinates:
        return recording
    partners = with_partners(exp.units)
    y = y * factor(partners.get("x"), partners.get("y"))
    return dataclasses.replace(recording, x=x, y=y, units=units)


def _new_units(sim: Trajectory, exp: Trajectory) -> dict[str, str]:
    """The simulation's units, with the experiment's for time and velocity. "" is no unit."""
    speed, before = (with_partners(t.units).get("u", "") for t in (exp, sim))
    units = {**sim.units, "t": exp.units.get("t", "")}
    units |= {name: speed for name in (*sim.fields, *sim.units) if power_of_velocity(name) == 1}
    if "p" in units and speed != before and not is_convertible(speed, before):
        if in_si(speed) and in_si(units["p"]):
            raise UserError(
                f"The pressure of {sim.name} is in {units['p']}, and its velocity has no unit that "
                "we know, so we cannot tell how much the pressure grows. Import it again with "
                "`replace=True` and `units='u=m/s'`, or whichever unit it has."
            )
        units["p"] = ""
    return units


def _length_unit(axis: str, sim: Trajectory, exp: Trajectory) -> str:
    """The experiment's. If it has none, a known speed lets the simulation keep or derive one."""
    ours, theirs = with_partners(sim.units), with_partners(exp.units)
    if theirs.get(axis, INDEX) != INDEX:
        return theirs[axis]
    if not in_si(theirs.get("u")):
        return ""
    return ours[axis] if in_si(ours.get(axis)) else theirs["u"].partition("/")[0]


def _distance(axis: str, time: float, units: Units) -> float:
    """How far along the axis a velocity of 1 goes in this time. Unknown units count as equal."""
    length, _, clock = units.get("u", "").partition("/")
    return time * factor(units.get("t"), clock) * factor(length, units.get(axis))


def _cubic(time: float, length: int) -> tuple[np.ndarray, np.ndarray]:
    """The frames near a time, and their weights for cubic interpolation."""
    if abs(time - round(time)) < 1e-6:
        return np.array([round(time)]), np.ones(1)
    near = np.arange(length)[max(0, min(int(time) - 1, length - 4)) :][:4]
    return near, np.linalg.inv(np.vander(near - time))[-1]
