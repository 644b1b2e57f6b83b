"""Finding a network by name, and what all networks have in common."""

import dataclasses
import functools
import importlib
import pkgutil
from types import ModuleType

import flax.linen as nn
import jax
import jax.numpy as jnp

from simreal_jax.config.specs import ModelSpec
from simreal_jax.errors import unknown
from simreal_jax.models import networks
from simreal_jax.models.layers import Params


def _module(name: str) -> ModuleType:
    if name not in (known := [found.name for found in pkgutil.iter_modules(networks.__path__)]):
        raise unknown("architecture", name, known)
    return importlib.import_module(f"{networks.__name__}.{name}")


def sized(spec: ModelSpec, frames: int, planes: int) -> ModelSpec:
    """MORPH keeps the paper's spare slots. Any other has weights for just the data at hand."""
    if spec.architecture == "morph":
        return spec
    return dataclasses.replace(spec, max_frames=frames, max_fields=planes)


def build_model(spec: ModelSpec, precision: str) -> nn.Module:
    """The model for this machine's devices."""
    return _module(spec.architecture).Network(spec, precision_on(jax.default_backend(), precision))


def precision_on(platform: str, precision: str) -> str:
    """With "auto" resolved to float32 on a CPU and bfloat16 elsewhere."""
    return precision if precision != "auto" else "float32" if platform == "cpu" else "bfloat16"


def training_flops(spec: ModelSpec, frames: int, grid: tuple[int, ...], planes: int) -> float:
    """Useful FLOPs of one window's forward and backward pass: three times the forward matmuls."""
    return 6.0 * _module(spec.architecture).multiplications(spec, frames, grid, planes)


def initial_params(model: nn.Module, seed: int) -> Params:
    """Random weights. Their shapes do not depend on the grid."""
    point = jax.ShapeDtypeStruct((1, model.spec.max_frames, 1, 1, 1), jnp.float32)
    return dict(model.lazy_init(jax.random.key(seed), point, [0])["params"])


@functools.cache
def parameter_shapes(spec: ModelSpec) -> Params:
    """The parameter tree, with a shape and a dtype for each leaf."""
    return jax.eval_shape(lambda: initial_params(build_model(spec, "float32"), 0))
