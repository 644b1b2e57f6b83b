"""The Arrow layout: JSON indexes, and streams whose rows are whole trajectories."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from simreal_jax.data.recording import Recording, check_grid
from simreal_jax.data.splits import SPLITS
from simreal_jax.errors import UserError, require
from simreal_jax.sources.realpdebench import catalogue
from simreal_jax.sources.realpdebench.catalogue import Index, Part, Shard, recording, unreadable
from simreal_jax.sources.realpdebench.origins import Folder


def read_json(origin: Folder, name: str, absent: Any) -> Any:
    """The content of a JSON file, or `absent` if it is missing. Both must be of the same type."""
    if not origin.has(name):
        return absent
    path = origin.fetch(name)
    try:
        content = json.loads(path.read_bytes())
    except ValueError:
        raise unreadable(path, f"not JSON: it begins {path.read_bytes()[:30]!r}") from None
    if not isinstance(content, type(absent)):
        raise unreadable(path, f"expected a JSON {type(absent).__name__}")
    return content


def read_part(origin: Folder, scenario: str, domain: str) -> Part:
    """Reads the small files of one domain; its shards are left for later."""
    kind = catalogue.KINDS[domain]
    folder = f"{scenario}/hf_dataset/{kind}"
    if not origin.has(state := f"{folder}/state.json"):
        raise UserError(f"{origin.root / state} is missing. Finish downloading the scenario.")
    try:
        files = read_json(origin, state, {})["_data_files"]
        names = [f"{folder}/{Path(file['filename']).name}" for file in files]
    except (KeyError, TypeError) as error:
        raise unreadable(origin.root / state, repr(error)) from None
    described = read_json(origin, f"{scenario}/channels.json", {}).get("numerical", {})
    channels = [entry["name"] for entry in described.get("numerical_axis_names", ())]

    def recordings(name: str) -> Iterator[Recording]:
        return _rows(origin.fetch(name), scenario, domain, channels or catalogue.CHANNELS)

    def index(split: str) -> Index:
        rows = read_json(origin, name := f"{scenario}/hf_dataset/{split}_index_{kind}.json", [])
        return Index.of(origin.root / name, lambda: [(r["sim_id"], r["time_id"]) for r in rows])

    shards = [Shard((origin.root / n,), origin.size(n), partial(recordings, n)) for n in names]
    indexes = {split: index(split) for split in SPLITS}
    modes = {
        mode: list(read_json(origin, f"{scenario}/{stem}_params_{kind}.json", {}))
        for mode, stem in catalogue.MODE_FILES.items()
    }
    return Part(shards, indexes, modes)


def _rows(path: Path, scenario: str, domain: str, channels: Sequence[str]) -> Iterator[Recording]:
    arrow = require("pyarrow", "realpdebench")
    try:
        with arrow.memory_map(str(path)) as file:
            batches = list(arrow.ipc.open_stream(file))
            # A stream cut between two batches reads without an error, but lacks the end marker.
            if file.read_at(8, max(0, file.size() - 8)) != b"\xff\xff\xff\xff\0\0\0\0":
                raise ValueError("it ends early")
        rows = [
            _row(path, scenario, domain, channels, batch, row)
            for batch in batches
            for row in range(batch.num_rows)
        ]
    except UserError:
        raise
    except (OSError, KeyError, TypeError, ValueError, arrow.ArrowException) as error:
        raise unreadable(path, error) from None
    return iter(rows)


def _row(
    path: Path, scenario: str, domain: str, channels: Sequence[str], batch: Any, row: int
) -> Recording:
    shape = tuple(batch[f"shape_{axis}"][row].as_py() for axis in "thw")
    check_grid(path, *shape[1:])

    def blob(column: str, dtype: str = "<f4") -> np.ndarray:
        """A view of the mapped file. Asking Arrow for the value would copy up to 2 GB."""
        values = batch[column]
        _, offsets, data = values.buffers()
        width = "<i8" if str(values.type) == "large_binary" else "<i4"
        start, stop = np.frombuffer(offsets, width)[values.offset + row :][:2]
        return np.frombuffer(data, np.uint8)[start:stop].view(dtype)

    axes = {}
    for axis in "xyt":
        if axis in batch.schema.names and len(values := blob(axis, "<f8")):
            is_mesh = axis != "t" and len(values) == shape[1] * shape[2]
            axes[axis] = values.reshape(shape[1:]) if is_mesh else values
    names = ("observed",) if scenario == "combustion" else catalogue.FLOW[domain]
    fields = {name: blob(name).reshape(shape) for name in names}
    has_channels = scenario == "combustion" and domain == "sim"
    packed = blob("numerical").reshape(*shape, -1) if has_channels else None
    return recording(path, scenario, batch["sim_id"][row].as_py(), fields, axes, packed, channels)
