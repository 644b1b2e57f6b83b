"""Make a new run by interpolating the weights of a finished run's last two stages."""

import argparse
import dataclasses

from simreal_jax.cli.arguments import number
from simreal_jax.cli.tables import format_summary
from simreal_jax.config.specs import PROTOCOLS
from simreal_jax.errors import UserError, local_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="a finished run with two or more stages, such as sim_to_exp")
    add("--out", required=True, metavar="DIR", help="the new run's work directory")
    add("--share", type=number, default=0.5, help="the earlier stage's share; default: 0.5")


def execute(args: argparse.Namespace) -> None:
    if not 0 <= args.share <= 1:
        raise UserError(f"--share is {args.share:g}. Give a number from 0 to 1.")

    from simreal_jax.parallel.compilation import cache_compilations
    from simreal_jax.runs.loading import find_checkpoints
    from simreal_jax.training.run import complete

    cache_compilations()
    spec = find_checkpoints(run := local_path(args.run))[-1].manifest.config
    stages = spec.stages or PROTOCOLS[spec.protocol]
    if len(stages) < 2 or "blend" in stages:
        raise UserError(f"Cannot blend a {spec.protocol} run. Give a run such as sim_to_exp.")
    if spec.protocol == "sim_to_exp":
        spec = dataclasses.replace(spec, protocol="blend")
    else:
        spec = dataclasses.replace(spec, protocol="staged", stages=(*stages, "blend"))
    spec = dataclasses.replace(spec, blend=args.share)
    try:
        print(format_summary(complete(spec, local_path(args.out), run)))
    except UserError as error:
        raise UserError(str(error).replace("`workdir`", "`out`")) from None
