"""Running a protocol's stages, with validation and checkpoints along the way."""

import contextlib
import logging
from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp

from simreal_jax.data.dataset import Dataset
from simreal_jax.data.pipeline import data_mesh, replicated, training_batches
from simreal_jax.errors import UserError
from simreal_jax.evaluation.scoring import validate
from simreal_jax.models.adaptation import blended
from simreal_jax.models.layers import Params
from simreal_jax.runs.checkpoints import Checkpoint, Save
from simreal_jax.runs.loading import find_weights
from simreal_jax.runs.manifest import Manifest
from simreal_jax.runs.weights import Weights
from simreal_jax.training.interrupts import Stop
from simreal_jax.training.logs import Log
from simreal_jax.training.progress import Progress
from simreal_jax.training.protocols import Stage, batches_drawn, stages_of
from simreal_jax.training.step import Objective, State, empty_losses, make_step
from simreal_jax.training.workload import Workload

_VALIDATION_METRICS = ("rmse", "rel_l2", "frmse")
_PROFILED_UPDATES = 3

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Loop:
    """What stays the same from a run's first update to its last."""

    manifest: Manifest
    workdir: Path
    dataset: Dataset
    workload: Workload
    objective: Objective
    save: Save
    log: Log
    stop: Stop  # once it says so, the loop saves and raises KeyboardInterrupt

    def run(self, params: Params, resume: Checkpoint | None) -> None:
        """Trains to the protocol's end from `params`, which are those of `resume` if given."""
        stages, sharding = stages_of(self.manifest.config), replicated(self.objective.mesh)
        done = resume.step if resume else 0
        for stage in stages:
            end = self.manifest.stage_ends[stage.name]
            if done >= end:
                continue
            # A stage starts its optimiser afresh from the weights that the last one left.
            optimizer = jax.jit(stage.start, out_shardings=sharding)(params)
            if resume and resume.stage == stage.name:
                optimizer = resume.restore("optimizer", optimizer, sharding)
            drawn = {domain: jnp.int32(n) for domain, n in batches_drawn(stages, done).items()}
            state = jax.device_put(State(params, optimizer, drawn), sharding)
            state = (
                self._stage(stage, state, done, end) if stage.weights else self._blend(state, end)
            )
            params, done = state.params, end

    def _blend(self, state: State, step: int) -> State:
        """Mixes in the end of the stage before the last, whose save has finished by now."""
        earlier = [end for end in self.manifest.stage_ends.values() if end < step][-2]
        params = find_weights(self.workdir, step=earlier).params
        params = jax.device_put(params, replicated(self.objective.mesh))
        state = state._replace(params=blended(params, state.params, self.manifest.config.blend))
        self.log.write(step, self.manifest.stage_at(step), self._validate(step, state.params))
        self._save(step, state)
        return state

    def _stage(self, stage: Stage, state: State, done: int, end: int) -> State:
        spec, mesh = self.manifest.config, self.objective.mesh
        workload = self.workload
        _log.info("Compiling stage %s.", stage.name)
        update = (make_step if self.objective.pmap else workload.compiled)(self.objective, stage)
        losses = empty = jax.device_put(empty_losses(stage), replicated(mesh))
        with contextlib.ExitStack() as stack:
            stage_done = stage.steps - (end - done)
            progress = Progress(stage, stage_done, self.log, workload.flops(stage))
            profiler = stack.enter_context(contextlib.ExitStack())
            stack.callback(progress.close)
            streams = {}
            for domain in stage.weights:
                first = int(state.drawn[domain])
                streams[domain] = training_batches(
                    self.dataset, domain, spec.batch_size, spec.seed, first, mesh
                )
                stack.callback(streams[domain].close)

            for step in range(done + 1, end + 1):
                report, check, keep = (
                    step % every == 0 or step == end
                    for every in (spec.log_every, spec.validate_every, spec.checkpoint_every)
                )
                if step == spec.profile_step:
                    with progress.paused():
                        profiler.enter_context(jax.profiler.trace(self.log.tensorboard))
                with progress.reading():
                    batches = {domain: next(stream) for domain, stream in streams.items()}
                state, losses = update(state, losses, batches)
                progress.queued(step, losses, report)
                if report:
                    losses = empty
                if spec.profile_step and step == spec.profile_step + _PROFILED_UPDATES - 1:
                    with progress.paused():
                        profiler.close()
                stop = self.stop(step)
                if check:
                    with progress.paused():
                        progress.validated(step, self._validate(step, state.params))
                if keep or stop:
                    with progress.paused():
                        self._save(step, state)
                if stop:
                    raise KeyboardInterrupt
        return state

    def _validate(self, step: int, params: Params) -> dict[str, float]:
        spec = self.manifest.config
        params = jax.device_put(params, replicated(data_mesh()))  # scoring splits windows alone
        predictor = Weights(self.manifest, step, params).predictor()
        results = validate(self.dataset, predictor, spec.validation_windows, spec.batch_size)
        values: dict[str, float] = {}
        for domain, scores in results.items():
            values |= {f"val/{domain}/{m}": scores[m] for m in _VALIDATION_METRICS if m in scores}
            by_field = scores.get("fields", {}).items()
            values |= {f"val/{domain}/{field}/rmse": s["rmse"] for field, s in by_field if s}
            inferred = scores.get("inferred", {}).items()
            values |= {f"val/{domain}/{f}/inferred_rmse": s["rmse"] for f, s in inferred if s}
        return values

    def _save(self, step: int, state: State) -> None:
        if not _all_finite(state):
            raise UserError(
                f"The weights are not finite after step {step}, so they were not saved. Lower "
                "--config.learning_rate, or look for huge values in the data."
            )
        self.log.publish()
        self.save(step, state.params, state.optimizer)


@jax.jit
def _all_finite(state: State) -> jax.Array:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(state)]).all()
