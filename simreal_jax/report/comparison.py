"""Which runs may be ranked against one another, and their scores over seeds."""

import collections
import json
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Float

from simreal_jax.config.specs import DOMAINS
from simreal_jax.config.stages import idle_keys
from simreal_jax.data.conditions import declared_units
from simreal_jax.data.units import Units, with_partners
from simreal_jax.evaluation.balanced import balanced_scores
from simreal_jax.report.records import Run
from simreal_jax.report.settings import Settings, settings_of
from simreal_jax.tasks import Task

PROTOCOL_NAMES = {
    "sim_only": "Simulation only",
    "exp_only": "Experiment only",
    "sim_to_exp": "Sim→Exp",
    "joint": "Joint",
    "replay": "Replay",
    "sim_joint_exp": "Sim→Joint→Exp",
    "blend": "Blend",
    "staged": "Staged",
}
DOMAIN_NAMES = {"sim": "Simulation", "exp": "Experiment", "balanced": "Balanced"}
METRIC_NAMES = {"rmse": "RMSE", "rel_l2": "relative L2", "frmse": "fRMSE"}
FRONT_KEYS = ("sim_weight", "blend")  # each trades one domain's error for the other's

BySeed = Float[np.ndarray, " seed"]
_T = TypeVar("_T")


@dataclass(frozen=True, eq=False)
class Entry:
    """A row of the tables: one protocol over its seeds, or a baseline."""

    label: str
    kind: str  # the protocol, or the baseline's key
    scores: Sequence[Mapping[str, Any]]  # for each seed, by domain
    runs: Sequence[Run] = ()

    def values(self, group: str, metric: str, field: str = "", weight: float = 0.5) -> BySeed:
        """The score of each seed, or NaN where it is missing.

        `group` is a domain, "inferred" for the simulation's fields that were withheld from the
        input, or "balanced", for which `weight` is λ.
        """
        found = []
        for scores in self.scores:
            if group == "inferred":
                within = scores["sim"].get(group, {}).get(field, {})
            elif group == "balanced":
                within = balanced_scores(scores["sim"], scores["exp"], weight)
            else:
                within = scores[group]["fields"].get(field, {}) if field else scores[group]
            found.append(within.get(metric, np.nan))
        return np.array(found, float)

    def mean(self, group: str, metric: str = "rmse", field: str = "") -> float:
        """The mean of `values` over the seeds."""
        return float(self.values(group, metric, field).mean())

    def first_stage(self) -> "Entry":
        """The same runs as they were at the end of their first stage."""
        scores = [run.results["stages"][0] for run in self.runs]
        return Entry(f"{self.label}, before fine-tuning", self.kind, scores, self.runs)


@dataclass(frozen=True, eq=False)
class Comparison:
    """Models and baselines that were scored on the same windows."""

    data: str  # a name that identifies the data within the report
    setting: str  # distinguishes comparisons on the same data
    models: Sequence[Entry]
    baselines: Sequence[Entry]

    @property
    def title(self) -> str:
        return f"{self.data} ({self.setting})"

    @property
    def entries(self) -> list[Entry]:
        return [*self.models, *self.baselines]

    @property
    def sample(self) -> Run:
        """One of the runs, from which to read what they all have in common."""
        return self.models[0].runs[0]

    @property
    def task(self) -> Task:
        """The task, which all the runs share."""
        return self.sample.task

    @property
    def domains(self) -> list[str]:
        """The domains that were scored."""
        return [domain for domain in DOMAINS if domain in self.models[0].scores[0]]

    @property
    def deciding(self) -> str:
        """The group of scores that ranks the models: "balanced", or the only domain."""
        return "balanced" if len(self.domains) == 2 else self.domains[0]

    @property
    def has_seeds(self) -> bool:
        """Whether any model was trained with several seeds."""
        return any(len(model.runs) > 1 for model in self.models)

    @property
    def units(self) -> Units:
        """The declared units of the fields, as they were trained and scored."""
        manifest = self.sample.manifest
        units = with_partners(declared_units([*manifest.conditions.values()]))
        return {n: units[n] for names in manifest.fields.values() for n in names if n in units}

    def unit(self, group: str, field: str = "") -> str:
        """The unit of a group's RMSE of one field or of the shared ones, or "" if it has none."""
        known = self.sample.manifest.conditions
        each = [with_partners(c.units) for d, c in known.items() if group in (d, "balanced")]
        names = [field] if field else self.sample.results["data"]["shared_fields"]
        found = {units.get(name, "") for units in each for name in names}
        return found.pop() if len(found) == 1 else ""

    def only(self, kind: str) -> Entry | None:
        """The entry of a protocol or baseline, if there is exactly one."""
        found = [entry for entry in self.entries if entry.kind == kind]
        return found[0] if len(found) == 1 else None

    def ranked(self, group: str, metric: str = "rmse", field: str = "") -> list[Entry]:
        """The models that have this score, best first."""
        scored = [m for m in self.models if np.isfinite(m.mean(group, metric, field))]
        return sorted(scored, key=lambda model: model.mean(group, metric, field))


def compare(runs: Sequence[Run]) -> list[Comparison]:
    """Groups the runs by data, then by settings. The runs left alone form one more group."""
    settings = {run: settings_of(run.spec) for run in runs}
    comparisons, seen = [], collections.Counter[str]()
    for alike in grouped(runs, scored_on):
        seen[name := _data_name(alike[0])] += 1
        name += f", variant {seen[name]}" if seen[name] > 1 else ""
        groups = grouped(alike, lambda run: settings[run].common)
        sets = [g for g in groups if len({(r.spec.protocol, settings[r]) for r in g}) > 1]
        left = [run for group in groups if group not in sets for run in group]
        everywhere = _common(settings[run] for run in alike)
        for members in filter(None, [*sets, left]):
            shared = _common(settings[run] for run in members)
            words = [word for word in shared if word not in everywhere or "=" not in word]
            comparisons.append(_comparison(name, ", ".join(words) or "mixed", members, settings))
    return comparisons


def _comparison(
    data: str, setting: str, runs: Sequence[Run], settings: Mapping[Run, Settings]
) -> Comparison:
    shared, models = _common(settings[run] for run in runs), []
    for kind, name in PROTOCOL_NAMES.items():
        alike = [run for run in runs if run.spec.protocol == kind]
        for group in grouped(alike, settings.__getitem__):
            words = dict.fromkeys([*settings[group[0]].words, *_swept(group[0], alike)])
            own = ", ".join(word for word in words if word not in shared)
            # Runs with the same seed are not independent, so only the first one counts.
            seeds = [same[0] for same in grouped(group, lambda run: run.spec.seed)]
            scores = [run.results["stages"][-1] for run in seeds]
            models.append(Entry(f"{name} ({own})" if own else name, kind, scores, seeds))
    scored = max((run.results["baselines"] for run in runs), key=len)
    baselines = [Entry(runs[0].task.about(kind).label, kind, [s]) for kind, s in scored.items()]
    return Comparison(data, setting, models, baselines)


def _swept(run: Run, alike: Sequence[Run]) -> list[str]:
    """KEY=VALUE for each swept key. The label shows it even if the value is the default."""
    keys = [key for key in FRONT_KEYS if key not in idle_keys(run.spec)]
    varied = [key for key in keys if len({getattr(other.spec, key) for other in alike}) > 1]
    return [f"{key}={getattr(run.spec, key)}" for key in varied]


def scored_on(run: Run) -> str:
    """A key that is equal for two runs if they were scored on the same windows of the same data."""
    data, scored, contents = run.spec.data, run.results["data"], run.manifest.contents
    # A built-in data set is defined by its version; its last bits depend on the machine.
    values = contents if data.store else Path(scored["store"]).name
    held_out = [
        data.task,
        data.window,
        data.frames,
        sorted(data.val),
        sorted(data.test),
        scored["windows"],
    ]
    shipped = [domain for domain, kind in scored["splits"].items() if kind == "shipped"]
    scoring = [scored["split"], scored["test_mode"], scored["blocks"]]
    return json.dumps(
        [values, repr(run.manifest.corrections), held_out, shipped, scoring], sort_keys=True
    )


def _data_name(run: Run) -> str:
    data = run.spec.data
    return run.spec.scenario or "/".join(Path(data.store).parts[-2:]) or f"Synthetic {data.builtin}"


def _common(settings: Iterable[Settings]) -> list[str]:
    first, *others = (s.words for s in settings)
    return [word for word in first if all(word in other for other in others)]


def grouped(items: Iterable[_T], key: Callable[[_T], Hashable]) -> list[list[_T]]:
    """Groups the items that have equal keys, in the order of their first appearance."""
    groups: dict[Hashable, list[_T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())
