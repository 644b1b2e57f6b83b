"""Finding the weights in a run's folder, a checkpoint's folder or an exported file."""

import os

from simreal_jax.errors import UserError, listing, location, unknown
from simreal_jax.runs.checkpoints import Checkpoint, is_checkpoint, list_checkpoints
from simreal_jax.runs.weights import Weights, read_weights


def find_weights(
    run: str | os.PathLike[str], stage: str | None = None, step: int | None = None
) -> Weights:
    """The newest weights, or those of a stage or a step."""
    if (path := location(run)).is_dir() or not path.exists():
        return find_checkpoints(run, stage, step)[-1].weights()
    weights = read_weights(path)
    held = weights.manifest.stage_at(weights.step)
    if stage not in (None, held) or step not in (None, weights.step):
        raise UserError(
            f"{run} holds only step {weights.step}, of stage {held}. Export another from the run."
        )
    return weights


def find_checkpoints(
    run: str | os.PathLike[str],
    stage: str | None = None,
    step: int | None = None,
    every: bool = False,
) -> list[Checkpoint]:
    """The newest checkpoint of each stage, or `every` one, filtered by `stage` and `step`."""
    path = location(run)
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
