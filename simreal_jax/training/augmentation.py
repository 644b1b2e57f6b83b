"""What is done to simulation training windows, on the device and in physical units."""

from collections.abc import Collection, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from simreal_jax.config.specs import AugmentSpec
from simreal_jax.data.calibration import power_of_velocity
from simreal_jax.data.pipeline import Batch

# The worst that a random sensor can be, at a strength of 1.
_GAIN = 0.2  # the logarithm of its gain
_NOISE = 0.1  # in standard deviations of the window's own field
_DROPPED = 0.02


def augment(batch: Batch, keys: Array, spec: AugmentSpec, unmeasured: Collection[str]) -> Batch:
    """The paper's masking and noise, then a random sensor, then withholding. NaN stays NaN.

    `keys` (B,) has one for each window. Masking zeroes the `unmeasured` fields of input and target.
    Withholding makes them invalid in the input alone, so that the model learns to infer them.
    """
    names = sorted(batch.inputs)
    hidden = np.array([name in unmeasured for name in names])

    def one_window(key: Array, window: Array) -> Array:
        """(2, F, T, H, W): input and target."""
        mask_key, noise_key = jax.random.split(key)
        masked = jax.random.bernoulli(mask_key, spec.mask_probability) & hidden
        window *= (1.0 - masked)[:, None, None, None]
        if spec.noise:
            window *= 1 + spec.noise * jax.random.normal(noise_key, window.shape)
        if spec.sensor:
            window = _measured(jax.random.fold_in(key, 2), window, names, spec.sensor)
        if spec.withhold and hidden.any():
            withheld = jax.random.bernoulli(jax.random.fold_in(key, 3), spec.withhold) & hidden
            given = jnp.where(withheld[:, None, None, None], jnp.nan, window[0])
            window = jnp.stack([given, window[1]])
        return window

    halves = [
        jnp.stack([half[name] for name in names], 1) for half in (batch.inputs, batch.targets)
    ]
    windows = jax.vmap(one_window)(keys, jnp.stack(halves, 1))
    inputs, targets = ({name: windows[:, i, f] for f, name in enumerate(names)} for i in (0, 1))
    return batch._replace(inputs=inputs, targets=targets)


def _measured(key: Array, window: Array, names: Sequence[str], strength: float) -> Array:
    """(2, F, T, H, W) as a random PIV system sees it. Only the input gets noise and gaps."""
    draw_key, noise_key, gap_key = jax.random.split(key, 3)
    blur, gain, noise, dropped = strength * jax.random.uniform(draw_key, (4,))
    window += jnp.minimum(blur, 1) * (_averaged(_averaged(window, -1), -2) - window)
    powers = np.array([power_of_velocity(name) for name in names])[:, None, None, None]
    inputs, targets = window * jnp.exp(_GAIN * (2 * gain - strength) * powers)
    spread = jnp.nanstd(inputs, (1, 2, 3), keepdims=True)
    inputs += _NOISE * noise * spread * jax.random.normal(noise_key, inputs.shape)
    gaps = jax.random.bernoulli(gap_key, _DROPPED * dropped, inputs.shape[1:])
    return jnp.stack([jnp.where(gaps, jnp.nan, inputs), targets])


def _averaged(x: Array, axis: int) -> Array:
    """Over a window two cells wide. A point stands in for a neighbour that is missing."""
    edges = [(1, 1) if i == x.ndim + axis else (0, 0) for i in range(x.ndim)]
    wide = jnp.pad(x, edges, constant_values=jnp.nan)
    sides = (jax.lax.slice_in_dim(wide, i, i + x.shape[axis], axis=axis) for i in (0, 2))
    return x / 2 + sum(jnp.where(jnp.isnan(side), x, side) for side in sides) / 4
