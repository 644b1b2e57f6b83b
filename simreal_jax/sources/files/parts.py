"""Joining the parts of frames, which a file may hold in any order. They wait on disk."""

import contextlib
import dataclasses
import pickle
import tempfile
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from simreal_jax.sources.files.frames import Frame, Options, Series
from simreal_jax.sources.files.times import timed_series

_IN_MEMORY = 2**26  # bytes


def joined(parts: Sequence[Frame]) -> Frame:
    """One frame with the points of all the parts."""
    first, *others = parts
    if not others:
        return first
    variables = {key: np.concatenate([p.variables[key] for p in parts]) for key in first.variables}
    return dataclasses.replace(first, variables=variables)


def gathered(
    origin: str,
    parts: Iterable[tuple[Hashable, Frame]],
    options: Options,
    stack: contextlib.ExitStack,
) -> Series:
    """The frames that are made of the parts with equal keys."""
    file = stack.enter_context(tempfile.SpooledTemporaryFile(_IN_MEMORY))  # noqa: SIM115
    offsets: dict[Hashable, list[int]] = {}
    times: dict[Hashable, float | None] = {}
    for key, part in parts:
        offsets.setdefault(key, []).append(file.tell())
        times[key] = part.time
        pickle.dump(part, file, pickle.HIGHEST_PROTOCOL)
    places = list(offsets.values())

    def load(offset: int) -> Frame:
        file.seek(offset)
        return pickle.load(file)

    def frame(number: int) -> Frame:
        return joined([load(offset) for offset in places[number]])

    return timed_series(origin, list(times.values()), frame, options)
