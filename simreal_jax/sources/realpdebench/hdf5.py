"""The HDF5 layout: one file for each trajectory, and indexes saved by PyTorch."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py

from simreal_jax.data.recording import Recording
from simreal_jax.data.splits import SPLITS
from simreal_jax.data.store import by_number
from simreal_jax.data.torch_file import read_torch_file
from simreal_jax.sources.realpdebench import catalogue
from simreal_jax.sources.realpdebench.catalogue import Index, Part, Shard, recording, unreadable


def read_part(root: Path, scenario: str, domain: str) -> Part:
    """Reads the small files of one domain; its trajectories are left for later."""
    folder, kind = root / scenario, catalogue.KINDS[domain]

    def saved(stem: str) -> Any:
        path = folder / f"{stem}_{kind}.pt"
        return read_torch_file(path) if path.exists() else {}

    names, starts = saved("sim_id_mapping"), saved("time_id_mapping")

    def index(split: str) -> Index:
        return Index.of(
            folder / f"time_id_mapping_{kind}.pt",
            lambda: zip(names.get(split, ()), starts.get(split, ()), strict=True),
        )

    shards = []
    for path in sorted((folder / kind).glob("[!.]*.h5"), key=lambda p: by_number(p.name)):
        has_surrogate = scenario == "combustion" and domain == "sim"
        files = (path, folder / "surrogate" / path.name) if has_surrogate else (path,)
        size = sum(file.stat().st_size for file in files)
        shards.append(Shard(files, size, functools.partial(_trajectory, scenario, domain, files)))
    modes = {mode: list(saved(f"{stem}_params")) for mode, stem in catalogue.MODE_FILES.items()}
    return Part(shards, {split: index(split) for split in SPLITS}, modes)


def _trajectory(scenario: str, domain: str, files: tuple[Path, ...]) -> Iterator[Recording]:
    with contextlib.ExitStack() as stack:

        def array(path: Path, key: str) -> Any:
            try:
                return stack.enter_context(h5py.File(path))[key]
            except (OSError, KeyError) as error:
                raise unreadable(path, error) from None

        path, channels = files[0], None
        if scenario != "combustion":
            fields = {name: array(path, f"measured_data/{name}") for name in catalogue.FLOW[domain]}
        elif domain == "exp":
            fields = {"observed": array(path, "trajectory")}
        else:
            fields = {"observed": array(files[1], "measured_data")}
            channels = array(path, "measured_data")
        file = array(path, "/")
        keys = {"x": "x", "y": "y", "t": "t", "time": "t", "measured_data/t": "t"}
        axes = {axis: file[key] for key, axis in keys.items() if key in file}
        yield recording(path, scenario, path.name, fields, axes, channels)
