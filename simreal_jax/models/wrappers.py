"""Each wrapper takes a function that predicts frames, and returns one that does a little more."""

from collections.abc import Callable, Sequence

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from simreal_jax.data.pipeline import Fields
from simreal_jax.data.statistics import Scale
from simreal_jax.models.network import Planes, Prediction

Predict = Callable[[Planes], Prediction]  # on standardised values


def with_gaps_at_the_mean(predict: Predict) -> Predict:
    """Replaces each invalid input value by 0, which is the mean of its field."""
    return lambda x: predict(jnp.where(jnp.isfinite(x), x, 0))


def with_constant_planes(predict: Predict, values: Sequence[Float[Array, " batch"]]) -> Predict:
    """Appends a plane to the input for each of the values, such as a Reynolds number."""

    def wrapped(x: Planes) -> Prediction:
        planes = [jnp.broadcast_to(v.reshape(-1, 1, 1, 1, 1), (*x.shape[:-1], 1)) for v in values]
        return predict(jnp.concatenate([x, *planes], axis=-1))

    return wrapped


def around_last_frame(predict: Predict) -> Predict:
    """Predicts the change from the last frame, so that an output of zero means persistence.

    `predict` sees the last frame, and each earlier frame as its difference from the last. At each
    point, "last" means the last valid value, or the field's mean if there is none.
    """

    def wrapped(x: Planes) -> Prediction:
        valid, frame = jnp.isfinite(x), jnp.arange(x.shape[1])[:, None, None, None]
        newest = jnp.where(valid, frame, -1).max(1, keepdims=True)
        last = jnp.where(frame == newest, x, 0).sum(1, keepdims=True)
        return last + predict(jnp.where(frame == x.shape[1] - 1, last, x - last))

    return wrapped


def in_physical_units(predict: Predict, scales: Sequence[Scale]) -> Callable[[Fields], Fields]:
    """Takes and returns named fields in the data's units. `scales` gives their order."""

    def wrapped(fields: Fields) -> Fields:
        y = predict(standardised(fields, scales))
        return {s.name: y[..., i] * s.std + s.mean for i, s in enumerate(scales)}

    return wrapped


def standardised(fields: Fields, scales: Sequence[Scale]) -> Prediction:
    """Stacks (value − mean) / std of the fields, in the order of `scales`. NaN stays NaN."""
    return jnp.stack([(fields[s.name] - s.mean) / s.std for s in scales], axis=-1)
