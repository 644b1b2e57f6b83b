"""Write one page of findings, tables and figures on finished runs."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path

from simreal_jax.cli.flags import with_flags
from simreal_jax.errors import local_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = f"{__doc__} The page is DIR/index.html, and works offline."
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help="a work directory, or a study's folder")
    add("--out", required=True, metavar="DIR", help="for the page, tables/ and figures/")
    add("--store", action="append", metavar="DIR", help="a moved store's new path; may be repeated")


def execute(args: argparse.Namespace) -> None:
    from simreal_jax.data.store import open_store
    from simreal_jax.parallel.compilation import cache_compilations
    from simreal_jax.report.records import find_runs

    cache_compilations()
    stores = [str(open_store(store).path) for store in args.store or []]
    print_report(find_runs(args.runs), local_path(args.out), stores)


def print_report(runs: Mapping[str, Path], out: Path, stores: Sequence[str]) -> None:
    """Writes the report on the named runs, and prints its opening lines."""
    from simreal_jax.report.page import write_report

    print(*write_report(runs, out, stores, reword=with_flags), sep="\n")
    print(f"\nReport: {out / 'index.html'}")
