"""The part of a risk that trains the members of an ensemble: a fair CRPS.

For members X and Y, the CRPS is E|X − truth| − E|X − Y| / 2. It is lowest if the
members are distributed as the truth is. Ours are the forecast plus a Gaussian perturbation d. Then
−d is as likely as d, and E|X − Y| = √2 E|d|. So if e is the forecast's error, one draw gives an
estimate without bias:

    CRPS = max(|d|, |e|) − |d| / √2

At single points, white noise would score as well as eddies. So we also score the differences
between neighbours, and the Fourier coefficients in space and time, which show how eddies move.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jaxtyping import Float

from simreal_jax.data.outliers import spurious_in_windows
from simreal_jax.data.pipeline import Batch, Fields
from simreal_jax.models.adaptation import NOISE
from simreal_jax.models.layers import Params
from simreal_jax.models.members import Perturbations, with_forecast

Pair = Float[Array, "2 batch field time y x"]  # the perturbation and the error

_ONE_IN = 6  # windows


def summed_crps(noise: Perturbations, params: Params, batch: Batch, forecast: Fields) -> Array:
    """The sum over a random share of the windows, which is enough for so small a network.

    It is in units of each field's change, and it cannot move the forecast.
    """
    seeds = jnp.zeros((batch.windows, 2), "uint32") if batch.seeds is None else batch.seeds
    chosen = seeds[:, 0, None, None, None] % _ONE_IN == 0
    targets = {name: jnp.where(chosen, x, np.nan) for name, x in batch.targets.items()}
    batch = batch.replace(targets=targets, seeds=seeds)

    def with_gradient(own: Params) -> tuple[Array, Params]:
        return jax.value_and_grad(lambda own: _summed(noise, own, batch, forecast))(own)

    own = {NOISE: params[NOISE]}
    fixed, forecast = jax.lax.stop_gradient((own, forecast))
    zeros = jnp.zeros(()), optax.tree.zeros_like(fixed)
    value, gradient = jax.lax.cond(chosen.any(), with_gradient, lambda _: zeros, fixed)
    return value + optax.tree.vdot(gradient, optax.tree.sub(own, fixed))


def _summed(noise: Perturbations, params: Params, batch: Batch, forecast: Fields) -> Array:
    assert batch.seeds is not None
    forecast = {name: forecast[name] for name in batch.targets}
    scales = [s for s in noise.statistics.own_scales(batch.domain) if s.name in forecast]
    d, best, truth = (
        jnp.stack([each[s.name] for s in scales], 1)
        for each in (noise(params, with_forecast(batch, forecast)), forecast, batch.targets)
    )
    sizes = np.array([(s.mean, s.fluctuation, s.change) for s in scales], np.float32)
    mean, fluctuation, change = sizes.T[..., None, None, None]
    valid = jnp.isfinite(truth) & ~spurious_in_windows((truth - mean) / fluctuation)
    pair = jnp.where(valid, jnp.stack([d, truth - best]) / change, 0)

    mixed, whole = _mixed(pair, batch.seeds), valid.all(1, keepdims=True)
    steps = (jnp.diff(mixed, axis=a) * ~jnp.diff(whole, axis=a) for a in (-3, -2, -1))
    modes = jnp.fft.rfftn(mixed, axes=(-3, -2, -1), norm="ortho")
    return crps(pair) + sum(map(crps, steps)) / 3 + crps(modes.real) + crps(modes.imag)


def crps(pair: Pair) -> Array:
    """The sum of the estimates above."""
    d, e = abs(pair)
    return (jnp.maximum(d, e) - d / np.sqrt(2)).sum()


def _mixed(pair: Pair, seeds: Array) -> Pair:
    """Random combinations of the fields, so that their relations count, such as continuity."""
    bits = (seeds[:, 1:] >> (4 * np.arange(pair.shape[2], dtype=np.uint32) % 32)) % 16
    normal = (bits - 7.5)[..., None, None, None]  # of a mirror in the space of the fields
    return pair - 2 * normal * (normal * pair).sum(2, keepdims=True) / (normal**2).sum(1)[:, None]
