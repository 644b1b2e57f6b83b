"""A trained model, which forecasts from arrays, from an xarray Dataset or from a file."""

import dataclasses
import logging
import numbers
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray
from numpy.typing import ArrayLike

from simreal_jax.data.conditions import Conditions, Range
from simreal_jax.data.recording import Frames, Recording, with_nan
from simreal_jax.errors import UserError, listing, location, unknown
from simreal_jax.evaluation.conformal import check_level
from simreal_jax.inference import sampling
from simreal_jax.inference.admission import Admission
from simreal_jax.inference.bounds import Bounds
from simreal_jax.inference.forecast_file import stamped
from simreal_jax.inference.held_out import HeldOut
from simreal_jax.inference.labels import Labels
from simreal_jax.inference.likeness import Reference
from simreal_jax.inference.methods import baseline_step
from simreal_jax.inference.pressure import Inference
from simreal_jax.inference.rollout import Rollout
from simreal_jax.models.layers import Params
from simreal_jax.piv.fluids import Physics
from simreal_jax.runs.loading import find_weights
from simreal_jax.runs.manifest import Manifest
from simreal_jax.runs.weights import Weights
from simreal_jax.sources.memory import as_dataset
from simreal_jax.sources.recordings import opened
from simreal_jax.tasks.forecast.model import Forecaster
from simreal_jax.tasks.run_data import conditions_of

_log = logging.getLogger(__name__)


def load(
    run: str | os.PathLike[str], stage: str | None = None, step: int | None = None
) -> "Predictor":
    """Loads the model from a run, a checkpoint's folder or an exported file.

    From a run it takes the newest checkpoint, or that of `stage` or `step`.
    """
    weights, path = find_weights(run, stage, step), location(run)
    if weights.manifest.config.reconstructs:
        raise UserError(
            f"{run} reconstructs frames, and does not forecast. Give it to `simreal reconstruct` "
            "or `simreal_jax.reconstruct`, as `run`."
        )
    name = (path.parents[1] if path.parent.name == "checkpoints" else path).name
    about = f"{name}: {weights.manifest.config.protocol}, step {weights.step}"
    return dataclasses.replace(Predictor.of(weights), run=about)


@dataclass(frozen=True, eq=False, repr=False)
class Predictor:
    """A trained model: call it on `frames` frames of any of its `fields` to get the next ones."""

    forecaster: Forecaster
    params: Params
    frames: int
    fields: tuple[str, ...]
    inferable: tuple[str, ...] = ()  # the fields that it can forecast without being given them
    conditions: Mapping[str, Conditions] = dataclasses.field(default_factory=dict)  # by domain
    run: str = ""  # its name, protocol and step
    manifest: Manifest | None = None
    weights: Weights | None = None
    _measured: dict[tuple, Any] = dataclasses.field(default_factory=dict, init=False)

    @classmethod
    def of(cls, weights: Weights) -> "Predictor":
        """A predictor with these weights."""
        model = weights.forecaster, weights.params, weights.manifest.config.data.frames
        known = weights.fields, weights.inferable, conditions_of(weights.manifest)
        return cls(*model, *known, manifest=weights.manifest, weights=weights)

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
        fill: bool = False,
        force: bool = False,
        method: str = "network",
        level: float | None = None,
        domain: str | None = None,
        fluid: str | None = None,
        density: float | None = None,
        **options: Any,
    ) -> xarray.Dataset:
        """Forecasts `frames` frames, with the axes (t, y, x), as `simreal predict` does.

        `dataset` may have its axes in any order, or be a path. The input is its last frames, or
        those from number `start` on. `stride` and the `options` are those of `simreal_jax.read`.
        An input unlike the training data is corrected or refused, unless `force` is set.
        A `method` of "dmd", "taylor" or "linear" is fitted to the run's store, and used instead.
        A `level` such as 0.9 adds bounds for each field, as u_lower and u_upper. `domain` says
        whether the input is "sim" or "exp", if it could be either. `fluid` ("water" or "air") or
        `density` turns a kinematic pressure into Pa. The attribute `horizon` is the number of
        frames for which the forecast beats the mean flow.
        """
        if level is not None:
            check_level(level)
        if domain not in (None, *self._domains):
            raise unknown("domain", str(domain), self._domains)
        frames, density = self._count(frames), Physics.of(fluid, density).density
        conditions = {d: c for d, c in self.conditions.items() if domain in (None, d)}
        with opened(dataset, **options) as recording:
            reading = sampling.matched(recording, stride, conditions, force)
            step, names = reading.step, self._names(recording)
            start = self._start(recording, start, step)
            stop = start + (self.frames - 1) * step + 1
            window = recording.window(names, start, stop, reading.stride)
        labels = Labels.of(recording, self.conditions, reading.domains, self.fields, density)
        inputs = {name: x[::step] * labels.factors[name] for name, x in window.items()}
        held_out, run = HeldOut(self.weights, self._measured, options.get("store")), self.run
        if domain:
            reading = dataclasses.replace(reading, domains=(domain,))
        if method != "network":
            if infer:
                raise UserError(
                    f"Only the network can infer a field. Leave out `method='{method}'`."
                )
            data, grid = held_out.dataset, inputs[names[0]].shape[1:]
            if domain:
                data = dataclasses.replace(data, fields={domain: data.fields[domain]})
            baseline, domain = baseline_step(method, data, names, grid, reading.domains)
            held_out = dataclasses.replace(held_out, method=method, baseline=baseline)
            reading = dataclasses.replace(reading, domains=(domain,))
            run = f"{run.rpartition(':')[0]}: the {method} baseline of {domain}"
        rollout = self._rollout(
            inputs, recording.parameters, infer, reading, held_out, level, force
        )
        fields = rollout.frames(frames, fill)
        first = start + self.frames * step
        return stamped(labels.forecast(fields, rollout, first, reading), run)

    def __call__(
        self,
        fields: Mapping[str, ArrayLike],
        parameters: Mapping[str, float] | None = None,
        frames: int | None = None,
        infer: Sequence[str] = (),
        fill: bool = False,
        force: bool = False,
    ) -> dict[str, Any]:
        """Forecasts from {field: (T, H, W)}, in physical units. NaN means invalid.

        A field that the run's store has but this model never trained on, such as pressure after
        Experiment only, is ignored and gets no forecast. `frames` says how many to forecast; past
        the first T, the model is fed its own forecast. `infer` names fields to forecast from the
        others, such as ["p"] from u and v. A point with no valid input stays NaN, unless `fill` is
        set. Values unlike those of training are refused, unless `force` is set. Fields from xarray
        go through `predict`, and come back with their coordinates.
        """
        for name in fields:
            if name not in (scale.name for scale in self.forecaster.statistics.fields):
                raise unknown("field", name, self.fields)
        if (dataset := as_dataset(fields)) is not None:
            forecast = self.predict(
                dataset, frames, infer=infer, fill=fill, force=force, parameters=parameters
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
        frames, held_out = self._count(frames), HeldOut(self.weights, self._measured)
        reading = sampling.Sampling(())
        rollout = self._rollout(inputs, parameters or {}, infer, reading, held_out, None, force)
        return rollout.frames(frames, fill)

    @property
    def _domains(self) -> Mapping[str, Sequence[str]]:
        return self.manifest.fields if self.manifest else {}

    def _rollout(
        self,
        inputs: Frames,
        parameters: Mapping[str, float],
        infer: Sequence[str],
        reading: sampling.Sampling,
        held_out: HeldOut,
        level: float | None,
        force: bool,
    ) -> Rollout:
        """Checks an input in the units of training, and prepares its forecast."""
        if missing := [name for name in self.parameters if name not in parameters]:
            raise UserError(
                f"The model needs {listing(missing)}. Add `parameters='{missing[0]}=VALUE'`."
            )
        parameters, baseline = (
            {name: parameters[name] for name in self.parameters},
            held_out.baseline,
        )
        empty = [name for name, x in inputs.items() if not (baseline or np.isfinite(x).any())]
        infer = self._inferring(infer, [name for name in empty if name in self.inferable])
        if not (inputs := {name: x for name, x in inputs.items() if name not in infer}):
            raise UserError(f"The input has no valid value but {listing(infer)}. Give more fields.")
        overall = {s.name: Range(s.mean, s.std) for s in self.forecaster.statistics.fields}

        def reference(domain: str) -> Reference:
            usual, errors = held_out.usual(domain), held_out.errors(domain, [*inputs])
            return Reference(domain, self.conditions.get(domain), usual, errors, overall)

        absent = [name for name, x in inputs.items() if self.forecaster.zero_fill and not x.any()]
        admit = Admission(reading, parameters, level is not None, tuple(absent))
        given = admit(inputs, map(reference, self._likely(inputs, reading, held_out)), force)
        inference = Inference.of(infer, given, reference("sim"), force) if infer else None
        if inference and inference.withheld:
            _log.warning("%s", inference.withheld)
        bounds = None if level is None else Bounds.of(level, given, inference, force)
        return Rollout(self.forecaster, self.params, given, parameters, inference, bounds, baseline)

    def _likely(self, inputs: Frames, reading: sampling.Sampling, held_out: HeldOut) -> list[str]:
        """The domains that the input may belong to, with the most likely first."""
        domains = [*(reading.domains or reversed([*self._domains]))] or [""]
        domains = [d for d in domains if {*inputs} <= {*self._domains.get(d, ())}] or domains
        grid = inputs[min(inputs)].shape[1:]
        grids = {d: c.grid for d, c in self.conditions.items()} or held_out.grids()
        domains = [d for d in domains if grids.get(d) == grid] or domains
        nearest = self.forecaster.likely_domain(self.params, inputs)
        return sorted(domains, key=lambda domain: domain != nearest)

    def _count(self, frames: int | None) -> int:
        frames = self.frames if frames is None else frames
        if not isinstance(frames, numbers.Integral) or frames < 1:
            raise UserError(f"frames is {frames!r}. Give a whole number from 1 up.")
        return frames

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
