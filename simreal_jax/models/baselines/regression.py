"""What DMD, Taylor and Linear have in common: each advances the cleaned fluctuations of a flow."""

from collections.abc import Callable
from dataclasses import dataclass

import jax

from simreal_jax.data.pipeline import Batch, Fields
from simreal_jax.models.baselines.sampler import Sampler
from simreal_jax.models.gaps import Arrays, Fluctuations, cleaned


@dataclass(frozen=True)
class Regression:
    """A model whose weights are the arrays from `fit`. It works in NumPy as well as in JAX."""

    fit: Callable[[Sampler], Arrays]
    advance: Callable[[Arrays, Fluctuations], Fluctuations]

    def __call__(self, arrays: Arrays, batch: Batch) -> Fields:
        names = sorted(batch.inputs)
        xp = batch.inputs[names[0]].__array_namespace__()
        x = self.bounded(arrays, cleaned(arrays, xp.stack([batch.inputs[n] for n in names], 1))[0])
        found = {n: arrays["mean"][i] + arrays["scale"][i] * x[:, i] for i, n in enumerate(names)}
        return {name: found[name] for name in batch.inputs}

    def bounded(self, arrays: Arrays, x: Fluctuations) -> Fluctuations:
        """The next fluctuations, within their limit."""
        limit = arrays["limit"][:, None, None, None]
        with jax.default_matmul_precision("highest"):  # they subtract large, similar terms
            return self.advance(arrays, x).clip(-limit, limit)
