"""Copying a store while rescaling the simulation's velocities and resampling it in time."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from simreal_jax.data.calibration import power_of_velocity
from simreal_jax.data.output import check_outside, replacing
from simreal_jax.data.recording import Recording
from simreal_jax.data.store import Store
from simreal_jax.data.writer import add_trajectories
from simreal_jax.errors import UserError

_BLOCK_FRAMES = 32


def check_destination(out: Path) -> None:
    """Refuses a place that is taken, or that belongs to a store or a run."""
    if out.exists():
        raise UserError(f"{out} exists. Give `out` a new folder.")
    check_outside(out, "out")


def write_rescaled(store: Store, out: Path, scale: float, clock: float) -> None:
    """Multiplies the simulated velocities by `scale` and the pressure by its square.

    A frame is interpolated every `clock` frames. The experiment is copied unchanged.
    """
    check_destination(out)
    note = f"simulation rescaled by {scale:.4g} and resampled every {clock:.4g} frames"
    with replacing(out) as new:
        recordings = (_rescaled(store, name, scale, clock) for name in store.names("sim"))
        description = "; ".join(filter(None, [note, store.description]))
        add_trajectories(new, "sim", recordings, description=description)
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

    x, y = (None if axis is None else np.array(axis) for axis in (info.x, info.y))
    # The simulation now has the experiment's time step, and its units of time and velocity.
    exp = store.info("exp", store.names("exp")[0])
    speed = next((unit for key, unit in exp.units.items() if power_of_velocity(key) == 1), None)
    units = {**info.units, "t": exp.units.get("t")}
    if speed != info.units.get("u"):
        units |= {f: speed if n == 1 else None for f in info.fields if (n := power_of_velocity(f))}
    known, shape = {key: unit for key, unit in units.items() if unit}, (len(times), *info.grid)
    return Recording(name, info.fields, shape, frames(), info.parameters, exp.dt, x, y, units=known)


def _cubic(time: float, length: int) -> tuple[np.ndarray, np.ndarray]:
    """The frames near a time, and their weights for cubic interpolation."""
    if abs(time - round(time)) < 1e-6:
        return np.array([round(time)]), np.ones(1)
    near = np.arange(length)[max(0, min(int(time) - 1, length - 4)) :][:4]
    return near, np.linalg.inv(np.vander(near - time))[-1]
