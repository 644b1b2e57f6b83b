"""Making invalid, point by point, the values of a recording that were never measured."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from simreal_jax.data import outliers
from simreal_jax.data.recording import Frames


@dataclass(frozen=True)
class Screen:
    """Which values are not measurements. An empty screen is false, and changes nothing."""

    markers: Mapping[str, tuple[float, ...]] = dataclasses.field(default_factory=dict)
    zeros: bool = False  # whether a velocity of exactly zero is a mask
    limits: Mapping[str, tuple[float, float]] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, samples: Sequence[Frames], is_measured: bool = True) -> "Screen":
        """Finds them in some stretches of frames. In a simulation, zeros and peaks are real."""
        names = samples[0].keys()
        found = {n: {m for each in samples for m in outliers.markers(each[n])} for n in names}
        screen = cls({name: tuple(sorted(each)) for name, each in found.items() if each})
        if not is_measured:
            return screen
        patch = np.ones((1, 2, 2), bool)
        zeros = any(ndimage.binary_erosion(outliers.at_rest(x), patch).any() for x in samples)
        return dataclasses.replace(screen, zeros=zeros)

    def __bool__(self) -> bool:
        return bool(self.markers or self.zeros or self.limits)

    def __call__(self, frames: Frames) -> Frames:
        """The frames with NaN for those values. It needs all components of the velocity."""
        if not self:
            return frames
        wrong = {name: np.isin(x, self.markers.get(name, ())) for name, x in frames.items()}
        for name in self.limits.keys() & frames.keys():
            low, high = self.limits[name]
            wrong[name] |= (frames[name] < low) | (frames[name] > high)
        if velocities := [name for name in frames if name in outliers.VELOCITIES]:
            vector = np.any([wrong[name] for name in velocities], 0)
            wrong |= dict.fromkeys(velocities, vector | (self.zeros & outliers.at_rest(frames)))
        return {name: np.where(wrong[name], np.float32("nan"), x) for name, x in frames.items()}

    def __str__(self) -> str:
        """Such as "u = -9999, vectors of exactly zero"."""
        parts = [f"{name} = {value:g}" for name, each in self.markers.items() for value in each]
        parts += ["vectors of exactly zero"] * self.zeros
        parts += [f"{name} outside {a:.3g} to {b:.3g}" for name, (a, b) in self.limits.items()]
        return ", ".join(parts)
