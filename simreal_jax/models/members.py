"""The members of an ensemble. Each is the best forecast plus a random, likely error of it.

`Perturbations` are learned in training. There the errors are smaller than on new data, so `Gains`
that are fitted afterwards give them their size.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, UInt32

from simreal_jax.config.specs import ModelSpec
from simreal_jax.data.pipeline import Batch, Fields
from simreal_jax.data.statistics import Statistics
from simreal_jax.models.adaptation import NOISE
from simreal_jax.models.gaps import Either, smoothed
from simreal_jax.models.layers import Params
from simreal_jax.models.model import NetworkModel, Predict
from simreal_jax.models.network import initial_params
from simreal_jax.models.networks.noise import Noise
from simreal_jax.models.rollouts import blocks_ahead

BANDS = 5  # of wavenumbers. They are an octave apart, and the last is at the grid's highest
SPREAD = " spread"  # ends the name of a field's spread

_FORECAST = " forecast"
_EXTRAS = "gaps", "roughness", "is measured"
_NEAR, _LEEWAY = 1.5, 1.4  # a width in points, and a factor on the usual size
_HEADROOM, _RETURN = 1.1, 0.95  # factors on a limit
_FOR_SPREAD, _SEED_FOR_SPREAD = 4, 2**32 - 1  # the members from which a spread is taken


@dataclass(frozen=True)
class Perturbations:
    """A model of a forecast's error, in the data's units. It takes a batch from `with_forecast`.

    It needs nothing of the forecaster but its output, so any network can have one.
    """

    statistics: Statistics
    frames: int

    @property
    def network(self) -> Noise:
        planes = len(self.statistics.fields) + len(_EXTRAS)
        return Noise(ModelSpec(max_frames=self.frames, max_fields=planes))

    def initial_params(self, seed: int) -> Params:
        """Its branch of the run's weights."""
        return {
            NOISE: initial_params(self.network, seed, len(self.statistics.fields), len(_EXTRAS))
        }

    def __call__(self, params: Params, batch: Batch) -> Fields:
        own = self.statistics.own_scales(batch.domain)
        scales, planes, series = [s for s in own if s.name + _FORECAST in batch.inputs], {}, []
        for s in scales:
            first, later = jnp.split(forecast := batch.inputs[s.name + _FORECAST], [1], 1)
            parts = (first - s.mean) / s.std, (later - first) / s.change
            planes[s.name] = jnp.concatenate(parts, 1)
            past = batch.inputs.get(s.name, np.nan * forecast)
            series.append(jnp.concatenate([past[:, :1], past, first], 1) / s.change)
        gaps = jnp.isnan(jnp.stack(series)[:, :, 1:-1]).mean(0)
        roughness = abs(jnp.nan_to_num(jnp.diff(jnp.stack(series), 2, 2))).clip(max=2).mean(0)
        extras = gaps, roughness, jnp.full_like(gaps, batch.domain == "exp")
        inputs = planes | dict(zip(_EXTRAS, extras, strict=True))
        model = NetworkModel(self.network, self.statistics.names, _EXTRAS)
        found = model(params[NOISE], batch.replace(inputs=inputs))
        return {s.name: s.change * found[s.name] for s in scales}


def with_forecast(batch: Batch, forecast: Fields) -> Batch:
    """The batch, with a forecast among its inputs."""
    return batch.replace(inputs=batch.inputs | {n + _FORECAST: x for n, x in forecast.items()})


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Gains:
    """The factors on one field's perturbations, in the first block and in all later ones.

    In the first they match the errors, and later they keep the flow's energy.
    """

    bands: Float[np.ndarray, "2 lead band"]
    places: Float[np.ndarray, "2 y x"]  # 0 inside bodies; not used on another grid
    usual: Float[np.ndarray, "y x"]  # the RMS of the perturbations before these gains
    mean: Float[np.ndarray, "y x"]  # of the flow
    reach: Float[np.ndarray, "y x"]  # the largest `local_size` of its fluctuations

    def __call__(self, x: Float[Either, "batch lead y x"], fed_back: Any = False) -> Either:
        xp, grid = x.__array_namespace__(), x.shape[2:]
        bands, places = (xp.where(fed_back, each[1], each[0]) for each in (self.bands, self.places))
        factors = xp.tensordot(bands, band_shares(grid), 1)
        places = places if places.shape == grid else xp.ones(grid, x.dtype)
        if self.usual.shape == grid:
            # A rough forecast gets more noise. In a rollout, that would feed on itself or die out.
            size = local_size(x)
            x = xp.where(
                fed_back, x / size * size.clip(self.usual / _LEEWAY, self.usual * _LEEWAY), x
            )
        # Nothing was learned inside a body, so no noise may spread from there.
        shaped = factors * in_cosines(x * (places > 0))
        return places * (_cosines(grid[0]).T @ shaped @ _cosines(grid[1]))

    def held(self, x: Float[Array, "batch lead y x"], before: Array | None) -> Array:
        """A later block, no further from the mean than the flow has been, or the block `before`.

        A network that treats every place alike would let a body drift out of the view.
        """
        if self.mean.shape != x.shape[2:]:
            return x
        limit = _HEADROOM * jnp.asarray(self.reach)
        if before is not None:
            limit = jnp.maximum(limit, _RETURN * local_size(jnp.nan_to_num(before - self.mean)))
        is_fluid = self.places[0] > 0
        excess = (1 - limit / local_size(is_fluid * (x - self.mean))).clip(0)
        return x - is_fluid * excess * (x - self.mean)


def local_size(x: Float[Either, "batch lead y x"]) -> Float[Either, "batch 1 y x"]:
    """The RMS over a block and the nearby points. It is never zero."""
    return smoothed((x**2).mean(1, keepdims=True), _NEAR) ** 0.5 + 1e-30


def in_cosines(x: Float[Either, "*batch y x"]) -> Float[Either, "*batch ky kx"]:
    """The orthonormal cosine transform, which suits a view that is not periodic."""
    return _cosines(x.shape[-2]) @ x @ _cosines(x.shape[-1]).T


@functools.lru_cache(8)
def _cosines(size: int) -> Float[np.ndarray, "k point"]:
    waves = np.cos(np.pi / size * np.outer(np.arange(size), np.arange(size) + 0.5))
    return (waves / np.linalg.norm(waves, axis=1, keepdims=True)).astype(np.float32)


@functools.lru_cache(8)
def band_shares(grid: tuple[int, ...]) -> Float[np.ndarray, "band ky kx"]:
    """The share of each cosine that belongs to each band. The shares add up to one."""
    k = np.hypot(np.arange(grid[0])[:, None] / grid[0], np.arange(grid[1]) / grid[1])
    band = np.log2(k.clip(2.0 ** (1 - BANDS), 1)) + BANDS - 1
    return (1 - abs(band - np.arange(BANDS)[:, None, None])).clip(0).astype(np.float32)


@dataclass(frozen=True)
class Members:
    """Gives one member for each window of a batch. The window's seed chooses it."""

    forecast: Predict
    later: Predict  # a quicker one for the blocks after the first, which may use the seeds
    noise: Predict  # `Perturbations` with their weights
    gains: Mapping[str, Gains]
    _latest: list = field(default_factory=list, init=False)  # members often share their input

    def best(self, batch: Batch) -> Fields:
        """The forecast without noise."""
        if not self._latest or self._latest[0] is not batch.inputs:
            self._latest[:] = batch.inputs, self.forecast(batch.replace(seeds=None))
        return dict(self._latest[1])

    def fluid(self, grid: tuple[int, ...]) -> Bool[np.ndarray, "y x"]:
        """The points that were measured in training. On another grid, none is known to be."""
        places = next(iter(self.gains.values())).places[0]
        return places > 0 if places.shape == grid else np.zeros(grid, bool)

    def __call__(self, batch: Batch) -> Fields:
        best = self.later(batch) if batch.fed_back else self.best(batch)
        noise = self.noise(with_forecast(batch, best))
        gains = {name: self.gains[name] for name in best}
        found = _perturbed(best, noise, gains, batch.inputs, bool(batch.fed_back))
        return {name: found[name] for name in best}


@jax.jit
def _perturbed(
    best: Fields, noise: Fields, gains: Mapping[str, Gains], inputs: Fields, fed_back: Array
) -> Fields:
    found = {name: x + gains[name](noise[name], fed_back) for name, x in best.items()}
    return {n: jnp.where(fed_back, gains[n].held(x, inputs.get(n)), x) for n, x in found.items()}


def member_seeds(seed: int, numbers: Sequence[int]) -> UInt32[np.ndarray, "member 2"]:
    """The seeds of the members with these numbers. They do not depend on the other members."""
    return np.stack([np.random.SeedSequence([seed, n]).generate_state(2) for n in numbers])


def members_ahead(
    members: Predict, batch: Batch, count: int, seed: int
) -> Iterator[Sequence[Fields]]:
    """Like `blocks_ahead`, for `count` members of every window."""
    numbers = np.arange(count * batch.windows).reshape(count, -1).tolist()
    starts = (batch.replace(seeds=member_seeds(seed, each)) for each in numbers)
    return zip(*(blocks_ahead(members, start) for start in starts), strict=True)


def with_spread(forecast: Predict, members: Predict, batch: Batch) -> Iterator[Fields]:
    """The `blocks_ahead`, and for each field the mean distance of a few members from them."""
    others = members_ahead(members, batch, _FOR_SPREAD, _SEED_FOR_SPREAD)
    for block, each in zip(blocks_ahead(forecast, batch), others, strict=True):
        yield block | _spreads(block, each)


@jax.jit
def _spreads(block: Fields, members: Sequence[Fields]) -> Fields:
    distances = {n: jnp.stack([abs(m[n] - x) for m in members]) for n, x in block.items()}
    return {name + SPREAD: x.mean(0) for name, x in distances.items()}
