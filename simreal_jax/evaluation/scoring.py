"""Scoring models and baselines on every domain of a dataset."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import jax
from tqdm import tqdm

from simreal_jax.classical.baselines import Forecast, baselines
from simreal_jax.config.specs import TEST_MODES
from simreal_jax.data.dataset import Dataset, in_test_mode
from simreal_jax.data.pipeline import Batch, Fields
from simreal_jax.data.splits import Windows
from simreal_jax.errors import UserError, unknown
from simreal_jax.evaluation.balanced import balanced_scores
from simreal_jax.evaluation.metrics import Scorer
from simreal_jax.evaluation.probes import Probes, benchmark_probes
from simreal_jax.evaluation.rollouts import rolled_out, rollout_batches, rollout_windows
from simreal_jax.evaluation.run_data import other_dataset, own_dataset, scored_fields
from simreal_jax.runs.loading import find_checkpoints, weights_of
from simreal_jax.runs.manifest import RESULTS_FORMAT
from simreal_jax.runs.weights import Weights

# Metric names to numbers, and for a domain also "by_lead" and "fields": the same by field.
Scores = dict[str, Any]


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

    It scores the newest checkpoint of each stage, or that of `stage` or `step`, or every one.
    The windows are those the run held out, even if the store has grown since. `store` says where
    it is now, if it has moved. `transfer_to` names another store to score on instead. With
    `blocks`, every score is over rollouts of that many.
    """
    if split not in ("test", "val"):
        raise unknown("split", split, ("test", "val"))
    if test_mode not in TEST_MODES:
        raise unknown("test mode", test_mode, TEST_MODES)
    checkpoints = find_checkpoints(run, stage, step, every_checkpoint)
    manifest = checkpoints[-1].manifest
    spec = manifest.config
    if transfer_to is None:
        dataset = own_dataset(run, manifest, store)
    else:
        dataset = other_dataset(run, manifest, transfer_to)
    shared = scored_fields(manifest, dataset)

    chosen = {d: in_test_mode(dataset, d, split, test_mode) for d in dataset.windows}
    if not (windows := {domain: found for domain, found in chosen.items() if found}):
        raise UserError(
            f"{run} has no {test_mode} window. Test modes need RealPDEBench's shipped splits; try "
            "another, or leave `test_mode` out."
        )
    windows = {d: rollout_windows(dataset, d, found, blocks) for d, found in windows.items()}

    models = {c.step: weights_of(c) for c in checkpoints}
    forecasts = {step: forecast_of(model) for step, model in models.items()}
    probes = {domain: benchmark_probes(dataset.store, domain) for domain in windows}
    scores: dict[Any, dict[str, Scores]] = {}
    for domain in windows:
        entrants: dict[Any, Forecast] = {**forecasts, **baselines(dataset, domain)}
        results = score_domain(
            *(dataset, domain, windows[domain], entrants, spec.batch_size),
            blocks=blocks,
            shared=shared,
            probes=probes[domain],
            full_spectrum=True,
        )
        for key, model in models.items():
            if blocks == 1:
                results[key] |= _inferred(dataset, domain, windows[domain], model, spec.batch_size)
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
            "store": str(dataset.store.path),
            "description": dataset.store.description,
            "splits": dict(dataset.splits),
            "transfer": transfer_to is not None,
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


def validate(dataset: Dataset, model: Weights, most: int, batch_size: int) -> dict[str, Scores]:
    """Scores by domain, and balanced, on at most that many validation windows of each."""
    scores, entrant = {}, {"model": forecast_of(model)}
    for domain, splits in dataset.windows.items():
        windows = splits["val"].thinned(most)
        scores[domain] = score_domain(dataset, domain, windows, entrant, batch_size)["model"]
        scores[domain] |= _inferred(dataset, domain, windows, model, batch_size)
    return with_balanced(scores)


def _inferred(
    dataset: Dataset, domain: str, windows: Windows, model: Weights, batch_size: int
) -> Scores:
    """Under "inferred", the scores of the fields that the model can forecast from the others."""
    if not (names := tuple(name for name in model.inferable if name in dataset.fields[domain])):
        return {}

    def forecast(batch: Batch) -> Fields:
        given = {f: x for f, x in batch.inputs.items() if f in model.fields and f not in names}
        return model.forecaster.infer(model.params, given, batch.parameters, names)

    scores = score_domain(dataset, domain, windows, {"": forecast}, batch_size, shared=names)
    return {"inferred": scores[""]["fields"]}


def forecast_of(model: Weights) -> Forecast:
    """The model, given those of a batch's fields that it has been trained on."""
    return lambda batch: model.forecaster.forecast(
        model.params,
        {field: x for field, x in batch.inputs.items() if field in model.fields},
        batch.parameters,
    )


def score_domain(
    dataset: Dataset,
    domain: str,
    windows: Windows,
    entrants: Mapping[Any, Forecast],
    batch_size: int,
    blocks: int = 1,
    shared: tuple[str, ...] = (),
    probes: Probes | None = None,
    full_spectrum: bool = False,
) -> dict[Any, Scores]:
    """Each entrant's scores, from one pass over the windows; `shared` defaults to the dataset's."""
    shared = shared or dataset.shared_fields
    order = dict.fromkeys([*shared, *dataset.all_fields])
    velocity = (shared.index("u"), shared.index("v")) if {"u", "v"} <= set(shared) else None
    scorers = {key: Scorer(range(len(shared)), velocity, probes, full_spectrum) for key in entrants}
    fields = {}
    batch_size += -batch_size % jax.device_count()  # so that no device idles
    batches = rollout_batches(dataset, domain, windows, batch_size, blocks)
    total, quiet = -(-len(windows) // batch_size), jax.process_index() > 0 or None
    for batch in tqdm(batches, f"Scoring {domain}", total, leave=False, delay=5, disable=quiet):
        for key, forecast in entrants.items():
            predicted = rolled_out(forecast, batch, blocks)
            fields[key] = [field for field in order if field in predicted]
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
