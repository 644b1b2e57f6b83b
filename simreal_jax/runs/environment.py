"""The software and hardware that a run, or a benchmark, ran on."""

import os
import platform
import re
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import jax

_LIBRARIES = "simreal-jax jax jaxlib flax optax orbax-checkpoint grain tensorstore numpy"


@dataclass(frozen=True)
class Environment:
    """A description for people to read. No result depends on it."""

    hardware: str
    versions: dict[str, str]


def cpu_bfloat16() -> list[str]:
    """The CPU's instruction sets for bfloat16 matmuls."""
    return [name for name in ("avx512_bf16", "amx_bf16", "bf16") if name in _cpuinfo().split()]


def _cpuinfo() -> str:
    return path.read_text() if (path := Path("/proc/cpuinfo")).exists() else ""


def environment() -> Environment:
    """The hardware and the library versions of this process."""
    named = re.search(r"model name\s*: (.*)", _cpuinfo())
    hardware = (
        f"{jax.device_count()} × {jax.devices()[0].device_kind} in {jax.process_count()} "
        f"process(es); {os.cpu_count()} cores of {named[1] if named else platform.machine()}"
    )
    # A checkout that is run without installing has no version of its own.
    found = (each for name in _LIBRARIES.split() for each in metadata.distributions(name=name))
    versions = {package.name: package.version for package in found}
    return Environment(hardware, {"python": platform.python_version(), **versions})
