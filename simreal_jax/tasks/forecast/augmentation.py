"""What is done to the training windows of a forecast, as in RealPDEBench and in our recipes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Key

from simreal_jax.config.specs import AugmentSpec
from simreal_jax.data.pipeline import Batch
from simreal_jax.data.units import power_of_velocity
from simreal_jax.models.wrappers import with_zeros
from simreal_jax.sources.sensor import averaged

# The worst that a random sensor can be, at a strength of 1.
_AVERAGING = 0.5  # the variance of its window: the weights (1/4, 1/2, 1/4), over two cells
_GAIN = 0.2  # the logarithm of its gain
_NOISE = 0.1  # in standard deviations of the window's own field
_DROPPED = 0.02


Half = Float[Array, "fields time y x"]
Window = Float[Array, "2 fields time y x"]  # the input and the target


@dataclass(frozen=True)
class SimulationFaults:
    """Applies `augment` to simulated batches. The experiment has faults of its own."""

    spec: AugmentSpec
    unmeasured: tuple[str, ...]  # the fields that only the simulation has
    origins: tuple[tuple[str, float], ...] = ()  # see offsets.py

    def __call__(self, batch: Batch, keys: Key[Array, " batch"]) -> Batch:
        if batch.domain != "sim":
            return batch
        return augment(batch, keys, self.spec, self.unmeasured, dict(self.origins))


@dataclass(frozen=True)
class ZeroFilling:
    """Gives the input and the target zeros for each of the `fields` that a domain lacks."""

    fields: tuple[str, ...]

    def __call__(self, batch: Batch, keys: Key[Array, " batch"]) -> Batch:
        inputs, targets = (with_zeros(half, self.fields) for half in (batch.inputs, batch.targets))
        return batch.replace(inputs=inputs, targets=targets)


def augment(
    batch: Batch,
    keys: Key[Array, " batch"],
    spec: AugmentSpec,
    unmeasured: Collection[str],
    origins: Mapping[str, float] | None = None,
) -> Batch:
    """Applies the paper's masking and noise, then a random sensor, then withholding.

    Masking sets the `unmeasured` fields to physical zero in the input and the target. Withholding
    makes them invalid in the input only, so that the model learns to infer them. NaN stays NaN.
    For the masks and the noise, a field in `origins` is measured from that value and not from zero.
    """
    names = sorted(batch.inputs)
    hidden = np.array([name in unmeasured for name in names])
    zeros = np.array([(origins or {}).get(n, 0) for n in names], np.float32)[:, None, None, None]

    def one_window(key: Array, inputs: Half, targets: Half) -> tuple[Half, Half]:
        if spec.mask_probability or spec.noise or spec.sensor:
            inputs, targets = distorted(key, jnp.stack([inputs, targets]))
        if spec.withhold and hidden.any():
            withheld = jax.random.bernoulli(jax.random.fold_in(key, 3), spec.withhold) & hidden
            inputs = jnp.where(withheld[:, None, None, None], jnp.nan, inputs)
        return inputs, targets

    def distorted(key: Array, window: Window) -> Window:
        mask_key, noise_key = jax.random.split(key)
        masked = jax.random.bernoulli(mask_key, spec.mask_probability) & hidden
        if origins:
            window -= zeros
        window *= (1.0 - masked)[:, None, None, None]
        if spec.noise:
            window *= 1 + spec.noise * jax.random.normal(noise_key, window.shape)
        if origins:
            window += zeros
        if spec.sensor:
            window = _measured(jax.random.fold_in(key, 2), window, names, spec.sensor)
        return window

    halves = [jnp.stack([half[n] for n in names], 1) for half in (batch.inputs, batch.targets)]
    inputs, targets = (
        {name: half[:, f] for f, name in enumerate(names)}
        for half in jax.vmap(one_window)(keys, *halves)
    )
    return batch.replace(inputs=inputs, targets=targets)


def _measured(key: Array, window: Window, names: Sequence[str], strength: float) -> Window:
    """The window as a random PIV system sees it. Only the input gets noise and gaps."""
    draw_key, noise_key, gap_key = jax.random.split(key, 3)
    blur, gain, noise, dropped = strength * jax.random.uniform(draw_key, (4,))
    blurred = averaged(window, _AVERAGING, jnp.isfinite(window), steps=1)
    window += jnp.minimum(blur, 1) * (blurred - window)
    powers = np.array([power_of_velocity(name) for name in names])[:, None, None, None]
    inputs, targets = window * jnp.exp(_GAIN * (2 * gain - strength) * powers)
    spread = jnp.nanstd(inputs, (1, 2, 3), keepdims=True)
    inputs += _NOISE * noise * spread * jax.random.normal(noise_key, inputs.shape)
    gaps = jax.random.bernoulli(gap_key, _DROPPED * dropped, inputs.shape[1:])
    return jnp.stack([jnp.where(gaps, jnp.nan, inputs), targets])
