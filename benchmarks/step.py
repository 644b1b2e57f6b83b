"""Times one Joint update on synthetic batches, with the very step that training uses.

    python benchmarks/step.py --size Ti --batch 1 --grid 32x64 --json
    python benchmarks/step.py --size Ti S --morph PATH/TO/MORPH      # beside the PyTorch original

Each case runs in a process of its own, one after the other, so that peak memory is its own.
"""

import argparse
import itertools
import json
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


def workload_of(case: dict[str, Any]) -> Workload:
    """The paper's Joint run at this size, grid, batch and precision."""
    config = get_config("joint", case["size"])
    config.batch_size, config.precision = case["batch"], case["precision"]
    return Workload(check(config), dict.fromkeys(FLOW, grid(case["grid"])), FLOW)


def seconds_per_call(run: Callable[[int], None], budget: float) -> float:
    """The median of five rounds that share the budget. `run(n)` makes n calls and waits."""

    def timed(calls: int) -> float:
        start = time.perf_counter()
        run(calls)
        return (time.perf_counter() - start) / calls

    calls = max(1, int(budget / 5 / timed(1)))
    return statistics.median(timed(calls) for _ in range(5))


def ours(workload: Workload, budget: float) -> dict[str, Any]:
    """Compiles the step, never from a cache, and times it and a large matmul."""
    import jax
    import numpy as np

    from simreal_jax.models.morph import initial_params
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

    seconds = seconds_per_call(updates, budget)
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

    return {
        "precision": network.precision,
        "step_seconds": seconds,
        "peak_gb": peak / 1e9,
        "compile_seconds": compile_seconds,
        "ceiling_tflops": objective.mesh.size * 2 * n**3 / seconds_per_call(matmuls, 2) / 1e12,
    }


def measure(case: dict[str, Any], args: argparse.Namespace) -> dict[str, Any]:
    """Runs the case in a new process, and adds the rates that follow from its time."""
    command = [sys.executable, __file__, f"--case={json.dumps(case)}", f"--seconds={args.seconds}"]
    done = subprocess.run([*command, f"--morph={args.morph}"], stdout=subprocess.PIPE)
    if done.returncode:
        return {**case, "failed": "see above"}
    row, workload = {**case, **json.loads(done.stdout.splitlines()[-1])}, workload_of(case)
    row["windows_per_second"] = len(FLOW) * case["batch"] / row["step_seconds"]
    row["tflops"] = workload.flops(*stages_of(workload.spec)) / row["step_seconds"] / 1e12
    if "ceiling_tflops" in row:
        row["share_of_ceiling"] = row["tflops"] / row["ceiling_tflops"]
    print(json.dumps(row), file=sys.stderr)  # in case the rest is cut short
    return row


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
        import original

        update, peak = original.trainer(args.morph, workload_of(args.case), args.case["program"])
        start = time.perf_counter()
        precision = update(1)
        first, seconds = time.perf_counter() - start, seconds_per_call(update, args.seconds)
        print(
            json.dumps(
                {
                    "precision": precision,
                    "step_seconds": seconds,
                    "peak_gb": peak() / 1e9,
                    "compile_seconds": max(0.0, first - seconds),
                }
            )
        )
    else:
        compare(args)


def compare(args: argparse.Namespace) -> None:
    """Every combination of the settings. The summary is the first of them."""
    rows = []
    for size, shape, batch in itertools.product(args.size, args.grid, args.batch):
        case = {"program": "simreal_jax", "size": size, "grid": shape, "batch": batch}
        rows += [measure({**case, "precision": precision}, args) for precision in args.precision]
        reference = rows[-len(args.precision)]
        for program in ("torch eager", "torch compiled") if args.morph else ():
            rows.append(row := measure({**case, "program": program, "precision": "auto"}, args))
            if "failed" not in row | reference:
                row["times_ours"] = row["step_seconds"] / reference["step_seconds"]
    show(rows, rows[0], args.json)
    sys.exit(any("failed" in row for row in rows))


if __name__ == "__main__":
    main()
