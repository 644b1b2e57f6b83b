"""The parts of a run, for those who write their own training loop."""

import contextlib
import dataclasses
from collections.abc import Iterator

import jax
from jax import Array
from ml_collections import ConfigDict

from simreal_jax.config.checking import check
from simreal_jax.config.stages import stages_of
from simreal_jax.data.pipeline import Batch, replicated, training_batches
from simreal_jax.errors import unknown
from simreal_jax.evaluation.scoring import Scores, validate
from simreal_jax.models.layers import Params
from simreal_jax.runs.weights import Weights
from simreal_jax.sources.datasets import open_dataset
from simreal_jax.training.admission import admit
from simreal_jax.training.checks import check_settings
from simreal_jax.training.fitting import refitted
from simreal_jax.training.workload import Workload


class Problem:
    """The `objective`, first `params` and batches that `train` would use for this config."""

    def __init__(self, config: ConfigDict, force: bool = False) -> None:
        check_settings([spec := check(config)])
        self._dataset, self._manifest, params = admit(spec, open_dataset(spec.data), force)
        workload = Workload.of(self._manifest.config, self._dataset, self._manifest.statistics)
        # With these two settings, the mesh splits only whole windows, as plain `jax.jit` expects.
        self._step = workload.using(kernels="plain", parallelism="pmap").step(stages_of(spec)[0])
        self.objective = self._step.objective
        self.params = jax.device_put(params, replicated(self._step.layout.mesh))

    def batches(self, domain: str, first: int = 0) -> Iterator[Batch]:
        """Endless training batches of "sim" or "exp", augmented, from number `first` on."""
        if domain not in self._dataset.fields:
            raise unknown("domain", domain, self._dataset.fields)
        spec, random, mesh = self._manifest.config, self._step.randomness, self._step.layout.mesh

        @jax.jit
        def randomised(batch: Batch, number: Array) -> Batch:
            return random.apply(batch, domain, random.bits(domain, number, batch.windows))

        stream = training_batches(self._dataset, domain, spec.batch_size, spec.seed, first, mesh)
        with contextlib.closing(stream):
            yield from (randomised(batch, number) for number, batch in enumerate(stream, first))

    def validate(self, params: Params) -> dict[str, Scores]:
        """The scores of these weights on the validation windows, by domain and "balanced"."""
        spec, last = self._manifest.config, max(self._manifest.stage_ends.values())
        weights = Weights(self._manifest, last, params)
        weights = dataclasses.replace(weights, params=refitted(self._dataset, weights))
        return validate(self._dataset, weights, spec.validation_windows, spec.batch_size)
