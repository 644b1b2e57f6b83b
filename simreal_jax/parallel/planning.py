"""Choosing the mesh of devices for a run, and the size of its micro-batches."""

import math
from collections.abc import Iterable

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from simreal_jax.data.pipeline import data_mesh
from simreal_jax.models.network import Network

# What a window keeps for the backward pass, in numbers for each token, layer and unit of `dim`.
# It is rounded up from what XLA allots on a TPU and on a GPU.
_ACTIVATIONS = 45
_FRAMES_AS_CHANNELS = 8  # a U-Net keeps as much as this many frames of tokens
_USABLE_MEMORY = 0.85
# The numbers in the residual stream of a micro-batch on a CPU, if frames are channels or tokens.
_CACHED, _CACHED_TOKENS = 2**15, 2**17
# The FLOPs that are worth one call from Python. A CPU runs some operations far slower in a loop.
_CALL_ON_CPU, _CALL_ON_ACCELERATOR = 5e7, 2e11
_LARGEST_GROUP, _GROUP_BYTES = 20, 2**24


def choose_mesh(network: Network, batch_size: int, frames: int, devices: list, pmap: bool) -> Mesh:
    """Splits a window's frames only where that splits the work. Elsewhere the batch is padded."""
    # A CPU's flat matmuls gather some frames again, which costs more than a little padding.
    is_worth_it = devices[0].platform != "cpu" or 2 * (-batch_size % len(devices)) > batch_size
    splits = network.frames_are_tokens and is_worth_it and not pmap and not network.fused
    return data_mesh(batch_size, frames if splits else 1, devices)


def updates_in_a_call(flops: float, batch_bytes: int, platform: str) -> int:
    """How many updates of this cost to send to the devices together, so that they never wait."""
    worth = _CALL_ON_CPU if platform == "cpu" else _CALL_ON_ACCELERATOR
    return max(1, min(_LARGEST_GROUP, int(worth / max(flops, 1)), _GROUP_BYTES // batch_bytes))


def windows_in_cache(network: Network, frames: int, points: int) -> int:
    """How many windows of this many grid points a CPU should work on at a time."""
    stream = points * network.spec.dim // network.spec.patch**2
    return max(1, (_CACHED_TOKENS // frames if network.frames_are_tokens else _CACHED) // stream)


def windows_in_memory(
    network: Network, weights: int, windows: Iterable[tuple[int, ...]], memory: float
) -> int:
    """How many windows should fit in `memory` bytes. Each domain's is (frames, H, W, fields)."""
    spec, sizes = network.spec, []
    for frames, *grid, fields in windows:
        frames = frames if network.frames_are_tokens else _FRAMES_AS_CHANNELS
        tokens = frames * math.prod(grid) / spec.patch**2
        sizes.append(tokens * spec.dim * (_ACTIVATIONS * spec.depth + 4 * fields))
    free = _USABLE_MEMORY * memory - 5 * 4 * weights  # float32, with Adam and two gradients
    return max(1, int(free / max(sizes) / jnp.dtype(network.precision).itemsize))


def device_memory() -> int:
    """The bytes that JAX may use on one device, or 0 if its allocator does not say."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 0)
