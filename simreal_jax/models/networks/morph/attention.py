"""The weights of multi-head self-attention along one axis of the token grid."""

import flax.linen as nn
from jax import Array

from simreal_jax.config.specs import ModelSpec
from simreal_jax.data.pipeline import Seeds
from simreal_jax.models.dropout import Dropout
from simreal_jax.models.kernels.attention import Axis
from simreal_jax.models.layers import Affine, fold_norm


class AxialAttention(nn.Module):
    """The four linear layers of the attention along one axis."""

    spec: ModelSpec
    axis: int

    @nn.compact
    def __call__(self, seeds: Seeds, norm: tuple[Array, Array] | None = None) -> Axis:
        """The weights and seeds for a kernel. A norm's scale and bias become part of them."""
        dim, scale = self.spec.dim, (self.spec.dim // self.spec.heads) ** -0.5
        q, k, v, output = (Affine(dim, dim, name=name)() for name in ("q", "k", "v", "out"))
        if norm:
            q, k, v = (fold_norm(norm, layer) for layer in (q, k, v))
        seeds = Dropout(self.spec.dropout).own(seeds)
        return Axis(self.axis, (q[0] * scale, q[1] * scale), k[0], v, output, seeds)
