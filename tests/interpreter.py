"""Runs the fused kernels' own code on a CPU, by standing in for what `hopper.py` asks of the GPU.

It is strict where the GPU would be silently wrong. Scratch and results start as NaN. A load spoils
its tile at once and fills it only at `wait`. A store reads its tile only at `finish`.
"""

import contextlib
import math
from dataclasses import dataclass, field, replace
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import pallas as pl

from simreal_jax.models.kernels import hopper


@dataclass
class View:
    """Some elements of a buffer, at the flat places `offset + index`, where `inside` is true.

    The index stays in NumPy, since gathers and scatters are slow to compile.
    """

    machine: "Machine"
    buffer: list
    index: np.ndarray
    offset: object = 0
    inside: object = True

    @property
    def shape(self):
        return self.index.shape

    @property
    def dtype(self):
        return self.buffer[0].dtype

    def __len__(self):
        return self.shape[0]

    @property
    def at(self):
        return _Slicer(self)

    def transpose(self, axes):
        assert self.inside is True
        return replace(self, index=self.index.transpose(axes))

    def places(self, active=True):
        """One past the buffer's end marks none."""
        return jnp.where(self.inside & active, self.offset + self.index, self.buffer[0].size)

    def stretch(self):
        """The part of the buffer, if it is one stretch that is known while tracing."""
        first, flat = self.index.flat[0], self.index.ravel()
        if self.inside is True and np.array_equal(flat, first + np.arange(flat.size)):
            return slice(first, first + flat.size)
        return None

    def __getitem__(self, key):
        view = self.at[key]
        if part := view.stretch():
            return self.buffer[0][part].reshape(view.shape)
        return self.buffer[0].at[view.places()].get(mode="fill", fill_value=0)

    def __setitem__(self, key, values):
        view, old, active = self.at[key], self.buffer[0], self.machine.active
        if part := view.stretch():
            new = jnp.broadcast_to(values, view.shape).astype(old.dtype).ravel()
            new = new if active is True else jnp.where(active, new, old[part])
            self.buffer[0] = jax.lax.dynamic_update_slice(old, new, (part.start,))
        else:
            self.buffer[0] = old.at[view.places(active)].set(values, mode="drop")


@dataclass
class _Slicer:
    view: View

    def __getitem__(self, key):
        index, offset, inside = self.view.index, self.view.offset, self.view.inside
        parts = () if key is ... else key if isinstance(key, tuple) else (key,)
        for axis, part in reversed(list(enumerate(parts))):
            start, steps = (
                (part.start, np.arange(part.size))
                if isinstance(part, pl.Slice)
                else (part, np.array(0))
            )
            size, first = index.shape[axis], index.take([0], axis)
            stride = int((index.take([min(1, size - 1)], axis) - first).flat[0])
            steps = steps.reshape(-1, *[1] * (index.ndim - axis - 1))
            if np.ndim(inside):
                assert inside.shape[axis] == 1, "this axis has been sliced already"
            if isinstance(start, jax.Array) or start + steps.max() >= size:
                index, offset = first + stride * steps, offset + stride * start
                inside = (inside & (start + steps < size)).reshape(
                    *[1] * (index.ndim - max(np.ndim(inside), steps.ndim)),
                    *np.broadcast_shapes(np.shape(inside), steps.shape),
                )
            else:
                index = first + stride * (start + steps)
            if not isinstance(part, pl.Slice):
                index, inside = (
                    index.squeeze(axis),
                    inside.squeeze(axis) if np.ndim(inside) else inside,
                )
        return replace(self.view, index=index.astype(np.int32), offset=offset, inside=inside)


@dataclass
class Barrier:
    copies: int
    pending: list = field(default_factory=list)


class Machine:
    """One run of a kernel's body after another. Both sides of a `when` run, and one writes."""

    def launch(self, body, results, grid, scratch):
        shapes, tree = jax.tree.flatten(results)

        def run(number, outputs, arguments):
            self.place = dict(zip(grid, jnp.unravel_index(number, (*grid.values(),)), strict=True))
            self.active, self.stores = True, []
            views = [self._view(x) for x in (*arguments, *outputs)]
            body(*views, *jax.tree.map(lambda make: make(), list(scratch)))
            assert not self.stores, "the kernel ended before its stores"
            return [view.buffer[0].reshape(view.shape) for view in views[len(arguments) :]]

        def kernel(*arguments):
            unset = [jnp.full(x.shape, jnp.nan, x.dtype) for x in shapes]
            count = math.prod(grid.values())
            return tree.unflatten(
                jax.lax.fori_loop(0, count, lambda i, x: run(i, x, arguments), unset)
            )

        return kernel

    def _view(self, x):
        return View(self, [jnp.ravel(x)], np.arange(x.size, dtype=np.int32).reshape(x.shape))

    def when(self, condition):
        def run(function):
            before, self.active = self.active, self.active & condition
            function()
            self.active = before

        return run

    def position(self, name):
        return self.place[name]

    def tile(self, dtype, rows=hopper.TILE, columns=hopper.TILE):
        return lambda: hopper.Tile(*[self._view(jnp.full((rows, columns), jnp.nan, dtype))] * 2)

    def barrier(self, copies):
        return lambda: Barrier(copies)

    def load(self, source, rows, barrier):
        assert source.shape == rows.shape and source.dtype == rows.dtype
        rows[...] = jnp.nan
        barrier.pending.append((rows, source[...]))

    def wait(self, barrier):
        assert len(barrier.pending) == barrier.copies, "the kernel would hang, or not wait"
        while barrier.pending:
            rows, values = barrier.pending.pop()
            rows[...] = values

    def write(self, tile, values):
        tile.values[...] = values.astype(tile.values.dtype)

    def store(self, rows, destination):
        assert destination.shape == rows.shape and destination.dtype == rows.dtype
        self.stores.append((self.active, rows, destination))

    def finish(self):
        """The stores to one buffer make one scatter."""
        by_buffer = {}
        while self.stores:
            active, rows, to = self.stores.pop()
            pair = to.places(active).ravel(), rows[...].ravel()
            by_buffer.setdefault(id(to.buffer), (to.buffer, []))[1].append(pair)
        for buffer, pairs in by_buffer.values():
            places, values = map(jnp.concatenate, zip(*pairs, strict=True))
            buffer[0] = buffer[0].at[places].set(values, mode="drop")

    def accumulate(self, shape, terms):
        """A product reads its tiles late: when the next one is added, or at the end."""
        total, waiting = [jnp.zeros(shape)], []

        def add(*operands):
            while waiting:
                a, b = (x[...].astype(jnp.float32) for x in waiting.pop())
                total[0] += a @ b
            if operands:
                waiting.append(operands)

        terms(add)
        add()
        return total[0]

    def indices(self, shape):
        return tuple(jax.lax.broadcasted_iota(jnp.uint32, shape, axis) for axis in (0, 1))

    def each_column(self, source, shape):
        return jnp.broadcast_to(source[...], shape)


@contextlib.contextmanager
def interpreted():
    """Kernels that are traced inside this block run on a `Machine`."""
    machine = Machine()
    parts = {name: getattr(machine, name) for name in vars(hopper) if name in vars(Machine)}
    parts = {name: part for name, part in parts.items() if not name.startswith("_")}
    with mock.patch.multiple(hopper, **parts), mock.patch.object(pl, "when", machine.when):
        yield
