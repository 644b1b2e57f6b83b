"""Finding frames that two splits share, whatever their trajectories are called.

Two frames are the same if they differ by far less than the flow changes in one time step. So a copy
is found even if it was cut, rounded, converted, masked or thinned in time.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from simreal_jax.data.splits import Windows
from simreal_jax.data.store import Store
from simreal_jax.waiting import progress

Rows = Float[np.ndarray, "frames values"]

_POINTS = 96  # of each field, at which frames are compared
_FEWEST_VALUES = 8
_SAME = 1e-3  # of the change in one time step
_ROUNDING = 1e-5  # of the values; a smaller change is no change
_MOST_FRAMES = 2048  # of a held-out split; with more, an evenly spread sample is compared
_BLOCK_VALUES = 2**22


class Part(NamedTuple):
    """The frames that one trajectory gives to a split."""

    name: str  # as domain/trajectory
    sha256: str
    is_simulated: bool
    is_periodic: bool  # whether it is an exact flow that repeats itself
    numbers: Int[np.ndarray, " frames"]
    rows: Rows
    changes: Float[np.ndarray, " frames"]  # the mean squared change from the frame before


class Leak(NamedTuple):
    """A frame of a held-out trajectory that is also in another."""

    held_out: str
    frame: int
    other: str
    other_frame: int

    def __str__(self) -> str:
        return f"frame {self.frame} of {self.held_out} is frame {self.other_frame} of {self.other}"


def parts_of(
    store: Store, domain: str, splits: Mapping[str, Windows], fields: Sequence[str]
) -> dict[str, list[Part]]:
    """Reads the trajectories of these splits, each once."""
    names = {name for windows in splits.values() for name in windows.names}
    bar = progress(names, doing="Looking for repeated frames", unit="trajectory")
    whole = {name: _whole(store, domain, name, fields) for name in bar}
    return {
        split: [_only(whole[name], numbers) for name, numbers in windows.covered().items()]
        for split, windows in splits.items()
    }


def leaks(held_out: Sequence[Part], others: Sequence[Part]) -> Iterator[Leak]:
    """A shared frame for each pair of trajectories that has one.

    An exactly periodic flow repeats its frames however it is split, so it counts only as a whole
    copy. A steady flow never counts.
    """
    step = math.ceil(sum(len(part.rows) for part in held_out) / _MOST_FRAMES) or 1
    sampled = [_only(part, part.numbers[::step]) for part in held_out]
    for ours, theirs in itertools.product(sampled, others):
        is_copy = ours.sha256 == theirs.sha256
        may_repeat = ours.is_periodic or theirs.is_periodic or (is_copy and ours.is_simulated)
        if is_copy and len(both := np.intersect1d(ours.numbers, theirs.numbers)):
            yield Leak(ours.name, int(both[0]), theirs.name, int(both[0]))
        elif not may_repeat:
            for i, j in np.argwhere(_same(ours.rows, ours.changes, theirs.rows))[:1]:
                yield Leak(ours.name, int(ours.numbers[i]), theirs.name, int(theirs.numbers[j]))


def _whole(store: Store, domain: str, name: str, fields: Sequence[str]) -> Part:
    """Leaves out the frames that do not change, and the first, which runs may have in common."""
    info = store.info(domain, name)
    size = math.prod(info.grid)
    points, length = np.random.default_rng(0).permutation(size)[:_POINTS], 1 + _BLOCK_VALUES // size
    blocks = (store.read(domain, name, t, t + length) for t in range(0, info.frames, length))
    rows = np.vstack(
        [np.hstack([b[f].reshape(-1, size)[:, points] for f in fields]) for b in blocks]
    )
    steps = np.nan_to_num(np.diff(rows, axis=0, prepend=rows[:1]).astype(float))
    moves = (np.abs(steps) > _ROUNDING * np.abs(rows)).sum(1) >= _FEWEST_VALUES
    rows, changes = rows[moves], np.mean(steps[moves] ** 2, 1)
    # A measurement has noise, so its frames are independent, and it never repeats itself.
    last = np.nan_to_num(rows[-2 * _FEWEST_VALUES :])
    repeats = len(rows) > 1 and _same(rows[-1:], changes[-1:], rows[:-1]).any()
    is_periodic = repeats and (domain == "sim" or _are_dependent(np.unique(last, axis=0)))
    about = f"{domain}/{name}", info.sha256, domain == "sim", bool(is_periodic)
    return Part(*about, np.flatnonzero(moves), rows, changes)


def _are_dependent(rows: Rows) -> bool:
    return np.linalg.matrix_rank(rows, rtol=_ROUNDING) < min(rows.shape)


def _only(part: Part, numbers: np.ndarray) -> Part:
    kept = np.isin(part.numbers, numbers)
    return part._replace(
        numbers=part.numbers[kept], rows=part.rows[kept], changes=part.changes[kept]
    )


def _same(ours: Rows, changes: np.ndarray, theirs: Rows) -> Bool[np.ndarray, "ours theirs"]:
    """Compares each pair of frames at the points that are valid in both."""
    centre = np.nan_to_num(ours[:1]).sum(0, float)  # keeps the squares small
    valid, a = np.isfinite(ours).astype(float), np.nan_to_num(ours - centre)
    found = []
    for block in np.array_split(theirs, 1 + len(ours) * len(theirs) // _BLOCK_VALUES):
        also, b = np.isfinite(block).T.astype(float), np.nan_to_num(block - centre).T
        squares, count = a**2 @ also + valid @ b**2 - 2 * a @ b, valid @ also
        found.append((squares < _SAME**2 * changes[:, None] * count) & (count >= _FEWEST_VALUES))
    return np.hstack(found)
