"""Train several protocols and write a report that compares them. Repeat the command to resume."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from simreal_jax.cli.arguments import names
from simreal_jax.cli.report import print_report
from simreal_jax.cli.tables import aligned
from simreal_jax.config.presets import PAPER_SCENARIOS
from simreal_jax.errors import UserError, listing, local_path, location

if TYPE_CHECKING:
    from simreal_jax.study.plan import Job

_PAPER = ",".join([*PAPER_SCENARIOS, "Ti", "S"])
_PROTOCOLS = "sim_only,exp_only,joint,sim_to_exp"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = f"{__doc__} The report is DIR/index.html."
    parser.epilog = (
        "--config.KEY=VALUE sets a key in every run, as for `simreal train`. Without a scenario or "
        "data.store, a built-in data set is used: the wake, turbulence or turbulence3d."
    )
    add = parser.add_argument
    add("--out", required=True, metavar="DIR", help="the folder for the runs and the report")
    add(
        "--words",
        action="append",
        default=[],
        help="scenarios, sizes, recipes and architectures, in all combinations; may be repeated",
    )
    add("--paper", action="append_const", dest="words", const=_PAPER, help="the paper's 32 runs")
    add("--protocols", type=names, default=_PROTOCOLS, metavar="A,B", help="default: the paper's")
    add("--seeds", type=names, default=[], metavar="0,1,2", help="default: 0")
    add(
        "--sweep",
        type=_sweep,
        action="append",
        default=[],
        metavar="KEY=A,B",
        help="run each value of a config key, such as sim_weight=0.1,1,10; may be repeated",
    )
    add("--stores", default="stores", metavar="DIR", help="the scenarios' stores; default: stores")
    add("--list", action="store_true", help="print the runs and their cost, and run nothing")
    add("--index", type=int, metavar="N", help="only run N of --list; the last to finish reports")
    add("--force", action="store_true", help="train on data that would be refused")
    parser.set_defaults(overrides={})


def _sweep(text: str) -> tuple[str, list[str]]:
    key, _, values = text.partition("=")
    if not names(values):
        raise argparse.ArgumentTypeError(f"expected KEY=A,B, such as blend=0.2,0.5, not {text!r}")
    return key.strip(), names(values)


def execute(args: argparse.Namespace) -> None:
    from simreal_jax.study.plan import RUNS, plan

    protocols, out = [name.lower() for name in args.protocols], local_path(args.out)
    stores = location(args.stores)
    jobs = plan(args.words, protocols, args.seeds, args.overrides, stores, args.sweep)
    if args.index is not None and not 0 <= args.index < len(jobs):
        raise UserError(f"--index is {args.index}. Give one from 0 to {len(jobs) - 1}; see --list.")

    from simreal_jax.training.checks import check_settings

    # A study that has begun can always go on.
    if not any((out / RUNS / job.name).exists() for job in jobs):
        check_settings([job.spec for job in jobs])
    if args.list:
        _list(jobs, out)
        return

    from simreal_jax.parallel.compilation import cache_compilations
    from simreal_jax.report.files import check_destination
    from simreal_jax.study.state import state_of
    from simreal_jax.study.sweep import run_jobs

    check_destination(out)
    cache_compilations()
    failures = run_jobs(jobs, out, args.index, args.force)
    runs = {job.name: out / RUNS / job.name for job in jobs}
    states = [state_of(run)[0] for run in runs.values()]
    left = len(states) - states.count("finished") - states.count("failed")
    if args.index is not None and left:
        print(f"{left} of {len(jobs)} runs have not finished yet. The last one writes the report.")
    elif "finished" in states:
        print_report(runs, out, [job.spec.data.store for job in jobs])
    if failures:
        raise UserError(
            f"{listing(failures, 4)} failed. Repeat the command to try again. The first error: "
            f"{next(iter(failures.values()))}"
        )


def _list(jobs: Sequence["Job"], out: Path) -> None:
    from simreal_jax.study.cost import awaits_store, budget, job_flops
    from simreal_jax.study.plan import RUNS
    from simreal_jax.study.state import state_of

    rows = [["index", "run", "updates", "sim batches", "exp batches", "TFLOP", "state"]]
    costs = [[*budget(job.spec, job.shared).values(), job_flops(job) / 1e12] for job in jobs]
    for index, (job, cost) in enumerate(zip(jobs, costs, strict=True)):
        state = state_of(out / RUNS / job.name)[0]
        state += ", no store" if awaits_store(job.spec) else ""
        rows.append([str(index), job.name, *_numbers(cost), state])
    totals = [sum(column) for column in zip(*costs, strict=True)]
    rows.append(["", f"{len(jobs)} runs", *_numbers(totals), ""])
    print(aligned(rows))
    if any(job.first_stage for job in jobs):
        print("\nA stage that runs share, as sim_only and sim_to_exp do, is counted once.")
    if any(awaits_store(job.spec) for job in jobs):
        print("Where there is no store yet, TFLOP assumes RealPDEBench's default grids.")


def _numbers(cost: Sequence[float]) -> list[str]:
    *counts, tera = cost
    return [*(f"{count:,}" for count in counts), f"{tera:,.0f}" if tera >= 100 else f"{tera:.3g}"]
