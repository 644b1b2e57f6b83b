"""Forecasts of a sample of windows beside their targets, in NumPy, one block after another."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from simreal_jax.data.dataset import Dataset
from simreal_jax.data.pipeline import Batch, data_mesh, ordered_batches
from simreal_jax.data.recording import Frames
from simreal_jax.data.splits import Windows
from simreal_jax.evaluation.metrics import on_host
from simreal_jax.models.members import Gains, Members, with_spread
from simreal_jax.models.model import Predict
from simreal_jax.models.rollouts import blocks_ahead
from simreal_jax.waiting import progress

_VALUES_IN_MEMORY = 2**24
_FEWEST_WINDOWS = 16  # however large they are


class Trial(NamedTuple):
    """One block of one rollout. `inputs` are the measured frames that the rollout began with."""

    inputs: Frames
    forecast: Frames  # with each field's spread, if there are members
    target: Frames


@dataclass(frozen=True)
class Trials:
    """Tries a forecast on windows of one domain. Every host gets all the results."""

    dataset: Dataset
    domain: str
    forecast: Predict
    given: Sequence[str]  # the fields of the input
    size: int  # of a batch
    members: Members | None = None  # without their gains

    def with_gains(self, gains: Mapping[str, Gains]) -> Members | None:
        """The members of this forecast, if it has any."""
        return dataclasses.replace(self.members, gains=gains) if self.members and gains else None

    def asked(self, batch: Batch) -> Batch:
        """The batch with only the given fields in its input."""
        return batch.replace(inputs={name: batch.inputs[name] for name in self.given})

    def batches(self, windows: Windows, most: int) -> Iterator[Batch]:
        """At most `most` evenly spread windows, as they are `asked`."""
        some = windows.thinned(most)
        return map(
            self.asked, ordered_batches(self.dataset, self.domain, some, self.size, data_mesh())
        )

    def blocks(
        self,
        windows: Windows,
        most: int,
        only: Mapping[str, np.ndarray] | None = None,
        members: Members | None = None,
    ) -> Iterator[list[Trial]]:
        """Yields the trials of each further block, on at most `most` evenly spread windows.

        A target is NaN past the end of its trajectory, or outside `only` these frames of it. A
        rollout ends when no frame of its next block is left.
        """
        size = windows.frames * len(self.given) * math.prod(self.dataset.grid(self.domain))
        windows = windows.thinned(min(most, max(_FEWEST_WINDOWS, _VALUES_IN_MEMORY // size)))
        batches = [batch.replace(targets={}) for batch in self.batches(windows, most)]
        inputs = on_host([batch.inputs for batch in batches])
        ahead = [
            with_spread(members.best, members, batch)
            if members
            else blocks_ahead(self.forecast, batch)
            for batch in batches
        ]
        going = {divmod(i, self.size): windows[i] for i in range(len(windows))}  # by batch and row
        for lead in itertools.count(windows.framing.lead, windows.frames):
            targets = {
                place: target
                for place, (name, start) in going.items()
                if (target := self._target(name, start + lead + np.arange(windows.frames), only))
            }
            going = {place: going[place] for place in targets}
            left = progress(sorted({b for b, _ in going}), doing="Forecasting", unit="batch")
            forecasts = {b: on_host(next(ahead[b])) for b in left}
            yield [
                Trial(_row(inputs[b], row), _row(forecasts[b], row), target)
                for (b, row), target in targets.items()
            ]

    def _target(
        self, name: str, numbers: Int[np.ndarray, " time"], only: Mapping[str, np.ndarray] | None
    ) -> Frames:
        store = self.dataset.store
        last = store.info(self.domain, name).frames - 1
        wanted = np.isin(numbers, only[name]) if only else numbers <= last
        if not wanted.any():
            return {}
        numbers = np.minimum(numbers, last)
        read = store.read(self.domain, name, int(numbers[0]), int(numbers[-1]) + 1)
        return {
            field: np.where(wanted[:, None, None], x[numbers - numbers[0]], np.nan)
            for field, x in read.items()
        }


def _row(batch: Mapping[str, np.ndarray], row: int) -> Frames:
    return {name: x[row] for name, x in batch.items()}
