"""What DMD, Taylor and Linear have in common: each advances the cleaned fluctuations of a flow."""

from collections.abc import Callable, Sequence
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
        return self.fields(arrays, fluctuations(arrays, batch.inputs), [*batch.inputs])

    def fields(self, arrays: Arrays, x: Fluctuations, names: Sequence[str]) -> Fields:
        """The forecast from the `fluctuations` of the named fields, in the data's units."""
        x, rows = self.bounded(arrays, x), {name: sorted(names).index(name) for name in names}
        return {n: arrays["mean"][i] + arrays["scale"][i] * x[:, i] for n, i in rows.items()}

    def bounded(self, arrays: Arrays, x: Fluctuations) -> Fluctuations:
        """The next fluctuations, within their limit."""
        limit = arrays["limit"][:, None, None, None]
        with jax.default_matmul_precision("highest"):  # they subtract large, similar terms
            return self.advance(arrays, x).clip(-limit, limit)


def fluctuations(arrays: Arrays, inputs: Fields) -> Fluctuations:
    """The cleaned input, which is the same for every method."""
    xp = inputs[min(inputs)].__array_namespace__()
    return cleaned(arrays, xp.stack([inputs[name] for name in sorted(inputs)], 1))[0]


def uses_numpy() -> bool:
    """On one CPU device NumPy is about as fast as JAX, and it has nothing to compile."""
    return jax.device_count() == 1 and jax.default_backend() == "cpu"
