"""Scoring a run and its task's baselines, on every domain."""

import dataclasses
import logging
import os
from typing import Any

import jax

from simreal_jax.config.specs import TEST_MODES
from simreal_jax.data.dataset import Dataset, in_test_mode
from simreal_jax.data.splits import Windows
from simreal_jax.errors import UserError, unknown
from simreal_jax.evaluation.balanced import with_balanced
from simreal_jax.evaluation.probes import benchmark_probes
from simreal_jax.evaluation.rollouts import rollout_windows
from simreal_jax.evaluation.scoring import Scores, score_domain
from simreal_jax.models.model import Predict
from simreal_jax.runs.loading import find_checkpoints
from simreal_jax.runs.manifest import RESULTS_FORMAT
from simreal_jax.runs.weights import Weights
from simreal_jax.tasks import task_of
from simreal_jax.tasks.run_data import other_dataset, own_dataset, scored_fields

_log = logging.getLogger(__name__)


def evaluate(
    run: str | os.PathLike[str],
    stage: str | None = None,
    step: int | None = None,
    split: str = "test",
    store: str | None = None,
    test_mode: str = "all",
    every_checkpoint: bool = False,
    blocks: int = 1,
    transfer_to: str | None = None,
) -> dict[str, Any]:
    """Scores a run, and returns what `results.json` would hold. The run is not changed.

    By default it scores the newest checkpoint of each stage. `stage`, `step` and `every_checkpoint`
    choose others. It uses the windows that the run held out, even if the store has grown since.
    `store` is the new path of a store that has moved, and `transfer_to` is another store to score
    on instead. With `blocks` above 1, the scores are those of rollouts of that many forecasts.
    """
    if split not in ("test", "val"):
        raise unknown("split", split, ("test", "val"))
    if test_mode not in TEST_MODES:
        raise unknown("test mode", test_mode, TEST_MODES)
    checkpoints = find_checkpoints(run, stage, step, every_checkpoint)
    manifest = checkpoints[-1].manifest
    task = task_of(spec := manifest.config)
    models = {c.step: task.check_shapes(c.weights(), run) for c in checkpoints}
    if transfer_to is None:
        source = own_dataset(run, manifest, store)
    else:  # the other store also calibrates the intervals that are scored on it
        source = other_dataset(run, manifest, transfer_to)
        models = {step: model.with_fitted(intervals=()) for step, model in models.items()}
    dataset = task.examples(source)
    task.check_weights(models[checkpoints[-1].step], dataset, run)
    if blocks != 1 and not task.framing(dataset.all_fields).can_roll_out:
        raise UserError(f"{run} cannot be fed its own output. Leave out `blocks`.")
    if test_mode != "all" and dataset is not source:
        raise UserError(f"{run} is not scored on the benchmark's windows. Leave out `test_mode`.")
    windows, shared = (
        _windows(run, dataset, split, test_mode, blocks),
        scored_fields(manifest, dataset),
    )

    probes = {domain: benchmark_probes(dataset.store, domain) for domain in windows}
    scores: dict[Any, dict[str, Scores]] = {}
    for domain, found in windows.items():
        _log.info("Fitting the baselines of %s, and scoring %d windows.", domain, len(found))
        entrants: dict[Any, Predict] = {key: task.predictor(model) for key, model in models.items()}
        entrants |= task.baselines(dataset, domain)
        results = score_domain(
            dataset,
            domain,
            found,
            spec.batch_size,
            entrants,
            shared,
            blocks,
            probes[domain],
            full_spectrum=True,
        )
        for key, model in models.items():
            intervals = task.interval_scores(dataset, domain, found, model, shared, blocks)
            for name, own in intervals.pop("fields", {}).items():
                results[key]["fields"][name] |= own
            results[key] |= intervals
            if blocks == 1:
                results[key] |= task.other_scores(dataset, domain, found, model)
        for key, result in results.items():
            scores.setdefault(key, {})[domain] = result
    scores = {key: with_balanced(by_domain) for key, by_domain in scores.items()}
    return {
        "format": RESULTS_FORMAT,
        "protocol": spec.protocol,
        "devices": jax.device_count(),
        "resumed_at": list(manifest.resumed_at),
        "config": dataclasses.asdict(spec),
        "data": {
            "store": str(source.store.path),
            "description": dataset.store.description,
            "splits": dict(dataset.splits),
            "transfer": transfer_to is not None,
            "task": spec.data.task,
            "split": split,
            "test_mode": test_mode,
            "frames": spec.data.frames,
            "blocks": blocks,
            "shared_fields": list(shared),
            "windows": {domain: len(found) for domain, found in windows.items()},
            "probes": {d: len(inside) for d, inside in probes.items() if inside is not None},
        },
        "stages": [{"name": c.stage, "step": c.step, **scores.pop(c.step)} for c in checkpoints],
        "baselines": scores,
    }


def _windows(
    run: object, dataset: Dataset, split: str, test_mode: str, blocks: int
) -> dict[str, Windows]:
    chosen = {domain: in_test_mode(dataset, domain, split, test_mode) for domain in dataset.windows}
    if not any(chosen.values()):
        raise UserError(
            f"{run} has no {test_mode} window. Test modes need RealPDEBench's shipped splits; try "
            "another, or leave `test_mode` out."
        )
    return {d: rollout_windows(dataset, d, found, blocks) for d, found in chosen.items() if found}


def validate(examples: Dataset, weights: Weights) -> dict[str, Scores]:
    """The scores on a sample of each domain's validation windows, and the balanced scores."""
    task, scores = task_of(spec := weights.manifest.config), {}
    entrant, shared = {"model": task.predictor(weights)}, examples.shared_fields
    for domain, splits in examples.windows.items():
        windows = splits["val"].thinned(spec.validation_windows)
        found = score_domain(examples, domain, windows, spec.batch_size, entrant, shared)["model"]
        scores[domain] = found | task.other_scores(examples, domain, windows, weights)
    return with_balanced(scores)
