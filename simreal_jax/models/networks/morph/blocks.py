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
from simreal_jax.models.layers import Affine, Norm, fold_norm, normalise
from simreal_jax.models.networks.morph.attention import AxialAttention

Tokens = Float[Array, "batch time depth rows columns dim"]


class Block(nn.Module):
    """One block. The residual stream and the norms are float32; matmuls run in `dtype`."""

    spec: ModelSpec
    dtype: DTypeLike
    over_time: bool = True  # whether it owns weights for attention along time
    fused: bool = False  # whether it uses the fused kernels, on every axis that they cover

    @nn.compact
    def __call__(self, x: Tokens, seeds: Seeds) -> Tokens:
        spec = self.spec
        scale, bias = Norm(spec.dim, name="attention_norm")()
        y = normalise(x) * scale + bias
        # With one frame the original skips this layer but still owns its weights.
        if self.over_time and (x.shape[1] > 1 or self.is_initializing()):
            (along_time,) = self._attention(y, "t", seeds)
            y = y + along_time if x.shape[1] > 1 else y
        x = sum(self._attention(y, "dhw", seeds), x + y)

        norm = Norm(spec.dim, name="mlp_norm")()
        widen = fold_norm(norm, Affine(spec.dim, spec.mlp_dim, name="mlp_in")())
        narrow = Affine(spec.mlp_dim, spec.dim, name="mlp_out")()
        y, kernel = normalise(x).astype(self.dtype), mlp.mlp
        if self.fused:
            from simreal_jax.models.kernels import fused_mlp  # Pallas is slow to import

            kernel = fused_mlp.mlp
        y = kernel(y, widen, narrow, Dropout(spec.dropout).own(seeds), spec.dropout)
        return x + Dropout(spec.dropout)(y, seeds)

    @nn.nowrap
    def _attention(self, y: Tokens, names: str, seeds: Seeds) -> list[Tokens]:
        """Terms that add up to the attention along all the named axes."""
        terms, together, y = [], [], y.astype(self.dtype)
        for name in names:
            layer = AxialAttention(self.spec, 1 + "tdhw".index(name), name=f"attention_{name}")
            if self.fused and 1 < y.shape[layer.axis] <= shapes.TILE:
                together.append(layer.weights(seeds))
            else:
                terms.append(layer(y, seeds))
        if together:
            from simreal_jax.models.kernels import fused_attention

            terms += fused_attention.attention(y, together, self.spec.heads, self.spec.dropout)
        return terms


def block_multiplications(spec: ModelSpec, axes: Sequence[int]) -> int:
    """A block's multiplications per token of a 2-D flow, given the lengths of the token axes."""
    attention = sum(4 * spec.dim**2 + 2 * spec.dim * length for length in axes) + spec.dim**2
    return attention + 2 * spec.dim * spec.mlp_dim
