"""The objective of the Sim+Real paper.

The risk of a domain d, simulation or experiment, is the mean loss of the model f with weights θ:

    R_d(θ) = mean of loss(f(θ, input), target) over the valid target values of a batch

A Joint update follows one gradient, ∇(w_sim R_sim + w_exp R_exp). In the paper both weights are 1.
The other protocols use the same sum with one domain in it.

The paper has no penalty. If the user gives one, its mean over the windows is added to each R_d.
So is the CRPS of an ensemble's members, if the run has any; see `crps.py`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jaxtyping import Bool

from simreal_jax.config.plugins import import_named
from simreal_jax.data.pipeline import Batch, Fields
from simreal_jax.errors import UserError, unknown
from simreal_jax.models.layers import Params
from simreal_jax.models.members import Perturbations
from simreal_jax.models.model import Model
from simreal_jax.models.network import Prediction
from simreal_jax.models.wrappers import Scales, standardised
from simreal_jax.training.crps import summed_crps

Spacing = tuple[float, float]  # (dy, dx)
Penalty = Callable[[Fields, Spacing], Array]  # of the model's output, in the data's units
Loss = Callable[[Prediction, Prediction], Prediction]  # of standardised values, for each element
Risks = dict[str, Array]  # by domain


def squared_error(prediction: Prediction, target: Prediction) -> Prediction:
    """The paper's loss."""
    return (prediction - target) ** 2


def huber(prediction: Prediction, target: Prediction) -> Prediction:
    """The squared error up to 1 and a straight line beyond, so that spikes count for less."""
    return 2 * optax.huber_loss(prediction, target)


class Counts(NamedTuple):
    """What a batch's sums are divided by."""

    values: Array  # the valid target values
    windows: Array  # without padding

    @classmethod
    def of(cls, batch: Batch) -> "Counts":
        """The counts of this batch."""
        valid = [(~jnp.isnan(x)).sum(dtype=jnp.float32) for x in batch.targets.values()]
        return cls(jnp.stack(valid).sum(), _is_real(batch).sum(dtype=jnp.float32))


@dataclass(frozen=True)
class Objective:
    """A model, a loss in the units of `scales`, and perhaps a penalty and a model of the noise."""

    model: Model
    scales: Scales
    loss: Loss = squared_error
    penalty: Penalty | None = None
    spacings: Mapping[str, Spacing] | None = None  # by domain, for the penalty
    noise: Perturbations | None = None

    def risk(
        self, params: Params, batch: Batch, counts: Counts | None = None, domain: str = ""
    ) -> Array:
        """R_d on a batch, where d is `domain` or else the batch's own.

        For a part of a batch, give the `counts` of the whole batch.
        """
        batch, counts = batch.replace(domain=domain or batch.domain), counts or Counts.of(batch)
        fields = self.model(params, batch)
        prediction, target = (
            jnp.stack([*standardised(each, self.scales[batch.domain]).values()], -1)
            for each in ({name: fields[name] for name in batch.targets}, batch.targets)
        )
        valid = ~jnp.isnan(target)
        losses = self.loss(jnp.where(valid, prediction, 0), jnp.where(valid, target, 0))
        if jnp.shape(losses) != target.shape:
            raise UserError("config.loss must return one value for each element, not their mean.")
        risk = jnp.where(valid, losses, 0).sum() / jnp.maximum(counts.values, 1)
        if self.noise:
            risk += summed_crps(self.noise, params, batch, fields) / jnp.maximum(counts.values, 1)
        if self.penalty:
            spacing = (self.spacings or {}).get(batch.domain, (1.0, 1.0))
            total = _summed(self.penalty, fields, spacing, _is_real(batch))
            risk += total / jnp.maximum(counts.windows, 1)
        return risk

    def joint(
        self,
        params: Params,
        batches: Mapping[str, Batch],
        weights: Mapping[str, float],
        counts: Counts | None = None,
    ) -> tuple[Array, Risks]:
        """The weighted sum of the risks on a batch of each domain, and the risks themselves."""
        risks = {domain: self.risk(params, batch, counts) for domain, batch in batches.items()}
        return sum((weights[domain] * risk for domain, risk in risks.items()), jnp.zeros(())), risks

    def gradient(
        self, params: Params, batches: Mapping[str, Batch], weights: Mapping[str, float]
    ) -> tuple[Params, Risks]:
        """The gradient of a Joint update, and the risks. `step.py` computes it in parts."""
        return jax.grad(self.joint, has_aux=True)(params, batches, weights)


def _is_real(batch: Batch) -> Bool[Array, " batch"]:
    return jnp.stack([jnp.isfinite(x).any((1, 2, 3)) for x in batch.inputs.values()]).any(0)


def _summed(
    penalty: Penalty, fields: Fields, spacing: Spacing, is_real: Bool[Array, " batch"]
) -> Array:
    """The penalty sees one window at a time, so that dividing a batch cannot change its value."""

    def of_window(window: Fields, is_real: Array) -> Array:
        # Padding must not give a gradient, even where the penalty's own is NaN.
        window = {
            n: jnp.where(is_real, x, jax.lax.stop_gradient(x))[None] for n, x in window.items()
        }
        value = penalty(window, spacing)
        if value is None or jnp.shape(value) != ():
            raise UserError("config.penalty must return one number, such as a mean.")
        return jnp.where(is_real, value, 0)

    return jax.vmap(of_window)(fields, is_real).sum()


def loss_named(name: str) -> Loss:
    """The function for a value of `config.loss`."""
    if name in (known := {"mse": squared_error, "huber": huber}):
        return known[name]
    if ":" not in name:
        raise unknown("loss", name, [*known, "your own as module:name"])
    return _function(name, "A loss must be a function of (prediction, target).")


def penalty_named(name: str) -> Penalty | None:
    """The function for a value of `config.penalty`, if there is one."""
    return _function(name, "A penalty must be a function of (fields, spacing).") if name else None


def _function(name: str, rule: str) -> Callable:
    if not callable(function := import_named(name)):
        raise UserError(f"{name} cannot be used. {rule}")
    return function
