"""A network wrapped in what it needs to work on named fields in physical units."""

import functools
import numbers
from collections.abc import Mapping
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from simreal_jax.config.specs import RunSpec
from simreal_jax.data.recording import with_nan
from simreal_jax.data.statistics import Scale, Statistics
from simreal_jax.errors import UserError, listing, unknown
from simreal_jax.models.autoregression import Fields, blocks_ahead
from simreal_jax.models.layers import Params
from simreal_jax.models.morph import Morph, build_model


@dataclass(frozen=True)
class Forecaster:
    """A pure function of weights and fields. Each field keeps its decoder slot in any company."""

    network: Morph
    statistics: Statistics
    zero_fill: bool = False

    @classmethod
    def of(cls, spec: RunSpec, statistics: Statistics) -> "Forecaster":
        """The forecaster that a run trains."""
        return cls(build_model(spec.model, spec.precision), statistics, spec.data.zero_fill)

    def complete(self, fields: Fields) -> Fields:
        """With `zero_fill`, adds each absent field as physical zeros, with the data's gaps."""
        if not self.zero_fill:
            return fields
        zeros = 0 * fields[min(fields)]
        return {scale.name: fields.get(scale.name, zeros) for scale in self.statistics.fields}

    def standardise(self, fields: Fields) -> Array:
        """{field: (B, T, H, W)} → (B, T, H, W, F) in slot order; NaN stays NaN."""
        scales = self._slots(fields).values()
        return jnp.stack([(fields[s.name] - s.mean) / s.std for s in scales], axis=-1)

    def standardised_forecast(
        self, params: Params, inputs: Fields, parameters: Fields, seeds: Array | None = None
    ) -> Array:
        """The next frames of `inputs`, laid out as `standardise` does; `parameters` are (B,)."""
        x = self.standardise(inputs)
        for scale in self.statistics.parameters:
            value = (parameters[scale.name] - scale.mean) / scale.std
            plane = jnp.broadcast_to(value.reshape(-1, 1, 1, 1, 1), (*x.shape[:-1], 1))
            x = jnp.concatenate([x, plane], axis=-1)
        x = jnp.where(jnp.isfinite(x), x, 0)  # an invalid value enters as its field's mean
        return jnp.asarray(self.network.apply({"params": params}, x, [*self._slots(inputs)], seeds))

    @functools.partial(jax.jit, static_argnums=0)
    def forecast(self, params: Params, inputs: Fields, parameters: Fields) -> Fields:
        """{field: (B, T, H, W)} → the next T frames of the same fields, in physical units."""
        complete = self.complete(inputs)
        y = self.standardised_forecast(params, complete, parameters)
        scales = enumerate(self._slots(complete).values())
        return {s.name: y[..., i] * s.std + s.mean for i, s in scales if s.name in inputs}

    def _slots(self, fields: Fields) -> dict[int, Scale]:
        return {i: scale for i, scale in enumerate(self.statistics.fields) if scale.name in fields}


@dataclass(frozen=True, eq=False, repr=False)
class Predictor:
    """A trained model: call it on `frames` frames of any of its `fields` to get the next ones."""

    forecaster: Forecaster
    params: Params
    frames: int
    fields: tuple[str, ...]

    @property
    def parameters(self) -> tuple[str, ...]:
        """The flow parameters that a call must give, such as the Reynolds number."""
        return tuple(scale.name for scale in self.forecaster.statistics.parameters)

    def __repr__(self) -> str:
        return (
            f"Predictor(frames={self.frames}, fields={self.fields}, parameters={self.parameters})"
        )

    def __call__(
        self,
        fields: Mapping[str, ArrayLike],
        parameters: Mapping[str, float] | None = None,
        frames: int | None = None,
    ) -> dict[str, np.ndarray]:
        """{field: (T, H, W)} in and out, in physical units, on any grid. NaN marks invalid input.

        A field that the run's store has but this model never trained on, such as pressure after
        Experiment only, is ignored and gets no forecast. `frames` says how many to forecast; past
        the first T, the model is fed its own forecast.
        """
        frames = self.frames if frames is None else frames
        if not isinstance(frames, numbers.Integral) or frames < 1:
            raise UserError(f"frames is {frames!r}. Give a whole number from 1 up.")
        for name in fields:
            if name not in (scale.name for scale in self.forecaster.statistics.fields):
                raise unknown("field", name, self.fields)
        inputs = {
            name: with_nan(fields[name]).astype(np.float32)
            for name in self.fields
            if name in fields
        }
        shapes = {array.shape for array in inputs.values()}
        if len(shapes) != 1 or any(len(s) != 3 or s[0] != self.frames or 0 in s for s in shapes):
            raise UserError(
                f"Expected any of {listing(self.fields)}, all of one shape ({self.frames}, H, W), "
                f"and got {listing(f'{name} {np.shape(a)}' for name, a in fields.items())}."
            )
        given = parameters or {}
        if missing := [name for name in self.parameters if name not in given]:
            raise UserError(f"This model needs parameters={{...}} with {listing(missing)}.")
        values = {name: np.array([given[name]], np.float32) for name in self.parameters}
        try:
            outputs = {k: np.empty((frames, *x.shape[1:]), np.float32) for k, x in inputs.items()}
        except (MemoryError, ValueError):
            raise UserError(f"{frames:,} frames do not fit in memory. Ask for fewer.") from None
        ahead = blocks_ahead(
            lambda block: self.forecaster.forecast(self.params, block, values),
            {name: jnp.asarray(array[None]) for name, array in inputs.items()},
        )
        for start, block in zip(range(0, frames, self.frames), ahead, strict=False):
            for name, output in outputs.items():
                output[start : start + self.frames] = np.asarray(block[name])[0, : frames - start]
        return outputs
