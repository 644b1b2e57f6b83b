"""A U-Net (Ronneberger et al., 2015) with frames as channels and `depth` halvings of the grid."""

import math
from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from einops import rearrange
from jax import Array

from simreal_jax.config.specs import ModelSpec
from simreal_jax.data.pipeline import Seeds
from simreal_jax.models.channels import FromFields, ToFields, as_channels, as_frames, padded
from simreal_jax.models.convolution import convolve
from simreal_jax.models.layers import Affine, gelu, linear, normalise
from simreal_jax.models.network import Network, Planes, Prediction


def _widths(spec: ModelSpec) -> list[int]:
    return [max(1, spec.dim // 3) * 2**level for level in range(spec.depth + 1)]


class UNet(Network):
    """Each level is a residual pair of 3×3 convolutions, on the way down and on the way up."""

    keys = ("dim", "depth")
    is_convolutional = True
    gains_from_bfloat16 = True

    @nn.compact
    def __call__(self, x: Planes, slots: Sequence[int], seeds: Seeds = None) -> Prediction:
        spec, (_, frames, height, width, _) = self.spec, x.shape
        first, *deeper = _widths(spec)

        def dense(x: Array, channels: int) -> Array:
            return linear(x.astype(self.precision), *Affine(x.shape[-1], channels)())

        def local(x: Array) -> Array:
            return convolve(x.astype(self.precision), *Affine(9 * x.shape[-1], x.shape[-1])())

        def level(x: Array) -> Array:
            return x + local(gelu(local(normalise(x.astype(jnp.float32)))))

        x = padded(as_channels(x.astype(self.precision)), 2**spec.depth)
        x, skips = level(FromFields(spec, first, name="embedding")(x, slots)), []
        for channels in deeper:
            skips.append(x)
            x = level(dense(rearrange(x, "b (y i) (x j) c -> b y x (i j c)", i=2, j=2), channels))
        for skip in reversed(skips):
            x = dense(x, skip.shape[-1])
            x = level(skip + jnp.repeat(jnp.repeat(x, 2, axis=1), 2, axis=2))
        return as_frames(ToFields(spec, frames, name="decoder")(x[:, :height, :width], slots))

    def multiplications(self, frames: int, grid: tuple[int, ...], planes: int) -> float:
        """Every level costs the same, since it halves the grid and doubles the channels."""
        first, depth = _widths(self.spec)[0], self.spec.depth
        levels, resampling = (2 * depth + 1) * 18 * first**2, depth * 2.5 * first**2
        return math.prod(grid) * (2 * planes * frames * first + levels + resampling)
