"""Running a protocol's stages, with validation and checkpoints along the way."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np

from simreal_jax.config.specs import RunSpec
from simreal_jax.config.stages import Stage, stages_of
from simreal_jax.data.dataset import Dataset
from simreal_jax.data.pipeline import data_mesh, replicated, training_groups
from simreal_jax.errors import UserError
from simreal_jax.models.adaptation import blended
from simreal_jax.models.layers import Params
from simreal_jax.runs.checkpoints import Checkpoint, Save
from simreal_jax.runs.fitted import Fitted
from simreal_jax.runs.loading import find_weights
from simreal_jax.runs.manifest import Manifest
from simreal_jax.runs.weights import Weights
from simreal_jax.tasks.scoring import validate
from simreal_jax.training.interrupts import stop_requests
from simreal_jax.training.logs import Log
from simreal_jax.training.progress import Progress
from simreal_jax.training.protocols import batches_drawn, run_stages
from simreal_jax.training.step import Losses, State, Step
from simreal_jax.training.workload import Workload
from simreal_jax.waiting import progress

_log = logging.getLogger(__name__)

_VALIDATION_METRICS = ("rmse", "rel_l2", "frmse")
_PROFILED_UPDATES = 3


@dataclass
class Loop:
    """A run from its first update to its last. Only `fitted` changes, at each refit."""

    manifest: Manifest
    workdir: Path
    dataset: Dataset
    fitted: Fitted
    workload: Workload
    resume: Checkpoint | None
    save: Save
    log: Log

    def run(self, params: Params) -> None:
        """Trains to the protocol's end from `params`, which are those of `resume` if it is set."""
        done, ends = self.resume.step if self.resume else 0, self.manifest.stage_ends
        remaining = [stage for stage in stages_of(self.manifest.config) if ends[stage.name] > done]
        run_stages(self._stage, remaining, params)

    def _stage(self, params: Params, stage: Stage) -> Params:
        step, end = self.workload.step(stage), self.manifest.stage_ends[stage.name]
        resume = self.resume if self.resume and self.resume.stage == stage.name else None
        done = resume.step if resume else end - stage.steps
        if not stage.weights:
            return self._blend(self._start(step, params, done, resume)[0], end)
        _log.info("Compiling stage %s.", stage.name)
        try:
            with progress(doing="Compiling"):
                step = self.workload.grouped(step)
                update = self.workload.compiled(step)  # first, so that less is in memory meanwhile
                state, losses = self._start(step, params, done, resume)
            return self._updates(step, update, state, losses, range(done + 1, end + 1))
        except jax.errors.JaxRuntimeError as error:
            raise step.layout.explained(error, self.manifest.config.batch_size) from None

    def _start(
        self, step: Step, params: Params, done: int, resume: Checkpoint | None
    ) -> tuple[State, Losses]:
        """Starts the optimiser afresh, unless the run resumes in the middle of this stage."""
        sharding = replicated(step.layout.mesh)
        drawn = batches_drawn(stages_of(self.manifest.config), done)
        params = jax.device_put(params, sharding)
        state, losses = jax.jit(step.start, out_shardings=sharding, donate_argnums=0)(params, drawn)
        if resume:
            state = state._replace(optimizer=resume.optimizer(state.optimizer, sharding))
        return state, losses

    def _blend(self, state: State, step: int) -> Params:
        """Mixes in the weights from the end of the stage before the last, which are saved."""
        earlier = [end for end in self.manifest.stage_ends.values() if end < step][-2]
        params = find_weights(self.workdir, step=earlier).params
        params = jax.device_put(params, jax.tree.map(lambda x: x.sharding, state.params))
        state = state._replace(params=blended(params, state.params, self.manifest.config.blend))
        weights = self._refitted(step, state)
        self.log.write(step, self.manifest.stage_at(step), self._validate(weights))
        self._save(weights, state)
        return state.params

    def _updates(
        self, plan: Step, update: Callable, state: State, empty: Losses, steps: range
    ) -> Params:
        spec, stage, mesh = self.manifest.config, plan.stage, plan.layout.mesh
        losses, groups = empty, _groups(spec, steps, plan.group)
        with stop_requests() as should_stop, contextlib.ExitStack() as stack:
            bar = Progress(stage, stage.steps - len(steps), self.log, self.workload.flops(stage))
            profiler = stack.enter_context(contextlib.ExitStack())
            stack.callback(bar.close)
            streams = {}
            for domain in stage.weights:
                shift = int(state.drawn[domain]) - steps[0]
                firsts = [group[0] + shift for group in groups]
                streams[domain] = training_groups(
                    self.dataset, domain, spec.batch_size, spec.seed, firsts, plan.group, mesh
                )
                stack.callback(streams[domain].close)

            for group in groups:
                step, count = group[-1], [np.int32(len(group))] * (plan.group > 1)
                report, check, keep = (
                    step % every == 0 or step == steps[-1]
                    for every in (spec.log_every, spec.validate_every, spec.checkpoint_every)
                )
                if group[0] == spec.profile_step:
                    with bar.paused():
                        profiler.enter_context(jax.profiler.trace(self.log.tensorboard))
                with bar.reading():
                    batches = {domain: next(stream) for domain, stream in streams.items()}
                state, losses = update(state, losses, batches, *count)
                bar.queued(group, losses, report)
                if report:
                    losses = empty
                if spec.profile_step and step == spec.profile_step + _PROFILED_UPDATES - 1:
                    with bar.paused():
                        profiler.close()
                stop = any([*map(should_stop, group)])
                if check or keep:
                    with bar.paused():
                        weights = self._refitted(step, state)
                        if check:
                            bar.validated(step, self._validate(weights))
                        if keep or stop:
                            self._save(weights, state)
                elif stop:  # there may be no time to refit
                    with bar.paused():
                        self._save(Weights(self.manifest, step, state.params, self.fitted), state)
                if stop:
                    raise KeyboardInterrupt
        return state.params

    def _refitted(self, step: int, state: State) -> Weights:
        params = jax.device_put(
            state.params, replicated(data_mesh())
        )  # scoring splits only windows
        weights = Weights(self.manifest, step, params, self.fitted)
        weights = self.workload.task.refit(self.dataset, weights)
        self.fitted = weights.fitted
        return weights

    def _validate(self, weights: Weights) -> dict[str, float]:
        values: dict[str, float] = {}
        for domain, scores in validate(self.dataset, weights).items():
            values |= {f"val/{domain}/{m}": scores[m] for m in _VALIDATION_METRICS if m in scores}
            by_field = scores.get("fields", {}).items()
            values |= {f"val/{domain}/{field}/rmse": s["rmse"] for field, s in by_field if s}
            inferred = scores.get("inferred", {}).items()
            values |= {f"val/{domain}/{f}/inferred_rmse": s["rmse"] for f, s in inferred if s}
        return values

    def _save(self, weights: Weights, state: State) -> None:
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state)):
            raise UserError(
                f"The weights are not finite after step {weights.step}, so they were not saved. "
                "Lower config.learning_rate, or look for huge values in the data."
            )
        self.log.publish()
        self.save(dataclasses.replace(weights, params=state.params), state.optimizer)


def _groups(spec: RunSpec, steps: range, most: int) -> list[range]:
    """Cuts the steps into groups of at most `most`. A group ends wherever the loop has a duty."""
    periods = spec.log_every, spec.validate_every, spec.checkpoint_every
    traced = (spec.profile_step, spec.profile_step + _PROFILED_UPDATES) if spec.profile_step else ()
    groups, first = [], steps.start
    while first < steps.stop:
        duties = [first + -first % period + 1 for period in periods]
        stop = min(first + most, steps.stop, *duties, *(step for step in traced if step > first))
        groups.append(range(first, stop))
        first = stop
    return groups
