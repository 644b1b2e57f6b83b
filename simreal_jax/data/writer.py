"""Adding trajectories to a store. Either all of them are added, or none is."""

import contextlib
import dataclasses
import hashlib
import math
import shutil
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from simreal_jax.config.specs import DOMAINS
from simreal_jax.data import zarr
from simreal_jax.data.locks import lock
from simreal_jax.data.output import check_outside, scratch
from simreal_jax.data.recording import Recording, attributes, strided
from simreal_jax.data.store import FORMAT, Trajectory, read_root, trajectory_folders
from simreal_jax.errors import UserError, listing, unknown

_FIRST_FIELDS = ("u", "v", "w", "p")


def check_destination(path: Path) -> dict[str, Any] | None:
    """The attributes of the store at `path`, or None if one can be made there."""
    is_used = path.is_file() or any(not p.name.startswith(".") for p in path.glob("*"))
    if zarr.is_group(path):
        return read_root(path)
    if is_used:
        raise UserError(f"{path} holds other files. Give a store, or a new or empty folder.")
    check_outside(path, "store")
    return None


def write_root(path: Path, description: str = "", **more: Any) -> None:
    """Makes the folder a store, or replaces its attributes."""
    zarr.write_group(path, {"simreal": {"format": FORMAT, "description": description, **more}})


def check_space(path: Path, needed: float, advice: str) -> None:
    """Refuses to start writing more bytes than the disk has room for."""
    free = shutil.disk_usage(next(p for p in (path, *path.parents) if p.exists())).free
    if needed > free:
        raise UserError(f"{path} needs {needed / 1e9:,.1f} GB and has {free / 1e9:,.1f}. {advice}")


def add_trajectories(
    path: Path,
    domain: str,
    recordings: Iterable[Recording],
    *,
    stride: int = 1,
    replace: bool = False,
    description: str = "",
) -> list[Trajectory]:
    """Writes recordings to one domain, keeping every `stride`-th point. A new store is created.

    They go to a temporary folder until all are complete, so a failure leaves the store unchanged.
    """
    if domain not in DOMAINS:
        raise unknown("domain", domain, DOMAINS)
    check_destination(path)
    with contextlib.ExitStack() as cleanup:
        if not path.exists():
            cleanup.callback(_remove_if_empty, path)
        staging = cleanup.enter_context(scratch(path))
        written: dict[str, Trajectory] = {}
        for recording in recordings:
            folder = zarr.folder_name(recording.name)
            if not folder or folder in written:
                raise UserError(
                    f"Each input needs a name of its own, and {recording.name!r} is empty or "
                    "repeated. Rename the inputs, or import them one at a time with `name`."
                )
            _check_new(path / domain / folder, recording.name, replace)
            written[folder] = _write(staging / "new" / folder, recording, stride, path)
        _check_alike(domain, [*written.values()])
        with lock(path / ".lock"):  # another import may have finished while this one was reading
            for folder, trajectory in written.items():
                _check_new(path / domain / folder, trajectory.name, replace)
            kept = [p for p in trajectory_folders(path, domain) if p.name not in written]
            _check_alike(domain, [*map(Trajectory.read, kept[:1]), *written.values()])
            root = check_destination(path) or {"description": description}
            if root.pop("format", None) != FORMAT:
                write_root(path, **root)
            if not zarr.is_group(path / domain):
                zarr.write_group(path / domain, {})
            (staging / "old").mkdir()
            for folder in written:
                if (target := path / domain / folder).exists() and replace:
                    target.rename(staging / "old" / folder)
                (staging / "new" / folder).rename(target)
    return list(written.values())


def _remove_if_empty(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.rmdir()


def _foreign(folder: Path) -> list[str]:
    """What `_write` would not have put in a trajectory's folder."""
    names = sorted(p.name for p in folder.iterdir() if p.name[0] not in ".@")
    try:
        ours = {*map(zarr.folder_name, Trajectory.read(folder).fields), *"tyx", "zarr.json"}
    except UserError:
        return names
    return [name for name in names if name not in ours]


def _check_new(folder: Path, name: str, replace: bool) -> None:
    store, domain = folder.parents[1], folder.parent.name
    if folder.exists() and (others := _foreign(folder)):
        raise UserError(
            f"{folder} holds other files ({listing(others, 4)}). Move them away, or give another "
            "`name`."
        )
    if folder.exists() and not replace:
        raise UserError(
            f"{store} already has the {domain} trajectory {name!r}. Add `replace=True` to "
            "overwrite it, or `name` to rename this one."
        )


class _Field:
    """One field's array, filled a frame at a time and written a shard at a time."""

    def __init__(self, array: Any, pool: ThreadPoolExecutor) -> None:
        self._array, self._pool, shape = array, pool, array.shape
        self._shard = np.empty((zarr.shard_frames(shape), *shape[1:]), "<f4")
        self._spare = np.empty_like(self._shard)  # being written while the other fills
        self._writing: Future[None] | None = None
        self.digest, self.any_valid = hashlib.sha256(), False

    def put(self, t: int, frame: np.ndarray) -> None:
        row = t % len(self._shard)
        self._shard[row] = frame
        if row == len(self._shard) - 1 or t == self._array.shape[0] - 1:
            self.wait()
            self._writing = self._pool.submit(self._write, t - row, self._shard[: row + 1])
            self._shard, self._spare = self._spare, self._shard

    def wait(self) -> None:
        if self._writing:
            self._writing.result()

    def _write(self, start: int, block: np.ndarray) -> None:
        finite = np.isfinite(block)
        if not finite.all():
            block[~finite] = np.nan
        self.any_valid |= bool(finite.any())
        target = self._array[start : start + len(block)]
        writing = target.write(block, can_reference_source_data_indefinitely=True)
        self.digest.update(block.data)
        writing.result()


def _write(folder: Path, recording: Recording, stride: int, store: Path) -> Trajectory:
    count, grid, units = recording.shape[0], strided(recording.shape[1:], stride), recording.units
    names = [name for name in _FIRST_FIELDS if name in recording.fields]
    names += [name for name in recording.fields if name not in names]
    size = 4 * len(names) * count * math.prod(grid)
    check_space(store, size, f"Free some for {recording.name!r}, or use `stride`.")

    with ThreadPoolExecutor() as pool, np.errstate(over="ignore"):
        fields = {}
        for name in names:
            place = folder / zarr.folder_name(name)
            array = zarr.create_array(place, (count, *grid), attributes(name, units))
            fields[name] = _Field(array, pool)
        for t, frame in zip(range(count), recording.frames, strict=True):
            for name, field in fields.items():
                field.put(t, frame[name][::stride, ::stride])
        for name, field in fields.items():
            field.wait()
            if not field.any_valid:
                raise UserError(
                    f"Field {name} of {recording.name!r} has no valid value. Leave it out by "
                    "naming the others with `fields`, or check `invalid` and `view`."
                )
    x, y = (
        None if axis is None else tuple(map(float, axis[::stride]))
        for axis in (recording.x, recording.y)
    )
    trajectory = Trajectory(
        name=recording.name,
        fields=tuple(names),
        frames=count,
        grid=grid,
        parameters={name: float(value) for name, value in recording.parameters.items()},
        dt=recording.dt,
        x=x,
        y=y,
        sha256=hashlib.sha256(b"".join(f.digest.digest() for f in fields.values())).hexdigest(),
        t0=float(recording.t0),
        units=dict(units),
        stride=stride,
        time_stride=recording.time_stride,
    )
    times = recording.t0 + recording.dt * np.arange(count) if recording.dt else None
    for name, axis in {"t": times, "y": y, "x": x}.items():
        if axis is not None and not (folder / name).exists():  # a field may have such a name
            zarr.write_axis(folder / name, np.array(axis, float), attributes(name, units))
    zarr.write_group(folder, dataclasses.asdict(trajectory))
    return trajectory


def _check_alike(domain: str, trajectories: list[Trajectory]) -> None:
    def layout(t: Trajectory) -> str:
        return f"{listing(sorted(t.fields), len(t.fields))} on {t.grid[0]}×{t.grid[1]}"

    for trajectory in trajectories[1:]:
        if layout(trajectory) != layout(first := trajectories[0]):
            raise UserError(
                f"All {domain} trajectories must have the same fields and grid, but "
                f"{trajectory.name!r} has {layout(trajectory)} and {first.name!r} has "
                f"{layout(first)}. Match them with `fields`, `stride` or `grid='{domain}'`."
            )
