"""Forecasting any number of frames from an input that has been admitted."""

import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from simreal_jax.data.pipeline import Batch, Fields
from simreal_jax.data.units import power_of_velocity
from simreal_jax.inference.admission import Admitted
from simreal_jax.inference.bounds import Bounds, output_names
from simreal_jax.inference.likeness import slowed
from simreal_jax.inference.pressure import Inference
from simreal_jax.inference.spill import Piece
from simreal_jax.models.members import Members, member_seeds, with_spread
from simreal_jax.models.model import Predict
from simreal_jax.models.rollouts import blocks_ahead
from simreal_jax.waiting import progress

_MOST_TOGETHER, _POINTS_TOGETHER = 8, 2**14  # members in one batch


class Forecaster(NamedTuple):
    """The best forecast of some fields, and its members if the run has any."""

    best: Predict
    members: Members | None = None


class Request(NamedTuple):
    """What the user asks for. Without `members`, that is the best forecast."""

    frames: int
    fill: bool
    members: int | None = None
    seed: int = 0


@dataclass(frozen=True)
class Rollout:
    """One forecast, in which each block of frames is the input of the next."""

    request: Request
    direct: Forecaster
    inferring: Forecaster  # of the fields of `inference`, which only the simulation taught
    given: Admitted
    parameters: Mapping[str, float]
    inference: Inference | None
    bounds: Bounds | None

    @property
    def domain(self) -> str:
        """The domain that the input belongs to."""
        return self.given.reference.domain

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of the fields and their bounds."""
        members, frames = self.request.members, (self.request.frames, *self._unseen().shape)
        return {
            part: (members, *frames) if members and part == name else frames
            for part, name in self._field_of.items()
        }

    def pieces(self) -> Iterator[Piece]:
        """The fields and their bounds, at the input's own speed. What is withheld never comes."""
        count, length = self.request.frames, len(self.given.fields[min(self.given.fields)])
        starts, runs = range(0, count, length), [*self._runs()]
        with progress(doing="Forecasting", total=len(starts) * len(runs), unit="block") as bar:
            for rows, blocks in runs:
                for start, block in zip(starts, blocks, strict=False):
                    for part, x in block.items():
                        x = self._finished(part, np.asarray(x)[: len(rows), : count - start])
                        for row, frames in zip(rows, x, strict=True):
                            yield Piece(part, (*row, start), frames)
                    bar.update()

    def _runs(self) -> Iterator[tuple[list[tuple[int, ...]], Iterator[Mapping]]]:
        """For each batch, where its rows belong, and its endless blocks."""
        members = self.request.members or 0
        if self.bounds or not members:
            yield [()], self._best()
        # Every batch is full, so that a member does not depend on how many there are.
        size = min(_MOST_TOGETHER, math.ceil(_POINTS_TOGETHER / self._unseen().size))
        for first in range(0, members, size):
            seeds = member_seeds(self.request.seed, numbers := range(first, first + size))
            blocks = blocks_ahead(self._member, self._batch(size).replace(seeds=seeds))
            yield [(number,) for number in numbers if number < members], blocks

    def _best(self) -> Iterator[Mapping]:
        step, batch = (
            functools.partial(self._step, self.direct.best, self.inferring.best),
            self._batch(1),
        )
        if not self.bounds:
            yield from blocks_ahead(step, batch)
            return
        has_spread = self.direct.members is not None
        blocks = with_spread(step, self._member, batch) if has_spread else blocks_ahead(step, batch)
        for number, block in enumerate(blocks):
            found = {name: np.asarray(x)[0] for name, x in block.items()}
            parts = self.bounds.around(found, self.given.fields, number)
            if not self.request.members:
                parts |= {name: x for name, x in found.items() if name in self._field_of}
            yield {part: x[None] for part, x in parts.items()}

    def _member(self, batch: Batch) -> Fields:
        assert self.direct.members
        return self._step(self.direct.members, self.inferring.members or self._no_members, batch)

    def _no_members(self, batch: Batch) -> Fields:
        """Fields whose errors are not known are inferred from each member as they are."""
        return self.inferring.best(batch.replace(seeds=None))

    def _step(self, direct: Predict, inferring: Predict, batch: Batch) -> Fields:
        forecast = direct(batch)
        if self.inference and not self.inference.withheld:
            inputs = slowed(batch.inputs, self.inference.speed)
            found = inferring(batch.replace(inputs=inputs, domain="sim"))
            forecast |= {name: found[name] for name in self.inference.names}
        return forecast

    def _batch(self, size: int) -> Batch:
        inputs = {name: jnp.asarray(np.stack(size * [x])) for name, x in self.given.fields.items()}
        parameters = {name: jnp.full(size, x, "f4") for name, x in self.parameters.items()}
        return Batch(inputs, {}, parameters, self.domain)

    @property
    def _field_of(self) -> dict[str, str]:
        names = *self.given.fields, *(self.inference.names if self.inference else ())
        return {part: name for name in names for part in output_names(name, bool(self.bounds))}

    def _finished(self, part: str, x: np.ndarray) -> np.ndarray:
        name, speed = self._field_of[part], self.given.speed
        if self.inference and name in self.inference.names:
            speed *= self.inference.speed
        hidden = self._unseen(name)
        if part == name and self.request.fill:  # no error was ever measured at a filled point
            hidden = np.zeros_like(hidden)
        elif part == name and self.request.members and self.direct.members:
            hidden = hidden & ~self.direct.members.fluid(hidden.shape)  # the others are only gaps
        return np.where(hidden, np.nan, x * np.float32(speed ** power_of_velocity(name)))

    def _unseen(self, name: str = "") -> np.ndarray:
        """The points without a valid input of this field, or of any field if it was not given."""
        inputs = self.given.fields
        return np.asarray(np.isnan(inputs.get(name, np.concatenate([*inputs.values()]))).all(0))
