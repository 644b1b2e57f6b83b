"""How a protocol runs. A protocol is a sequence of stages, which `config/stages.py` lists.

Simulation only   minimise R_sim
Experiment only   minimise R_exp
Sim→Exp           minimise R_sim, and then R_exp
Joint             minimise R_sim + R_exp
"""

import functools
from collections.abc import Callable, Iterable

import optax

from simreal_jax.config.specs import DOMAINS
from simreal_jax.config.stages import Stage
from simreal_jax.models.layers import Params


def run_stages(
    train: Callable[[Params, Stage], Params], stages: Iterable[Stage], params: Params
) -> Params:
    """Each stage trains the weights that the stage before it left. Nothing else is passed on."""
    return functools.reduce(train, stages, params)


def optimizer_of(stage: Stage) -> optax.GradientTransformation:
    """Adam, with a learning rate that falls to zero along a cosine during the stage."""
    return optax.adam(optax.cosine_decay_schedule(stage.learning_rate, stage.steps), b2=stage.beta2)


def batches_drawn(stages: Iterable[Stage], step: int) -> dict[str, int]:
    """How many batches each domain has given after `step` updates of the whole protocol."""
    drawn = dict.fromkeys(DOMAINS, 0)
    for stage in stages:
        done = min(step, stage.steps)
        for domain in stage.weights:
            drawn[domain] += done
        step -= done
    return drawn
