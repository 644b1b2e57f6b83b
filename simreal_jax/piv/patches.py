"""Removing noise with a local POD that is learned from the recording itself.

A patch is a small box of points and frames, with all components. Most POD modes of the patches hold
only noise, which shows how large the noise is. The others hold what the flow does: it is smooth, it
is carried along, and it has little divergence. For Gaussian patches with that covariance, kriging
gives the best values in the gaps, and a Wiener filter gives the best values everywhere.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from einops import rearrange
from jaxtyping import Bool, Float, Int
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, linalg, ndimage, sparse

from simreal_jax.data.outliers import Marks
from simreal_jax.piv.regions import Fluid, Velocity

Matrix = Float[np.ndarray, "value value"]  # a patch's values are ordered by point, component, time
Squares = Int[np.ndarray, "patch point"]  # the flat indexes of each patch's points in a frame

_DEPTH = 6  # frames
_SIDES = (8, 6, 5, 4, 3)  # the largest that the data allows is used
_SAMPLES, _SAMPLES_PER_VALUE = 12_000, 3
_COVERED = 0.9  # the points that patches must reach, relative to the smallest patches
_LEAST_NOISE = 1e-12  # its variance, relative to the signal's; float32 resolves no less
_WEAKEST = 0.02  # the least variance of a mode, relative to the noise
_TRUST = 0.003  # the weight of a gap's first guess, relative to a measured vector
_MOST_MISSING = 0.6  # an emptier patch keeps the first guess
_QUIETEST = 0.02  # the smallest energy of a patch, relative to the average


@dataclass(frozen=True)
class Patches:
    """The POD of a recording's patches, scaled so that the noise in each mode has variance 1."""

    depth: int
    side: int
    squares: Squares
    noise: Float[np.ndarray, " component"]  # its standard deviation
    analysis: Float[np.ndarray, "value mode"]
    synthesis: Float[np.ndarray, "mode value"]
    signal: Float[np.ndarray, " mode"]  # its variance
    precision: Matrix  # the inverse of the measured values' covariance


def learn_patches(
    stretches: Sequence[Velocity], gaps: Sequence[Marks], fluid: Fluid, in_time: bool
) -> Patches | None:
    """Learns from frames whose gaps are already filled. It gives None if they are too small."""
    components, frames = stretches[0].shape[:2]
    depth = min(_DEPTH, (frames + 1) // 2) if in_time else 1
    reached = {n: ndimage.binary_opening(fluid, np.ones((n, n))).sum() for n in _SIDES}
    for side in (side for side in _SIDES if side <= min(fluid.shape)):
        fits = _counts(fluid, side) == side**2
        available = len(stretches) * (frames - depth + 1) * fits.sum()
        is_enough = available >= _SAMPLES_PER_VALUE * components * depth * side**2
        if is_enough and reached[side] >= _COVERED * max(reached.values()):
            break
    else:
        return None
    every = _squares(fits, side)
    count = _SAMPLES // len(stretches)
    samples = np.concatenate(
        [_fullest(*each, every, depth, count) for each in zip(stretches, gaps, strict=True)]
    )
    covariance = samples.T @ samples / len(samples)
    # A finite sample spreads the variances of pure noise by this factor (Marchenko and Pastur).
    edge = (1 + np.sqrt(len(covariance) * (1 / len(samples) + 1 / available))) ** 2
    noise = _noise(covariance, edge, side, depth)
    variances, modes = linalg.eigh(covariance, np.kron(noise, np.eye(depth)))
    signal = np.maximum(variances - edge, 0)
    precision = (modes / np.clip(variances * edge, _WEAKEST, signal + 1)) @ modes.T
    kept = signal > 0
    return Patches(
        depth=depth,
        side=side,
        squares=_squares(_covering(fits, side), side),
        noise=np.sqrt(np.diag(noise).reshape(-1, components).mean(0)),
        analysis=modes[:, kept].astype(np.float32),
        synthesis=np.linalg.inv(modes)[kept].astype(np.float32),
        signal=signal[kept].astype(np.float32),
        precision=precision.astype(np.float32),
    )


def denoised(filled: Velocity, gaps: Marks, patches: Patches) -> Velocity:
    """The weighted mean of the overlapping patches' estimates. `filled` is the first guess.

    Points that no patch reaches, and blocks shorter than a patch, stay as they are.
    """
    components, frames, height, _ = filled.shape
    depth, squares = patches.depth, patches.squares
    if frames < depth:
        return filled
    values = np.ascontiguousarray(rearrange(filled, "c t y x -> (y x) c t"))
    missing = np.ascontiguousarray(rearrange(gaps, "t y x -> (y x) 1 t"))
    change, total = np.zeros_like(values), np.full(missing.shape, 1e-20, np.float32)
    in_time, along = (np.hanning(n + 2)[1:-1].astype(np.float32) for n in (depth, patches.side))
    for start in _starts(frames - depth + 1, depth):
        now = np.s_[..., start : start + depth]
        x = np.ascontiguousarray(values[now])[squares].reshape(len(squares), -1)
        lost = missing[now].repeat(components, 1)[squares].reshape(x.shape)
        better = _wiener(_kriged(x, lost, patches), patches)
        weights = np.outer((1.01 - lost.mean(1, np.float32)) ** 2, np.outer(along, along))
        gather = sparse.csc_array(
            (weights.ravel(), squares.ravel(), np.arange(squares.size + 1)),
            (len(values), squares.size),
        )
        summed = gather @ (better - x).reshape(squares.size, -1)
        change[now] += summed.reshape(-1, components, depth) * in_time
        total[now] += gather.sum(1)[:, None, None] * in_time
    return filled + rearrange(change / total, "(y x) c t -> c t y x", y=height)


def _kriged(
    x: Float[np.ndarray, "patch value"], lost: Bool[np.ndarray, "patch value"], patches: Patches
) -> Float[np.ndarray, "patch value"]:
    """Replaces each patch's lost values by the most probable ones, given its other values."""
    share, x = lost.mean(1), x.copy()
    chosen = np.flatnonzero((share > 0) & (share <= _MOST_MISSING))
    pulls = x[chosen] @ patches.precision
    stiffer = patches.precision + np.diag(_TRUST * np.diag(patches.precision))
    for patch, pull in zip(chosen, pulls, strict=True):
        (where,) = lost[patch].nonzero()
        among = stiffer.take(where, 0).take(where, 1)
        _, step, failed = linalg.lapack.sposv(among.T, pull[where], overwrite_a=True)
        if not failed:
            x[patch, where] -= step
    return x


def _wiener(x: Float[np.ndarray, "patch value"], patches: Patches) -> np.ndarray:
    """Scales each mode by signal / (signal + noise), with less signal where the flow is quiet."""
    signal = patches.signal
    if not len(signal):
        return np.zeros_like(x)
    amplitudes, weights = x @ patches.analysis, signal / (signal + 1) / (signal + 1)
    energy = (amplitudes**2 - 1) @ weights / (signal @ weights)
    local = np.maximum(energy, _QUIETEST)[:, None] * signal
    return (amplitudes * (local / (local + 1))) @ patches.synthesis


def _noise(covariance: Matrix, edge: float, side: int, depth: int) -> Matrix:
    """The covariance of the noise within one frame of a patch.

    Overlapping interrogation windows give neighbours similar errors. Such noise is recognised if
    the two fastest modes in time are equally strong, and correlated over only a few points.
    Otherwise the noise is taken to be white, with the variance of the median POD mode, or less if
    the weak modes are too unequal to be only noise.
    """
    components = len(covariance) // (side**2 * depth)
    by_axis = covariance.reshape(2 * (side**2, components, depth))
    own = (by_axis[:, c, :, :, c].reshape(side**2 * depth, -1) for c in range(components))
    weak, median = np.percentile([np.linalg.eigvalsh(each) for each in own], [15, 50], 1)
    white = np.maximum(np.minimum(median, weak * edge), _LEAST_NOISE * max(np.trace(covariance), 1))
    floor = np.diag(np.tile(white, side**2))
    if depth < _DEPTH - 1 or side < 5:
        return floor
    cosines = fft.dct(np.eye(depth), axis=0, norm="ortho")[-2:]
    fast = np.einsum("ms,pasqbt,mt->mpaqb", cosines, by_axis, cosines, optimize=True)
    second, fastest = fast.reshape(2, *floor.shape)
    power = np.trace(fastest)
    near, far = (
        np.mean([np.diag(fastest, lag * step * components).mean() for step in (1, side)])
        for lag in (1, 4)
    )
    variance = power / len(fastest)
    is_noise = np.trace(second) < 1.2 * power and near > 0.15 * variance > abs(far)
    return fastest + 0.01 * floor if is_noise else floor


def _fullest(
    filled: Velocity, gaps: Marks, squares: Squares, depth: int, count: int
) -> Float[np.ndarray, "patch value"]:
    """Of twice `count` patches at random places, the half with the fewest gaps."""
    starts = len(gaps) - depth + 1
    drawn = np.random.default_rng(0).permutation(starts * len(squares))[: 2 * count]
    start, square = np.divmod(drawn, len(squares))
    times = (start[:, None] + np.arange(depth))[:, None]
    index = times * gaps[0].size + squares[square][..., None]
    best = index[np.argsort(gaps.ravel()[index].sum((1, 2)), stable=True)[:count]]
    patches = filled.reshape(len(filled), -1).take(best, 1)
    return rearrange(patches, "c patch point t -> patch (point c t)").astype(float)


def _starts(places: int, size: int) -> list[int]:
    """Where patches of this size start, so that they overlap by a third and reach both ends."""
    return sorted({*range(0, places, max(1, 2 * size // 3)), places - 1})


def _covering(fits: Bool[np.ndarray, "row column"], side: int) -> Bool[np.ndarray, "row column"]:
    """The corners of a lattice of patches, and of more patches for the points beside a body."""
    chosen = np.zeros_like(fits)
    chosen[np.ix_(*(_starts(places, side) for places in fits.shape))] = True
    chosen &= fits
    covered = _counts(np.pad(chosen, side - 1), side) > 0
    unseen = _counts(~covered, side) * fits
    for y, x in sorted(np.argwhere(unseen), key=lambda corner: -unseen[*corner]):
        if not covered[y : y + side, x : x + side].all():
            covered[y : y + side, x : x + side] = chosen[y, x] = True
    return chosen


def _counts(points: Bool[np.ndarray, "y x"], side: int) -> Int[np.ndarray, "row column"]:
    """How many of these points each square holds."""
    return sliding_window_view(points, (side, side)).sum((2, 3))


def _squares(corners: Bool[np.ndarray, "row column"], side: int) -> Squares:
    height, width = (size + side - 1 for size in corners.shape)
    numbers = np.arange(height * width, dtype=np.int32).reshape(height, width)
    return sliding_window_view(numbers, (side, side))[corners].reshape(-1, side**2)
