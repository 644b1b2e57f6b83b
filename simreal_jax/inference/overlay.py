"""Laying a simulation's maps over an experiment's, and finding where they match best.

The maps are the mean and the RMS fluctuation of each component. A correlation by FFT tries every
shift at each of many scales. The best few of these are then refined.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import fft, optimize

from simreal_jax.data.record import Axis

Maps = Float[np.ndarray, "*map y x"]

_COARSE, _FINE = 32, 64  # the most points along a side, in the search and in the refinement
_VIEWS = np.exp(np.arange(math.log(1 / 8), math.log(5), 0.05))  # the experiment's over the other's
_LEAST_COVERED, _FEWEST_LINES = 0.35, 6
_CANDIDATES = 4
_DISTINCT = 0.1  # the share of the view by which two placements must differ
_MARGIN = 0.3  # by which the best placement's score must beat that of any distinct one
_AGREEING = 0.85  # the share of the points that decides this; the flows may differ in the rest


class Placement(NamedTuple):
    """A point of the simulation lies at `origin` + `scale` × its own y and x."""

    scale: tuple[float, float]
    origin: tuple[float, float]

    @classmethod
    def of(cls, scale: float, y: float = 0, x: float = 0) -> "Placement":
        """One with the same scale along both axes."""
        return cls((float(scale), float(scale)), (float(y), float(x)))

    def __call__(self, axes: Sequence[Axis]) -> list[Axis]:
        return [o + s * axis for s, o, axis in zip(*self, axes, strict=True)]


def seen(maps: Maps, source: Sequence[Axis], target: Sequence[Axis], window: float) -> Maps:
    """The maps on the `target` axes, averaged over windows of that many target spacings.

    They are NaN outside the source, and beside its invalid points.
    """
    rows, columns = (_weights(a, b, window) for a, b in zip(source, target, strict=True))
    valid = np.isfinite(maps)
    inside = np.outer(rows.any(1), columns.any(1))
    found = rows @ np.where(valid, maps, 0) @ columns.T
    if not valid.all():
        missing = (abs(rows) @ ~valid @ abs(columns).T).astype(np.float32)
        inside = inside & (missing < 0.03)
        found = found / np.where(inside, rows @ valid @ columns.T, 1)
    return np.where(inside, found, np.nan)


def _weights(source: Axis, target: Axis, window: float) -> Float[np.ndarray, "target source"]:
    """Cubic interpolation (Keys, 1981), averaged over each window. The edges continue linearly."""
    if len(source) < 2:
        return np.ones((len(target), 1), np.float32)
    step, size = source[1] - source[0], len(source)
    width = window * abs(_step(target) / step)
    count = 2 * math.ceil(min(width, 8)) + 1
    places = (target - source[0]) / step
    near = (places[:, None] + width * ((np.arange(count) + 0.5) / count - 0.5)).clip(0, size - 1)
    cells = np.minimum(near.astype(int), size - 2)[..., None] + np.arange(-1, 3)
    d = abs(near[..., None] - cells)
    kernel = np.where(d < 1, (1.5 * d - 2.5) * d**2 + 1, ((2.5 - 0.5 * d) * d - 4) * d + 2)
    flat = (cells + 1 + (size + 2) * np.arange(len(target))[:, None, None]).ravel()
    sums = np.bincount(flat, kernel.ravel() / count, len(target) * (size + 2))
    wide = sums.astype(float).reshape(-1, size + 2)
    wide[:, [1, 2]] += wide[:, :1] * [2, -1]
    wide[:, [-2, -3]] += wide[:, -1:] * [2, -1]
    return (wide[:, 1:-1] * (abs(places - (size - 1) / 2) < size / 2 - 0.25)[:, None]).astype("f4")


def _step(axis: Axis) -> float:
    return float(axis[1] - axis[0]) if len(axis) > 1 else 1.0


@dataclass(frozen=True)
class Overlay:
    """The maps of both sides. Their velocities may have any scale."""

    exp: Maps
    exp_axes: Sequence[Axis]
    sim: Maps
    sim_axes: Sequence[Axis]
    errors: tuple[float, float] = 0, 0  # of each side's maps. A closer match than this is chance

    def score(self, placement: Placement, kept: float = 1) -> float:
        """It is 0 for unrelated patterns, and 1 if 37% of the variance is left where all overlaps.

        Absolute values take the place of squares, so that a local difference counts for little.
        Only the best share `kept` of the points counts.
        """
        if not (covered := self._covered(placement)):
            return 0.0
        ours = seen(self.sim, placement(self.sim_axes), self.exp_axes, 1)
        both = np.isfinite(ours + self.exp).all(0)
        if both.sum() < _FEWEST_LINES**2:
            return 0.0
        a, b = (x[:, both] - x[:, both].mean(1, keepdims=True) for x in (ours, self.exp))
        left = b - (slope := max(0, np.sum(a * b) / (np.sum(a * a) or 1))) * a
        left = abs(left - np.median(left, 1, keepdims=True)).mean(0)
        left = np.sort(left)[: round(kept * len(left))].mean()
        left = math.hypot(left, self.errors[0], slope * self.errors[1]) / (abs(b).mean() or np.nan)
        return float(np.nan_to_num(-2 * np.log(np.clip(left, 1e-3, 1)) * np.sqrt(covered)))

    def best(
        self, scale: float | None, origin: tuple[float, float] | None
    ) -> tuple[Placement, float]:
        """The best placement with any given scale or origin. Its score is 0 unless it is unique."""
        fine, starts = self._thinned(_FINE), list[Placement]()
        sizes = [math.prod(np.ptp(a) for a in axes) for axes in (self.exp_axes, self.sim_axes)]
        if not all(sizes):
            return Placement.of(1), 0.0
        scales = [scale] if scale else math.sqrt(sizes[0] / sizes[1]) / _VIEWS
        if origin:
            tried = [(fine.score(p), p) for p in (Placement.of(s, *origin) for s in scales)]
        else:
            coarse = self._thinned(_COARSE)
            tried = [each for s in scales for each in coarse._shifts(s)]
        for _, placement in sorted(tried, reverse=True):
            if len(starts) < _CANDIDATES and all(self._are_distinct(placement, p) for p in starts):
                starts.append(placement)
        if not starts:
            return Placement.of(1), 0.0
        free = np.array([not scale, not origin, not origin])
        (score, best), *others = sorted((fine._refined(p, free) for p in starts), reverse=True)
        rivals = [placement for _, placement in others if self._are_distinct(placement, best)]
        for change in np.concatenate([np.eye(3)[free], -np.eye(3)[free]]):
            rivals.append(self._moved(best, _DISTINCT * change, bool(origin)))
        own, *theirs = (fine.score(placement, _AGREEING) for placement in (best, *rivals))
        return best, score * (max(theirs, default=0) < own - _MARGIN)

    def distance(self, a: Placement, b: Placement) -> float:
        """How far apart they put the common view's corners, as a share of its sides."""
        ends = np.array(self._common(a))
        scales, origins = np.array([a, b]).swapaxes(0, 1)[..., None]
        others = origins[1] + scales[1] * (ends - origins[0]) / scales[0]
        return float((abs(others - ends) / np.ptp(ends, axis=1, keepdims=True).clip(1e-30)).max())

    def _are_distinct(self, a: Placement, b: Placement) -> bool:
        return self.distance(a, b) > _DISTINCT

    def _common(self, placement: Placement) -> list[tuple[float, float]]:
        pairs = zip(self.exp_axes, placement(self.sim_axes), strict=True)
        return [(max(a.min(), b.min()), min(a.max(), b.max())) for a, b in pairs]

    def _covered(self, placement: Placement) -> float:
        """The common part of the smaller view, or 0 if that is too small to tell anything."""
        sides = np.diff(self._common(placement))[:, 0].clip(0)
        views = self.exp_axes, placement(self.sim_axes)
        steps = np.abs([[_step(axis) for axis in axes] for axes in views]).max(0)
        share = sides.prod() / (min(math.prod(np.ptp(a) for a in axes) for axes in views) or np.inf)
        return float(
            share * (share >= _LEAST_COVERED) * (sides >= (_FEWEST_LINES - 1) * steps).all()
        )

    def _thinned(self, most: int) -> "Overlay":
        if (factor := max(map(len, self.exp_axes)) / most) <= 1:
            return self
        axes = [
            np.linspace(a[0], a[-1], max(min(len(a), 12), round(len(a) / factor)))
            for a in self.exp_axes
        ]
        return dataclasses.replace(self, exp=seen(self.exp, self.exp_axes, axes, 1), exp_axes=axes)

    def _shifts(self, scale: float) -> Iterator[tuple[float, Placement]]:
        """The two best shifts at this scale, by the squared correlation on the common points."""
        scaled, steps = Placement.of(scale)(self.sim_axes), [*map(_step, self.exp_axes)]
        axes = [np.arange(a[0], a[-1], step) for a, step in zip(scaled, steps, strict=True)]
        if min(map(len, axes)) < _FEWEST_LINES:
            return
        maps = [self.exp, seen(self.sim, scaled, axes, 1)[:, ::-1, ::-1]]
        masks = [np.isfinite(x).all(0) for x in maps]
        if not all(mask.any() for mask in masks):
            return
        a, b = (
            np.where(m, x - x[:, m].mean(1)[:, None, None], 0)
            for x, m in zip(maps, masks, strict=True)
        )
        shape = [fft.next_fast_len(n - 1, True) for n in np.add(a.shape[1:], b.shape[1:])]
        (one_a, square_a, *a), (one_b, square_b, *b) = (
            fft.rfft2(np.stack([m, (x**2).sum(0), *x], dtype=float), shape)
            for x, m in zip((a, b), masks, strict=True)
        )
        products = one_a * one_b, np.sum(np.multiply(a, b), 0), square_a * one_b, one_a * square_b
        count, both, ours, theirs = fft.irfft2(products, shape)
        sums_a, sums_b, count = (
            fft.irfft2(a * one_b, shape),
            fft.irfft2(b * one_a, shape),
            count.clip(1),
        )
        pairs = (both, sums_a, sums_b), (ours, sums_a, sums_a), (theirs, sums_b, sums_b)
        both, ours, theirs = (total - (p * q).sum(0) / count for total, p, q in pairs)
        covered = count / min(mask.sum() for mask in masks)
        explained = both.clip(0) ** 2 / np.maximum(
            ours * theirs, 1e-12 * (ours * theirs).max() + 1e-300
        )
        scores = (
            -np.log(1 - explained.clip(0, 0.99)) * np.sqrt(covered) * (covered >= _LEAST_COVERED)
        )
        for _ in range(2):
            place = np.unravel_index(scores.argmax(), shape)
            ends = zip(self.exp_axes, steps, place, axes, strict=True)
            placement = Placement.of(scale, *(e[0] + s * n - axis[-1] for e, s, n, axis in ends))
            if self._covered(placement):
                yield float(scores[place]), placement
            scores[*(slice(max(0, n - 3), n + 4) for n in place)] = 0

    def _moved(self, start: Placement, change: np.ndarray, keeps_origin: bool) -> Placement:
        """Scaled about the common view's middle, and shifted by shares of its sides."""
        ends, factor = np.array(self._common(start)), math.exp(change[0])
        middle = np.array(start.origin) if keeps_origin else ends.mean(1)
        origin = middle + factor * (start.origin - middle) + change[1:] * np.ptp(ends, axis=1)
        return Placement.of(factor * start.scale[0], *origin)

    def _refined(self, start: Placement, free: np.ndarray) -> tuple[float, Placement]:
        def moved(values: np.ndarray) -> Placement:
            return self._moved(start, values @ np.eye(3)[free], not free[1])

        exact = dataclasses.replace(self, errors=(0, 0))
        simplex = 0.03 * np.eye(free.sum() + 1, free.sum(), -1)
        options = {"initial_simplex": simplex, "xatol": 1e-3, "fatol": 1e-2, "maxfev": 120}
        found = optimize.minimize(
            lambda x: -exact.score(moved(x)), simplex[0], method="Nelder-Mead", options=options
        )
        return self.score(moved(found.x)), moved(found.x)
