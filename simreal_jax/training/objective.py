"""The objective of the Sim+Real paper.

The risk of a domain d, simulation or experiment, is the mean loss of the model f with weights θ:

    R_d(θ) = mean of loss(f(θ, input), target) over the valid target values of a batch

A Joint update follows one gradient, ∇(w_sim R_sim + w_exp R_exp). In the paper both weights are 1.
The other protocols use the same sum with one domain in it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import optax
from jax import Array

from simreal_jax.config.plugins import import_named
from simreal_jax.data.pipeline import Batch
from simreal_jax.errors import UserError, unknown
from simreal_jax.models.layers import Params
from simreal_jax.models.network import Prediction
from simreal_jax.tasks.forecast.model import Forecaster

Loss = Callable[[Prediction, Prediction], Prediction]  # of standardised values, for each element
Risks = dict[str, Array]  # by domain


def squared_error(prediction: Prediction, target: Prediction) -> Prediction:
    """The paper's loss."""
    return (prediction - target) ** 2


def huber(prediction: Prediction, target: Prediction) -> Prediction:
    """The squared error up to 1 and a straight line beyond, so that spikes count for less."""
    return 2 * optax.huber_loss(prediction, target)


@dataclass(frozen=True)
class Objective:
    """A model and a loss."""

    forecaster: Forecaster
    loss: Loss = squared_error

    def risk(
        self, params: Params, batch: Batch, count: Array | None = None, domain: str = ""
    ) -> Array:
        """R_d on a batch. For a part of a batch, give the `count` of the whole batch."""
        model = self.forecaster.on(domain)
        prediction = model.standardised_forecast(
            params, batch.inputs, batch.parameters, batch.seeds
        )
        target = model.standardise(batch.targets)
        valid = ~jnp.isnan(target)
        losses = self.loss(jnp.where(valid, prediction, 0), jnp.where(valid, target, 0))
        if jnp.shape(losses) != target.shape:
            raise UserError("config.loss must return one value for each element, not their mean.")
        count = self.count(batch) if count is None else count
        return jnp.where(valid, losses, 0).sum() / jnp.maximum(count, 1)

    def joint(
        self,
        params: Params,
        batches: Mapping[str, Batch],
        weights: Mapping[str, float],
        count: Array | None = None,
    ) -> tuple[Array, Risks]:
        """The weighted sum of the risks on a batch of each domain, and the risks themselves."""
        risks = {d: self.risk(params, batch, count, d) for d, batch in batches.items()}
        return sum((weights[domain] * risk for domain, risk in risks.items()), jnp.zeros(())), risks

    def gradient(
        self, params: Params, batches: Mapping[str, Batch], weights: Mapping[str, float]
    ) -> tuple[Params, Risks]:
        """The gradient of a Joint update, and the risks. `step.py` computes it in parts."""
        return jax.grad(self.joint, has_aux=True)(params, batches, weights)

    def count(self, batch: Batch) -> Array:
        """The number of valid target values."""
        targets = self.forecaster.complete(batch.targets).values()
        return jnp.stack([(~jnp.isnan(x)).sum(dtype=jnp.float32) for x in targets]).sum()


def loss_named(name: str) -> Loss:
    """The function for a value of `config.loss`."""
    if name in (known := {"mse": squared_error, "huber": huber}):
        return known[name]
    if ":" not in name:
        raise unknown("loss", name, [*known, "your own as module:name"])
    if not callable(loss := import_named(name)):
        raise UserError(
            f"{name} cannot be used. A loss must be a function of (prediction, target)."
        )
    return loss
