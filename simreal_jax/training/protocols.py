"""A protocol as the stages that the one step function runs in turn."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import optax

from simreal_jax.config.specs import DOMAINS, RunSpec
from simreal_jax.config.stages import plans_of
from simreal_jax.models.adaptation import EVERYTHING, trainable
from simreal_jax.models.layers import Params


@dataclass(frozen=True)
class Stage:
    """`steps` updates on the weighted sum of some domains' risks, from a fresh optimiser state."""

    name: str
    steps: int
    weights: Mapping[str, float]  # none, in a stage that blends
    optimizer: optax.GradientTransformation
    level: int = EVERYTHING  # of fine-tuning
    cosine: bool = False  # whether to report the cosine between the domains' gradients

    def start(self, params: Params) -> optax.OptState:
        """The optimiser's first state, which has nothing for frozen weights."""
        return self.optimizer.init(trainable(params, self.level))


def stages_of(spec: RunSpec) -> tuple[Stage, ...]:
    """The run's stages. Each uses Adam with a cosine schedule that falls to zero."""
    return tuple(
        Stage(*plan, _adam(spec, plan.steps), spec.init.level, spec.log_cosine and len(plan[2]) > 1)
        for plan in plans_of(spec)
    )


def _adam(spec: RunSpec, steps: int) -> optax.GradientTransformation:
    return optax.adam(optax.cosine_decay_schedule(spec.learning_rate, steps), b2=spec.beta2)


def batches_drawn(stages: Sequence[Stage], step: int) -> dict[str, int]:
    """How many batches each domain has given after `step` updates of the whole protocol."""
    drawn = dict.fromkeys(DOMAINS, 0)
    for stage in stages:
        done = min(step, stage.steps)
        for domain in stage.weights:
            drawn[domain] += done
        step -= done
    return drawn
