"""Times one Joint update on synthetic batches, with the very step that training uses.

    python benchmarks/step.py --size Ti --batch 1 --grid 32x64 --json
    python benchmarks/step.py --size Ti S --morph PATH/TO/MORPH      # beside the PyTorch original

Each program has a process of its own, so that peak memory is its own. They take turns at being
timed, so that a machine whose speed drifts slows them alike.
"""

import argparse
import itertools
import json
import math
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from subprocess import PIPE
from typing import Any

from report import peak_host_bytes, show

from simreal_jax.cli.arguments import grid, positive
from simreal_jax.cli.process import set_up_process
from simreal_jax.config import get_config
from simreal_jax.config.checking import check
from simreal_jax.config.presets import SIZES
from simreal_jax.config.stages import stages_of
from simreal_jax.parallel.compilation import release_freed_memory
from simreal_jax.runs.environment import cpu_bfloat16
from simreal_jax.sources.realpdebench.catalogue import FLOW
from simreal_jax.training.workload import Workload

ROUNDS = 7
TORCH_MODES = "eager", "compiled", "bfloat16"
# A slow program that takes this many times the fastest is timed once, not in every round.
_FAR_BEHIND = 6


def workload_of(case: dict[str, Any]) -> Workload:
    """The paper's Joint run at this size, grid, batch and precision."""
    config = get_config("joint", case["size"])
    config.batch_size, config.precision = case["batch"], case["precision"]
    config.kernels = case.get("kernels", "auto")
    return Workload(check(config), dict.fromkeys(FLOW, grid(case["grid"])), FLOW)


def seconds_per_call(run: Callable[[int], Any], calls: int = 1) -> float:
    """`run(n)` makes n calls and waits for them."""
    start = time.perf_counter()
    run(calls)
    return (time.perf_counter() - start) / calls


def in_turns(
    run: Callable[[int], Any], budget: float, make_room: Callable[[], None] = lambda: None
) -> dict[str, Any]:
    """Times one round for each line of input. Each line out is the latest time, and means idle.

    A round's first call is not timed. It may compile, or get back memory that other programs used.
    """
    run(1)
    seconds, rounds = seconds_per_call(run), []
    calls = max(1, int(budget / ROUNDS / seconds))
    make_room()
    print(seconds, flush=True)
    for _ in sys.stdin:
        run(1)
        rounds.append(seconds_per_call(run, calls))
        make_room()
        print(rounds[-1], flush=True)
    return {"step_seconds": statistics.median(rounds or [seconds]), "rounds": len(rounds)}


def ours(workload: Workload, budget: float) -> dict[str, Any]:
    """Compiles the step, never from a cache, and times it and a large matmul."""
    import jax
    import numpy as np

    from simreal_jax.training import arithmetic, trial

    jax.config.update("jax_enable_compilation_cache", False)
    workload = arithmetic.settled(workload)
    plan = workload.step(*stages_of(workload.spec))
    start = time.perf_counter()
    step = workload.compiled(plan)
    compile_seconds = time.perf_counter() - start
    state, losses, batches = trial.synthetic_arguments(workload, plan)
    release_freed_memory()  # training makes the weights first, and this is then part of compiling

    def updates(count: int) -> None:
        nonlocal state
        for _ in range(count):
            state, _ = step(state, losses, batches)
        jax.block_until_ready(state)

    times, device = in_turns(updates, budget), jax.local_devices()[0]
    on_cpu = device.platform == "cpu"
    peak = peak_host_bytes() if on_cpu else (device.memory_stats() or {}).get("peak_bytes_in_use")

    n = 2048 if on_cpu else 8192
    values = np.random.default_rng(0).standard_normal((n, n))
    matrix = jax.numpy.asarray(values, workload.spec.precision)
    options = {"precision": "highest", "preferred_element_type": "float32" if on_cpu else None}
    square = jax.jit(lambda x: jax.numpy.matmul(x, x, **options))
    square(matrix).block_until_ready()

    def matmuls(count: int) -> None:
        for _ in range(count):
            product = square(matrix)
        product.block_until_ready()

    matmul_seconds = statistics.median(seconds_per_call(matmuls, 4) for _ in range(ROUNDS))
    return {
        "precision": workload.spec.precision,
        "kernels": workload.spec.kernels,
        **times,
        "peak_gb": peak and peak / 1e9,
        "compile_seconds": compile_seconds,
        "ceiling_tflops": plan.layout.mesh.size * 2 * n**3 / matmul_seconds / 1e12,
    }


def theirs(checkout: str, workload: Workload, mode: str, budget: float) -> dict[str, Any]:
    """Times the original in one of its modes."""
    import original

    times = in_turns(original.trainer(checkout, workload, mode), budget, original.make_room)
    return {**times, "peak_gb": original.peak_bytes() / 1e9}


def child(case: dict[str, Any], args: argparse.Namespace) -> None:
    """One program's process. Its first line out names its device, and its last is its result."""
    if mode := case["program"].removeprefix("simreal_jax").removeprefix("torch "):
        import original

        print(original.device(), flush=True)
        result = theirs(args.morph, workload_of(case), mode, args.seconds)
    else:
        set_up_process()  # as the `simreal` command does
        import jax

        print(jax.default_backend(), flush=True)
        result = ours(workload_of(case), args.seconds)
    print(json.dumps(result))


def measure(cases: list[dict[str, Any]], args: argparse.Namespace) -> list[dict[str, Any]]:
    """Starts each case in its own process, gives them their turns, and collects their rows."""
    flags = [f"--seconds={args.seconds}", f"--morph={args.morph}"]
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}  # they share the GPU
    if args.morph:  # the original uses one GPU, and JAX would take them all
        environment["CUDA_VISIBLE_DEVICES"] = os.getenv("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    children, latest, expected = [], {}, args.device
    for case in cases:
        command = [sys.executable, __file__, f"--case={json.dumps(case)}", *flags]
        process = subprocess.Popen(command, 0, stdin=PIPE, stdout=PIPE, env=environment)
        children.append(process)
        device = process.stdout.readline().decode().strip()
        if device and device != (expected := expected or device):
            for started in children:
                started.kill()
            sys.exit(
                f"error: {case['program']} would run on the {device.upper()}, not the "
                f"{expected.upper()}. Install its build for that device."
            )
        latest[process] = float(process.stdout.readline() or math.inf)  # inf if it has failed
    for process in children * ROUNDS:
        if latest[process] < max(_FAR_BEHIND * min(latest.values()), args.seconds):
            process.stdin.write(b"\n")
            latest[process] = float(process.stdout.readline() or math.inf)
    rows = []
    for case, process in zip(cases, children, strict=True):
        output = process.communicate()[0]
        found = {"failed": "yes"} if process.returncode else json.loads(output.splitlines()[-1])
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
    add("--kernels", nargs="+", default=["auto"], choices=("auto", "plain", "fused"))
    add("--morph", default="", metavar="DIR", help="a checkout of lanl/MORPH; needs PyTorch")
    add("--torch", nargs="+", default=TORCH_MODES, choices=TORCH_MODES, help="its modes to time")
    add("--device", choices=("cpu", "gpu", "tpu"), help="stop if a program would run elsewhere")
    add("--seconds", type=float, default=5, help="how long to time each case, at least")
    add("--json", action="store_true", help="end with a line of JSON")
    add("--case", type=json.loads, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.case:
        child(args.case, args)
    else:
        compare(args)


def compare(args: argparse.Namespace) -> None:
    """Every combination of the settings. The summary is the first of them."""
    rows = []
    for size, shape, batch in itertools.product(args.size, args.grid, args.batch):
        case = {"program": "simreal_jax", "size": size, "grid": shape, "batch": batch}
        choices = itertools.product(args.precision, args.kernels)
        cases = [{**case, "precision": precision, "kernels": k} for precision, k in choices]
        for mode in args.torch if args.morph else ():
            precision = "bfloat16" if mode == "bfloat16" else "float32"
            cases.append({**case, "program": f"torch {mode}", "precision": precision})
        found = measure(cases, args)
        rows += [with_rates(row, found[0]) for row in found]
        print(json.dumps(found), file=sys.stderr)  # in case the rest is cut short
    units = cpu_bfloat16()
    print(f"The CPU's bfloat16 instructions: {', '.join(units) or 'none'}")
    show(rows, {**rows[0], "cpu_bfloat16": units}, args.json)
    sys.exit(any("failed" in row for row in rows))


if __name__ == "__main__":
    main()
