"""A wrapper that hides a measurement's faults from the network, and puts its values near 1."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

from simreal_jax.data.pipeline import Batch, Fields
from simreal_jax.models.gaps import cleaned
from simreal_jax.models.model import Model
from simreal_jax.models.wrappers import Scales

FLAGS = "(filled)"  # the name of the added input, which is 1 where a value was interpolated


@dataclass(frozen=True)
class Cleaned:
    """Replaces gaps and spurious vectors by interpolation, and adds the input `FLAGS`.

    Values come and go in units of each field's typical change. With `residual`, the model inside
    sees the last frame and the others' differences from it, and gives the change from the last.
    """

    model: Model
    scales: Scales
    residual: bool

    def __call__(self, weights: Any, batch: Batch) -> Fields:
        scales = [s for s in self.scales[batch.domain] if s.name in batch.inputs]
        sizes = [(s.fluctuation / s.change, s.std / s.change) for s in scales]
        fluctuation, std = np.array(sizes, np.float32).T[..., None, None, None]
        about_zero = {"mean": np.zeros((len(scales), 1, 1), "f4"), "scale": fluctuation.ravel()}
        x, trusted = cleaned(about_zero, jnp.stack([batch.inputs[s.name] for s in scales], 1))
        given = trusted.any((2, 3, 4), keepdims=True)  # a withheld field is not a gap
        x, flags = x * fluctuation, (given & ~trusted).any(1).astype(x.dtype)

        def predicted(planes: Any) -> Any:
            inputs = {s.name: planes[:, i] for i, s in enumerate(scales)}
            found = self.model(weights, batch.replace(inputs=inputs | {FLAGS: flags}))
            return jnp.stack([found[s.name] for s in scales], 1)

        if self.residual:
            frames, last = x.shape[2], x[:, :, -1:]
            growth = np.sqrt(np.arange(1, frames + 1, dtype=np.float32) * 2 / frames)
            size = jnp.where(given, growth[:, None, None], std)
            y = last + size * predicted(jnp.concatenate([x[:, :, :-1] - last, last / std], 2))
        else:
            y = std * predicted(x / std)
        return {s.name: y[:, i] for i, s in enumerate(scales)}
