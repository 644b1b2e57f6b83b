"""The store's files: zarr3 groups, and (time, y, x) arrays in shards with checksums."""

import json
import math
from pathlib import Path
from typing import Any
from urllib.parse import quote

import tensorstore as ts

from simreal_jax.errors import UserError, is_remote

_CHUNK_FRAMES = 4
_SHARD_FRAMES = 200
_SHARD_BYTES = 2**27
_CHECKED = [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}]
# Waiting for the disk after each shard triples the time to write. If power fails first, the
# checksums catch it.
_CONTEXT = ts.Context({"file_io_sync": False})


def folder_name(name: str) -> str:
    """Escapes a name so that it is safe as the name of one folder."""
    quoted = quote(name, safe="")
    # Hidden names, zarr's own file, and the suffix that TensorStore keeps for its locks.
    reserved = quoted.startswith(".") or quoted == "zarr.json" or quoted.endswith(".__lock")
    return quoted.replace(".", "%2E") if reserved else quoted


def is_group(path: Path) -> bool:
    """Whether the folder holds zarr metadata."""
    return (path / "zarr.json").exists()


def write_group(path: Path, attributes: dict[str, Any]) -> None:
    """Makes the folder a group."""
    path.mkdir(parents=True, exist_ok=True)
    group = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    (path / ".zarr.json").write_text(json.dumps(group))
    (path / ".zarr.json").replace(path / "zarr.json")


def read_group(path: Path) -> dict[str, Any]:
    """A group's attributes."""
    try:
        return json.loads((path / "zarr.json").read_bytes())["attributes"]
    except (OSError, ValueError, KeyError) as error:
        raise damaged(path, error) from None


def shard_frames(shape: tuple[int, ...]) -> int:
    """The frames in one shard of an array. Write that many at a time: fewer is far slower."""
    frames, *grid = shape
    shard = min(frames, _SHARD_FRAMES, max(1, _SHARD_BYTES // (4 * math.prod(grid))))
    return shard + -shard % _CHUNK_FRAMES


def create_array(path: Path, shape: tuple[int, ...]) -> ts.TensorStore:
    """A new float32 array."""
    shard, grid = shard_frames(shape), shape[1:]
    sharding = {"chunk_shape": [_CHUNK_FRAMES, *grid], "codecs": _CHECKED, "index_codecs": _CHECKED}
    metadata = {
        "shape": shape,
        "data_type": "float32",
        "fill_value": "NaN",
        "dimension_names": ["t", "y", "x"],
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [shard, *grid]}},
        "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
    }
    spec = {**_spec(path), "metadata": metadata, "store_data_equal_to_fill_value": True}
    return ts.open(spec, create=True, context=_CONTEXT).result()


def open_array(path: Path) -> ts.TensorStore:
    """Opens an array. Reading a missing shard fails, where zarr would return the fill value."""
    spec = {**_spec(path), "fill_missing_data_reads": False}
    return ts.open(spec, read=True, context=_CONTEXT).result()


def damaged(path: Path, cause: Exception) -> UserError:
    """The error for a part of a store that cannot be read."""
    reason = str(cause).split(" [")[0]  # TensorStore appends its whole spec in brackets
    return UserError(
        f"{path} is damaged: {reason}. Restore it or import its data again. A built-in store is "
        "generated again if you delete it."
    )


def _spec(path: Path) -> dict[str, Any]:
    # In a URL, the % of a quoted folder name needs quoting again.
    url = quote(f"{path}/", safe=":/")
    return {"driver": "zarr3", "kvstore": url if is_remote(path) else f"file://{url}"}
