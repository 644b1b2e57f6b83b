"""The runs of a study: scenarios × sizes × recipes × seeds × protocols."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from simreal_jax.config import checking, presets
from simreal_jax.config.specs import PROTOCOLS, RunSpec
from simreal_jax.errors import UserError

PAPER = "cylinder,controlled_cylinder,fsi,foil,Ti,S"
RUNS = "runs"  # the folder of a study that holds its work directories


@dataclass(frozen=True)
class Job:
    """One run. `first_stage` names the job whose training is this one's first stage, if any is."""

    name: str
    spec: RunSpec
    first_stage: str | None


def plan(
    words: Sequence[str],
    protocols: Sequence[str],
    seeds: Sequence[str],
    overrides: Mapping[str, str],
    stores: Path,
) -> list[Job]:
    """Every run once, Sim→Exp's last. A scenario's store is `stores`/SCENARIO unless one is set."""
    if "protocol" in overrides or not protocols:
        raise UserError("Choose a study's protocols with --protocols, such as joint,sim_to_exp.")
    if seeds and "seed" in overrides:
        raise UserError("Both --seeds and --config.seed are given. Keep one of them.")
    settings = [chosen for text in words or [""] for chosen in _combinations(text)]
    if "data.store" in overrides and len({chosen["scenario"] for chosen in settings} - {""}) > 1:
        raise UserError(
            "One store cannot serve several scenarios. Instead of --config.data.store, give "
            "--stores DIR, a folder that holds a store named for each."
        )
    jobs = {}
    seeded = [{**overrides, "seed": seed} for seed in seeds] or [dict(overrides)]
    for chosen, given, protocol in itertools.product(settings, seeded, protocols):
        label = "-".join(word for word in chosen.values() if word not in ("", "paper"))
        spec = _spec(protocol, chosen, given, stores)
        name, first = (f"{label}-{p}-seed{spec.seed}" for p in (protocol, "sim_only"))
        shares = protocol == "sim_to_exp" and "sim_only" in protocols
        jobs[name] = Job(name, spec, first if shares else None)
    return sorted(jobs.values(), key=lambda job: len(PROTOCOLS[job.spec.protocol]))


def _combinations(words: str) -> Iterator[dict[str, str]]:
    """Each way to take one word of every kind: "fsi,Ti,S" is fsi at both sizes."""
    kinds: dict[str, list[str]] = {"scenario": [], "size": [], "recipe": []}
    for word in words.split(","):
        for kind, name in presets.parse_words(word).items():
            kinds[kind].append(name)
    for scenario in kinds["scenario"] or [""]:
        for size in kinds["size"] or ["Ti" if scenario else "nano"]:
            for recipe in kinds["recipe"] or ["paper"]:
                yield {"scenario": scenario, "size": size, "recipe": recipe}


def _spec(
    protocol: str, chosen: Mapping[str, str], overrides: Mapping[str, str], stores: Path
) -> RunSpec:
    config = presets.get_config(protocol, ",".join(chosen.values()))
    if scenario := chosen["scenario"]:
        config.data.store = str(stores / scenario)
    checking.override(config, overrides)
    config.scenario = ""  # so that a study can be listed before its stores are made
    return dataclasses.replace(checking.check(config), scenario=scenario)
