"""Checks that a run stays the same run, through the command line, on the store given.

    python benchmarks/survival.py devices|kills|memory SCRATCH_FOLDER [--config.KEY=VALUE ...]

devices: 1, 4 and 8 simulated devices, two processes and pmap, for batches of 6 and 3.
kills:   twenty kill -9s, every other one aimed at a save, against an unbroken run.
memory:  resident memory and compilations over 5,000 updates. Needs Linux.
"""

import json
import os
import random
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).parents[1]
TRAIN = [sys.executable, "-m", "simreal_jax", "train"]
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def logged(run: Path, prefix: str) -> np.ndarray:
    """Every number of the run's log whose name starts so, in order."""
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return np.array([value for row in rows for key, value in row.items() if key.startswith(prefix)])


def devices(scratch: Path, flags: Sequence[str]) -> list[dict[str, Any]]:
    """The largest relative difference from one device, in losses and in validation scores."""
    launch = [ROOT / "launch" / "local.sh", "2"]
    cases = {
        "1 device": (TRAIN, 1),
        "4 devices": (TRAIN, 4),
        "8 devices": (TRAIN, 8),
        "2 processes": (launch, 1),
        "pmap, 4 devices": ([*TRAIN, "--config.parallelism=pmap"], 4),
    }
    rows = []
    for batch in (6, 3):
        for name, (command, count) in cases.items():
            run, first = (scratch / f"batch {batch}, {case}" for case in (name, "1 device"))
            settings = ["joint", *flags, f"--config.batch_size={batch}", f"--workdir={run}"]
            env = {
                "JAX_PLATFORMS": "cpu",
                "JAX_NUM_CPU_DEVICES": str(count),
                "PYTHON": sys.executable,
            }
            subprocess.run([*command, *settings], env=os.environ | env, check=True, **QUIET)
            gaps = {k: np.abs(logged(run, k) / logged(first, k) - 1).max() for k in ("loss", "val")}
            rows.append({"case": name, "batch": batch, **gaps})
    return rows


def killed_and_resumed(arguments: Sequence[str], run: Path, kills: int, most_saves: int = 3) -> int:
    """Trains to the end through that many kills; returns how many left a save unfinished."""
    rng, unfinished, command = random.Random(0), 0, [*TRAIN, *arguments, f"--workdir={run}"]

    def saves() -> set[Path]:
        return set(run.glob("checkpoints/*tmp*"))

    for kill in range(kills):
        before = saves()
        with subprocess.Popen(command, **QUIET) as child:
            # Waits for a few saves to begin, then kills in the last or at some moment after it.
            for _ in range(rng.randint(1, most_saves)):
                while child.poll() is None and (now := saves()) <= before:
                    before = now
                    time.sleep(0.01)
                before = saves()
            time.sleep(rng.uniform(0, 1.5) if kill % 2 else rng.uniform(0, 0.05))
            if child.poll() is not None:
                raise RuntimeError(f"The run ended before kill {kill + 1}. Give it more steps.")
            child.kill()
        unfinished += bool(saves())
    subprocess.run(command, check=True, **QUIET)
    return unfinished


def kills(scratch: Path, flags: Sequence[str]) -> list[dict[str, Any]]:
    """Whether the weights and the logged losses equal an unbroken run's, bit for bit."""
    import jax

    import simreal_jax

    rows = []
    for protocol in ("joint", "sim_to_exp"):
        whole, broken = scratch / f"{protocol}-whole", scratch / f"{protocol}-broken"
        killed_and_resumed([protocol, *flags], whole, 0)
        in_a_save = killed_and_resumed([protocol, *flags], broken, 20)
        pairs = zip(
            *(jax.tree.leaves(simreal_jax.load(r).params) for r in (whole, broken)), strict=True
        )
        resumed_at = json.loads((broken / "results.json").read_text())["resumed_at"]
        rows.append(
            {
                "protocol": protocol,
                "kills": 20,
                "in_a_save": in_a_save,
                "resumed_at": resumed_at,
                "same_weights": all(np.array_equal(*pair) for pair in pairs),
                "same_losses": np.array_equal(logged(whole, "loss"), logged(broken, "loss")),
            }
        )
    return rows


def memory(scratch: Path, flags: Sequence[str]) -> list[dict[str, Any]]:
    """The largest resident size in each 500 updates of Sim→Exp, and the step's compilations."""
    run, peaks = scratch / "memory", {}
    command = [*TRAIN, "sim_to_exp", *flags, "--config.steps=2500", f"--workdir={run}"]
    env = os.environ | {"JAX_LOG_COMPILES": "1"}
    with (
        (scratch / "memory.log").open("w") as log,
        subprocess.Popen(command, env=env, stdout=log, stderr=log) as child,
    ):
        while child.poll() is None:
            rows = run / "metrics.jsonl"
            lines = rows.read_bytes().split(b"\n")[-2:-1] if rows.exists() else []
            if lines and (step := json.loads(lines[0])["step"]) < 5000:
                pages = int(Path(f"/proc/{child.pid}/statm").read_text().split()[1])
                until = step // 500 * 500 + 500
                peaks[until] = max(peaks.get(until, 0), pages * os.sysconf("SC_PAGESIZE") // 10**6)
            time.sleep(0.2)
    compiled = (scratch / "memory.log").read_text().count("Compiling jit(step)")
    rows = [{"until_step": step, "resident_mb": peak} for step, peak in peaks.items()]
    return [*rows, {"compilations_of_the_step": compiled}]


if __name__ == "__main__":
    from report import show

    checks = {check.__name__: check for check in (devices, kills, memory)}
    if len(sys.argv) < 3 or sys.argv[1] not in checks:
        sys.exit(__doc__)
    (folder := Path(sys.argv[2]).resolve()).mkdir(parents=True, exist_ok=True)
    show(checks[sys.argv[1]](folder, sys.argv[3:]), {}, as_json=True)
