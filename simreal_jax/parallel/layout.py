"""How a batch is divided between devices and into micro-batches. It never changes the result."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh, PartitionSpec

from simreal_jax.data.pipeline import Batch, replicated
from simreal_jax.errors import UserError
from simreal_jax.models.layers import Params

# From weights and some windows, to a gradient and a value that both add up over windows.
Gradient = Callable[[Params, Batch], tuple[Params, Any]]


@dataclass(frozen=True)
class Layout:
    """Every device holds all the weights, and a share of the windows."""

    mesh: Mesh
    micro_batch: int  # the most windows that one device works on at a time
    pmap: bool = False  # whether each device sees only its own windows, and not a sharded whole
    fused: bool = False  # whether the network has fused kernels, which XLA cannot split

    def compile(self, update: Callable) -> Callable:
        """Runs `update(state, losses, batches, ...)` on the devices, reusing the state's memory."""
        if not self.pmap:
            return jax.jit(update, donate_argnums=0, out_shardings=replicated(self.mesh))
        mapped = jax.pmap(
            lambda state, losses, batches, rest: update(state, losses, batches, *rest),
            "batch",
            in_axes=(None, None, 0, None),
            out_axes=None,
            donate_argnums=0,
        )
        return lambda state, losses, batches, *rest: mapped(
            state, losses, jax.tree.map(self._by_device, batches), rest
        )

    def accumulate(
        self, gradient: Gradient, params: Params, batch: Batch, total: Params
    ) -> tuple[Params, Any]:
        """Adds the batch's gradient to `total`, a micro-batch at a time, and sums the values."""

        def add(total: Params, part: Batch) -> tuple[Params, Any]:
            addition, value = self._on_each_device(gradient)(params, part)
            return jax.tree.map(jnp.add, total, addition), value

        total, values = jax.lax.scan(add, total, jax.tree.map(self._in_parts, batch))
        return total, jax.tree.map(jnp.sum, values)

    def total(self, tree: Any) -> Any:
        """The sum over the devices. Only pmap needs it, since jit takes such sums by itself."""
        return jax.lax.psum(tree, "batch") if self.pmap else tree

    def own_rows(self, make: Callable[[int], Array], windows: int) -> Array:
        """This device's rows of `make(n)`, which has one row for each of a batch's n windows."""
        if not self.pmap:
            return make(windows)
        return self._by_device(make(windows * self.mesh.size))[jax.lax.axis_index("batch")]

    def parts(self, windows: int) -> int:
        """How many micro-batches a batch makes, each spread evenly over the devices."""
        each = -(-windows // self.mesh.shape["batch"])
        return each // max(n for n in range(1, min(each, self.micro_batch) + 1) if each % n == 0)

    def at_a_time(self, windows: int) -> int:
        """How many of a batch's windows are in one device's micro-batch."""
        return -(-windows // self.mesh.shape["batch"]) // self.parts(windows)

    def explained(self, error: Exception, windows: int) -> Exception:
        """Replaces an out-of-memory error by one that says what to do. Others stay as they are."""
        if "RESOURCE_EXHAUSTED" not in str(error):
            return error
        advice = "Lower config.data.frames or the size, import with a `stride`, or add devices"
        if (count := self.at_a_time(windows)) > 1:
            advice = f"Set config.micro_batch={count // 2}, which gives the same updates"
        return UserError(f"A device ran out of memory with {count} window(s) at a time. {advice}.")

    def _on_each_device(self, gradient: Gradient) -> Gradient:
        if self.pmap or self.mesh.size == 1 or not self.fused:
            return gradient
        return jax.shard_map(
            lambda params, part: jax.lax.psum(gradient(params, part), "batch"),
            mesh=self.mesh,
            in_specs=(PartitionSpec(), PartitionSpec("batch")),
            out_specs=PartitionSpec(),
            check_vma=False,
        )

    def _by_device(self, x: Array) -> Array:
        return x.reshape(self.mesh.size, -1, *x.shape[1:])

    def _in_parts(self, x: Array) -> Array:
        """Adds a first axis of micro-batches, and moves nothing between devices."""
        parts = self.parts(len(x) * (self.mesh.size if self.pmap else 1))
        return x.reshape(-1, parts, *x.shape[1:]).swapaxes(0, 1)


def after(gradient: Params, batch: Batch) -> Batch:
    """Returns the batch unchanged, but not before the gradient is ready.

    XLA would otherwise start both domains at once, and hold the activations of both. On a CPU it
    schedules across an optimization barrier, so a true dependency is needed.
    """
    never = jnp.stack([leaf.ravel()[0] for leaf in jax.tree.leaves(gradient)]).max() > jnp.inf
    return jax.tree.map(lambda x: jnp.where(never, 0, x), batch)
