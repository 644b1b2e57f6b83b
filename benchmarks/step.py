"""Times one Joint update on synthetic batches, with the very step that training uses.

    python benchmarks/step.py --size Ti --batch 1 --grid 32x64 --json
    python benchmarks/step.py --size Ti S --morph PATH/TO/MORPH      # beside the PyTorch original

Each program has a process of its own, so that peak memory is its own. They take turns at being
timed, so that a machine whose speed drifts slows them alike.
"""

import argparse
import contextlib
import itertools
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

from report import peak_host_bytes, show

from simreal_jax.cli.arguments import grid, positive
from simreal_jax.config import get_config
from simreal_jax.config.checking import check
from simreal_jax.config.presets import SIZES
from simreal_jax.data.sources.realpdebench.catalogue import FLOW
from simreal_jax.training.protocols import stages_of
from simreal_jax.training.workload import Workload

ROUNDS = 7


def workload_of(case: dict[str, Any]) -> Workload:
    """The paper's Joint run at this size, grid, batch and precision."""
    config = get_config("joint", case["size"])
    config.batch_size, config.precision = case["batch"], case["precision"]
    return Workload(check(config), dict.fromkeys(FLOW, grid(case["grid"])), FLOW)


def seconds_per_call(run: Callable[[int], Any], calls: int = 1) -> float:
    """`run(n)` makes n calls and waits for them."""
    start = time.perf_counter()
    run(calls)
    return (time.perf_counter() - start) / calls


def in_turns(run: Callable[[int], Any], budget: float) -> float:
    """The median of one round for each line of input. Empty lines out say that it is idle."""
    calls, rounds = max(1, int(budget / ROUNDS / seconds_per_call(run))), []
    print(flush=True)
    for _ in sys.stdin:
        rounds.append(seconds_per_call(run, calls))
        print(flush=True)
    return statistics.median(rounds)


def ours(workload: Workload, budget: float) -> dict[str, Any]:
    """Compiles the step, never from a cache, and times it and a large matmul."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # PyTorch shares the GPU
    import jax
    import numpy as np

    from simreal_jax.models.architectures import initial_params
    from simreal_jax.training.step import State, empty_losses

    jax.config.update("jax_enable_compilation_cache", False)
    objective, (stage,) = workload.objective(), stages_of(workload.spec)
    network, shapes = objective.forecaster.network, workload.arguments(objective, stage)
    params, rng = initial_params(network, 0), np.random.default_rng(0)
    state, losses, batches = jax.device_put(
        (
            State(params, stage.optimizer.init(params), dict.fromkeys(FLOW, np.int32(0))),
            empty_losses(stage),
            jax.tree.map(lambda x: rng.standard_normal(x.shape, np.float32), shapes[2]),
        ),
        jax.tree.map(lambda x: x.sharding, shapes),
    )
    start = time.perf_counter()
    step = workload.compiled(objective, stage)
    compile_seconds = time.perf_counter() - start

    def updates(count: int) -> None:
        nonlocal state
        for _ in range(count):
            state, _ = step(state, losses, batches)
        jax.block_until_ready(state)

    seconds = in_turns(updates, budget)
    device = jax.local_devices()[0]
    on_cpu = device.platform == "cpu"
    peak = peak_host_bytes() if on_cpu else device.memory_stats()["peak_bytes_in_use"]

    n = 2048 if on_cpu else 8192
    matrix = jax.numpy.asarray(rng.standard_normal((n, n)), network.precision)
    square = jax.jit(lambda x: jax.numpy.matmul(x, x, precision="highest"))
    square(matrix).block_until_ready()

    def matmuls(count: int) -> None:
        for _ in range(count):
            product = square(matrix)
        product.block_until_ready()

    matmul_seconds = statistics.median(seconds_per_call(matmuls, 4) for _ in range(ROUNDS))
    return {
        "precision": network.precision,
        "step_seconds": seconds,
        "peak_gb": peak / 1e9,
        "compile_seconds": compile_seconds,
        "ceiling_tflops": objective.mesh.size * 2 * n**3 / matmul_seconds / 1e12,
    }


def theirs(checkout: str, workload: Workload, program: str, budget: float) -> dict[str, Any]:
    """Times the original. Its first update compiles."""
    import original

    updates, usage = original.trainer(checkout, workload, program)
    first, seconds = seconds_per_call(updates), in_turns(updates, budget)
    return {"step_seconds": seconds, "compile_seconds": max(0.0, first - seconds), **usage()}


def measure(cases: list[dict[str, Any]], args: argparse.Namespace) -> list[dict[str, Any]]:
    """Starts each case in its own process, gives them their turns, and collects their rows."""
    children, flags = [], [f"--seconds={args.seconds}", f"--morph={args.morph}"]
    for case in cases:
        command = [sys.executable, __file__, f"--case={json.dumps(case)}", *flags]
        children.append(subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        children[-1].stdout.readline()
    for child in children * ROUNDS:
        with contextlib.suppress(BrokenPipeError):  # it has failed, and said why
            child.stdin.write(b"\n")
            child.stdout.readline()
    rows = []
    for case, child in zip(cases, children, strict=True):
        output = child.communicate()[0]
        found = {"failed": "yes"} if child.returncode else json.loads(output.splitlines()[-1])
        rows.append(case | found)
    return rows


def with_rates(row: dict[str, Any], reference: dict[str, Any]) -> dict[str, Any]:
    """Adds what follows from the row's time."""
    if "failed" in row:
        return row
    workload, seconds = workload_of(row), row["step_seconds"]
    rates = {
        "windows_per_second": len(FLOW) * row["batch"] / seconds,
        "tflops": workload.flops(*stages_of(workload.spec)) / seconds / 1e12,
    }
    if "ceiling_tflops" in row:
        rates["share_of_ceiling"] = rates["tflops"] / row["ceiling_tflops"]
    if "failed" not in reference:
        rates["times_ours"] = seconds / reference["step_seconds"]
    return row | rates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--size", nargs="+", default=["Ti"], choices=SIZES)
    add("--grid", nargs="+", default=["64x128"], metavar="HxW")
    add("--batch", nargs="+", default=[6], type=positive, help="windows of each domain")
    add("--precision", nargs="+", default=["auto"], choices=("auto", "float32", "bfloat16"))
    add("--morph", default="", metavar="DIR", help="a checkout of lanl/MORPH; needs PyTorch")
    add("--seconds", type=float, default=5, help="how long to time each case, at least")
    add("--json", action="store_true", help="end with a line of JSON")
    add("--case", type=json.loads, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.case and args.case["program"] == "simreal_jax":
        print(json.dumps(ours(workload_of(args.case), args.seconds)))
    elif args.case:
        workload, program = workload_of(args.case), args.case["program"]
        print(json.dumps(theirs(args.morph, workload, program, args.seconds)))
    else:
        compare(args)


def compare(args: argparse.Namespace) -> None:
    """Every combination of the settings. The summary is the first of them."""
    rows = []
    for size, shape, batch in itertools.product(args.size, args.grid, args.batch):
        case = {"program": "simreal_jax", "size": size, "grid": shape, "batch": batch}
        cases = [{**case, "precision": precision} for precision in args.precision]
        for program in ("torch eager", "torch compiled") if args.morph else ():
            cases.append({**case, "program": program, "precision": "auto"})
        found = measure(cases, args)
        rows += [with_rates(row, found[0]) for row in found]
        print(json.dumps(found), file=sys.stderr)  # in case the rest is cut short
    show(rows, rows[0], args.json)
    sys.exit(any("failed" in row for row in rows))


if __name__ == "__main__":
    main()
