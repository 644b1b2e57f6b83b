"""From fields on a grid to one token per patch: convolutions, patches, field fusion, position."""

import itertools
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from simreal_jax.config.specs import ModelSpec
from simreal_jax.errors import UserError
from simreal_jax.models.layers import Affine, fold, linear, uniform

_STEM_CHANNELS = 8


def convolution_widths(spec: ModelSpec) -> list[int]:
    """The channels after the stem and after each convolution."""
    widths = [_STEM_CHANNELS]
    while widths[-1] < spec.conv_filters:
        widths.append(min(2 * widths[-1], spec.conv_filters))
    return [*widths, widths[-1]]


class Convolutions(nn.Module):
    """The stack that each frame of each field goes through alone."""

    spec: ModelSpec

    @nn.compact
    def __call__(self, x: Array) -> Array:
        """(N, D, H, W, C) → (N, D, H, W, conv_filters)."""
        spec, grid = self.spec, x.shape[1:4]
        stem = self.param(
            "stem", uniform(spec.max_components**-0.5), (spec.max_components, _STEM_CHANNELS)
        )
        # Along an axis of length 1, only a kernel's middle slice meets anything but padding.
        taps = tuple(slice(None) if n > 1 else slice(1, 2) for n in grid)
        for i, (wide, wider) in enumerate(itertools.pairwise(convolution_widths(spec))):
            shape = (3, 3, 3, wide, wider)
            kernel = self.param(f"kernel_{i}", uniform((27 * wide) ** -0.5), shape)[taps]
            if i == 0:
                kernel = jnp.einsum("cs,dhwso->dhwco", stem[: x.shape[-1]], kernel)
            x = nn.leaky_relu(_convolve(x, kernel.astype(x.dtype)), 0.2)
        return x


def _convolve(x: Array, kernel: Array) -> Array:
    """Zero-padded correlation of (N, D, H, W, I) with (d, h, w, I, O).

    With so few channels, a CPU differentiates one matmul over shifted copies faster than a conv.
    """
    taps, (_, depth, height, width, _) = kernel.shape[:3], x.shape
    x = jnp.pad(x, [(0, 0), *((n // 2, n // 2) for n in taps), (0, 0)])
    shifted = [x[:, d : d + depth, h : h + height, w : w + width] for d, h, w in np.ndindex(taps)]
    outputs = kernel.shape[-1]
    return linear(jnp.concatenate(shifted, -1), kernel.reshape(-1, outputs), jnp.zeros(outputs))


class Embedding(nn.Module):
    """Turns each patch of all fields into one token."""

    spec: ModelSpec

    @nn.compact
    def __call__(self, x: Array, patch: tuple[int, ...]) -> Array:
        """(B, T, F, C, D, H, W), which `patch` divides → (B, T, patches, dim)."""
        spec, (batch, frames, fields, components, *grid) = self.spec, x.shape
        x = jnp.moveaxis(x.reshape(-1, components, *grid), 1, -1)
        x = Convolutions(spec, name="convolutions")(x)
        split = [n for size, p in zip(grid, patch, strict=True) for n in (size // p, p)]
        x = x.reshape(-1, *split, spec.conv_filters).transpose(0, 1, 3, 5, 2, 4, 6, 7)
        cells = math.prod(patch)
        x = x.reshape(batch * frames, fields, -1, cells * spec.conv_filters)

        # The original pads a patch's features with zeros to a full cube, so the later rows of its
        # projection are idle. It orders them (channel, cell); reorder the rows, not the data.
        kernel, bias = Affine(spec.conv_filters * spec.patch**3, spec.dim, name="projection")()
        rows = kernel[: x.shape[-1]].reshape(spec.conv_filters, cells, spec.dim)
        projection = rows.swapaxes(0, 1).reshape(-1, spec.dim), bias
        tokens = FieldFusion(spec.dim, spec.field_heads, name="fusion")(x, projection)
        return tokens.reshape(batch, frames, -1, spec.dim)


class FieldFusion(nn.Module):
    """One learned query attends over the fields at each patch."""

    dim: int
    heads: int

    @nn.compact
    def __call__(self, x: Array, projection: tuple[Array, Array]) -> Array:
        """Patch features (N, F, patches, K) and their projection to dim → (N, patches, dim)."""
        dim, heads, zeros = self.dim, self.heads, nn.initializers.zeros
        packed = uniform(math.sqrt(6 / (4 * dim)))  # Xavier, on q, k and v as one (3·dim, dim)
        q, k, v = (Affine(dim, dim, packed, zeros, name=name)() for name in "qkv")
        output = Affine(dim, dim, bias_init=zeros, name="out")()
        query = linear(self.param("query", nn.initializers.normal(1.0), (dim,)), *q)

        # The query is constant, so each head's logit is a linear function of the features. Biases
        # add the same to every field's logit, and the softmax ignores them.
        to_logits = (k[0] * query).reshape(dim, heads, -1).sum(-1) / math.sqrt(dim // heads)
        logits = linear(x, projection[0] @ to_logits, jnp.zeros(heads))
        weights = nn.softmax(logits.astype(jnp.float32), axis=1).astype(x.dtype)
        values = linear(x, *fold(projection, v))
        # Rank 4 on purpose: at higher ranks this product crashes jax 0.10.2's CPU compiler.
        fused = (jnp.repeat(weights, dim // heads, axis=-1) * values).sum(1)
        return linear(fused, *output)


def position_term(table: Array, frames: int, patches: int, method: str) -> Array:
    """Resamples the table (max_frames, max_patches, dim) to (frames, patches, dim)."""
    if method == "bilinear":
        return jax.image.resize(table, (frames, patches, table.shape[2]), "linear", antialias=True)
    if frames > len(table):
        raise UserError(
            f"This model's position table covers {len(table)} frame(s), and the input has "
            f"{frames}. Pass at most {len(table)}."
        )
    last = table.shape[1] - 1
    centres = np.clip((np.arange(patches) + 0.5) * (last + 1) / patches - 0.5, 0, last)
    left = centres.astype(np.int32)
    share = (centres - left).astype(np.float32)[:, None]
    table = table[:frames]
    return table[:, left] * (1 - share) + table[:, np.minimum(left + 1, last)] * share
