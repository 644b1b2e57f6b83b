"""Write one page on where an experiment and a simulation of the same flow differ."""

import argparse
from pathlib import Path

from simreal_jax.cli.arguments import number, point
from simreal_jax.cli.flags import with_flags
from simreal_jax.cli.reading import add_pair_arguments, pair_options
from simreal_jax.errors import local_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = f"{__doc__} The page is DIR/index.html, and works offline."
    add = parser.add_argument
    add("--out", required=True, metavar="DIR", help="for the page, its numbers and figures/")
    add("--force", action="store_true", help="take every value and sign as it is")
    add("--window", type=number, metavar="W", help="the interrogation window in vector spacings")
    add = parser.add_argument_group(
        "the experiment's over the simulation's; default: fit"
    ).add_argument
    for name in "velocity", "length", "time":
        add(f"--{name}-scale", type=number, metavar="F")
    add("--origin", type=point, metavar="X,Y", help="the simulation's, in the experiment's x and y")
    add_pair_arguments(parser)


def execute(args: argparse.Namespace) -> None:
    from simreal_jax.inference.alignment import Given
    from simreal_jax.inference.comparison import Comparison, both_records
    from simreal_jax.report.files import check_destination
    from simreal_jax.report.flow_pages import write_comparison

    given = Given(*(getattr(args, name) for name in Given._fields)).check()
    check_destination(out := local_path(args.out), filter(None, [args.exp, args.sim]))
    with both_records(args.exp, args.sim, *pair_options(args)) as pair:
        found = Comparison.of(*pair, given, args.force)
        lines = write_comparison(found, out)
    print(*map(with_flags, lines), f"\n{found.alignment}", sep="\n")
    print(f"\nPage: {Path(args.out, 'index.html')}")
