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
from simreal_jax.evaluation import conformal
from simreal_jax.evaluation.intervals import Calibration
from simreal_jax.inference.bounds import output_names
from simreal_jax.inference.sampling import differences
from simreal_jax.models.model import Predict
from simreal_jax.piv.chain import Chain
from simreal_jax.piv.fluids import Physics
from simreal_jax.piv.regions import Velocity
from simreal_jax.piv.sensor import clusters, spread
from simreal_jax.runs.weights import Weights
from simreal_jax.sources.sensor import averaged
from simreal_jax.tasks.loading import calibrated, load_weights, required_task
from simreal_jax.tasks.reconstruct.intervals import features, saved_errors
from simreal_jax.tasks.reconstruct.model import describe, input_names
from simreal_jax.tasks.reconstruct.task import Reconstruction

_POINTS_AT_A_TIME = 2**14  # in the frames of all windows that the network takes at once
_FRAMES_TO_CHECK = 100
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
    def of(
        cls, run: str | os.PathLike[str] | None, level: float | None, store: str | None
    ) -> "Request | None":
        """Checks both before any frame is read. Without a run, there is no request."""
        if run is None:
            if level is not None:
                raise UserError("Only a trained run gives intervals. Give `run` with `level`.")
            return None
        weights = load_weights(run)
        task = required_task(
            Reconstruction, weights, "Train one with `simreal train joint:reconstruct`."
        )
        request = cls(task, weights, level)
        if level is not None:
            conformal.check_level(level)
            weights, reasons = calibrated(weights, run, store)
            if not weights.fitted.intervals:
                raise UserError(
                    " ".join([f"{run} has no intervals.", *reasons, "Or leave out `level`."])
                )
            request = cls(task, weights, level)
            highest = min(request.calibration(name).highest_level for name in request.fields)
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

    def calibration(self, name: str) -> Calibration:
        """That of a field's bounds."""
        saved = saved_errors(self.weights, self.domain_of(name))
        return next(errors.calibration for errors in saved if errors.name == name)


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
        known = describe(trained.name, inputs, trained.averaging)
        statistics = dataclasses.replace(weights.fitted.statistics, domains=(known,))
        predict = request.task.true_flow(weights.with_fitted(statistics=statistics))
        simulated = (name for name in request.fields if request.domain_of(name) == "sim")
        unbounded = () if force else tuple(simulated)
        job = cls(request, chain, predict, known, unbounded)
        for difference in differences(recording, weights.manifest.conditions[trained.name]):
            _log.info("%s The test on hidden vectors shows whether that matters.", difference)
        return dataclasses.replace(job, notes=(job._verdict(inputs, targets, force), *job._notes()))

    def of_block(self, velocity: Velocity) -> Frames:
        """The corrected components, any pressure and bounds, and `measured`."""
        inputs, plan, level = self.chain.inputs(velocity), self.chain.plan, self.request.level
        fields = self._corrected(inputs)
        result: Frames = {}
        for field in self.scales.fields:
            x, name, width = fields[field.name], field.name, np.zeros((), np.float32)
            if level is not None:
                found = [*features(inputs, name, x, field.std)]
                width = field.std * self.request.calibration(name).half_widths(found, [level])[0]
            if name == "p" and plan:
                width = (plan.physics.density or 1) * width
                x = plan.relative(x + 0 * inputs["p_chain"])
            x = x + 0 * inputs["edge"]  # it is NaN in every body
            width = np.nan * width if name in self.unbounded else width
            parts = output_names(name, level is not None)
            result |= zip(parts, (x, x - width, x + width), strict=False)
        if "p" not in result and plan and plan.dt:
            result["p"] = plan.of_frames(np.stack([result["u"], result["v"]]))
        return result | {"measured": np.isfinite(inputs[f"{self.chain.names[0]}_raw"])}

    def _corrected(self, inputs: Frames) -> Frames:
        """A weighted mean over overlapping windows. Their middle frames count most."""
        depth = self.request.weights.manifest.config.data.frames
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
        return {name: (x / total).astype(np.float32) for name, x in sums.items()}

    def _verdict(self, inputs: Frames, targets: Frames, force: bool) -> str:
        """Compares the run with the chain on vectors that were hidden from both."""
        fields, averaging = self._corrected(inputs), self.scales.averaging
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
        if request.has_pressure:
            notes.append(
                "The pressure's correction was learned from the simulation alone. It includes the "
                "viscous stresses and body forces of that flow."
            )
        elif self.chain.plan:
            notes.append("The run has not learned to correct the pressure.")
        if request.level is not None:
            simulated = [name for name in request.fields if request.domain_of(name) == "sim"]
            if measured := [name for name in request.fields if name not in simulated]:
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
    depth = request.weights.manifest.config.data.frames
    if (wanted := [name for name in request.fields if name != "p"]) != [*chain.names]:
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
    if "p" in request.fields and not chain.has_pressure:
        raise UserError(
            "The run uses the pressure of each frame, and this input gives only the mean pressure, "
            f"because {chain.plan and chain.plan.no_frames}. Correct that, or leave out `run`."
        )
