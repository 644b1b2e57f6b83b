"""What `precision=auto` and `kernels=auto` become for a run."""

import logging
from typing import Any

import jax

from simreal_jax.config.specs import ModelSpec, RunSpec
from simreal_jax.errors import UserError
from simreal_jax.models.architectures import network_class, precision_on
from simreal_jax.models.kernels import shapes
from simreal_jax.parallel import hosts
from simreal_jax.runs.environment import cpu_bfloat16
from simreal_jax.training import trial
from simreal_jax.training.workload import Workload

_NARROWEST_BFLOAT16 = 256  # on a CPU, size Ti gains from bfloat16 and size nano does not

_log = logging.getLogger(__name__)


def settled(workload: Workload, precision: str = "", kernels: str = "") -> Workload:
    """The workload with neither setting left at "auto". Every host gets the same.

    `precision` and `kernels` are what a run that resumes has recorded.
    """
    spec, device = workload.spec, jax.local_devices()[0]
    if not precision and spec.precision == "auto" and device.platform == "cpu":
        precision = "bfloat16" if hosts.all_agree(_cpu_gains(spec.model)) else "float32"
    precision = precision or precision_on(device, spec.precision)
    workload = workload.using(precision=precision)
    wanted = fused_if_possible(workload, device).spec.kernels == "fused"
    if spec.kernels != "auto":
        return workload
    if kernels == "plain":
        return workload.using(kernels="plain")
    if not wanted:
        # Where they could never apply, as on a CPU, the run's line about its model says enough.
        reason = _obstacle(workload.spec, device) if kernels or device.platform == "gpu" else ""
    elif kernels:
        reason = ""
    else:
        _log.info("Trying the fused kernels.")
        reason = trial.objection(workload)
    if hosts.all_agree(wanted and not reason):
        return workload.using(kernels="fused")
    if reason or wanted:
        _log.info("Leaving out the fused kernels: %s.", reason or "another host cannot use them")
    return workload.using(kernels="plain")


def fused_if_possible(workload: Workload, device: Any) -> Workload:
    """The workload with the kernels that this device would use if the trial passed."""
    spec = workload.spec
    if (obstacle := _obstacle(spec, device)) and spec.kernels == "fused":
        raise UserError(f"The fused kernels cannot run: {obstacle}. Set config.kernels=auto.")
    return workload.using(kernels="plain" if obstacle or spec.kernels == "plain" else "fused")


def _cpu_gains(model: ModelSpec) -> bool:
    """Whether bfloat16 is faster than float32 here. `docs/speed.md` gives the rule."""
    gains = network_class(model.architecture).gains_from_bfloat16
    return gains and model.dim >= _NARROWEST_BFLOAT16 and "avx512_bf16" in cpu_bfloat16()


def _obstacle(spec: RunSpec, device: Any) -> str:
    if not _is_hopper(device):
        return f"they need an H100 or an H200, and the device is {device.device_kind}"
    if not network_class(spec.model.architecture).has_fused_kernels:
        return f"{spec.model.architecture} has none"
    if not shapes.covers(spec.model):
        return "they need heads of 64 features, and a model.mlp_dim that 128 divides"
    if precision_on(device, spec.precision) != "bfloat16":
        return "they need bfloat16"
    return ""


def _is_hopper(device: Any) -> bool:
    return str(getattr(device, "compute_capability", "")).startswith("9.")
