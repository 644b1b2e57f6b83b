"""A vision transformer (Dosovitskiy et al., 2021) with frames as channels."""

import math
from collections.abc import Sequence

import flax.linen as nn
import jax
from einops import rearrange
from jax import Array
from jaxtyping import Float

from simreal_jax.config.specs import ModelSpec
from simreal_jax.data.pipeline import Seeds
from simreal_jax.models import channels
from simreal_jax.models.dropout import Dropout
from simreal_jax.models.kernels.attention import attention
from simreal_jax.models.kernels.mlp import mlp
from simreal_jax.models.layers import Affine, layer_norm
from simreal_jax.models.network import Network, Planes, Prediction, check_heads
from simreal_jax.models.networks.morph.attention import AxialAttention

Tokens = Float[Array, "batch patches dim"]

_TABLE = 16, 16  # learned positions over the field of view, which are resampled to any grid


class ViT(Network):
    """Each patch is one token, and every token attends to all the others."""

    keys = ("dim", "depth", "heads", "mlp_dim", "patch", "dropout")
    gains_from_bfloat16 = True

    @nn.compact
    def __call__(self, x: Planes, slots: Sequence[int], seeds: Seeds = None) -> Prediction:
        spec, (_, frames, height, width, _) = self.spec, x.shape
        x = channels.padded(channels.as_channels(x.astype(self.precision)), spec.patch)
        patches = channels.as_patches(x, spec.patch)
        x = channels.FromFields(spec, spec.dim, name="embedding")(patches, slots)
        table = self.param("position", nn.initializers.normal(0.1), (*_TABLE, spec.dim))
        x = rearrange(x + jax.image.resize(table, x.shape[1:], "linear"), "b y x d -> b (y x) d")
        for i in range(spec.depth):
            x = Block(spec, self.precision, name=f"block_{i}")(x, seeds)
        x = rearrange(layer_norm(x, "decoder_norm"), "b (y x) d -> b y x d", y=patches.shape[1])
        y = channels.ToFields(spec, spec.patch**2 * frames, name="decoder")(x, slots)
        return channels.as_frames(channels.from_patches(y, spec.patch)[:, :height, :width])

    def check(self) -> None:
        check_heads("heads", self.spec.heads, self.spec.dim)

    def multiplications(self, frames: int, grid: tuple[int, ...], planes: int) -> float:
        spec = self.spec
        tokens = math.prod(-(-n // spec.patch) for n in grid)
        block = 4 * spec.dim + 2 * tokens + 2 * spec.mlp_dim
        return tokens * spec.dim * (2 * planes * spec.patch**2 * frames + spec.depth * block)


class Block(nn.Module):
    """Attention and then an MLP, each after a norm and added to its input."""

    spec: ModelSpec
    precision: str

    @nn.compact
    def __call__(self, x: Tokens, seeds: Seeds) -> Tokens:
        spec, rate = self.spec, self.spec.dropout
        weights = AxialAttention(spec, axis=1, name="attention")(seeds)
        y = layer_norm(x, "attention_norm").astype(self.precision)
        x += Dropout(rate)(attention(y, [weights], spec.heads, rate)[0], seeds)
        widen = Affine(spec.dim, spec.mlp_dim, name="mlp_in")()
        narrow = Affine(spec.mlp_dim, spec.dim, name="mlp_out")()
        y = layer_norm(x, "mlp_norm").astype(self.precision)
        return x + Dropout(rate)(mlp(y, widen, narrow, Dropout(rate).own(seeds), rate), seeds)
