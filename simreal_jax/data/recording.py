"""A trajectory on its way into a store, as a stream of frames that need not fit in memory."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from simreal_jax.data.units import INDEX, Units
from simreal_jax.errors import UserError, check_memory, listing
from simreal_jax.waiting import progress

if TYPE_CHECKING:
    import xarray

Frames = dict[str, Float[np.ndarray, "time y x"]]  # by field, with NaN where a value is invalid
Plane = Float[np.ndarray, "y x"]

MOST_POINTS = 4096 * 4096
_BLOCK_VALUES = 2**23


@dataclass(frozen=True)
class Stream:
    """Frames of which any stretch can be read without reading the earlier ones."""

    count: int
    between: Callable[[int, int], Iterator[Mapping[str, Plane]]]  # from a start up to a stop

    def __iter__(self) -> Iterator[Mapping[str, Plane]]:
        return self.between(0, self.count)


@dataclass(frozen=True)
class Recording:
    """A trajectory whose `frames` can be iterated over only once."""

    name: str
    fields: tuple[str, ...]
    shape: tuple[int, ...]  # (time, y, x)
    frames: Iterable[Mapping[str, Plane]]
    parameters: Mapping[str, float] = dataclasses.field(default_factory=dict)
    dt: float | None = None
    x: Float[np.ndarray, " x"] | None = None
    y: Float[np.ndarray, " y"] | None = None
    t0: float = 0  # the first frame's time
    units: Units = dataclasses.field(default_factory=dict)
    time_stride: int = 1  # every this many frames of the source were kept
    summary: Callable[[], list[str]] = list  # how the source was understood, once it has been read
    # The step by the file's own times, like `dt` and in its unit, if a given `dt` contradicts it.
    recorded_dt: float | None = None
    is_reordered: bool = False  # whether the source has its points in another order

    @classmethod
    def of(cls, name: str, fields: Mapping[str, Any], **known: Any) -> "Recording":
        """A recording of (time, y, x) arrays. They may be read on demand, as HDF5 datasets are."""
        shape = common_shape(repr(name), {field: array.shape for field, array in fields.items()})
        each = zip(*map(slices, fields.values()), strict=True)
        frames = (dict(zip(fields, frame, strict=True)) for frame in each)
        return cls(name, tuple(fields), shape, frames, **known)

    def window(self, names: Sequence[str], start: int, stop: int, stride: int) -> Frames:
        """Reads frames `start` to `stop` of the named fields, keeping every `stride`-th point."""
        size = 8 * len(names) * (stop - start) * math.prod(strided(self.shape[1:], stride))
        check_memory(f"Reading {self.name!r}", size, "Read less with `stride` or `time_stride`.")
        if isinstance(self.frames, Stream):
            frames = self.frames.between(start, stop)
        else:
            frames = itertools.islice(self.frames, start, stop)
        bar = progress(frames, doing="Reading", total=stop - start, unit="frame")
        kept = [[np.array(frame[n][::stride, ::stride], "f4") for n in names] for frame in bar]
        return dict(zip(names, map(np.stack, zip(*kept, strict=True)), strict=True))

    def counted(self, count: Callable[[], object]) -> "Recording":
        """The same recording, which calls `count` after each frame, as for a progress bar."""

        def frames() -> Iterator[Mapping[str, Plane]]:
            for frame in self.frames:
                yield frame
                count()

        return dataclasses.replace(self, frames=frames())

    def labelled(self, fields: Frames, start: int, stride: int, step: int = 1) -> "xarray.Dataset":
        """Gives coordinates and units to fields that hold every `step`-th frame from `start` on."""
        import xarray  # it is slow to import

        numbers = start + step * np.arange(len(next(iter(fields.values()))), dtype=float)
        axes = {"t": self.t0 + self.dt * numbers if self.dt else numbers}
        for name, axis, size in zip("yx", (self.y, self.x), self.shape[1:], strict=True):
            axes[name] = np.asarray(range(size) if axis is None else axis, float)[::stride]
        known = {"t": self.dt or None, "y": self.y, "x": self.x}
        units = {**self.units, **{name: INDEX for name in axes if known[name] is None}}
        return xarray.Dataset(
            {name: (tuple(axes), x, attributes(name, units)) for name, x in fields.items()},
            {name: (name, x, attributes(name, units)) for name, x in axes.items()},
            dict(self.parameters),
        )


def attributes(name: str, units: Units) -> dict[str, str]:
    """A variable's attributes, by the CF conventions. Without `axis`, VTK takes t for z."""
    unit = {"units": units[name]} if name in units else {}
    return unit | ({"axis": "T"} if name == "t" else {})


def strided(grid: Sequence[int], stride: int) -> tuple[int, int]:
    """The size of a grid of which every `stride`-th point is kept."""
    if stride < 1:
        raise UserError(f"`stride` is {stride}. Give a whole number from 1 up.")
    return -(-grid[0] // stride), -(-grid[1] // stride)


def slices(
    array: Any, axis: int = 0, numbers: range | None = None, arrays: int = 1
) -> Iterator[np.ndarray]:
    """All slices along an axis of a lazy array, or those with these numbers, several at a time.

    The more `arrays` are read side by side, the less of each is held in memory.
    """
    length = array.shape[axis]
    numbers = range(length) if numbers is None else numbers
    step = abs(numbers.step)
    count = max(1, _BLOCK_VALUES * length // max(1, arrays * step * math.prod(array.shape)))
    for block in (numbers[i : i + count] for i in range(0, len(numbers), count)):
        index = (slice(None),) * axis + (slice(min(block), max(block) + 1, step),)
        yield from np.moveaxis(np.asarray(array[index]), axis, 0)[:: numbers.step // step]


def with_nan(values: ArrayLike) -> np.ndarray:
    """A plain array, with NaN where a masked array is masked."""
    if isinstance(values, np.ma.MaskedArray):
        return np.ma.filled(values.astype(np.float32), np.nan)
    return np.asarray(values)


def common_shape(owner: str, shapes: Mapping[str, Sequence[int]]) -> tuple[int, ...]:
    """The shape of a trajectory's fields, which must be the same for all of them."""
    distinct = {tuple(shape) for shape in shapes.values()}
    if len(distinct) != 1 or 0 in (shape := distinct.pop()):
        raise UserError(
            f"The fields of {owner} must share one non-empty shape, and are "
            f"{listing(f'{k} {tuple(v)}' for k, v in shapes.items())}. Pick some with `fields`."
        )
    return shape


def check_grid(owner: object, *sizes: int) -> None:
    """Refuses a grid that is too large, before any memory is allocated for it."""
    if math.prod(sizes) > MOST_POINTS:
        raise UserError(
            f"{owner} declares a grid of {'×'.join(map(str, sizes))} points, and the limit is "
            f"{MOST_POINTS:,} in a frame. Check that it is right, or export a smaller region."
        )
