"""The store's files: zarr3 groups, and (time, y, x) arrays in shards with checksums."""

import hashlib
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import tensorstore as ts

from simreal_jax.data.json_files import parsed
from simreal_jax.data.output import write_file
from simreal_jax.errors import UserError, is_remote

_LONGEST_NAME = 255  # of a folder, in bytes
_CHUNK_FRAMES = 4
_SHARD_FRAMES = 200
_SHARD_BYTES = 2**25  # a writer holds two shards of each field
_CHECKED = [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}]
# Waiting for the disk after each shard triples the time to write. If power fails first, the
# checksums catch it.
_CONTEXT = ts.Context({"file_io_sync": False})


def folder_name(name: str) -> str:
    """Escapes a name so that it is safe as the name of one folder."""
    quoted = quote(name, safe="")
    # Hidden names, zarr's own file, and the suffix that TensorStore keeps for its locks.
    reserved = quoted.startswith(".") or quoted == "zarr.json" or quoted.endswith(".__lock")
    quoted = quoted.replace(".", "%2E") if reserved else quoted
    if len(quoted) > _LONGEST_NAME:  # a Chinese character takes nine bytes when it is escaped
        return f"{quoted[:180]}~{hashlib.sha256(quoted.encode()).hexdigest()[:16]}"
    return quoted


def is_group(path: Path) -> bool:
    """Whether the folder holds zarr metadata."""
    return (path / "zarr.json").exists() and not (path / "zarr.json").is_dir()


def write_group(path: Path, attributes: dict[str, Any]) -> None:
    """Makes the folder a group."""
    group = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    write_file(path / "zarr.json", json.dumps(group))


def read_group(path: Path, kind: Any = dict[str, Any]) -> Any:
    """A group's attributes, as a `kind`."""
    try:
        attributes = json.loads((path / "zarr.json").read_bytes())["attributes"]
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise damaged(path / "zarr.json", error) from None
    return parsed(kind, attributes, path / "zarr.json")


def shard_frames(shape: tuple[int, ...]) -> int:
    """The frames in one shard of an array. Write that many at a time: fewer is far slower."""
    frames, *grid = shape
    shard = min(frames, _SHARD_FRAMES, max(1, _SHARD_BYTES // (4 * math.prod(grid))))
    return shard + -shard % _CHUNK_FRAMES


def write_axis(path: Path, values: np.ndarray, attributes: Mapping[str, str]) -> None:
    """Writes the coordinates of the dimension that the folder is named after."""
    metadata: dict = {"shape": values.shape, "data_type": "float64", "fill_value": "NaN"}
    metadata |= {"dimension_names": [path.name], "attributes": attributes}
    array = ts.open({**_spec(path), "metadata": metadata}, create=True, context=_CONTEXT).result()
    array.write(values).result()


def create_array(
    path: Path, shape: tuple[int, ...], attributes: Mapping[str, str]
) -> ts.TensorStore:
    """A new float32 array."""
    shard, grid = shard_frames(shape), shape[1:]
    sharding = {"chunk_shape": [_CHUNK_FRAMES, *grid], "codecs": _CHECKED, "index_codecs": _CHECKED}
    metadata = {
        "shape": shape,
        "attributes": attributes,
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
