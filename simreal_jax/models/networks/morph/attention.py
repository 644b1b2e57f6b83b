"""The weights of multi-head self-attention along one axis of the token grid."""

import flax.linen as nn

from simreal_jax.config.specs import ModelSpec
from simreal_jax.data.pipeline import Seeds
from simreal_jax.models.dropout import Dropout
from simreal_jax.models.kernels.attention import Axis, attention
from simreal_jax.models.kernels.mlp import Tokens
from simreal_jax.models.layers import Affine, fold, linear


class AxialAttention(nn.Module):
    """Attention along one axis, with its own four linear layers."""

    spec: ModelSpec
    axis: int

    def __call__(self, x: Tokens, seeds: Seeds) -> Tokens:
        weights = self.weights(seeds)
        if x.shape[self.axis] == 1:  # each token attends to itself alone
            return linear(x, *fold(weights.value, weights.output))
        return attention(x, [weights], self.spec.heads, self.spec.dropout)[0]

    @nn.compact
    def weights(self, seeds: Seeds) -> Axis:
        """The weights and seeds of this layer, in the form that the attention kernels take."""
        dim, scale = self.spec.dim, (self.spec.dim // self.spec.heads) ** -0.5
        q, k, v, output = (Affine(dim, dim, name=name)() for name in ("q", "k", "v", "out"))
        seeds = Dropout(self.spec.dropout).own(seeds)
        return Axis(self.axis, (q[0] * scale, q[1] * scale), k[0], v, output, seeds)
