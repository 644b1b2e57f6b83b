"""Reading a store, which holds each domain's trajectories as named fields."""

import copy
import dataclasses
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import tensorstore as ts

from simreal_jax.config.specs import DOMAINS
from simreal_jax.data import zarr
from simreal_jax.data.json_files import check_format, parsed
from simreal_jax.data.recording import Frames
from simreal_jax.data.screen import Screen
from simreal_jax.data.units import INDEX, Units, factor
from simreal_jax.errors import UserError, local_path, location, unknown

FORMAT = 2
_VALUES_IN_MEMORY = 2**27  # 0.5 GB


@dataclass(frozen=True)
class Trajectory:
    """The description of one trajectory, which is available without reading its fields."""

    name: str
    fields: tuple[str, ...]
    frames: int
    grid: tuple[int, int]
    parameters: Mapping[str, float]
    dt: float | None
    x: tuple[float, ...] | None
    y: tuple[float, ...] | None
    sha256: str
    t0: float = 0
    units: Units = dataclasses.field(default_factory=dict)
    stride: int = 1  # every this many points of the source were kept
    time_stride: int = 1  # and every this many frames

    def __post_init__(self) -> None:
        if not self.fields or min(self.frames, *self.grid) < 1:
            raise ValueError("it needs fields, and its frames and grid must be above zero")
        if any(a and len(a) != n for a, n in zip((self.y, self.x), self.grid, strict=True)):
            raise ValueError("y and x must have the lengths of the grid")

    @classmethod
    def read(cls, path: Path) -> "Trajectory":
        """Reads the description from a trajectory's folder. Renaming the folder renames it."""
        saved = zarr.read_group(path, cls)
        if zarr.folder_name(saved.name) == path.name:
            return saved
        return dataclasses.replace(saved, name=unquote(path.name))

    def axes(self, wanted: Units) -> list[np.ndarray]:
        """y and x in the `wanted` units, or nothing if they are unknown or only number points."""
        if not (self.y and self.x) or INDEX in (self.units.get("y"), self.units.get("x")):
            return []
        factors = (factor(self.units.get(name), wanted.get(name)) for name in "yx")
        return [np.multiply(axis, f) for axis, f in zip((self.y, self.x), factors, strict=True)]


@dataclass(frozen=True)
class Correction:
    """What is done to a trajectory's values as they are read. The files stay as they are."""

    screen: Screen = dataclasses.field(default_factory=Screen)  # it sees the stored numbers
    factors: Mapping[str, float] = dataclasses.field(default_factory=dict)  # by field
    units: Units = dataclasses.field(default_factory=dict)  # of the fields that were multiplied

    def apply(self, frames: Frames) -> None:
        """Changes the arrays in place."""
        for name, values in self.screen(frames).items():
            np.multiply(values, np.float32(self.factors.get(name, 1)), out=frames[name])


Corrections = Mapping[str, Mapping[str, Correction]]  # by domain and name, of those that need one


@dataclass(frozen=True)
class _Root:
    """The attributes of the store itself."""

    description: str
    unfinished: str = ""  # the command that is still making the store
    benchmark: Mapping[str, Any] = dataclasses.field(default_factory=dict)


@dataclass(frozen=True)
class _Splits:
    """The windows that came with a domain's data, as (trajectory, first frame) by split."""

    names: tuple[str, ...]
    windows: Mapping[str, tuple[tuple[str, int], ...]]


@dataclass(frozen=True)
class _Shipped:
    """The attributes of a domain."""

    splits: _Splits | None = None
    test_modes: Mapping[str, tuple[str, ...]] | None = None


class Store:
    """A store, as it was when opened. Reads may come from several threads."""

    def __init__(self, path: Path) -> None:
        attributes = read_root(path)
        if command := attributes.get("unfinished"):
            raise UserError(f"{path} is only partly made. To finish it, repeat `{command} ...`.")
        self.path = path
        # For a RealPDEBench scenario: its name, data version, strides, frames and probes.
        self.benchmark: dict[str, Any] = attributes.get("benchmark", {})
        self.description: str = attributes["description"]
        self.corrections: Corrections = {}
        self._arrays: dict[tuple[Path, str], ts.TensorStore] = {}
        self._held: dict[tuple[str, str], Frames] | None = None
        self._folders: dict[tuple[str, str], Path] = {}
        self._trajectories: dict[str, dict[str, Trajectory]] = {}
        for domain in DOMAINS:
            found = []
            for folder in trajectory_folders(path, domain):
                found.append(trajectory := Trajectory.read(folder))
                if (first := self._folders.setdefault((domain, trajectory.name), folder)) != folder:
                    raise UserError(f"{first} and {folder} have the same name. Rename one of them.")
            found.sort(key=lambda trajectory: by_number(trajectory.name))
            self._trajectories[domain] = {trajectory.name: trajectory for trajectory in found}

    @property
    def domains(self) -> tuple[str, ...]:
        """The domains, "sim" or "exp", that have trajectories."""
        return tuple(domain for domain in DOMAINS if self._trajectories[domain])

    @property
    def is_published(self) -> bool:
        """Whether it holds a RealPDEBench scenario, and no trajectory that was added to it."""
        shipped = {d: self.shipped(d).get("splits") for d in self.domains if self.benchmark}
        is_whole = all({*self.names(d)} <= {*s["names"]} for d, s in shipped.items() if s)
        return bool(self.benchmark) and is_whole

    def corrected(self, corrections: Corrections) -> "Store":
        """The same store, seen through these corrections instead of any others."""
        view = copy.copy(self)
        view.corrections = corrections
        view._held = None if self._held is None else {}
        return view

    def for_many_reads(self) -> "Store":
        """The same store. If it is small, it keeps each trajectory in memory once it is read."""
        view, infos = copy.copy(self), [t for d in DOMAINS for t in self._trajectories[d].values()]
        if sum(len(t.fields) * t.frames * math.prod(t.grid) for t in infos) <= _VALUES_IN_MEMORY:
            view._held = {}
        return view

    def names(self, domain: str) -> list[str]:
        """The names of the domain's trajectories, sorted by number (run2 before run10)."""
        if domain not in DOMAINS:
            raise unknown("domain", domain, DOMAINS)
        return list(self._trajectories[domain])

    def info(self, domain: str, name: str) -> Trajectory:
        """A trajectory's fields, size, parameters, coordinates and time step."""
        if name not in self._trajectories.get(domain, ()):
            raise unknown(f"{domain} trajectory", name, self.names(domain))
        info = self._trajectories[domain][name]
        if correction := self.corrections.get(domain, {}).get(name):
            return dataclasses.replace(info, units={**info.units, **correction.units})
        return info

    def shipped(self, domain: str) -> dict[str, Any]:
        """The "splits" and "test_modes" that came with a domain's data, if any did."""
        attributes = zarr.read_group(self.path / domain)
        parsed(_Shipped, attributes, self.path / domain / "zarr.json")
        return attributes

    def read(self, domain: str, name: str, start: int = 0, stop: int | None = None) -> Frames:
        """Frames [start:stop] of each field, in float32, with NaN where a vector is invalid."""
        info = self.info(domain, name)
        frames = range(info.frames)[start:stop]
        fields = {field: np.empty((len(frames), *info.grid), np.float32) for field in info.fields}
        fill(self, domain, name, [(frames.start, fields)])
        return fields

    def _array(self, folder: Path, field: str) -> ts.TensorStore:
        if (folder, field) not in self._arrays:
            self._arrays[folder, field] = zarr.open_array(folder / zarr.folder_name(field))
        return self._arrays[folder, field]


def fill(store: Store, domain: str, name: str, spans: Sequence[tuple[int, Frames]]) -> None:
    """Reads a trajectory into existing arrays. A span is a first frame and the arrays to fill.

    A span with one component of the velocity needs them all, since a correction judges vectors.
    """
    if store._held is None:
        return _from_disk(store, domain, name, spans)
    if (whole := store._held.get((domain, name))) is None:
        info = store.info(domain, name)
        whole = {field: np.empty((info.frames, *info.grid), np.float32) for field in info.fields}
        _from_disk(store, domain, name, [(0, whole)])
        store._held[domain, name] = whole
    for start, out in spans:
        for field, array in out.items():
            array[...] = whole[field][start : start + len(array)]


def _from_disk(store: Store, domain: str, name: str, spans: Sequence[tuple[int, Frames]]) -> None:
    folder, reads = store._folders[domain, name], []
    try:
        with ts.Batch() as batch:  # so that neighbouring spans share their reads
            for start, out in spans:
                for field, array in out.items():
                    source = store._array(folder, field)
                    if len(array):
                        frames = source[start : start + len(array)].translate_to[0]
                        target = ts.array(array, copy=False, write=True)
                        reads.append(target.write(frames, batch=batch))
        for read in reads:
            read.result()
    except (ValueError, IndexError) as error:
        raise zarr.damaged(folder, error) from None
    if correction := store.corrections.get(domain, {}).get(name):
        for _, out in spans:
            correction.apply(out)


def open_store(path: str | os.PathLike[str]) -> Store:
    """Opens the store in a folder or a bucket for reading."""
    return Store(location(path))


def read_root(path: Path) -> dict:
    """The attributes of the store itself, after checking that this release can read it."""
    attributes = zarr.read_group(path).get("simreal") if zarr.is_group(path) else None
    if attributes is None:
        raise UserError(
            f"There is no store at {path}. Check the path, or make one with "
            "`simreal import --store DIR --domain sim|exp FILE...`."
        )
    check_format(attributes, FORMAT, path / "zarr.json")
    parsed(_Root, attributes, path / "zarr.json")
    return attributes


def trajectory_folders(path: Path, domain: str) -> Iterable[Path]:
    """The folders of a domain's trajectories, in no particular order.

    Backup and indexing programs add folders such as @eaDir, which hold nothing of zarr's.
    """
    if not (path / domain).is_dir():
        return
    for folder in (path / domain).iterdir():
        is_visible = folder.name[0] != "." and folder.is_dir()
        if is_visible and (zarr.is_group(folder) or any(map(zarr.is_group, folder.iterdir()))):
            yield folder


def cache_folder() -> Path:
    """Where generated and downloaded data is kept."""
    return local_path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "simreal_jax"


def by_number(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts run2 before run10."""
    parts = re.split(r"(\d+)", name)
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], name
