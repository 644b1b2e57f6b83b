"""From a run's settings and the shapes of its data, to its objective and its compiled steps."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
from flax.core import FrozenDict
from jax.sharding import Mesh

from simreal_jax.config.specs import DOMAINS, RunSpec
from simreal_jax.config.stages import Stage
from simreal_jax.data.dataset import Dataset
from simreal_jax.data.pipeline import Batch, batch_layout, data_mesh, padded_size, replicated
from simreal_jax.data.statistics import Scale, Statistics
from simreal_jax.models.architectures import precision_on
from simreal_jax.models.layers import Params
from simreal_jax.models.network import Network
from simreal_jax.parallel import planning
from simreal_jax.parallel.compilation import compile_lowered, release_freed_memory
from simreal_jax.parallel.layout import Layout
from simreal_jax.sources.realpdebench.catalogue import SCENARIOS
from simreal_jax.tasks import Task, task_of
from simreal_jax.tasks.base import FieldNames
from simreal_jax.training.objective import Objective, Spacing, loss_named, penalty_named
from simreal_jax.training.randomness import Randomness
from simreal_jax.training.step import Step


@dataclass(frozen=True)
class Workload:
    """A run's settings, with each domain's grid and fields. It needs none of the data's values."""

    spec: RunSpec
    grids: Mapping[str, tuple[int, ...]]
    fields: FieldNames
    known: Statistics | None = None  # without them, every mean is 0 and every deviation is 1
    spacings: Mapping[str, Spacing] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, spec: RunSpec, data: Dataset, statistics: Statistics | None = None) -> "Workload":
        """The workload of training `spec` on this data."""
        grids = {domain: data.grid(domain) for domain in data.fields}
        spacings = {domain: data.spacing(domain) for domain in data.fields}
        return cls(spec, grids, data.fields, statistics, spacings)

    @classmethod
    def of_scenario(cls, spec: RunSpec, scenario: str) -> "Workload":
        """The workload of a RealPDEBench scenario at its default strides, before any download."""
        known = SCENARIOS[scenario]
        return cls(spec, dict.fromkeys(known.fields, known.grid), known.fields)

    def using(self, **settings: Any) -> "Workload":
        """The same workload with other values for some keys of the spec."""
        return dataclasses.replace(self, spec=dataclasses.replace(self.spec, **settings))

    @property
    def task(self) -> Task:
        """The run's task."""
        return task_of(self.spec)

    @property
    def targets(self) -> FieldNames:
        """The fields that the model is trained on, by domain."""
        return self.task.example_fields(self.fields)

    @property
    def statistics(self) -> Statistics:
        """The `known` ones, or else those of data that is already standardised."""
        names = dict.fromkeys(name for fields in self.targets.values() for name in fields)
        groups = names, self.spec.data.parameters
        fields, parameters = (tuple(Scale(name, 0, 1) for name in group) for group in groups)
        return self.known or Statistics(fields, parameters)

    def network(self) -> Network:
        """Its kernels are plain unless the spec says "fused". `arithmetic.py` resolves "auto"."""
        return self.task.network(self.statistics).clone(fused=self.spec.kernels == "fused")

    def shapes(self) -> Params:
        """The tree of the weights, with a shape and a dtype for each leaf."""
        return self.task.shapes(self.statistics)

    def batch_flops(self, domain: str) -> float:
        """The model FLOPs of training on one batch: three times those of the forward matmuls."""
        network, batch = self.network(), self._batch(data_mesh(devices=jax.devices()[:1]), domain)
        bits = jax.ShapeDtypeStruct((batch.windows, 4), "uint32")
        batch = jax.eval_shape(self._randomness(network).apply, batch, bits)  # it may be cropped
        planes = self.task.planes(self.statistics, [*batch.targets])
        window = network.multiplications(self.spec.data.frames, batch.grid, planes)
        return 6.0 * self.spec.batch_size * window

    def flops(self, stage: Stage) -> float:
        """The model FLOPs of one update."""
        return sum(map(self.batch_flops, stage.weights))

    def step(self, stage: Stage, devices: list | None = None, memory: float = 0) -> Step:
        """The stage's step on this process's devices, or on others with `memory` bytes each."""
        spec, devices = self.spec, devices or jax.devices()
        network = self.using(precision=precision_on(devices[0], spec.precision)).network()
        objective = Objective(
            self.task.model(network, self.statistics),
            self.task.scales(self.statistics),
            loss_named(spec.loss),
            penalty_named(spec.penalty),
            FrozenDict(self.spacings),
            self.task.noise(self.statistics),
        )
        layout = self._layout(network, devices, memory)
        cosine = spec.log_cosine and len(stage.weights) == 2
        return Step(objective, stage, self._randomness(network), layout, spec.init.level, cosine)

    def grouped(self, step: Step) -> Step:
        """The step, set to make several updates in one call if they are short."""
        size = sum(4 * x.size for x in jax.tree.leaves(self.arguments(step)[2]))
        mesh = step.layout.mesh
        group = planning.updates_in_a_call(
            self.flops(step.stage) / mesh.size, size // mesh.size, mesh.devices.flat[0].platform
        )
        return dataclasses.replace(step, group=group)

    def _randomness(self, network: Network) -> Randomness:
        augmentations = self.task.augmentations(network, self.statistics, self.targets)
        return Randomness(self.spec.seed, augmentations)

    def _layout(self, network: Network, devices: list, memory: float) -> Layout:
        spec, pmap = self.spec, self.spec.parallelism == "pmap"
        mesh = planning.choose_mesh(network, spec.batch_size, spec.data.frames, devices, pmap)
        if devices[0].platform == "cpu":
            points = max(map(math.prod, self.grids.values()))
            most = planning.windows_in_cache(network, spec.data.frames, points)
        elif memory := memory or planning.device_memory():
            weights = sum(x.size for x in jax.tree.leaves(self.shapes()))
            frames = spec.data.frames // mesh.shape["frames"]
            windows = [(frames, *grid, len(self.targets[d])) for d, grid in self.grids.items()]
            most = planning.windows_in_memory(network, weights, windows, memory)
        else:
            most = spec.batch_size  # if that is too many, the error says what to set
        return Layout(mesh, spec.micro_batch or most, pmap, network.fused)

    def compiled(self, step: Step) -> Any:
        """The step as a function to call. Under jit, it is compiled before any data is read."""
        update: Any = step.layout.compile(step.several if step.group > 1 else step.__call__)
        if not step.layout.pmap:
            release_freed_memory()
            update = compile_lowered(update.lower(*self.arguments(step)))
            release_freed_memory()
        return update

    def arguments(self, step: Step) -> tuple[Any, ...]:
        """The shapes and shardings of the state, the losses, the batches and a group's count."""
        mesh = step.layout.mesh
        state, losses = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=replicated(mesh)),
            jax.eval_shape(step.start, self.shapes(), dict.fromkeys(DOMAINS, 0)),
        )
        batches = {domain: self._batch(mesh, domain, step.group) for domain in step.stage.weights}
        count = jax.ShapeDtypeStruct((), "int32", sharding=replicated(mesh))
        return (state, losses, batches, count) if step.group > 1 else (state, losses, batches)

    def _batch(self, mesh: Mesh, domain: str, group: int = 1) -> Batch:
        window, statistics = (self.spec.data.frames, *self.grids[domain]), self.statistics
        parameters = [scale.name for scale in statistics.parameters]
        names = self.targets[domain], parameters, self.task.framing(statistics.names).inputs
        return batch_layout(
            mesh, domain, group * padded_size(self.spec.batch_size, mesh), window, *names
        )
