"""The base class of every network."""

from collections.abc import Sequence
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from simreal_jax.config.specs import ModelSpec
from simreal_jax.data.pipeline import Seeds
from simreal_jax.errors import UserError
from simreal_jax.models.layers import Params

Planes = Float[Array, "batch time y x planes"]  # the fields, then any flow parameters
Prediction = Float[Array, "batch time y x fields"]

_ANY_GRID = 64, 64


class Network(nn.Module):
    """A Flax module from standardised frames to as many frames. A subclass needs only `__call__`.

    The shapes of its weights must not depend on the grid, nor on which fields are present. Its own
    attributes, if they have defaults, can be set with `config.model.options`.
    """

    spec: ModelSpec = ModelSpec()
    precision: str = "float32"  # the dtype for matmuls; weights are always float32
    fused: bool = False  # whether to use the fused kernels

    # The `model.*` keys that the network reads; setting another is refused. None allows them all.
    keys: ClassVar[tuple[str, ...] | None] = None
    # If frames are tokens, devices can share one window, and the weights suit any number of frames
    # and fields. Otherwise `spec.max_frames` and `spec.max_fields` are set to those of the data.
    frames_are_tokens: ClassVar[bool] = False
    # Whether it treats every place alike, so that it can train on a part of the view.
    is_convolutional: ClassVar[bool] = False
    has_attention_layers: ClassVar[bool] = True  # linear ones, for `init.attention_rank`
    has_fused_kernels: ClassVar[bool] = False
    # Whether it trains faster in bfloat16 on a CPU that has such instructions, from size Ti up.
    gains_from_bfloat16: ClassVar[bool] = False

    def __call__(self, x: Planes, slots: Sequence[int], seeds: Seeds = None) -> Prediction:
        """Predicts the first `len(slots)` planes of `x`, in which invalid values are 0.

        A field's slot is its number in the model, whichever other fields are present.
        """
        raise UserError(f"{type(self).__name__} must define __call__(self, x, slots, seeds=None).")

    def check(self) -> None:
        """Raises a `UserError` if the settings do not suit this network."""

    def multiplications(self, frames: int, grid: tuple[int, ...], planes: int) -> float:
        """The cost of one window's forward pass. By default it is the compiler's count."""
        x = jax.ShapeDtypeStruct((1, frames, *grid, planes), jnp.float32)
        forward = jax.jit(lambda x: self.init_with_output(jax.random.key(0), x, [0], None)[0])
        return (forward.lower(x).cost_analysis() or {}).get("flops", 0) / 2


def initial_params(network: Network, seed: int, fields: int = 1, parameters: int = 0) -> Params:
    """Random weights for this many fields and flow parameters."""
    x = jax.ShapeDtypeStruct((1, network.spec.max_frames, *_ANY_GRID, fields + parameters), "f4")
    return dict(network.lazy_init(jax.random.key(seed), x, [*range(fields)], None)["params"])


def check_heads(name: str, heads: int, dim: int) -> None:
    """Refuses a number of heads that does not divide the features."""
    if heads < 1 or dim % heads:
        raise UserError(f"{name} is {heads}. Choose a divisor of the model's dim, {dim}.")
