"""What follows a run's last update: calibrating its intervals, and scoring it."""

import json
import logging
from pathlib import Path
from typing import Any

from simreal_jax.data.json_files import write_json
from simreal_jax.parallel import hosts
from simreal_jax.runs.loading import find_checkpoints
from simreal_jax.runs.manifest import RESULTS
from simreal_jax.tasks import task_of
from simreal_jax.tasks.run_data import own_dataset
from simreal_jax.tasks.scoring import evaluate

_log = logging.getLogger(__name__)


def finish(workdir: Path, store: str | None = None) -> dict[str, Any]:
    """Writes results.json, which marks the run as finished, and returns its content.

    It needs only the checkpoints and the data, so it can be repeated. Every host takes part.
    """
    calibrate(workdir, store)
    results = evaluate(workdir, store=store)
    if hosts.is_first():
        write_json(workdir / RESULTS, results)
    return json.loads(json.dumps(results))


def calibrate(workdir: Path, store: str | None = None) -> None:
    """Saves in the last checkpoint what its model needs to give intervals."""
    _log.info("Calibrating the intervals on the validation windows.")
    last = find_checkpoints(workdir)[-1]
    task, weights = task_of(last.manifest.config), last.weights().with_fitted(intervals=())
    examples = task.examples(own_dataset(workdir, last.manifest, store))
    intervals, _ = task.calibrate(examples, weights)  # the scores say why a domain has none
    hosts.meet("calibrated")
    if hosts.is_first():
        last.replace_fitted(weights.with_fitted(intervals=intervals).fitted)
    hosts.meet("saved")
