"""Multi-head self-attention along one axis of the token grid: the layer that owns the weights."""

import flax.linen as nn
from jax import Array

from simreal_jax.config.specs import ModelSpec
from simreal_jax.models.dropout import Dropout
from simreal_jax.models.kernels.attention import Axis, attention
from simreal_jax.models.layers import Affine, fold, linear


class AxialAttention(nn.Module):
    """One axis's attention, with its own four linear layers."""

    spec: ModelSpec
    axis: int

    def __call__(self, x: Array, seeds: Array | None) -> Array:
        """(B, T, D, H, W, dim) → the same."""
        weights = self.weights(seeds)
        if x.shape[self.axis] == 1:  # each token attends to itself alone
            return linear(x, *fold(weights.value, weights.output))
        return attention(x, [weights], self.spec.heads, self.spec.dropout)[0]

    @nn.compact
    def weights(self, seeds: Array | None) -> Axis:
        """What a kernel needs to compute this layer."""
        dim, scale = self.spec.dim, (self.spec.dim // self.spec.heads) ** -0.5
        q, k, v, output = (Affine(dim, dim, name=name)() for name in ("q", "k", "v", "out"))
        seeds = Dropout(self.spec.dropout).own(seeds)
        return Axis(self.axis, (q[0] * scale, q[1] * scale), k[0], v, output, seeds)
