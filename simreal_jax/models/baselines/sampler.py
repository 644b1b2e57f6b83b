"""The cleaned windows that the fitted baselines learn from."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from simreal_jax.data.cache import fingerprint
from simreal_jax.data.dataset import Dataset
from simreal_jax.data.mean_fields import mean_fields
from simreal_jax.models.gaps import Arrays, cleaned

_MOST_WINDOWS = {"train": 512, "val": 64}
_VALUES_IN_MEMORY = 2**25
_VALUES_IN_A_READ = 2**20
_WINDOWS_FOR_SCALE = 24
_WINDOWS_FOR_LIMIT = 128
_HEADROOM = 1.5  # how far a forecast may exceed the largest fluctuation in those windows


class Example(NamedTuple):
    """One window or a stack of them, as cleaned fluctuations in units of each field's scale."""

    inputs: Float[np.ndarray, "*window field time y x"]
    targets: Float[np.ndarray, "*window field time y x"]
    measured: Bool[np.ndarray, "*window field time y x"]  # the targets that are not interpolated


class Sampler:
    """Reads evenly spread windows of one domain, so that the store's size does not matter."""

    def __init__(self, dataset: Dataset, domain: str, fields: Sequence[str] | None = None) -> None:
        self._dataset, self._domain = dataset, domain
        self.fields = tuple(sorted(fields or dataset.fields[domain]))
        self.fingerprint = [self.fields, fingerprint(dataset, domain, [*_MOST_WINDOWS])]
        windows = dataset.windows[domain]
        self.frames, self.grid = windows["train"].frames, dataset.grid(domain)
        self.points = self.grid[0] * self.grid[1]
        means = mean_fields(dataset, domain)
        mean = np.stack([means[field] for field in self.fields])
        self._windows = {s: w.thinned(_MOST_WINDOWS[s]) for s, w in windows.items() if s != "test"}
        self._cleaned: dict[tuple[str, int], Example] = {}
        self._room = max(1, _VALUES_IN_MEMORY // (2 * len(self.fields) * self.frames * self.points))
        self.arrays = {"mean": mean, "scale": self._scale(mean)}
        self._discount_spikes()
        examples = self.examples(self.windows("train", _WINDOWS_FOR_LIMIT))
        peaks = np.max([np.abs(example.targets).max((1, 2, 3)) for example in examples], axis=0)
        self.arrays["limit"] = _HEADROOM * peaks

    def windows(self, split: str, most: int | None = None) -> list[tuple[str, int]]:
        """The trajectory and first frame of the sampled windows, or of `most` of them."""
        windows = self._windows[split].thinned(most or _MOST_WINDOWS[split])
        return sorted(windows[i] for i in range(len(windows)))

    def examples(self, windows: Sequence[tuple[str, int]]) -> Iterator[Example]:
        """The cleaned windows, one at a time. Some are kept, for the next method to use."""
        new = self._read([window for window in windows if window not in self._cleaned])
        for window, is_new in [(window, window not in self._cleaned) for window in windows]:
            example = self._example(next(new)) if is_new else self._cleaned[window]
            if len(self._cleaned) < self._room:
                self._cleaned[window] = example
            yield example

    def stacked(self, split: str, most: int) -> Example:
        """At most `most` windows together, and fewer if they would take much memory."""
        examples = self.examples(self.windows(split, min(most, 1 + self._room // 4)))
        return Example(*map(np.stack, zip(*examples, strict=True)))

    def fitted(self, **arrays: np.ndarray) -> Arrays:
        """A method's weights: these arrays, beside the mean, the scale and the limit."""
        return self.arrays | {name: np.asarray(x, np.float32) for name, x in arrays.items()}

    def _example(self, frames: Float[np.ndarray, "field time y x"]) -> Example:
        """Cleans the two halves separately, so that the input learns nothing from the target."""
        halves = np.stack([frames[:, : self.frames], frames[:, -self.frames :]])
        (inputs, targets), trusted = cleaned(self.arrays, halves)
        return Example(inputs, targets, trusted[1])

    def _scale(self, mean: Float[np.ndarray, "field y x"]) -> Float[np.ndarray, " field"]:
        """Each field's RMS fluctuation, or 1 for a field that does not fluctuate."""
        squares, count = np.zeros((2, len(mean)))
        for window in self._read(self.windows("train", _WINDOWS_FOR_SCALE)):
            squares += np.nansum(np.square(window - mean[:, None], dtype=float), (1, 2, 3))
            count += np.isfinite(window).sum((1, 2, 3))
        scale = np.sqrt(squares / np.maximum(count, 1))
        return np.where(scale > 0, scale, 1).astype(np.float32)

    def _discount_spikes(self) -> None:
        """If spikes hold much of the variance, takes the mean and the scale from cleaned windows.

        Each round lowers the scale, so that the next one finds smaller spikes.
        """
        windows = self.windows("train", min(_WINDOWS_FOR_SCALE, 1 + self._room // 4))
        for _ in range(5):
            mean, scale = self.arrays["mean"], self.arrays["scale"]
            raw = np.concatenate(list(self._read(windows)), axis=1)
            x = np.concatenate([half for e in self.examples(windows) for half in e[:2]], axis=1)
            before = np.nansum(np.square((raw - mean[:, None]).T / scale), (0, 1, 2))
            is_spoiled = np.square(x).sum((1, 2, 3)) < before / 2
            if not is_spoiled.any():
                return
            shift, spread = x.mean(1), np.sqrt(x.var(1).mean((1, 2)))
            self.arrays = {
                "mean": mean + (is_spoiled * scale)[:, None, None] * shift,
                "scale": scale * np.where(is_spoiled & (spread > 1e-5), spread, 1),
            }
            self._cleaned.clear()

    def _read(
        self, windows: Sequence[tuple[str, int]]
    ) -> Iterator[Float[np.ndarray, "field time y x"]]:
        """Sorted windows as they are stored. Those that are close together share one read."""
        span, held, first, frames = self._windows["train"].framing.span, "", 0, np.empty((0, 0))
        ahead = _VALUES_IN_A_READ // (len(self.fields) * self.points)
        for name, start in windows:
            if name != held or start + span > first + frames.shape[1]:
                last = max(t for n, t in windows if n == name and t <= start + ahead)
                read = self._dataset.store.read(self._domain, name, start, last + span)
                held, first, frames = name, start, np.stack([read[f] for f in self.fields])
            yield frames[:, start - first : start - first + span]
