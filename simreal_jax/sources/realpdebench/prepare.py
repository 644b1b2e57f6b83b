"""Converting a scenario into a store, a shard at a time, so that it can stop and continue."""

import json
import logging
import math
import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simreal_jax.config.presets import SCENARIOS as PRESETS
from simreal_jax.data import writer, zarr
from simreal_jax.data.json_files import read_json, write_json
from simreal_jax.data.recording import Recording
from simreal_jax.data.store import Trajectory, cache_folder, trajectory_folders
from simreal_jax.data.writer import add_trajectories, check_space, write_root
from simreal_jax.errors import UserError, listing, unknown
from simreal_jax.sources.realpdebench import arrow, hdf5
from simreal_jax.sources.realpdebench.catalogue import KINDS, SCENARIOS, Part, Shard
from simreal_jax.sources.realpdebench.origins import Folder, Hub
from simreal_jax.waiting import progress

_CONVERTED = ".converted"  # a file for each converted shard, with the names of its trajectories

_log = logging.getLogger(__name__)


def prepare(
    scenario: str,
    store: Path,
    source: Path | None = None,
    *,
    sim_stride: int | None = None,
    exp_stride: int | None = None,
    trajectories: int | None = None,
    drop: bool = False,
) -> None:
    """Makes or completes the store, from `source` or else by download.

    `trajectories` limits each domain to its first few, and `drop` deletes each shard once it is in
    the store. Until the end, the store is marked unfinished and cannot be opened.
    """
    if scenario not in SCENARIOS:
        raise unknown("scenario", scenario, SCENARIOS)
    settings, before = SCENARIOS[scenario], writer.check_destination(store)
    origin = Folder(source) if source else Hub(cache_folder() / "realpdebench", scenario)
    strides = {"sim": sim_stride or settings.sim_stride, "exp": exp_stride or settings.exp_stride}
    benchmark = {
        "scenario": scenario,
        "data_version": arrow.read_json(origin, "version.json", {}).get("data_version"),
        "strides": strides,
        "frames": PRESETS[scenario]["data.frames"],
        "probes": settings.probes,
    }
    _check_same(store, before, benchmark)
    jobs = [
        _Job(store, domain, part, strides[domain], trajectories or math.inf, benchmark["frames"])
        for domain, part in _parts(origin, scenario).items()
    ]
    _announce(jobs, origin, store, drop)

    description = f"RealPDEBench {scenario}, data version {benchmark['data_version'] or 'unknown'}"
    command = ["simreal", "prepare", scenario, "--store", str(store)]
    write_root(store, description, benchmark=benchmark, unfinished=shlex.join(command))
    for job in jobs:
        job.convert(drop)
    if isinstance(origin, Hub):
        origin.remove_partial_downloads()
    if any(job.pending() for job in jobs):
        description += ", a subset of its trajectories"
    write_root(store, description, benchmark=benchmark)


def _parts(origin: Folder, scenario: str) -> dict[str, Part]:
    folder = origin.root / scenario
    if isinstance(origin, Hub) or (folder / "hf_dataset").is_dir():
        return {domain: arrow.read_part(origin, scenario, domain) for domain in KINDS}
    if all((folder / kind).is_dir() for kind in KINDS.values()):
        return {domain: hdf5.read_part(origin.root, scenario, domain) for domain in KINDS}
    raise UserError(
        f"{folder} holds neither hf_dataset/ nor real/ and numerical/. Give as `source` the "
        f"folder that contains {scenario}/, or leave it out to download."
    )


def _check_same(store: Path, before: dict[str, Any] | None, benchmark: dict[str, Any]) -> None:
    if before is None or (saved := before.get("benchmark", {})) == benchmark:
        return
    changed = (f"{k} {json.dumps(v)}" for k, v in saved.items() if v != benchmark[k])
    made = f"was made with {listing(changed, 2)}" if saved else "holds other data"
    raise UserError(f"{store} {made}. Give a new folder as `store`.")


@dataclass
class _Job:
    """The conversion of one domain."""

    store: Path
    domain: str
    part: Part
    stride: int
    most: float  # the limit on the number of trajectories
    frames: int

    def __post_init__(self) -> None:
        stored = map(Trajectory.read, trajectory_folders(self.store, self.domain))
        self.lengths = {trajectory.name: trajectory.frames for trajectory in stored}
        # For each trajectory: its first and last window, and the index file to name in an error.
        self._reach: dict[str, tuple[int, int, Path]] = {}
        for index in self.part.indexes.values():
            for name, start in index.windows:
                first, last, path = self._reach.get(name, (start, start, index.path))
                path = path if first <= start <= last else index.path
                self._reach[name] = min(first, start), max(last, start), path

    def pending(self) -> list[Shard]:
        """The shards that are not wholly in the store."""
        return [shard for shard in self.part.shards if not self._is_converted(shard)]

    def _is_converted(self, shard: Shard) -> bool:
        marker = self._marker(shard)
        return marker.exists() and {*read_json(marker, tuple[str, ...])} <= self.lengths.keys()

    def survey(self) -> int:
        """Checks local shards' headers against the indexes, and returns the bytes to write."""
        size, names = 0, set(self.lengths)
        for shard in self.pending():
            if len(names) >= self.most:
                return size
            for recording in self._checked(shard):
                if recording.name not in names and len(names) < self.most:
                    names.add(recording.name)
                    frames, *grid = recording.shape
                    points = math.prod(-(-n // self.stride) for n in grid)
                    size += 4 * len(recording.fields) * frames * points
        self._check_present(names)
        return size

    def convert(self, drop: bool) -> None:
        """Adds the missing trajectories to the store, and then records their shipped splits."""
        total = sum(shard.size for shard in self.pending())
        with progress(doing=f"Converting {self.domain}", total=total, unit="B") as bar:
            for shard in self.part.shards:
                if not self._is_converted(shard) and len(self.lengths) < self.most:
                    self._convert_shard(shard)
                    bar.update(shard.size)
                if drop and shard.files[0].exists() and self._is_converted(shard):
                    os.sync()  # the store must be on the disk before its source is deleted
                    for file in reversed(shard.files):
                        file.unlink(missing_ok=True)
        self._check_present(set(self.lengths))
        self._write_splits()

    def _convert_shard(self, shard: Shard) -> None:
        names = []
        for recording in self._checked(shard):
            names.append(recording.name)
            if recording.name not in self.lengths and len(self.lengths) < self.most:
                add_trajectories(self.store, self.domain, [recording], stride=self.stride)
                self.lengths[recording.name] = recording.shape[0]
        write_json(self._marker(shard), names)

    def _marker(self, shard: Shard) -> Path:
        return self.store / _CONVERTED / f"{self.domain}-{shard.files[0].name}"

    def _checked(self, shard: Shard) -> Iterator[Recording]:
        for recording in shard.recordings():
            if recording.name in self._reach:
                first, last, path = self._reach[recording.name]
                if first < 0 or last + 2 * self.frames > recording.shape[0]:
                    raise UserError(
                        f"{path} has a window of {2 * self.frames} frames at frame "
                        f"{first if first < 0 else last} of {recording.name}, which has "
                        f"{recording.shape[0]}. Download the index and data of the same version."
                    )
            yield recording

    def _check_present(self, names: set[str]) -> None:
        if len(names) < self.most and (missing := min(self._reach.keys() - names, default=None)):
            raise UserError(
                f"{self._reach[missing][2]} lists {missing}, which is not among the data. Finish "
                f"downloading the scenario, or convert a subset with `trajectories='{len(names)}'`."
            )

    def _write_splits(self) -> None:
        folder = self.store / self.domain
        before = zarr.read_group(folder) if zarr.is_group(folder) else {}
        # If an index file has been deleted from the source, keep the windows that the store has.
        windows = before.get("splits", {}).get("windows", {})
        for split, index in self.part.indexes.items():
            listed = index.windows or windows.get(split, [])
            windows[split] = [window for window in listed if window[0] in self.lengths]
        modes = self.part.test_modes
        modes = modes if any(modes.values()) else before.get("test_modes", modes)
        shipped = {"names": sorted(self.lengths), "windows": windows}
        zarr.write_group(folder, {"splits": shipped, "test_modes": modes})


def _announce(jobs: list[_Job], origin: Folder, store: Path, drop: bool) -> None:
    """Logs the sizes, checks that the disk has room for them, and checks any local files."""
    advice = "Free some space, or use `drop_shards=True`, `trajectories='N'` or a larger stride."
    shared_disk = _disk(origin.root) == _disk(store)
    if not isinstance(origin, Hub):
        size = sum(job.survey() for job in jobs)
        _log.info("Nothing to download. The store grows by %.3g GB.", size / 1e9)
        freed = sum(shard.size for job in jobs for shard in job.pending()) if drop else 0
        check_space(store, size - freed if shared_disk else size, advice)
        return
    # These are upper bounds: a shard has at least one trajectory, and the store keeps part of it.
    wanted = [
        (shard, job.stride)
        for job in jobs
        for shard in job.pending()[: int(min(max(job.most - len(job.lengths), 0), 2**31))]
    ]
    size = sum(shard.size // stride**2 for shard, stride in wanted)
    absent = [shard.size for shard, _ in wanted if not shard.files[0].exists()]
    _log.info(
        f"Downloading up to {sum(absent) / 1e9:.3g} GB to {origin.root}"
        f"{', a shard at a time' if drop else ''}. The store grows by up to {size / 1e9:.3g} GB."
    )
    held = max(absent, default=0) if drop else sum(absent)
    check_space(origin.root, held + size if shared_disk else held, advice)
    check_space(store, size, advice)


def _disk(path: Path) -> int:
    return next(p for p in (path, *path.parents) if p.exists()).stat().st_dev
