"""Walrus (McCabe et al., 2025) in two dimensions: strided convolutions round a transformer.

Each block attends along time, and then across the view. The last frame's tokens give all frames.
"""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jax import Array
from jaxtyping import Float, Int

from simreal_jax.config.specs import ModelSpec
from simreal_jax.data.pipeline import Seeds
from simreal_jax.errors import UserError
from simreal_jax.models.biased_attention import attend
from simreal_jax.models.channels import rows_of
from simreal_jax.models.layers import (
    Affine,
    layer_norm,
    linear,
    uniform,
    without_bias,
)
from simreal_jax.models.network import Network, Planes, Prediction, check_heads

Tokens = Float[Array, "batch time rows columns dim"]
Strides = Sequence[int]  # along y and x

_KERNELS = 8, 4  # the sides of the two convolutions
_STRIDES = (2, 2), (4, 2), (6, 2), (4, 4), (6, 4), (8, 4)  # that they may have
_LAGS = 32  # the classes of distances in time
_SMALL = 1e-6  # by which a block's last layers are scaled at the start


class Walrus(Network):
    """The strides follow the grid. In training, each window is also shifted against the patches."""

    tokens: int = 32  # along each axis, as nearly as patches of 4 to 32 points allow
    adds_last_frame: bool = False  # as the published weights need, without `model.residual`

    keys = ("dim", "depth", "heads", "mlp_dim")
    gains_from_bfloat16 = True

    @nn.compact
    def __call__(self, x: Planes, slots: Sequence[int], seeds: Seeds = None) -> Prediction:
        spec, (batch, frames, height, width, _) = self.spec, x.shape
        grid = np.array([height, width])
        misses = np.log(grid[:, None] / self.tokens / np.prod(_STRIDES, 1))
        first, second = np.array(_STRIDES)[abs(misses).argmin(1)].T
        margins = (_KERNELS[0] + (_KERNELS[1] - 1) * first) // 2
        corners = jnp.tile(margins, (batch, 1)) if seeds is None else 1 + seeds % (2 * margins - 1)
        corners = jnp.asarray(corners, int)
        y = _placed(
            x.astype(self.precision), corners, grid + -grid % (first * second) + 2 * margins
        )
        y = Encoder(spec, name="embedding")(y, slots, first.tolist(), second.tolist())
        for i in range(spec.depth):
            y = Block(spec, self.precision, i == spec.depth - 1, name=f"block_{i}")(y)
        decoder = Decoder(spec, self.precision, name="decoder")
        y = decoder(y, slots, frames, first.tolist(), second.tolist())
        cut = jax.vmap(
            lambda y, at: jax.lax.dynamic_slice(y, (*at, 0), (height, width, y.shape[2]))
        )
        y = rearrange(cut(y[:, 0], corners), "b y x (f t) -> b t y x f", t=frames)
        return y + x[:, -1:, ..., : len(slots)] if self.adds_last_frame else y

    def check(self) -> None:
        check_heads("heads", self.spec.heads, self.spec.dim)
        if self.tokens < 1 or self.spec.dim // self.spec.heads < 8 or self.spec.mlp_dim % 2:
            raise UserError(
                "Walrus needs `tokens` above 0, heads of at least 8 features, and an even "
                "config.model.mlp_dim."
            )


def _placed(x: Planes, corners: Int[Array, "batch 2"], size: np.ndarray) -> Planes:
    """Each window at its corner of a larger grid. Two more planes mark the inside and outside."""

    def one(x: Array, corner: Array) -> Array:
        rows, columns = (
            (jnp.arange(n) < at) | (jnp.arange(n) >= at + own)
            for n, at, own in zip(size, corner, x.shape[1:3], strict=True)
        )
        outside = rows.astype(x.dtype)[:, None] + columns
        marks = jnp.broadcast_to(jnp.stack([outside == 0, outside], -1), (len(x), *size, 2))
        wide = jnp.zeros((len(x), *size, x.shape[-1]), x.dtype)
        return jnp.concatenate([jax.lax.dynamic_update_slice(wide, x, (0, *corner, 0)), marks], -1)

    return jax.vmap(one)(x, corners)


def _squares(x: Tokens, side: int, strides: Strides) -> Float[Array, "batch time y x values"]:
    """The values that a convolution without padding sees at each of its places."""
    for axis, stride in (3, strides[1]), (2, strides[0]):
        count, parts = (x.shape[axis] - side) // stride + 1, -(-side // stride)
        lack = (count + parts - 1) * stride - x.shape[axis]
        x = jnp.pad(x, [(0, lack * (i == axis)) for i in range(x.ndim)])
        x = x.reshape(*x.shape[:axis], -1, stride, *x.shape[axis + 1 :])
        pieces = [
            jax.lax.slice_in_dim(x, i, i + count, axis=axis)[
                *[slice(None)] * (axis + 1), : side - i * stride
            ]
            for i in range(parts)
        ]
        x = jnp.concatenate(pieces, axis + 1)
        x = jnp.moveaxis(x, axis + 1, -2).reshape(*x.shape[: axis + 1], *x.shape[axis + 2 : -1], -1)
    return x


def _overlapped(x: Tokens, side: int, strides: Strides) -> Tokens:
    """The transpose of `_squares`: each place's values are added to its square."""
    grid = ((n - 1) * stride + side for n, stride in zip(x.shape[2:4], strides, strict=True))
    like = jax.ShapeDtypeStruct((*x.shape[:2], *grid, x.shape[-1] // side**2), x.dtype)
    return jax.linear_transpose(lambda y: _squares(y, side, strides), like)(x)[0]


class ViewNorm(nn.Module):
    """Divides each feature of each frame by its RMS over the view, and scales it."""

    @nn.compact
    def __call__(self, x: Tokens) -> Tokens:
        x, scale = x.astype(jnp.float32), self.param("scale", nn.initializers.ones, x.shape[-1:])
        return x * (scale * jax.lax.rsqrt((x * x).mean((2, 3), keepdims=True) + 2**-23))


class Encoder(nn.Module):
    """Two convolutions, from the points of each frame to its tokens."""

    spec: ModelSpec

    @nn.compact
    def __call__(self, x: Planes, slots: Sequence[int], first: Strides, second: Strides) -> Tokens:
        spec, dtype, square = self.spec, x.dtype, (_KERNELS[0] ** 2, self.spec.dim // 4)
        start = uniform((square[0] * (spec.max_fields + 2)) ** -0.5)
        fields = self.param("fields", start, (spec.max_fields, *square))
        marks = self.param("marks", start, (2, *square))
        kernel = jnp.concatenate([fields[rows_of(spec, x.shape[-1] - 2, slots)], marks])
        x = linear(_squares(x, _KERNELS[0], first), rearrange(kernel, "f k d -> (k f) d"))
        x = nn.silu(ViewNorm(name="first_norm")(x)).astype(dtype)
        x = without_bias(self, "second", _squares(x, _KERNELS[1], second), spec.dim)
        return nn.silu(ViewNorm(name="second_norm")(x))


class Decoder(nn.Module):
    """The encoder's mirror image. Its last layer starts at zero, and computes in float32."""

    spec: ModelSpec
    precision: str

    @nn.compact
    def __call__(
        self, x: Tokens, slots: Sequence[int], frames: int, first: Strides, second: Strides
    ) -> Float[Array, "batch 1 y x fields*time"]:
        narrow, fields = self.spec.dim // 4, self.spec.max_fields
        x = without_bias(self, "first", x.astype(self.precision), _KERNELS[1] ** 2 * narrow)
        x = nn.silu(ViewNorm(name="first_norm")(_overlapped(x.astype("f4"), _KERNELS[1], second)))
        shape = fields, frames, _KERNELS[0] ** 2, narrow
        kernel = self.param("fields", nn.initializers.zeros, shape)[np.array(slots)]
        bias = self.param("bias", nn.initializers.zeros, (fields, frames))[np.array(slots)]
        y = linear(x, rearrange(kernel, "f t k d -> d (k f t)"))
        return _overlapped(y, _KERNELS[0], first) + bias.ravel()


class Block(nn.Module):
    """Attention to earlier frames. Then attention across the view, beside a gated MLP."""

    spec: ModelSpec
    precision: str
    is_last: bool  # then only the last frame is needed

    @nn.compact
    def __call__(self, x: Tokens) -> Tokens:
        (_, frames, *grid, dim), wide, heads = x.shape, self.spec.mlp_dim, self.spec.heads
        y, kept = ViewNorm(name="time_norm")(x).astype(self.precision), slice(-self.is_last, None)
        y = linear(y, *Affine(dim, 3 * dim, name="time_in")())
        q, k, v = rearrange(y, "b t y x (h n d) -> n b y x h t d", h=heads, n=3)
        q, k = layer_norm(q[..., kept, :], "time_q_norm"), layer_norm(k, "time_k_norm")
        y = rearrange(_attend(q, k, v, self._lags(frames)[:, kept]), "b y x h t d -> b t y x (h d)")
        x = x[:, kept] + linear(y, *_small(dim, dim, "time_out"))

        y = ViewNorm(name="view_norm")(x).astype(self.precision)
        values, gates = jnp.split(linear(y, *Affine(dim, wide, name="mlp_in")()), 2, -1)
        x += linear(values * nn.silu(gates), *_small(wide // 2, dim, "mlp_out"))
        y = linear(y, *Affine(dim, 3 * dim, name="view_in")())
        q, k, v = rearrange(y, "b t y x (n h d) -> n b t h (y x) d", h=heads, n=3)
        q, k = (_turned(layer_norm(z, f"view_{n}_norm"), grid) for n, z in (("q", q), ("k", k)))
        y = rearrange(_attend(q, k, v), "b t h (y x) d -> b t y x (h d)", y=grid[0])
        return x + without_bias(self, "view_out", y, dim, _SMALL)

    def _lags(self, frames: int) -> Float[Array, "heads time time"]:
        """A score for each lag. Long lags share theirs, and later frames are hidden."""
        table = self.param("lags", nn.initializers.normal(1), (_LAGS, self.spec.heads))
        lags, half = np.arange(frames)[:, None] - np.arange(frames), _LAGS // 2
        classes = np.where(lags < half, lags, half * (1 + np.log2(lags.clip(1) / half)))
        return jnp.where(lags < 0, -1e30, table.T[:, classes.astype(int).clip(0, _LAGS - 1)])


def _small(inputs: int, outputs: int, name: str) -> tuple[Array, Array]:
    return Affine(inputs, outputs, *2 * [uniform(_SMALL * inputs**-0.5)], name=name)()


def _turned(x: Float[Array, "... token dim"], grid: Sequence[int]) -> Array:
    """Rotary positions: pairs of features turn with y, or with x, each at its own rate."""
    dim, places = x.shape[-1], np.meshgrid(*(np.linspace(-1, 1, n) for n in grid), indexing="ij")
    rates = np.pi * np.linspace(1, 128, dim // 8).repeat(2)
    angles = np.hstack([np.outer(place, rates) for place in places])
    angles = np.pad(angles, [(0, 0), (0, dim - angles.shape[1])])
    partners = np.kron(np.eye(dim), [[0, 1], [-1, 0]])[:dim, :dim].astype("f4")
    return x * np.cos(angles).astype("f4") + linear(x, partners) * np.sin(angles).astype("f4")


def _attend(q: Array, k: Array, v: Array, bias: Array | None = None) -> Array:
    return attend(q * q.shape[-1] ** -0.5, k, v, bias)
