"""PyTorch checkpoints as our weights. Those of MORPH are converted here."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import unflatten_dict

from simreal_jax.config.specs import ModelSpec
from simreal_jax.data.torch_file import read_torch_file
from simreal_jax.errors import UserError
from simreal_jax.models.layers import Params
from simreal_jax.models.networks.morph import Morph
from simreal_jax.runs.originals import StateDict, converter

# For MORPH's dim, its heads, field heads and position method, which shapes do not show.
Heads = Callable[[int], tuple[int, int, str]]

CONVOLUTIONS = "patch_embedding.conv_features"
FUSION = "patch_embedding.field_attn"


def from_torch(
    path: str | os.PathLike[str], heads: int, field_heads: int = 32, position: str = "linear"
) -> tuple[Morph, Params]:
    """Loads a `.pth` checkpoint of lanl/MORPH; PyTorch is not needed.

    Shapes give the architecture, except for the numbers of heads and how the position table is
    resampled. LoRA weights are merged into their layers, at the original's default scale of 2.
    """
    spec, params = _morph(Path(path), _state(Path(path)), lambda _: (heads, field_heads, position))
    return Morph(spec), params


def read_checkpoint(
    path: Path, heads: Heads, fields: Sequence[str], frames: int
) -> tuple[ModelSpec, Params]:
    """The weights of any network that we know, for a run with these fields and frames."""
    if not (other := converter(state := _state(path))):
        return _morph(path, state, heads)
    try:
        wide = {key: np.asarray(x, np.float32) for key, x in state.items()}
        spec, params = other(wide, fields, frames)
    except (KeyError, IndexError) as error:
        raise UserError(
            f"{path} differs from the published network ({error!r}). Give a published file, or one "
            "that was fine-tuned from it with the same layers."
        ) from None
    return spec, unflatten_dict({k: np.asarray(x, np.float32) for k, x in params.items()}, sep="/")


def _state(path: Path) -> StateDict:
    saved = read_torch_file(path)
    for key in "app", "model", "model_state_dict":
        saved = saved.get(key, saved) if isinstance(saved, dict) else saved
    items = saved.items() if isinstance(saved, dict) else ()
    return {str(key).removeprefix("module."): value for key, value in items}


def _morph(path: Path, state: StateDict, heads: Heads) -> tuple[ModelSpec, Params]:
    try:
        params = convert(state)
    except (KeyError, AttributeError) as error:
        raise UserError(
            f"{path} is not a MORPH checkpoint ({error!r}). Give a file that holds the model's "
            "state dict, alone or under 'model_state_dict'. `init.source` also takes those of "
            "DPOT, Poseidon and Walrus."
        ) from None
    spec = _infer_spec(params, *heads(params["position"].shape[-1]))
    Morph(spec).check()
    return spec, params


def layer_names(depth: int) -> dict[str, str]:
    """For each linear layer and norm, its path in our weights and its name in the original."""
    block = {
        f"attention_{axis}/{name}": f"axial_attn.attn_{axis}.{name[0]}.base"
        for axis in "tdhw"
        for name in ("k", "out", "q", "v")
    }
    block |= {"attention_norm": "norm1", "mlp_norm": "norm2"}
    block |= {"mlp_in": "mlp.0.base", "mlp_out": "mlp.3.base"}
    names = {
        "embedding/projection": "patch_embedding.projection",
        "embedding/fusion/out": f"{FUSION}.attn.out_proj",
        "decoder_norm": "decoder.norm",
        "decoder": "decoder.linear",
    }
    for i in range(depth):
        for ours, theirs in block.items():
            names[f"block_{i}/{ours}"] = f"transformer_blocks.{i}.{theirs}"
    return names


def convert(state: StateDict) -> Params:
    """Renames and transposes a state dict into the parameter tree of `Morph`."""
    convolutions = {"stem": state[f"{CONVOLUTIONS}.input_proj.weight"][:, :, 0, 0, 0].T}
    for i in range(sum(key.startswith(f"{CONVOLUTIONS}.conv_stack.") for key in state)):
        kernel = state[f"{CONVOLUTIONS}.conv_stack.{2 * i}.weight"]
        convolutions[f"kernel_{i}"] = kernel.transpose(2, 3, 4, 1, 0)
    by_path: Params = {
        "embedding/convolutions": convolutions,
        "embedding/fusion/query": state[f"{FUSION}.q"][0, 0],
        "position": state["pos_encoding.pos_embedding"][0],
    }
    kernels = np.split(state[f"{FUSION}.attn.in_proj_weight"], 3)
    biases = np.split(state[f"{FUSION}.attn.in_proj_bias"], 3)
    for name, kernel, bias in zip("qkv", kernels, biases, strict=True):
        by_path[f"embedding/fusion/{name}"] = {"kernel": kernel.T, "bias": bias}
    depth = sum(key.endswith(".norm1.weight") for key in state)
    by_path |= {ours: _layer(state, theirs) for ours, theirs in layer_names(depth).items()}
    return jax.tree.map(lambda x: jnp.asarray(x, jnp.float32), unflatten_dict(by_path, sep="/"))


def _layer(state: StateDict, name: str) -> Params:
    """A norm, or a linear layer with any LoRA weights merged into it."""
    weight, bias = state[f"{name}.weight"], state[f"{name}.bias"]
    if weight.ndim == 1:
        return {"scale": weight, "bias": bias}
    adapter = name.removesuffix(".base")
    if f"{adapter}.A" in state:
        weight = weight + 2 * (state[f"{adapter}.B"] @ state[f"{adapter}.A"])
    return {"kernel": weight.T, "bias": bias}


def _infer_spec(params: Params, heads: int, field_heads: int, position: str) -> ModelSpec:
    convolutions = params["embedding"]["convolutions"]
    filters = max(kernel.shape[-1] for kernel in convolutions.values())
    components = len(convolutions["stem"])
    cells = len(params["embedding"]["projection"]["kernel"]) // filters
    max_frames, max_patches, dim = params["position"].shape
    return ModelSpec(
        dim=dim,
        depth=sum(name.startswith("block_") for name in params),
        heads=heads,
        field_heads=field_heads,
        mlp_dim=len(params["block_0"]["mlp_in"]["bias"]),
        patch=round(cells ** (1 / 3)),
        conv_filters=filters,
        max_components=components,
        max_fields=len(params["decoder"]["bias"]) // (components * cells),
        max_frames=max_frames,
        max_patches=max_patches,
        position=position,
    )
