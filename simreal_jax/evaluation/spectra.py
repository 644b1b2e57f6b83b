"""Power spectra over (T, H, W), summed over windows, and their sums over shells of wavenumber."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_exact_einsum = functools.partial(jnp.einsum, precision="highest")


def corner_power(x: Array) -> Array:
    """(B, T, H, W) → (n, n, n), the wavenumbers from 0 to below n = min(T, H, W) // 2.

    fRMSE needs no others, so three small matmuls replace the whole FFT.
    """
    n = min(x.shape[1:]) // 2
    k = np.arange(n)
    in_t, in_y, in_x = (np.exp(-2j * np.pi * np.outer(np.arange(m), k) / m) for m in x.shape[1:])
    parts = _exact_einsum("btyx,xk->btyk", x, np.concatenate([in_x.real, in_x.imag], axis=1))
    modes = jax.lax.complex(parts[..., :n], parts[..., n:])
    modes = _exact_einsum("btyk,yj,ti->bijk", modes, in_y, in_t)
    return (modes.real**2 + modes.imag**2).sum(0)


def corner_shells(power: np.ndarray) -> np.ndarray:
    """Each field's `corner_power`, (F, n, n, n) → (F, n)."""
    n = power.shape[1]
    return _shells(power, *[np.arange(n)] * 3)[:, :n]


def whole_power(x: Array) -> Array:
    """(B, T, H, W) → (T, H, W // 2 + 1); the other half of the spectrum mirrors this one."""
    modes = jnp.fft.rfftn(x, axes=(1, 2, 3))
    return (modes * modes.conj()).sum(0).real


def whole_shells(power: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Each field's `whole_power` of (T, H, W) windows → (F, shells), which leave nothing out."""
    in_t, in_y, in_x = (np.minimum(np.arange(m), m - np.arange(m)) for m in shape)
    copies = np.bincount(in_x)  # how many columns of the whole spectrum each stands for
    return _shells(power * copies, in_t, in_y, np.arange(len(copies)))


def _shells(power: np.ndarray, i: np.ndarray, j: np.ndarray, k: np.ndarray) -> np.ndarray:
    shell = np.sqrt(i[:, None, None] ** 2 + j[:, None] ** 2 + k**2).astype(int).ravel()
    return np.array([np.bincount(shell, field.ravel()) for field in power])
