"""Convert a RealPDEBench scenario into a store. Repeat the command to resume."""

import argparse
import shlex

from simreal_jax.cli.arguments import positive
from simreal_jax.config.presets import SCENARIOS
from simreal_jax.errors import listing, local_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = f"{__doc__} Its data is licensed CC BY-NC 4.0."
    add = parser.add_argument
    add("scenario", type=str.lower, metavar="SCENARIO", help=listing(SCENARIOS))
    add("--store", required=True, metavar="DIR")
    add("--source", metavar="ROOT", help="a folder that holds SCENARIO/; default: download")
    add("--trajectories", type=positive, metavar="N", help="only the first N of each domain")
    add("--drop-shards", action="store_true", help="delete each source file once it is converted")
    for domain in ("sim", "exp"):
        add(f"--{domain}-stride", type=positive, metavar="K", help="default: the benchmark's")


def execute(args: argparse.Namespace) -> None:
    from simreal_jax.sources.realpdebench.prepare import prepare

    prepare(
        args.scenario,
        local_path(args.store),
        args.source and local_path(args.source),
        sim_stride=args.sim_stride,
        exp_stride=args.exp_stride,
        trajectories=args.trajectories,
        drop=args.drop_shards,
    )
    store = shlex.quote(args.store)
    print(f"Ready. Train with: simreal train joint:{args.scenario} --config.data.store={store}")
