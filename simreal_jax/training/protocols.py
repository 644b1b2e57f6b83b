"""How a protocol runs. A protocol is a sequence of stages, which `config/stages.py` lists.

Simulation only   minimise R_sim
Experiment only   minimise R_exp
Sim→Exp           minimise R_sim, and then R_exp
Joint             minimise R_sim + R_exp
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from optax.contrib import MuonDimensionNumbers

from simreal_jax.config.specs import DOMAINS
from simreal_jax.config.stages import Stage
from simreal_jax.models.layers import Params
from simreal_jax.training.soap import scale_by_soap


def run_stages(
    train: Callable[[Params, Stage], Params], stages: Iterable[Stage], params: Params
) -> Params:
    """Each stage trains the weights that the stage before it left. Nothing else is passed on."""
    return functools.reduce(train, stages, params)


def optimizer_of(stage: Stage) -> optax.GradientTransformation:
    """The paper uses Adam, with a learning rate that falls to zero along a cosine."""
    if stage.optimizer == "soap":
        return _soap(stage)
    if stage.optimizer == "muon":
        return _muon(stage)
    return optax.adam(optax.cosine_decay_schedule(stage.learning_rate, stage.steps), b2=stage.beta2)


def _soap(stage: Stage) -> optax.GradientTransformation:
    """The rate rises quickly, stays for the first 30% of the stage, and falls linearly."""

    def rate(done: Any) -> jax.Array:
        rising, falling = (done + 1) / (0.02 * stage.steps), (1 - done / stage.steps) / 0.7
        return stage.learning_rate * jnp.minimum(1, jnp.minimum(rising, falling))

    return optax.chain(
        optax.clip_by_global_norm(0.01),  # so that every batch counts alike, whatever its faults
        scale_by_soap(stage.beta2),
        optax.add_decayed_weights(0.25, functools.partial(jax.tree.map, lambda x: x.ndim > 1)),
        optax.scale_by_learning_rate(rate),
    )


def _muon(stage: Stage) -> optax.GradientTransformation:
    """Muon for the matrices, and Adam for the biases. The rate rises quickly and falls linearly."""
    peak, rising = stage.learning_rate, stage.steps // 30
    falling = optax.linear_schedule(peak, 0, stage.steps - rising)
    rate = optax.join_schedules([optax.linear_schedule(0, peak, rising), falling], [rising])

    def as_matrix(x: jax.Array) -> MuonDimensionNumbers | None:
        return MuonDimensionNumbers(tuple(range(x.ndim - 1)), -1) if x.ndim > 1 else None

    muon = optax.contrib.muon(
        rate,
        ns_steps=4,
        beta=0.9,
        weight_decay=0.1,
        adam_b2=stage.beta2,
        muon_weight_dimension_numbers=functools.partial(jax.tree.map, as_matrix),
        consistent_rms=0.2,
    )
    return optax.chain(optax.clip_by_global_norm(1.0), muon)


def batches_drawn(stages: Iterable[Stage], step: int) -> dict[str, int]:
    """How many batches each domain has given after `step` updates of the whole protocol."""
    drawn = dict.fromkeys(DOMAINS, 0)
    for stage in stages:
        done = min(step, stage.steps)
        for domain in stage.weights:
            drawn[domain] += done
        step -= done
    return drawn
