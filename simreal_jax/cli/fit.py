"""Check whether a run fits in the memory of a GPU or TPU, without having that device."""

import argparse
import dataclasses
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from simreal_jax.cli.arguments import grid, number
from simreal_jax.cli.tables import aligned
from simreal_jax.config import checking, presets
from simreal_jax.config.devices import DEVICES
from simreal_jax.config.specs import PROTOCOLS
from simreal_jax.errors import UserError, listing

if TYPE_CHECKING:
    from simreal_jax.training.workload import Workload


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        f"{__doc__} It compiles the training step, which takes minutes, and exits with 1 if the "
        "answer is no. It takes the words and --config.KEY=VALUE settings of `simreal train`. A "
        "scenario needs no store."
    )
    add = parser.add_argument
    add("protocol", metavar="PROTOCOL[:WORDS]", help=listing(PROTOCOLS))
    add("--device", required=True, type=str.lower, choices=DEVICES)
    add("--count", type=int, default=1, choices=(1, 2, 4, 8), help="devices; default: 1")
    add("--memory", type=number, metavar="GB", help="per device, to model a smaller device")
    add("--grid", type=grid, metavar="HxW", help="assume this grid, with u, v and simulated p")
    add("--hlo", type=Path, metavar="FILE", help="write the compiled step there, as HLO text")
    add("--json", action="store_true", help="end with a line of JSON")
    parser.set_defaults(overrides={})


def execute(args: argparse.Namespace) -> None:
    if args.memory is not None and args.memory <= 0:
        raise UserError(f"--memory is {args.memory:g}. Give a device's memory in GB, such as 24.")

    from simreal_jax.data.output import output_path
    from simreal_jax.runs.environment import environment
    from simreal_jax.training.fit import check_fit, is_hlo

    hlo = args.hlo and output_path(args.hlo, (), [], is_hlo, "hlo")
    workload = _workload(args)
    print(f"Compiling for {args.count} × {args.device}. Nothing is run.", file=sys.stderr)
    fits = check_fit(workload, args.device, args.count, args.memory, hlo)
    rows = [dataclasses.asdict(fit) for fit in fits]
    cells = [[key.replace("_", " "), *(_cell(row[key]) for row in rows)] for key in rows[0]]
    print(aligned(cells))
    fitting = all(fit.fits for fit in fits)
    print("It fits." if fitting else "It does not fit. Lower --config.micro_batch, or add devices.")
    if args.memory and args.device == "h100" and workload.spec.precision == "auto":
        print(
            "This is for bfloat16. An older GPU, such as a T4, a V100 or an RTX 20, would train in "
            "float32 and need more memory. For those, add --config.precision=float32."
        )
    if args.json:
        about = {"device": args.device, "count": args.count, **vars(environment())}
        print(json.dumps({"fits": fitting, "stages": rows, **about}))
    if not fitting:
        sys.exit(1)


def _cell(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value or "-")


def _workload(args: argparse.Namespace) -> "Workload":
    """The run's workload. Its shapes come from --grid, a store, a scenario or built-in data."""
    protocol, _, words = args.protocol.partition(":")
    config = presets.get_config(protocol.lower(), words)
    checking.override(config, args.overrides)
    scenario, config.scenario, config.parallelism = config.scenario, "", "jit"
    spec = checking.check(config)

    from simreal_jax.sources.datasets import open_dataset
    from simreal_jax.sources.realpdebench.catalogue import FLOW
    from simreal_jax.tasks import task_of
    from simreal_jax.training.checks import check_settings
    from simreal_jax.training.origin import with_its_model
    from simreal_jax.training.workload import Workload

    check_settings([spec])
    spec = with_its_model(spec)
    if args.grid:
        return Workload(spec, dict.fromkeys(FLOW, args.grid), FLOW)
    if scenario and not spec.data.store:
        return Workload.of_scenario(spec, scenario)
    return Workload.of(spec, open_dataset(spec.data, framing=task_of(spec).framing()))
