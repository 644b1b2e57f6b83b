"""Make a run whose weights lie between a finished run's last two stages, without training."""

import argparse
import dataclasses

from simreal_jax.cli.arguments import number
from simreal_jax.cli.tables import format_results
from simreal_jax.config.specs import PROTOCOLS
from simreal_jax.errors import UserError, local_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """For `simreal blend`."""
    parser.description = __doc__
    add = parser.add_argument
    add("run", metavar="RUN", help="the work directory of sim_to_exp, or of any with two stages")
    add("--out", required=True, metavar="DIR", help="the new run's work directory")
    add("--share", type=number, default=0.5, help="of the earlier stage's weights; default: 0.5")
    parser.set_defaults(command=_blend)


def _blend(args: argparse.Namespace) -> None:
    if not 0 <= args.share <= 1:
        raise UserError(f"--share is {args.share:g}. Give a number from 0 to 1.")

    from simreal_jax.runs.loading import find_checkpoints
    from simreal_jax.training.run import complete

    spec = find_checkpoints(run := local_path(args.run))[-1].manifest.config
    stages = spec.stages or PROTOCOLS[spec.protocol]
    if len(stages) < 2 or "blend" in stages:
        raise UserError(f"{args.run} is a {spec.protocol} run. Give one such as sim_to_exp.")
    if spec.protocol == "sim_to_exp":
        spec = dataclasses.replace(spec, protocol="blend", blend=args.share)
    else:
        spec = dataclasses.replace(
            spec, protocol="staged", stages=(*stages, "blend"), blend=args.share
        )
    try:
        print(format_results(complete(spec, local_path(args.out), run)))
    except UserError as error:
        raise UserError(str(error).replace("`workdir`", "`out`")) from None
