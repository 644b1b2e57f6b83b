"""One update: the objective's gradient, taken in parts for the trained weights, and then Adam."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from clu.metrics import Average
from jax import Array

from simreal_jax.config.stages import Stage
from simreal_jax.data.pipeline import Batch
from simreal_jax.models.adaptation import EVERYTHING, replaced, trainable
from simreal_jax.models.layers import Params
from simreal_jax.parallel.layout import Layout, after
from simreal_jax.training.objective import Counts, Objective, Risks
from simreal_jax.training.protocols import optimizer_of
from simreal_jax.training.randomness import Randomness

# Each domain's risk and perhaps the gradients' "cosine", averaged since the last report.
Losses = dict[str, Average]


class State(NamedTuple):
    """What an update changes."""

    params: Params
    optimizer: optax.OptState
    drawn: dict[str, Array]  # the number of each domain's next batch, int32


@dataclass(frozen=True)
class Step:
    """Everything that the updates of one stage depend on."""

    objective: Objective
    stage: Stage
    randomness: Randomness
    layout: Layout
    level: int = EVERYTHING  # of fine-tuning, which says what weights are trained
    cosine: bool = False  # whether to report the cosine between the two domains' gradients
    group: int = 1  # the most updates that one call of `several` makes

    def __call__(
        self, state: State, losses: Losses, batches: Mapping[str, Batch]
    ) -> tuple[State, Losses]:
        """Makes one update, and adds its risks to the `losses`."""
        trained = trainable(state.params, self.level)
        gradient, values = self.gradient(state, batches)
        updates, optimizer = optimizer_of(self.stage).update(gradient, state.optimizer, trained)
        params = replaced(state.params, jax.tree.map(jnp.add, trained, updates))
        drawn = state.drawn | {domain: state.drawn[domain] + 1 for domain in self.stage.weights}
        losses = {k: losses[k].merge(Average.from_model_output(v)) for k, v in values.items()}
        return State(params, optimizer, drawn), losses

    def several(
        self, state: State, losses: Losses, groups: Mapping[str, Batch], count: Array
    ) -> tuple[State, Losses]:
        """Makes `count` updates, on the first batches of each domain's group."""

        def update(index: Array, carried: tuple[State, Losses]) -> tuple[State, Losses]:
            return self(*carried, {d: g.member(index, self.group) for d, g in groups.items()})

        return jax.lax.fori_loop(0, count, update, (state, losses))

    def gradient(self, state: State, batches: Mapping[str, Batch]) -> tuple[Params, Risks]:
        """Equals `Objective.gradient`, but holds one micro-batch of one domain at a time."""
        layout, trained = self.layout, trainable(state.params, self.level)

        def joint(trained: Params, part: Batch, counts: Counts) -> tuple[Array, Risks]:
            params = replaced(state.params, trained)
            return self.objective.joint(params, {part.domain: part}, self.stage.weights, counts)

        total, sums = jax.tree.map(jnp.zeros_like, trained), []
        values: Risks = {}
        for domain in self.stage.weights:
            batch = after(total, batches[domain])
            bits = functools.partial(self.randomness.bits, domain, state.drawn[domain])
            batch = self.randomness.apply(batch, layout.own_rows(bits, batch.windows))
            counts = layout.total(Counts.of(batch))
            gradient = jax.grad(functools.partial(joint, counts=counts), has_aux=True)
            total, risks = layout.accumulate(gradient, trained, batch, total)
            values |= layout.total(risks)
            sums.append(layout.total(total))
        if self.cosine:
            values["cosine"] = _cosine(sums[0], optax.tree.sub(sums[1], sums[0]))
        return sums[-1], values

    def start(self, params: Params, drawn: Mapping[str, int]) -> tuple[State, Losses]:
        """The state with a fresh optimiser, which has nothing for frozen weights, and no losses."""
        optimizer = optimizer_of(self.stage).init(trainable(params, self.level))
        names = [*self.stage.weights, "cosine"] if self.cosine else self.stage.weights
        counters = {domain: jnp.int32(number) for domain, number in drawn.items()}
        return State(params, optimizer, counters), dict.fromkeys(names, Average.empty())


def _cosine(a: Params, b: Params) -> Array:
    lengths = optax.tree.norm(a) * optax.tree.norm(b)
    return optax.tree.vdot(a, b) / jnp.where(lengths > 0, lengths, 1)
