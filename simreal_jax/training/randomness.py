"""The random part of an update: the task's augmentations, and the seeds of dropout."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import UInt32

from simreal_jax.config.specs import DOMAINS
from simreal_jax.data.pipeline import Batch
from simreal_jax.tasks.base import Augmentation


@dataclass(frozen=True)
class Randomness:
    """It depends only on the seed, the domain, the batch's number and a window's place in it."""

    seed: int
    augmentations: tuple[Augmentation, ...]

    def bits(self, domain: str, number: Array, windows: int) -> UInt32[Array, "windows 4"]:
        """A window's row is the same however many rows follow it, so padding changes nothing."""
        key = jax.random.fold_in(jax.random.key(self.seed), DOMAINS.index(domain))
        return jax.random.bits(jax.random.fold_in(key, number), (windows, 4), jnp.uint32)

    def apply(self, batch: Batch, bits: UInt32[Array, "windows 4"]) -> Batch:
        """Augments the batch, and gives it its seeds."""
        for augmentation in self.augmentations:
            batch = augmentation(batch, jax.random.wrap_key_data(bits[:, :2]))
        return batch.replace(seeds=bits[:, 2:])
