"""The throughput of reading batches and of scoring, on synthetic data. Needs Linux and 4 GB.

    python benchmarks/pipeline.py SCRATCH_FOLDER [WORDS [--config.KEY=VALUE ...]]

With WORDS, such as Ti, it also trains a short Joint run, for the share spent waiting for data.
"""

import itertools
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from report import peak_host_bytes, show

import simreal_jax
from simreal_jax.config.specs import DataSpec
from simreal_jax.data.pipeline import data_mesh, training_batches
from simreal_jax.runs.curves import curve
from simreal_jax.sources.datasets import open_dataset
from simreal_jax.sources.realpdebench.catalogue import FLOW

BATCH, BATCHES = 6, 150


def write(store: Path, trajectories: range) -> None:
    """Each has 1,000 frames of u, v and p on 64×128 points."""
    rng = np.random.default_rng(0)
    for n in trajectories:
        fields = {name: rng.random((1000, 64, 128), np.float32) for name in "uvp"}
        simreal_jax.add_trajectory(store, "sim", str(n), fields)


def reading(store: Path) -> dict[str, Any]:
    """Shuffled windows of 40 frames, from the page cache to the device, with checksums on."""
    dataset = open_dataset(DataSpec(str(store)))
    batches = training_batches(dataset, "sim", BATCH, 0, 0, data_mesh())
    next(batches)
    wall, cpu = time.perf_counter(), time.process_time()
    windows = BATCH * sum(1 for _ in itertools.islice(batches, BATCHES))
    return {
        "case": f"reading {len(dataset.store.names('sim'))} trajectories",
        "windows_per_cpu_second": windows / (time.process_time() - cpu),
        "windows_per_second": windows / (time.perf_counter() - wall),
        "peak_gb": peak_host_bytes() / 1e9,
    }


def scoring() -> dict[str, Any]:
    """`simreal_jax.score` on one core: the first call, which compiles, and the median of nine."""
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    arrays, times = np.random.default_rng(0).random((2, 32, 20, 64, 128, 2), np.float32), []
    for _ in range(10):
        start = time.perf_counter()
        simreal_jax.score(*arrays)
        times.append(time.perf_counter() - start)
    seconds = statistics.median(times[1:])
    return {
        "case": "scoring (32, 20, 64, 128, 2)",
        "windows_per_second": 32 / seconds,
        "seconds": seconds,
        "first_call_seconds": times[0],
    }


def training(folder: Path, words: str, *flags: str) -> dict[str, Any]:
    """A real run on 64×128 points; the figures are those of its own log."""
    rng, store, run = np.random.default_rng(0), folder / "pair", folder / "run"
    for domain, names in FLOW.items():
        fields = {name: rng.random((220, 64, 128), np.float32) for name in names}
        simreal_jax.add_trajectory(store, domain, "noise", fields)
    settings = ["--config.steps=200", f"--config.data.store={store}", f"--workdir={run}", *flags]
    command = [sys.executable, "-m", "simreal_jax", "train", f"joint:{words}", *settings]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    shares, rates = (curve(run, name) for name in ("data_wait_share", "updates_per_second"))
    share = np.average(list(shares.values()), weights=[1 / rates[step] for step in shares])
    return {
        "case": f"training joint:{words}",
        "tflops": statistics.median(curve(run, "tflops").values()),
        "data_wait_share": float(share),
    }


def alone(function: Callable, *arguments: Any) -> Any:
    """Calls it in a new process, so that peak memory is its own."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def main(scratch: str = ".", *run: str) -> None:
    rows = []
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        folder = Path(name)
        for trajectories in (range(3), range(3, 30)):
            alone(write, folder / "store", trajectories)
            os.sync()
            rows.append(alone(reading, folder / "store"))
        rows.append(alone(scoring))
        if run:
            rows.append(training(folder, *run))
    show(rows, {}, as_json=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
