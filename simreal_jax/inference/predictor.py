"""A trained model, which forecasts from arrays, from an xarray Dataset or from a file."""

import dataclasses
import logging
import math
import numbers
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray
from numpy.typing import ArrayLike

from simreal_jax.data.recording import Frames, Recording, with_nan
from simreal_jax.errors import UserError, check_memory, listing, location, unknown
from simreal_jax.evaluation.conformal import check_level
from simreal_jax.inference import sampling
from simreal_jax.inference.admission import Admission
from simreal_jax.inference.bounds import Bounds, check_members
from simreal_jax.inference.forecast_file import Forecast
from simreal_jax.inference.labels import Labels
from simreal_jax.inference.method import Method
from simreal_jax.inference.pressure import Inference
from simreal_jax.inference.rollout import Request, Rollout
from simreal_jax.inference.spill import gathered
from simreal_jax.piv.fluids import Physics
from simreal_jax.runs.weights import Weights
from simreal_jax.sources.memory import as_dataset
from simreal_jax.sources.recordings import opened
from simreal_jax.tasks.forecast.task import Forecasting
from simreal_jax.tasks.loading import load_weights, required_task

_log = logging.getLogger(__name__)


def load(
    run: str | os.PathLike[str], stage: str | None = None, step: int | None = None
) -> "Predictor":
    """Loads the model from a run, a checkpoint's folder or an exported file.

    From a run it takes the newest checkpoint, or that of `stage` or `step`.
    """
    weights, path = load_weights(run, stage, step), location(run)
    name = (path.parents[1] if path.parent.name == "checkpoints" else path).name
    return Predictor(weights, f"{name}: {weights.manifest.config.protocol}, step {weights.step}")


class Predictor:
    """A trained model: call it on `frames` frames of any of its `fields` to get the next ones."""

    def __init__(self, weights: Weights, run: str = "") -> None:
        cure = "It does not forecast. To reconstruct with it, give it to `simreal reconstruct`."
        self._task, self._measured = required_task(Forecasting, weights, cure), dict[tuple, Any]()
        self.weights, self.params, self.run = weights, weights.params, run
        self.frames = weights.manifest.config.data.frames
        self.fields = weights.fields
        self.inferable = weights.inferable  # the fields that it can forecast from the others
        # The flow parameters that a call must give, such as the Reynolds number.
        self.parameters = tuple(scale.name for scale in weights.fitted.statistics.parameters)
        self.conditions = weights.manifest.conditions  # by domain

    def __repr__(self) -> str:
        return (
            f"Predictor(frames={self.frames}, fields={self.fields}, parameters={self.parameters})"
        )

    def predict(
        self,
        dataset: xarray.Dataset | str | os.PathLike[str],
        frames: int | None = None,
        **options: Any,
    ) -> xarray.Dataset:
        """Forecasts `frames` frames, with the axes (t, y, x), as `simreal predict` does.

        `dataset` may have its axes in any order, or be a path. The input is its last frames, or
        those from number `start` on. It also takes the options of `simreal_jax.read`.
        An input unlike the training data is corrected or refused, unless `force` is set.
        A `method` of "dmd", "taylor" or "linear" is fitted to the run's store, and used instead.
        A `level` such as 0.9 adds bounds for each field, as u_lower and u_upper. `domain` says
        whether the input is "sim" or "exp", if it could be either. `fluid` ("water" or "air") or
        `density` turns a kinematic pressure into Pa. The attribute `horizon` is the number of
        frames for which the forecast beats the mean flow.

        With `members`, each field has the axes (member, t, y, x). A member is one possible future
        with the flow's own statistics, and the same `seed` gives the same members.
        """
        return self.prepared(dataset, frames, **options).dataset()

    def prepared(
        self,
        dataset: xarray.Dataset | str | os.PathLike[str],
        frames: int | None = None,
        *,
        start: int | None = None,
        infer: Sequence[str] = (),
        stride: int = 1,
        fill: bool = False,
        force: bool = False,
        method: str = "network",
        level: float | None = None,
        domain: str | None = None,
        members: int | None = None,
        seed: int = 0,
        fluid: str | None = None,
        density: float | None = None,
        **options: Any,
    ) -> Forecast:
        """Checks the input of `predict`, and computes nothing yet."""
        if level is not None:
            check_level(level)
        allowed = self._allowed(domain)
        way = Method(self._task, self.weights, self._measured, options.get("store"), method)
        if way.is_baseline and infer:
            raise UserError(f"Only the network can infer a field. Leave out `method='{method}'`.")
        request = self._request(frames, fill, members, seed, way)
        density = Physics.of(fluid, density).density
        conditions = {d: c for d, c in self.conditions.items() if d in allowed}
        with opened(dataset, **options) as recording:
            reading = sampling.matched(recording, stride, conditions, force)
            step, names = reading.step, self._names(recording)
            start = self._start(recording, start, step)
            stop = start + (self.frames - 1) * step + 1
            window = recording.window(names, start, stop, reading.stride)
        labels = Labels.of(recording, self.conditions, reading.domains, self.fields, density)
        inputs = {name: x[::step] * labels.factors[name] for name, x in window.items()}
        reading = dataclasses.replace(reading, domains=reading.domains or allowed)
        parameters, run = recording.parameters, self.run
        rollout = self._rollout(request, inputs, parameters, infer, reading, way, level, force)
        if way.is_baseline:
            run = f"{run.rpartition(':')[0]}: the {method} baseline of {rollout.domain}"
        return labels.forecast(rollout, start + self.frames * step, reading, run)

    def __call__(
        self,
        fields: Mapping[str, ArrayLike],
        parameters: Mapping[str, float] | None = None,
        frames: int | None = None,
        infer: Sequence[str] = (),
        fill: bool = False,
        force: bool = False,
        domain: str | None = None,
        members: int | None = None,
        seed: int = 0,
    ) -> dict[str, Any]:
        """Forecasts from {field: (T, H, W)}, in physical units. NaN means invalid.

        A field that the run's store has but this model never trained on, such as pressure after
        Experiment only, is ignored and gets no forecast. `frames` says how many to forecast; past
        the first T, the model is fed its own forecast. `infer` names fields to forecast from the
        others, such as ["p"] from u and v. A point with no valid input stays NaN, unless `fill` is
        set. Values unlike those of training are refused, unless `force` is set. Fields from xarray
        go through `predict`, and come back with their coordinates. The other arguments are as
        in `predict`.
        """
        for name in fields:
            if name not in self.weights.fitted.statistics.names:
                raise unknown("field", name, self.fields)
        if (dataset := as_dataset(fields)) is not None:
            forecast = self.predict(
                dataset,
                frames,
                infer=infer,
                fill=fill,
                force=force,
                domain=domain,
                members=members,
                seed=seed,
                parameters=parameters,
            )
            return {str(name): array for name, array in forecast.items()}
        inputs = {n: with_nan(fields[n]).astype(np.float32) for n in self.fields if n in fields}
        shapes = {array.shape for array in inputs.values()}
        if len(shapes) != 1 or any(len(s) != 3 or s[0] != self.frames or 0 in s for s in shapes):
            raise UserError(
                f"Expected any of {listing(self.fields)}, all of one shape ({self.frames}, H, W), "
                f"and got {listing(f'{name} {np.shape(a)}' for name, a in fields.items())}."
            )
        if not force:
            sampling.check_size(shapes.pop()[1:], [*self.conditions.values()])
        way, reading = (
            Method(self._task, self.weights, self._measured),
            sampling.Sampling(self._allowed(domain)),
        )
        request = self._request(frames, fill, members, seed, way)
        rollout = self._rollout(request, inputs, parameters or {}, infer, reading, way, None, force)
        size = 4 * sum(map(math.prod, rollout.shapes.values()))
        check_memory(f"A forecast of {request.frames:,} frames", size, "Ask for fewer.")
        return gathered(rollout.shapes, rollout.pieces())

    def _rollout(
        self,
        request: Request,
        inputs: Frames,
        parameters: Mapping[str, float],
        infer: Sequence[str],
        reading: sampling.Sampling,
        method: Method,
        level: float | None,
        force: bool,
    ) -> Rollout:
        """Checks an input in the units of training, and prepares its forecast."""
        if missing := [name for name in self.parameters if name not in parameters]:
            raise UserError(
                f"The model needs {listing(missing)}. Add `parameters='{missing[0]}=VALUE'`."
            )
        parameters = {name: parameters[name] for name in self.parameters}
        empty = [n for n, x in inputs.items() if not (method.is_baseline or np.isfinite(x).any())]
        infer = self._inferring(infer, [name for name in empty if name in self.inferable])
        if not (inputs := {name: x for name, x in inputs.items() if name not in infer}):
            raise UserError(f"The input has no valid value but {listing(infer)}. Give more fields.")
        # The domain is decided here, once: the first that the input is like, the experiment first.
        references = (
            method.reference(d, [*inputs]) for d in method.domains(inputs, reading.domains)
        )
        zero_fill = self.weights.manifest.config.data.zero_fill
        absent = tuple(name for name, x in inputs.items() if zero_fill and not x.any())
        needs_errors = level is not None or bool(request.members)
        given = Admission(reading, parameters, needs_errors, absent)(inputs, references, force)
        if request.members:
            check_members(given, request.frames, force)
        direct = inferring = method.forecaster(given.reference, [*inputs])
        inference = None
        if infer:
            inference = Inference.of(infer, given, method.reference("sim", [*inputs]), force)
            inferring = method.forecaster(inference.simulation, [*inputs], infer)
            if inference.withheld:
                _log.warning("%s", inference.withheld)
        bounds = None if level is None else Bounds.of(level, given, inference, force)
        return Rollout(request, direct, inferring, given, parameters, inference, bounds)

    def _allowed(self, domain: str | None) -> tuple[str, ...]:
        known = self.weights.manifest.fields
        if domain not in (None, *known):
            raise unknown("domain", str(domain), known)
        return (domain,) if domain else (*reversed([*known]),)

    def _request(
        self, frames: int | None, fill: bool, members: int | None, seed: int, method: Method
    ) -> Request:
        frames = self.frames if frames is None else frames
        counts = {"frames": frames, "members": 1 if members is None else members}
        for name, count in (*counts.items(), ("seed", seed)):
            least = int(name in counts)
            if not isinstance(count, numbers.Integral) or count < least:
                raise UserError(f"`{name}` is {count!r}. Give a whole number from {least} up.")
        if members and method.is_baseline:
            raise UserError("A baseline has no members. Leave out `method` or `members`.")
        if members and not self.weights.manifest.config.lab.noise:
            raise UserError(
                "This model has no members. Train a new one with the recipe lab, or with "
                "config.lab.noise=true. Or leave out `members`."
            )
        return Request(frames, fill, members, seed)

    def _inferring(self, asked: Sequence[str], empty: Sequence[str]) -> tuple[str, ...]:
        names = tuple(dict.fromkeys([*([asked] if isinstance(asked, str) else asked), *empty]))
        if refused := [name for name in names if name not in self.inferable]:
            raise UserError(
                f"This model was not trained to infer {listing(refused)} (it can infer: "
                f"{listing(self.inferable)}). Train on a simulation that has the field and an "
                "experiment that lacks it, with the tuned recipe or config.augment.withhold=0.25."
            )
        return names

    def _start(self, recording: Recording, start: int | None, step: int) -> int:
        length, span = recording.shape[0], (self.frames - 1) * step + 1
        takes = f"{self.frames} frames" + (f", which span {span} of these" if step > 1 else "")
        if (last := length - span) < 0:
            raise UserError(
                f"The model takes {takes}, and {recording.name!r} has {length}. Give more; a "
                "folder of files is read as one frame from each."
            )
        if not 0 <= (start := last if start is None else start) <= last:
            raise UserError(
                f"`start` is {start}. {recording.name!r} has {length} frames and the model takes "
                f"{takes}, so give 0 to {last}."
            )
        return start

    def _names(self, recording: Recording) -> list[str]:
        if not (names := [name for name in self.fields if name in recording.fields]):
            raise UserError(
                f"The model takes {listing(self.fields)}, and {recording.name!r} has "
                f"{listing(recording.fields)}. Name them with `fields='{self.fields[0]}=NAME'`."
            )
        if unused := [name for name in recording.fields if name not in names]:
            _log.info("Leaving out %s, which the model was not trained on.", listing(unused))
        return names
