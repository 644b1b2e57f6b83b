"""LoRA, MORPH's fine-tuning levels and blending, as operations on trees of weights."""

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict

from simreal_jax.config.specs import InitSpec
from simreal_jax.models.layers import Params, uniform

LORA = "lora"  # the branch that holds "a" (inputs, rank) and "b" (rank, outputs) for each layer
NOISE = "noise"  # the branch of `members.Perturbations`, which every level trains
EVERYTHING = 4  # the level that trains every weight, and has no LoRA
_SCALE = 2  # alpha over the rank


def with_lora(params: Params, init: InitSpec, seed: int) -> Params:
    """Adds adapters to the blocks' linear layers, if the level has them. They start at zero."""
    if init.level == EVERYTHING:
        return params
    adapters = {}
    for i, (path, kernel) in enumerate(sorted(flatten_dict(params).items())):
        if path[0].startswith("block_") and path[-1] == "kernel":
            rank = init.mlp_rank if path[1].startswith("mlp") else init.attention_rank
            key, (inputs, outputs) = jax.random.fold_in(jax.random.key(seed), i), kernel.shape
            adapters[*path[:-1], "a"] = uniform(inputs**-0.5)(key, (inputs, rank))
            adapters[*path[:-1], "b"] = jnp.zeros((rank, outputs))
    return {**params, LORA: unflatten_dict(adapters)}


def merged(params: Params) -> Params:
    """The network's weights, with any LoRA adapters added into their layers."""
    if LORA not in params:
        return params
    weights, adapters = flatten_dict(params), flatten_dict(params[LORA])
    for *layer, part in adapters:
        if part == "a":
            change = jnp.matmul(adapters[*layer, "a"], adapters[*layer, "b"], precision="highest")
            weights[*layer, "kernel"] = weights[*layer, "kernel"] + _SCALE * change
    return unflatten_dict({path: x for path, x in weights.items() if path[0] != LORA})


def trainable(params: Params, level: int) -> Params:
    """The part of the tree that a fine-tuning level trains."""
    if level == EVERYTHING:
        return params
    branches = (NOISE, LORA, "position", "embedding", "decoder")[: level + 2]
    return unflatten_dict(
        {
            path: x
            for path, x in flatten_dict(params).items()
            if path[0] in branches or any(name.endswith("_norm") for name in path)
        }
    )


def replaced(params: Params, part: Params) -> Params:
    """`params` with the leaves of `part` in place of its own."""
    return unflatten_dict(flatten_dict(params) | flatten_dict(part))


@jax.jit
def blended(earlier: Params, later: Params, share: float) -> Params:
    """The weights share · earlier + (1 − share) · later. Equal weights stay exactly equal."""
    return jax.tree.map(lambda a, b: jnp.where(a == b, b, b + share * (a - b)), earlier, later)
