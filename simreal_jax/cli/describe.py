"""Write one page on a recording: its mean flow, stresses, spectra, modes and quality."""

import argparse
from pathlib import Path

from simreal_jax.cli.flags import with_flags
from simreal_jax.cli.reading import add_reading_arguments, reading_options
from simreal_jax.errors import local_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = f"{__doc__} The page is DIR/index.html, and works offline."
    add = parser.add_argument
    add("input", type=Path, metavar="INPUT", help="anything that `simreal import` reads")
    add("--out", required=True, metavar="DIR", help="for the page, its numbers and figures/")
    add("--force", action="store_true", help="take every value and sign as it is")
    add("--store", metavar="DIR", help="the store for --grid sim or exp")
    add_reading_arguments(parser, "page")


def execute(args: argparse.Namespace) -> None:
    from simreal_jax.inference.description import Description, records
    from simreal_jax.report.files import check_destination
    from simreal_jax.report.flow_pages import write_description

    check_destination(out := local_path(args.out), [args.input])
    with records(args.input, args.stride, **reading_options(args)) as record:
        lines = write_description(Description.of(record, force=args.force), out)
    print(*map(with_flags, lines), sep="\n")
    print(f"\nPage: {Path(args.out, 'index.html')}")
