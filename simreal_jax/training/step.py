"""The compiled update that every protocol runs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from clu.metrics import Average
from jax import Array
from jax.sharding import Mesh, PartitionSpec

from simreal_jax.config.specs import DOMAINS, AugmentSpec
from simreal_jax.data.pipeline import Batch, replicated
from simreal_jax.errors import UserError
from simreal_jax.models.adaptation import replaced, trainable
from simreal_jax.models.layers import Params
from simreal_jax.models.predictor import Forecaster
from simreal_jax.training.augmentation import augment
from simreal_jax.training.protocols import Stage

# Each domain's risk and perhaps the gradients' "cosine", averaged since the last report.
Losses = dict[str, Average]


class State(NamedTuple):
    """What an update changes."""

    params: Params
    optimizer: optax.OptState
    drawn: dict[str, Array]  # the number of each domain's next batch, int32


Step = Callable[[State, Losses, Mapping[str, Batch]], tuple[State, Losses]]


@dataclass(frozen=True)
class Objective:
    """The risks of the domains, and how their gradients are computed."""

    forecaster: Forecaster
    augmentation: AugmentSpec
    unmeasured: tuple[str, ...]  # the fields that only the simulation has
    seed: int
    mesh: Mesh
    micro_batch: int  # the most windows that one device works on at a time
    pmap: bool = False  # whether each device sees its own windows alone, not a sharded whole

    def accumulate(
        self,
        gradient: Params,
        state: State,
        stage: Stage,
        domain: str,
        batch: Batch,
    ) -> tuple[Params, Array]:
        """Adds the trained weights' gradient of the batch's weighted risk; also returns the risk.

        A risk is the mean squared error, standardised, over the valid values of the batch. What is
        random depends on the seed, the domain, the batch's number and the window's place in it.
        """
        forecaster, windows = self.forecaster, len(jax.tree.leaves(batch)[0])
        params, weight, number = state.params, stage.weights[domain], state.drawn[domain]
        key = jax.random.fold_in(jax.random.key(self.seed), DOMAINS.index(domain))
        # Element i of a draw is the same whatever its length, so padding changes no window's key.
        devices = self.mesh.size if self.pmap else 1
        bits = jax.random.bits(jax.random.fold_in(key, number), (devices, windows, 4), jnp.uint32)
        bits = bits[jax.lax.axis_index("batch") if self.pmap else 0]
        if domain == "sim":
            keys = jax.random.wrap_key_data(bits[:, :2])
            batch = augment(batch, keys, self.augmentation, self.unmeasured)
        inputs, targets = forecaster.complete(batch.inputs), forecaster.complete(batch.targets)
        count = sum((~jnp.isnan(x)).sum(dtype=jnp.float32) for x in targets.values())
        count = jnp.maximum(self.total(count), 1)

        def share_of_risk(trained: Params, part: Batch, seeds: Array) -> Array:
            whole = replaced(params, trained)
            forecast = forecaster.standardised_forecast(whole, part.inputs, part.parameters, seeds)
            target = forecaster.standardise(part.targets)
            return weight * (jnp.where(jnp.isnan(target), 0, forecast - target) ** 2).sum() / count

        def add(total: Params, part: tuple[Batch, Array]) -> tuple[Params, Array]:
            differentiate = self._on_each_device(jax.value_and_grad(share_of_risk))
            share, addition = differentiate(trainable(params, stage.level), *part)
            return jax.tree.map(jnp.add, total, addition), share

        parts = jax.tree.map(
            self._in_parts, (Batch(inputs, targets, batch.parameters), bits[:, 2:])
        )
        gradient, shares = jax.lax.scan(add, gradient, parts)
        return gradient, self.total(shares.sum()) / weight

    def total(self, tree: Any) -> Any:
        """The sum over the devices, which jit takes by itself."""
        return jax.lax.psum(tree, "batch") if self.pmap else tree

    def parts(self, windows: int) -> int:
        """How many micro-batches a batch makes, each spread evenly over the devices."""
        each = -(-windows // self.mesh.shape["batch"])
        return each // max(n for n in range(1, min(each, self.micro_batch) + 1) if each % n == 0)

    def at_a_time(self, windows: int) -> int:
        """How many of a batch's windows are in one device's micro-batch."""
        return -(-windows // self.mesh.shape["batch"]) // self.parts(windows)

    def explained(self, error: Exception, windows: int) -> Exception:
        """If the error is a device running out of memory, one that says what to do about it."""
        if "RESOURCE_EXHAUSTED" not in str(error):
            return error
        at_a_time = self.at_a_time(windows)
        advice = (
            f"Set --config.micro_batch={at_a_time // 2}, which gives the same updates"
            if at_a_time > 1
            else "Lower --config.data.frames or the size, import with a --stride, or add devices"
        )
        return UserError(
            f"A device ran out of memory with {at_a_time} window(s) at a time. {advice}."
        )

    def _on_each_device(self, function: Callable) -> Callable:
        """XLA cannot split a fused kernel, so each device calls it on its own windows."""
        if self.pmap or self.mesh.size == 1 or not getattr(self.forecaster.network, "fused", False):
            return function
        whole, windows = PartitionSpec(), PartitionSpec("batch")
        return jax.shard_map(
            lambda *arguments: jax.lax.psum(function(*arguments), "batch"),
            mesh=self.mesh,
            in_specs=(whole, windows, windows),
            out_specs=whole,
            check_vma=False,
        )

    def _in_parts(self, x: Array) -> Array:
        """(B, ...) → (parts, B / parts, ...), moving nothing between devices."""
        parts = self.parts(len(x) * (self.mesh.size if self.pmap else 1))
        return x.reshape(-1, parts, *x.shape[1:]).swapaxes(0, 1)


def _after(gradient: Params, batch: Batch) -> Batch:
    """The same batch, but not before the gradient is ready.

    XLA would otherwise start both domains at once, and hold the activations of both. On a CPU it
    schedules across an optimization barrier, so this takes a true dependency.
    """
    never = jnp.stack([leaf.ravel()[0] for leaf in jax.tree.leaves(gradient)]).max() > jnp.inf
    return jax.tree.map(lambda x: jnp.where(never, 0, x), batch)


def _cosine(a: Params, b: Params) -> Array:
    lengths = optax.tree.norm(a) * optax.tree.norm(b)
    return optax.tree.vdot(a, b) / jnp.where(lengths > 0, lengths, 1)


def make_step(objective: Objective, stage: Stage) -> Step:
    """One update, from a single gradient of the stage's weighted risks. It donates the state."""

    def step(state: State, losses: Losses, batches: Mapping[str, Batch]) -> tuple[State, Losses]:
        trained = trainable(state.params, stage.level)
        gradient, sums = jax.tree.map(jnp.zeros_like, trained), []
        values, drawn = {}, dict(state.drawn)
        for domain in stage.weights:
            batch = _after(gradient, batches[domain])
            gradient, values[domain] = objective.accumulate(gradient, state, stage, domain, batch)
            sums.append(objective.total(gradient))
            drawn[domain] += 1
        if stage.cosine:
            values["cosine"] = _cosine(sums[0], optax.tree.sub(sums[1], sums[0]))
        updates, optimizer = stage.optimizer.update(sums[-1], state.optimizer, trained)
        params = replaced(state.params, jax.tree.map(jnp.add, trained, updates))
        losses = {k: losses[k].merge(Average.from_model_output(v)) for k, v in values.items()}
        return State(params, optimizer, drawn), losses

    if not objective.pmap:
        return jax.jit(step, donate_argnums=0, out_shardings=replicated(objective.mesh))
    mapped = jax.pmap(step, "batch", in_axes=(None, None, 0), out_axes=None, donate_argnums=0)
    return lambda state, losses, batches: mapped(
        state,
        losses,
        jax.tree.map(lambda x: x.reshape(objective.mesh.size, -1, *x.shape[1:]), batches),
    )


def empty_losses(stage: Stage) -> Losses:
    """Averages of nothing, for the stage's domains."""
    return dict.fromkeys([*stage.weights, *["cosine"] * stage.cosine], Average.empty())
