"""Joining the parts of frames, which a file may hold in any order. They wait on disk."""

import contextlib
import dataclasses
import pickle
import tempfile
from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np
import scipy  # it loads scipy.spatial only on first use

from simreal_jax.sources.files.frames import Frame, Options, Part, Series, usual
from simreal_jax.sources.files.times import timed_series

_IN_MEMORY = 2**26  # bytes


def joined(parts: Sequence[Frame]) -> Frame:
    """One frame with the points of all the parts."""
    first, *others = parts
    if not others:
        return first
    variables = {key: np.concatenate([p.variables[key] for p in parts]) for key in first.variables}
    if first.block_axes:
        is_new = ~_is_repeated(variables, first.block_axes, [p.variables for p in parts])
        variables = {key: values[is_new] for key, values in variables.items()}
    return dataclasses.replace(first, variables=variables)


def _is_repeated(
    variables: Mapping[str, np.ndarray],
    axes: Sequence[str],
    blocks: Sequence[Mapping[str, np.ndarray]],
) -> np.ndarray:
    """Which points an earlier block has too, with nearly the same velocity."""
    points = np.nan_to_num([variables[key] for key in axes]).T
    block = np.repeat(np.arange(len(blocks)), [len(each[axes[0]]) for each in blocks])
    pairs = scipy.spatial.KDTree(points).query_pairs(
        1e-7 * np.ptp(points, axis=0).max(), output_type="ndarray"
    )
    earlier, later = pairs.T
    agree = block[earlier] != block[later]
    for values in (np.nan_to_num(v) for k, v in variables.items() if usual(k) in ("u", "v")):
        agree &= np.abs(values[earlier] - values[later]) <= 0.05 * np.ptp(values)
    return np.isin(np.arange(len(points)), later[agree])


def gathered(
    origin: str,
    parts: Iterable[Part],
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
