"""The two domains of a store as records, for `compare`, `calibrate` and `inspect`."""

from collections.abc import Mapping
from pathlib import Path

from simreal_jax.data.dataset import Dataset
from simreal_jax.data.record import Record
from simreal_jax.data.store import Store, open_store
from simreal_jax.errors import UserError
from simreal_jax.inference.alignment import Alignment, Given, align
from simreal_jax.inference.description import Description
from simreal_jax.piv.refusals import mixed_time_steps

_MOST_TRAJECTORIES, _MOST_FRAMES = 16, 1024  # for an alignment alone


def check_pair(store: Store) -> None:
    """Refuses a store that lacks a domain, or in which one clock ratio cannot serve all."""
    if len(store.domains) < 2:
        raise UserError(f"{store.path} needs both domains. Add the other with `simreal import`.")
    for domain in store.domains:
        if mixed := mixed_time_steps(domain, [store.info(domain, n) for n in store.names(domain)]):
            raise UserError(mixed)


def whole_records(path: Path) -> tuple[Record, Record]:
    """The experiment and the simulation. Each keeps to one set of flow parameters."""
    check_pair(store := open_store(path))
    infos = {d: [store.info(d, name) for name in store.names(d)] for d in ("exp", "sim")}
    simulated = [t.parameters for t in infos["sim"]]
    wanted = next((t.parameters for t in infos["exp"] if t.parameters in simulated), None)
    found = []
    for domain, each in infos.items():
        parameters = each[0].parameters if wanted is None else wanted
        first, *_ = each = [t for t in each if t.parameters == parameters]
        alike = (t for t in each if (t.x, t.y, t.units) == (first.x, first.y, first.units))
        found.append(Record.of_store(store, domain, {t.name: range(t.frames) for t in alike}))
    return found[0], found[1]


def alignment_of(dataset: Dataset, given: Given) -> Alignment:
    """From the training frames alone."""
    flows = []
    for domain in "exp", "sim":
        covered = [
            each for each in dataset.windows[domain]["train"].covered().items() if len(each[1])
        ]
        spans: Mapping[str, range] = {
            name: range(frames[0], frames[0] + min(_MOST_FRAMES, _consecutive(frames.tolist())))
            for name, frames in covered[:: -(-len(covered) // _MOST_TRAJECTORIES)]
        }
        record = Record.of_store(dataset.store, domain, spans)
        flows.append(Description.of(record, domain == "exp", modes=0, checked=False))
    return align(flows[0], flows[1], given)


def _consecutive(frames: list[int]) -> int:
    return sum(frame == frames[0] + place for place, frame in enumerate(frames))
