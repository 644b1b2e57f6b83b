"""From a run's folder, or a lone checkpoint's, to a predictor."""

import os

import jax

from simreal_jax.data.pipeline import data_mesh, replicated
from simreal_jax.errors import UserError, listing, local_path, unknown
from simreal_jax.models.morph import initial_params
from simreal_jax.models.predictor import Forecaster, Predictor
from simreal_jax.runs.checkpoints import Checkpoint, is_checkpoint, list_checkpoints


def load(
    run: str | os.PathLike[str], stage: str | None = None, step: int | None = None
) -> Predictor:
    """The model in a run or a checkpoint's folder: the newest, or that of a stage or a step."""
    return predictor_of(find_checkpoints(run, stage, step)[-1])


def find_checkpoints(
    run: str | os.PathLike[str],
    stage: str | None = None,
    step: int | None = None,
    every: bool = False,
) -> list[Checkpoint]:
    """The newest checkpoint of each stage, or `every` one; of those only `stage` or `step`."""
    path = local_path(run)
    kept = [Checkpoint.at(path)] if is_checkpoint(path) else list_checkpoints(path)
    if not kept:
        raise UserError(
            f"There is no checkpoint in {path}. Give a run's work directory, or one of the "
            "numbered folders in its checkpoints/."
        )
    stages = dict.fromkeys(checkpoint.stage for checkpoint in kept)
    if stage is not None and stage not in stages:
        raise unknown("stage", stage, stages)
    kept = [checkpoint for checkpoint in kept if stage in (None, checkpoint.stage)]
    found = {c.step if every else c.stage: c for c in kept if step in (None, c.step)}
    if not found:
        steps = listing(checkpoint.step for checkpoint in kept)
        raise UserError(f"{path} has no such checkpoint at step {step}. Choose from: {steps}.")
    return list(found.values())


def predictor_of(checkpoint: Checkpoint) -> Predictor:
    """Reads the weights onto every device."""
    manifest = checkpoint.manifest
    forecaster = Forecaster.of(manifest.config, manifest.statistics)
    shapes = jax.eval_shape(lambda: initial_params(forecaster.network, 0))
    params = checkpoint.restore("params", shapes, replicated(data_mesh()))
    fields = manifest.learned_fields(checkpoint.step)
    return Predictor(forecaster, params, manifest.config.data.frames, fields)
