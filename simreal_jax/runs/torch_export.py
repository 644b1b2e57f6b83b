"""Trained weights as a checkpoint of the original MORPH: the inverse of `torch_import`."""

import functools
import operator
from typing import Any

import jax
import numpy as np

from simreal_jax.config.specs import ModelSpec
from simreal_jax.errors import UserError
from simreal_jax.models.adaptation import merged
from simreal_jax.models.architectures import network_class
from simreal_jax.models.layers import Params
from simreal_jax.models.networks.morph import Morph
from simreal_jax.runs.torch_import import CONVOLUTIONS, FUSION, StateDict, layer_names
from simreal_jax.runs.weights import Weights

FORMAT = 1


def torch_checkpoint(weights: Weights) -> dict[str, Any]:
    """The state dict, the arguments of `ViT3DRegression`, and how to standardise its inputs."""
    spec, statistics = weights.manifest.config.model, weights.fitted.statistics
    if network_class(spec.architecture) is not Morph or spec.residual or statistics.domains:
        raise UserError(
            "The original MORPH can load only the paper's architecture, without "
            "config.model.residual or config.lab. Export this model to a .npz instead."
        )
    return {
        "format": FORMAT,
        "model_state_dict": state_dict(merged(weights.params)),
        "arguments": _arguments(spec),
        "statistics": {
            kind: tuple({"name": s.name, "mean": s.mean, "std": s.std} for s in scales)
            for kind, scales in (
                ("fields", statistics.fields),
                ("parameters", statistics.parameters),
            )
        },
        "frames": weights.manifest.config.data.frames,
    }


def state_dict(params: Params) -> StateDict:
    """Renames and transposes the parameter tree of `Morph`."""
    params = jax.device_get(params)
    convolutions, fusion = (params["embedding"][name] for name in ("convolutions", "fusion"))
    state = {f"{CONVOLUTIONS}.input_proj.weight": convolutions["stem"].T[:, :, None, None, None]}
    for i in range(len(convolutions) - 1):
        kernel = convolutions[f"kernel_{i}"]
        state[f"{CONVOLUTIONS}.conv_stack.{2 * i}.weight"] = kernel.transpose(4, 3, 0, 1, 2)
    state |= {
        f"{FUSION}.q": fusion["query"][None, None],
        f"{FUSION}.attn.in_proj_weight": np.concatenate([fusion[n]["kernel"].T for n in "qkv"]),
        f"{FUSION}.attn.in_proj_bias": np.concatenate([fusion[n]["bias"] for n in "qkv"]),
        "pos_encoding.pos_embedding": params["position"][None],
    }
    depth = sum(name.startswith("block_") for name in params)
    for ours, theirs in layer_names(depth).items():
        layer = functools.reduce(operator.getitem, ours.split("/"), params)
        state[f"{theirs}.weight"] = layer["kernel"].T if "kernel" in layer else layer["scale"]
        state[f"{theirs}.bias"] = layer["bias"]
    return state


def _arguments(spec: ModelSpec) -> dict[str, Any]:
    same = ("dim", "depth", "heads", "mlp_dim", "max_components", "max_patches", "max_fields")
    return {name: getattr(spec, name) for name in same} | {
        "patch_size": spec.patch,
        "heads_xa": spec.field_heads,
        "conv_filter": spec.conv_filters,
        "max_ar": spec.max_frames,
        "dropout": spec.dropout,
        "emb_dropout": spec.dropout,
        "model_size": "L" if spec.position == "bilinear" else "Ti",  # it only selects `position`
    }
