"""Will a run fit? Compiles its step for an accelerator that need not be here."""

import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
from jax.experimental import topologies

from simreal_jax.config.devices import DEVICES
from simreal_jax.data.output import replacing
from simreal_jax.errors import UserError
from simreal_jax.training.arithmetic import fused_if_possible
from simreal_jax.training.protocols import stages_of
from simreal_jax.training.workload import Workload

# These keep libtpu from looking for a real TPU, or for the cloud's metadata server.
_ABSENT_TPU = {
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_ACCELERATOR_TYPE": "v5litepod-4",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "TPU_WORKER_ID": "0",
    "ENABLE_RUNTIME_UPTIME_TELEMETRY": "0",
    "LIBTPU_INIT_ARGS": "--enable_runtime_uptime_telemetry=false",
}
_H100 = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 minor: 12 }
gpu_device_info {
  cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES }
  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  device_memory_size: 84942979072 memory_bandwidth: 3352320000000 l2_cache_size: 52428800
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  registers_per_block_limit: 65536 registers_per_core_limit: 65536
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
}
"""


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


def check_fit(
    workload: Workload, device: str, count: int, memory_gb: float | None, hlo: Path | None = None
) -> list[Fit]:
    """For each stage, on `count` of the device, with its own memory or with `memory_gb`.

    With `kernels=auto` it compiles the fused kernels wherever a run would try them. The file `hlo`
    gets the optimised HLO text of the stage with the most arithmetic.
    """
    devices, kind = _absent(device, count), DEVICES[device]
    workload = fused_if_possible(workload, devices[0])
    stages = [stage for stage in stages_of(workload.spec) if stage.weights]
    available = (memory_gb or kind.memory_gb) * kind.usable
    objective, fits = workload.objective(devices=devices, memory=available * 1e9), []
    parts = objective.parts(workload.spec.batch_size)
    for stage in stages:
        start = time.perf_counter()
        try:
            step = workload.compiled(objective, stage)
        except jax.errors.JaxRuntimeError as error:
            raise objective.explained(error, workload.spec.batch_size) from None
        if hlo and stage is max(stages, key=workload.flops):
            with replacing(hlo) as partial:
                partial.write_text(step.as_text() or "")
        memory: Any = step.memory_analysis()
        cost: Any = step.cost_analysis() if device == "v5e" else None
        held = memory.argument_size_in_bytes + memory.output_size_in_bytes
        held += memory.generated_code_size_in_bytes - memory.alias_size_in_bytes
        # XLA counts a loop's body once, and the step has no other loop and no custom kernel.
        accessed = cost and parts * cost["bytes accessed"] / 1e9
        fits.append(
            Fit(
                stage.name,
                objective.forecaster.network.precision,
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


def _absent(device: str, count: int) -> list:
    """Devices to compile for."""
    jax.config.update("jax_platforms", "cpu")
    try:
        if device == "v5e":
            os.environ.update(_ABSENT_TPU)
            topology = topologies.get_topology_desc("v5e:2x2" if count <= 4 else "v5e:2x4", "tpu")
        else:
            shape = f"1x1x{count}"
            topology = topologies.get_topology_desc(
                device, "cuda", topology=shape, target_config=_H100
            )
    except (RuntimeError, NotImplementedError) as error:
        raise UserError(
            f"Cannot compile for {device} ({str(error)[:200]}). If its compiler is missing, run "
            f"in the project's folder: pip install '.[{DEVICES[device].extra}]'"
        ) from None
    return list(topology.devices)[:count]
