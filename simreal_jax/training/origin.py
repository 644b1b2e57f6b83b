"""The weights that a run starts from: random, another run's, or a PyTorch checkpoint."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict

from simreal_jax.config.presets import SIZES
from simreal_jax.config.specs import ModelSpec, RunSpec
from simreal_jax.data.conditions import Conditions
from simreal_jax.data.dataset import Dataset
from simreal_jax.data.statistics import (
    Moments,
    Statistics,
    compute_statistics,
    has_zeros,
    training_moments,
)
from simreal_jax.errors import UserError, listing, location
from simreal_jax.models.adaptation import EVERYTHING, NOISE, merged, replaced, with_lora
from simreal_jax.models.architectures import network_class
from simreal_jax.models.layers import Params
from simreal_jax.piv.checks import check_components, frames_to_check
from simreal_jax.runs import released
from simreal_jax.runs.loading import find_checkpoints, find_weights
from simreal_jax.runs.manifest import Manifest
from simreal_jax.runs.torch_import import read_checkpoint
from simreal_jax.runs.weights import Weights
from simreal_jax.tasks import task_of
from simreal_jax.tasks.loading import load_weights

_TORCH = ".pth", ".pt", ".bin"

_log = logging.getLogger(__name__)


def begin(spec: RunSpec, examples: Dataset) -> Weights:
    """A new run before its first update. Any `init.source` decides the network."""
    moments = {domain: training_moments(examples, domain) for domain in examples.fields}
    conditions = {d: _conditions(examples, d, m) for d, m in moments.items()}
    statistics = compute_statistics(examples, moments)
    model, params, run = _source(spec, statistics.names)
    manifest = Manifest(spec, examples.fields, examples.contents, conditions=conditions)
    if run:
        statistics = _continued(run, spec, statistics, examples)
        manifest = dataclasses.replace(
            manifest, inherited=run.fields, inherited_inference=run.inferable
        )
    if params:
        _log.info("The architecture and the first weights are those of %s.", spec.init.source)
        spec = dataclasses.replace(spec, model=_grown(model, spec, len(statistics.fields)))
    task = task_of(spec)
    fresh = task.initial_params(statistics, spec.seed)
    if spec.init.level != EVERYTHING and "block_0" not in fresh:
        raise UserError(
            f"Fine-tuning levels 1 to 3 adapt blocks, and {model.architecture} has none. "
            "Leave config.init.level at 4."
        )
    params = with_lora(_filled(fresh, params) if params else fresh, spec.init, spec.seed)
    manifest = dataclasses.replace(manifest, config=spec)
    return Weights(manifest, 0, params, task.fit(examples, statistics))


def with_its_model(spec: RunSpec) -> RunSpec:
    """The spec with the network that the run will have, for estimates made before it starts."""
    if not spec.init.source:
        return spec
    return dataclasses.replace(spec, model=_grown(_source(spec, ())[0], spec, 0))


def source_conditions(spec: RunSpec) -> Mapping[str, Conditions]:
    """What `init.source` was trained on, if it is a run or an export that recorded this."""
    source = spec.init.source
    if not source or released.is_name(source) or not (path := location(source)).exists():
        return {}
    if path.is_dir():
        return find_checkpoints(path)[-1].manifest.conditions
    return {} if path.suffix.lower() in _TORCH else find_weights(path).manifest.conditions


def _conditions(dataset: Dataset, domain: str, moments: Mapping[str, Moments]) -> Conditions:
    first, *_ = trajectories = dataset.trajectories(domain)
    known = Conditions.of(trajectories, moments, has_zeros(dataset, domain))
    frames = dataset.store.read(domain, first.name, 0, frames_to_check(first.grid))
    verdict = check_components(frames, next(iter(known.spacings), None))
    return dataclasses.replace(known, reading=verdict.reading)


def _source(spec: RunSpec, fields: Sequence[str]) -> tuple[ModelSpec, Params, Weights | None]:
    if not (source := spec.init.source):
        return spec.model, {}, None
    path = released.fetch(source) if released.is_name(source) else location(source)
    if not path.exists():
        raise UserError(
            f"init.source is {source!r}, which does not exist. Give a run, a checkpoint's folder, "
            f"an exported .npz, a PyTorch file, or one of {listing(released.FILES)}."
        )
    if path.suffix.lower() in _TORCH:
        return *_from_torch(path, spec, fields), None
    weights = load_weights(path)
    return weights.manifest.config.model, merged(weights.params), weights


def _from_torch(path: Path, spec: RunSpec, fields: Sequence[str]) -> tuple[ModelSpec, Params]:
    def heads(dim: int) -> tuple[int, int, str]:
        """MORPH's file does not record them. They are the config's if `dim` agrees, or a size's."""
        size = next((s for s in SIZES.values() if s["model.dim"] == dim != spec.model.dim), None)
        known = {key.removeprefix("model."): value for key, value in (size or {}).items()}
        usual = ModelSpec(**known) if size else spec.model
        text = "Taking %s to have %d heads and %d field heads."
        _log.info(text, path.name, usual.heads, usual.field_heads)
        return usual.heads, usual.field_heads, usual.position

    return read_checkpoint(path, heads, fields, spec.data.frames)


def _grown(model: ModelSpec, spec: RunSpec, fields: int) -> ModelSpec:
    """The source's model, with room for the run's frames and fields, and the run's dropout."""
    frames = spec.data.frames if model.position == "linear" else 0
    return dataclasses.replace(
        model,
        max_frames=max(model.max_frames, frames),
        max_fields=max(model.max_fields, fields),
        dropout=spec.model.dropout,
    )


def _continued(run: Weights, spec: RunSpec, ours: Statistics, examples: Dataset) -> Statistics:
    """Keeps the source's scales and slots, so its weights keep their meaning. New fields follow."""
    theirs, before, source = run.fitted.statistics, run.manifest.config, spec.init.source
    needed: dict[str, object] = {"task": before.data.task}
    needed |= {"parameters": ",".join(before.data.parameters), "zero_fill": before.data.zero_fill}
    is_sized = not network_class(before.model.architecture).frames_are_tokens
    if is_sized:
        needed["frames"] = before.data.frames
    for key, value in needed.items():
        if getattr(spec.data, key) != getattr(before.data, key):
            raise UserError(
                f"{source} was trained with another data.{key}. To start from it, set "
                f"config.data.{key}={value}."
            )
    task_of(spec).check_weights(run, examples, source)
    new = tuple(scale for scale in ours.fields if scale.name not in theirs.names)
    if new and is_sized and task_of(before).planes(theirs, theirs.names) > len(theirs.names):
        raise UserError(
            f"{source} takes flow parameters or flags for gaps, so it cannot gain the field "
            f"{listing(scale.name for scale in new)}. Import the data without it (`fields`)."
        )
    return Statistics(theirs.fields + new, theirs.parameters)


def _filled(fresh: Params, source: Params) -> Params:
    """Copies the source's weights into `fresh`. New frames take the position of its last frame."""
    if missing := len(fresh.get("position", ())) - len(source.get("position", ())):
        table = jnp.pad(source["position"], [(0, missing), (0, 0), (0, 0)], "edge")
        source = {**source, "position": table}
    new, old = flatten_dict(fresh), flatten_dict(source)
    old = {k: x for k, x in old.items() if k[0] != NOISE or k in new}
    return replaced(
        fresh, unflatten_dict({k: new[k].at[*map(slice, x.shape)].set(x) for k, x in old.items()})
    )
