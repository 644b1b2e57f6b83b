"""The accelerators that `simreal fit` can compile for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Device:
    """One chip."""

    memory_gb: float
    usable: float  # the share that JAX reserves by default; from jaxlib 0.12.2 it may take more
    extra: str  # of this package, which brings the compiler


DEVICES = {"v5e": Device(17.18, 0.98, "tpu"), "h100": Device(84.94, 0.75, "cuda")}
