"""Times whole commands. Needs Linux and a quiet machine.

    python benchmarks/commands.py [PART ...] [--other OTHER/bin/simreal] [--data DIR] [--keep DIR]

The parts are run, lab, corrector, predict and reconstruct. Each command has an empty cache and no
thread setting. With `--other`, that version runs in turn, and each cell has its figure, ours, and
their ratio. `lab` and `corrector` are given the data; only `run` generates its own.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np
from reconstruction import synthetic_turbulence

from simreal_jax.cli.app import main as simreal
from simreal_jax.cli.tables import aligned
from simreal_jax.runs.environment import environment
from simreal_jax.sources.sensor import Sensor
from simreal_jax.sources.turbulence import turbulence_store

COSTS = "CPU seconds", "wall seconds", "peak MB"
SCORES = "test RMSE, sim", "test RMSE, exp"
PARTS = "run", "lab", "corrector", "predict", "reconstruct"
UNITS = "--units=u=m/s,x=mm,t=s"
# Linux counts a parent's memory in its child's peak, so a small process starts the command.
MEASURE = """
import os, subprocess, sys
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=sys.stderr).pid, 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e3)
sys.exit(bool(status))
"""


class Bench:
    """Runs commands in one or two versions. Each has a folder for its runs and its logs."""

    def __init__(self, other: Path | None, data: Path, folder: Path) -> None:
        self.data, self.folder = data.resolve(), folder.resolve()
        self.programs = {"other": other.absolute()} if other else {}
        self.programs["ours"] = Path(sys.executable).parent / "simreal"

    def cost(self, side: str, cache: str, *arguments: object) -> list[float]:
        """Calls that name the same `cache` share it."""
        (folder := self.folder / side).mkdir(parents=True, exist_ok=True)
        plain = {k: v for k, v in os.environ.items() if not k.endswith(("_THREADS", "PYTHONPATH"))}
        call = [sys.executable, "-c", MEASURE, self.programs[side], *map(str, arguments)]
        with tempfile.TemporaryDirectory() as empty, (folder / "log.txt").open("a") as log:
            plain["XDG_CACHE_HOME"], start = str(folder / cache) if cache else empty, time.time()
            output = subprocess.check_output(call, cwd=folder, env=plain, stderr=log)
            cpu, memory = map(float, output.split())
            return [cpu, time.time() - start, memory]

    def costs(self, title: str, *arguments: object, cache: str = "") -> list[str]:
        return row(title, *(self.cost(side, cache, *arguments) for side in self.programs))

    def training(self, name: str, *arguments: object) -> list[str]:
        both = []
        for side in self.programs:
            cost = self.cost(side, f"{name}-cache", "train", *arguments, f"--workdir={name}")
            last = json.loads((self.folder / side / name / "results.json").read_text())["stages"]
            both.append([*cost, *(last[-1][domain]["rmse"] for domain in ("sim", "exp"))])
        return row(name, *both)

    def store(self, flow: str) -> Path:
        if flow == "turbulence":
            return turbulence_store()
        if not (store := self.folder / flow).exists():
            for domain in "sim", "exp":
                file = self.data / "wake_pairs" / f"{flow}_{domain}.npz"
                flags = f"--store={store}", f"--domain={domain}", "--stride=2"
                simreal(["import", str(file), *flags])
        return store

    def recipe(self, name: str) -> Iterator[list[str]]:
        for flow in "turbulence", "cylinder":
            store = f"--config.data.store={self.store(flow)}"
            yield self.training(f"{name}-{flow}", f"joint:{name}", store)

    def measured(self) -> Path:
        """A recording of the synthetic turbulence that training holds out."""
        file = self.folder / "turbulence.npz"
        np.savez(file, **synthetic_turbulence("synthetic_run4")[0].variables)
        return file

    def run(self) -> Iterator[list[str]]:
        """The run of `make run`."""
        yield self.training("run", "joint")

    def lab(self) -> Iterator[list[str]]:
        yield from self.recipe("lab")

    def corrector(self) -> Iterator[list[str]]:
        yield from self.recipe("reconstruct")

    def predict(self) -> Iterator[list[str]]:
        """It uses the runs of `lab`."""
        call = "predict", "lab-turbulence", self.measured(), "--frames=200", "--out=forecast.npz"
        with tempfile.TemporaryDirectory(dir=self.folder) as cache:
            for title in "cold", "warm":
                yield self.costs(f"predict, {title}", *call, cache=Path(cache).name)

    def reconstruct(self) -> Iterator[list[str]]:
        write_long_recording(long := self.folder / "long.h5", 1000, 128)
        for title, arguments in {
            "PIV jet": [self.data / "piv_jet.npz", UNITS],
            "CFD wake": [self.data / "cfd_cylinder_wake.npz", "--viscosity=0.01"],
            "turbulence": [self.measured()],
            "1,000 frames of 128×128": [long],
        }.items():
            yield self.costs(f"reconstruct, {title}", "reconstruct", *arguments, "--out=out.npz")


def write_long_recording(path, frames, points):
    """Random travelling waves without divergence, as the synthetic sensor measures them."""
    rng, axis = np.random.default_rng(0), np.arange(points)
    (ky, kx), phase = rng.normal(0, 0.2, (2, 200)), rng.uniform(0, 7, 200)
    waves = np.exp(1j * (ky * axis[:, None, None] + kx * axis[:, None] + phase))
    waves = waves.astype(np.complex64).reshape(-1, 200)
    frequency = 0.5 * kx + rng.normal(0, 0.05, 200)
    with h5py.File(path, "w") as file:
        file.update({"x": axis, "y": axis, "dt": 1.0})
        u, v = (file.create_dataset(name, (frames, points, points), "f4") for name in "uv")
        for start in range(0, frames, 250):
            turn = np.exp(-1j * np.outer(start + np.arange(250), frequency)) / 4
            true = np.stack([((turn * k).astype(np.complex64) @ waves.T).real for k in (ky, -kx)])
            true = true.reshape(2, 250, points, points)
            true[0] += 0.5
            u[start : start + 250], v[start : start + 250] = Sensor().measure(true, rng)


def row(title: str, *versions: list[float]) -> list[str]:
    cells = [
        " → ".join(f"{x:.4g}" for x in each) + f" ({each[-1] / each[0]:.2f})" * (len(each) > 1)
        for each in zip(*versions, strict=True)
    ]
    print(title, *cells, sep="   ", file=sys.stderr)
    return [title, *cells, *[""] * (len(COSTS + SCORES) - len(cells))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--other", type=Path, help="the `simreal` of another version")
    parser.add_argument("parts", nargs="*", default=PARTS)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the runs and logs here")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(args.other, args.data, args.keep or Path(folder))
        bench.folder.mkdir(parents=True, exist_ok=True)
        rows = [each for part in args.parts for each in getattr(bench, part)()]
    print(environment().hardware, aligned([["command", *COSTS, *SCORES], *rows]), sep="\n")


if __name__ == "__main__":
    main()
