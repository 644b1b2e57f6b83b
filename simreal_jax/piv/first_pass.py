"""The first pass over a recording, which finds its masks and bodies and keeps a sample."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from simreal_jax.data.recording import Frames, Recording, Stream
from simreal_jax.data.screen import Screen
from simreal_jax.errors import UserError, listing
from simreal_jax.piv.cleaning import Sample
from simreal_jax.piv.regions import Velocity, fluid_points

_SAMPLE_POINTS, _SCREENED_POINTS = 2**21, 2**19
_STRETCHES, _SHORTEST_STRETCH = 4, 12  # of the sample


class FirstPass(NamedTuple):
    """What one reading of all frames shows."""

    screen: Screen
    sample: Sample  # its fullest stretch comes first
    raw: Velocity  # that stretch, still with its wrong vectors
    example: int  # the number of a typical frame


def first_pass(recording: Recording) -> FirstPass:
    """Reads a recording whose fields are the components of the velocity."""
    (frames, *grid), names = recording.shape, recording.fields
    wanted = max(_SAMPLE_POINTS // math.prod(grid), _SHORTEST_STRETCH)
    number = 1 if frames <= wanted else min(_STRETCHES, wanted // _SHORTEST_STRETCH)
    # The recording is cut into equal parts, and a stretch is taken from the middle of each.
    length, part = min(frames, wanted) // number, frames // number
    stretches = np.full((number, len(names), length, *grid), np.nan, np.float32)
    counts = np.zeros(grid, int)  # of the frames in which each point is valid
    shares = np.zeros(frames)  # of the valid points in each frame
    screen = Screen()
    each, times = vectors(recording), itertools.count()
    while block := list(itertools.islice(each, max(4, _SCREENED_POINTS // math.prod(grid)))):
        fields = dict(zip(names, np.stack(block, 1), strict=True))
        screen = screen.with_masks_of(fields)
        for frame, t in zip(np.stack([*screen(fields).values()], 1), times, strict=False):
            valid = np.isfinite(frame).all(0)
            counts += valid
            shares[t] = valid.mean()
            stretch, place = divmod(t - (part - length) // 2, part)
            if 0 <= stretch < number and place < length:
                stretches[stretch, :, place] = np.where(valid, frame, np.nan)
    fluid = fluid_points(counts, frames)
    kept = [each for each in stretches if np.isfinite(each[0][:, fluid]).any()]
    if not kept:
        raise UserError(
            f"The input has too few vectors in which {listing(names)} are all valid. "
            "Check `invalid`, or leave out an empty component with `fields`."
        )
    kept.sort(key=lambda each: np.isnan(each).sum())
    typical = np.flatnonzero(shares >= np.median(shares[shares > 0]))
    example = int(typical[np.abs(typical - frames // 2).argmin()])
    return FirstPass(screen, Sample.of(kept, counts, frames), kept[0], example)


def vectors(recording: Recording) -> Iterator[np.ndarray]:
    """Each frame as (component, y, x)."""
    return (
        np.array([frame[n] for n in recording.fields], np.float32) for frame in recording.frames
    )


def changed(recording: Recording, change: Callable[[Frames], Frames]) -> Recording:
    """The recording, with `change` applied to each frame whenever it is read."""
    frames = recording.frames
    assert isinstance(frames, Stream), "only a stream can be read twice"

    def between(start: int, stop: int) -> Iterator[Frames]:
        return (change(dict(frame)) for frame in frames.between(start, stop))

    return dataclasses.replace(recording, frames=Stream(frames.count, between))
