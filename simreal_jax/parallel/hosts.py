"""Several processes that make one run. All compute and save; the first also writes the rest."""

import contextlib
import ctypes
import os
import signal
from collections.abc import Iterator

import jax
import numpy as np
from jax.experimental import multihost_utils

from simreal_jax.errors import UserError

_jax_sigterm: list[int] = []  # the address of JAX's handler, once the processes have joined


def join(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """Waits for the other processes. Given nothing, it asks the cluster or the TPU who they are."""
    _initialize(coordinator, processes, process_id)
    # JAX's handler only takes note of SIGTERM, so it is put aside until a loop can answer it.
    _jax_sigterm[:] = [_swap_sigterm(signal.SIG_DFL)]


@contextlib.contextmanager
def sigterm_for_jax() -> Iterator[None]:
    """Lets JAX take SIGTERM, which `reached_preemption_sync_point` then reports on every host."""
    usual = [_swap_sigterm(handler) for handler in _jax_sigterm]
    try:
        yield
    finally:
        for handler in usual:
            _swap_sigterm(handler)


def _swap_sigterm(handler: int) -> int:
    """Sets the handler and returns the previous one, which Python cannot do for JAX's."""
    swap = ctypes.CDLL(None).signal
    swap.argtypes, swap.restype = [ctypes.c_int, ctypes.c_size_t], ctypes.c_size_t
    return swap(signal.SIGTERM, handler)


def _slurm_gpus() -> list[int] | None:
    """All the node's GPUs if Slurm started one task on each node. JAX would take only one."""
    tasks, nodes = os.getenv("SLURM_NTASKS"), os.getenv("SLURM_STEP_NUM_NODES")
    count = int(os.getenv("SLURM_GPUS_ON_NODE", 0))
    is_free = "JAX_LOCAL_DEVICE_IDS" not in os.environ
    return list(range(count)) if count and tasks and tasks == nodes and is_free else None


def _initialize(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    if coordinator is None and processes is None and process_id is None:
        try:
            return jax.distributed.initialize(local_device_ids=_slurm_gpus())
        except ValueError:
            raise UserError(
                "No cluster was detected. Give `coordinator`, `processes` and `process_id`."
            ) from None
    if not (coordinator and processes and process_id in range(processes)) or ":" not in coordinator:
        raise UserError(
            "Give all of `coordinator='HOST:PORT'`, `processes='N'` and "
            "`process_id`, from 0 to N − 1."
        )
    on_loopback = coordinator.startswith(("127.", "localhost:"))
    jax.distributed.initialize(
        coordinator,
        processes,
        process_id,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator if on_loopback else None,
    )


def is_first() -> bool:
    """Whether this process is the one that writes logs and results."""
    return jax.process_index() == 0


def meet(name: str) -> None:
    """Returns once every process has come this far."""
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices(name)


def all_agree(answer: bool) -> bool:
    """Whether every process says yes. All of them must ask."""
    if jax.process_count() == 1:
        return answer
    return bool(multihost_utils.process_allgather(np.array(answer)).all())
