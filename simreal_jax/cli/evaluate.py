"""Score the checkpoints of runs, on their own data or on another store."""

import argparse
import itertools
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

from simreal_jax.cli.arguments import add_checkpoint_arguments, positive, some_of
from simreal_jax.cli.tables import format_results
from simreal_jax.config.specs import TEST_MODES
from simreal_jax.errors import UserError

if TYPE_CHECKING:
    from simreal_jax.evaluation.comparisons import Scored


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        f"{__doc__} By default, the newest checkpoint of each stage is scored. Every combination "
        "of the runs, splits, test modes and stores is scored. The runs are not changed."
    )
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help="a work directory, or one checkpoint's folder")
    add_checkpoint_arguments(parser)
    add("--every-checkpoint", action="store_true", help="score every checkpoint that was kept")
    add("--split", type=some_of(("test", "val")), default="test", metavar="test,val")
    add(
        "--test-mode",
        type=some_of(TEST_MODES),
        default="all",
        metavar=",".join(TEST_MODES),
        help="RealPDEBench's groups of flows; default: all",
    )
    add("--blocks", type=positive, default=1, metavar="N", help="score rollouts of N forecasts")
    add("--out", metavar="FILE", help="write every score to a .csv or .json file, one per row")
    add("--json", action="store_true", help="print each result as one line of JSON")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--store", metavar="DIR", help="where the run's own store is now, if it has moved")
    add("--transfer-to", action="append", metavar="DIR", help="score on another store instead")


def execute(args: argparse.Namespace) -> None:
    from simreal_jax.data.output import output_path
    from simreal_jax.evaluation import tidy
    from simreal_jax.evaluation.comparisons import Scored
    from simreal_jax.parallel.compilation import cache_compilations
    from simreal_jax.tasks.scoring import evaluate

    cache_compilations()
    out = args.out and output_path(args.out, tidy.SUFFIXES, [], tidy.is_tidy)
    scored, failures = [], []
    for run, other, split, mode in itertools.product(
        dict.fromkeys(args.runs), args.transfer_to or [None], args.split, args.test_mode
    ):
        try:
            results = evaluate(
                run,
                stage=args.stage,
                step=args.step,
                split=split,
                store=args.store,
                test_mode=mode,
                every_checkpoint=args.every_checkpoint,
                blocks=args.blocks,
                transfer_to=other,
            )
        except UserError as error:  # keep the other runs' scores, which may have taken hours
            failures.append(str(error) if run in str(error) else f"{run}: {error}")
            continue
        scored.append(Scored(run, results))
        print(json.dumps(results) if args.json else f"{run}\n{format_results(results)}\n")
    if out and scored:
        tidy.write_tidy(out, scored)
    if not args.json:
        _print_comparisons(scored)
        if out and scored:
            print(f"All the scores are in {args.out}")
    if failures:
        raise UserError("\n".join(dict.fromkeys(failures)))


def _print_comparisons(scored: Sequence["Scored"]) -> None:
    from simreal_jax.evaluation.comparisons import retentions, update_ratios

    is_sweep = len(scored) > len({one.run for one in scored})
    for r in retentions(scored):
        data = r.joint.results["data"]
        where = f"; {data['split']}, {data['test_mode']}, {data['store']}" if is_sweep else ""
        print(
            f"Pressure retention: {r.percent:.1f}% "
            f"(RMSE {r.forgotten:.4g} in {r.tuned.run}, {r.kept:.4g} in {r.joint.run}{where})"
        )
    for tuned, alone, ratio in update_ratios(scored):
        value, verb = ("none", "never reaches") if ratio is None else (f"{ratio:.2f}", "reaches")
        print(f"Update ratio: {value} ({tuned.run} {verb} the best validation RMSE of {alone.run})")
