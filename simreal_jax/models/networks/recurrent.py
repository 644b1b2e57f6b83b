"""A convolutional network that advances a hidden state in time, as a flow solver would.

The state lives on a grid of half the resolution. One small cell advances it several times with the
same weights, so there are few weights to overfit. The cell multiplies its features with each other,
as the convective term does. A head at full resolution turns the states into frames, so no patch
edges show.
"""

import math
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
from einops import rearrange
from jax import Array
from jaxtyping import Float

from simreal_jax.data.pipeline import Seeds
from simreal_jax.models import channels
from simreal_jax.models.convolution import convolve
from simreal_jax.models.layers import Affine, Layer, linear
from simreal_jax.models.network import Network, Planes, Prediction

Features = Float[Array, "batch y x channels"]

_STEPS = 5


class Recurrent(Network):
    """The state has 2·`dim`/3 channels, and the head half as many."""

    keys = ("dim",)
    is_convolutional = True

    @nn.compact
    def __call__(self, x: Planes, slots: Sequence[int], seeds: Seeds = None) -> Prediction:
        spec, (_, frames, height, width, _), narrow = self.spec, x.shape, self._narrow
        x = channels.padded(channels.as_channels(x.astype(self.precision)), 4)
        state = channels.FromFields(spec, 2 * narrow, name="embedding")(
            channels.as_patches(x, 2), slots
        )
        state, cell, states = state + _Gated(name="start")(state), _Cell(name="cell"), []
        for _ in range(_STEPS):
            states.append(state := cell(state))
        fine = channels.FromFields(spec, narrow, name="detail")(x, slots)
        x = jnp.concatenate([fine, _doubled(jnp.concatenate(states, -1), narrow)], -1)
        x = x[:, :height, :width]
        x = jnp.concatenate([x, _products(x, narrow)], -1)
        return channels.as_frames(channels.ToFields(spec, frames, name="decoder")(x, slots))

    @property
    def _narrow(self) -> int:
        return max(1, self.spec.dim // 3)

    def multiplications(self, frames: int, grid: tuple[int, ...], planes: int) -> float:
        """A gated block costs 19 c² at each of its points, for c channels."""
        narrow = self._narrow
        state = (2 * narrow) ** 2 * (19 / 4 + _STEPS * (19 / 4 + (19 + 8) / 16))
        head = (36 + 2 * _STEPS) * narrow**2
        return math.prod(grid) * (6 * planes * frames * narrow + state + head)


class _Cell(nn.Module):
    """One step. Its second half works on a still coarser grid, since pressure acts from afar."""

    @nn.compact
    def __call__(self, state: Features) -> Features:
        state, width = state + _Gated()(state), state.shape[-1]
        coarse = _dense(rearrange(state, "b (y i) (x j) c -> b y x (i j c)", i=2, j=2), width)
        return state + _doubled(coarse + _Gated()(coarse), width, 0.1)


class _Gated(nn.Module):
    """A correction to the features, from their products."""

    @nn.compact
    def __call__(self, x: Features) -> Features:
        return _dense(_products(x, x.shape[-1]), x.shape[-1], 0.2)


def _products(x: Features, width: int) -> Features:
    """Products of pairs of 3×3 convolutions. One factor is bounded, so repeating them is stable."""
    a, b = jnp.split(convolve(x, *_layer(9 * x.shape[-1], 2 * width)), 2, axis=-1)
    return nn.silu(a) * jnp.tanh(b)


def _doubled(x: Features, width: int, variance: float = 1) -> Features:
    """The features on a grid that is twice as fine."""
    return rearrange(_dense(x, 4 * width, variance), "b y x (i j c) -> b (y i) (x j) c", i=2, j=2)


def _dense(x: Features, width: int, variance: float = 1) -> Features:
    return linear(x, *_layer(x.shape[-1], width, variance))


def _layer(inputs: int, outputs: int, variance: float = 1) -> Layer:
    start = jax.nn.initializers.variance_scaling(variance, "fan_in", "normal")
    return Affine(inputs, outputs, start, nn.initializers.zeros)()
