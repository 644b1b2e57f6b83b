"""Save a run's weights as one file, for simreal (.npz) or for PyTorch's MORPH (.pth)."""

import argparse
import dataclasses
import logging
from pathlib import Path
from typing import TYPE_CHECKING

from simreal_jax.cli.arguments import add_checkpoint_arguments
from simreal_jax.errors import UserError

if TYPE_CHECKING:
    from simreal_jax.runs.weights import Weights

_log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = f"{__doc__} By default, the newest checkpoint is used."
    add = parser.add_argument
    add("run", metavar="RUN", help="a work directory, a checkpoint's folder, or an exported .npz")
    add("--out", required=True, metavar="FILE", help="ending in .npz, or in .pth or .pt")
    add_checkpoint_arguments(parser)
    add("--store", metavar="DIR", help="where the run's own store is now, if it has moved")


def execute(args: argparse.Namespace) -> None:
    from simreal_jax.data.output import output_path, replacing
    from simreal_jax.runs.loading import find_weights
    from simreal_jax.runs.torch_export import torch_checkpoint
    from simreal_jax.runs.torch_writer import is_torch_export, write_torch_file
    from simreal_jax.runs.weights import is_export, write_weights
    from simreal_jax.tasks.run_data import conditions_of

    source = Path(args.run).expanduser()
    is_npz, inputs = args.out.lower().endswith(".npz"), [source] if source.is_file() else []
    ours = is_export if is_npz else is_torch_export
    out = output_path(args.out, (".npz", ".pth", ".pt"), inputs, ours)
    weights = find_weights(args.run, args.stage, args.step)
    manifest = dataclasses.replace(weights.manifest, conditions=conditions_of(weights.manifest))
    weights = dataclasses.replace(weights, manifest=manifest)
    if (
        is_npz
        and manifest.contents
        and not manifest.config.reconstructs
        and not any(model.usual for model in weights.error_models)
    ):
        weights = _with_error_models(weights, args.run, args.store)
    with replacing(out) as partial:
        if is_npz:
            write_weights(partial, weights)
        else:
            write_torch_file(partial, torch_checkpoint(weights))
    stage = weights.manifest.stage_at(weights.step)
    print(f"{args.out}: stage {stage}, step {weights.step}; {out.stat().st_size / 1e6:.1f} MB")


def _with_error_models(weights: "Weights", run: str, store: str | None) -> "Weights":
    """Calibrates the intervals now, since the file will not know its data."""
    from simreal_jax.evaluation.scoring import error_models_of
    from simreal_jax.tasks.run_data import own_dataset

    try:
        models, reasons = error_models_of(own_dataset(run, weights.manifest, store), weights)
    except UserError as error:
        models = weights.error_models
        reasons = [] if models else [str(error)]
    for reason in reasons:
        _log.warning("The file can forecast, but its bounds and horizon are left out. %s", reason)
    return dataclasses.replace(weights, error_models=models)
