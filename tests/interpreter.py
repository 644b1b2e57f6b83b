"""Runs the fused kernels' own code on a CPU, by standing in for what `hopper.py` asks of the GPU.

It is strict where the GPU would be silently wrong. Scratch and results start as NaN. A load spoils
its tile at once and fills it only at `wait`. A store reads its tile only at `finish`.
"""

import contextlib
import math
from dataclasses import dataclass, field
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import pallas as pl

from simreal_jax.models.kernels import hopper


class View:
    """Some elements of a buffer, by their flat index. One past the end marks none."""

    def __init__(self, machine, buffer, index):
        self.machine, self.buffer, self.index = machine, buffer, index
        self.shape, self.dtype = index.shape, buffer[0].dtype

    def __len__(self):
        return self.shape[0]

    @property
    def at(self):
        return _Slicer(self)

    def transpose(self, axes):
        return View(self.machine, self.buffer, self.index.transpose(axes))

    def __getitem__(self, key):
        index, values = self.at[key].index, self.buffer[0]
        if _is_whole(index, values):
            return values.reshape(index.shape)
        if _is_whole(index.T, values):
            return values.reshape(index.T.shape).T
        return values.at[index].get(mode="fill", fill_value=0)

    def __setitem__(self, key, values):
        index, old, active = self.at[key].index, self.buffer[0], self.machine.active
        if _is_whole(index, old):
            new = jnp.broadcast_to(values, index.shape).astype(old.dtype).ravel()
            self.buffer[0] = new if active is True else jnp.where(active, new, old)
        else:
            self.buffer[0] = old.at[jnp.where(active, index, old.size)].set(values, mode="drop")


def _is_whole(index, values):
    """Then no gather or scatter is needed, and those are slow to compile."""
    return isinstance(index, np.ndarray) and np.array_equal(index.ravel(), np.arange(values.size))


@dataclass
class _Slicer:
    view: View

    def __getitem__(self, key):
        view, index = self.view, self.view.index
        parts = () if key is ... else key if isinstance(key, tuple) else (key,)
        for axis, part in reversed(list(enumerate(parts))):
            places = part.start + np.arange(part.size) if isinstance(part, pl.Slice) else part
            is_known = not isinstance(places, jax.Array) and isinstance(index, np.ndarray)
            if is_known and np.max(places) < index.shape[axis]:
                index = np.take(index, places, axis)
            else:
                index = jnp.take(index, places, axis, mode="fill", fill_value=view.buffer[0].size)
        return View(view.machine, view.buffer, index)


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
        before = self.active
        while self.stores:
            self.active, rows, destination = self.stores.pop()
            destination[...] = rows[...]
        self.active = before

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
