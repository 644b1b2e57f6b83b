"""Refusing a run before it starts, if its settings would be ignored or do not suit its data."""

import dataclasses
import math
from collections.abc import Sequence

import jax

from simreal_jax.config import get_config
from simreal_jax.config.specs import InitSpec, RunSpec, flatten
from simreal_jax.config.stages import idle_keys, stages_of
from simreal_jax.data.dataset import Dataset
from simreal_jax.errors import UserError, check_memory, listing
from simreal_jax.models.adaptation import EVERYTHING
from simreal_jax.models.architectures import build_network, network_class
from simreal_jax.tasks import task_of
from simreal_jax.training.objective import loss_named, penalty_named
from simreal_jax.training.origin import with_its_model
from simreal_jax.training.workload import Workload

_FOR_EVERY_NETWORK = ("architecture", "residual", "options")


def check_settings(specs: Sequence[RunSpec]) -> None:
    """Refuses a user's code that cannot be used, and any key that all these new runs ignore."""
    for spec in specs:
        task_of(spec), loss_named(spec.loss), penalty_named(spec.penalty)
        if not spec.init.source:
            build_network(spec.model, spec.data.frames, 1, "float32")
    first, *others = map(_ignored, specs)
    if found := [key for key in first if all(key in other for other in others)]:
        raise UserError(
            f"config.{found[0]} would have no effect, because {first[found[0]]}. Leave out "
            f"{listing(f'config.{key}' for key in found)}."
        )


def _ignored(spec: RunSpec) -> dict[str, str]:
    """The keys that the user changed from the presets and the run would not use, with reasons."""
    if not spec.words:  # a config that was not made from presets
        return {}
    presets = get_config(spec.protocol, spec.words)
    usual, values = dict(flatten(presets.to_dict())), dict(flatten(dataclasses.asdict(spec)))
    usual["model.max_frames"] = max(presets.model.max_frames, spec.data.frames)
    # Turning off what is absent does no harm.
    changed = [key for key, value in values.items() if value and value != usual[key]]
    task = task_of(spec)
    reasons = dict.fromkeys(
        _unused_by_stages(spec), f"no stage of this {spec.protocol} run uses it"
    )
    reasons |= _unused_by_network(spec, changed)
    found = {key: reasons[key] for key in changed if key in reasons}
    # Another task's options are refused even if a preset has set them.
    reason = f"this run has another task: {task.summary} (a preset's value can be set to 0)"
    return found | {key: reason for key in task.idle_options() if values[key]}


def _unused_by_stages(spec: RunSpec) -> set[str]:
    stages, unused = stages_of(spec), idle_keys(spec)
    if stages == stages_of(dataclasses.replace(spec, sim_weight=2 * spec.sim_weight)):
        unused.add("sim_weight")
    if not any("sim" in stage.weights for stage in stages):
        unused |= {key for key in spec.defining() if key.startswith("augment.")}
    if not any(len(stage.weights) == 2 for stage in stages):
        unused.add("log_cosine")
    return unused


def _unused_by_network(spec: RunSpec, changed: Sequence[str]) -> dict[str, str]:
    reasons: dict[str, str] = {}
    if spec.init.level == EVERYTHING:
        reasons |= dict.fromkeys(("init.attention_rank", "init.mlp_rank"), "level 4 has no LoRA")
    elif "init.attention_rank" in changed:
        architecture = with_its_model(spec).model.architecture
        if not network_class(architecture).has_attention_layers:
            reasons["init.attention_rank"] = f"LoRA adapts only the MLPs of {architecture}"

    names = {key.removeprefix("model.") for key in changed if key.startswith("model.")}
    if spec.init.source:  # it decides the network, except for the dropout
        names &= {"dropout"}
    if names := names - {*_FOR_EVERY_NETWORK}:
        architecture = with_its_model(spec).model.architecture
        if (read := network_class(architecture).keys) is not None:
            reason = f"{architecture} reads only these model keys: {listing(read)}"
            reasons |= {f"model.{name}": reason for name in names - {*read}}
    return reasons


def check_data(spec: RunSpec, dataset: Dataset) -> None:
    """Refuses a run that cannot train on this data, or on these hosts."""
    if spec.parallelism == "pmap" and jax.process_count() > 1:
        raise UserError("pmap mode works on one host. Leave config.parallelism at jit.")
    needed = {domain for stage in stages_of(spec) for domain in stage.weights}
    if missing := min(needed - set(dataset.fields), default=""):
        raise UserError(
            f"The {spec.protocol} protocol needs {missing} data, and {dataset.store.path} has "
            f"none. Add some with `simreal import --store DIR --domain {missing} FILE...`, or "
            f"use the {next(iter(dataset.fields))}_only protocol."
        )
    if spec.scenario not in ("", held := dataset.store.benchmark.get("scenario", spec.scenario)):
        raise UserError(
            f"{dataset.store.path} holds {held}, not {spec.scenario}. Use the preset {held}."
        )
    has_slots = not spec.init.source and network_class(spec.model.architecture).frames_are_tokens
    if has_slots and (count := len(dataset.all_fields)) > spec.model.max_fields:
        raise UserError(f"The store has {count} fields. Set config.model.max_fields={count}.")


def check_size(workload: Workload, shares: int, memory: float = 0) -> None:
    """Refuses a batch or a model that cannot fit in `memory`, by default this machine's.

    These are lower bounds, so a run that passes may still run out of memory.
    """
    spec = workload.spec
    values = sum(len(workload.targets[d]) * math.prod(grid) for d, grid in workload.grids.items())
    batch = 4 * 2 * spec.data.frames * values * spec.batch_size / shares
    advice = "Lower config.batch_size."
    check_memory(f"A batch of {spec.batch_size:,} windows", batch, advice, memory)
    count = sum(x.size for x in jax.tree.leaves(workload.using(init=InitSpec()).shapes()))
    copies = 4 if spec.init.level == EVERYTHING else 1  # with the gradient and Adam's two moments
    advice = "Choose a smaller size, or lower the config.model keys."
    check_memory(f"Training {count:,} weights", 4 * copies * count, advice, memory)
