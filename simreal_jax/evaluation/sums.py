"""Sums over any number of frames, in a fixed amount of memory. NaN counts in none of them."""

import itertools
import math

import numpy as np
from jaxtyping import Float
from scipy import fft, signal

from simreal_jax.data.record import Block

Maps = Float[np.ndarray, "field y x"]

_MOST_PROBES, _LONGEST_SEGMENT = 2048, 1024
_SAMPLE_VALUES, _SAMPLE_FRAMES = 2**23, (16, 256)
_SLOW_WAVES = 16


def divided(total: np.ndarray, count: np.ndarray | float) -> np.ndarray:
    """The quotient, which is NaN without a warning where the count is zero."""
    return total / np.where(count, count, np.nan)


class Periodogram:
    """The mean power spectrum of many series, each with a Hann window.

    A gap lowers the sum of the products at each lag. We divide by the pairs that are there, so
    gaps are left out. Without any, this is `scipy.signal.periodogram`.
    """

    def __init__(self, size: int) -> None:
        self.size, self._taper = size, signal.get_window("hann", size).astype(np.float32)
        self._powers = np.zeros((2, size + 1))

    def add(self, series: Float[np.ndarray, "field *series point"]) -> None:
        """The spectra of the fields are summed."""
        valid = np.isfinite(series)
        self._powers[0] += self._power(np.where(valid, series, 0))
        if valid.all():
            self._powers[1] += series[0].size / self.size * self._power(np.ones(self.size, "f4"))
        else:
            self._powers[1] += self._power(valid) / len(series)

    def density(self, step: float, padding: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """The frequencies, and the one-sided density at each."""
        products, pairs = fft.irfft(self._powers)[:, : self.size]
        ideal = fft.irfft(self._power(np.ones(self.size)))[: self.size]
        by_lag = np.where(pairs > 1e-6 * pairs[0], divided(products, pairs), 0) * ideal / ideal[0]
        size = self.size * padding
        found = 2 * step * (2 * fft.rfft(by_lag, size).real - by_lag[0])
        found[[0] if size % 2 else [0, -1]] /= 2
        return fft.rfftfreq(size, step), found.clip(0)

    def _power(self, series: np.ndarray) -> np.ndarray:
        waves = fft.rfft((series * self._taper).reshape(-1, self.size), 2 * self.size)
        return (waves.real**2 + waves.imag**2).sum(0, float)


class Series:
    """The spectrum in time and the changes with the lag, at a grid of probes.

    As in Welch's method, the frames are cut into segments that overlap by half.
    """

    def __init__(self, shortest: int, grid: tuple[int, ...]) -> None:
        halves = math.ceil(2 * shortest / _LONGEST_SEGMENT)
        self.length = shortest if halves <= 2 else 2 * (shortest // halves)
        self.step = math.ceil(math.sqrt(math.prod(grid) / _MOST_PROBES))
        self.spectrum, self._held = Periodogram(self.length), list[np.ndarray]()
        self._sums: np.ndarray | int = 0

    def add(self, block: Block, is_first: bool) -> None:
        """`is_first` says whether a new stretch begins."""
        self._held = [] if is_first else self._held
        self._held += [*block[..., :: self.step, :: self.step].swapaxes(0, 1).copy()]
        while len(self._held) >= self.length:
            self._add(np.stack(self._held[: self.length], -1))
            del self._held[: (self.length + 1) // 2]

    def changes(self) -> Float[np.ndarray, "2 field y x lag"]:
        """The sum of the squared changes over each lag, and the number of them."""
        return np.asarray(self._sums)

    def _add(self, segment: Float[np.ndarray, "field y x time"]) -> None:
        valid = np.isfinite(segment)
        segment = segment - divided(np.nansum(segment, -1), valid.sum(-1))[..., None].astype("f4")
        self.spectrum.add(segment)
        found = np.zeros((2, *segment.shape[:-1], max(1, self.length // 2)))
        for row in range(segment.shape[1]):  # one at a time, to save memory
            x = np.nan_to_num(segment[:, row]).astype(float)
            a, squares, mask = (fft.rfft(q, 2 * self.length) for q in (x, x**2, valid[:, row]))
            both = [2 * (squares.conj() * mask).real - 2 * abs(a) ** 2, abs(mask) ** 2]
            found[:, :, row] = fft.irfft(both)[..., : found.shape[-1]]
        self._sums = self._sums + found


class Stresses:
    """The products of fluctuations, and their slowest waves, which show the error of the mean."""

    def __init__(self, frames: int, fields: int, grid: tuple[int, ...]) -> None:
        self.pairs = [*itertools.combinations_with_replacement(range(fields), 2)]
        self._products = np.zeros((3, len(self.pairs), *grid))
        self._frames, self._done = frames, 0
        self.slow = np.zeros((min(_SLOW_WAVES, frames - 1), fields, *grid), np.float32)

    def add(self, block: Block) -> None:
        """Takes the next fluctuations."""
        valid, x = np.isfinite(block), np.nan_to_num(block)
        times = (self._done + 0.5 + np.arange(block.shape[1])) / self._frames
        for i, (a, b) in enumerate(self.pairs):
            products, count = x[a] * x[b], (valid[a] & valid[b]).sum(0)
            tapered = np.tensordot(2 * np.sin(np.pi * times, dtype="f4") ** 2, products, 1)
            self._products[:, i] += products.sum(0, float), tapered, count
        waves = np.cos(np.pi * np.outer(1 + np.arange(len(self.slow)), times), dtype=np.float32)
        self.slow += np.tensordot(waves, x, (1, 1))
        self._done += block.shape[1]

    def means(self) -> Float[np.ndarray, "2 pair y x"]:
        """The mean of each of the `pairs`, and the same with a Hann window over the record."""
        return divided(self._products[:2], self._products[2])


class Modes:
    """The leading POD modes, by Nyström's method on a random sample of the frames.

    They are exact if the sample holds all frames. A gap counts as no fluctuation, and each point is
    divided by the share of its frames that are valid.
    """

    def __init__(self, frames: int, values: int) -> None:
        count = min(frames, int(np.clip(_SAMPLE_VALUES // values, *_SAMPLE_FRAMES)))
        self._chosen = np.sort(np.random.default_rng(0).choice(frames, count, replace=False))
        self._sample, self._done, self._energy = np.zeros((count, values), np.float32), 0, 0.0

    def keep(self, block: Block) -> None:
        """Takes the next frames of the first pass."""
        first, last = np.searchsorted(self._chosen, [self._done, self._done + block.shape[1]])
        self._sample[first:last] = _rows(block)[self._chosen[first:last] - self._done]
        self._done += block.shape[1]

    def begin(self, mean: Maps, valid: Maps) -> None:
        """Ends the first pass."""
        self._weights = np.nan_to_num(divided(np.isfinite(mean), valid)).ravel().astype(np.float32)
        x = np.nan_to_num(self._sample - mean.ravel().astype(np.float32), copy=False)
        energies, mixtures = np.linalg.eigh((x @ x.T).astype(float))
        kept = energies > 1e-6 * energies.max()
        self._sample = (mixtures[:, kept] / np.sqrt(energies[kept])).T.astype(np.float32) @ x
        self._image = np.zeros_like(self._sample)

    def add(self, block: Block) -> None:
        """Takes the next fluctuations of the second pass."""
        x = np.nan_to_num(_rows(block), copy=False) * self._weights
        self._image += (x @ self._sample.T).T @ x
        self._energy += np.nansum(divided((x**2).sum(0, float), self._weights))

    def leading(self, most: int) -> tuple[Float[np.ndarray, "mode value"], np.ndarray]:
        """The modes with a norm of 1, and each one's share of the energy."""
        if not len(self._sample):
            return self._sample, np.zeros(0)
        sizes, turn = np.linalg.eigh((self._image @ self._sample.T).astype(float))
        kept = sizes > 1e-6 * sizes.max()
        roots = (turn[:, kept] / np.sqrt(sizes[kept])).T.astype(np.float32) @ self._image
        energies, turn = (x[..., ::-1][..., :most] for x in np.linalg.eigh(roots @ roots.T))
        modes = (turn / np.sqrt(energies)).T @ roots
        largest = np.take_along_axis(modes, abs(modes).argmax(1)[:, None], 1)
        return modes * np.sign(largest), energies / self._energy


def _rows(block: Block) -> Float[np.ndarray, "time value"]:
    return block.swapaxes(0, 1).reshape(block.shape[1], -1).copy()
