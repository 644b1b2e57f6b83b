"""A Fourier neural operator (Li et al., 2021) in space, with frames as channels."""

import math
from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Complex, Float

from simreal_jax.config.specs import ModelSpec
from simreal_jax.data.pipeline import Seeds
from simreal_jax.models.channels import FromFields, ToFields, as_channels, as_frames
from simreal_jax.models.layers import Affine, gelu, linear
from simreal_jax.models.network import Network, Planes, Prediction

_LAYERS = 4
_MARGIN = 1.125  # the period of the waves over the extent of the grid, since flows are not periodic


def _sizes(spec: ModelSpec) -> tuple[int, int]:
    """The channels, and how many wavenumbers are kept from zero up along each axis."""
    return max(1, spec.dim // 3), 4 + 2 * spec.depth


def _waves(points: int, numbers: np.ndarray) -> Complex[np.ndarray, "points numbers"]:
    """The Fourier modes with these wavenumbers. A mode that the grid cannot resolve is zero."""
    phase = 2j * np.pi * np.outer((np.arange(points) + 0.5) / (_MARGIN * points), numbers)
    return (np.exp(phase) * (2 * np.abs(numbers) < _MARGIN * points)).astype(np.complex64)


class Spectral(nn.Module):
    """Mixes the channels of each low wavenumber. With so few modes, matmuls beat an FFT."""

    modes: int

    @nn.compact
    def __call__(self, x: Float[Array, "batch y x channels"]) -> Float[Array, "batch y x channels"]:
        _, height, width, channels = x.shape
        down = _waves(height, np.arange(1 - self.modes, self.modes))
        along = _waves(width, np.arange(self.modes))
        along = np.stack([along.real, along.imag])
        shape = 2, 2 * self.modes - 1, self.modes, channels, channels
        real, imaginary = self.param("kernel", nn.initializers.normal(1 / channels), shape)
        # Complex numbers are pairs of reals, which every device multiplies at full speed.
        y = jnp.einsum("bhwc,zwl->zbhlc", x, along / (height * width))
        y = _product("bhlc,hk->bklc", y, down.real, down.imag)
        y = _product("bklc,klcd->bkld", y, real, imaginary)
        y = _product("bklc,hk->bhlc", y, down.real, -down.imag)
        return jnp.einsum("zbhlc,zwl->bhwc", y, along)


def _product(rule: str, x: Array, real: Array | np.ndarray, imaginary: Array | np.ndarray) -> Array:
    """A complex einsum. The first axis of `x` and of the result is (real, imaginary)."""
    by_real, by_imaginary = (
        jnp.einsum("z" + rule.replace("->", "->z"), x, part) for part in (real, imaginary)
    )
    return jnp.stack([by_real[0] - by_imaginary[1], by_real[1] + by_imaginary[0]])


class FNO(Network):
    """Four Fourier layers between pointwise ones. The transforms are always float32."""

    keys = ("dim", "depth")

    @nn.compact
    def __call__(self, x: Planes, slots: Sequence[int], seeds: Seeds = None) -> Prediction:
        spec, (_, frames, height, width, _) = self.spec, x.shape
        channels, modes = _sizes(spec)
        place = (np.indices((height, width)).transpose(1, 2, 0) + 0.5) / (height, width) - 0.5

        def dense(x: Array | np.ndarray, number: int) -> Array:
            starts = nn.initializers.lecun_normal(), nn.initializers.zeros
            layer = Affine(x.shape[-1], channels, *starts, name=f"Dense_{number}")()
            return linear(jnp.asarray(x, self.precision), *layer)

        x = as_channels(x.astype(self.precision))
        x = FromFields(spec, channels, name="embedding")(x, slots) + dense(place, 0)
        for i in range(_LAYERS):
            x += gelu(Spectral(modes)(x) + dense(x, i + 1))
        return as_frames(ToFields(spec, frames, name="decoder")(x, slots))

    def multiplications(self, frames: int, grid: tuple[int, ...], planes: int) -> float:
        (channels, modes), points = _sizes(self.spec), math.prod(grid)
        kept = (2 * modes - 1) * modes
        transforms = 2 * channels * (2 * points * modes + 4 * grid[0] * kept)
        layer = transforms + (4 * kept + points) * channels**2
        return 2 * points * planes * frames * channels + _LAYERS * layer
