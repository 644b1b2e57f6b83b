"""MATLAB files. Version 7.3 is HDF5, and is read on demand; older versions are loaded whole."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from xarray import Variable

from simreal_jax.errors import require
from simreal_jax.sources.files.containers import hdf5_variable
from simreal_jax.sources.files.frames import usual
from simreal_jax.sources.files.lazy import Arrays, as_variable, stacked, transposed


def read_matlab(path: Path, stack: contextlib.ExitStack) -> Arrays:
    """The arrays, also those in structs. A cell array or a struct array of frames is one array."""
    if h5py.is_hdf5(path):
        content = _content(stack.enter_context(h5py.File(path)))
    else:
        content = require("pymatreader", "readers").read_mat(str(path))
    arrays = dict(_leaves(content, ""))
    # PIVlab states its units as "[m] respectively [m/s]".
    if found := re.fullmatch(r"\[(.*)\] respectively \[(.*)\]", str(content.get("units"))):
        for key, array in arrays.items():
            array.attrs["units"] = found[1] if usual(key) in ("x", "y") else found[2]
    return arrays


def _content(node: Any) -> Any:
    """What pymatreader would give for a node of a version 7.3 file, but with lazy arrays."""
    if isinstance(node, h5py.Group):
        if "MATLAB_sparse" in node.attrs:
            return {}
        return {key: _content(child) for key, child in node.items() if not key.startswith("#")}
    if "MATLAB_empty" in node.attrs or "MATLAB_object_decode" in node.attrs:
        return np.empty(0)
    if node.dtype == object:
        cells = [_content(node.file[reference]) for reference in node[...].flat]
        return cells[0] if len(cells) == 1 else cells
    if node.attrs.get("MATLAB_class") in (b"char", "char"):
        return "".join(map(chr, node[...].flat))
    array = hdf5_variable(node)
    return transposed(array, range(array.ndim)[::-1]).squeeze()  # MATLAB is column-major


def _leaves(content: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Variable]]:
    """Each array with its name, which is "flow/u" for the field u of the struct flow."""
    for key, value in content.items():
        if isinstance(value, list) and value and all(isinstance(cell, dict) for cell in value):
            # An array of structs becomes a struct of cell arrays.
            value = {name: [cell.get(name) for cell in value] for name in value[0]}
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}/")
        elif not isinstance(value, list):
            yield prefix + key, _variable(value)
        elif not any(isinstance(cell, list | dict | str | None) for cell in value):
            cells = [array if array.size else None for array in map(_variable, value)]
            if len({cell.shape for cell in cells if cell is not None}) == 1:
                yield prefix + key, stacked(cells)


def _variable(value: Any) -> Variable:
    if isinstance(value, Variable):
        return value
    return as_variable(value if hasattr(value, "shape") else np.asarray(value))
