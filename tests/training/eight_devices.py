"""Run by test_devices.py on eight CPU devices. It prints its figures as JSON."""

import json
from unittest import mock

import jax
import numpy as np

from simreal_jax.config.presets import ARCHITECTURES
from simreal_jax.config.specs import DataSpec, ModelSpec, RunSpec
from simreal_jax.config.stages import stages_of
from simreal_jax.models.kernels import attention, fused_attention, fused_mlp, mlp
from simreal_jax.training.trial import synthetic_arguments
from simreal_jax.training.workload import Workload
from tests.support import relative_error


def workload(model, grid, **settings):
    spec = RunSpec("exp_only", model=model, data=DataSpec(frames=8), micro_batch=6, **settings)
    return Workload(spec, {"exp": grid}, {"exp": ("u", "v")})


def share_of_flops(architecture):
    """What one of the eight devices computes, over what a single device would."""
    model = ModelSpec(48, 1, 2, 8, 192, max_frames=8, max_patches=32, architecture=architecture)
    work = workload(model, (32, 64))
    flops = []
    for count in (8, 1):
        step = work.step(*stages_of(work.spec), jax.devices()[:count])
        state, _, batches = work.arguments(step)
        lowered = jax.jit(step.gradient).lower(state, batches)
        flops.append((lowered.compile() if count > 1 else lowered).cost_analysis()["flops"])
    return flops[0] / flops[1]


def gradient(work, devices=8):
    """From Adam's first moment after one update on six windows."""
    step = work.step(*stages_of(work.spec), jax.devices()[:devices])
    state, losses, batches = jax.device_get(synthetic_arguments(work, step))
    rng = np.random.default_rng(0)

    def windows(x):
        padding = np.full_like(x[6:], np.nan)
        return np.concatenate([rng.standard_normal(x[:6].shape, np.float32), padding])

    state, _ = work.compiled(step)(state, losses, jax.tree.map(windows, batches))
    return np.concatenate([x.ravel() for x in jax.tree.leaves(state.optimizer[0].mu)])


found = {"shares": {name: share_of_flops(name) for name in ARCHITECTURES}, "errors": {}}
work = workload(ModelSpec(8, 1, 1, mlp_dim=8, architecture="dpot"), (4, 8))
found["errors"]["dpot"] = float(relative_error(gradient(work), gradient(work, devices=1)))
work = workload(ModelSpec(64, 1, 1, mlp_dim=128, architecture="stacked"), (4, 12))
# The fused kernels are tested elsewhere. Here the question is how a step with them is divided.
with (
    mock.patch.object(fused_attention, "attention", attention.attention),
    mock.patch.object(fused_mlp, "mlp", mlp.mlp),
):
    fused, plain = gradient(work.using(kernels="fused")), gradient(work, devices=1)
found["errors"]["fused"] = float(relative_error(fused, plain))
print(json.dumps(found))
