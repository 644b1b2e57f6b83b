"""A network wrapped in what it needs to work on named fields in physical units."""

import functools
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from simreal_jax.config.specs import InitSpec, RunSpec
from simreal_jax.data.recording import with_nan
from simreal_jax.data.statistics import Scale, Statistics
from simreal_jax.errors import UserError, listing, unknown
from simreal_jax.models.adaptation import merged, with_lora
from simreal_jax.models.architectures import build_model, parameter_shapes, sized
from simreal_jax.models.autoregression import Fields, blocks_ahead
from simreal_jax.models.layers import Params
from simreal_jax.models.residual import around_last_frame


@dataclass(frozen=True)
class Forecaster:
    """A pure function of weights and fields. Each field keeps its decoder slot in any company."""

    network: nn.Module
    statistics: Statistics
    zero_fill: bool = False

    @classmethod
    def of(cls, spec: RunSpec, statistics: Statistics) -> "Forecaster":
        """The forecaster that a run trains."""
        planes = len(statistics.fields) + len(statistics.parameters)
        network = build_model(sized(spec.model, spec.data.frames, planes), spec.precision)
        return cls(network, statistics, spec.data.zero_fill)

    def shapes(self, init: InitSpec) -> Params:
        """The tree of a run's weights, with a shape and a dtype for each leaf."""
        return jax.eval_shape(lambda p: with_lora(p, init, 0), parameter_shapes(self.network.spec))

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
        slots, variables = [*self._slots(inputs)], {"params": merged(params)}

        def network(x: Array) -> Array:
            for scale in self.statistics.parameters:
                value = (parameters[scale.name] - scale.mean) / scale.std
                plane = jnp.broadcast_to(value.reshape(-1, 1, 1, 1, 1), (*x.shape[:-1], 1))
                x = jnp.concatenate([x, plane], axis=-1)
            x = jnp.where(jnp.isfinite(x), x, 0)  # an invalid value enters as its field's mean
            # Accelerators round the inputs of float32 matmuls unless told not to.
            with jax.default_matmul_precision("highest"):
                return jnp.asarray(self.network.apply(variables, x, slots, seeds))

        x = self.standardise(inputs)
        return around_last_frame(network, x) if self.network.spec.residual else network(x)

    @functools.partial(jax.jit, static_argnums=0)
    def forecast(self, params: Params, inputs: Fields, parameters: Fields) -> Fields:
        """{field: (B, T, H, W)} → the next T frames of the same fields, in physical units."""
        complete = self.complete(inputs)
        y = self.standardised_forecast(params, complete, parameters)
        scales = enumerate(self._slots(complete).values())
        return {s.name: y[..., i] * s.std + s.mean for i, s in scales if s.name in inputs}

    def infer(
        self, params: Params, inputs: Fields, parameters: Fields, names: Sequence[str]
    ) -> Fields:
        """The next frames of the named fields, from those of `inputs` alone."""
        withheld = dict.fromkeys(names, jnp.nan * inputs[min(inputs)])
        forecast = self.forecast(params, inputs | withheld, parameters)
        return {name: forecast[name] for name in names}

    def _slots(self, fields: Fields) -> dict[int, Scale]:
        return {i: scale for i, scale in enumerate(self.statistics.fields) if scale.name in fields}


@dataclass(frozen=True, eq=False, repr=False)
class Predictor:
    """A trained model: call it on `frames` frames of any of its `fields` to get the next ones."""

    forecaster: Forecaster
    params: Params
    frames: int
    fields: tuple[str, ...]
    inferable: tuple[str, ...] = ()  # the fields that it can forecast without being given them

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
        infer: Sequence[str] = (),
    ) -> dict[str, np.ndarray]:
        """{field: (T, H, W)} in and out, in physical units, on any grid. NaN marks invalid input.

        A field that the run's store has but this model never trained on, such as pressure after
        Experiment only, is ignored and gets no forecast. `frames` says how many to forecast; past
        the first T, the model is fed its own forecast. `infer` names fields to forecast from the
        others, such as ["p"] from u and v.
        """
        frames = self.frames if frames is None else frames
        if not isinstance(frames, numbers.Integral) or frames < 1:
            raise UserError(f"frames is {frames!r}. Give a whole number from 1 up.")
        for name in fields:
            if name not in (scale.name for scale in self.forecaster.statistics.fields):
                raise unknown("field", name, self.fields)
        infer = self._inferring(infer)
        inputs = {
            name: with_nan(fields[name]).astype(np.float32)
            for name in self.fields
            if name in fields and name not in infer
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
        shape = frames, *shapes.pop()[1:]
        try:
            outputs = {name: np.empty(shape, np.float32) for name in (*inputs, *infer)}
        except (MemoryError, ValueError):
            raise UserError(f"{frames:,} frames do not fit in memory. Ask for fewer.") from None

        def step(block: Fields) -> Fields:
            forecast = self.forecaster.forecast(self.params, block, values)
            if infer:
                forecast |= self.forecaster.infer(self.params, block, values, infer)
            return forecast

        ahead = blocks_ahead(step, {name: jnp.asarray(x[None]) for name, x in inputs.items()})
        for start, block in zip(range(0, frames, self.frames), ahead, strict=False):
            for name, output in outputs.items():
                output[start : start + self.frames] = np.asarray(block[name])[0, : frames - start]
        return outputs

    def _inferring(self, names: Sequence[str]) -> tuple[str, ...]:
        names = (names,) if isinstance(names, str) else tuple(dict.fromkeys(names))
        if refused := [name for name in names if name not in self.inferable]:
            raise UserError(
                f"This model was not trained to infer {listing(refused)} (it can infer: "
                f"{listing(self.inferable)}). Train on a simulation that has the field and an "
                "experiment that lacks it, with the tuned recipe or --config.augment.withhold=0.25."
            )
        return names
