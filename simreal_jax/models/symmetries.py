"""The symmetries of a flow, which make more training windows and steadier forecasts.

A mirror image of a solution is a solution, if the velocity across the mirror changes its sign.
Without viscosity, so is a solution that is turned by half a circle and played backwards; all its
fields keep their signs, and the mean flow keeps its direction.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Key

from simreal_jax.data.pipeline import Batch, Fields

_MIRRORS = {"y": (2, "v"), "x": (3, "u")}  # the array's axis, and the velocity along it
_LARGEST_CROP = 48  # so that an update costs the same on any larger grid


def mirrored(fields: Fields, axes: Sequence[str], chosen: Bool[Array, "batch axis"]) -> Fields:
    """Each window, mirrored along those of the `axes` that are chosen for it."""
    for i, (axis, across) in enumerate(map(_MIRRORS.__getitem__, axes)):
        odd = {across, f"{across}_chain", f"{across}_raw", f"{across}_residual"}
        images = {n: jnp.flip(-x if n in odd else x, axis) for n, x in fields.items()}
        fields = _either(chosen[:, i], images, fields)
    return fields


def over_mirrors(forecast: Callable[[Fields], Fields], axes: Sequence[str]) -> Callable:
    """The mean of the forecasts from all mirror images of the input, each mirrored back."""
    choices = np.array([*itertools.product([False, True], repeat=len(axes))])[:, None]

    def wrapped(inputs: Fields) -> Fields:
        def one(chosen: Array) -> Fields:
            return mirrored(forecast(mirrored(inputs, axes, chosen)), axes, chosen)

        return {name: x.mean(0) for name, x in jax.lax.map(one, choices).items()}

    return wrapped if axes else forecast


def transformed(batch: Batch, keys: Key[Array, " batch"], axes: Sequence[str], crop: bool) -> Batch:
    """Each window after a random symmetry. With `crop`, it is also cut to a random part."""
    inputs, targets = batch.inputs, batch.targets
    draws = jax.vmap(lambda key: jax.random.uniform(key, (3 + len(axes),)))(keys)
    if crop:
        inputs, targets = (_part(half, draws[:, :2]) for half in (inputs, targets))
    halves = [inputs, targets]
    if inputs.keys() == targets.keys():  # only a forecast's two halves can change places
        backwards = [{n: jnp.flip(x, (1, 2, 3)) for n, x in half.items()} for half in halves[::-1]]
        halves = _either(draws[:, 2] < 0.5, backwards, halves)
    inputs, targets = (mirrored(half, axes, draws[:, 3:] < 0.5) for half in halves)
    return batch._replace(inputs=inputs, targets=targets)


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
