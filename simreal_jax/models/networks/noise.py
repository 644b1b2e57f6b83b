"""A small network that turns random numbers into a likely error of a forecast.

One path reads the forecast. The other shapes random numbers on coarse and then finer grids, with
filters that the first path sets at each place. That second path is linear. So for a given forecast,
the output is Gaussian with a mean of zero, and adding it cannot shift the forecast.
"""

import math
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jax import Array
from jaxtyping import Float
from scipy import ndimage

from simreal_jax.data.pipeline import Seeds
from simreal_jax.models import channels
from simreal_jax.models.convolution import convolve
from simreal_jax.models.layers import linear
from simreal_jax.models.network import Network, Planes, Prediction

Features = Float[Array, "batch y x channels"]

_WIDTH = 16  # channels
_GRIDS = 3  # with 1/2, 1/4 and 1/8 of the resolution. They share their weights
_RANGE = 4.0  # the largest logarithm of an amplitude
_WHITE = 0.05  # the first size of the part that is independent at each point and frame


class Noise(Network):
    """The fields of its input are the forecast. `seeds` choose the random numbers."""

    @nn.compact
    def __call__(self, x: Planes, slots: Sequence[int], seeds: Seeds = None) -> Prediction:
        (windows, frames, height, width, _), spec = x.shape, self.spec
        x = channels.as_patches(channels.padded(channels.as_channels(x), 2**_GRIDS), 2)
        seen, halving, level = (
            [channels.FromFields(spec, _WIDTH)(x, slots)],
            _Linear(_WIDTH),
            _Level(),
        )
        for _ in range(_GRIDS - 1):
            seen.append(halving(rearrange(seen[-1], "b (y i) (x j) c -> b y x (i j c)", i=2, j=2)))
        shapes = [(height, width, len(slots), frames), *(each.shape[1:] for each in seen)]
        white, *fresh = _normal(
            jnp.zeros((windows, 2), "uint32") if seeds is None else seeds, shapes
        )

        known, noise = level(seen.pop(), 0, fresh.pop())
        while seen:
            known, noise = jnp.split(_doubled(jnp.concatenate([known, noise], -1)), 2, -1)
            known, noise = level(known + seen.pop(), noise, fresh.pop())

        logs = channels.ToFields(spec, 2 * frames)(known, slots)
        of_eddies, of_white = jnp.split(jnp.exp(_RANGE * jnp.tanh(logs / _RANGE)), 2, -1)
        shape = _WIDTH, spec.max_fields, frames
        kernel = self.param("kernel", nn.initializers.normal(0.03), shape)[:, np.array(slots)]
        eddies = linear(noise, kernel.reshape(_WIDTH, -1)).reshape(of_eddies.shape)
        eddies = _doubled(of_eddies * eddies)[:, :height, :width]
        of_white = of_white.repeat(2, 1).repeat(2, 2)[:, :height, :width]
        return channels.as_frames(eddies + _WHITE * of_white * white)


class _Level(nn.Module):
    """On one grid, it adds fresh random numbers and filters them."""

    @nn.compact
    def __call__(
        self, known: Features, noise: Features | float, fresh: Features
    ) -> tuple[Features, Features]:
        known = known + jnp.tanh(_Linear(_WIDTH, is_wide=True)(known))
        kept, added, gate = jnp.split(jnp.tanh(nn.Dense(3 * _WIDTH)(known)), 3, -1)
        x = (1 + kept) * noise + 0.5 * added * fresh
        a, b = jnp.split(_Linear(2 * _WIDTH, is_wide=True)(x), 2, -1)
        return known, x + 0.5 * (a + gate * b)


class _Linear(nn.Module):
    """A layer without a bias, on one point or on its 3×3 neighbours."""

    width: int
    is_wide: bool = False

    @nn.compact
    def __call__(self, x: Features) -> Features:
        shape = (9 if self.is_wide else 1) * x.shape[-1], self.width
        kernel = self.param("kernel", nn.initializers.lecun_normal(), shape)
        return convolve(x, kernel, jnp.zeros(self.width)) if self.is_wide else linear(x, kernel)


def _normal(seeds: Array, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
    """Standard normal numbers in each shape, for each window. One draw compiles soonest."""
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    flat = jax.vmap(lambda key: jax.random.normal(key, [int(ends[-1])]))(
        jax.random.wrap_key_data(seeds)
    )
    parts = zip(jnp.split(flat, ends[:-1], 1), shapes, strict=True)
    return [x.reshape(-1, *shape) for x, shape in parts]


def _doubled(x: Array) -> Array:
    """The same on a grid that is twice as fine, by cubic interpolation."""
    rows, columns = (_doubling(size) for size in x.shape[1:3])
    return jnp.einsum("Yy,Xx,byx...->bYX...", rows, columns, x)


def _doubling(size: int) -> Float[np.ndarray, "2*size size"]:
    return ndimage.zoom(np.eye(size, dtype="f4"), (2, 1), mode="reflect", grid_mode=True)
