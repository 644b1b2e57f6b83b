"""The parts of a run, for those who write their own training loop."""

import contextlib
from collections.abc import Iterator

import jax
from jax import Array
from ml_collections import ConfigDict

from simreal_jax.config.checking import check
from simreal_jax.config.stages import stages_of
from simreal_jax.data.pipeline import Batch, replicated, training_batches
from simreal_jax.errors import unknown
from simreal_jax.evaluation.scoring import Scores
from simreal_jax.models.layers import Params
from simreal_jax.runs.weights import Weights
from simreal_jax.sources.datasets import open_dataset
from simreal_jax.tasks import task_of
from simreal_jax.tasks.scoring import validate
from simreal_jax.training.admission import admit
from simreal_jax.training.checks import check_settings
from simreal_jax.training.workload import Workload


class Problem:
    """The `objective`, first `params` and batches that `train` would use for this config."""

    def __init__(self, config: ConfigDict, force: bool = False) -> None:
        check_settings([spec := check(config)])
        self._task = task_of(spec)
        dataset = open_dataset(spec.data, framing=self._task.framing())
        self._dataset, self._start = admit(spec, dataset, force)
        manifest, statistics = self._start.manifest, self._start.fitted.statistics
        workload = Workload.of(manifest.config, self._dataset, statistics)
        # With these two settings, the mesh splits only whole windows, as plain `jax.jit` expects.
        self._step = workload.using(kernels="plain", parallelism="pmap").step(stages_of(spec)[0])
        self.objective = self._step.objective
        self.params = jax.device_put(self._start.params, replicated(self._step.layout.mesh))

    def batches(self, domain: str, first: int = 0) -> Iterator[Batch]:
        """Endless training batches of "sim" or "exp", augmented, from number `first` on."""
        if domain not in self._dataset.fields:
            raise unknown("domain", domain, self._dataset.fields)
        spec, random, mesh = self._task.spec, self._step.randomness, self._step.layout.mesh

        @jax.jit
        def randomised(batch: Batch, number: Array) -> Batch:
            return random.apply(batch, random.bits(domain, number, batch.windows))

        stream = training_batches(self._dataset, domain, spec.batch_size, spec.seed, first, mesh)
        with contextlib.closing(stream):
            yield from (randomised(batch, number) for number, batch in enumerate(stream, first))

    def validate(self, params: Params) -> dict[str, Scores]:
        """The scores of these weights on the validation windows, by domain and "balanced"."""
        manifest = self._start.manifest
        weights = Weights(manifest, max(manifest.stage_ends.values()), params, self._start.fitted)
        return validate(self._dataset, task_of(manifest.config).refit(self._dataset, weights))
