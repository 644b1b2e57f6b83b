"""Writes a file that `torch.load` reads with `weights_only=True`, without PyTorch."""

import math
import pickle
import zipfile
from pathlib import Path
from typing import Any

import numpy as np


def is_torch_export(path: Path) -> bool:
    """Whether `write_torch_file` wrote this file. PyTorch's own pickles number their objects."""
    with zipfile.ZipFile(path) as archive:
        start = pickle.PROTO + b"\2" + pickle.EMPTY_DICT + pickle.MARK + _plain("format")
        return archive.read("archive/data.pkl").startswith(start)


def write_torch_file(path: Path, content: dict[str, Any]) -> None:
    """Writes nested dicts of plain values and arrays. The arrays become float32 tensors."""
    arrays: list[np.ndarray] = []

    # Python's pickler would import PyTorch's classes to name them, so the bytes are built here.
    def pickled(value: Any) -> bytes:
        if isinstance(value, dict):
            items = b"".join(pickled(key) + pickled(entry) for key, entry in value.items())
            return pickle.EMPTY_DICT + pickle.MARK + items + pickle.SETITEMS
        if isinstance(value, np.ndarray):
            arrays.append(value)
            return _tensor(str(len(arrays) - 1), value.shape)
        return _plain(value)

    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", pickle.PROTO + b"\2" + pickled(content) + pickle.STOP)
        archive.writestr("archive/byteorder", "little")
        for key, array in enumerate(arrays):
            archive.writestr(f"archive/data/{key}", array.astype("<f4").tobytes())
        archive.writestr("archive/version", "3\n")


def _tensor(key: str, shape: tuple[int, ...]) -> bytes:
    place = map(_plain, (key, "cpu", math.prod(shape)))
    storage = _tuple(_plain("storage"), _name("torch", "FloatStorage"), *place) + pickle.BINPERSID
    strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    hooks = _name("collections", "OrderedDict") + pickle.EMPTY_TUPLE + pickle.REDUCE
    arguments = _tuple(storage, *map(_plain, (0, shape, strides, False)), hooks)
    return _name("torch._utils", "_rebuild_tensor_v2") + arguments + pickle.REDUCE


def _plain(value: Any) -> bytes:
    return pickle.dumps(value, protocol=2)[2:-1]  # without the header and the end


def _name(module: str, name: str) -> bytes:
    return pickle.GLOBAL + f"{module}\n{name}\n".encode()


def _tuple(*items: bytes) -> bytes:
    return pickle.MARK + b"".join(items) + pickle.TUPLE
