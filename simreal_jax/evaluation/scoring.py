"""Scoring models and baselines on every domain of a dataset."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import jax
from tqdm import tqdm

from simreal_jax.data.dataset import Dataset, changes, in_test_mode, open_dataset
from simreal_jax.data.splits import Windows
from simreal_jax.errors import UserError, listing, local_path
from simreal_jax.evaluation.balanced import balanced_scores
from simreal_jax.evaluation.baselines import Forecast, baselines
from simreal_jax.evaluation.metrics import Scorer
from simreal_jax.evaluation.rollouts import rolled_out, rollout_batches, rollout_windows
from simreal_jax.models.predictor import Predictor
from simreal_jax.runs.loading import find_checkpoints, predictor_of
from simreal_jax.runs.manifest import FORMAT

# Metric names to numbers, and for a domain also "by_lead" and "fields": the same by field.
Scores = dict[str, Any]


def evaluate_run(
    run: str | os.PathLike[str],
    stage: str | None = None,
    step: int | None = None,
    split: str = "test",
    store: str | None = None,
    test_mode: str = "all",
    every_checkpoint: bool = False,
    blocks: int = 1,
) -> dict[str, Any]:
    """What `results.json` holds, for each stage's newest checkpoint or for the one named.

    The windows are those the run held out, even if the store has grown since. `store` says where
    it is now, if it has moved. With `blocks`, every score is over rollouts of that many blocks.
    """
    checkpoints = find_checkpoints(run, stage, step, every_checkpoint)
    manifest = checkpoints[-1].manifest
    spec = manifest.config
    data = dataclasses.replace(spec.data, store=store or spec.data.store)
    if data.store and not local_path(data.store).exists():
        raise UserError(f"There is no store at {data.store}. Say where it is now with --store DIR.")
    dataset = open_dataset(data, only=manifest.contents)
    # The built-in wake is defined by its version; its last bits depend on the machine.
    if data.store and (changed := changes(manifest.contents, dataset.contents)):
        raise UserError(
            f"{dataset.store.path} no longer holds the data of {run}: {listing(changed)}. Point "
            "--store at a copy of the data it was trained on."
        )

    chosen = {d: in_test_mode(dataset, d, split, test_mode) for d in dataset.windows}
    if not (windows := {domain: found for domain, found in chosen.items() if found}):
        raise UserError(
            f"{run} has no {test_mode} window. Test modes need RealPDEBench's shipped splits; try "
            "another, or leave --test-mode out."
        )
    windows = {d: rollout_windows(dataset, d, found, blocks) for d, found in windows.items()}

    forecasts = {c.step: forecast_of(predictor_of(c)) for c in checkpoints}
    scores: dict[Any, dict[str, Scores]] = {}
    for domain in windows:
        entrants: dict[Any, Forecast] = {**forecasts, **baselines(dataset, domain)}
        results = score_domain(dataset, domain, windows[domain], entrants, spec.batch_size, blocks)
        for key, result in results.items():
            scores.setdefault(key, {})[domain] = result
    scores = {key: with_balanced(by_domain) for key, by_domain in scores.items()}
    return {
        "format": FORMAT,
        "protocol": spec.protocol,
        "devices": jax.device_count(),
        "resumed_at": list(manifest.resumed_at),
        "config": dataclasses.asdict(spec),
        "data": {
            "store": str(dataset.store.path),
            "description": dataset.store.description,
            "splits": dict(dataset.splits),
            "split": split,
            "test_mode": test_mode,
            "frames": data.frames,
            "blocks": blocks,
            "shared_fields": list(dataset.shared_fields),
            "windows": {domain: len(found) for domain, found in windows.items()},
        },
        "stages": [{"name": c.stage, "step": c.step, **scores.pop(c.step)} for c in checkpoints],
        "baselines": scores,
    }


def validate(
    dataset: Dataset, predictor: Predictor, most: int, batch_size: int
) -> dict[str, Scores]:
    """Scores by domain, and balanced, on at most that many validation windows of each."""
    entrant = {"model": forecast_of(predictor)}
    return with_balanced(
        {
            domain: score_domain(dataset, domain, splits["val"].thinned(most), entrant, batch_size)[
                "model"
            ]
            for domain, splits in dataset.windows.items()
        }
    )


def forecast_of(predictor: Predictor) -> Forecast:
    """The model, given those of a batch's fields that it has been trained on."""
    return lambda batch: predictor.forecaster.forecast(
        predictor.params,
        {field: x for field, x in batch.inputs.items() if field in predictor.fields},
        batch.parameters,
    )


def score_domain(
    dataset: Dataset,
    domain: str,
    windows: Windows,
    entrants: Mapping[Any, Forecast],
    batch_size: int,
    blocks: int = 1,
) -> dict[Any, Scores]:
    """Each entrant's scores, from one pass over the windows."""
    shared = dataset.shared_fields
    velocity = (shared.index("u"), shared.index("v")) if {"u", "v"} <= set(shared) else None
    scorers = {key: Scorer(range(len(shared)), velocity) for key in entrants}
    fields = {}
    batches = rollout_batches(dataset, domain, windows, batch_size, blocks)
    total = -(-len(windows) // batch_size)
    for batch in tqdm(batches, f"Scoring {domain}", total, leave=False, delay=5, disable=None):
        for key, forecast in entrants.items():
            predicted = rolled_out(forecast, batch, blocks)
            fields[key] = [field for field in dataset.all_fields if field in predicted]
            scorers[key].add(
                [predicted[f] for f in fields[key]], [batch.targets[f] for f in fields[key]]
            )
    return {key: _scores(scorer, fields[key]) for key, scorer in scorers.items()}


def _scores(scorer: Scorer, fields: list[str]) -> Scores:
    (together, alone), (by_lead, alone_by_lead) = scorer.result(), scorer.by_lead()
    each = zip(fields, alone, alone_by_lead, strict=True)
    by_field = {field: {**own, "by_lead": leads} if own else {} for field, own, leads in each}
    return {**together, "by_lead": by_lead, "fields": by_field}


def with_balanced(scores: dict[str, Scores]) -> dict[str, Scores]:
    """Adds "balanced" where both domains were scored."""
    if len(scores) == 1:
        return scores
    return {**scores, "balanced": balanced_scores(scores["sim"], scores["exp"])}
