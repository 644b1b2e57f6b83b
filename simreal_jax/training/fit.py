"""Finding out whether a run fits an accelerator, by compiling its step without the device."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax

from simreal_jax.config.devices import DEVICES
from simreal_jax.config.stages import stages_of
from simreal_jax.data.output import write_file
from simreal_jax.models.architectures import precision_on
from simreal_jax.parallel.absent import absent_devices
from simreal_jax.training.arithmetic import fused_if_possible
from simreal_jax.training.checks import check_size
from simreal_jax.training.workload import Workload


@dataclass(frozen=True)
class Fit:
    """What the compiler says of one stage's update, for each device. Nothing was run."""

    stage: str
    precision: str
    micro_batches: int  # of each domain
    needed_gb: float
    available_gb: float
    temporaries_gb: float
    accessed_gb: float | None  # exact for one micro-batch, else an upper bound; TPUs only
    useful_tflop: float
    compile_seconds: float
    kernels: str = "plain"

    @property
    def fits(self) -> bool:
        """Whether the device has the memory."""
        return self.needed_gb <= self.available_gb


def is_hlo(path: Path) -> bool:
    """Whether `check_fit` could have written this file."""
    with path.open() as file:
        return file.read(40).startswith("HloModule jit___call")


def check_fit(
    workload: Workload, device: str, count: int, memory_gb: float | None, hlo: Path | None = None
) -> list[Fit]:
    """Compiles each stage for `count` devices, which have their own memory or `memory_gb`.

    With `kernels=auto` it compiles the fused kernels wherever a run would try them. The file `hlo`
    gets the optimised HLO text of the stage with the most arithmetic.
    """
    kind = DEVICES[device]
    available = (memory_gb or kind.memory_gb) * kind.usable
    check_size(workload, count, max(available, kind.memory_gb) * 1e9)  # too large even to compile
    devices = absent_devices(device, count)
    workload = fused_if_possible(workload, devices[0])
    stages = [stage for stage in stages_of(workload.spec) if stage.weights]
    fits = []
    for stage in stages:
        start, plan = time.perf_counter(), workload.step(stage, devices, available * 1e9)
        parts = plan.layout.parts(workload.spec.batch_size)
        try:
            step = workload.compiled(plan)
        except jax.errors.JaxRuntimeError as error:
            raise plan.layout.explained(error, workload.spec.batch_size) from None
        if hlo and stage is max(stages, key=workload.flops):
            write_file(hlo, step.as_text() or "")
        memory: Any = step.memory_analysis()
        cost: Any = step.cost_analysis() if device == "v5e" else None
        held = memory.argument_size_in_bytes + memory.output_size_in_bytes
        held += memory.generated_code_size_in_bytes - memory.alias_size_in_bytes
        # XLA counts a loop's body once, and the step has no other large loop and no custom kernel.
        accessed = cost and parts * cost["bytes accessed"] / 1e9
        fits.append(
            Fit(
                stage.name,
                precision_on(devices[0], workload.spec.precision),
                parts,
                (held + memory.temp_size_in_bytes) / 1e9,
                available,
                memory.temp_size_in_bytes / 1e9,
                accessed,
                workload.flops(stage) / count / 1e12,
                time.perf_counter() - start,
                workload.spec.kernels,
            )
        )
    return fits
