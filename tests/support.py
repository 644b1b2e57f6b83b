"""Small synthetic data and settings that several test modules use."""

import dataclasses
import json
import os
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy import ndimage

from simreal_jax.config import get_config
from simreal_jax.data.pipeline import Batch
from simreal_jax.data.recording import Recording
from simreal_jax.data.splits import Framing
from simreal_jax.data.statistics import compute_statistics, training_moments
from simreal_jax.data.writer import add_trajectories
from simreal_jax.inference.predictor import Predictor
from simreal_jax.models.architectures import network_class

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "tests" / "reference"

TINY = [
    f"--config.{setting}"
    for setting in (
        "model.dim=16",
        "model.depth=1",
        "model.mlp_dim=32",
        "model.max_patches=16",
        "model.dropout=0.1",
        "data.frames=4",
        "steps=6",
        "checkpoint_every=2",
        "validate_every=3",
        "log_every=2",
    )
]
SMALL = [*TINY, "--config.model.architecture=tests.networks:Small"]
# Compiling is most of the tests' time, so they leave out the optimisations. These bring them back.
_OPTIMISED = {
    "xla_backend_optimization_level": 3,
    "xla_llvm_disable_expensive_passes": False,
    "xla_cpu_use_fusion_emitters": True,
}


def jit_as_for_users(function, **options):
    """`jax.jit`, compiled as for users: for parity, and for the compiler's own bugs."""
    return jax.jit(function, compiler_options=_OPTIMISED, **options)


def shared(path):
    """A file or folder of the data that may not be committed; skips the test without it."""
    if not (found := ROOT.parent / "shared" / path).exists():
        pytest.skip(f"needs ../shared/{path}")
    return found


def tiny(words):
    """TINY without the keys that this network would refuse. Without presets, it is `Small`."""
    if not words:
        return SMALL
    read = network_class(get_config("joint", words).model.architecture).keys
    keys = [flag.removeprefix("--config.model.").partition("=")[0] for flag in TINY]
    return [f for f, key in zip(TINY, keys, strict=True) if not read or key in read or "--" in key]


def command(protocol, store, run, *more):
    flags = tiny(protocol.partition(":")[2])
    return ["train", protocol, *flags, f"--config.data.store={store}", f"--workdir={run}", *more]


def forecasting(frames):
    return Framing(frames, lead=frames)


def statistics_of(dataset):
    return compute_statistics(dataset, {d: training_moments(dataset, d) for d in dataset.fields})


def batch_of(inputs, targets=None, parameters=None, domain="sim", seeds=None):
    return Batch(inputs, targets or {}, parameters or {}, domain, seeds)


def with_conditions(model, conditions):
    """The model as if its training data had been like this."""
    manifest = dataclasses.replace(model.weights.manifest, conditions=conditions)
    return Predictor(dataclasses.replace(model.weights, manifest=manifest))


def stand_ins(folder, **scripts):
    """A PATH on which these shell scripts come first."""
    for name, body in scripts.items():
        (folder / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
        (folder / name).chmod(0o755)
    return f"{folder}:{os.environ['PATH']}"


def results(run):
    return json.loads((run / "results.json").read_text())


def logged(run, key):
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [(row["step"], row[key]) for row in rows if key in row]


def unfinished(run, copy, step):
    """A copy of the run as it was when it had just saved that step."""
    shutil.copytree(run, copy)
    (copy / "results.json").unlink(missing_ok=True)
    for folder in (copy / "checkpoints").iterdir():
        if int(folder.name) > step:
            shutil.rmtree(folder)
    return copy


def assert_same_weights(first, second):
    jax.tree.map(np.testing.assert_array_equal, first.params, second.params)


def files(folder):
    return {p: p.is_file() and p.read_bytes() for p in folder.rglob("*")}


def assert_fields(actual, expected, atol=0):
    assert list(actual) == list(expected)
    for name, values in expected.items():
        assert actual[name].shape == values.shape
        np.testing.assert_allclose(
            actual[name], np.float32(values), rtol=0, atol=atol, err_msg=name
        )


def relative_error(actual, expected):
    return np.linalg.norm(np.asarray(actual) - expected) / np.linalg.norm(expected)


def waves(fields, frames=60, grid=(8, 12), seed=0):
    """Noisy travelling waves, with another offset and scale in each field."""
    rng = np.random.default_rng(seed)
    t, y, x = np.indices((frames, *grid))
    result = {}
    for i, name in enumerate(fields, start=1):
        wave = 3 * i + (i + 1) * np.sin(0.5 * x - 0.4 * t + i) * np.cos(0.3 * y)
        result[name] = rng.normal(wave, 0.05).astype(np.float32)
    return result


def drifting(seed=0, frames=200, grid=(24, 48)):
    """A random pattern that never repeats, and moves by 1 point in x and −1/2 in y each frame."""
    pattern = np.random.default_rng(seed).normal(size=(grid[0] + frames, grid[1] + frames))
    pattern = ndimage.gaussian_filter(pattern, 2)
    t, y, x = np.indices((frames, *grid))
    moved = ndimage.map_coordinates(pattern / pattern.std(), [y + t / 2 + 2, x - t + frames])
    return {"c": (5 + moved).astype(np.float32)}


def vortices(t, y, x):
    """An exact solution of the Euler equations: a row of Taylor-Green vortices in a stream."""
    t, y, x = np.meshgrid(t, y, x, indexing="ij")
    a, b = 1.7 * (x - t), 1.7 * y
    u, v = 1 + 0.5 * np.sin(a) * np.cos(b), -0.5 * np.cos(a) * np.sin(b)
    return {"u": u, "v": v, "p": (np.cos(2 * a) + np.cos(2 * b)) / 16}


def write_store(path, **domains):
    """write_store(path, sim={name: fields}, exp=...). The n-th trajectory has Re = 100·n."""
    for domain, trajectories in domains.items():
        numbered = enumerate(trajectories.items(), start=1)
        recordings = [
            Recording.of(name, fields, parameters={"Re": 100 * n}) for n, (name, fields) in numbered
        ]
        add_trajectories(path, domain, recordings)
    return path


def write_pair(path):
    """u, v, p on one grid, and u, v with gaps on another that no patch divides."""
    measured = waves("uv", grid=(7, 10), seed=1)
    gaps = np.random.default_rng(2).random(measured["u"].shape) < 0.05
    gaps[:, 2, 3] = True
    for values in measured.values():
        values[gaps] = np.nan
    return write_store(path, sim={"cfd": waves("uvp")}, exp={"piv": measured})
