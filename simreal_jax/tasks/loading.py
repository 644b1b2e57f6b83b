"""Loading a run's weights for use."""

import os
from typing import TypeVar

from simreal_jax.errors import UserError
from simreal_jax.runs.loading import find_weights
from simreal_jax.runs.weights import Weights
from simreal_jax.tasks import Task, task_of
from simreal_jax.tasks.run_data import own_dataset

_Kind = TypeVar("_Kind", bound=Task)


def load_weights(
    run: str | os.PathLike[str], stage: str | None = None, step: int | None = None
) -> Weights:
    """The newest weights, or those of a stage or a step, if they suit the run's network."""
    weights = find_weights(run, stage, step)
    return task_of(weights.manifest.config).check_shapes(weights, run)


def required_task(kind: type[_Kind], weights: Weights, cure: str) -> _Kind:
    """The task of these weights, for a command that works only with this kind."""
    if not isinstance(task := task_of(weights.manifest.config), kind):
        raise UserError(f"This run has another task: {task.summary}. {cure}")
    return task


def calibrated(
    weights: Weights, run: object, store: str | None = None
) -> tuple[Weights, list[str]]:
    """The weights with their intervals, and the reasons why any are missing.

    Those that were not saved are calibrated now, on the run's own data. An export has no data.
    """
    task = task_of(weights.manifest.config)
    if task.is_calibrated(weights) or not weights.manifest.contents:
        return weights, []
    try:
        examples = task.examples(own_dataset(run, weights.manifest, store))
    except UserError as error:
        return weights, [] if weights.fitted.intervals else [str(error)]
    intervals, reasons = task.calibrate(examples, weights)
    return weights.with_fitted(intervals=intervals), reasons
