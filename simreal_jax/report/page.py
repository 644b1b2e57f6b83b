"""The report: one self-contained page, with its tables and figures also saved as files."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib.style

from simreal_jax.errors import listing
from simreal_jax.report.comparison import Comparison, compare
from simreal_jax.report.drawing import STYLE
from simreal_jax.report.files import PAGE, check_destination, replace_files, sole_writer
from simreal_jax.report.findings import details, headlines
from simreal_jax.report.html import Finding, Item, files_of, rendered
from simreal_jax.report.overview import overview_tables, run_table
from simreal_jax.report.records import Run, read_runs
from simreal_jax.report.sections import chapters, describe
from simreal_jax.report.sweeps import fraction_items


def write_report(
    paths: Mapping[str, Path], out: Path, stores: Sequence[str], reword: Callable[[str], str] = str
) -> list[str]:
    """Writes the report on the named runs, and returns its opening lines.

    `stores` are further places to look for their data. `reword` is applied to failed runs' errors.
    """
    check_destination(out)
    read_runs(paths)  # so that a mistake leaves no folder behind
    with sole_writer(out), matplotlib.style.context(["default", STYLE]):
        runs, others = read_runs(paths)
        return _write(runs, {name: reword(why) for name, why in others.items()}, out, stores)


def _write(
    runs: Sequence[Run], others: Mapping[str, str], out: Path, stores: Sequence[str]
) -> list[str]:
    comparisons = compare(runs)
    cautions = list(_cautions(comparisons, others))
    overview: list[Item] = [*overview_tables(comparisons), *fraction_items(comparisons)]
    every_run = run_table(runs, comparisons, others)
    files, sections = files_of([*overview, every_run]), []
    lines = [f"{f.claim} {f.evidence}" for f in cautions]
    for number, c in enumerate(comparisons, start=1):
        words = "-".join(re.findall(r"[a-z0-9]+", c.title.lower()))[:40]
        prefix = f"{number}-{words}-" if len(comparisons) > 1 else ""
        section: dict[str, Any] = {
            "title": c.title,
            "prefix": prefix,
            "facts": describe(c),
            "headlines": headlines(c),
            "details": details(c),
            "chapters": chapters(c, stores),
        }
        sections.append(section)
        files |= files_of([item for part in section["chapters"].values() for item in part], prefix)
        lines += [c.title, *(f"  {f.claim} {f.evidence}" for f in section["headlines"])]
    page = rendered(
        "page.html", cautions=cautions, overview=overview, sections=sections, every_run=every_run
    )
    replace_files(out, {**files, PAGE: page})
    return lines


def _cautions(comparisons: Sequence[Comparison], others: Mapping[str, str]) -> Iterator[Finding]:
    if others:
        states = (f"{name} ({reason.partition(':')[0]})" for name, reason in others.items())
        claim = "One run is" if len(others) == 1 else f"{len(others)} runs are"
        yield Finding(f"{claim} left out.", f"{listing(states, 4)}.", True)
    if len({c.data for c in comparisons}) > 1:
        yield Finding(
            "Runs scored on different data are not ranked against one another.",
            "Their trajectories, frames or splits differ, so each has a section of its own.",
        )
    data = (c.sample.spec.data for c in comparisons)
    for name in dict.fromkeys(spec.builtin for spec in data if not spec.store):
        yield Finding(
            f"The built-in {name} is synthetic.",
            'Its "experiment" is a second simulation with noise and gaps, not a measurement.',
        )
