"""Scoring models and baselines on every domain of a dataset."""

import dataclasses
import functools
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import jax
from tqdm import tqdm

from simreal_jax.config.specs import TEST_MODES
from simreal_jax.data.dataset import Dataset, in_test_mode
from simreal_jax.data.pipeline import Batch, Fields
from simreal_jax.data.splits import Windows
from simreal_jax.errors import UserError, listing, unknown
from simreal_jax.evaluation.balanced import balanced_scores
from simreal_jax.evaluation.error_fitting import TooLittleDataError, fit_error_model
from simreal_jax.evaluation.error_models import ErrorModel
from simreal_jax.evaluation.intervals import interval_scores
from simreal_jax.evaluation.metrics import Scorer
from simreal_jax.evaluation.probes import Probes, benchmark_probes
from simreal_jax.evaluation.rollouts import rolled_out, rollout_batches, rollout_windows
from simreal_jax.evaluation.traits import usual_inputs
from simreal_jax.evaluation.trials import Trials
from simreal_jax.models.baselines.methods import Forecast, baselines
from simreal_jax.runs.loading import find_checkpoints, weights_of
from simreal_jax.runs.manifest import RESULTS_FORMAT
from simreal_jax.runs.weights import Weights
from simreal_jax.tasks.reconstruct import intervals as correction_intervals
from simreal_jax.tasks.reconstruct.pairs import for_task
from simreal_jax.tasks.run_data import other_dataset, own_dataset, scored_fields

# Numbers by metric. A domain's scores also have "by_lead", and "fields" with each field's scores.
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
    spec = manifest.config
    if transfer_to is None:
        dataset = own_dataset(run, manifest, store)
    else:
        dataset = other_dataset(run, manifest, transfer_to)
    if spec.reconstructs and (blocks, test_mode) != (1, "all"):
        raise UserError(f"{run} reconstructs frames. Leave out `blocks` and `test_mode`.")
    source, dataset = dataset.store, for_task(dataset, spec.data)
    if spec.reconstructs and {*dataset.all_fields} != {s.name for s in manifest.statistics.fields}:
        raise UserError(
            f"{run} corrects {listing(s.name for s in manifest.statistics.fields)}, and "
            f"{source.path} allows {listing(dataset.all_fields)}. Train on that store."
        )
    shared = scored_fields(manifest, dataset)

    chosen = {d: in_test_mode(dataset, d, split, test_mode) for d in dataset.windows}
    if not (windows := {domain: found for domain, found in chosen.items() if found}):
        raise UserError(
            f"{run} has no {test_mode} window. Test modes need RealPDEBench's shipped splits; try "
            "another, or leave `test_mode` out."
        )
    windows = {d: rollout_windows(dataset, d, found, blocks) for d, found in windows.items()}

    models = {c.step: weights_of(c) for c in checkpoints}
    if transfer_to is not None:  # the other store calibrates the intervals that are scored on it
        models = {step: dataclasses.replace(m, error_models=()) for step, m in models.items()}
    probes = {domain: benchmark_probes(dataset.store, domain) for domain in windows}
    scores: dict[Any, dict[str, Scores]] = {}
    for domain, found in windows.items():
        forecasts = {step: forecast_of(model, domain) for step, model in models.items()}
        entrants: dict[Any, Forecast] = {**forecasts, **baselines(dataset, domain)}
        score = functools.partial(_score_domain, dataset, domain, found, spec.batch_size)
        results = score(entrants, shared, blocks, probes[domain], full_spectrum=True)
        for key, model in models.items():
            intervals = scored_intervals(dataset, domain, model, found, shared, blocks)
            for name, own in intervals.pop("fields", {}).items():
                results[key]["fields"][name] |= own
            results[key] |= intervals
            if blocks == 1:
                results[key] |= _inferred(dataset, domain, found, spec.batch_size, model)
        for key, result in results.items():
            scores.setdefault(key, {})[domain] = result
    scores = {key: _with_balanced(by_domain) for key, by_domain in scores.items()}
    return {
        "format": RESULTS_FORMAT,
        "protocol": spec.protocol,
        "devices": jax.device_count(),
        "resumed_at": list(manifest.resumed_at),
        "config": dataclasses.asdict(spec),
        "data": {
            "store": str(source.path),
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


def validate(dataset: Dataset, model: Weights, most: int, batch_size: int) -> dict[str, Scores]:
    """The scores on at most `most` validation windows of each domain, and the balanced scores."""
    scores, shared = {}, dataset.shared_fields
    for domain, splits in dataset.windows.items():
        windows, entrant = splits["val"].thinned(most), {"model": forecast_of(model, domain)}
        found = _score_domain(dataset, domain, windows, batch_size, entrant, shared)["model"]
        scores[domain] = found | _inferred(dataset, domain, windows, batch_size, model)
    return _with_balanced(scores)


def _inferred(
    dataset: Dataset, domain: str, windows: Windows, batch_size: int, model: Weights
) -> Scores:
    """Under "inferred", the scores of the fields that the model can forecast from the others."""
    if not (names := tuple(name for name in model.inferable if name in dataset.fields[domain])):
        return {}
    entrant = {"": functools.partial(_inference, model, domain, names)}
    scores = _score_domain(dataset, domain, windows, batch_size, entrant, names)
    return {"inferred": scores[""]["fields"]}


def _inference(model: Weights, domain: str, names: Sequence[str], batch: Batch) -> Fields:
    given = {f: x for f, x in batch.inputs.items() if f in model.fields and f not in names}
    return model.forecaster.on(domain).infer(model.params, given, batch.parameters, names)


def forecast_of(model: Weights, domain: str = "") -> Forecast:
    """The model's forecast of a batch. Fields that it was not trained on are left out."""
    takes_all = model.manifest.config.reconstructs
    return lambda batch: model.forecaster.on(domain).forecast(
        model.params,
        {field: x for field, x in batch.inputs.items() if takes_all or field in model.fields},
        batch.parameters,
        bool(batch.fed_back),
    )


def trials_of(
    dataset: Dataset, domain: str, model: Weights, given: Sequence[str] | None = None
) -> Trials:
    """The model's forecasts on a domain, from the `given` fields or else from all that it knows.

    It also infers those of the domain's other fields that it can.
    """
    known = [name for name in dataset.fields[domain] if name in model.fields]
    given = [name for name in known if given is None or name in given]
    inferred = [name for name in known if name in model.inferable and name not in given]
    direct = forecast_of(model, domain)

    def forecast(batch: Batch) -> Fields:
        return direct(batch) | (_inference(model, domain, inferred, batch) if inferred else {})

    return Trials(dataset, domain, forecast, given, model.manifest.config.batch_size)


def saved_error_model(model: Weights, domain: str, given: Sequence[str]) -> ErrorModel | None:
    """The error model for these input fields, if one was saved with the weights."""
    alike = (m for m in model.error_models if m.domain == domain and {*m.given} == {*given})
    return next(alike, None)


def error_models_of(dataset: Dataset, model: Weights) -> tuple[tuple[ErrorModel, ...], list[str]]:
    """The error models for the usual inputs, and the reasons why any of them is missing.

    The usual inputs are all fields of a domain, and those from which the others can be inferred.
    """
    found, reasons = [], []
    for domain, fields in () if model.manifest.config.reconstructs else dataset.fields.items():
        known = tuple(name for name in fields if name in model.fields)
        measured = tuple(name for name in known if name not in model.inferable)
        usual = usual_inputs(dataset, domain)
        for given in filter(None, dict.fromkeys([known, measured])):
            try:
                saved = saved_error_model(model, domain, given)
                errors = saved or fit_error_model(trials_of(dataset, domain, model, given))
                found.append(dataclasses.replace(errors, usual=usual))
            except TooLittleDataError as error:
                reasons.append(str(error))
    return tuple(found), list(dict.fromkeys(reasons))


def scored_intervals(
    dataset: Dataset,
    domain: str,
    model: Weights,
    windows: Windows,
    shared: Sequence[str],
    blocks: int = 1,
) -> Scores:
    """The scores of the model's intervals, or under "no_intervals" why it has none."""
    if model.manifest.config.reconstructs:
        return correction_intervals.scores(dataset, domain, model, windows, shared)
    trials = trials_of(dataset, domain, model)
    try:
        errors = saved_error_model(model, domain, trials.given) or fit_error_model(trials, blocks)
    except TooLittleDataError as error:
        return {"no_intervals": str(error)}
    return interval_scores(trials, errors, windows, blocks, shared)


def _score_domain(
    dataset: Dataset,
    domain: str,
    windows: Windows,
    batch_size: int,
    entrants: Mapping[Any, Forecast],
    shared: tuple[str, ...],
    blocks: int = 1,
    probes: Probes | None = None,
    full_spectrum: bool = False,
) -> dict[Any, Scores]:
    """Scores several forecasts in one pass. The `shared` fields are also scored together."""
    order = dict.fromkeys([*shared, *dataset.all_fields])
    velocity = (shared.index("u"), shared.index("v")) if {"u", "v"} <= set(shared) else None
    scorers = {key: Scorer(range(len(shared)), velocity, probes, full_spectrum) for key in entrants}
    fields = {}
    batch_size += -batch_size % jax.device_count()  # so that no device idles
    batches = rollout_batches(dataset, domain, windows, batch_size, blocks)
    total = math.ceil(len(windows) / batch_size)
    quiet = True if jax.process_index() > 0 else None  # None shows the bar only in a terminal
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


def _with_balanced(scores: dict[str, Scores]) -> dict[str, Scores]:
    if len(scores) == 1:
        return scores
    return {**scores, "balanced": balanced_scores(scores["sim"], scores["exp"])}
