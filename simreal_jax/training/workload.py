"""The shapes of a run's updates, and how they are laid out on devices. No data is needed."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from simreal_jax.config.specs import DOMAINS, RunSpec
from simreal_jax.data.dataset import Dataset, unmeasured_fields
from simreal_jax.data.pipeline import Batch, batch_layout, data_mesh, replicated
from simreal_jax.data.sources.realpdebench.catalogue import SCENARIOS
from simreal_jax.data.statistics import Scale, Statistics
from simreal_jax.models.architectures import precision_on, training_flops
from simreal_jax.models.layers import Params
from simreal_jax.models.predictor import Forecaster
from simreal_jax.training.compilation import release_freed_memory
from simreal_jax.training.protocols import Stage
from simreal_jax.training.step import Losses, Objective, State, empty_losses, make_step

# What a window keeps for the backward pass, in numbers for each token, layer and unit of `dim`;
# rounded up from what XLA allots on a TPU and a GPU.
_ACTIVATIONS = 45
_USABLE_MEMORY = 0.85
_CACHED = 2**15  # numbers in the residual stream of a micro-batch on a CPU


@dataclass(frozen=True)
class Workload:
    """A run's settings, with each domain's grid and fields."""

    spec: RunSpec
    grids: Mapping[str, tuple[int, ...]]
    fields: Mapping[str, tuple[str, ...]]

    @classmethod
    def of(cls, spec: RunSpec, dataset: Dataset) -> "Workload":
        """That of a run on this data."""
        return cls(spec, {d: dataset.grid(d) for d in dataset.fields}, dataset.fields)

    @classmethod
    def of_scenario(cls, spec: RunSpec, scenario: str) -> "Workload":
        """That of a run on a RealPDEBench scenario at its default strides, before any download."""
        known = SCENARIOS[scenario]
        return cls(spec, dict.fromkeys(known.fields, known.grid), known.fields)

    def using(self, kernels: str) -> "Workload":
        """The same workload with "plain" or "fused" kernels."""
        return dataclasses.replace(self, spec=dataclasses.replace(self.spec, kernels=kernels))

    def batch_flops(self, domain: str) -> float:
        """The useful FLOPs of training on one of the domain's batches."""
        spec, every = self.spec, {name for names in self.fields.values() for name in names}
        planes = len(every if spec.data.zero_fill else self.fields[domain])
        planes += len(spec.data.parameters)
        window = training_flops(spec.model, spec.data.frames, self.grids[domain], planes)
        return spec.batch_size * window

    def flops(self, stage: Stage) -> float:
        """The useful FLOPs of one update."""
        return sum(map(self.batch_flops, stage.weights))

    def objective(
        self, statistics: Statistics | None = None, devices: list | None = None, memory: float = 0
    ) -> Objective:
        """What the step minimises; by default on unit scales and this process's devices.

        Its kernels are plain unless the spec says "fused". `arithmetic.settled` resolves "auto".
        """
        spec, pmap = self.spec, self.spec.parallelism == "pmap"
        mesh = self._mesh(devices or jax.devices())
        precision = precision_on(mesh.devices.flat[0].platform, spec.precision)
        names = dict.fromkeys(name for fields in self.fields.values() for name in fields)
        statistics = statistics or Statistics(
            *(tuple(Scale(n, 0, 1) for n in group) for group in (names, spec.data.parameters))
        )
        forecaster = Forecaster.of(dataclasses.replace(spec, precision=precision), statistics)
        if spec.kernels == "fused":
            network = forecaster.network.clone(fused=True)
            forecaster = dataclasses.replace(forecaster, network=network)
        unmeasured = unmeasured_fields(self.fields)
        micro_batch = spec.micro_batch or self._micro_batch(forecaster, mesh, memory)
        return Objective(forecaster, spec.augment, unmeasured, spec.seed, mesh, micro_batch, pmap)

    def _mesh(self, devices: list) -> Mesh:
        """Frames are split only where the work splits with them. Elsewhere the batch is padded."""
        spec, padding = self.spec, -self.spec.batch_size % len(devices)
        splits = (
            spec.model.architecture == "morph"  # every other network takes frames as channels
            and spec.parallelism == "jit"
            and spec.kernels != "fused"
            # A CPU's flat matmuls gather some frames again, which costs more than a little padding.
            and (devices[0].platform != "cpu" or 2 * padding > spec.batch_size)
        )
        return data_mesh(spec.batch_size, spec.data.frames if splits else 1, devices)

    def _micro_batch(self, forecaster: Forecaster, mesh: Mesh, memory: float) -> int:
        """On a CPU, as many as stay in its cache, which for the paper's model is one window.

        Elsewhere, as many as should fit.
        """
        model, frames = self.spec.model, self.spec.data.frames // mesh.shape["frames"]
        if mesh.devices.flat[0].platform == "cpu":
            stream = max(map(math.prod, self.grids.values())) * model.dim // model.patch**2
            return 1 if model.architecture == "morph" else max(1, _CACHED // stream)
        if not (memory := memory or _memory_of(jax.local_devices()[0])):
            return self.spec.batch_size  # if that is too many, the error says what to set
        if model.architecture != "morph":  # frames are channels; a U-Net keeps as much as eight
            frames = 8
        shapes = forecaster.shapes(self.spec.init)
        state = 5 * 4 * sum(x.size for x in jax.tree.leaves(shapes))  # with Adam and two gradients
        width = jnp.dtype(forecaster.network.precision).itemsize * model.dim
        window = max(
            frames
            * math.prod(grid)
            / model.patch**2
            * width
            * (_ACTIVATIONS * model.depth + 4 * len(self.fields[domain]))
            for domain, grid in self.grids.items()
        )
        return max(1, int((_USABLE_MEMORY * memory - state) / window))

    def compiled(self, objective: Objective, stage: Stage) -> jax.stages.Compiled:
        """The stage's step under jit, compiled ahead of any data."""
        step = cast(jax.stages.Wrapped, make_step(objective, stage))
        compiled = step.lower(*self.arguments(objective, stage)).compile()
        release_freed_memory()
        return compiled

    def arguments(
        self, objective: Objective, stage: Stage
    ) -> tuple[State, Losses, dict[str, Batch]]:
        """The shapes and shardings of what the stage's step takes."""
        spec, mesh = self.spec, objective.mesh

        def start(params: Params) -> tuple[State, Losses]:
            drawn = dict.fromkeys(DOMAINS, jnp.int32(0))
            return State(params, stage.start(params), drawn), empty_losses(stage)

        state, losses = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=replicated(mesh)),
            jax.eval_shape(start, objective.forecaster.shapes(spec.init)),
        )
        batches = {
            d: batch_layout(
                mesh,
                spec.batch_size,
                (spec.data.frames, *self.grids[d]),
                self.fields[d],
                spec.data.parameters,
            )
            for d in stage.weights
        }
        return state, losses, batches


def _memory_of(device: Any) -> int:
    """The bytes that JAX may use there, or 0 if its allocator does not say."""
    return (device.memory_stats() or {}).get("bytes_limit", 0)
