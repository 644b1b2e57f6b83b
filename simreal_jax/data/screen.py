"""Making invalid, point by point, the values of a recording that were never measured."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from simreal_jax.data import outliers
from simreal_jax.data.masks import markers, mask_values
from simreal_jax.data.recording import Frames, Recording

_BLOCK_POINTS = 2**19


@dataclass(frozen=True)
class Screen:
    """Which values are not measurements. An empty screen is false, and changes nothing."""

    markers: Mapping[str, tuple[float, ...]] = dataclasses.field(default_factory=dict)
    zeros: bool = False  # whether a velocity of exactly zero is a mask
    limits: Mapping[str, tuple[float, float]] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, samples: Sequence[Frames], is_measured: bool = True) -> "Screen":
        """Finds them in some stretches of frames. In a simulation, zeros and peaks are real."""
        screen = cls()
        for frames in samples:
            screen = screen.with_masks_of(frames, is_measured)
        if not is_measured:
            return screen
        left = [screen(frames) for frames in samples]
        found = {name: outliers.limits([each[name] for each in left]) for name in samples[0]}
        return dataclasses.replace(screen, limits={n: pair for n, pair in found.items() if pair})

    def with_masks_of(self, frames: Frames, zeros: bool = True) -> "Screen":
        """This screen, with the markers of these frames, and perhaps with their mask of zeros."""
        frames = self(frames)
        found = {name: {*self.markers.get(name, ()), *markers(x)} for name, x in frames.items()}
        screen = dataclasses.replace(self, markers=_sorted(found))
        constants = mask_values(screen(frames))
        for name in found.keys() & outliers.VELOCITIES:
            found[name] |= constants - {0}
        zeros = self.zeros or (zeros and 0 in constants)
        return dataclasses.replace(self, markers=_sorted(found), zeros=zeros)

    def __bool__(self) -> bool:
        return bool(self.markers or self.zeros or self.limits)

    def __call__(self, frames: Frames) -> Frames:
        """The frames with NaN for those values. It needs all components of the velocity."""
        if not self:
            return frames
        wrong = {
            name: np.isin(x, np.array(self.markers.get(name, ()), x.dtype))
            for name, x in frames.items()
        }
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
        if self.zeros:
            parts.append("vectors of exactly zero")
        parts += [f"{name} outside {a:.3g} to {b:.3g}" for name, (a, b) in self.limits.items()]
        return ", ".join(parts)


def without_masks(recording: Recording, zeros: bool) -> Recording:
    """The recording with NaN for its markers, and perhaps for patches of zeros, in one pass."""
    screen, count = Screen(), max(4, _BLOCK_POINTS // math.prod(recording.shape[1:]))

    def frames() -> Iterator[Frames]:
        nonlocal screen
        source = iter(recording.frames)
        while block := list(itertools.islice(source, count)):
            fields = {name: np.stack([frame[name] for frame in block]) for name in recording.fields}
            screen = screen.with_masks_of(fields, zeros)
            for planes in zip(*screen(fields).values(), strict=True):
                yield dict(zip(fields, planes, strict=True))

    def summary() -> list[str]:
        lines = recording.summary()
        return [*lines, f"also invalid, as masks: {screen}"] if screen else lines

    return dataclasses.replace(recording, frames=frames(), summary=summary)


def _sorted(markers: Mapping[str, set[float]]) -> dict[str, tuple[float, ...]]:
    return {name: tuple(sorted(values)) for name, values in markers.items() if values}
