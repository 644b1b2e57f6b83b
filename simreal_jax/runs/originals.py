"""The weights of the original DPOT, Poseidon and Walrus, as those of our networks.

Their arrays have x as the first axis, and ours have y. So our v takes the weights of their first
component, which mirrors the flow. A field that an original did not know starts at zero.
"""

import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from einops import rearrange, repeat

from simreal_jax.config.specs import ModelSpec
from simreal_jax.errors import UserError

StateDict = Mapping[str, np.ndarray]
Converted = tuple[ModelSpec, dict[str, np.ndarray]]  # the keys are paths, as in "block_0/lags"


def converter(state: StateDict) -> Callable[[StateDict, Sequence[str], int], Converted] | None:
    """A function of the state dict, the run's fields and its frames, if we know the network."""
    known = {"time_agg_layer.w": _dpot, "patch_recovery.mixup.weight": _poseidon}
    known |= {"embed.2.proj1.weight": _walrus}
    return next((convert for key, convert in known.items() if key in state), None)


def _dpot(state: StateDict, fields: Sequence[str], frames: int) -> Converted:
    trained, dim, _ = state["time_agg_layer.w"].shape
    if frames != trained:
        raise UserError(f"These weights of DPOT need config.data.frames={trained}.")
    rows = _chooser(fields, v=0, u=1, p=3)
    first = rearrange(state["patch_embed.proj.0.weight"], "d f i j -> f (i j) d")
    spread, last = state["out_layer.0.weight"], state["out_layer.4.weight"][:, :, 0, 0]
    found = {
        "embedding/fields/kernel": rows(first[:-3]),
        "embedding/fields/bias": state["patch_embed.proj.0.bias"],
        "embedding/place": np.concatenate(first[-3:]),
        "position": rearrange(state["pos_embed"], "1 d y x -> y x d"),
        "time/weights": np.concatenate(state["time_agg_layer.w"]),
        "time/rates": state["time_agg_layer.gamma"][0],
        "spread": rearrange(spread, "d c i j -> d (i j c)"),
        "spread_bias": state["out_layer.0.bias"],
        "decoder/kernel": repeat(rows(last), "f c -> c f t", t=frames),
        "decoder/bias": repeat(rows(state["out_layer.4.bias"]), "f -> f t", t=frames),
    }
    layers = {"embedding/widen": "patch_embed.proj.2", "head": "out_layer.2"}
    for i in range(depth := _count(state, r"blocks\.\d+\.norm1\.weight")):
        names = {"fourier_norm": "norm1", "mlp_norm": "norm2", "mlp_in": "mlp.0"}
        layers |= _within(f"block_{i}", f"blocks.{i}", names | {"mlp_out": "mlp.2"})
        names = {"first": "w1", "first_bias": "b1", "second": "w2", "second_bias": "b2"}
        found |= {
            k: state[n] for k, n in _within(f"block_{i}", f"blocks.{i}.filter", names).items()
        }
    options = {"head_width": last.shape[1], "positions": len(found["position"])}
    spec = ModelSpec(
        dim,
        depth,
        heads=state["blocks.0.filter.w1"].shape[1],
        mlp_dim=len(state["blocks.0.mlp.0.bias"]),
        patch=spread.shape[-1],
        architecture="dpot",
        options=_options(**options, embedding_width=first.shape[-1]),
    )
    return spec, found | _layers(state, layers)


def _poseidon(state: StateDict, fields: Sequence[str], frames: int) -> Converted:
    rows = _chooser(fields, v=1, u=2, p=3)
    first = state["embeddings.patch_embeddings.projection.weight"]
    is_last = np.arange(frames) == frames - 1
    levels = _count(state, r"encoder\.layers\.\d+\.blocks\.0\.output\.dense\.bias")
    depth = _count(state, r"encoder\.layers\.0\.blocks\.\d+\.output\.dense\.bias")
    kernel = rows(first.swapaxes(0, 1))[..., None] * is_last
    found = {
        "embedding/kernel": rearrange(kernel, "f d i j t -> f (i j t) d"),
        "embedding/bias": state["embeddings.patch_embeddings.projection.bias"],
        "decoder/spread": np.moveaxis(state["patch_recovery.projection.weight"], 1, -1),
        "decoder/bias": state["patch_recovery.projection.bias"][:, None, None],
        "decoder/mix": rows(state["patch_recovery.mixup.weight"]).transpose(2, 3, 1, 0),
    }
    layers = {"embedding_norm": "embeddings.norm"}
    for i in range(levels - 1):
        down = f"encoder.layers.{i}.downsample"
        layers |= _within(f"merge_{i}", down, {"narrow": "reduction", "merge_norm": "norm"})
        names = {"widen": "upsample", "split_norm": "norm", "mix": "mixup"}
        layers |= _within(f"split_{i}", f"decoder.layers.{levels - 2 - i}.upsample", names)
        for ours, theirs in ((f"skip_{i}_{j}", f"residual_blocks.{i}.{j}") for j in range(2)):
            names = {"filter_norm": "norm", "mlp_in": "pwconv1", "mlp_out": "pwconv2"}
            layers |= _within(ours, theirs, names)
            found[f"{ours}/filters"] = np.moveaxis(state[f"{theirs}.dwconv.weight"][:, 0], 0, -1)
            found[f"{ours}/bias"] = state[f"{theirs}.dwconv.bias"]
            found[f"{ours}/gain"] = state[f"{theirs}.weight"]
    names = {f"attention/{n[0]}": f"attention.self.{n}" for n in ("query", "key", "value")}
    names |= {"attention/out": "attention.output.dense", "attention_norm": "layernorm_before"}
    names |= {"mlp_in": "intermediate.dense", "mlp_out": "output.dense"}
    for number, (half, level, i) in enumerate(np.ndindex(2, levels, depth)):
        ours, theirs = (
            f"block_{number}",
            f"{('encoder', 'decoder')[half]}.layers.{level}.blocks.{i}",
        )
        layers |= _within(ours, theirs, names | {"mlp_norm": "layernorm_after"})
        ours, mlp = f"{ours}/attention", f"{theirs}.attention.self.continuous_position_bias_mlp"
        found[f"{ours}/sharpness"] = state[f"{theirs}.attention.self.logit_scale"]
        found[f"{ours}/offsets_in"] = np.vstack(
            [state[f"{mlp}.0.weight"].T, state[f"{mlp}.0.bias"]]
        )
        found[f"{ours}/offsets_out"] = state[f"{mlp}.2.weight"].T
    found |= _layers(state, layers)
    dim, wide = found[f"block_{levels * depth}/mlp_in/kernel"].shape
    spec = ModelSpec(
        dim,
        depth,
        heads=len(found[f"block_{levels * depth}/attention/sharpness"]),
        mlp_dim=wide,
        patch=first.shape[-1],
        architecture="poseidon",
        options=_options(levels=levels),
    )
    return spec, found


def _walrus(state: StateDict, fields: Sequence[str], frames: int) -> Converted:
    """For a plane, the original sums or averages its kernels along their third axis."""
    rows = _chooser(fields, p=3, v=4, u=5, w=6)
    first = rearrange(state["embed.2.proj1.weight"].sum(-1), "d f i j -> f (i j) d")
    first = first * state["encoder_dummy"][0] ** (np.arange(len(first)) > 2)[:, None, None]
    gain = ((len(first) - 3) / max(1, len(fields))) ** 0.5  # for the fields that are left out
    last = rows(rearrange(state["debed.2.proj2.weight"].mean(-1), "d f i j -> f (i j) d"))
    leads = 1 + np.arange(frames)  # it predicts the change in one frame
    found = {
        "embedding/fields": gain * rows(first),
        "embedding/marks": np.stack([gain * first[2], first[1]]),
        "embedding/second/kernel": rearrange(
            state["embed.2.proj2.weight"].sum(-1), "d c i j -> (i j c) d"
        ),
        "decoder/first/kernel": rearrange(
            state["debed.2.proj1.weight"].mean(-1), "d c i j -> d (i j c)"
        ),
        "decoder/fields": last[:, None] * leads[:, None, None],
        "decoder/bias": np.outer(rows(state["debed.2.proj2.bias"]), leads),
    }
    layers = _within("embedding", "embed.2", {"first_norm": "norm1", "second_norm": "norm2"})
    layers["decoder/first_norm"], dim = "debed.2.norm1", len(state["embed.2.norm2.weight"])
    for i in range(depth := _count(state, r"blocks\.\d+\.time_mixing\.norm1\.weight")):
        ours, time, view = f"block_{i}", f"blocks.{i}.time_mixing", f"blocks.{i}.space_mixing"
        names = {"time_norm": "norm1", "time_in": "input_head", "time_out": "output_head"}
        layers |= _within(ours, time, names | {"time_q_norm": "qnorm", "time_k_norm": "knorm"})
        names = {"view_norm": "norm1", "view_out": "attn_out", "mlp_out": "ff_out"}
        layers |= _within(ours, view, names | {"view_q_norm": "q_norm", "view_k_norm": "k_norm"})
        found[f"{ours}/lags"] = state[f"{time}.rel_pos_bias.relative_attention_bias.weight"]
        for part, name in ("kernel", "weight"), ("bias", "bias"):
            both = np.split(state[f"{view}.fused_ff_qkv.{name}"].T, [-3 * dim], -1)
            found[f"{ours}/mlp_in/{part}"], found[f"{ours}/view_in/{part}"] = both
    spec = ModelSpec(
        dim,
        depth,
        heads=found["block_0/lags"].shape[1],
        mlp_dim=len(found["block_0/mlp_in/bias"]),
        architecture="walrus",
        options=_options(adds_last_frame=True),
    )
    return spec, found | _layers(state, layers)


def _chooser(fields: Sequence[str], **known: int) -> Callable[[np.ndarray], np.ndarray]:
    """A function that takes each field's row of an array."""
    rows, found = [known.get(n, 0) for n in fields], np.array([n in known for n in fields])
    return lambda x: (x[rows].T * found).T


def _layers(state: StateDict, names: Mapping[str, str]) -> dict[str, np.ndarray]:
    """Linear layers and norms, from their paths here and their names in the original."""
    found = {}
    for ours, theirs in names.items():
        if f"{theirs}.weight.weight" in state:  # a norm that depends on the lead time
            for part, name in ("scale", f"{theirs}.weight"), ("bias", f"{theirs}.bias"):
                found[f"{ours}/{part}"] = np.vstack(
                    [state[f"{name}.bias"], state[f"{name}.weight"].T]
                )
            continue
        if (weight := state[f"{theirs}.weight"]).ndim == 1:
            found[f"{ours}/scale"] = weight
        else:
            found[f"{ours}/kernel"] = weight.reshape(len(weight), -1).T
        if f"{theirs}.bias" in state:
            found[f"{ours}/bias"] = state[f"{theirs}.bias"]
    return found


def _within(ours: str, theirs: str, names: Mapping[str, str]) -> dict[str, str]:
    return {f"{ours}/{path}": f"{theirs}.{name}" for path, name in names.items()}


def _count(state: StateDict, pattern: str) -> int:
    return sum(bool(re.fullmatch(pattern, key)) for key in state)


def _options(**values: int) -> tuple[str, ...]:
    return tuple(f"{name}={value}" for name, value in values.items())
