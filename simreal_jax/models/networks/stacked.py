"""The tuned recipe's MORPH: the same blocks, but a token holds a patch's whole window."""

import math
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from simreal_jax.config.specs import ModelSpec
from simreal_jax.models.blocks import Block, block_multiplications
from simreal_jax.models.channels import FromFields, ToFields, as_channels, as_frames, padded
from simreal_jax.models.layers import Norm, normalise

_TABLE = 16, 16  # learned positions over the field of view, which are resampled to any grid
_STENCIL = (1, 1), (0, 1), (2, 1), (1, 0), (1, 2)


class Network(nn.Module):
    """Attention runs along y and x alone, so it costs about 1/T of the paper's model."""

    spec: ModelSpec
    precision: str = "float32"
    fused: bool = False  # whether the blocks use the fused kernels

    @nn.compact
    def __call__(self, x: Array, slots: Sequence[int], seeds: Array | None = None) -> Array:
        """(B, T, H, W, planes) → (B, T, H, W, len(slots))."""
        spec, patch, (batch, frames, height, width, planes) = self.spec, self.spec.patch, x.shape
        x = padded(as_channels(x), patch)
        rows, columns = (n // patch for n in x.shape[1:3])
        patches = x.astype(self.precision).reshape(batch, rows, patch, columns, patch, planes, -1)
        patches = patches.transpose(0, 1, 3, 5, 2, 4, 6).reshape(batch, rows, columns, planes, -1)

        table = self.param("position", nn.initializers.normal(0.1), (*_TABLE, spec.dim))
        tokens = FromFields(spec, spec.dim, name="embedding")(patches, slots)
        tokens = tokens + jax.image.resize(table, (rows, columns, spec.dim), "linear")
        tokens = tokens[:, None, None]
        for i in range(spec.depth):
            tokens = Block(spec, self.precision, False, self.fused, name=f"block_{i}")(
                tokens, seeds
            )
        scale, bias = Norm(spec.dim, name="decoder_norm")()
        tokens = normalise(tokens[:, 0, 0]) * scale + bias

        y = ToFields(spec, patch**2 * frames, name="decoder")(tokens, slots)
        y = y.reshape(batch, rows, columns, len(slots), patch, patch, frames)
        y = y.transpose(0, 1, 4, 2, 5, 3, 6).reshape(*x.shape[:3], len(slots), frames)
        y += Stencil(spec, name="stencil")(x[..., : len(slots), :], slots)
        return as_frames(y[:, :height, :width])


class Stencil(nn.Module):
    """A linear forecast of each field from a point and its four neighbours. It starts at zero.

    It carries the detail that a token is too narrow for.
    """

    spec: ModelSpec

    @nn.compact
    def __call__(self, x: Array, slots: Sequence[int]) -> Array:
        """(B, H, W, F, T) → the same."""
        _, height, width, _, frames = x.shape
        shape = self.spec.max_fields, len(_STENCIL) * frames, frames
        kernel = self.param("kernel", nn.initializers.zeros, shape)[np.array(slots)]
        x = jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0), (0, 0)])
        near = jnp.concatenate([x[:, i : i + height, j : j + width] for i, j in _STENCIL], -1)
        return jnp.einsum("bhwfi,fio->bhwfo", near, kernel)


def multiplications(spec: ModelSpec, frames: int, grid: tuple[int, ...], planes: int) -> float:
    """Of one window's forward pass."""
    axes = [-(-n // spec.patch) for n in grid]
    ends = planes * spec.patch**2 * frames * (2 * spec.dim + len(_STENCIL) * frames)
    return math.prod(axes) * (ends + spec.depth * block_multiplications(spec, axes))
