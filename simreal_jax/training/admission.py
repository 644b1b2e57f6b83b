"""Admitting a new run's data: correcting what has one reading, and refusing what would spoil it."""

import dataclasses
import logging
from collections.abc import Sequence

from simreal_jax.config.specs import RunSpec
from simreal_jax.data.conditions import declared_units
from simreal_jax.data.corrections import corrections_of, described
from simreal_jax.data.dataset import Dataset
from simreal_jax.errors import UserError
from simreal_jax.piv.problems import notes
from simreal_jax.piv.refusals import empty_splits, refusals, unlike_a_run
from simreal_jax.piv.survey import SAMPLE_VALUES, survey
from simreal_jax.runs.weights import Weights
from simreal_jax.tasks import task_of
from simreal_jax.training.origin import begin, source_conditions

_log = logging.getLogger(__name__)


def admit(spec: RunSpec, dataset: Dataset, force: bool) -> tuple[Dataset, Weights]:
    """The examples that the run trains on, and its first weights.

    The manifest records the corrections, so that whatever reads the run's store later sees the same
    numbers. With `force`, data that would be refused is accepted.
    """
    dataset, accepted = _checked(spec, dataset, force)
    task = task_of(spec)
    start = begin(spec, examples := task.examples(dataset))
    accepted += _accepted(task.faults(start.fitted.statistics, examples.fields), force)
    manifest = dataclasses.replace(
        start.manifest, corrections=dataset.store.corrections, accepted=accepted
    )
    return examples, dataclasses.replace(start, manifest=manifest)


def _checked(spec: RunSpec, dataset: Dataset, force: bool) -> tuple[Dataset, tuple[str, ...]]:
    """The dataset with its corrections, and the faults that `force` let pass."""
    if not spec.data.store:  # a built-in flow
        return dataset, ()
    source = source_conditions(spec)
    dataset = dataset.corrected(corrections_of(dataset.store, declared_units([*source.values()])))
    store, windows = dataset.store, dataset.windows
    for line in described(store.corrections):
        _log.info("%s", line)
    if empty := next(empty_splits(store, windows, ("train", "test")), ""):
        raise UserError(empty)
    found = survey(store, SAMPLE_VALUES)
    faults = [
        *refusals(store, found, windows),
        *unlike_a_run(store, found, "the source run", source),
    ]
    accepted = _accepted(faults, force)
    for note in notes(store, found, windows, clock=None):
        _log.info("note: %s", note)
    return dataset, accepted


def _accepted(faults: Sequence[str], force: bool) -> tuple[str, ...]:
    if faults and not force:
        raise UserError(" ".join([*faults, "To train on the data as it is, add `force=True`."]))
    for fault in faults:
        _log.warning("Accepted with `force`: %s", fault)
    return tuple(faults)
