"""Prints the figures of docs/results.md on `compare`, and those of docs/speed.md on `describe`.

    python -m benchmarks.comparing [PART ...] [--data DIR]

The parts are copies, chance and speed.
"""

import argparse
import logging
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
from scipy import ndimage

import simreal_jax
from benchmarks.pressure import recordings
from benchmarks.reconstruction import flow
from simreal_jax.cli.tables import aligned

MEASURE = """
import os, subprocess, sys
print(os.wait4(subprocess.Popen(sys.argv[1:], stdout=sys.stderr).pid, 0)[2].ru_maxrss / 1e6)
"""


def copy_of(true, seed, deficit):
    """Another view, grid, origin, set of scales and stretch of time, with noise and gaps."""
    rng, sizes = np.random.default_rng(seed), np.array(true.u.shape[1:]) - 1
    scales, share, step = (
        np.exp(rng.uniform(-3, 3, 3)),
        rng.uniform(0.5, 1, 2),
        rng.uniform(0.7, 1.8),
    )
    starts, origin = rng.uniform(0, 1 - share) * sizes, scales[1] * rng.normal(0, 10, 2)
    places = [np.arange(a, a + b, step) for a, b in zip(starts, share * sizes, strict=True)]
    true = true.isel(t=slice(rng.integers(20), None, rng.choice([1, 1, 2])))
    points = np.array(np.meshgrid(*places, indexing="ij"))
    u, v = (
        np.stack([ndimage.map_coordinates(x, points, mode="nearest") for x in true[name].values])
        for name in "uv"
    )
    away = (points.T - starts - rng.uniform(0.3, 0.7, 2) * share * sizes) / (0.15 * share * sizes)
    shape = np.exp(-((away**2).sum(-1).T ** 2))
    noise, lost = rng.uniform(0, 0.08), rng.random(u.shape) < rng.uniform(0, 0.1)
    u, v = (
        np.where(lost, np.nan, scales[0] * rng.normal(x, noise))
        for x in (u * (1 - deficit * shape), v)
    )
    y, x = (
        o + scales[1] * np.interp(at, range(true.sizes[axis]), true[axis])
        for o, at, axis in zip(origin, places, "yx", strict=True)
    )
    return flow(scales[2] * true.t.values, y, x, u=u, v=v), scales, origin, shape


def copies(args):
    """The largest errors over the copies. The wake's have a deficit of 15%."""
    yield ["flow", "refused", "velocity", "length", "time", "origin", "core marked", "rest marked"]
    wake = simreal_jax.read(args.data / "cfd_cylinder_wake.npz").isel(t=slice(1, None))
    turbulence = [true for _, true in recordings("2-D", range(15))]
    for title, flows, deficit in ("CFD wake", 15 * [wake], 0.15), ("Turbulence", turbulence, 0):
        errors, marks = [], []
        for seed, true in enumerate(flows, 1000):
            copy, scales, origin, shape = copy_of(true, seed, deficit)
            try:
                found = simreal_jax.compare(copy, true)
            except simreal_jax.UserError:
                continue
            fitted = np.array([found[f"{name}_scale"] for name in ("velocity", "length", "time")])
            shift = np.hypot(*(origin - [found.origin_y, found.origin_x])) / np.diff(copy.x)[0]
            errors.append([*abs(fitted / scales - 1), shift])
            marks.append([found.differs.values[at].mean() for at in (shape > 0.8, shape < 0.05)])
        (*relative, shift), (core, rest) = np.max(errors, 0), np.transpose(marks)
        cells = *(f"{x:.1%}" for x in relative), f"{shift:.2f} spacings"
        core = f"{core.mean():.0%}, at least {core.min():.0%}" if deficit else ""
        yield [title, f"{15 - len(errors)} of 15", *cells, core, f"at most {rest.max():.1%}"]


def chance(_):
    """Each measured record against the true flow of another."""
    yield ["flow", "refused", "marked on average", "at most"]
    for name in "2-D", "3-D":
        pairs, marked = [*recordings(name, range(15))], []
        for number, (measured, _) in enumerate(pairs):
            try:
                marked.append(simreal_jax.compare(measured, pairs[number - 5][1]).differs.mean())
            except simreal_jax.UserError:
                continue
        shares = (f"{share:.1%}" for share in (np.mean(marked), np.max(marked)))
        yield [f"{name} turbulence", f"{15 - len(marked)} of 15", *shares]


def speed(_):
    yield ["frames of 128×128", "wall seconds", "peak GB"]
    rng, (y, x) = np.random.default_rng(0), np.indices((128, 128)) / 8
    for frames in 1000, 10_000:
        with tempfile.TemporaryDirectory() as folder:
            with h5py.File(path := Path(folder, "flow.h5"), "w") as file:
                u, v = (file.create_dataset(name, (frames, 128, 128), "f4") for name in "uv")
                for t in range(frames):
                    noise = 0.05 * rng.standard_normal((2, 128, 128), "f4")
                    noise[:, rng.random((128, 128)) < 0.05] = np.nan
                    u[t] = 1 + np.sin(x - 0.1 * t) * np.cos(y) + noise[0]
                    v[t] = noise[1] - np.cos(x - 0.1 * t) * np.sin(y)
            call = sys.executable, "-m", "simreal_jax", "describe", path, f"--out={folder}/page"
            start, peak = (
                time.time(),
                subprocess.check_output([sys.executable, "-c", MEASURE, *call]),
            )
            yield [f"{frames:,}", f"{time.time() - start:.0f}", f"{float(peak):.2f}"]


if __name__ == "__main__":
    parts = {part.__name__: part for part in (copies, chance, speed)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    for part in args.parts:
        print(f"{part}\n{aligned(list(parts[part](args)))}\n", flush=True)
