"""Frames of one flow that can be read again and again, in one or several stretches."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from simreal_jax.data.outliers import VELOCITIES
from simreal_jax.data.recording import Recording, Stream, strided
from simreal_jax.data.units import INDEX, Units, factor, with_partners
from simreal_jax.errors import UserError, listing

if TYPE_CHECKING:  # the store needs TensorStore, which is slow to import
    from simreal_jax.data.store import Store, Trajectory

Block = Float[np.ndarray, "field time y x"]  # with NaN where a value is invalid
Axis = Float[np.ndarray, " point"]

_BLOCK_POINTS, _FEWEST_FRAMES = 2**20, 8


@dataclass(frozen=True)
class Record:
    """Its coordinates are None if they are not known."""

    name: str
    fields: tuple[str, ...]
    grid: tuple[int, ...]
    lengths: Sequence[int]  # of the stretches
    read: Callable[[int, int, int], Block]  # takes a stretch's number, a start and a stop
    dt: float | None = None
    x: Sequence[float] | None = None
    y: Sequence[float] | None = None
    units: Units = field(default_factory=dict)

    @classmethod
    def of_recording(cls, source: Recording, stride: int = 1) -> "Record":
        """The velocity at every `stride`-th point."""
        names, frames = velocities_of(source.name, source.fields), source.frames
        assert isinstance(frames, Stream), "only a stream can be read twice"

        def read(_: int, start: int, stop: int) -> Block:
            each = frames.between(start, stop)
            found = [
                [np.array(frame[n][::stride, ::stride], "f4") for n in names] for frame in each
            ]
            return np.stack(found, 1)

        grid = strided(source.shape[1:], stride)
        x, y = (None if axis is None else (*axis[::stride],) for axis in (source.x, source.y))
        return cls(source.name, names, grid, source.shape[:1], read, source.dt, x, y, source.units)

    @classmethod
    def of_store(
        cls, store: "Store", domain: str, spans: Mapping[str, range], names: Sequence[str] = ()
    ) -> "Record":
        """These frames of some trajectories. By default it has their velocity."""
        parts, info = [*spans.items()], store.info(domain, next(iter(spans)))
        names = tuple(names) or velocities_of(domain, info.fields)

        def read(number: int, start: int, stop: int) -> Block:
            name, span = parts[number]
            found = store.read(domain, name, span.start + start, span.start + stop)
            return np.stack([found[n] for n in names])

        title, lengths = listing(spans, 3), [len(span) for _, span in parts]
        return cls(title, names, info.grid, lengths, read, info.dt, info.x, info.y, info.units)

    @classmethod
    def of_arrays(cls, fields: Mapping[str, np.ndarray], like: "Trajectory") -> "Record":
        """One stretch of (time, y, x) arrays, on the grid of a trajectory."""
        block, place = np.stack([*fields.values()]), (like.dt, like.x, like.y, like.units)
        grid, lengths = block.shape[2:], block.shape[1:2]
        return cls(like.name, (*fields,), grid, lengths, lambda _, a, b: block[:, a:b], *place)

    @property
    def has_coordinates(self) -> bool:
        """Whether x and y do more than count the points."""
        return bool(self.x and self.y and INDEX not in (self.units.get("x"), self.units.get("y")))

    @property
    def axes(self) -> tuple[Axis, Axis]:
        """y and x, both in the unit of x. Unknown ones count the points."""
        y, x = (
            np.array(a or range(n), float) for a, n in zip((self.y, self.x), self.grid, strict=True)
        )
        units = with_partners(self.units)
        return y * factor(units.get("y"), units.get("x")), x

    def blocks(self) -> Iterator[tuple[int, Block]]:
        """All frames in order, some at a time, each block with the number of its first frame."""
        size = max(_FEWEST_FRAMES, _BLOCK_POINTS // math.prod(self.grid))
        for number, length in enumerate(self.lengths):
            ends = np.linspace(0, length, 1 + math.ceil(length / size)).astype(int).tolist()
            for start, stop in itertools.pairwise(ends):
                yield start, self.read(number, start, stop)


def velocities_of(name: str, fields: Sequence[str]) -> tuple[str, ...]:
    """The components of the velocity among the fields. There must be one."""
    if not (found := tuple(each for each in VELOCITIES if each in fields)):
        raise UserError(
            f"{name!r} has {listing(fields)}, and no velocity. Name its components, as in "
            "`fields='u=NAME,v=NAME'`."
        )
    return found
