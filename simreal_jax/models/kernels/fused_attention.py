"""Attention along short axes, as one kernel for the forward pass and one for the backward pass.

A sequence is far shorter than the 64 rows that a tensor core multiplies. So several sequences share
a tile, and a mask keeps them apart. The copies into the tile gather them from wherever their axis
puts them, which replaces every transpose. The attention weights and the dropout mask never leave
the registers: the backward pass computes both again.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import pallas as pl
from jaxtyping import Float, UInt32

from simreal_jax.models.dropout import kept
from simreal_jax.models.kernels import hopper
from simreal_jax.models.kernels.attention import Axis
from simreal_jax.models.kernels.hopper import Ref, Tile
from simreal_jax.models.kernels.mlp import Tokens
from simreal_jax.models.kernels.shapes import TILE
from simreal_jax.models.layers import add_bias, linear


def attention(x: Tokens, axes: Sequence[Axis], heads: int, rate: float) -> list[Tokens]:
    """The plain `attention`, for heads of `TILE` features and axes of at most `TILE` tokens.

    One matmul projects `x` for all axes, and one matmul projects and adds up their results.
    """
    if x.shape[-1] != heads * TILE:
        raise ValueError(f"The fused attention needs heads of {TILE} features.")
    kernel = jnp.concatenate([w for a in axes for w in (a.query[0], a.key, a.value[0])], 1)
    zeros = jnp.zeros(x.shape[-1])
    bias = jnp.concatenate([b for a in axes for b in (a.query[1], zeros, a.value[1])])
    seeds = [a.seeds for a in axes if a.seeds is not None]
    stacked = jnp.stack(seeds, 1) if seeds else jnp.zeros((len(x), len(axes), 2), jnp.uint32)
    # The barriers keep XLA from merging these matmuls with others, and slicing the result apart.
    qkv = linear(jax.lax.optimization_barrier(x), kernel)
    y = _attend(qkv, bias, stacked, tuple(a.axis for a in axes), rate if seeds else 0)
    kernels, biases = zip(*(a.output for a in axes), strict=True)
    y = jax.lax.optimization_barrier(linear(y, jnp.concatenate(kernels)))
    return [add_bias(y, jnp.stack(biases).sum(0))]


@functools.partial(jax.custom_vjp, nondiff_argnums=(3, 4))
def _attend(
    qkv: Float[Array, "batch ... axes*3*dim"],
    bias: Float[Array, " axes*3*dim"],
    seeds: UInt32[Array, "batch axes 2"],
    axes: tuple[int, ...],
    rate: float,
) -> Float[Array, "batch ... axes*dim"]:
    """The result along each axis. `qkv` and `bias` hold q, k and v for one axis after another."""
    return _forward(qkv, bias, seeds, axes, rate)[0]


@dataclass(frozen=True)
class _Group:
    """The sequences that one run of a kernel works on: one head of a few neighbours in a window."""

    shape: tuple[int, ...]  # of the token grid, with the batch first
    axis: int
    heads: int
    part: int = 0  # the place of the axis among those attended along
    number: Array | int = 0  # among the window's tiles for this axis

    @property
    def pitch(self) -> int:
        """The number of rows of a tile that each sequence takes."""
        return max(8, pl.next_power_of_2(self.shape[self.axis]))

    @property
    def sequences(self) -> int:
        """The number of sequences along this axis in one window."""
        return math.prod(self.shape[1:]) // self.shape[self.axis]

    @property
    def count(self) -> int:
        """How many tiles the window's sequences take."""
        return pl.cdiv(self.sequences, TILE // self.pitch)

    def load(self, array: Ref, field: int, tile: Tile, barrier: Ref) -> None:
        """Starts `TILE // pitch` copies. A last tile is filled up with the last sequence."""
        for sequence, rows in self._slots(tile):
            last = jnp.minimum(sequence, self.sequences - 1)
            hopper.load(self._in(array, field, last), rows, barrier)

    def store(self, values: Array, tile: Tile, array: Ref, field: int) -> None:
        """Writes (TILE, TILE) values to the array, by way of the tile."""
        hopper.write(tile, values)
        for sequence, rows in self._slots(tile):
            copy = functools.partial(hopper.store, rows, self._in(array, field, sequence))
            pl.when(sequence < self.sequences)(copy)

    def columns(self, field: int) -> pl.Slice | slice:
        """The columns of this head, in an array whose last axis has several fields of all heads."""
        return pl.ds((field * self.heads + hopper.position("head")) * TILE, TILE)

    def add_biases(self, bias: Ref, q: Tile, v: Tile) -> None:
        """Adds the biases of q and v in the kernel. XLA would need a pass over the memory."""
        for i, tile in ((0, q), (2, v)):
            row = hopper.each_column(bias.at[self.columns(3 * self.part + i)], (TILE, TILE))
            hopper.write(tile, tile.values[...].astype(jnp.float32) + row)

    def weights(self, q: Tile, k: Tile, seeds: Ref, rate: float) -> tuple[Array, Callable]:
        """The (TILE, TILE) attention weights, and the function that applies their dropout."""
        row, column = hopper.indices(shape := (TILE, TILE))
        length, shift = self.shape[self.axis], np.uint32(self.pitch.bit_length() - 1)
        query, key = row & np.uint32(self.pitch - 1), column & np.uint32(self.pitch - 1)
        allowed = (row >> shift == column >> shift) & (key < length)
        logits = jnp.where(allowed, hopper.product(q.values, hopper.transposed(k)), -jnp.inf)
        weights = jnp.exp(logits - hopper.each_row(logits.max(1), shape))
        weights *= hopper.each_row(1 / weights.sum(1), shape)
        if not rate:
            return weights, lambda x: x
        # Each weight's index in the plain version's array, (sequences, heads, length, length).
        sequence = (row >> shift) + jnp.uint32(self.number * (TILE // self.pitch))
        head = sequence * self.heads + jnp.uint32(hopper.position("head"))
        first, second = (seeds[hopper.position("window"), self.part, i] for i in (0, 1))
        keep = kept((head * length + query) * length + key, first, second, rate)
        return weights, lambda x: jnp.where(keep, x * (1 / (1 - rate)), 0)

    def real(self) -> Array:
        """A mask for a tile, which is false in the rows that only pad the last tile."""
        first = jnp.uint32(self.number * TILE)
        return hopper.indices((TILE, TILE))[0] + first < self.sequences * self.pitch

    def _slots(self, tile: Tile) -> list[tuple[Array | int, Ref]]:
        together = TILE // self.pitch
        return [
            (self.number * together + i, tile.rows.at[pl.ds(i * self.pitch, self.pitch)])
            for i in range(together)
        ]

    def _in(self, array: Ref, field: int, sequence: Array | int) -> Ref:
        index: list = []
        for axis, size in reversed(list(enumerate(self.shape))[1:]):
            if axis == self.axis:
                # A start that is traced lets the slice run past the end of the axis.
                index.insert(0, pl.ds(0 * hopper.position("window"), self.pitch))
            else:
                index.insert(0, jax.lax.rem(sequence, size))
                sequence = jax.lax.div(sequence, size)
        return array.at[hopper.position("window"), *index, self.columns(field)]


def _launch(
    body: Callable,
    tiles: Sequence[_Group],
    results: object,
    loaded: int,
    spare: int,
    dtype: np.dtype,
) -> Callable:
    """Runs `body(tile, barrier, *arguments, *results, *scratch)` on every tile of every axis."""

    def kernel(*refs: Ref) -> None:
        first, number = 0, hopper.position("tile")
        for tile, barrier in zip(tiles, refs[-len(tiles) :], strict=True):
            here = _Group(tile.shape, tile.axis, tile.heads, tile.part, number - first)
            run = functools.partial(body, here, barrier, *refs[: -len(tiles)])
            pl.when((number >= first) & (number < first + tile.count))(run)
            first += tile.count

    kernel.__name__ = body.__name__.strip("_")
    grid = {
        "window": tiles[0].shape[0],
        "tile": sum(t.count for t in tiles),
        "head": tiles[0].heads,
    }
    barriers = [hopper.barrier(loaded * TILE // tile.pitch) for tile in tiles]
    return hopper.launch(kernel, results, grid, [hopper.tile(dtype)] * (loaded + spare) + barriers)


def _tiles(qkv: Array, axes: tuple[int, ...]) -> list[_Group]:
    heads = qkv.shape[-1] // (3 * len(axes) * TILE)
    return [_Group(qkv.shape[:-1], axis, heads, i) for i, axis in enumerate(axes)]


def _forward(
    qkv: Array, bias: Array, seeds: Array, axes: tuple[int, ...], rate: float
) -> tuple[Array, tuple]:
    def _attention(at: _Group, barrier: Ref, *refs: Ref) -> None:
        qkv, bias, seeds, out, q, k, v = refs
        for i, tile in enumerate((q, k, v)):
            at.load(qkv, 3 * at.part + i, tile, barrier)
        hopper.wait(barrier)
        at.add_biases(bias, q, v)
        weights, drop = at.weights(q, k, seeds, rate)
        at.store(hopper.product(drop(weights).astype(qkv.dtype), v.values), q, out, at.part)
        hopper.finish()

    out = jax.ShapeDtypeStruct((*qkv.shape[:-1], qkv.shape[-1] // 3), qkv.dtype)
    saved = qkv, bias, seeds
    return _launch(_attention, _tiles(qkv, axes), out, 3, 0, qkv.dtype)(*saved), saved


def _backward(axes: tuple[int, ...], rate: float, saved: tuple, cotangent: Array) -> tuple:
    def _attention_gradient(at: _Group, barrier: Ref, *refs: Ref) -> None:
        qkv, bias, seeds, d_out, d_qkv, d_bias, q, k, v, g, spare = refs
        for i, tile in enumerate((q, k, v)):
            at.load(qkv, 3 * at.part + i, tile, barrier)
        at.load(d_out, at.part, g, barrier)
        hopper.wait(barrier)
        at.add_biases(bias, q, v)

        def put(i: int, gradient: Array, tile: Tile) -> None:
            at.store(gradient, tile, d_qkv, 3 * at.part + i)
            total = jnp.where(at.real(), gradient, 0).sum(0)
            d_bias[hopper.position("window"), hopper.position("tile"), at.columns(i)] = total

        # Each result takes the tile of an operand that is no longer needed.
        weights, drop = at.weights(q, k, seeds, rate)
        hopper.write(spare, drop(weights))
        d_weights = drop(hopper.product(g.values, hopper.transposed(v)))
        put(2, hopper.product(hopper.transposed(spare), g.values), v)
        mean = hopper.each_row((weights * d_weights).sum(1), weights.shape)
        hopper.write(spare, weights * (d_weights - mean))
        put(0, hopper.product(spare.values, k.values), g)
        put(1, hopper.product(hopper.transposed(spare), q.values), k)
        hopper.finish()

    qkv = saved[0]
    tiles = _tiles(qkv, axes)
    counts = [tile.count for tile in tiles]
    sums = jax.ShapeDtypeStruct((len(qkv), sum(counts), qkv.shape[-1] // len(axes)), jnp.float32)
    results = jax.ShapeDtypeStruct(qkv.shape, qkv.dtype), sums
    d_qkv, d_bias = _launch(_attention_gradient, tiles, results, 4, 1, qkv.dtype)(*saved, cotangent)
    d_bias = [part.sum((0, 1)) for part in jnp.split(d_bias, np.cumsum(counts[:-1]), 1)]
    return d_qkv, jnp.concatenate(d_bias), None


_attend.defvjp(_forward, _backward)
