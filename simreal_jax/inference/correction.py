"""A run of the reconstruction task, applied to a recording's frames."""

import dataclasses
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from simreal_jax.data.pipeline import Batch
from simreal_jax.data.recording import Frames, Recording
from simreal_jax.data.statistics import DomainStatistics
from simreal_jax.errors import UserError, listing
from simreal_jax.inference.sampling import differences
from simreal_jax.models.model import Predict
from simreal_jax.piv.chain import Chain
from simreal_jax.piv.fluids import Physics
from simreal_jax.piv.regions import Velocity
from simreal_jax.piv.sensor import clusters, spread
from simreal_jax.runs.weights import Weights
from simreal_jax.sources.sensor import averaged
from simreal_jax.tasks.loading import calibrated, load_weights, required_task
from simreal_jax.tasks.reconstruct.intervals import FieldErrors, features, saved_errors
from simreal_jax.tasks.reconstruct.model import describe, has_snapshots, input_names
from simreal_jax.tasks.reconstruct.task import Reconstruction

_POINTS_AT_A_TIME = 2**14  # in the frames of all windows that the network takes at once
_FRAMES_TO_CHECK = 100
_TRUSTED = 0.5  # the power of the ratio of the pressure's errors that p_error believes
_TIE = 1.03
_WORSE = 1.1  # a run with more error than this times the chain's is refused,
_HARMLESS = 0.02  # unless the excess is below this share of the flow's spread

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    """A run, and the level of the bounds that are asked of it."""

    task: Reconstruction
    weights: Weights
    level: float | None

    @classmethod
    def of(cls, run: str | os.PathLike[str], level: float | None, store: str | None) -> "Request":
        """Checks the run before any frame is read."""
        weights = load_weights(run)
        task = required_task(
            Reconstruction, weights, "Train one with `simreal train joint:reconstruct`."
        )
        request = cls(task, weights, level)
        if level is not None:
            weights, reasons = calibrated(weights, run, store)
            if not weights.fitted.intervals:
                raise UserError(
                    " ".join([f"{run} has no intervals.", *reasons, "Or leave out `level`."])
                )
            request = cls(task, weights, level)
            highest = min(request.errors(n).calibration.highest_level for n in request.components)
            if level > highest:
                raise UserError(
                    f"{run} had too few validation windows for a `level` of {level:g}. Give at "
                    f"most {highest:g}, or train on longer recordings."
                )
        return request

    @property
    def fields(self) -> list[str]:
        """The fields of the run's data."""
        return [*self.weights.fitted.statistics.names]

    @property
    def components(self) -> list[str]:
        """Those of the velocity."""
        return [name for name in self.fields if name != "p"]

    @property
    def depth(self) -> int:
        """The number of frames that the network takes together."""
        is_alone = has_snapshots(self.weights.fitted.statistics)
        return 1 if is_alone else self.weights.manifest.config.data.frames

    @property
    def has_pressure(self) -> bool:
        """Whether the run has learned to correct the pressure."""
        return "p" in self.weights.fields

    def suited(self, physics: Physics) -> Physics:
        """A learned pressure has its viscous stresses, so the chain must add none."""
        if self.has_pressure and physics.viscosity and not physics.fluid:
            raise UserError("The run's pressure includes viscous stresses. Leave out `viscosity`.")
        return dataclasses.replace(physics, viscosity=0) if self.has_pressure else physics

    def domain_of(self, name: str) -> str:
        """Where a field's bounds were calibrated: on the experiment if that has the field."""
        return "exp" if name in self.weights.manifest.fields.get("exp", ()) else "sim"

    def errors(self, name: str) -> FieldErrors:
        """A field's errors on validation data. The run must have intervals."""
        saved = saved_errors(self.weights, self.domain_of(name))
        return next(errors for errors in saved if errors.name == name)

    def ratio(self, domain: str, names: Sequence[str]) -> float | None:
        """Their validation error over that of the classical result, if the run has saved it."""
        saved = saved_errors(self.weights, domain)
        known = [each.ratio for each in saved if each.name in names and each.ratio is not None]
        return float(np.mean(known)) if known else None


@dataclass(frozen=True)
class Correction:
    """The run's network, with the scales of one recording."""

    request: Request
    chain: Chain
    predict: Predict
    scales: DomainStatistics  # those of the recording
    unbounded: tuple[str, ...]  # the fields whose bounds are NaN
    notes: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, request: Request, recording: Recording, chain: Chain, sample: Velocity, force: bool
    ) -> "Correction":
        """Checks that the run suits the recording, and scores it on a sample of its frames."""
        weights = request.weights
        _check(request, recording, chain)
        inputs, targets = chain.hiding(
            sample := sample[:, :_FRAMES_TO_CHECK],
            clusters(sample.shape[1:], np.random.default_rng(0)),
        )
        inputs = {name: inputs[name] for name in input_names(request.fields)}
        trained = weights.fitted.statistics.domains[-1]  # the experiment, if the run had one
        known = describe(trained.name, inputs, trained.averaging, trained.kind)
        statistics = dataclasses.replace(weights.fitted.statistics, domains=(known,))
        predict = request.task.true_flow(weights.with_fitted(statistics=statistics))
        simulated = (name for name in request.components if request.domain_of(name) == "sim")
        unbounded = () if force else tuple(simulated)
        job = cls(request, chain, predict, known, unbounded)
        for difference in differences(recording, weights.manifest.conditions[trained.name]):
            _log.info("%s The test on hidden vectors shows whether that matters.", difference)
        return dataclasses.replace(job, notes=(job._verdict(inputs, targets, force), *job._notes()))

    @property
    def corrects_velocity(self) -> bool:
        """Whether the run beat the classical velocity on its validation data.

        Hidden vectors cannot show that windows are undone, so the simulation decides a near tie.
        """
        sim, exp = (self.request.ratio(d, self.request.components) for d in ("sim", "exp"))
        if exp is None or 1 <= exp < _TIE:
            return (sim or exp or 0) < 1
        return exp < 1

    @property
    def corrects_pressure(self) -> bool:
        """Whether it beat the classical pressure there, and knows this kind of recording."""
        is_known = self.request.has_pressure and self.chain.kind == self.scales.kind
        return is_known and (self.request.ratio("sim", "p") or 0) < 1

    def of_block(self, velocity: Velocity) -> Frames:
        """The corrected components with any bounds, any pressure with its error, and `measured`."""
        inputs, plan, level = self.chain.inputs(velocity), self.chain.plan, self.request.level
        fields = self._corrected(inputs)
        result: Frames = {}
        for field in (field for field in self.scales.fields if field.name != "p"):
            name = field.name
            result[name] = x = fields[name] + 0 * inputs["edge"]  # it is NaN in every body
            if level is not None:
                found = [*features(inputs, name, fields[name], field.std)]
                width = self.request.errors(name).calibration.half_widths(found, [level])[0]
                width = width * (np.nan if name in self.unbounded else field.std)
                result |= {f"{name}_lower": x - width, f"{name}_upper": x + width}
        if plan and plan.has_frames and self.corrects_pressure:
            error = plan.of_frames(np.stack([inputs["u_chain"], inputs["v_chain"]]))["p_error"]
            result["p"] = plan.relative(fields["p"] + 0 * inputs["p_chain"])
            # A run gains less on measurements than on its own simulation.
            result["p_error"] = (self.request.ratio("sim", "p") or 1) ** _TRUSTED * error
        elif plan and plan.has_frames:
            result |= plan.of_frames(np.stack([result["u"], result["v"]]))
        return result | {"measured": np.isfinite(inputs[f"{self.chain.names[0]}_raw"])}

    def _corrected(self, inputs: Frames) -> Frames:
        """A weighted mean over overlapping windows. Their middle frames count most."""
        depth = self.request.depth
        frames, *grid = shape = inputs["edge"].shape
        starts = np.array([*range(0, frames - depth, max(1, depth // 2)), frames - depth])
        weights, total = np.hanning(depth + 2)[1:-1, None, None], np.zeros((frames, 1, 1))
        sums = {name: np.zeros(shape, np.float32) for name in self.request.fields}
        needed = input_names(self.request.fields)
        count = max(1, _POINTS_AT_A_TIME // (grid[0] * grid[1]))
        for some in np.split(starts, range(count, len(starts), count)):
            times = np.resize(some, count)[:, None] + np.arange(depth)
            windows: dict = {name: inputs[name][times] for name in needed}
            found = self.predict(Batch(windows, {}, {}, self.scales.name))
            np.add.at(total, times[: len(some)], weights)
            for name, x in found.items():
                for start, window in zip(some, np.asarray(x), strict=False):
                    sums[name][start : start + depth] += weights * window
        fields = {name: (x / total).astype(np.float32) for name, x in sums.items()}
        if not self.corrects_velocity:
            fields |= {name: inputs[f"{name}_chain"] for name in self.request.components}
        return fields

    def _verdict(self, inputs: Frames, targets: Frames, force: bool) -> str:
        """Compares the run with the chain on vectors that were hidden from both."""
        fields, averaging = self._corrected(inputs), self.scales.averaging * self.corrects_velocity
        ours = [averaged(fields[n], averaging, self.chain.cleaner.fluid) for n in targets]
        theirs, truth = [inputs[f"{n}_chain"] for n in targets], np.array([*targets.values()])
        if not (valid := np.isfinite(truth)).any():
            return "The input has too few vectors to compare the results with and without the run."
        run, chain = (np.sqrt(np.mean((np.array(x) - truth)[valid] ** 2)) for x in (ours, theirs))
        text = (
            f"On {valid[0].sum():,} vectors of this input that were hidden as a test, the RMS "
            f"error is {run:#.3g} with the run and {chain:#.3g} without it."
        )
        if run > _WORSE * chain + _HARMLESS * spread(truth) and not force:
            raise UserError(
                f"{text} The run does not suit it. Leave out `run`, or add `force=True`."
            )
        _log.info("%s", text)
        return text

    def _notes(self) -> Sequence[str]:
        request, notes = self.request, []
        if not self.corrects_velocity:
            notes.append("The velocity is the classical one, which was better on validation data.")
        if self.corrects_pressure:
            notes.append(
                "The pressure's correction was learned from the simulation alone. It includes the "
                "viscous stresses and body forces of that flow."
            )
        elif request.has_pressure and self.chain.kind != self.scales.kind:
            notes.append(
                f"The pressure is not corrected. The run learned that of {self.scales.kind}, and "
                f"the input is of another kind: {self.chain.kind or 'steady'}."
            )
        elif request.has_pressure:
            notes.append("The pressure is the classical one, which was better on validation data.")
        elif self.chain.plan:
            notes.append("The run has not learned to correct the pressure.")
        if request.level is not None:
            simulated = [name for name in request.components if request.domain_of(name) == "sim"]
            if measured := [name for name in request.components if name not in simulated]:
                notes.append(
                    f"The bounds of {listing(measured)} were calibrated on hidden vectors of the "
                    "experiment, so they include the noise of a measurement."
                )
            if simulated:
                verdict = "are NaN" if self.unbounded else "are too narrow for a measured flow"
                notes.append(
                    f"The bounds of {listing(simulated)} were calibrated on simulation alone, so "
                    f"they {verdict}."
                )
        for note in notes:
            _log.info("%s", note)
        return notes


def _check(request: Request, recording: Recording, chain: Chain) -> None:
    depth = request.depth
    if (wanted := request.components) != [*chain.names]:
        raise UserError(
            f"The run corrects {listing(wanted)}, and the input has {listing(chain.names)}. "
            "Choose the same with `fields`, or leave out `run`."
        )
    if recording.shape[0] < depth:
        raise UserError(
            f"The run takes {depth} frames at a time, and the input has {recording.shape[0]}. Give "
            "more, or leave out `run`."
        )
    if chain.plan and chain.plan.factors[1] < 0:
        raise UserError("The run needs a v that agrees with y. Read the input with `scale='v=-1'`.")
