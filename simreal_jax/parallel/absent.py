"""Descriptions of accelerators that are not in this machine, for XLA to compile for."""

import os

import jax
from jax.experimental import topologies

from simreal_jax.config.devices import DEVICES
from simreal_jax.errors import UserError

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


def absent_devices(device: str, count: int) -> list:
    """`count` devices of one of the kinds in `DEVICES`. Nothing can be run on them."""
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
