"""xarray Variables whose values stay in their file until they are needed.

Indexing one, as in `u[0, ..., 1]`, reads nothing and gives another such Variable. `.values` reads.
So a file need not fit in memory.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from xarray import Variable
from xarray.backends import BackendArray
from xarray.core import indexing

Arrays = Mapping[str, Variable]  # the content of a file, by name
Slices = tuple[slice, ...]  # one for each axis

_MAPPED_BYTES = 2**26  # of a file at one time


@dataclass
class _InFile(BackendArray):
    """The adapter that xarray's guide to new backends asks for."""

    read: Callable[[Slices], Any]
    shape: tuple[int, ...]
    dtype: np.dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        basic = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, basic, self._values)

    def _values(self, index: tuple[int | slice, ...]) -> np.ndarray:
        slices = tuple(i if isinstance(i, slice) else slice(i, i + 1) for i in index)
        dropped = tuple(axis for axis, i in enumerate(index) if not isinstance(i, slice))
        return np.asarray(self.read(slices)).squeeze(dropped)


def lazy(
    read: Callable[[Slices], Any],
    shape: Sequence[int],
    dtype: np.dtype,
    dims: Sequence[Any] = (),
    attrs: Mapping[Any, Any] | None = None,
) -> Variable:
    """A Variable that calls `read` for its values. Axes without a name become dim_0, dim_1, ..."""
    names = [f"dim_{axis}" for axis in range(len(shape))]
    for axis, name in enumerate(dims):
        if name and name not in names:  # xarray allows no name twice
            names[axis] = str(name)
    return Variable(names, indexing.LazilyIndexedArray(_InFile(read, tuple(shape), dtype)), attrs)


def as_variable(
    array: Any, dims: Sequence[Any] = (), attrs: Mapping[Any, Any] | None = None
) -> Variable:
    """An array of NumPy, h5py or Zarr as a Variable. Nothing is read or copied."""
    return lazy(lambda index: array[index], array.shape, array.dtype, dims, attrs)


def picked(array: Variable, axis: int, number: int) -> Variable:
    """One entry along an axis."""
    return array.isel({array.dims[axis]: number})


def transposed(array: Variable, order: Sequence[int]) -> Variable:
    """The array with its axes in this order.

    `Variable.transpose` would be lazy too, but it then makes three indices for each value it reads.
    """

    def read(index: Slices) -> np.ndarray:
        return array[tuple(index[i] for i in np.argsort(order))].values.transpose(order)

    shape, dims = [array.shape[i] for i in order], [array.dims[i] for i in order]
    return lazy(read, shape, array.dtype, dims, array.attrs)


def stacked(frames: Sequence[Variable | None]) -> Variable:
    """Frames of one shape along a new first axis. `Variable.concat` would read them all.

    A frame that is None is all NaN. The attribute "cells" keeps the list, to show which those are.
    """
    filled = next(frame for frame in frames if frame is not None)
    gap = np.broadcast_to(np.nan, filled.shape)

    def read(index: Slices) -> np.ndarray:
        chosen = [gap if frame is None else frame for frame in frames[index[0]]]
        return np.stack([np.asarray(frame[index[1:]]) for frame in chosen])

    return lazy(read, (len(frames), *filled.shape), filled.dtype, attrs={"cells": frames})


def npy_array(header: IO[bytes], size: int, file: Callable[[], IO[bytes]]) -> Variable:
    """The array in an .npy file of `size` bytes. `file` must give a file that can be mapped."""
    if np.lib.format.read_magic(header) == (1, 0):
        shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(header)
    else:
        shape, is_fortran, dtype = np.lib.format.read_array_header_2_0(header)
    offset = header.tell()
    if not dtype.hasobject and offset + math.prod(shape) * dtype.itemsize > size:
        raise ValueError(f"it is too small for an array of shape {shape}")

    def mapped(index: Any) -> np.ndarray:
        whole = np.memmap(file(), dtype, "r", offset, shape, "F" if is_fortran else "C")
        return whole[(*index, ...)]

    def read(index: Slices) -> np.ndarray:
        # Mapped pages count as our memory until the map is closed, so map a little at a time.
        view = mapped(index)
        if view.size <= 1:
            return np.array(view)
        values = np.empty_like(view, subok=False)
        slowest = int(np.argmax(np.where(np.array(view.shape) > 1, view.strides, 0)))
        step = max(1, _MAPPED_BYTES // view.strides[slowest])
        for start in range(0, view.shape[slowest], step):
            part = (*[slice(None)] * slowest, slice(start, start + step))
            values[part] = mapped(index)[part]
        return values

    return lazy(read, shape, dtype)
