"""Save a run's weights as one file, for simreal (.npz) or for PyTorch's MORPH (.pth)."""

import argparse
import logging
from pathlib import Path

from simreal_jax.cli.arguments import add_checkpoint_arguments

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
    from simreal_jax.parallel.compilation import cache_compilations
    from simreal_jax.runs.torch_export import torch_checkpoint
    from simreal_jax.runs.torch_writer import is_torch_export, write_torch_file
    from simreal_jax.runs.weights import is_export, write_weights
    from simreal_jax.tasks.loading import calibrated, load_weights

    cache_compilations()
    source = Path(args.run).expanduser()
    is_npz, inputs = args.out.lower().endswith(".npz"), [source] if source.is_file() else []
    ours = is_export if is_npz else is_torch_export
    out = output_path(args.out, (".npz", ".pth", ".pt"), inputs, ours)
    weights = load_weights(args.run, args.stage, args.step)
    if is_npz:  # the file will not know its data
        weights, reasons = calibrated(weights, args.run, args.store)
        for reason in reasons:
            _log.warning("The file works, but its bounds and horizon are left out. %s", reason)
    with replacing(out) as partial:
        if is_npz:
            write_weights(partial, weights)
        else:
            write_torch_file(partial, torch_checkpoint(weights))
    stage = weights.manifest.stage_at(weights.step)
    print(f"{args.out}: stage {stage}, step {weights.step}; {out.stat().st_size / 1e6:.1f} MB")
