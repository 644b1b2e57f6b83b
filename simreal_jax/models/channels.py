"""First and last layers, with weights per field, for networks that take frames as channels."""

from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jax import Array
from jaxtyping import Float

from simreal_jax.config.specs import ModelSpec
from simreal_jax.models.layers import linear
from simreal_jax.models.network import Planes, Prediction

Channels = Float[Array, "batch y x planes time"]
Patches = Float[Array, "batch rows columns planes values"]


def as_channels(x: Planes) -> Channels:
    """Moves time to the last axis."""
    return rearrange(x, "b t y x f -> b y x f t")


def as_frames(y: Channels) -> Prediction:
    """The inverse of `as_channels`, in float32."""
    return rearrange(y, "b y x f t -> b t y x f").astype(jnp.float32)


def as_patches(x: Channels, side: int) -> Patches:
    """Cuts the grid into squares. `side` must divide it; see `padded`."""
    return rearrange(x, "b (y i) (x j) f t -> b y x f (i j t)", i=side, j=side)


def from_patches(y: Patches, side: int) -> Channels:
    """The inverse of `as_patches`."""
    return rearrange(y, "b y x f (i j t) -> b (y i) (x j) f t", i=side, j=side)


def padded(x: Channels, multiple: int) -> Channels:
    """Appends zeros along y and x, until `multiple` divides both."""
    edges = [(0, -n % multiple) for n in x.shape[1:3]]
    return jnp.pad(x, [(0, 0), *edges, *[(0, 0)] * (x.ndim - 3)])


def rows_of(spec: ModelSpec, planes: int, slots: Sequence[int]) -> np.ndarray:
    """The row of weights for each input plane. Flow parameters take the last rows."""
    return np.array([*slots, *range(spec.max_fields - planes + len(slots), spec.max_fields)])


class FromFields(nn.Module):
    """A linear layer over the planes that are present. An absent field counts as its mean."""

    spec: ModelSpec
    width: int

    @nn.compact
    def __call__(
        self, x: Float[Array, "*lead planes k"], slots: Sequence[int]
    ) -> Float[Array, "*lead width"]:
        *lead, planes, each = x.shape
        shape = self.spec.max_fields, each, self.width
        kernel = self.param("kernel", nn.initializers.normal((2 * each) ** -0.5), shape)
        bias = self.param("bias", nn.initializers.zeros, (self.width,))
        kernel = kernel[rows_of(self.spec, planes, slots)]
        return linear(x.reshape(*lead, -1), kernel.reshape(-1, self.width), bias)


class ToFields(nn.Module):
    """A linear layer to the fields in `slots`. It starts at zero, and computes in float32."""

    spec: ModelSpec
    each: int

    @nn.compact
    def __call__(
        self, x: Float[Array, "*lead width"], slots: Sequence[int]
    ) -> Float[Array, "*lead fields each"]:
        width, fields, rows = x.shape[-1], self.spec.max_fields, np.array(slots)
        kernel = self.param("kernel", nn.initializers.zeros, (width, fields, self.each))
        bias = self.param("bias", nn.initializers.zeros, (fields, self.each))
        y = linear(x.astype(jnp.float32), kernel[:, rows].reshape(width, -1), bias[rows].ravel())
        return y.reshape(*x.shape[:-1], len(slots), self.each)
