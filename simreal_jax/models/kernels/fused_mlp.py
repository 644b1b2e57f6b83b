"""The MLP, with its GELU and dropout applied to each product while that is still in registers.

The forward kernel writes the hidden layer and its slope. The backward kernel multiplies its product
by that slope. The other four matmuls need nothing added, so they are left to XLA.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental import pallas as pl

from simreal_jax.data.pipeline import Seeds
from simreal_jax.models.dropout import kept
from simreal_jax.models.kernels import hopper
from simreal_jax.models.kernels.hopper import Ref
from simreal_jax.models.kernels.mlp import Tokens
from simreal_jax.models.kernels.shapes import TILE
from simreal_jax.models.layers import Kernel, Layer, add_bias, linear

_SIDE = 2 * TILE  # of the square of the hidden layer that one run of a kernel computes
_STAGES = 3  # the pairs of tiles being copied at once. Two such kernels fit one multiprocessor.
_HALF = _SIDE, TILE


def mlp(x: Tokens, widen: Layer, narrow: Layer, seeds: Seeds, rate: float) -> Tokens:
    """The plain `mlp`, for a dim that `TILE` divides and a hidden width that 2 × `TILE` divides."""
    if seeds is None:
        seeds, rate = jnp.zeros((len(x), 2), jnp.uint32), 0
    y = _layers(x.reshape(len(x), -1, x.shape[-1]), widen, narrow[0], seeds, rate)
    return add_bias(y.reshape(x.shape), narrow[1])


@functools.partial(jax.custom_vjp, nondiff_argnums=(4,))
def _layers(x: Tokens, widen: Layer, narrow: Kernel, seeds: Array, rate: float) -> Tokens:
    """The MLP without its last bias. The tokens of a window must lie along one axis."""
    return _forward(x, widen, narrow, seeds, rate)[0]


def _launch(finish: Callable, x: Array, kernel: Array, results: tuple, *others: Array) -> tuple:
    """Computes squares of `x @ kernel`, and calls `finish` on the left and right half of each.

    `finish(half, rows, columns, tiles, barrier, *others, *results)` may overwrite its two tiles.
    """
    steps = x.shape[-1] // TILE

    def body(x: Ref, kernel: Ref, *refs: Ref) -> None:
        *refs, lefts, rights, barriers, spare = refs  # type: ignore[assignment]
        window, first = hopper.position("window"), hopper.position("column") * _SIDE
        rows = pl.ds(hopper.position("row") * _SIDE, _SIDE)

        def fetch(step: int) -> None:
            if step < steps:
                inner, i = pl.ds(step * TILE, TILE), step % _STAGES
                hopper.load(x.at[window, rows, inner], lefts[i].rows, barriers[i])
                hopper.load(kernel.at[inner, pl.ds(first, _SIDE)], rights[i].rows, barriers[i])

        def terms(add: Callable) -> None:
            for step in range(_STAGES):
                fetch(step)
            for step in range(steps):
                hopper.wait(barriers[i := step % _STAGES])
                add(lefts[i].values, rights[i].values)
                if step:  # the tiles of the step before are free
                    fetch(step - 1 + _STAGES)

        square = hopper.accumulate((_SIDE, _SIDE), terms)
        for start in (0, TILE):
            half, columns = square[:, start : start + TILE], pl.ds(first + start, TILE)
            finish(half, (window, rows, columns), lefts[:2], spare, *refs)
            hopper.finish()

    body.__name__ = finish.__name__.strip("_")
    grid = {"window": len(x), "row": pl.cdiv(x.shape[1], _SIDE), "column": kernel.shape[1] // _SIDE}
    scratch = [hopper.tile(x.dtype, *_HALF), hopper.tile(x.dtype, TILE, _SIDE), hopper.barrier(2)]
    scratch = [*([each] * _STAGES for each in scratch), hopper.barrier(1)]
    return hopper.launch(body, results, grid, scratch)(x, kernel.astype(x.dtype), *others)


def _forward(
    x: Array, widen: Layer, narrow: Array, seeds: Array, rate: float
) -> tuple[Array, tuple]:
    kernel, bias = widen

    def _mlp(h: Array, place: tuple, tiles: list, _: Ref, bias: Ref, seeds: Ref, *out: Ref) -> None:
        window, rows, columns = place
        h += hopper.each_column(bias.at[columns], _HALF)
        below = 0.5 + 0.5 * jax.lax.erf(h * 0.5**0.5)
        values = [h * below, below + h * jnp.exp(-0.5 * h * h) * (2 * math.pi) ** -0.5]
        if rate:
            row, column = hopper.indices(_HALF)
            index = (row + jnp.uint32(rows.start)) * len(bias) + column + jnp.uint32(columns.start)
            keep = kept(index, seeds[window, 0], seeds[window, 1], rate)
            values = [jnp.where(keep, each * (1 / (1 - rate)), 0) for each in values]
        for each, tile, array in zip(values, tiles, out, strict=True):
            hopper.write(tile, each)
            hopper.store(tile.rows, array.at[place])

    wide = jax.ShapeDtypeStruct((*x.shape[:2], len(bias)), x.dtype)
    hidden, slope = _launch(_mlp, x, kernel, (wide, wide), bias, seeds)
    return linear(hidden, narrow), (x, kernel, narrow, hidden, slope)


def _backward(rate: float, saved: tuple, cotangent: Array) -> tuple:
    x, kernel, narrow, hidden, slope = saved

    def _mlp_gradient(g: Array, place: tuple, tiles: list, barrier: Ref, *refs: Ref) -> None:
        slope, d_h, d_bias = refs
        hopper.load(slope.at[place], tiles[0].rows, barrier)
        hopper.wait(barrier)
        g *= tiles[0].values[...].astype(jnp.float32)
        hopper.write(tiles[1], g)
        hopper.store(tiles[1].rows, d_h.at[place])
        d_bias[place[0], hopper.position("row"), place[2]] = g.sum(0)

    sums = (len(x), pl.cdiv(x.shape[1], _SIDE), slope.shape[2])
    results = jax.ShapeDtypeStruct(slope.shape, x.dtype), jax.ShapeDtypeStruct(sums, jnp.float32)
    d_h, d_bias = _launch(_mlp_gradient, cotangent, narrow.T, results, slope)
    d_x, d_kernel = jax.vjp(linear, x, kernel)[1](d_h)
    (d_narrow,) = jax.vjp(functools.partial(linear, hidden), narrow)[1](cotangent)
    return d_x, (d_kernel, d_bias.sum((0, 1))), d_narrow, None


_layers.defvjp(_forward, _backward)
