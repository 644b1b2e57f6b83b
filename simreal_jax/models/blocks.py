"""MORPH's transformer block: attention along time, then along each spatial axis, then an MLP."""

from collections.abc import Sequence

import flax.linen as nn
from jax import Array
from jax.typing import DTypeLike

from simreal_jax.config.specs import ModelSpec
from simreal_jax.models.attention import AxialAttention
from simreal_jax.models.dropout import Dropout
from simreal_jax.models.layers import Affine, Norm, fold_norm, gelu, linear, normalise


class Block(nn.Module):
    """One block. The residual stream and the norms are float32; matmuls run in `dtype`."""

    spec: ModelSpec
    dtype: DTypeLike
    over_time: bool = True  # whether it owns weights for attention along time

    @nn.compact
    def __call__(self, x: Array, seeds: Array | None) -> Array:
        """(B, T, D, H, W, dim) → the same."""
        spec = self.spec
        scale, bias = Norm(spec.dim, name="attention_norm")()
        y = normalise(x) * scale + bias
        # With one frame the original skips this layer but still owns its weights.
        if self.over_time and (x.shape[1] > 1 or self.is_initializing()):
            along_time = AxialAttention(spec, 1, name="attention_t")(y.astype(self.dtype), seeds)
            y = y + along_time if x.shape[1] > 1 else y
        x = x + y
        for axis, name in enumerate("dhw", start=2):
            x += AxialAttention(spec, axis, name=f"attention_{name}")(y.astype(self.dtype), seeds)

        widen = Norm(spec.dim, name="mlp_norm")(), Affine(spec.dim, spec.mlp_dim, name="mlp_in")()
        y = linear(normalise(x).astype(self.dtype), *fold_norm(*widen))
        y = Dropout(spec.dropout)(y, seeds, before=gelu)
        y = linear(y, *Affine(spec.mlp_dim, spec.dim, name="mlp_out")())
        return x + Dropout(spec.dropout)(y, seeds)


def block_multiplications(spec: ModelSpec, axes: Sequence[int]) -> int:
    """For each token of a plane, given the lengths of the axes that it attends along."""
    attention = sum(4 * spec.dim**2 + 2 * spec.dim * length for length in axes) + spec.dim**2
    return attention + 2 * spec.dim * spec.mlp_dim
