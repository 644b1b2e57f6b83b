"""What the fused kernels need of a Hopper GPU (H100, H200), through Pallas's Mosaic GPU back end.

A kernel copies tiles from the GPU's memory to shared memory, multiplies them on the tensor cores,
works on the products in registers, and copies tiles back. A copy may run past the end of an array:
it then reads zeros, and writes nothing there.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jax.typing import DTypeLike

from simreal_jax.models.kernels.shapes import TILE

Ref = Any  # an array that a kernel reads or writes in place

_SWIZZLE = 128  # bytes in a row of a tile
_Union = getattr(pl, "RefUnion", None) or plgpu.RefUnion  # jax 0.12.2 moves it


@dataclass(frozen=True)
class Tile:
    """Two views of one piece of shared memory.

    The tensor cores read groups of eight rows, and a copy to that view needs whole groups in the
    array too. In a tile of `TILE` bfloat16 columns the groups follow one another, so a copy can use
    a view without them.
    """

    values: Ref
    rows: Ref  # for `load` and `store`


def launch(
    body: Callable[..., None], results: Any, grid: Mapping[str, int], scratch: Sequence[Any]
) -> Callable[..., Any]:
    """A function that runs `body(*arguments, *results, *scratch)` at each point of the grid."""

    def kernel(*refs: Ref) -> None:
        body(
            *refs[: -len(scratch)],
            *jax.tree.map(_opened, list(scratch), list(refs[-len(scratch) :])),
        )

    kernel.__name__ = body.__name__
    return plgpu.kernel(
        kernel,
        out_type=results,
        scratch_types=scratch,
        grid=tuple(grid.values()),
        grid_names=tuple(grid),
        compiler_params=plgpu.CompilerParams(
            approx_math=True, lowering_semantics=plgpu.LoweringSemantics.Lane
        ),
    )


def _opened(scratch: Any, ref: Ref) -> Tile | Ref:
    if isinstance(scratch, plgpu.Barrier):
        return ref
    return Tile(*ref) if isinstance(scratch, _Union) else Tile(ref, ref)


def position(name: str) -> Array:
    """The index of this run of the kernel along the named axis of the grid."""
    return jax.lax.axis_index(name)


def tile(dtype: DTypeLike, rows: int = TILE, columns: int = TILE) -> Any:
    """Scratch that the body receives as a `Tile`."""
    shape, swizzle = (rows, columns), plgpu.SwizzleTransform(_SWIZZLE)
    groups = plgpu.TilingTransform((8, _SWIZZLE // jnp.dtype(dtype).itemsize))
    values = plgpu.SMEM(shape, dtype, transforms=(groups, swizzle))
    if columns != groups.tiling[1]:
        return values
    return _Union(values, plgpu.SMEM(shape, dtype, transforms=(swizzle,)))


def barrier(copies: int) -> Any:
    """Scratch on which to `wait` for this many calls of `load`."""
    return plgpu.Barrier(num_arrivals=copies)


def load(source: Ref, rows: Ref, barrier: Ref) -> None:
    """Starts a copy to shared memory."""
    plgpu.copy_gmem_to_smem(source, rows, barrier)


def wait(barrier: Ref) -> None:
    """Returns when the barrier's copies have arrived."""
    plgpu.barrier_wait(barrier)


def write(tile: Tile, values: Array) -> None:
    """Puts values in a tile, where the tensor cores and `store` can see them."""
    tile.values[...] = values.astype(tile.values.dtype)
    plgpu.commit_smem()


def store(rows: Ref, destination: Ref) -> None:
    """Starts a copy from shared memory."""
    plgpu.copy_smem_to_gmem(rows, destination)


def finish() -> None:
    """Returns when every `store` has read its tile. A kernel must not end before that."""
    plgpu.wait_smem_to_gmem(0, wait_read_only=True)


def transposed(tile: Tile) -> Ref:
    """A transposed view of the tile for `product`. No data is copied."""
    return tile.values.transpose((1, 0))


def accumulate(
    shape: tuple[int, int], terms: Callable[[Callable[[Any, Ref], None]], None]
) -> Array:
    """The float32 sum of the products that `terms` gives to its argument, `add(a, b)`.

    `add` returns when the product before this one has been computed.
    """

    def scoped(total: Ref) -> Array:
        def add(a: Any, b: Ref) -> None:
            plgpu.wgmma(total, a, b)
            plgpu.wgmma_wait(1)

        terms(add)
        return total[...]

    return pl.run_scoped(scoped, plgpu.ACC(shape, jnp.float32))


def product(a: Any, b: Ref) -> Array:
    """`a @ b` in float32. `b` is in shared memory, and `a` is there or in registers."""
    return accumulate((a.shape[0], b.shape[1]), lambda add: add(a, b))


def indices(shape: tuple[int, int]) -> tuple[Array, Array]:
    """The row and the column of each value of a product, as uint32."""
    row, column = (
        plgpu.broadcasted_iota(jnp.uint32, shape, axis, layout=plgpu.Layout.WGMMA)
        for axis in (0, 1)
    )
    return row, column


def each_row(values: Array, shape: tuple[int, ...]) -> Array:
    """One value for each row of a product, repeated along the row."""
    return jax.lax.broadcast_in_dim(values, shape, (0,))


def each_column(source: Ref, shape: tuple[int, ...]) -> Array:
    """Reads one value for each column of a product, and repeats it down the column."""
    whole = [()] if "idx" in inspect.signature(plgpu.load).parameters else []  # for jax 0.10
    values = plgpu.load(source, *whole, layout=plgpu.Layout.WGMMA.reduce(0), optimized=False)
    return plgpu.layout_cast(jax.lax.broadcast_in_dim(values, shape, (1,)), plgpu.Layout.WGMMA)
