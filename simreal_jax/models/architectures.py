"""Building the network that a config names, whether it is built in or the user's own."""

import dataclasses
from typing import Any

import jax

from simreal_jax.config.checking import parse
from simreal_jax.config.plugins import import_named
from simreal_jax.config.presets import ARCHITECTURES
from simreal_jax.config.specs import ModelSpec
from simreal_jax.errors import UserError, unknown
from simreal_jax.models.network import Network

_AMPERE = 8  # the compute capability of the first NVIDIA GPUs that multiply in bfloat16


def network_class(name: str) -> type[Network]:
    """The class for a value of `model.architecture`."""
    if name in ARCHITECTURES:
        name = f"simreal_jax.models.networks.{name}:{ARCHITECTURES[name]}"
    elif ":" not in name:
        raise unknown("architecture", name, [*ARCHITECTURES, "your own as module:Name"])
    if not (isinstance(found := import_named(name), type) and issubclass(found, Network)):
        raise UserError(
            f"{name} cannot be used. A network must be a subclass of simreal_jax.Network."
        )
    return found


def build_network(spec: ModelSpec, frames: int, planes: int, precision: str = "auto") -> Network:
    """The network for inputs of this many frames, and of at most this many planes."""
    kind = network_class(spec.architecture)
    if not kind.frames_are_tokens:
        spec = dataclasses.replace(spec, max_frames=frames, max_fields=planes)
    inherited = {field.name for field in dataclasses.fields(Network)}
    own = {f.name: f.default for f in dataclasses.fields(kind) if f.name not in inherited}
    options = {}
    for name, _, text in (entry.partition("=") for entry in spec.options):
        if name not in own:
            raise unknown(f"option of {spec.architecture}:", name, own)
        options[name] = parse(f"The option {name}", text, own[name])
    network = kind(spec, precision_on(jax.local_devices()[0], precision), **options)
    network.check()
    return network


def precision_on(device: Any, precision: str) -> str:
    """Resolves "auto": float32 on a CPU or an old GPU, such as a T4, and bfloat16 elsewhere.

    Training on a CPU may choose bfloat16; see `training/arithmetic.py`.
    """
    if precision != "auto":
        return precision
    generation = str(getattr(device, "compute_capability", "")).partition(".")[0]
    is_old = generation.isdigit() and int(generation) < _AMPERE
    return "float32" if device.platform == "cpu" or is_old else "bfloat16"
