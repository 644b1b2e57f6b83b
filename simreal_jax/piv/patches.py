"""Removing noise with a local POD that is learned from the recording itself.

A patch is a small box of points and frames, with all components. Most POD modes of the patches hold
only noise, which shows how large the noise is. The others hold what the flow does: it is smooth, it
is carried along, and it has little divergence. For Gaussian patches with that covariance, kriging
gives the best values in the gaps, and a Wiener filter gives the best values everywhere.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, linalg, ndimage, sparse
from scipy.linalg import blas, lapack

from simreal_jax.data.outliers import Marks
from simreal_jax.piv.regions import Fluid, Velocity
from simreal_jax.threads import in_parallel

Matrix = Float[np.ndarray, "value value"]  # a patch's values are ordered by time, point, component
Squares = Int[np.ndarray, "patch point"]  # the flat indexes of each patch's points in a frame
Values = Float[np.ndarray, "patch value"]

_DEPTH = 6  # frames
_SIDES = (8, 6, 5, 4, 3)  # the largest that the data allows is used
_SAMPLES, _SAMPLES_PER_VALUE = 12_000, 3
_COVERED = 0.9  # the points that patches must reach, relative to the smallest patches
_LEAST_NOISE = 1e-12  # its variance, relative to the signal's; float32 resolves no less
_WEAKEST = 0.02  # the least variance of a mode, relative to the noise
_TRUST = 0.003  # the weight of a gap's first guess, relative to a measured vector
_MOST_MISSING = 0.6  # an emptier patch keeps the first guess
_QUIETEST = 0.02  # the smallest energy of a patch, relative to the average
_AT_ONCE = 512  # patches; fewer make the matrix products slow, and more leave the cache
# SciPy's LAPACK keeps Python's lock, so two threads that krige would only interrupt each other.
_ONE_AT_A_TIME = threading.Lock()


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
    count = _SAMPLES // len(stretches)
    samples = np.concatenate(
        [_fullest(*each, fits, depth, count) for each in zip(stretches, gaps, strict=True)]
    )
    pieces = np.array_split(samples, 1 + len(samples) // 3000)
    covariance = np.sum(in_parallel(_products, pieces), 0) / len(samples)
    # A finite sample spreads the variances of pure noise by this factor (Marchenko and Pastur).
    edge = (1 + np.sqrt(len(covariance) * (1 / len(samples) + 1 / available))) ** 2
    noise = _noise(covariance, edge, side, depth)
    in_every_frame = np.kron(np.eye(depth), noise)
    variances, modes = linalg.eigh(covariance, in_every_frame)
    signal = np.maximum(variances - edge, 0)
    precision = _products((modes / np.sqrt(np.clip(variances * edge, _WEAKEST, signal + 1))).T)
    kept = signal > 0
    return Patches(
        depth=depth,
        side=side,
        squares=_squares(_covering(fits, side), side),
        noise=np.sqrt(np.diag(noise).reshape(-1, components).mean(0)),
        analysis=modes[:, kept].astype(np.float32),
        synthesis=(modes[:, kept].T @ in_every_frame).astype(np.float32),
        signal=signal[kept].astype(np.float32),
        precision=precision.astype(np.float32),
    )


def denoised(filled: Velocity, gaps: Marks, patches: Patches) -> Velocity:
    """The weighted mean of the overlapping patches' estimates. `filled` is the first guess.

    Points that no patch reaches, and blocks shorter than a patch, stay as they are.
    """
    components, frames = filled.shape[:2]
    depth, size = patches.depth, gaps[0].size
    if frames < depth:
        return filled
    values, missing = np.stack(list(filled), -1).reshape(-1, components), gaps.ravel()
    in_time, along = (np.hanning(n + 2)[1:-1].astype(np.float32) for n in (depth, patches.side))
    window = np.outer(in_time, np.outer(along, along)).ravel()

    def sums(starts: Int[np.ndarray, " start"], squares: Squares) -> Float[np.ndarray, "sum point"]:
        """The weighted changes of each component and the weights, from the first start onwards."""
        times = starts[:, None, None] - starts[0] + np.arange(depth)
        boxes = (size * times[..., None] + squares[:, None]).reshape(-1, len(window))
        now = slice(size * starts[0], size * (starts[-1] + depth))
        x, lost = values[now].take(boxes, 0).reshape(len(boxes), -1), missing[now].take(boxes)
        change = _wiener(_kriged(x, lost, patches), patches) - x
        weights = np.outer((1.01 - lost.mean(1, np.float32)) ** 2, window).ravel()
        gather = sparse.csc_array(
            (weights, boxes.ravel(), np.arange(boxes.size + 1)), (now.stop - now.start, boxes.size)
        )
        parts = [*change.reshape(-1, components).T, np.ones_like(weights)]
        return np.stack([gather @ part for part in parts])

    every, count = np.array(_starts(frames - depth + 1, depth)), len(patches.squares)
    groups = np.array_split(every, min(len(every), 1 + len(every) * count // _AT_ONCE))
    rows = np.array_split(patches.squares, 1 + count // (4 * _AT_ONCE))
    total = np.zeros((components + 1, gaps.size), np.float32)
    found = in_parallel(lambda starts: np.sum([sums(starts, row) for row in rows], 0), groups)
    for starts, part in zip(groups, found, strict=True):
        total[:, size * starts[0] : size * (starts[-1] + depth)] += part
    return filled + (total[:-1] / (total[-1] + 1e-20)).reshape(filled.shape)


def _kriged(x: Values, lost: Bool[np.ndarray, "patch vector"], patches: Patches) -> Values:
    """Replaces each patch's lost vectors by the most probable ones, given its other vectors."""
    counts, components = np.count_nonzero(lost, 1), len(patches.noise)
    chosen = np.flatnonzero((counts > 0) & (counts <= _MOST_MISSING * lost.shape[1]))
    patch, vectors = np.divmod(np.flatnonzero(lost[chosen]), lost.shape[1])
    values = components * vectors[:, None] + np.arange(components)
    steps, ends = np.zeros(values.shape, np.float32), np.cumsum(counts[chosen]).tolist()
    with _ONE_AT_A_TIME:
        for own, start, end in zip(chosen.tolist(), [0, *ends], ends, strict=False):
            rows = patches.precision.take(values[start:end].ravel(), 0)
            steps[start:end] = _step(rows, vectors[start:end], x[own]).reshape(-1, components)
    x = x.copy()
    x[chosen[patch, None], values] -= steps
    return x


def _step(
    rows: Float[np.ndarray, "lost value"],
    vectors: Int[np.ndarray, " vector"],
    x: Float[np.ndarray, " value"],
) -> Float[np.ndarray, " lost"]:
    """How far one patch's lost values are too high, from their rows of the precision."""
    n = len(rows)
    among = rows.reshape(n, -1, n // len(vectors)).take(vectors, 1, mode="wrap").ravel()
    among[:: n + 1] *= 1 + _TRUST
    factor, failed = lapack.spotrf(among.reshape(n, n).T, lower=1, clean=0, overwrite_a=1)
    if failed:
        return np.zeros(n)
    # These two substitutions are quicker than LAPACK's own solver.
    return blas.strsv(factor, blas.strsv(factor, rows.dot(x), lower=1), lower=1, trans=1)


def _wiener(x: Values, patches: Patches) -> Values:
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
    by_axis = covariance.reshape(2 * (depth, side**2, components))
    own = (by_axis[:, :, c, :, :, c].reshape(side**2 * depth, -1) for c in range(components))
    weak, median = np.percentile([np.linalg.eigvalsh(each) for each in own], [15, 50], 1)
    white = np.maximum(np.minimum(median, weak * edge), _LEAST_NOISE * max(np.trace(covariance), 1))
    floor = np.diag(np.tile(white, side**2))
    if depth < _DEPTH - 1 or side < 5:
        return floor
    cosines = fft.dct(np.eye(depth), axis=0, norm="ortho")[-2:]
    fast = np.einsum("ms,spatqb,mt->mpaqb", cosines, by_axis, cosines, optimize=True)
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
    filled: Velocity, gaps: Marks, corners: Bool[np.ndarray, "row column"], depth: int, count: int
) -> Values:
    """Of twice `count` patches at random places, the half with the fewest gaps."""
    components, side = len(filled), gaps.shape[1] - len(corners) + 1
    rows, columns = np.nonzero(corners)
    drawn = np.random.default_rng(0).permutation((len(gaps) - depth + 1) * len(rows))[: 2 * count]
    start, corner = np.divmod(drawn, len(rows))
    places = np.stack([start, rows[corner], columns[corner]])
    lost = sliding_window_view(gaps, (depth, side, side))[*places].reshape(len(drawn), -1)
    t, y, x = places[:, np.argsort(lost.sum(1, np.int16), stable=True)[:count]]
    values = np.stack(list(filled), -1).reshape(*gaps.shape[:2], -1)
    boxes = sliding_window_view(values, (depth, side, side * components))
    return boxes[t, y, x * components].reshape(len(t), -1)


def _products(x: Values) -> Matrix:
    """xᵀx in double precision, since the noise may be far weaker than the flow."""
    x = x.astype(float)
    return x.T @ x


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
