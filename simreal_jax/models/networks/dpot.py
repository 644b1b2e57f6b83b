"""DPOT (Hao et al., ICML 2024): patches, a weighted sum over time, then Fourier attention.

This is the network alone. Its paper's pre-training on noisy frames of many data sets is not here.
"""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jax import Array
from jaxtyping import Complex, Float

from simreal_jax.config.specs import ModelSpec
from simreal_jax.data.pipeline import Seeds
from simreal_jax.errors import UserError
from simreal_jax.models.channels import FromFields, ToFields, as_channels, as_frames, padded
from simreal_jax.models.layers import Affine, add_bias, gelu, linear
from simreal_jax.models.network import Network, Planes, Prediction, check_heads

Tokens = Float[Array, "batch rows columns dim"]
Spectrum = Complex[Array, "batch rows columns heads features"]

_GROUPS = 8  # of features, in each norm


class DPOT(Network):
    """Each patch is one token, and the tokens exchange information in Fourier space."""

    modes: int = 32  # the wavenumbers that are mixed, along each axis of the tokens
    head_width: int = 32  # the features of each point in the last layers
    positions: int = 16  # along each side of the learned table, which is resampled to any grid
    embedding_width: int = 0  # of the first layer; 0 follows the authors' rule

    keys = ("dim", "depth", "heads", "mlp_dim", "patch")
    has_attention_layers = False

    @nn.compact
    def __call__(self, x: Planes, slots: Sequence[int], seeds: Seeds = None) -> Prediction:
        spec, side, (_, frames, height, width, _) = self.spec, self.spec.patch, x.shape
        x = padded(as_channels(x.astype(self.precision)), side)
        x = Embedding(spec, self._narrow(), name="embedding")(x, slots)
        shape = self.positions, self.positions, spec.dim
        table = self.param("position", nn.initializers.normal(0.02), shape)
        x += jax.image.resize(table, (*x.shape[1:3], spec.dim), "linear")[:, :, None]
        x = SumOverTime(self.precision, name="time")(x)
        for i in range(spec.depth):
            x = Block(spec, self.modes, self.precision, name=f"block_{i}")(x)

        wide = self.head_width
        kernel = self.param("spread", nn.initializers.lecun_normal(), (spec.dim, side**2 * wide))
        x = linear(x.astype(self.precision), kernel)
        x = rearrange(x, "b y x (i j c) -> b (y i) (x j) c", i=side, j=side)[:, :height, :width]
        x = gelu(add_bias(x, self.param("spread_bias", nn.initializers.zeros, (wide,))))
        x = gelu(linear(x, *Affine(wide, wide, name="head")()))
        return as_frames(ToFields(spec, frames, name="decoder")(x, slots))

    def check(self) -> None:
        check_heads("heads", self.spec.heads, self.spec.dim)
        if (
            self.spec.dim % _GROUPS
            or min(self.modes, self.head_width, self.positions, self._narrow()) < 1
        ):
            raise UserError(
                f"DPOT needs options above 0, and {_GROUPS} must divide config.model.dim."
            )

    def multiplications(self, frames: int, grid: tuple[int, ...], planes: int) -> float:
        spec, dim, cells, wide = self.spec, self.spec.dim, self.spec.patch**2, self.head_width
        rows, columns = (-(-n // spec.patch) for n in grid)
        down, along = min(rows, self.modes), min(columns // 2 + 1, self.modes)
        transforms = 8 * rows * along * (columns + down) * dim
        block = transforms + 8 * down * along * dim**2 / spec.heads
        block += rows * columns * 2 * dim * spec.mlp_dim
        embedding = frames * (self._narrow() * (cells * planes + dim) + dim**2)
        head = cells * wide * (dim + wide + frames * planes)
        return rows * columns * (embedding + head) + spec.depth * block

    def _narrow(self) -> int:
        return self.embedding_width or self.spec.max_fields * self.spec.patch + 3


class Embedding(nn.Module):
    """Two layers on each patch of each frame. The points' y, x and t are extra inputs."""

    spec: ModelSpec
    narrow: int

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch y x planes time"], slots: Sequence[int]
    ) -> Float[Array, "batch rows columns time dim"]:
        spec, narrow, (_, height, width, _, frames) = self.spec, self.narrow, x.shape
        axes = (np.linspace(0, 1, n, dtype=np.float32) for n in (height, width, frames))
        place = jnp.stack(jnp.meshgrid(*axes, indexing="ij"), 2)[None].astype(x.dtype)
        pattern = "b (y i) (x j) f t -> b y x t f (i j)"
        x, place = (rearrange(a, pattern, i=spec.patch, j=spec.patch) for a in (x, place))
        kernel = self.param("place", nn.initializers.lecun_normal(), (3 * spec.patch**2, narrow))
        x = FromFields(spec, narrow, name="fields")(x, slots)
        x = gelu(x + linear(rearrange(place, "... f k -> ... (f k)"), kernel))
        return linear(x, *Affine(narrow, spec.dim, name="widen")())


class SumOverTime(nn.Module):
    """The sum over frames of W_t (z_t cos(rate · t)), with t from 0 to 1 and a rate per feature."""

    precision: str

    @nn.compact
    def __call__(self, z: Float[Array, "batch rows columns time dim"]) -> Tokens:
        frames, dim = z.shape[-2:]
        start = nn.initializers.normal(1 / (frames * dim**0.5))
        kernel = self.param("weights", start, (frames * dim, dim))
        rates = self.param("rates", lambda _: 2 ** jnp.linspace(-10, 10, dim))
        z = (z * jnp.cos(jnp.linspace(0, 1, frames)[:, None] * rates)).astype(self.precision)
        return linear(rearrange(z, "... t d -> ... (t d)"), kernel).astype(jnp.float32)


class Block(nn.Module):
    """Fourier attention and then an MLP, with one residual connection round both."""

    spec: ModelSpec
    modes: int
    precision: str

    @nn.compact
    def __call__(self, x: Tokens) -> Tokens:
        dim, wide = self.spec.dim, self.spec.mlp_dim
        y = nn.GroupNorm(_GROUPS, epsilon=1e-5, use_fast_variance=False, name="fourier_norm")(x)
        y += self._fourier_attention(y)
        y = nn.GroupNorm(_GROUPS, epsilon=1e-5, use_fast_variance=False, name="mlp_norm")(y)
        y = gelu(linear(y.astype(self.precision), *Affine(dim, wide, name="mlp_in")()))
        return x + linear(y, *Affine(wide, dim, name="mlp_out")())

    def _fourier_attention(self, x: Tokens) -> Tokens:
        """One complex MLP for each head, shared by all wavenumbers.

        The transforms are matmuls, because XLA cannot split an FFT between devices.
        """
        columns = x.shape[2]
        down, along = (np.fft.fft(np.eye(n), norm="ortho")[:, : self.modes] for n in x.shape[1:3])
        down, along = down.astype("c8"), along[:, : columns // 2 + 1].astype("c8")
        z = jnp.einsum("bylc,yk->bklc", jnp.einsum("byxc,xl->bylc", x, along), down)
        z = self._complex_layer(rearrange(z, "... (h f) -> ... h f", h=self.spec.heads), "first")
        z = self._complex_layer(jax.lax.complex(gelu(z.real), gelu(z.imag)), "second")
        z = jnp.einsum("bklc,yk->bylc", rearrange(z, "... h f -> ... (h f)"), down.conj())
        # Each wavenumber along x also stands for its negative, except 0 and the highest.
        twice = np.float32(1 + (2 * np.arange(along.shape[1]) % columns > 0))
        return jnp.einsum("bylc,xl->byxc", z, twice * along.conj()).real

    def _complex_layer(self, z: Spectrum, name: str) -> Spectrum:
        heads, size = z.shape[-2:]
        start = nn.initializers.uniform(size**-2)
        weights = jax.lax.complex(*self.param(name, start, (2, heads, size, size)))
        bias = jax.lax.complex(*self.param(f"{name}_bias", start, (2, heads, size)))
        return jnp.einsum("...hi,hio->...ho", z, weights) + bias
