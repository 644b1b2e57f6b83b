"""Scoring any models on the windows of one domain."""

import math
from collections.abc import Mapping
from typing import Any

from simreal_jax.data.dataset import Dataset
from simreal_jax.data.pipeline import scoring_size
from simreal_jax.data.splits import Windows
from simreal_jax.evaluation.metrics import Scorer
from simreal_jax.evaluation.probes import Probes
from simreal_jax.evaluation.rollouts import rollout_batches
from simreal_jax.models.model import Predict
from simreal_jax.models.rollouts import rolled_out
from simreal_jax.waiting import progress

# Numbers by metric. A domain's scores also have "by_lead", and "fields" with each field's scores.
Scores = dict[str, Any]


def score_domain(
    dataset: Dataset,
    domain: str,
    windows: Windows,
    batch_size: int,
    entrants: Mapping[Any, Predict],
    shared: tuple[str, ...],
    blocks: int = 1,
    probes: Probes | None = None,
    full_spectrum: bool = False,
) -> dict[Any, Scores]:
    """Scores several models in one pass. The `shared` fields are also scored together.

    A model may leave out fields. With `blocks` above 1, each is fed its own forecast.
    """
    order = dict.fromkeys([*shared, *dataset.all_fields])
    velocity = (shared.index("u"), shared.index("v")) if {"u", "v"} <= set(shared) else None
    scorers = {key: Scorer(range(len(shared)), velocity, probes, full_spectrum) for key in entrants}
    fields = {}
    batch_size = scoring_size(dataset, domain, batch_size)
    batches = rollout_batches(dataset, domain, windows, batch_size, blocks)
    total = math.ceil(len(windows) / batch_size)
    for batch in progress(batches, doing=f"Scoring {domain}", total=total, unit="batch"):
        for key, predict in entrants.items():
            predicted = rolled_out(predict, batch, blocks)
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
