"""Tries the fused kernels against the plain ones, on one device and in a process of its own.

A faulty GPU kernel can hang, or leave its process unable to use the GPU again. The run must survive
both, so it never calls a kernel that has not passed here.
"""

import dataclasses
import json
import os
import pickle
import subprocess
import sys
import time
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict

from simreal_jax.config.specs import DOMAINS, InitSpec
from simreal_jax.config.stages import stages_of
from simreal_jax.training.step import Step
from simreal_jax.training.workload import Workload

# Rounding to bfloat16 moves a gradient by about 0.01 of its norm, and a wrong mask by 0.3 or more.
_TOLERANCE = 0.08
_LIMIT_SECONDS = 600
_TIMED_UPDATES = 5


def objection(workload: Workload) -> str:
    """Why this run should not use the fused kernels, or an empty string if it should."""
    spec, index = workload.spec, getattr(jax.local_devices()[0], "local_hardware_id", 0)
    stage, kinds = stages_of(spec)[0], ("plain", "fused")
    plain, fused = (workload.using(kernels=kind).step(stage).layout for kind in kinds)
    windows = fused.at_a_time(spec.batch_size)
    small = workload.using(
        model=dataclasses.replace(spec.model, depth=1),  # every block has the same shapes
        **dict.fromkeys(("batch_size", "micro_batch"), windows),
        init=InitSpec(),
        parallelism="jit",
        loss="mse",
        penalty="",
    )
    # Only the plain kernels can split frames, so the fused ones may need more padding.
    sizes = [layout.mesh.shape["batch"] for layout in (fused, plain)]
    padded = [-(-spec.batch_size // size) * size for size in sizes]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    environment = {
        "CUDA_VISIBLE_DEVICES": visible.split(",")[index] if visible else str(index),
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    try:
        done = subprocess.run(
            [sys.executable, "-m", __name__],
            input=pickle.dumps((small, padded[0] / padded[1])),
            env=os.environ | environment,
            capture_output=True,
            timeout=_LIMIT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return f"their trial did not end in {_LIMIT_SECONDS} s"
    if done.returncode:
        return f"their trial crashed with exit status {done.returncode}"
    return json.loads(done.stdout.splitlines()[-1])


def compare(workload: Workload, extra_work: float = 1) -> str:
    """The trial itself, in this process. The fused kernels' time counts `extra_work` times."""
    try:
        (expected, plain), (found, fused) = (
            _gradient(workload.using(kernels=kernels)) for kernels in ("plain", "fused")
        )
    except Exception as error:  # Mosaic, XLA and the driver each raise their own kinds
        return f"their trial failed ({type(error).__name__}: {' '.join(str(error).split())[:160]})"
    for name, values in expected.items():
        if not np.linalg.norm(found[name] - values) <= _TOLERANCE * np.linalg.norm(values):
            return f"their gradient of {name} differs from that of the plain ones"
    ratio = extra_work * fused / plain
    return "" if ratio < 1 else f"they took {ratio:.2f} times as long as the plain ones"


def synthetic_arguments(workload: Workload, step: Step) -> tuple:
    """A state, losses and batches for the step, on its devices, with random values."""
    rng, shapes = np.random.default_rng(0), workload.arguments(step)

    def noise(like: Any) -> np.ndarray:
        return rng.standard_normal(like.shape, np.float32)

    # Some layers start at zero, which would stop the gradient from reaching the blocks.
    params = workload.task.initial_params(workload.statistics, 0)
    params = jax.tree.map(lambda x: x if np.asarray(x).any() else 0.02 * noise(x), params)
    arguments = *step.start(params, dict.fromkeys(DOMAINS, 0)), jax.tree.map(noise, shapes[2])
    return jax.device_put(arguments, jax.tree.map(lambda x: x.sharding, shapes))


def _gradient(workload: Workload) -> tuple[dict[str, np.ndarray], float]:
    """The gradient of all domains' risks by weight, and the seconds that it takes."""
    stage = stages_of(workload.spec)[0]._replace(weights=dict.fromkeys(workload.fields, 1.0))
    step = workload.step(stage, jax.local_devices()[:1])
    state, _, batches = synthetic_arguments(workload, step)
    function, seconds = jax.jit(step.gradient), []
    for _ in range(_TIMED_UPDATES):
        start = time.perf_counter()
        gradient, _ = jax.block_until_ready(function(state, batches))
        seconds.append(time.perf_counter() - start)
    return flatten_dict(jax.device_get(gradient), sep="/"), min(seconds)


if __name__ == "__main__":
    print(json.dumps(compare(*pickle.load(sys.stdin.buffer))))
