"""The ends of a network that takes a window's frames as channels, with weights for each field."""

from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from simreal_jax.config.specs import ModelSpec
from simreal_jax.models.layers import linear


def as_channels(x: Array) -> Array:
    """(B, T, H, W, F) → (B, H, W, F, T)."""
    return x.transpose(0, 2, 3, 4, 1)


def as_frames(y: Array) -> Array:
    """(B, H, W, F, T) → (B, T, H, W, F), in float32."""
    return y.transpose(0, 4, 1, 2, 3).astype(jnp.float32)


def padded(x: Array, multiple: int) -> Array:
    """(B, H, W, ...) with zeros after H and W, up to a multiple."""
    edges = [(0, -n % multiple) for n in x.shape[1:3]]
    return jnp.pad(x, [(0, 0), *edges, *[(0, 0)] * (x.ndim - 3)])


def rows_of(spec: ModelSpec, planes: int, slots: Sequence[int]) -> np.ndarray:
    """Whose weights each input plane takes. Flow parameters follow the fields, in the last rows."""
    return np.array([*slots, *range(spec.max_fields - planes + len(slots), spec.max_fields)])


class FromFields(nn.Module):
    """A linear layer over the planes that are there. An absent field acts as one at its mean."""

    spec: ModelSpec
    width: int

    @nn.compact
    def __call__(self, x: Array, slots: Sequence[int]) -> Array:
        """(..., planes, K) → (..., width)."""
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
    def __call__(self, x: Array, slots: Sequence[int]) -> Array:
        """(..., width) → (..., len(slots), each)."""
        width, fields, rows = x.shape[-1], self.spec.max_fields, np.array(slots)
        kernel = self.param("kernel", nn.initializers.zeros, (width, fields, self.each))
        bias = self.param("bias", nn.initializers.zeros, (fields, self.each))
        y = linear(x.astype(jnp.float32), kernel[:, rows].reshape(width, -1), bias[rows].ravel())
        return y.reshape(*x.shape[:-1], len(slots), self.each)
