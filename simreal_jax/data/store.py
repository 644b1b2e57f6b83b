"""Reading a store, which holds each domain's trajectories as named fields."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorstore as ts

from simreal_jax.config.specs import DOMAINS
from simreal_jax.data import zarr
from simreal_jax.data.recording import Frames
from simreal_jax.errors import UserError, check_format, local_path, location, unknown

FORMAT = 1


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

    @classmethod
    def read(cls, path: Path) -> "Trajectory":
        """Reads the description from a trajectory's folder."""
        saved = zarr.read_group(path)
        try:
            values: dict = {k: tuple(v) if isinstance(v, list) else v for k, v in saved.items()}
            return cls(**values)
        except TypeError as error:
            raise zarr.damaged(path, error) from None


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
        self._arrays: dict[tuple[Path, str], ts.TensorStore] = {}
        self._trajectories: dict[str, dict[str, Trajectory]] = {}
        for domain in DOMAINS:
            found = [Trajectory.read(folder) for folder in trajectory_folders(path, domain)]
            found.sort(key=lambda trajectory: by_number(trajectory.name))
            self._trajectories[domain] = {trajectory.name: trajectory for trajectory in found}

    @property
    def domains(self) -> tuple[str, ...]:
        """The domains, "sim" or "exp", that have trajectories."""
        return tuple(domain for domain in DOMAINS if self._trajectories[domain])

    def names(self, domain: str) -> list[str]:
        """The names of the domain's trajectories, sorted by number (run2 before run10)."""
        if domain not in DOMAINS:
            raise unknown("domain", domain, DOMAINS)
        return list(self._trajectories[domain])

    def info(self, domain: str, name: str) -> Trajectory:
        """A trajectory's fields, size, parameters, coordinates and time step."""
        if name not in self._trajectories.get(domain, ()):
            raise unknown(f"{domain} trajectory", name, self.names(domain))
        return self._trajectories[domain][name]

    def shipped(self, domain: str) -> dict[str, Any]:
        """The "splits" and "test_modes" that came with a domain's data, if any did."""
        return zarr.read_group(self.path / domain)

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


def fill(store: Store, domain: str, name: str, spans: Iterable[tuple[int, Frames]]) -> None:
    """Reads a trajectory into existing arrays. A span is a first frame and the arrays to fill."""
    folder, reads = store.path / domain / zarr.folder_name(name), []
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
    except ValueError as error:
        raise zarr.damaged(folder, error) from None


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
    check_format(attributes, FORMAT, path)
    return attributes


def trajectory_folders(path: Path, domain: str) -> Iterable[Path]:
    """The folders of a domain's trajectories, in no particular order."""
    if (path / domain).is_dir():
        yield from (p for p in (path / domain).iterdir() if p.name[0] != "." and p.is_dir())


def cache_folder() -> Path:
    """Where generated and downloaded data is kept."""
    return local_path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "simreal_jax"


def by_number(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts run2 before run10."""
    parts = re.split(r"(\d+)", name)
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], name
