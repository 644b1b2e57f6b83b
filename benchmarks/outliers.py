"""Gives each test for wrong values the jobs of the others, to show why there is more than one.

Usage: python benchmarks/outliers.py [marks] [pressure] [limits] [--data DIR]
"""

import argparse
import functools
import logging
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np

import simreal_jax
from simreal_jax.cli.tables import aligned
from simreal_jax.data.outliers import spikes, spurious, spurious_in_windows, tolerance
from simreal_jax.data.screen import Screen
from simreal_jax.piv.clusters import Outliers
from simreal_jax.sources import turbulence
from simreal_jax.sources.sensor import RandomFaults, Sensor

sys.path.append(str(Path(__file__).parents[1]))
from benchmarks.reconstruction import flow, pressure_error, velocity


def as_in_a_model(x):
    """A model gives its test the fluctuations about the mean flow, divided by their RMS."""
    x = x - np.ma.masked_invalid(x).mean(1, keepdims=True).filled(0)
    scale = np.sqrt(np.nanmean(x**2, (1, 2, 3), keepdims=True))
    return spurious_in_windows((x / scale)[None])[0].any(0)


# Each takes (component, time, y, x) and marks the wrong vectors.
TESTS = {
    "spurious": lambda x: spurious(x, tolerance(x)),
    "with clusters": lambda x: Outliers.of(x).wrong(x),
    "spurious_in_windows": as_in_a_model,
    "spikes": lambda x: np.any([spikes(each) for each in x], 0),
}


@functools.cache
def faulty_turbulence():
    """The true flow, and a measurement in which 3% of the vectors are spurious."""
    exact = turbulence.synthetic_experiment(4)[1]
    fields = exact.window("uvp", 0, turbulence.FRAMES, 1)
    truth = flow(exact.dt * np.arange(turbulence.FRAMES), exact.y, exact.x, **fields)
    sensor = Sensor(faults=RandomFaults(spurious=0.03))
    return truth, sensor.measure(velocity(truth), np.random.default_rng(0))


def vortex(radius, speed):
    """A lone vortex in a stream, with noise of 1%. Its radius is in points."""
    t, y, x = np.meshgrid(np.arange(70), *2 * [np.arange(64) - 31.5], indexing="ij")
    x = (x - speed * t + 32) % 64 - 32
    swirl = 4 * np.exp(-(x**2 + y**2) / radius**2) / radius
    return np.random.default_rng(0).normal([1 - y * swirl, x * swirl], 0.01).astype(np.float32)


def marks(_):
    yield ["test", "wrong vectors found", "sound vectors rejected", "milliseconds"]
    truth, raw = faulty_turbulence()
    error = np.hypot(*(raw - velocity(truth)))
    for name, test in TESTS.items():
        start, found = time.process_time(), test(raw)
        seconds = time.process_time() - start
        shares = found[error > 0.5].mean(), found[error < 0.2].mean()
        yield [name, *(f"{share:.2%}" for share in shares), f"{1e3 * seconds:.0f}"]


def pressure(_):
    """`reconstruct` with each test in place of `spurious`. It still looks for clusters."""
    yield ["test", "error of u", "error of p"]
    truth, (u, v) = faulty_turbulence()
    for name in ("spurious", "spurious_in_windows", "spikes"):
        with mock.patch("simreal_jax.piv.clusters.spurious", lambda x, _, n=name: TESTS[n](x)):
            found = simreal_jax.reconstruct(flow(truth.t, truth.y, truth.x, u=u, v=v), force=True)
        error = float((found.u - truth.u).std() / truth.u.std())
        yield [name, f"{error:.4f}", f"{pressure_error(found, truth):.4f}"]


def limits(data):
    """The vectors that a store loses, if each test in place of `spikes` sets its limits."""
    jet = velocity(simreal_jax.read(data / "troubles" / "jet_spike.npz"))
    sound = {
        "vortex, radius 2": vortex(2, 1),
        "vortex, radius 1": vortex(1, 1),
        "real cylinder": velocity(simreal_jax.read(data / "wake_pairs" / "cylinder_exp.npz")),
        "real lamprey": velocity(simreal_jax.read(data / "troubles" / "lamprey_small.npz")),
    }
    yield ["test", f"of {np.sum(jet[0] > 8)} spikes in the jet", *sound, "seconds"]

    def lost(x):
        frames = dict(zip("uv", x, strict=False))
        return np.isnan(Screen.of([frames])(frames)["u"]) & np.isfinite(x[0])

    for name, test in TESTS.items():
        with mock.patch("simreal_jax.data.outliers.spikes", lambda x, test=test: test(x[None])):
            start = time.process_time()
            counts = [lost(jet)[jet[0] > 8].sum(), *(lost(x).sum() for x in sound.values())]
        yield [name, *map(str, counts), f"{time.process_time() - start:.1f}"]


PARTS = {"marks": marks, "pressure": pressure, "limits": limits}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    for part in args.parts:
        print(f"{part}\n{aligned(list(PARTS[part](args.data)))}\n", flush=True)
