"""Several processes that make one run. All compute and save; the first also writes the rest."""

import jax
import numpy as np
from jax.experimental import multihost_utils

from simreal_jax.errors import UserError


def join(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """Waits for the other processes. Given nothing, it asks the cluster or the TPU who they are."""
    if coordinator is None and processes is None and process_id is None:
        try:
            return jax.distributed.initialize()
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
