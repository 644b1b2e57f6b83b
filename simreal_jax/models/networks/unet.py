"""A U-Net (Ronneberger et al., 2015) with frames as channels and `depth` halvings of the grid."""

import functools
import math
from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from simreal_jax.config.specs import ModelSpec
from simreal_jax.models.channels import FromFields, ToFields, as_channels, as_frames, padded
from simreal_jax.models.layers import gelu


def _widths(spec: ModelSpec) -> list[int]:
    return [max(1, spec.dim // 3) * 2**level for level in range(spec.depth + 1)]


class Network(nn.Module):
    """Each level is a residual pair of 3×3 convolutions, on the way down and on the way up."""

    spec: ModelSpec
    precision: str = "float32"

    @nn.compact
    def __call__(self, x: Array, slots: Sequence[int], seeds: Array | None = None) -> Array:
        """(B, T, H, W, planes) → (B, T, H, W, len(slots))."""
        spec, (_, frames, height, width, _) = self.spec, x.shape
        first, *deeper = _widths(spec)
        conv = functools.partial(nn.Conv, dtype=self.precision)

        def level(x: Array) -> Array:
            y = conv(x.shape[-1], (3, 3))(nn.LayerNorm()(x))
            return x + conv(x.shape[-1], (3, 3))(gelu(y))

        x = padded(as_channels(x.astype(self.precision)), 2**spec.depth)
        x, skips = level(FromFields(spec, first, name="embedding")(x, slots)), []
        for channels in deeper:
            skips.append(x)
            x = level(conv(channels, (2, 2), strides=2)(x))
        for skip in reversed(skips):
            x = nn.Dense(skip.shape[-1], dtype=self.precision)(x)
            x = level(skip + jnp.repeat(jnp.repeat(x, 2, axis=1), 2, axis=2))
        return as_frames(ToFields(spec, frames, name="decoder")(x[:, :height, :width], slots))


def multiplications(spec: ModelSpec, frames: int, grid: tuple[int, ...], planes: int) -> float:
    """Of one window's forward pass. Halving the grid and doubling the width costs the same."""
    first, depth = _widths(spec)[0], spec.depth
    levels, resampling = (2 * depth + 1) * 18 * first**2, depth * 2.5 * first**2
    return math.prod(grid) * (2 * planes * frames * first + levels + resampling)
