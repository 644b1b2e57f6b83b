"""Run by test_devices.py on eight CPU devices. It prints its figures as JSON."""

import json

import jax
import numpy as np

from simreal_jax.config.specs import DataSpec, ModelSpec, RunSpec
from simreal_jax.training.protocols import stages_of
from simreal_jax.training.trial import synthetic_arguments
from simreal_jax.training.workload import Workload
from tests.interpreter import interpreted


def workload(model, grid, kernels="plain"):
    spec = RunSpec("exp_only", model=model, data=DataSpec(frames=8), micro_batch=6, kernels=kernels)
    return Workload(spec, {"exp": grid}, {"exp": ("u", "v")})


def share_of_flops(architecture):
    """What one of the eight devices computes, over what a single device would."""
    model = ModelSpec(48, 1, 2, 8, 192, max_frames=8, max_patches=32, architecture=architecture)
    work = workload(model, (32, 64))
    objectives = [work.objective(devices=jax.devices()[:count]) for count in (8, 1)]
    part, whole = (work.compiled(o, *stages_of(work.spec)).cost_analysis() for o in objectives)
    return part["flops"] / whole["flops"]


def difference_of_fused_gradient():
    """From the plain one, both on eight devices."""
    gradients = []
    for kernels in ("plain", "fused"):
        work = workload(ModelSpec(64, 1, 1, mlp_dim=128, architecture="stacked"), (4, 12), kernels)
        objective, (stage,) = work.objective(), stages_of(work.spec)
        state, _ = work.compiled(objective, stage)(*synthetic_arguments(work, objective, stage))
        gradients.append(
            np.concatenate([x.ravel() for x in jax.tree.leaves(state.optimizer[0].mu)])
        )
    return float(np.linalg.norm(gradients[1] - gradients[0]) / np.linalg.norm(gradients[0]))


shares = {name: share_of_flops(name) for name in ("morph", "stacked", "unet", "fno")}
with interpreted():
    print(json.dumps({"shares": shares, "fused": difference_of_fused_gradient()}))
