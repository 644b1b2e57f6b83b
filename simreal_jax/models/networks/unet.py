"""A U-Net (Ronneberger et al., 2015) with frames as channels and `depth` halvings of the grid."""

import math
from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from simreal_jax.config.specs import ModelSpec
from simreal_jax.models.channels import FromFields, ToFields, as_channels, as_frames, padded
from simreal_jax.models.layers import Affine, gelu, linear, normalise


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

        def dense(x: Array, channels: int) -> Array:
            return linear(x.astype(self.precision), *Affine(x.shape[-1], channels)())

        def convolve(x: Array) -> Array:
            """As a matmul: on a CPU, a convolution's gradient is ten times slower."""
            (_, rows, columns, channels), wide = (
                x.shape,
                jnp.pad(x, [(0, 0), *[(1, 1)] * 2, (0, 0)]),
            )
            near = [wide[:, i : i + rows, j : j + columns] for i in range(3) for j in range(3)]
            return dense(jnp.concatenate(near, -1), channels)

        def level(x: Array) -> Array:
            return x + convolve(gelu(convolve(normalise(x.astype(jnp.float32)))))

        x = padded(as_channels(x.astype(self.precision)), 2**spec.depth)
        x, skips = level(FromFields(spec, first, name="embedding")(x, slots)), []
        for channels in deeper:
            skips.append(x)
            cells = x.reshape(len(x), -1, 2, x.shape[2] // 2, 2 * x.shape[3]).swapaxes(2, 3)
            x = level(dense(cells.reshape(*cells.shape[:3], -1), channels))
        for skip in reversed(skips):
            x = dense(x, skip.shape[-1])
            x = level(skip + jnp.repeat(jnp.repeat(x, 2, axis=1), 2, axis=2))
        return as_frames(ToFields(spec, frames, name="decoder")(x[:, :height, :width], slots))


def multiplications(spec: ModelSpec, frames: int, grid: tuple[int, ...], planes: int) -> float:
    """Of one window's forward pass. Halving the grid and doubling the width costs the same."""
    first, depth = _widths(spec)[0], spec.depth
    levels, resampling = (2 * depth + 1) * 18 * first**2, depth * 2.5 * first**2
    return math.prod(grid) * (2 * planes * frames * first + levels + resampling)
