"""The original MORPH's checkpoints as a Flax module and its parameters."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from simreal_jax.config.specs import ModelSpec
from simreal_jax.data.torch_file import read_torch_file
from simreal_jax.errors import UserError
from simreal_jax.models.layers import Params
from simreal_jax.models.networks.morph import Morph

StateDict = Mapping[str, np.ndarray]

CONVOLUTIONS = "patch_embedding.conv_features"
FUSION = "patch_embedding.field_attn"


def from_torch(
    path: str | os.PathLike[str], heads: int, field_heads: int = 32, position: str = "linear"
) -> tuple[Morph, Params]:
    """Loads a `.pth` checkpoint of lanl/MORPH; PyTorch is not needed.

    Shapes give the architecture, except for the numbers of heads and how the position table is
    resampled. LoRA weights are merged into their layers, at the original's default scale of 2.
    """
    spec, params = read_checkpoint(Path(path), lambda _: (heads, field_heads, position))
    return Morph(spec), params


def read_checkpoint(
    path: Path, heads: Callable[[int], tuple[int, int, str]]
) -> tuple[ModelSpec, Params]:
    """`heads` gives what shapes cannot tell, from the model's dim: heads, field heads, position."""
    saved = read_torch_file(path)
    try:
        state = saved.get("model_state_dict", saved)
        params = convert({key.removeprefix("module."): value for key, value in state.items()})
    except (KeyError, AttributeError) as error:
        raise UserError(
            f"{path} is not a MORPH checkpoint ({error!r}). Give a file that holds the model's "
            "state dict, alone or under 'model_state_dict'."
        ) from None
    spec = _infer_spec(params, *heads(params["position"].shape[-1]))
    Morph(spec).check()
    return spec, params


def convert(state: StateDict) -> Params:
    """Renames and transposes a state dict into the parameter tree of `Morph`."""
    convolutions = {"stem": state[f"{CONVOLUTIONS}.input_proj.weight"][:, :, 0, 0, 0].T}
    for i in range(sum(key.startswith(f"{CONVOLUTIONS}.conv_stack.") for key in state)):
        kernel = state[f"{CONVOLUTIONS}.conv_stack.{2 * i}.weight"]
        convolutions[f"kernel_{i}"] = kernel.transpose(2, 3, 4, 1, 0)
    fusion: Params = {
        "query": state[f"{FUSION}.q"][0, 0],
        "out": _linear(state, f"{FUSION}.attn.out_proj"),
    }
    kernels = np.split(state[f"{FUSION}.attn.in_proj_weight"], 3)
    biases = np.split(state[f"{FUSION}.attn.in_proj_bias"], 3)
    for name, kernel, bias in zip("qkv", kernels, biases, strict=True):
        fusion[name] = {"kernel": kernel.T, "bias": bias}
    params: Params = {
        "embedding": {
            "convolutions": convolutions,
            "projection": _linear(state, "patch_embedding.projection"),
            "fusion": fusion,
        },
        "position": state["pos_encoding.pos_embedding"][0],
        "decoder_norm": _norm(state, "decoder.norm"),
        "decoder": _linear(state, "decoder.linear"),
    }
    for i in range(sum(key.endswith(".norm1.weight") for key in state)):
        params[f"block_{i}"] = _block(state, f"transformer_blocks.{i}")
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.float32), params)


def _block(state: StateDict, prefix: str) -> Params:
    block: Params = {
        "attention_norm": _norm(state, f"{prefix}.norm1"),
        "mlp_norm": _norm(state, f"{prefix}.norm2"),
        "mlp_in": _adapted(state, f"{prefix}.mlp.0"),
        "mlp_out": _adapted(state, f"{prefix}.mlp.3"),
    }
    for axis in "tdhw":
        block[f"attention_{axis}"] = {
            name: _adapted(state, f"{prefix}.axial_attn.attn_{axis}.{name[0]}")
            for name in ("q", "k", "v", "out")
        }
    return block


def _linear(state: StateDict, prefix: str) -> Params:
    return {"kernel": state[f"{prefix}.weight"].T, "bias": state[f"{prefix}.bias"]}


def _adapted(state: StateDict, prefix: str) -> Params:
    layer = _linear(state, f"{prefix}.base")
    if f"{prefix}.A" in state:
        layer["kernel"] = layer["kernel"] + 2 * (state[f"{prefix}.B"] @ state[f"{prefix}.A"]).T
    return layer


def _norm(state: StateDict, prefix: str) -> Params:
    return {"scale": state[f"{prefix}.weight"], "bias": state[f"{prefix}.bias"]}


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
