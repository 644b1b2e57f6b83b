"""MORPH's transformer block: attention along time, then along each spatial axis, then an MLP."""

from collections.abc import Sequence

import flax.linen as nn
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float

from simreal_jax.config.specs import ModelSpec
from simreal_jax.data.pipeline import Seeds
from simreal_jax.models.dropout import Dropout
from simreal_jax.models.kernels import mlp, shapes
from simreal_jax.models.kernels.attention import Axis, attention
from simreal_jax.models.layers import (
    Affine,
    Norm,
    fold,
    fold_norm,
    linear,
    normalise,
    stored,
    with_stored_gradient,
)
from simreal_jax.models.networks.morph.attention import AxialAttention

Tokens = Float[Array, "batch time depth rows columns dim"]

_SPACE = {2: "d", 3: "h", 4: "w"}  # the spatial axes of the tokens, and their names


class Block(nn.Module):
    """One block. The residual stream and the norms are float32; matmuls run in `dtype`."""

    spec: ModelSpec
    dtype: DTypeLike
    over_time: bool = True  # whether it owns weights for attention along time
    fused: bool = False  # whether it uses the fused kernels, on every axis that they cover

    @nn.compact
    def __call__(self, x: Tokens, seeds: Seeds) -> Tokens:
        spec, x = self.spec, with_stored_gradient(x)
        norm, normalised = Norm(spec.dim, name="attention_norm")(), normalise(x, self.dtype)
        y = normalised * norm[0] + norm[1]
        # With one frame the original skips this layer but still owns its weights.
        if self.over_time and (x.shape[1] > 1 or self.is_initializing()):
            weights = AxialAttention(spec, 1, name="attention_t")(seeds, norm)
            y = sum(self._attention(normalised, [weights]), y) if x.shape[1] > 1 else y
        y = stored(y.astype(self.dtype))
        axes = [AxialAttention(spec, i, name=f"attention_{n}")(seeds) for i, n in _SPACE.items()]
        x = sum(self._attention(y, axes), x + y)

        norm = Norm(spec.dim, name="mlp_norm")()
        widen = fold_norm(norm, Affine(spec.dim, spec.mlp_dim, name="mlp_in")())
        narrow = Affine(spec.mlp_dim, spec.dim, name="mlp_out")()
        y, kernel = stored(normalise(x, self.dtype)), mlp.mlp
        if self.fused:
            from simreal_jax.models.kernels import fused_mlp  # Pallas is slow to import

            kernel = fused_mlp.mlp
        y = kernel(y, widen, narrow, Dropout(spec.dropout).own(seeds), spec.dropout)
        return x + Dropout(spec.dropout)(y, seeds)

    @nn.nowrap
    def _attention(self, y: Tokens, axes: Sequence[Axis]) -> list[Tokens]:
        """Terms that add up to the attention along all these axes."""
        terms, together = [], []
        for weights in axes:
            if (length := y.shape[weights.axis]) == 1:  # each token attends to itself alone
                terms.append(linear(y, *fold(weights.value, weights.output)))
            elif self.fused and length <= shapes.TILE:
                together.append(weights)
            else:
                terms += attention(y, [weights], self.spec.heads, self.spec.dropout)
        if together:
            from simreal_jax.models.kernels import fused_attention

            terms += fused_attention.attention(y, together, self.spec.heads, self.spec.dropout)
        return terms


def block_multiplications(spec: ModelSpec, axes: Sequence[int]) -> int:
    """A block's multiplications per token of a 2-D flow, given the lengths of the token axes."""
    attention = sum(4 * spec.dim**2 + 2 * spec.dim * length for length in axes) + spec.dim**2
    return attention + 2 * spec.dim * spec.mlp_dim
