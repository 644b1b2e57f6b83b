"""A trained model, which forecasts from arrays, from an xarray Dataset or from a file."""

import logging
import numbers
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import xarray
from numpy.typing import ArrayLike

from simreal_jax.data.pipeline import Fields
from simreal_jax.data.recording import Recording, with_nan
from simreal_jax.errors import UserError, listing, unknown
from simreal_jax.inference.forecast_file import FORMAT
from simreal_jax.models.autoregression import blocks_ahead
from simreal_jax.models.forecaster import Forecaster
from simreal_jax.models.layers import Params
from simreal_jax.runs.loading import find_weights
from simreal_jax.runs.weights import Weights
from simreal_jax.sources.recordings import opened

_FAR = 10  # standard deviations of the training data

_log = logging.getLogger(__name__)


def load(
    run: str | os.PathLike[str], stage: str | None = None, step: int | None = None
) -> "Predictor":
    """Loads the model from a run, a checkpoint's folder or an exported file.

    From a run it takes the newest checkpoint, or that of `stage` or `step`.
    """
    return Predictor.of(find_weights(run, stage, step))


@dataclass(frozen=True, eq=False, repr=False)
class Predictor:
    """A trained model: call it on `frames` frames of any of its `fields` to get the next ones."""

    forecaster: Forecaster
    params: Params
    frames: int
    fields: tuple[str, ...]
    inferable: tuple[str, ...] = ()  # the fields that it can forecast without being given them

    @classmethod
    def of(cls, weights: Weights) -> "Predictor":
        """A predictor with these weights."""
        frames = weights.manifest.config.data.frames
        return cls(weights.forecaster, weights.params, frames, weights.fields, weights.inferable)

    @property
    def parameters(self) -> tuple[str, ...]:
        """The flow parameters that a call must give, such as the Reynolds number."""
        return tuple(scale.name for scale in self.forecaster.statistics.parameters)

    def __repr__(self) -> str:
        return (
            f"Predictor(frames={self.frames}, fields={self.fields}, parameters={self.parameters})"
        )

    def predict(
        self,
        dataset: xarray.Dataset | str | os.PathLike[str],
        frames: int | None = None,
        *,
        start: int | None = None,
        infer: Sequence[str] = (),
        stride: int = 1,
        **options: Any,
    ) -> xarray.Dataset:
        """Forecasts `frames` frames, with the axes (t, y, x), as `simreal predict` does.

        `dataset` may have its axes in any order, or be a path. The input is its last frames, or
        those from number `start` on. `stride` and the `options` are those of `simreal_jax.read`.
        """
        with opened(dataset, **options) as recording:
            start = self._start(recording, start)
            window = self._window(recording, start, stride)
        if not recording.dt:
            _log.info("The input has no time step, so t is counted in frames.")
        fields = self(window, recording.parameters, frames, infer)
        return recording.labelled(fields, start + self.frames, stride).assign_attrs(format=FORMAT)

    def __call__(
        self,
        fields: Mapping[str, ArrayLike],
        parameters: Mapping[str, float] | None = None,
        frames: int | None = None,
        infer: Sequence[str] = (),
    ) -> dict[str, np.ndarray]:
        """Forecasts from {field: (T, H, W)}, in physical units, on any grid. NaN means invalid.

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
                "experiment that lacks it, with the tuned recipe or config.augment.withhold=0.25."
            )
        return names

    def _start(self, recording: Recording, start: int | None) -> int:
        length = recording.shape[0]
        if (last := length - self.frames) < 0:
            raise UserError(
                f"The model takes {self.frames} frames, and {recording.name!r} has {length}. Give "
                "more; a folder of files is read as one frame from each."
            )
        if not 0 <= (start := last if start is None else start) <= last:
            raise UserError(
                f"`start` is {start}. {recording.name!r} has {length} frames and the model takes "
                f"{self.frames}, so give 0 to {last}."
            )
        if missing := [name for name in self.parameters if name not in recording.parameters]:
            raise UserError(
                f"The model needs {listing(missing)}. Add `parameters='{missing[0]}=VALUE'`."
            )
        return start

    def _window(self, recording: Recording, start: int, stride: int) -> dict[str, np.ndarray]:
        if not (names := [name for name in self.fields if name in recording.fields]):
            raise UserError(
                f"The model takes {listing(self.fields)}, and {recording.name!r} has "
                f"{listing(recording.fields)}. Name them with `fields='{self.fields[0]}=NAME'`."
            )
        if unused := [name for name in recording.fields if name not in names]:
            _log.warning("Leaving out %s, which the model was not trained on.", listing(unused))
        window = recording.window(names, start, start + self.frames, stride)
        for scale in (s for s in self.forecaster.statistics.fields if s.name in window):
            if not (values := window[scale.name][np.isfinite(window[scale.name])]).size:
                raise UserError(
                    f"{scale.name} has no valid value in the {self.frames} frames from {start}. "
                    "Choose others with `start`, or check `invalid` and `view`."
                )
            if np.median(np.abs(values - scale.mean)) > _FAR * scale.std:
                _log.warning(
                    "%s is about %.3g, and was %.3g ± %.3g in training. If its unit differs, "
                    "convert it with `scale`.",
                    *(scale.name, np.median(values), scale.mean, scale.std),
                )
        return window
