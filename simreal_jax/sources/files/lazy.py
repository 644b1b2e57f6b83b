"""Arrays that are read only when they are sliced, so that a file need not fit in memory."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

Index = tuple[slice, ...]  # one for each axis
# By name: anything with a shape and a dtype that can be sliced. Some also have `dims` and `attrs`.
Arrays = Mapping[str, Any]

_MAPPED_BYTES = 2**26  # of a file at one time


@dataclass(frozen=True)
class Lazy:
    """An array that accepts slices and `...`, but no other index."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[Index], Any]
    dims: tuple[str, ...] = ()
    attrs: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def __getitem__(self, index: Any) -> np.ndarray:
        given = () if index is ... else index
        return np.asarray(self.read((*given, *[slice(None)] * (len(self.shape) - len(given)))))


def lazy(array: Any, **changes: Any) -> Lazy:
    """Any kind of array as a `Lazy`, with some of its attributes changed."""
    dims = tuple(str(getattr(d, "label", d)) for d in getattr(array, "dims", ()))  # HDF5's too
    attrs = getattr(array, "attrs", {})
    same = Lazy(tuple(array.shape), array.dtype, lambda index: array[index], dims, attrs)
    return dataclasses.replace(same, **changes)


def picked(array: Any, axis: int, number: int) -> Lazy:
    """One entry along an axis."""
    whole = lazy(array)

    def read(index: Index) -> np.ndarray:
        return whole[(*index[:axis], slice(number, number + 1), *index[axis:])].squeeze(axis)

    shape, dims = (each[:axis] + each[axis + 1 :] for each in (whole.shape, whole.dims))
    return lazy(whole, shape=shape, read=read, dims=dims)


def transposed(array: Any, order: Sequence[int]) -> Lazy:
    """The array with its axes in this order."""
    whole = lazy(array)

    def read(index: Index) -> np.ndarray:
        return whole[tuple(index[i] for i in np.argsort(order))].transpose(order)

    dims = tuple(whole.dims[i] for i in order) if whole.dims else ()
    return lazy(whole, shape=tuple(whole.shape[i] for i in order), read=read, dims=dims)


def stacked(frames: Sequence[Any]) -> Lazy:
    """Frames of one shape along a new first axis. A frame that is None is all NaN."""
    filled = next(frame for frame in frames if frame is not None)
    gap = np.broadcast_to(np.nan, filled.shape)

    def read(index: Index) -> np.ndarray:
        return np.stack(
            [(gap if frame is None else frame)[index[1:]] for frame in frames[index[0]]]
        )

    return Lazy((len(frames), *filled.shape), filled.dtype, read, attrs={"cells": frames})


def npy_array(header: IO[bytes], size: int, file: Callable[[], IO[bytes]]) -> Lazy:
    """The array in an .npy file of `size` bytes. `file` must give a file that can be mapped."""
    if np.lib.format.read_magic(header) == (1, 0):
        shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(header)
    else:
        shape, is_fortran, dtype = np.lib.format.read_array_header_2_0(header)
    offset = header.tell()
    if not dtype.hasobject and offset + math.prod(shape) * dtype.itemsize > size:
        raise ValueError(f"it is too small for an array of shape {shape}")

    def mapped(index: Any) -> np.ndarray:
        return np.memmap(file(), dtype, "r", offset, shape, "F" if is_fortran else "C")[
            (*index, ...)
        ]

    def read(index: Index) -> np.ndarray:
        # Mapped pages count as our memory until the map is closed, so map a little at a time.
        view = mapped(index)
        if view.size <= 1:
            return np.array(view)
        values = np.empty_like(view, subok=False)
        axis = int(np.argmax(np.where(np.array(view.shape) > 1, view.strides, 0)))
        step = max(1, _MAPPED_BYTES // view.strides[axis])
        for start in range(0, view.shape[axis], step):
            part = (*[slice(None)] * axis, slice(start, start + step))
            values[part] = mapped(index)[part]
        return values

    return Lazy(shape, dtype, read)
