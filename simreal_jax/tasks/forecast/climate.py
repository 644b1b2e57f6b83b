"""The statistics of many frames, by which long rollouts are compared with the recordings."""

import itertools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Bool, Float

from simreal_jax.data.cache import fingerprint
from simreal_jax.data.dataset import Dataset
from simreal_jax.models.baselines.sampler import Sampler
from simreal_jax.models.members import band_shares, in_cosines, local_size

Plane = Float[np.ndarray, "y x"]

_WINDOWS = 128
_latest: dict[str, tuple[str, "Climate"]] = {}  # by domain, since a run asks several times


@dataclass
class Climate:
    """Sums over frames. Every statistic is of the fluctuations about those frames' own mean."""

    origins: Mapping[str, Plane]  # near each field's mean, so that the sums lose no digits
    fluid: Bool[np.ndarray, "y x"]  # the points that count
    count: int = 0
    sums: dict[tuple[str, ...], np.ndarray] = field(default_factory=dict)
    reach: dict[str, Plane] = field(default_factory=dict)  # only of a recording; see `Gains`

    def empty(self, names: Sequence[str]) -> "Climate":
        """One for other frames of these fields."""
        return Climate({name: self.origins[name] for name in names}, self.fluid)

    def add(self, fields: Mapping[str, Float[np.ndarray, "*frames y x"]]) -> None:
        """Adds frames without gaps."""
        found = {
            name: np.where(self.fluid, fields[name] - origin, 0).reshape(-1, *origin.shape)
            for name, origin in self.origins.items()
        }
        parts: dict[tuple[str, ...], np.ndarray] = {}
        for name, x in found.items():
            parts |= {(name,): x, (name, "", "cosines"): _cosine_power(x)}
            parts[name, "", "along x"] = _power_along_x(x)
        for a, b in itertools.combinations_with_replacement(sorted(found), 2):
            parts[a, b] = found[a] * found[b]
        for key, x in parts.items():
            self.sums[key] = self.sums.get(key, 0) + x.sum(0, float)
        self.count += len(x)

    def mean(self, name: str) -> Plane:
        """The time mean."""
        return self.origins[name] + self._mean(name)

    def stress(self, a: str, b: str) -> Plane:
        """The mean of a'b'."""
        return self._mean(*sorted((a, b))) - self._mean(a) * self._mean(b)

    def energy(self, names: Sequence[str]) -> float:
        """The summed variance of these fields, averaged over the view."""
        return max(0.0, float(sum(self.stress(name, name).mean() for name in names)))

    def bands(self, name: str) -> Float[np.ndarray, " band"]:
        """How a field's variance is divided among the bands of `Gains`."""
        power = self._mean(name, "", "cosines") - _cosine_power(self._mean(name))
        found = np.tensordot(band_shares(self.fluid.shape), power.clip(0))
        return found * self.energy([name]) / (found.sum() or 1)

    def spectrum(self, names: Sequence[str]) -> Float[np.ndarray, " k"]:
        """The summed power at each wavenumber along x, from zero to the grid's highest."""
        parts = (self._mean(n, "", "along x") - _power_along_x(self._mean(n)) for n in names)
        return np.sum([*parts], 0).clip(0)

    def _mean(self, *key: str) -> np.ndarray:
        return self.sums[key] / self.count


def recorded(dataset: Dataset, domain: str) -> Climate:
    """That of the cleaned training frames."""
    key = json.dumps(fingerprint(dataset, domain, ["train"]))
    if _latest.get(domain, [""])[0] != key:
        _latest[domain] = key, _of_sampler(Sampler(dataset, domain))
    return _latest[domain][1]


def _of_sampler(sampler: Sampler) -> Climate:
    windows = sampler.windows("train", _WINDOWS)
    mean, scale = sampler.arrays["mean"], sampler.arrays["scale"]
    fluid = np.any([each.measured.all(0).any(0) for each in sampler.examples(windows)], 0)
    found = Climate(dict(zip(sampler.fields, mean, strict=True)), fluid)
    for example in sampler.examples(windows):
        frames = mean[:, None] + scale[:, None, None, None] * example.targets
        found.add(dict(zip(sampler.fields, frames, strict=True)))
        sizes = local_size(fluid * (frames - mean[:, None]))[:, 0]
        for name, size in zip(sampler.fields, sizes, strict=True):
            found.reach[name] = np.maximum(found.reach.get(name, 0), size)
    return found


def _taper(size: int) -> Float[np.ndarray, " point"]:
    """A Hann window. Without it, the edges of a view would hide the energy of small eddies."""
    return np.hanning(size + 2)[1:-1].astype(np.float32)


def _cosine_power(x: Float[np.ndarray, "*frames y x"]) -> Float[np.ndarray, "*frames ky kx"]:
    return in_cosines(x * np.outer(*map(_taper, x.shape[-2:]))) ** 2


def _power_along_x(x: Float[np.ndarray, "*frames y x"]) -> Float[np.ndarray, "*frames k"]:
    return (abs(np.fft.rfft(x * _taper(x.shape[-1]))) ** 2).mean(-2)
