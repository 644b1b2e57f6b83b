"""A network for tests that are not about any network. It is quick to compile and to save."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np

import simreal_jax
from simreal_jax.models.dropout import Dropout


class Small(simreal_jax.Network):
    """Each point's frames and fields pass through one hidden layer, with dropout."""

    frames_are_tokens = True

    @nn.compact
    def __call__(self, x, slots, seeds=None):
        spec, (_, frames, *_, planes) = self.spec, x.shape
        rows = np.array([*slots, *range(len(slots) - planes, 0)])  # flow parameters come last
        shape = spec.max_fields, spec.max_frames, spec.dim
        first, last = (self.param(n, nn.initializers.normal(0.2), shape) for n in ("first", "last"))
        hidden = jnp.tanh(jnp.einsum("btyxf,ftd->byxd", x, first[rows, :frames]))
        hidden = Dropout(spec.dropout)(hidden, seeds)
        return jnp.einsum("byxd,ftd->btyxf", hidden, last[rows[: len(slots)], :frames])

    def multiplications(self, frames, grid, planes):
        return 2 * frames * grid[0] * grid[1] * planes * self.spec.dim
