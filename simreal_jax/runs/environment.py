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


def environment() -> Environment:
    """The hardware and the library versions of this process."""
    cpuinfo = Path("/proc/cpuinfo")
    named = cpuinfo.exists() and re.search(r"model name\s*: (.*)", cpuinfo.read_text())
    hardware = (
        f"{jax.device_count()} × {jax.devices()[0].device_kind} in {jax.process_count()} "
        f"process(es); {os.cpu_count()} cores of {named[1] if named else platform.machine()}"
    )
    # A checkout that is run without installing has no version of its own.
    found = (each for name in _LIBRARIES.split() for each in metadata.distributions(name=name))
    versions = {package.name: package.version for package in found}
    return Environment(hardware, {"python": platform.python_version(), **versions})
