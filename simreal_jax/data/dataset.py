"""A store as one run sees it: its trajectories, split into windows."""

import dataclasses
import hashlib
import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from simreal_jax.config.specs import DataSpec
from simreal_jax.data.splits import SPLITS, Framing, Windows, split_domain
from simreal_jax.data.store import Corrections, Store, Trajectory
from simreal_jax.data.units import in_si
from simreal_jax.errors import UserError, listing, unknown

# By domain and trajectory name, a SHA-256 of the data that a run takes from the trajectory.
Contents = Mapping[str, Mapping[str, str]]

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Dataset:
    """A store with its splits. Each mapping has an entry for every domain that has data."""

    store: Store
    fields: Mapping[str, tuple[str, ...]]
    parameters: tuple[str, ...]
    windows: Mapping[str, Mapping[str, Windows]]  # by domain, then split
    splits: Mapping[str, str]  # "shipped" with the data, or "clean": ours, which share no frame
    contents: Contents

    @property
    def shared_fields(self) -> tuple[str, ...]:
        """The fields that every domain has."""
        first, *others = self.fields.values()
        return tuple(field for field in first if all(field in other for other in others))

    @property
    def all_fields(self) -> tuple[str, ...]:
        """Every field once, the shared ones first. This is the order of the decoder's slots."""
        every = (field for fields in self.fields.values() for field in fields)
        return tuple(dict.fromkeys([*self.shared_fields, *every]))

    def corrected(self, corrections: Corrections) -> "Dataset":
        """The same windows, seen through these corrections. Its `contents` do not change."""
        return dataclasses.replace(self, store=self.store.corrected(corrections))

    def trajectories(self, domain: str) -> list[Trajectory]:
        """The descriptions of the domain's training trajectories."""
        return [self.store.info(domain, name) for name in self.windows[domain]["train"].names]

    def grid(self, domain: str) -> tuple[int, int]:
        """The number of points in y and x, which is the same for all trajectories of a domain."""
        return self.store.info(domain, self.windows[domain]["train"].names[0]).grid

    def spacing(self, domain: str) -> tuple[float, float]:
        """(dy, dx), negative where a coordinate falls, or (1, 1) without coordinates.

        As for the fields, both domains get the SI unit if one has it, or else the simulation's.
        """
        firsts = {d: self.trajectories(d)[0] for d in self.fields}
        known = [unit for t in firsts.values() if in_si(unit := t.units.get("x", ""))]
        unit = min(known, key=lambda unit: in_si(unit) != 1, default="")
        axes = firsts[domain].axes({"x": unit, "y": unit}) or [np.zeros(1)] * 2
        dy, dx = (float(a[-1] - a[0]) / (len(a) - 1) if len(a) > 1 else 1.0 for a in axes)
        return dy, dx


def unmeasured_fields(fields: Mapping[str, tuple[str, ...]]) -> tuple[str, ...]:
    """The fields that the simulation has and the experiment lacks."""
    simulated = fields.get("sim", ())
    return tuple(name for name in simulated if name not in fields.get("exp", simulated))


def split_store(
    store: Store, spec: DataSpec, only: Contents | None = None, framing: Framing | None = None
) -> Dataset:
    """Splits the store's trajectories, or `only` some of them, into windows.

    By default the windows are the paper's: `spec.frames` frames, and then as many to forecast.
    """
    framing = framing or Framing(spec.frames, lead=spec.frames)
    infos = {}
    for domain in store.domains:
        if names := [n for n in store.names(domain) if only is None or n in only.get(domain, ())]:
            infos[domain] = [store.info(domain, name) for name in names]
    if not infos:
        raise UserError(f"{store.path} has no trajectory to use. Add some with `simreal import`.")
    known = [t.name for trajectories in infos.values() for t in trajectories]
    qualified = [f"{domain}/{t.name}" for domain, found in infos.items() for t in found]
    if missing := {*spec.val, *spec.test} - {*known, *qualified}:
        raise unknown("trajectory", min(missing), known)

    windows, splits, fields, contents = {}, {}, {}, {}
    for domain, trajectories in infos.items():
        fields[domain] = trajectories[0].fields
        contents[domain] = {t.name: identity(domain, t, spec.parameters) for t in trajectories}
        splits[domain], windows[domain] = split(store, domain, trajectories, spec, framing)
    if "exp" in windows:
        windows["exp"]["train"] = windows["exp"]["train"].shortened(spec.exp_fraction)
    dataset = Dataset(store.for_many_reads(), fields, spec.parameters, windows, splits, contents)
    if not dataset.shared_fields:
        raise UserError(
            f"The domains share no field: sim has {listing(fields['sim'])} and exp has "
            f"{listing(fields['exp'])}. Import with names that match, as in `fields='u=Vx,v=Vy'`."
        )
    return dataset


def split(
    store: Store, domain: str, trajectories: Sequence[Trajectory], spec: DataSpec, framing: Framing
) -> tuple[str, dict[str, Windows]]:
    """The kind of split that a domain gets, "shipped" or "clean", and its windows."""
    lengths = {t.name: t.frames for t in trajectories}
    named = {
        split: [name for name in lengths if name in wanted or f"{domain}/{name}" in wanted]
        for split, wanted in (("val", spec.val), ("test", spec.test))
    }
    if twice := set(named["val"]) & set(named["test"]):
        raise UserError(
            f"config.data.val and config.data.test both name {listing(twice)}. Remove it from one."
        )
    if spec.splits == "shipped" and (shipped := store.shipped(domain).get("splits")):
        windows = shipped_windows(shipped["windows"], lengths, framing)
        if any(named.values()):
            reason = "you have named trajectories to hold out"
        elif added := lengths.keys() - set(shipped["names"]):
            reason = f"the shipped splits do not include {listing(sorted(added), 3)}"
        elif empty := [name for name in SPLITS if not windows[name]]:
            reason = f"its shipped {empty[-1]} index has no window"
        else:
            return "shipped", windows
        _log.warning("Re-splitting the whole %s domain, because %s.", domain, reason)
    spans = split_domain(domain, lengths, framing, named)
    return "clean", {name: Windows.within(s, framing) for name, s in spans.items()}


def shipped_windows(
    indexes: Mapping[str, Sequence[tuple[str, int]]], lengths: Mapping[str, int], framing: Framing
) -> dict[str, Windows]:
    """For each split, the windows of its index that fit in trajectories of these lengths."""
    return {
        name: Windows.listed(
            [(n, t) for n, t in index if t + framing.span <= lengths.get(n, 0)], framing
        )
        for name, index in indexes.items()
    }


def in_test_mode(dataset: Dataset, domain: str, split: str, mode: str) -> Windows:
    """A split's windows in one of RealPDEBench's test modes; "unseen" is in_dist and out_dist."""
    windows = dataset.windows[domain][split]
    if mode == "all":
        return windows
    if dataset.splits[domain] != "shipped":
        return windows.only(())  # the modes are defined only for the shipped training split
    modes = dataset.store.shipped(domain)["test_modes"]
    return windows.only(
        {*modes["in_dist"], *modes["out_dist"]} if mode == "unseen" else modes[mode]
    )


def identity(domain: str, t: Trajectory, parameters: Sequence[str]) -> str:
    """A hash of the trajectory's values and of these parameters, which it must have."""
    if missing := [name for name in parameters if name not in t.parameters]:
        raise UserError(
            f"The {domain} trajectory {t.name!r} lacks the parameter {listing(missing)}; it "
            f"has {listing(t.parameters)}. Import it with `parameters='NAME=VALUE'`, or change "
            "config.data.parameters."
        )
    used = [t.sha256, t.fields, t.grid, [t.parameters[name] for name in parameters]]
    return hashlib.sha256(json.dumps(used).encode()).hexdigest()


def changes(before: Contents, after: Contents) -> list[str]:
    """A phrase for each trajectory that differs, such as "exp/run3 is new"."""
    old, new = ({f"{d}/{n}": sha for d in c for n, sha in c[d].items()} for c in (before, after))
    return [
        f"{name} {'is new' if name not in old else 'is gone' if name not in new else 'changed'}"
        for name in {**old, **new}
        if old.get(name) != new.get(name)
    ]
