"""MORPH for the tuned recipe. The blocks are the same, but a token holds all frames of a patch."""

import math
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from simreal_jax.config.specs import ModelSpec
from simreal_jax.data.pipeline import Seeds
from simreal_jax.models.channels import (
    Channels,
    FromFields,
    ToFields,
    as_channels,
    as_frames,
    as_patches,
    from_patches,
    padded,
)
from simreal_jax.models.layers import Norm, normalise
from simreal_jax.models.network import Network, Planes, Prediction, check_heads
from simreal_jax.models.networks.morph.blocks import Block, block_multiplications

_TABLE = 16, 16  # learned positions over the field of view, which are resampled to any grid
_STENCIL = (1, 1), (0, 1), (2, 1), (1, 0), (1, 2)


class Stacked(Network):
    """Attention runs along y and x alone, so it costs about 1/T of the paper's model."""

    keys = ("dim", "depth", "heads", "mlp_dim", "patch", "dropout")
    has_fused_kernels = True
    gains_from_bfloat16 = True

    @nn.compact
    def __call__(self, x: Planes, slots: Sequence[int], seeds: Seeds = None) -> Prediction:
        spec, (_, frames, height, width, _) = self.spec, x.shape
        x = padded(as_channels(x), spec.patch)
        patches = as_patches(x.astype(self.precision), spec.patch)
        table = self.param("position", nn.initializers.normal(0.1), (*_TABLE, spec.dim))
        tokens = FromFields(spec, spec.dim, name="embedding")(patches, slots)
        tokens = tokens + jax.image.resize(table, tokens.shape[1:], "linear")
        tokens = tokens[:, None, None]
        for i in range(spec.depth):
            block = Block(
                spec, self.precision, over_time=False, fused=self.fused, name=f"block_{i}"
            )
            tokens = block(tokens, seeds)
        scale, bias = Norm(spec.dim, name="decoder_norm")()
        tokens = normalise(tokens[:, 0, 0]) * scale + bias

        y = ToFields(spec, spec.patch**2 * frames, name="decoder")(tokens, slots)
        y = from_patches(y, spec.patch)
        y += Stencil(spec, name="stencil")(x[..., : len(slots), :], slots)
        return as_frames(y[:, :height, :width])

    def check(self) -> None:
        check_heads("heads", self.spec.heads, self.spec.dim)

    def multiplications(self, frames: int, grid: tuple[int, ...], planes: int) -> float:
        axes = [-(-n // self.spec.patch) for n in grid]
        ends = planes * self.spec.patch**2 * frames * (2 * self.spec.dim + len(_STENCIL) * frames)
        return math.prod(axes) * (ends + self.spec.depth * block_multiplications(self.spec, axes))


class Stencil(nn.Module):
    """A linear forecast of each field from a point and its four neighbours. It starts at zero.

    It carries the small scales, for which a token has too few features.
    """

    spec: ModelSpec

    @nn.compact
    def __call__(self, x: Channels, slots: Sequence[int]) -> Channels:
        _, height, width, _, frames = x.shape
        shape = self.spec.max_fields, len(_STENCIL) * frames, frames
        kernel = self.param("kernel", nn.initializers.zeros, shape)[np.array(slots)]
        x = jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0), (0, 0)])
        near = jnp.concatenate([x[:, i : i + height, j : j + width] for i, j in _STENCIL], -1)
        return jnp.einsum("bhwfi,fio->bhwfo", near, kernel)
