"""MORPH from its input to its output. Unlike the original, it decodes every frame."""

import itertools
import math
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange

from simreal_jax.data.pipeline import Seeds
from simreal_jax.errors import UserError, unknown
from simreal_jax.models.dropout import Dropout
from simreal_jax.models.layers import (
    Affine,
    Norm,
    fold_norm,
    linear,
    normalise,
    stored,
    with_stored_gradient,
)
from simreal_jax.models.network import Network, Planes, Prediction, check_heads
from simreal_jax.models.networks.morph.blocks import Block, block_multiplications
from simreal_jax.models.networks.morph.embedding import (
    Embedding,
    Volumes,
    convolution_widths,
    position_term,
)


class Morph(Network):
    """Each patch of each frame is a token. It reads every `model.*` key."""

    frames_are_tokens = True
    has_fused_kernels = True
    gains_from_bfloat16 = True

    @nn.compact
    def __call__(
        self, x: Planes | Volumes, slots: Sequence[int] | None = None, seeds: Seeds = None
    ) -> Prediction | Volumes:
        """Predicts one field for each decoder slot, in float32 and in the layout of `x`.

        By default, each input field gets the next slot. Unused axes of `Volumes` have length 1.
        """
        x = jnp.asarray(x, self.precision)
        if x.ndim not in (5, 7):
            raise UserError(f"Expected (B, T, H, W, F) or (B, T, F, C, D, H, W), got {x.shape}.")
        planar = x.ndim == 5
        if planar:
            x = jnp.moveaxis(x, -1, 2)[:, :, :, None, None]
        # Accelerators round the inputs of float32 matmuls unless told not to.
        with jax.default_matmul_precision("highest"):
            y = self._volumes(x, range(x.shape[2]) if slots is None else slots, seeds)
        return jnp.moveaxis(y[:, :, :, 0, 0], 2, -1) if planar else y

    @nn.nowrap
    def _volumes(self, x: Volumes, slots: Sequence[int], seeds: Seeds) -> Volumes:
        spec, (batch, frames, _, components, *grid) = self.spec, x.shape
        if components > spec.max_components or max(slots) >= spec.max_fields:
            raise UserError(
                f"This model takes at most {spec.max_fields} fields of {spec.max_components} "
                f"component(s), and was given {max(slots) + 1} of {components}."
            )
        patch = tuple(spec.patch if n > 1 else 1 for n in grid)
        padding = [(0, -n % p) for n, p in zip(grid, patch, strict=True)]
        x = jnp.pad(x, [(0, 0)] * 4 + padding)
        patches = [n // p for n, p in zip(x.shape[4:], patch, strict=True)]

        tokens = Embedding(spec, name="embedding")(x, patch)
        table_shape = (spec.max_frames, spec.max_patches, spec.dim)
        table = self.param("position", nn.initializers.normal(1.0), table_shape)
        position = position_term(table, frames, math.prod(patches), spec.position)
        position = Dropout(spec.dropout)(jnp.broadcast_to(position, tokens.shape), seeds)
        tokens = Dropout(spec.dropout)(tokens + position, seeds)

        tokens = tokens.reshape(batch, frames, *patches, spec.dim)
        for i in range(spec.depth):
            tokens = Block(spec, x.dtype, fused=self.fused, name=f"block_{i}")(tokens, seeds)

        width = components * math.prod(patch)
        columns = (np.asarray(slots)[:, None] * width + np.arange(width)).ravel()
        outputs = spec.max_fields * spec.max_components * spec.patch**3
        kernel, bias = Affine(spec.dim, outputs, name="decoder")()
        # The decoder is a small share of the work, and bfloat16 would quantise the forecast.
        norm = Norm(spec.dim, name="decoder_norm")()
        tokens = stored(normalise(with_stored_gradient(tokens)))
        y = linear(tokens, *fold_norm(norm, (kernel[:, columns], bias[columns])))
        sizes = dict(zip("cdhw", (components, *patch), strict=True))
        y = rearrange(y, "b t D H W (f c d h w) -> b t f c (D d) (H h) (W w)", **sizes)
        return y[..., : grid[0], : grid[1], : grid[2]]

    def check(self) -> None:
        check_heads("heads", self.spec.heads, self.spec.dim)
        check_heads("field_heads", self.spec.field_heads, self.spec.dim)
        if self.spec.position not in (ways := ("linear", "bilinear")):
            raise unknown("config.model.position", self.spec.position, ways)
        if (filters := self.spec.conv_filters) % 8:
            raise UserError(f"config.model.conv_filters is {filters}. Choose a multiple of 8.")

    def multiplications(self, frames: int, grid: tuple[int, ...], planes: int) -> float:
        """Counts our layers, some of which are folded and so cost less than the original's."""
        spec = self.spec
        dim, cells = spec.dim, spec.patch ** len(grid)
        axes = [frames, *(-(-n // spec.patch) for n in grid)]
        widths = [1, *convolution_widths(spec)[1:]]
        convolutions = cells * 3 ** len(grid) * sum(a * b for a, b in itertools.pairwise(widths))
        fusion = cells * spec.conv_filters * (dim + spec.field_heads)
        ends = planes * (convolutions + fusion + cells * dim) + dim**2
        return math.prod(axes) * (ends + spec.depth * block_multiplications(spec, axes))
