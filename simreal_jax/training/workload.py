"""From a run's settings and the shapes of its data, to its objective and its compiled steps."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax

from simreal_jax.config.specs import DOMAINS, RunSpec
from simreal_jax.config.stages import Stage
from simreal_jax.data.dataset import Dataset, unmeasured_fields
from simreal_jax.data.outliers import VELOCITIES
from simreal_jax.data.pipeline import Batch, batch_layout, replicated
from simreal_jax.data.statistics import Scale, Statistics
from simreal_jax.data.tasks import reconstruction
from simreal_jax.models.architectures import precision_on
from simreal_jax.models.symmetries import cropped
from simreal_jax.parallel import planning
from simreal_jax.parallel.compilation import compile_lowered, release_freed_memory
from simreal_jax.parallel.layout import Layout
from simreal_jax.sources.realpdebench.catalogue import SCENARIOS
from simreal_jax.tasks.forecast.augmentation import Randomness
from simreal_jax.tasks.forecast.model import Forecaster
from simreal_jax.tasks.reconstruct.model import model_of
from simreal_jax.training.objective import Objective, loss_named
from simreal_jax.training.step import Losses, State, Step


@dataclass(frozen=True)
class Workload:
    """A run's settings, with each domain's grid and fields. It needs none of the data's values."""

    spec: RunSpec
    grids: Mapping[str, tuple[int, ...]]
    fields: Mapping[str, tuple[str, ...]]
    statistics: Statistics | None = None  # without them, every mean is 0 and every deviation is 1

    def __post_init__(self) -> None:
        if self.spec.reconstructs:  # which has no other targets than these
            shared = [n for n in VELOCITIES if all(n in each for each in self.fields.values())]
            has_p = "p" in self.fields.get("sim", ()) and shared[:2] == ["u", "v"]
            kept = {d: (*shared, *["p"] * (has_p and d == "sim")) for d in self.fields}
            object.__setattr__(self, "fields", kept if shared else self.fields)

    @classmethod
    def of(cls, spec: RunSpec, data: Dataset, statistics: Statistics | None = None) -> "Workload":
        """The workload of training `spec` on this data."""
        return cls(spec, {d: data.grid(d) for d in data.fields}, data.fields, statistics)

    @classmethod
    def of_scenario(cls, spec: RunSpec, scenario: str) -> "Workload":
        """The workload of a RealPDEBench scenario at its default strides, before any download."""
        known = SCENARIOS[scenario]
        return cls(spec, dict.fromkeys(known.fields, known.grid), known.fields)

    def using(self, **settings: Any) -> "Workload":
        """The same workload with other values for some keys of the spec."""
        return dataclasses.replace(self, spec=dataclasses.replace(self.spec, **settings))

    def forecaster(self) -> Forecaster:
        """Its kernels are plain unless the spec says "fused". `arithmetic.py` resolves "auto"."""
        spec, names = self.spec, dict.fromkeys(f for fields in self.fields.values() for f in fields)
        fields, parameters = (
            tuple(Scale(n, 0, 1) for n in group) for group in (names, spec.data.parameters)
        )
        statistics = self.statistics or Statistics(fields, parameters)
        model = model_of(spec, statistics)
        return dataclasses.replace(
            model, network=model.network.clone(fused=spec.kernels == "fused")
        )

    def batch_flops(self, domain: str) -> float:
        """The model FLOPs of training on one batch: three times those of the forward matmuls."""
        data, model = self.spec.data, self.forecaster()
        fields = model.statistics.fields if data.zero_fill else self.fields[domain]
        planes = len(fields) + len(data.parameters) + model.lab.cleaning
        planes = model.network.spec.max_fields if self.spec.reconstructs else planes
        grid = cropped(self.grids[domain]) if _crops(model) else self.grids[domain]
        window = model.network.multiplications(data.frames, grid, planes)
        return 6.0 * self.spec.batch_size * window

    def flops(self, stage: Stage) -> float:
        """The model FLOPs of one update."""
        return sum(map(self.batch_flops, stage.weights))

    def step(self, stage: Stage, devices: list | None = None, memory: float = 0) -> Step:
        """The stage's step on this process's devices, or on others with `memory` bytes each."""
        spec, devices = self.spec, devices or jax.devices()
        model = self.using(precision=precision_on(devices[0].platform, spec.precision)).forecaster()
        objective = Objective(model, loss_named(spec.loss))
        mirrors = {known.name: known.mirrors for known in model.statistics.domains}
        symmetries = mirrors if spec.lab.symmetries else None, _crops(model)
        randomness = Randomness(
            spec.seed,
            spec.augment,
            unmeasured_fields(self.fields),
            *symmetries,
            dict(model.statistics.origins),
        )
        layout, cosine = self._layout(model, devices, memory), len(stage.weights) == 2
        return Step(
            objective, stage, randomness, layout, spec.init.level, cosine and spec.log_cosine
        )

    def _layout(self, model: Forecaster, devices: list, memory: float) -> Layout:
        spec, network, pmap = self.spec, model.network, self.spec.parallelism == "pmap"
        mesh = planning.choose_mesh(network, spec.batch_size, spec.data.frames, devices, pmap)
        if devices[0].platform == "cpu":
            most = planning.windows_in_cache(network, max(map(math.prod, self.grids.values())))
        elif memory := memory or planning.device_memory():
            weights = sum(x.size for x in jax.tree.leaves(model.shapes(spec.init)))
            frames = spec.data.frames // mesh.shape["frames"]
            windows = [(frames, *grid, len(self.fields[d])) for d, grid in self.grids.items()]
            most = planning.windows_in_memory(network, weights, windows, memory)
        else:
            most = spec.batch_size  # if that is too many, the error says what to set
        return Layout(mesh, spec.micro_batch or most, pmap, network.fused)

    def compiled(self, step: Step) -> Any:
        """The step as a function to call. Under jit, it is compiled before any data is read."""
        update: Any = step.layout.compile(step.__call__)
        if not step.layout.pmap:
            release_freed_memory()
            update = compile_lowered(update.lower(*self.arguments(step)))
            release_freed_memory()
        return update

    def arguments(self, step: Step) -> tuple[State, Losses, dict[str, Batch]]:
        """The shapes and shardings of the step's arguments."""
        spec, data, mesh = self.spec, self.spec.data, step.layout.mesh
        params = step.objective.forecaster.shapes(spec.init)
        state, losses = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=replicated(mesh)),
            jax.eval_shape(step.start, params, dict.fromkeys(DOMAINS, 0)),
        )
        batches, every = {}, {name for names in self.fields.values() for name in names}
        inputs = reconstruction(data.frames, every).inputs if spec.reconstructs else ()
        for d in step.stage.weights:
            window = data.frames, *self.grids[d]
            batches[d] = batch_layout(
                mesh, spec.batch_size, window, self.fields[d], data.parameters, inputs
            )
        return state, losses, batches


def _crops(model: Forecaster) -> bool:
    return model.lab.symmetries and model.network.is_convolutional
