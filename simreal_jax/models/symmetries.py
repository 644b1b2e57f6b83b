"""The symmetries of a flow, which make more training windows and steadier forecasts.

A mirror image of a solution is a solution, if the velocity across the mirror changes its sign.
Without viscosity, so is a solution that is turned by half a circle and played backwards; all its
fields keep their signs, and the mean flow keeps its direction.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Key

from simreal_jax.data.pipeline import Batch, Fields
from simreal_jax.data.statistics import Scale, Statistics
from simreal_jax.models.model import Model
from simreal_jax.models.wrappers import by_domain

_MIRRORS = {"y": (2, "v"), "x": (3, "u")}  # the array's axis, and the velocity along it
_WEAK = 0.5  # a mean flow below this many RMS fluctuations does not rule out a mirror
_LARGEST_CROP = 48  # so that an update costs the same on any larger grid


def mirror_axes(scales: Mapping[str, Scale]) -> tuple[str, ...]:
    """The axes along which a flow may be mirrored, because it has no mean velocity along them."""

    def is_symmetric(axis: str) -> bool:
        if (across := scales.get(_MIRRORS[axis][1])) is None:
            return axis == "y"  # we take the main flow to be along x
        return abs(across.mean) < _WEAK * across.fluctuation

    return tuple(filter(is_symmetric, _MIRRORS))


@dataclass(frozen=True)
class Mirrors:
    """The mirrors of each domain's flow."""

    axes: Mapping[str, tuple[str, ...]]  # by domain
    suffixes: tuple[str, ...] = ()  # with "_raw", the field "u_raw" changes its sign as u does

    @classmethod
    def of(cls, statistics: Statistics, suffixes: tuple[str, ...] = ()) -> "Mirrors":
        """Those that were found in the training data."""
        return cls(by_domain(lambda d: k.mirrors if (k := statistics.of(d)) else ()), suffixes)

    def __call__(self, fields: Fields, domain: str, chosen: Bool[Array, "batch axis"]) -> Fields:
        """Each window, mirrored along those of the domain's axes that are chosen for it."""
        for i, (axis, across) in enumerate(_MIRRORS[name] for name in self.axes[domain]):
            odd = {across, *(across + suffix for suffix in self.suffixes)}
            images = {n: jnp.flip(-x if n in odd else x, axis) for n, x in fields.items()}
            fields = _either(chosen[:, i], images, fields)
        return fields


@dataclass(frozen=True)
class MeanOverMirrors:
    """The mean of the outputs for all mirror images of the input, each mirrored back."""

    model: Model
    mirrors: Mirrors

    def __call__(self, weights: Any, batch: Batch) -> Fields:
        if not (axes := self.mirrors.axes[batch.domain]):
            return self.model(weights, batch)

        def one(chosen: Array) -> Fields:
            image = batch.replace(inputs=self.mirrors(batch.inputs, batch.domain, chosen))
            return self.mirrors(self.model(weights, image), batch.domain, chosen)

        choices = np.array([*itertools.product([False, True], repeat=len(axes))])[:, None]
        return {name: x.mean(0) for name, x in jax.lax.map(one, choices).items()}


@dataclass(frozen=True)
class RandomMirror:
    """The output for one mirror image, which the window's seed chooses. It is quicker than all."""

    model: Model
    mirrors: Mirrors

    def __call__(self, weights: Any, batch: Batch) -> Fields:
        assert batch.seeds is not None
        chosen = (batch.seeds[:, :1] >> np.arange(len(_MIRRORS), dtype=np.uint32)) % 2 == 1
        image = batch.replace(inputs=self.mirrors(batch.inputs, batch.domain, chosen), seeds=None)
        return self.mirrors(self.model(weights, image), batch.domain, chosen)


@dataclass(frozen=True)
class RandomSymmetry:
    """An augmentation that gives each window a random symmetry."""

    mirrors: Mirrors
    crop: bool  # whether to cut the window to a random part
    reversed: tuple[str, ...] = ()  # the domains whose windows may be played backwards

    def __call__(self, batch: Batch, keys: Key[Array, " batch"]) -> Batch:
        count = 3 + len(self.mirrors.axes[batch.domain])
        draws = jax.vmap(lambda key: jax.random.uniform(jax.random.fold_in(key, 4), (count,)))(keys)
        halves = [batch.inputs, batch.targets]
        if self.crop:
            halves = [_part(half, draws[:, :2]) for half in halves]
        if batch.domain in self.reversed:
            backwards = jax.tree.map(lambda x: jnp.flip(x, (1, 2, 3)), halves[::-1])
            halves = _either(draws[:, 2] < 0.5, backwards, halves)
        inputs, targets = (self.mirrors(half, batch.domain, draws[:, 3:] < 0.5) for half in halves)
        return batch.replace(inputs=inputs, targets=targets)


def cropped(grid: Sequence[int]) -> tuple[int, ...]:
    """The size of a random part. It loses a multiple of 4, so networks pad it like the whole."""
    return tuple(min(n - 4 * min(2, n // 14), _LARGEST_CROP - -n % 4) for n in grid)


def _part(fields: Fields, places: Array) -> Fields:
    """`places` has two numbers from 0 to 1 for each window, for its position along y and x."""
    _, frames, *grid = fields[min(fields)].shape
    size = cropped(grid)
    corners = (places * (np.subtract(grid, size) + 1)).astype(int)
    cut = jax.vmap(lambda x, corner: jax.lax.dynamic_slice(x, (0, *corner), (frames, *size)))
    return {name: cut(x, corners) for name, x in fields.items()}


def _either(chosen: Bool[Array, " batch"], first: Any, second: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(chosen[:, None, None, None], a, b), first, second)
