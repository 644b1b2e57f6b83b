"""Power spectra in time and space, summed over windows and over shells of equal wavenumber."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

Frames = Float[Array, "batch time y x"]

Powers = Float[np.ndarray, "field kt ky kx"]
Shells = Float[np.ndarray, "field shell"]
_exact_einsum = functools.partial(jnp.einsum, precision="highest")


def corner_power(x: Frames) -> Float[Array, "n n n"]:
    """The power at the wavenumbers from 0 to n − 1, where n is half of the shortest axis.

    fRMSE needs no others, so three small matmuls replace the whole FFT.
    """
    n = min(x.shape[1:]) // 2
    k = np.arange(n)
    in_t, in_y, in_x = (np.exp(-2j * np.pi * np.outer(np.arange(m), k) / m) for m in x.shape[1:])
    parts = _exact_einsum("btyx,xk->btyk", x, np.concatenate([in_x.real, in_x.imag], axis=1))
    modes = jax.lax.complex(parts[..., :n], parts[..., n:])
    modes = _exact_einsum("btyk,yj,ti->bijk", modes, in_y, in_t)
    return (modes.real**2 + modes.imag**2).sum(0)


def corner_shells(power: Powers) -> Shells:
    """Sums each field's `corner_power` into the n lowest shells."""
    n = power.shape[1]
    return _shells(power, *[np.arange(n)] * 3)[:, :n]


def whole_power(x: Frames) -> Float[Array, "kt ky kx"]:
    """The power at all wavenumbers with kx ≥ 0. The other half of the spectrum mirrors it."""
    modes = jnp.fft.rfftn(x, axes=(1, 2, 3))
    return (modes * modes.conj()).sum(0).real


def whole_shells(power: Powers, shape: tuple[int, ...]) -> Shells:
    """Sums each field's `whole_power` into shells. `shape` is that of one window."""
    in_t, in_y, in_x = (np.minimum(np.arange(m), m - np.arange(m)) for m in shape)
    copies = np.bincount(in_x)  # how many columns of the whole spectrum each stands for
    return _shells(power * copies, in_t, in_y, np.arange(len(copies)))


def _shells(power: Powers, i: np.ndarray, j: np.ndarray, k: np.ndarray) -> Shells:
    shell = np.sqrt(i[:, None, None] ** 2 + j[:, None] ** 2 + k**2).astype(int).ravel()
    return np.array([np.bincount(shell, field.ravel()) for field in power])
