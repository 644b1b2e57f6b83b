"""Forecasting any number of frames from an input that has been admitted."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from simreal_jax.data.calibration import power_of_velocity
from simreal_jax.data.pipeline import Batch, Fields
from simreal_jax.data.recording import Frames
from simreal_jax.errors import check_memory
from simreal_jax.inference.admission import Admitted
from simreal_jax.inference.bounds import Bounds, output_names
from simreal_jax.inference.likeness import slowed
from simreal_jax.inference.pressure import Inference
from simreal_jax.models.model import Predict
from simreal_jax.models.rollouts import blocks_ahead
from simreal_jax.waiting import progress


@dataclass(frozen=True)
class Rollout:
    """One forecast, in which each block of frames is the input of the next."""

    predict: Predict
    infer: Predict  # the fields of `inference`
    given: Admitted
    parameters: Mapping[str, float]
    inference: Inference | None
    bounds: Bounds | None

    @property
    def domain(self) -> str:
        """The domain that the input belongs to."""
        return self.given.reference.domain

    def frames(self, count: int, fill: bool) -> Frames:
        """The fields and their bounds, at the input's own speed. What is withheld is NaN."""
        inputs = self.given.fields
        length, *grid = inputs[min(inputs)].shape
        speeds = dict.fromkeys(inputs, self.given.speed)
        if self.inference:
            speeds |= dict.fromkeys(self.inference.names, self.given.speed * self.inference.speed)
        field_of = {part: n for n in speeds for part in output_names(n, bool(self.bounds))}
        size = 4 * len(field_of) * count * math.prod(grid)
        check_memory(f"A forecast of {count:,} frames", size, "Ask for fewer.")
        outputs = {part: np.full((count, *grid), np.nan, np.float32) for part in field_of}
        starts = progress(range(0, count, length), doing="Forecasting", unit="block")
        for start, block in zip(starts, self._blocks(), strict=False):
            for part, x in block.items():
                outputs[part][start : start + length] = x[: count - start]
        unseen = {name: ~np.isfinite(x).any(0) for name, x in inputs.items()}
        for part, name in field_of.items():
            outputs[part] *= speeds[name] ** power_of_velocity(name)
            if part != name or not fill:  # no error was ever measured at a filled point
                outputs[part][:, unseen.get(name, np.all([*unseen.values()], 0))] = np.nan
        return outputs

    def _blocks(self) -> Iterator[Frames]:
        first = {name: jnp.asarray(x[None]) for name, x in self.given.fields.items()}
        parameters = {name: jnp.array([x], "f4") for name, x in self.parameters.items()}
        batch = Batch(first, {}, parameters, self.domain)
        for number, block in enumerate(blocks_ahead(self._step, batch)):
            found = {name: np.asarray(x)[0] for name, x in block.items()}
            if self.bounds:
                found |= self.bounds.around(found, self.given.fields, number)
            yield found

    def _step(self, batch: Batch) -> Fields:
        forecast = self.predict(batch)
        if self.inference and not self.inference.withheld:  # only the simulation taught these
            inputs = slowed(batch.inputs, self.inference.speed)
            forecast |= self.infer(batch.replace(inputs=inputs, domain="sim"))
        return forecast
