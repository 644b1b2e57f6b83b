"""Poseidon's network scOT (Herde et al., NeurIPS 2024): a U-Net of SwinV2 blocks.

It makes one frame in each pass, and its norms tell it the lead time.
"""

import itertools
import math
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jax import Array
from jaxtyping import Float

from simreal_jax.config.specs import ModelSpec
from simreal_jax.data.pipeline import Seeds
from simreal_jax.errors import UserError
from simreal_jax.models.biased_attention import attend
from simreal_jax.models.channels import FromFields, as_channels, as_patches, padded
from simreal_jax.models.derivatives import with_backward
from simreal_jax.models.layers import (
    Affine,
    gelu,
    linear,
    normalise,
    product,
    row_sums,
    uniform,
    without_bias,
)
from simreal_jax.models.network import Network, Planes, Prediction, check_heads

Tokens = Float[Array, "batch lead rows columns dim"]

_MOST_LEVELS, _NARROWEST = 4, 24
_SKIP_BLOCKS = 2
_FEWEST_PLANES = 4  # before the last convolution; the published weights have as many
_POSITION_WIDTH = 512


class Poseidon(Network):
    """`model.dim`, `heads` and `mlp_dim` are those of the coarsest level. Each finer has half."""

    levels: int = 0  # 0 takes up to four, as long as the finest has 24 features
    window: int = 16  # the side of the squares of tokens that attend to each other

    keys = ("dim", "depth", "heads", "mlp_dim", "patch")

    @nn.compact
    def __call__(self, x: Planes, slots: Sequence[int], seeds: Seeds = None) -> Prediction:
        spec, (_, frames, height, width, _) = self.spec, x.shape
        levels, numbers, skips = self._levels(), itertools.count(), []

        def blocks(x: Tokens, level: ModelSpec, order: Sequence[int]) -> Tokens:
            for i in order:
                name = f"block_{next(numbers)}"
                x = Block(level, self.window, i % 2 == 1, self.precision, name=name)(x)
            return x

        x = as_patches(padded(as_channels(x.astype(self.precision)), spec.patch), spec.patch)
        x = FromFields(spec, levels[0].dim, name="embedding")(x, slots)
        x = LeadNorm(frames, name="embedding_norm")(jnp.stack([x] * frames, 1))
        for i, level in enumerate(levels[:-1]):
            skips.append(blocks(x, level, range(spec.depth)))
            x = Merge(self.precision, name=f"merge_{i}")(x + skips[-1])
        x = blocks(blocks(x, spec, range(spec.depth)), spec, range(spec.depth)[::-1])
        for i, skip in [*enumerate(skips)][::-1]:
            for j in range(_SKIP_BLOCKS):
                skip = ConvNeXt(self.precision, name=f"skip_{i}_{j}")(skip)
            x = skip + Split(self.precision, name=f"split_{i}")(x, skip.shape[2:4])
            x = blocks(x, levels[i], range(spec.depth)[::-1])
        return Recovery(spec, name="decoder")(x, slots, (height, width))

    def check(self) -> None:
        if not (0 <= self.levels <= self.spec.dim.bit_length() and self.window > 0):
            raise UserError("Poseidon needs a `window` above 0, and fewer `levels`.")
        if self.spec.dim % (factor := 2 ** (len(self._levels()) - 1)):
            raise UserError(f"For the levels of Poseidon, {factor} must divide config.model.dim.")
        for level in self._levels():
            check_heads("heads", level.heads, level.dim)

    def _levels(self) -> list[ModelSpec]:
        """From the finest to the coarsest."""
        spec = self.spec
        count = self.levels or np.clip((spec.dim // _NARROWEST).bit_length(), 1, _MOST_LEVELS)
        return [
            ModelSpec(spec.dim >> k, heads=max(1, spec.heads >> k), mlp_dim=spec.mlp_dim >> k or 1)
            for k in range(count)[::-1]
        ]


class LeadNorm(nn.Module):
    """A layer norm whose scale and bias are linear in the lead time. The last frame's is 1."""

    leads: int

    @nn.compact
    def __call__(self, x: Tokens) -> Tokens:
        shape, lead = (2, x.shape[-1]), np.arange(1, self.leads + 1, dtype="f4") / self.leads
        scale = self.param("scale", lambda _: jnp.zeros(shape).at[0].set(1))
        bias = self.param("bias", nn.initializers.zeros, shape)
        scale, bias = (each[0] + lead[:, None, None, None] * each[1] for each in (scale, bias))
        return normalise(x.astype(jnp.float32)) * scale + bias


class Block(nn.Module):
    """Attention inside windows and then an MLP. Each is normalised, and added to its input."""

    spec: ModelSpec
    window: int
    is_shifted: bool
    precision: str

    @nn.compact
    def __call__(self, x: Tokens) -> Tokens:
        grid, leads = x.shape[2:4], x.shape[1]
        sides = {axis: min(n, self.window) for axis, n in zip("ij", grid, strict=True)}
        shifts = np.array([self.window // 2 * (self.is_shifted and n > self.window) for n in grid])
        y = _padded(x.astype(self.precision), [*sides.values()])
        # The tokens that a shift carries round the edge must not see their new neighbours.
        rows, columns = (np.arange(n) >= n - s for n, s in zip(y.shape[2:4], shifts, strict=True))
        parts = rearrange(2 * rows[:, None] + columns, "(y i) (x j) -> y x 1 (i j) 1", **sides)
        y = rearrange(jnp.roll(y, -shifts, (2, 3)), "b t (y i) (x j) d -> b t y x (i j) d", **sides)
        attention = WindowAttention(self.spec.heads, (*sides.values(),), name="attention")
        y = attention(y, np.float32(-200) * (parts != parts.mT) if shifts.any() else None)
        y = jnp.roll(rearrange(y, "b t y x (i j) d -> b t (y i) (x j) d", **sides), shifts, (2, 3))
        x += LeadNorm(leads, name="attention_norm")(y[:, :, : grid[0], : grid[1]])
        return x + LeadNorm(leads, name="mlp_norm")(_mlp(x, self.spec.mlp_dim, self.precision))


class WindowAttention(nn.Module):
    """Scores are scaled cosines, plus what a small network makes of the tokens' offset."""

    heads: int
    sides: tuple[int, ...]

    @nn.compact
    def __call__(self, x: Float[Array, "*windows token dim"], mask: np.ndarray | None) -> Array:
        dim = x.shape[-1]
        q, k, v = (
            rearrange(each, "... n (h d) -> ... h n d", h=self.heads)
            for each in (
                linear(x, *Affine(dim, dim, name="q")()),
                without_bias(self, "k", x, dim),
                linear(x, *Affine(dim, dim, name="v")()),
            )
        )
        start = nn.initializers.constant(math.log(10))
        sharpness = self.param("sharpness", start, (self.heads, 1, 1))
        q, k = _unit(q) * jnp.exp(sharpness.clip(max=math.log(100))), _unit(k)
        y = attend(q, k, v, self._positions() if mask is None else self._positions() + mask)
        return linear(rearrange(y, "... h n d -> ... n (h d)"), *Affine(dim, dim, name="out")())

    def _positions(self) -> Float[Array, "heads token token"]:
        offsets = [8 * np.arange(1 - n, n) / max(1, n - 1) for n in self.sides]
        places = np.stack(np.meshgrid(*offsets, indexing="ij"), -1)
        ones = np.ones(places.shape[:2])  # the last row of `first` is its bias
        places = np.dstack([np.sign(places) * np.log2(1 + abs(places)) / 3, ones])
        first = self.param("offsets_in", uniform(0.5**0.5), (3, _POSITION_WIDTH))
        last = self.param("offsets_out", uniform(0.02), (_POSITION_WIDTH, self.heads))
        table = 16 * nn.sigmoid(linear(nn.relu(linear(places.astype("f4"), first)), last))
        rows, columns = (_diagonals(n, n - 1, 2 * n - 1) for n in self.sides)
        pairs = jnp.einsum("abh,aki,blj->hijkl", table, rows, columns)
        return rearrange(pairs, "h i j k l -> h (i j) (k l)")


class ConvNeXt(nn.Module):
    """A 7×7 filter for each feature, a norm and an MLP, added to the input."""

    precision: str

    @nn.compact
    def __call__(self, x: Tokens) -> Tokens:
        _, leads, rows, columns, dim = x.shape
        kernel = self.param("filters", uniform(1 / 7), (7, 7, dim))
        # A banded matrix for each feature. XLA's grouped convolution is far slower on a CPU.
        bands = jnp.einsum("ijd,jzx->dixz", kernel, _diagonals(columns, 3, 7))
        y = rearrange(x, "b t y x d -> d (b t) y x").astype(self.precision)
        y = jnp.pad(y, [(0, 0), (0, 0), (3, 3), (0, 0)])
        y = jnp.concatenate([y[:, :, i : i + rows] for i in range(7)], -1)
        y = product(y.reshape(dim, -1, 7 * columns), bands.reshape(dim, -1, columns))
        y = rearrange(y, "d (b t y) x -> b t y x d", t=leads, y=rows)
        y = LeadNorm(leads, name="filter_norm")(y + self.param("bias", uniform(1 / 7), (dim,)))
        gain = self.param("gain", nn.initializers.constant(1e-6), (dim,))
        return x + gain * _mlp(y, 4 * dim, self.precision)


class Merge(nn.Module):
    """Makes one token of 2×2, with twice the features."""

    precision: str

    @nn.compact
    def __call__(self, x: Tokens) -> Tokens:
        y = _padded(x.astype(self.precision), (2, 2))
        y = rearrange(y, "b t (y i) (x j) d -> b t y x (j i d)", i=2, j=2)
        y = without_bias(self, "narrow", y, 2 * x.shape[-1])
        return LeadNorm(x.shape[1], name="merge_norm")(y)


class Split(nn.Module):
    """Makes 2×2 tokens of one, with half the features."""

    precision: str

    @nn.compact
    def __call__(self, x: Tokens, grid: Sequence[int]) -> Tokens:
        y = without_bias(self, "widen", x.astype(self.precision), 2 * x.shape[-1])
        y = rearrange(y, "b t y x (i j d) -> b t (y i) (x j) d", i=2, j=2)
        y = LeadNorm(x.shape[1], name="split_norm")(y[:, :, : grid[0], : grid[1]])
        return without_bias(self, "mix", y.astype(self.precision), y.shape[-1])


class Recovery(nn.Module):
    """From tokens to points, and then a 5×5 convolution that starts at zero."""

    spec: ModelSpec

    @nn.compact
    def __call__(self, x: Tokens, slots: Sequence[int], grid: Sequence[int]) -> Prediction:
        dim, side, fields = x.shape[-1], self.spec.patch, self.spec.max_fields
        planes, (height, width) = max(_FEWEST_PLANES, fields), grid
        spread = self.param("spread", uniform(dim**-0.5), (dim, side, side, planes))
        y = linear(x, spread.reshape(dim, -1))
        y = rearrange(y, "b t y x (i j f) -> b t f (y i) (x j)", i=side, j=side)
        y = y[..., :height, :width] + self.param("bias", nn.initializers.zeros, (planes, 1, 1))
        kernel = self.param("mix", nn.initializers.zeros, (5, 5, planes, fields))[..., [*slots]]
        y = jnp.pad(jnp.moveaxis(y, 2, -1), [(0, 0), (0, 0), (2, 2), (2, 2), (0, 0)])
        y = jnp.concatenate([y[:, :, i : i + height] for i in range(5)], -1)
        y = jnp.split(linear(y, rearrange(kernel, "i j f g -> (i f) (j g)")), 5, -1)
        return sum((y[j][:, :, :, j : j + width] for j in range(5)), jnp.float32(0))


def _mlp(x: Tokens, wide: int, precision: str) -> Tokens:
    y = gelu(linear(x.astype(precision), *Affine(x.shape[-1], wide, name="mlp_in")()))
    return linear(y, *Affine(wide, x.shape[-1], name="mlp_out")())


def _unit(x: Array) -> Array:
    """Scales the last axis to length 1, in float32."""

    def forward(x: Array) -> tuple[Array, tuple[Array, Array]]:
        gain = jax.lax.rsqrt(row_sums(x * x).clip(1e-24))
        return x * gain, (x * gain, gain)

    def backward(saved: tuple[Array, Array], g: Array) -> list[Array]:
        y, gain = saved
        return [gain * (g - y * row_sums(g * y))]

    return with_backward(forward, backward)(x.astype(jnp.float32))


def _padded(x: Tokens, multiples: Sequence[int]) -> Tokens:
    edges = [(0, -n % multiple) for n, multiple in zip(x.shape[2:4], multiples, strict=True)]
    return jnp.pad(x, [(0, 0), (0, 0), *edges, (0, 0)])


def _diagonals(size: int, middle: int, count: int) -> Float[np.ndarray, "count size size"]:
    """Matrix k is 1 where the column's number less the row's is k − `middle`."""
    return np.stack([np.eye(size, k=k - middle, dtype=np.float32) for k in range(count)])
