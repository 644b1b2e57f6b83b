"""The one kind of model: a pure function of weights and a batch, which returns named fields.

A network becomes a model through `NetworkModel`. The classes in `wrappers.py`, `cleaning.py` and
`symmetries.py` each take a model and are one. So are the baselines and their ensemble.

Models are frozen dataclasses, so two that are equal share their compiled code.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import flax.errors
import jax
import jax.numpy as jnp

from simreal_jax.data.pipeline import Batch, Fields
from simreal_jax.errors import UserError
from simreal_jax.models.adaptation import merged
from simreal_jax.models.layers import Params
from simreal_jax.models.network import Network

Model = Callable[[Any, Batch], Fields]  # it never reads the batch's targets
Predict = Callable[[Batch], Fields]  # a model with its weights, which is all that scoring needs


@dataclass(frozen=True)
class NetworkModel:
    """Stacks the inputs into a network's planes, and gives names to the planes that it returns.

    An invalid value enters as 0, which is the mean of a standardised field.
    """

    network: Network
    fields: tuple[str, ...]  # by slot; a field keeps its slot whichever others are present
    extras: tuple[str, ...] = ()  # inputs that are not predicted
    parameters: tuple[str, ...] = ()  # each becomes a constant plane

    def __call__(self, params: Params, batch: Batch) -> Fields:
        names = [name for name in self.fields if name in batch.inputs]
        planes = [batch.inputs[name] for name in (*names, *self.extras)]
        shape = planes[0].shape
        for name in self.parameters:
            planes.append(jnp.broadcast_to(batch.parameters[name].reshape(-1, 1, 1, 1), shape))
        x, slots = jnp.stack(planes, -1), [self.fields.index(name) for name in names]
        kind, expected = type(self.network).__name__, (*shape, len(slots))
        try:
            # Accelerators round the inputs of float32 matmuls unless told not to.
            with jax.default_matmul_precision("highest"):
                y = self.network.apply(
                    {"params": merged(params)}, jnp.where(jnp.isfinite(x), x, 0), slots, batch.seeds
                )
        except (flax.errors.ScopeParamShapeError, flax.errors.ScopeParamNotFoundError) as error:
            raise UserError(
                f"The weights of {kind} do not suit an input of shape {x.shape}. Their shapes must "
                f"not depend on the grid, nor on which fields a domain has. {error}"
            ) from None
        if (found := getattr(y, "shape", type(y).__name__)) != expected:
            raise UserError(f"{kind} must return an array of shape {expected}, and gave {found}.")
        return dict(zip(names, jnp.unstack(jnp.asarray(y, jnp.float32), axis=-1), strict=True))


@dataclass(frozen=True)
class Compiled:
    """The same model under `jax.jit`. Fields that are also inputs keep the order of the inputs."""

    model: Model

    def __call__(self, weights: Any, batch: Batch) -> Fields:
        # Without these two, scoring and every block of a rollout share one compilation.
        found = _compiled(self.model, weights, batch.replace(targets={}, fed_back=None))
        return {name: found[name] for name in batch.inputs if name in found} | found


_compiled = jax.jit(lambda model, weights, batch: model(weights, batch), static_argnums=0)
