"""One ridge regression for all points of a domain, from a point's neighbourhood to its future.

Its inputs are the fluctuations of every field, in the last frame and in a few averages of earlier
frames. It reads them on stencils of several widths, and the wide stencils read smoothed frames.
"""

import itertools
from typing import Any

import einops
import jax
import numpy as np
from jaxtyping import Float

from simreal_jax.models.baselines.sampler import Example, Sampler
from simreal_jax.models.gaps import (
    Arrays,
    Either,
    Fluctuations,
    in_time,
    smoothed,
)

_SPACINGS = (1, 2, 4, 8)  # of the 3×3 stencils, in points
_AGES = (0, 1, 2, 3, 5, 8)  # each average begins this many frames before the last one
_RIDGES = 10.0 ** np.arange(-8, 2.5, 0.5)
_SAMPLES = {"train": (192, 48_000), "val": (32, 12_000)}  # the most windows, and points in all
_POINTS_AT_A_TIME = 4096


def fit(sampler: Sampler) -> Arrays:
    """The array "kernel" has the axes (stencil, y, x, input, output), and suits any grid."""
    (gram, cross), (val_gram, val_cross) = (_moments(sampler, split) for split in _SAMPLES)
    variances, directions = np.linalg.eigh(gram)
    projected = directions.T @ cross
    trials = np.stack([directions @ (projected / (variances[:, None] + r)) for r in _RIDGES])
    # Each output takes the ridge with the lowest validation error. Its constant term is left out.
    best = (trials * (val_gram @ trials - 2 * val_cross)).sum(1).argmin(0)
    weights = trials[best, :, np.arange(len(best))].T
    kernel = weights.reshape(_stencils(sampler.grid), 3, 3, -1, len(best))
    return sampler.fitted(kernel=kernel)


def advance(arrays: Arrays, x: Fluctuations) -> Fluctuations:
    """The forecast of cleaned fluctuations, in NumPy or JAX."""
    kernel = arrays["kernel"]
    change = sum(map(_convolved, _planes(x, len(kernel)), kernel, _SPACINGS))
    return x[:, :, -1:] + einops.rearrange(change, "b y x (f t) -> b f t y x", f=x.shape[1])


def _convolved(
    plane: Float[Either, "batch padded_y padded_x input"],
    weights: Float[Either, "3 3 input output"],
    step: int,
) -> Float[Either, "batch y x output"]:
    if isinstance(plane, np.ndarray):
        squares = np.lib.stride_tricks.sliding_window_view(plane, (2 * step + 1,) * 2, (1, 2))
        return np.tensordot(np.moveaxis(squares[..., ::step, ::step], 3, 5), weights, 3)
    axes = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(plane, weights, (1, 1), "VALID", None, (step, step), axes)


def _stencils(grid: tuple[int, ...]) -> int:
    """The number of stencils. Those that would span most of the grid are left out."""
    return max(1, sum(3 * step <= max(grid) for step in _SPACINGS))


def _planes(x: Fluctuations, stencils: int) -> list[Float[Either, "batch padded_y padded_x input"]]:
    """What each stencil reads, continued past the edges by the values there."""
    xp, history, planes = x.__array_namespace__(), in_time(_history(x.shape[2]), x), []
    for step in _SPACINGS[:stencils]:
        plane = smoothed(history, step / 2) if step > 1 else history
        plane = einops.rearrange(plane, "b f a y x -> b y x (f a)")
        planes.append(xp.pad(plane, ((0, 0), (step, step), (step, step), (0, 0)), "edge"))
    return planes


def _history(frames: int) -> Float[np.ndarray, "average time"]:
    """Weights that give the last frame, and how each average of earlier frames differs from it."""
    age = np.arange(frames)[::-1]
    edges = [*(first for first in _AGES if first < frames), frames]
    within = np.array([(a <= age) & (age < b) for a, b in itertools.pairwise(edges)], np.float32)
    weights = within / within.sum(1, keepdims=True)
    weights[1:] -= weights[0]
    return weights


def _moments(sampler: Sampler, split: str) -> list[np.ndarray]:
    """The means of XᵀX and XᵀY over random points of the split's windows."""
    most, total = _SAMPLES[split]
    windows = sampler.windows(split, most)
    each, rng = -(-total // len(windows)), np.random.default_rng(0)
    parts = (_rows(example, each, rng) for example in sampler.examples(windows))
    sums: list[Any] = [0, 0]
    count = 0
    while some := list(itertools.islice(parts, 1 + _POINTS_AT_A_TIME // each)):
        known, change = (np.concatenate(rows, dtype=float) for rows in zip(*some, strict=True))
        sums, count = [sums[0] + known.T @ known, sums[1] + known.T @ change], count + len(known)
    return [total / max(count, 1) for total in sums]


def _rows(
    example: Example, most: int, rng: np.random.Generator
) -> tuple[Float[np.ndarray, "point input"], Float[np.ndarray, "point output"]]:
    """The rows of X and Y for at most `most` points whose targets were mostly measured."""
    inputs, targets, measured = example
    usable = np.argwhere(measured.mean((0, 1)) > 0.5)
    y, x = usable[rng.permutation(len(usable))[:most]].T
    i, j = np.indices((3, 3)).reshape(2, -1)
    planes = zip(_planes(inputs[None], _stencils(inputs.shape[2:])), _SPACINGS, strict=False)
    read = [plane[0, y[:, None] + step * i, x[:, None] + step * j] for plane, step in planes]
    change = targets[..., y, x] - inputs[:, -1:, y, x]
    return (
        einops.rearrange(np.concatenate(read, axis=1), "point tap i -> point (tap i)"),
        einops.rearrange(change, "field time point -> point (field time)"),
    )
