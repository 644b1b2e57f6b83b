"""The data that a run is scored on: its own, or another store's."""

import contextlib
import dataclasses
import logging
from collections.abc import Mapping

from simreal_jax.config.specs import DataSpec
from simreal_jax.data.conditions import Conditions
from simreal_jax.data.dataset import Dataset, changes
from simreal_jax.data.store import open_store
from simreal_jax.errors import UserError, is_remote, listing, location
from simreal_jax.runs.manifest import Manifest
from simreal_jax.sources.datasets import open_dataset

_log = logging.getLogger(__name__)


def own_dataset(run: object, manifest: Manifest, store: str | None = None) -> Dataset:
    """The run's own trajectories and splits. `store` is their new place, if they have moved."""
    data = _on_store(manifest, store) if store else manifest.config.data
    if data.store and not location(data.store).exists():
        raise UserError(
            f"There is no store at {data.store}. Say where it is now with `store='DIR'`."
        )
    if not data.store:  # the last bits of built-in data depend on the machine
        return open_dataset(data, only=manifest.contents)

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
    dataset = open_dataset(data, only=manifest.contents)
    refuse(changes(manifest.contents, dataset.contents))
    return dataset


def conditions_of(manifest: Manifest) -> Mapping[str, Conditions]:
    """What the run was trained on. Before format 5, only its store can tell."""
    store = manifest.config.data.store
    if not manifest.conditions and store and not is_remote(store):
        with contextlib.suppress(UserError):
            dataset = own_dataset("", manifest)
            return {d: Conditions.of(dataset.trajectories(d)) for d in dataset.fields}
    return manifest.conditions


def other_dataset(run: object, manifest: Manifest, store: str) -> Dataset:
    """Another store, split as a run on it would split it."""
    data = dataclasses.replace(_on_store(manifest, str(location(store))), val=(), test=())
    dataset = open_dataset(data)
    if not scored_fields(manifest, dataset):
        raise UserError(
            f"{run} is scored on {listing(_shared(manifest))}, and {store} on "
            f"{listing(dataset.shared_fields)}. Import the data with names that match, as in "
            "`simreal import --fields u=Vx,v=Vy`."
        )
    known = {sha for domain in manifest.contents.values() for sha in domain.values()}
    if again := [f"{d}/{n}" for d, c in dataset.contents.items() for n in c if c[n] in known]:
        _log.warning("%s may have trained on %s, which is scored here.", run, listing(again, 4))
    return dataset


def scored_fields(manifest: Manifest, dataset: Dataset) -> tuple[str, ...]:
    """The fields that every domain has, both in `dataset` and in the run's own data."""
    return tuple(field for field in dataset.shared_fields if field in _shared(manifest))


def _on_store(manifest: Manifest, store: str) -> DataSpec:
    """The run's data settings, with this store in place of its own or of a built-in one."""
    return dataclasses.replace(manifest.config.data, store=store, builtin=DataSpec.builtin)


def _shared(manifest: Manifest) -> list[str]:
    first, *others = manifest.fields.values()
    return [field for field in first if all(field in other for other in others)]
