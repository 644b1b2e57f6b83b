"""A trained model, which forecasts from arrays, from an xarray Dataset or from a file."""

import dataclasses
import functools
import logging
import math
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import xarray
from numpy.typing import ArrayLike

from simreal_jax.data.conditions import Conditions, Range
from simreal_jax.data.dataset import Dataset
from simreal_jax.data.pipeline import Batch, Fields
from simreal_jax.data.recording import Frames, Recording, with_nan
from simreal_jax.errors import UserError, check_memory, listing, location, unknown
from simreal_jax.evaluation.conformal import check_level
from simreal_jax.evaluation.error_fitting import fit_error_model
from simreal_jax.evaluation.run_data import conditions_of, own_dataset
from simreal_jax.evaluation.scoring import saved_error_model, trials_of
from simreal_jax.inference import sampling, values
from simreal_jax.inference.bounds import Bounds, output_names
from simreal_jax.inference.forecast_file import stamped
from simreal_jax.inference.methods import baseline_step
from simreal_jax.models.autoregression import batches_ahead
from simreal_jax.models.forecaster import Forecaster
from simreal_jax.models.layers import Params
from simreal_jax.runs.error_models import ErrorModel
from simreal_jax.runs.loading import find_weights
from simreal_jax.runs.manifest import Manifest
from simreal_jax.runs.weights import Weights
from simreal_jax.sources.memory import as_dataset
from simreal_jax.sources.recordings import opened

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
    _fitted: dict[tuple, ErrorModel] = dataclasses.field(default_factory=dict, init=False)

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
        **options: Any,
    ) -> xarray.Dataset:
        """Forecasts `frames` frames, with the axes (t, y, x), as `simreal predict` does.

        `dataset` may have its axes in any order, or be a path. The input is its last frames, or
        those from number `start` on. `stride` and the `options` are those of `simreal_jax.read`.
        A grid or time step unlike those of training is corrected or refused, unless `force` is set.
        A `method` of "dmd", "taylor" or "linear" is fitted to the run's store, and used instead.
        A `level` such as 0.9 adds bounds for each field, as u_lower and u_upper, and the attribute
        `horizon`. `domain` says whether the input is "sim" or "exp", if it could be either.
        """
        if level is not None:
            check_level(level)
        domains = [*(self.manifest.fields if self.manifest else ())]
        if domain not in (None, *domains):
            raise unknown("domain", str(domain), domains)
        conditions = {d: c for d, c in self.conditions.items() if domain in (None, d)}
        with opened(dataset, **options) as recording:
            trained, stride, step = sampling.matched(recording, stride, conditions, force)
            start, names = self._start(recording, start, step), self._names(recording)
            window = recording.window(names, start, start + (self.frames - 1) * step + 1, stride)
        sources = filter(None, [*self.conditions.values(), trained])  # the last has priority
        known = {k: unit for c in sources for k, unit in c.units.items() if k in self.fields}
        factors = values.in_trained_units(recording, known)
        inputs = {name: x[::step] * factors[name] for name, x in window.items()}
        values.check_sign(inputs, recording)
        baseline, run, store = None, self.run, options.get("store")
        if method != "network":
            data = self._training_data(method, infer, store)
            if domain:
                data = dataclasses.replace(data, fields={domain: data.fields[domain]})
            grid = inputs[names[0]].shape[1:]
            baseline, domain = baseline_step(method, data, names, grid, trained)
            run = f"{run.rpartition(':')[0]}: the {method} baseline of {domain}"
        given, bounded = recording.parameters, None
        domain = domain or self.forecaster.likely_domain(self.params, inputs)
        domain = domain or next((d for d, c in conditions.items() if c is trained), "")
        if level is not None:
            bounded = functools.partial(self._bounds, level, domain, method, baseline, store)
        fields, about = self._forecast(
            inputs, given, frames, infer, fill, trained, domain, baseline, bounded
        )
        units = known | dict(recording.units)
        for name in self.fields:
            for part in fields.keys() & {*output_names(name, level is not None)}:
                fields[part] /= factors.get(name, 1)
                if name in units:
                    units[part] = units[name]
        recording = dataclasses.replace(recording, units=units)
        forecast = recording.labelled(fields, start + self.frames * step, stride, step)
        return stamped(forecast.assign_attrs(about), run)

    def __call__(
        self,
        fields: Mapping[str, ArrayLike],
        parameters: Mapping[str, float] | None = None,
        frames: int | None = None,
        infer: Sequence[str] = (),
        fill: bool = False,
    ) -> dict[str, Any]:
        """Forecasts from {field: (T, H, W)}, in physical units. NaN means invalid.

        A field that the run's store has but this model never trained on, such as pressure after
        Experiment only, is ignored and gets no forecast. `frames` says how many to forecast; past
        the first T, the model is fed its own forecast. `infer` names fields to forecast from the
        others, such as ["p"] from u and v. A point with no valid input stays NaN, unless `fill` is
        set. Fields from xarray go through `predict`, and come back with their coordinates.
        """
        for name in fields:
            if name not in (scale.name for scale in self.forecaster.statistics.fields):
                raise unknown("field", name, self.fields)
        if (dataset := as_dataset(fields)) is not None:
            forecast = self.predict(dataset, frames, infer=infer, fill=fill, parameters=parameters)
            return {str(name): array for name, array in forecast.items()}
        inputs = {n: with_nan(fields[n]).astype(np.float32) for n in self.fields if n in fields}
        shapes = {array.shape for array in inputs.values()}
        if len(shapes) != 1 or any(len(s) != 3 or s[0] != self.frames or 0 in s for s in shapes):
            raise UserError(
                f"Expected any of {listing(self.fields)}, all of one shape ({self.frames}, H, W), "
                f"and got {listing(f'{name} {np.shape(a)}' for name, a in fields.items())}."
            )
        grid, domains = shapes.pop()[1:], [*self.conditions.values()]
        sampling.check_size(grid, domains)
        alike = (c for c in domains if c.grid == grid and {*c.fields} == {*inputs})
        known = next(alike, None), self.forecaster.likely_domain(self.params, inputs)
        return self._forecast(inputs, parameters or {}, frames, infer, fill, *known)[0]

    def _forecast(
        self,
        inputs: Frames,
        parameters: Mapping[str, float],
        frames: int | None,
        infer: Sequence[str],
        fill: bool,
        trained: Conditions | None,
        domain: str,
        baseline: Callable[[Fields], Fields] | None = None,
        bounded: Callable[[Frames, Sequence[str]], Bounds] | None = None,
    ) -> tuple[Frames, dict[str, Any]]:
        """The forecast with any bounds, and the attributes that describe those bounds."""
        frames = self.frames if frames is None else frames
        if not isinstance(frames, numbers.Integral) or frames < 1:
            raise UserError(f"frames is {frames!r}. Give a whole number from 1 up.")
        if missing := [name for name in self.parameters if name not in parameters]:
            raise UserError(
                f"The model needs {listing(missing)}. Add `parameters='{missing[0]}=VALUE'`."
            )
        empty = [name for name, x in inputs.items() if not (baseline or np.isfinite(x).any())]
        infer = self._inferring(infer, [name for name in empty if name in self.inferable])
        inputs = self._checked({n: x for n, x in inputs.items() if n not in infer}, infer, trained)
        shape = frames, *inputs[min(inputs)].shape[1:]
        field_of = {part: n for n in (*inputs, *infer) for part in output_names(n, bool(bounded))}
        size = 4 * len(field_of) * math.prod(shape)
        check_memory(f"A forecast of {frames:,} frames", size, "Ask for fewer.")
        bounds = bounded(inputs, infer) if bounded else None
        outputs = {name: np.empty(shape, np.float32) for name in field_of}
        given = {name: np.array([parameters[name]], np.float32) for name in self.parameters}

        def step(batch: Batch) -> Fields:
            if baseline:
                return baseline(batch.inputs)
            model = self.forecaster.on(domain)
            forecast = model.forecast(self.params, batch.inputs, given, bool(batch.fed_back))
            if infer:
                forecast |= model.infer(self.params, batch.inputs, given, infer)
            return forecast

        first = {name: jnp.asarray(x[None]) for name, x in inputs.items()}
        ahead = batches_ahead(step, Batch(first, {}, given))
        for start, block in zip(range(0, frames, self.frames), ahead, strict=False):
            found = {name: np.asarray(x)[0] for name, x in block.items()}
            found |= bounds.of(inputs, found, start // self.frames) if bounds else {}
            for name, output in outputs.items():
                output[start : start + self.frames] = found[name][: frames - start]
        unseen = {name: ~np.isfinite(x).any(0) for name, x in inputs.items()}
        for name, output in outputs.items() if not fill else ():
            output[:, unseen.get(field_of[name], np.all([*unseen.values()], 0))] = np.nan
        return outputs, bounds.announce(frames) if bounds else {}

    def _bounds(
        self,
        level: float,
        domain: str,
        method: str,
        baseline: Callable[[Fields], Fields] | None,
        store: Any,
        inputs: Frames,
        infer: Sequence[str],
    ) -> Bounds:
        """Each field is calibrated on `domain`, or on the other domain if only that one has it."""
        weights, grid = self.weights, inputs[min(inputs)].shape[1:]
        if weights is None:
            raise UserError("Intervals need a trained run. Load one with `simreal_jax.load`.")

        @functools.cache
        def data() -> Dataset:
            if not weights.manifest.contents:
                raise UserError(
                    f"This exported model has no intervals for an input of {listing(inputs)}. Give "
                    "the run instead, which can calibrate them, or export it again."
                )
            return own_dataset("the run", weights.manifest, store and os.fspath(store))

        def error_model(domain: str) -> ErrorModel:
            if not baseline and (saved := saved_error_model(weights, domain, [*inputs])):
                return saved
            if (key := (method, domain, *inputs)) not in self._fitted:
                trials = trials_of(data(), domain, weights, [*inputs])
                if baseline:
                    trials = dataclasses.replace(trials, forecast=lambda b: baseline(b.inputs))
                self._fitted[key] = fit_error_model(trials)
            return self._fitted[key]

        fields = weights.manifest.fields
        able = [d for d in reversed([*fields]) if {*inputs} <= {*fields[d]}]
        if not self.conditions and not domain:  # an earlier release did not record the grids
            able.sort(key=lambda d: data().grid(d) != grid)
        able.sort(key=lambda d: d != domain)
        models = {}
        for name in (*inputs, *infer):
            if not (having := [d for d in able if name in fields[d]]):
                raise UserError(
                    f"No domain of the run has all of {listing(dict.fromkeys([*inputs, name]))}, "
                    "so their bounds cannot be calibrated. Take fewer with `fields`."
                )
            models[name] = error_model(having[0])
        return Bounds(level, domain or able[0], grid, models)

    def _training_data(self, method: str, infer: Sequence[str], store: Any) -> Dataset:
        if infer:
            raise UserError(f"Only the network can infer a field. Leave out `method='{method}'`.")
        if not (self.manifest and self.manifest.contents):
            raise UserError("A baseline needs the run's data, so give the run and not an export.")
        return own_dataset("the run", self.manifest, store and os.fspath(store))

    def _checked(self, inputs: Frames, infer: Sequence[str], trained: Conditions | None) -> Frames:
        if not inputs:
            raise UserError(f"The input has no valid value but {listing(infer)}. Give more fields.")
        inputs = values.without_filled_mask(inputs, trained) if trained else inputs
        values.check_zeros(inputs)
        overall = {s.name: Range(s.mean, s.std) for s in self.forecaster.statistics.fields}
        ranges = {d: c.ranges for d, c in self.conditions.items() if c.ranges} or {"sim": overall}
        for name, x in inputs.items():
            if not np.isfinite(x).any():
                raise UserError(
                    f"{name} has no valid value in the {self.frames} input frames. Choose others "
                    "with `start`, or check `invalid` and `view`."
                )
            known = [each[name] for each in ranges.values() if name in each]
            values.check_range(name, x, known or [overall[name]])
        if infer:
            values.check_inference(inputs, infer, ranges.get("sim", overall))
        return inputs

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
            _log.warning("Leaving out %s, which the model was not trained on.", listing(unused))
        return names
