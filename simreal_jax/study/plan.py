"""The runs of a study: words × swept values × seeds × protocols."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from simreal_jax.config import checking, presets
from simreal_jax.config.specs import RunSpec, flatten
from simreal_jax.config.stages import idle_keys, stages_of
from simreal_jax.errors import UserError
from simreal_jax.training.sharing import shared_stages

RUNS = "runs"  # the folder of a study that holds its work directories


@dataclass(frozen=True)
class Job:
    """One run of a study. Its first `shared` stages are copied from the job `first_stage`."""

    name: str
    spec: RunSpec
    first_stage: str | None = None
    shared: int = 0


def plan(
    words: Sequence[str],
    protocols: Sequence[str],
    seeds: Sequence[str],
    overrides: Mapping[str, str],
    stores: Path,
    sweeps: Sequence[tuple[str, Sequence[str]]] = (),
) -> list[Job]:
    """The study's jobs, those with fewer stages first. A scenario's store is `stores`/SCENARIO.

    `sweeps` lists config keys with their values. A key is not swept for a protocol that ignores it.
    """
    if "protocol" in overrides or not protocols:
        raise UserError("Choose a study's protocols with `protocols`, such as joint,sim_to_exp.")
    if seeds and "seed" in overrides:
        raise UserError("Both `seeds` and config.seed are given. Keep one of them.")
    for key, _ in sweeps:
        if key in (*overrides, "protocol", "seed", "stages", "data.store"):
            raise UserError(
                f"Cannot sweep {key}. A swept key cannot also be given a fixed value, and cannot "
                "be stages, data.store, protocol (use `protocols`) or seed (use `seeds`)."
            )
    settings = [chosen for text in words or [""] for chosen in _combinations(text)]
    if "data.store" in overrides and len({chosen["scenario"] for chosen in settings} - {""}) > 1:
        raise UserError(
            "One store cannot serve several scenarios. Instead of config.data.store, give "
            "`stores='DIR'`, a folder with one store for each scenario, named after it."
        )
    specs = {}
    seeded = [{**overrides, "seed": seed} for seed in seeds] or [dict(overrides)]
    points = itertools.product(*([(key, value) for value in values] for key, values in sweeps))
    for chosen, point, given, protocol in itertools.product(settings, points, seeded, protocols):
        idle = idle_keys(_spec(protocol, chosen, given, stores))
        swept = {key: value for key, value in point if key not in idle}
        spec = _spec(protocol, chosen, given | swept, stores)
        values = dict(flatten(dataclasses.asdict(spec)))
        label = [word for word in chosen.values() if word not in ("", "paper", "wake")]
        label += [protocol, *(f"{key}={quote(str(values[key]), safe='')}" for key in swept)]
        specs["-".join([*label, f"seed{spec.seed}"])] = spec
    return with_shared_stages(specs)


def with_shared_stages(specs: Mapping[str, RunSpec]) -> list[Job]:
    """A job for each named run. It reuses the longest other run that equals its first stages."""
    jobs: list[Job] = []
    for name, spec in sorted(specs.items(), key=lambda item: len(stages_of(item[1]))):
        alike = (job for job in jobs if job.spec.data.store == spec.data.store)
        starts = [(shared_stages(job.spec, spec), job.name) for job in alike]
        shared, first = max((s for s in starts if s[0] < len(stages_of(spec))), default=(0, ""))
        jobs.append(Job(name, spec, first if shared else None, shared))
    return jobs


def _combinations(words: str) -> Iterator[dict[str, str]]:
    """Every combination of one word of each kind. For example, "fsi,Ti,S" is fsi at two sizes."""
    kinds: dict[str, list[str]] = {kind: [] for kind in presets.KINDS}
    for word in words.split(","):
        for kind, name in presets.parse_words(word).items():
            kinds[kind].append(name)
    for choice in itertools.product(*(names or [""] for names in kinds.values())):
        chosen = dict(zip(kinds, choice, strict=True))
        yield chosen | {"size": chosen["size"] or ("Ti" if chosen["scenario"] else "nano")}


def _spec(
    protocol: str, chosen: Mapping[str, str], overrides: Mapping[str, str], stores: Path
) -> RunSpec:
    config = presets.get_config(protocol, ",".join(chosen.values()))
    if scenario := chosen["scenario"]:
        config.data.store = str(stores / scenario)
    checking.override(config, overrides)
    if protocol != "staged":  # so that it can be studied beside the others
        config.stages = ()
    config.scenario = ""  # so that a study can be listed before its stores are made
    return dataclasses.replace(checking.check(config), scenario=scenario)
