"""The data that a run is scored on: its own, or another store's."""

import dataclasses
import itertools
import logging
from collections.abc import Iterator

from simreal_jax.config.specs import DataSpec
from simreal_jax.data.conditions import declared_units
from simreal_jax.data.corrections import corrections_of, described
from simreal_jax.data.dataset import Dataset, changes
from simreal_jax.data.leaks import leaks, parts_of
from simreal_jax.data.store import open_store
from simreal_jax.errors import UserError, listing, location
from simreal_jax.piv.refusals import refusals, unlike_a_run
from simreal_jax.piv.survey import SAMPLE_VALUES, survey
from simreal_jax.runs.manifest import Manifest
from simreal_jax.sources.datasets import open_dataset
from simreal_jax.tasks import task_of

_log = logging.getLogger(__name__)


def own_dataset(run: object, manifest: Manifest, store: str | None = None) -> Dataset:
    """The run's own trajectories and splits. `store` is their new place, if they have moved."""
    data = _on_store(manifest, store) if store else manifest.config.data
    framing = task_of(manifest.config).framing()
    if data.store and not location(data.store).exists():
        raise UserError(
            f"There is no store at {data.store}. Say where it is now with `store='DIR'`."
        )
    if not data.store:  # the last bits of built-in data depend on the machine
        return open_dataset(data, manifest.contents, framing)

    def refuse(changed: list[str]) -> None:
        if changed:
            raise UserError(
                f"{data.store} no longer holds the data of {run}: {listing(changed, 4)}. Give a "
                "copy of its training data as `store='DIR'`. To score it on other data, use "
                "`transfer_to='DIR'`."
            )

    names = open_store(data.store).names
    refuse(
        [f"{d}/{n} is gone" for d, c in manifest.contents.items() for n in c if n not in names(d)]
    )
    dataset = open_dataset(data, manifest.contents, framing)
    refuse(changes(manifest.contents, dataset.contents))
    return dataset.corrected(manifest.corrections)


def other_dataset(run: object, manifest: Manifest, store: str) -> Dataset:
    """Another store, split and corrected as a run on it would do, but in this run's units."""
    data = dataclasses.replace(_on_store(manifest, str(location(store))), val=(), test=())
    dataset = open_dataset(data, framing=task_of(manifest.config).framing())
    if not scored_fields(manifest, dataset):
        raise UserError(
            f"{run} is scored on {listing(_shared(manifest))}, and {store} on "
            f"{listing(dataset.shared_fields)}. Import the data with names that match, as in "
            "`simreal import --fields u=Vx,v=Vy`."
        )
    trained = manifest.conditions
    dataset = dataset.corrected(corrections_of(dataset.store, declared_units([*trained.values()])))
    other, found = dataset.store, survey(dataset.store, SAMPLE_VALUES)
    for line in described(other.corrections):
        _log.info("%s", line)
    faults = [*unlike_a_run(other, found, run, trained), *_seen(run, manifest, dataset)]
    if not manifest.accepted:  # a run that was forced may be scored on data like its own
        faults += refusals(other, found, dataset.windows)
    if faults:
        raise UserError(" ".join(faults))
    return dataset


def _seen(run: object, manifest: Manifest, other: Dataset) -> Iterator[str]:
    """A message if the run has trained on frames that the other store holds out."""
    cure = f"Delete that trajectory from a copy of {other.store.path}, or leave out `transfer_to`."
    domains = sorted(manifest.domains_by(max(manifest.stage_ends.values())))
    if other.store.is_published:  # its splits stay as they are shipped
        return
    try:
        own = own_dataset(run, manifest)
    except UserError:  # without the run's store, we can only know a whole copy
        known = {sha for domain in domains for sha in manifest.contents[domain].values()}
        for domain, splits in other.windows.items():
            if again := [n for n in splits["test"].names if other.contents[domain][n] in known]:
                yield (
                    f"{run} may have trained on {domain}/{again[0]}, and its own store is not at "
                    f"hand to tell. {cure}"
                )
        return
    fields = scored_fields(manifest, other)
    for ours, theirs in itertools.product(domains, other.fields):
        if own.grid(ours) == other.grid(theirs):
            trained = parts_of(own.store, ours, {"": own.windows[ours]["train"]}, fields)[""]
            held_out = {split: other.windows[theirs][split] for split in ("test", "val")}
            tested = [*itertools.chain(*parts_of(other.store, theirs, held_out, fields).values())]
            renamed = [part._replace(name=f"{part.name} in its own store") for part in trained]
            if leak := next(leaks(tested, renamed), None):
                yield f"{run} has trained on frames that are held out here: {leak}. {cure}"


def scored_fields(manifest: Manifest, dataset: Dataset) -> tuple[str, ...]:
    """The fields that every domain has, both in `dataset` and in the run's own data."""
    return tuple(field for field in dataset.shared_fields if field in _shared(manifest))


def _on_store(manifest: Manifest, store: str) -> DataSpec:
    """The run's data settings, with this store in place of its own or of a built-in one."""
    return dataclasses.replace(manifest.config.data, store=store, builtin=DataSpec.builtin)


def _shared(manifest: Manifest) -> list[str]:
    first, *others = manifest.fields.values()
    return [field for field in first if all(field in other for other in others)]
