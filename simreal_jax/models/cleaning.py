"""A wrapper that hides a measurement's faults from the network, and puts its values near 1."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from einops import rearrange

from simreal_jax.data.statistics import Spread
from simreal_jax.models.gaps import cleaned
from simreal_jax.models.network import Planes, Prediction
from simreal_jax.models.wrappers import Predict


def on_cleaned_frames(predict: Predict, spreads: Sequence[Spread], residual: bool) -> Predict:
    """Replaces gaps and spurious vectors by interpolation, and adds a plane that flags them.

    Values come and go in units of each field's typical change. With `residual`, `predict` sees the
    last frame and the others' differences from it, and gives the change from the last frame.
    """
    sizes = [(s.fluctuation / s.change, s.std / s.change) for s in spreads]
    fluctuation, std = np.array(sizes, np.float32).T

    def wrapped(x: Planes) -> Prediction:
        about_zero = {"mean": np.zeros((len(spreads), 1, 1), np.float32), "scale": fluctuation}
        pair = cleaned(about_zero, rearrange(x, "b t y x f -> b f t y x"))
        x, trusted = (rearrange(each, "b f t y x -> b t y x f") for each in pair)
        given = trusted.any((1, 2, 3), keepdims=True)  # a withheld field is not a gap
        x, flags = x * fluctuation, (given & ~trusted).any(-1, keepdims=True)
        if not residual:
            return std * predict(jnp.concatenate([x / std, flags], -1))
        frames, last = x.shape[1], x[:, -1:]
        planes = jnp.concatenate([x[:, :-1] - last, last / std], 1)
        growth = np.sqrt(np.arange(1, frames + 1, dtype=np.float32) * 2 / frames)
        size = jnp.where(given, growth[:, None, None, None], std)
        return last + size * predict(jnp.concatenate([planes, flags], -1))

    return wrapped
