"""The weights that a run starts from: random, another run's, or a checkpoint of lanl/MORPH."""

import dataclasses
import logging
from pathlib import Path

import jax
import jax.numpy as jnp

from simreal_jax.config.presets import SIZES
from simreal_jax.config.specs import ModelSpec, RunSpec
from simreal_jax.data.dataset import Dataset
from simreal_jax.data.statistics import Statistics, compute_statistics
from simreal_jax.errors import UserError, listing, location
from simreal_jax.models import released
from simreal_jax.models.adaptation import EVERYTHING, merged, with_lora
from simreal_jax.models.architectures import initial_params
from simreal_jax.models.layers import Params
from simreal_jax.models.predictor import Forecaster
from simreal_jax.models.torch_import import read_checkpoint
from simreal_jax.runs.loading import find_weights
from simreal_jax.runs.manifest import Manifest
from simreal_jax.runs.weights import Weights

_log = logging.getLogger(__name__)


def begin(spec: RunSpec, dataset: Dataset) -> tuple[Manifest, Params]:
    """A new run's manifest, whose model is that of `init.source` if there is one, and weights."""
    model, params, run = _source(spec)
    manifest = Manifest(spec, compute_statistics(dataset), dataset.fields, dataset.contents)
    if run:
        manifest = dataclasses.replace(
            manifest,
            statistics=_continued(run, manifest),
            inherited=run.manifest.learned_fields(run.step),
            inherited_inference=run.manifest.inferred_fields(run.step),
        )
    if params:
        _log.info("The architecture and the first weights are those of %s.", spec.init.source)
        model = _grown(model, spec, len(manifest.statistics.fields))
        manifest = dataclasses.replace(manifest, config=dataclasses.replace(spec, model=model))
    fresh = initial_params(Forecaster.of(manifest.config, manifest.statistics).network, spec.seed)
    if spec.init.level != EVERYTHING and "block_0" not in fresh:
        raise UserError(
            f"Fine-tuning levels 1 to 3 adapt MORPH's blocks, and {model.architecture} has none. "
            "Leave --config.init.level at 4."
        )
    return manifest, with_lora(_filled(fresh, params) if params else fresh, spec.init, spec.seed)


def with_its_model(spec: RunSpec) -> RunSpec:
    """With the architecture that the run will have, for what is worked out ahead of it."""
    if not spec.init.source:
        return spec
    return dataclasses.replace(spec, model=_grown(_source(spec)[0], spec, 0))


def _source(spec: RunSpec) -> tuple[ModelSpec, Params, Weights | None]:
    if not (source := spec.init.source):
        return spec.model, {}, None
    path = released.fetch(source) if released.is_name(source) else location(source)
    if not path.exists():
        raise UserError(
            f"init.source is {source!r}, which does not exist. Give a run, a checkpoint's folder, "
            f"an exported .npz, a .pth file, or one of {listing(released.FILES)}."
        )
    if path.suffix.lower() in (".pth", ".pt"):
        return *_from_torch(path, spec.model), None
    weights = find_weights(path)
    return weights.manifest.config.model, merged(weights.params), weights


def _from_torch(path: Path, ours: ModelSpec) -> tuple[ModelSpec, Params]:
    """A file does not say how many heads it has. A released size does, unless ours is as wide."""

    def heads(dim: int) -> tuple[int, int, str]:
        size = next((s for s in SIZES.values() if s["model.dim"] == dim != ours.dim), None)
        if size is None:
            return ours.heads, ours.field_heads, ours.position
        known = {key.removeprefix("model."): value for key, value in size.items()}
        usual = dataclasses.asdict(ModelSpec()) | known
        return usual["heads"], usual["field_heads"], usual["position"]

    model, params = read_checkpoint(path, heads)
    _log.info("Taking %s to have %d heads and %d field heads.", path.name, *heads(model.dim)[:2])
    return model, params


def _grown(model: ModelSpec, spec: RunSpec, fields: int) -> ModelSpec:
    """With room for the run's frames and fields, and with the run's dropout."""
    frames = spec.data.frames if model.position == "linear" else 0
    return dataclasses.replace(
        model,
        max_frames=max(model.max_frames, frames),
        max_fields=max(model.max_fields, fields),
        dropout=spec.model.dropout,
    )


def _continued(run: Weights, ours: Manifest) -> Statistics:
    """The source's scales and slots, so that its weights mean the same; then any new field's."""
    theirs, before, data = run.manifest.statistics, run.manifest.config, ours.config.data
    names = [scale.name for scale in theirs.fields]
    new = tuple(scale for scale in ours.statistics.fields if scale.name not in names)
    needed = {"parameters": ",".join(before.data.parameters), "zero_fill": before.data.zero_fill}
    if before.model.architecture != "morph":
        needed["frames"] = before.data.frames
    for key, value in needed.items():
        if getattr(data, key) != getattr(before.data, key):
            raise UserError(
                f"{ours.config.init.source} was trained with another data.{key}. To start from it, "
                f"set --config.data.{key}={value}."
            )
    if new and theirs.parameters and before.model.architecture != "morph":
        raise UserError(
            f"{ours.config.init.source} takes flow parameters, so it cannot gain the field "
            f"{listing(scale.name for scale in new)}. Import the data without it (--fields)."
        )
    return Statistics(theirs.fields + new, theirs.parameters)


def _filled(fresh: Params, source: Params) -> Params:
    """`fresh` with the source's values wherever it has them. New frames repeat its last."""
    if "position" in source:  # only the paper's table has a frame axis, and so only that grows
        missing = len(fresh["position"]) - len(source["position"])
        table = jnp.pad(source["position"], [(0, missing), (0, 0), (0, 0)], "edge")
        source = {**source, "position": table}
    return jax.tree.map(lambda new, old: new.at[*map(slice, old.shape)].set(old), fresh, source)
