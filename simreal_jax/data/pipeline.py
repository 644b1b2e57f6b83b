"""Batches of windows, read ahead by Grain and placed on the devices."""

import contextlib
import dataclasses
import math
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any

import grain
import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Float, UInt32

from simreal_jax.config.specs import DOMAINS
from simreal_jax.data.dataset import Dataset
from simreal_jax.data.splits import Windows
from simreal_jax.data.store import fill

# Grain's default holds 500 elements, which would be gigabytes of batches.
_READ_AHEAD = grain.ReadOptions(num_threads=2, prefetch_buffer_size=4)
# More than any run needs. With a truly endless repeat, Grain overflows on batches of one.
_EPOCHS = 2**28
_MOST_SCORED, _SCORED_VALUES = 8, 2**17  # windows in a batch, and their values of one field

Fields = dict[str, Float[Array, "batch time y x"]]  # by name, with NaN where a value is invalid
Parameters = dict[str, Float[Array, " batch"]]  # flow parameters by name, such as "Re"
Seeds = UInt32[Array, "batch 2"] | None  # for each window's dropout or noise; None means no dropout


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Batch:
    """Windows in physical units. A window that is all NaN is padding, and is never counted."""

    inputs: Fields
    targets: Fields
    parameters: Parameters
    domain: str = dataclasses.field(metadata={"static": True})  # "sim" or "exp"
    seeds: Seeds = None
    fed_back: bool | None = None  # true in a rollout, once the inputs are forecasts

    @property
    def windows(self) -> int:
        """The number of windows in the batch, including padding."""
        return len(next(iter(self.inputs.values())))

    @property
    def grid(self) -> tuple[int, ...]:
        """The number of points in y and x."""
        return next(iter(self.inputs.values())).shape[2:]

    def member(self, index: Array, of: int) -> "Batch":
        """One batch of a group. Their rows alternate, so each device has its share of all."""
        return jax.tree.map(lambda x: x.reshape(-1, of, *x.shape[1:])[:, index], self)

    def replace(self, **changes: Any) -> "Batch":
        """A copy with other values for some attributes."""
        return dataclasses.replace(self, **changes)


def data_mesh(batch_size: int = 0, frames: int = 1, devices: list | None = None) -> Mesh:
    """Arranges the devices along two axes, which divide a batch's windows and their frames.

    Frames are divided among devices only if that reduces the padding of a batch of this size.
    """
    count = len(devices := devices or jax.devices())
    shapes = [(count // n, n) for n in range(1, count + 1) if count % n == frames % n == 0]
    shape = min(shapes, key=lambda shape: (-batch_size % shape[0], shape[0] > batch_size))
    return Mesh(np.reshape(devices, shape), ("batch", "frames"))


def batch_layout(
    mesh: Mesh,
    domain: str,
    batch_size: int,
    window: tuple[int, ...],
    fields: Sequence[str],
    parameters: Sequence[str],
    inputs: Sequence[str] = (),
) -> Batch:
    """The shapes and shardings of a batch, padded to fill the mesh. `window` is (time, y, x).

    The `inputs` are the `fields` too, unless they are given.
    """
    size = padded_size(batch_size, mesh)

    def array(shape: tuple[int, ...], *axes: str) -> Any:
        sharding = NamedSharding(mesh, PartitionSpec(*axes))
        return jax.ShapeDtypeStruct(shape, np.float32, sharding=sharding)

    frames = array((size, *window), "batch", "frames")
    given, targets = (dict.fromkeys(names, frames) for names in (inputs or fields, fields))
    return Batch(given, targets, dict.fromkeys(parameters, array((size,), "batch")), domain)


def padded_size(batch_size: int, mesh: Mesh) -> int:
    """The rows of a batch, with the padding that gives every device as many."""
    return batch_size + -batch_size % mesh.shape["batch"]


def replicated(mesh: Mesh) -> NamedSharding:
    """The sharding that puts a whole copy of an array on every device."""
    return NamedSharding(mesh, PartitionSpec())


def training_batches(
    dataset: Dataset, domain: str, batch_size: int, seed: int, first: int, mesh: Mesh
) -> Generator[Batch]:
    """Endless shuffled batches from number `first` on. Batch n depends on the seed and n alone."""
    windows = dataset.windows[domain]["train"]
    order = _shuffled(windows, domain, seed).batch(batch_size)[first:]
    return _stream(dataset, domain, windows, order, batch_size, mesh)


def training_groups(
    dataset: Dataset,
    domain: str,
    batch_size: int,
    seed: int,
    firsts: Sequence[int],
    size: int,
    mesh: Mesh,
) -> Generator[Batch]:
    """For each number in `firsts`, `size` of the `training_batches` from it on, joined as one."""
    windows = dataset.windows[domain]["train"]
    shuffled = _shuffled(windows, domain, seed)

    def indexes(first: int) -> np.ndarray:
        places = np.arange(batch_size)[:, None] + batch_size * (first + np.arange(size))
        return np.array([shuffled[place] for place in places.ravel().tolist()])

    order, rows = grain.MapDataset.source(firsts).map(indexes), padded_size(batch_size, mesh)
    # A compiled step takes NumPy arrays on a single CPU device as they are, and far more quickly.
    is_placed = mesh.size > 1 or mesh.devices.flat[0].platform != "cpu"
    return _stream(dataset, domain, windows, order, rows * size, mesh, is_placed)


def _shuffled(windows: Windows, domain: str, seed: int) -> grain.MapDataset:
    shuffle_seed = len(DOMAINS) * seed + DOMAINS.index(domain)
    return grain.MapDataset.range(len(windows)).shuffle(shuffle_seed).repeat(_EPOCHS)


def scoring_size(dataset: Dataset, domain: str, batch_size: int) -> int:
    """How many windows to score at a time: more if they are small, and as many on every device."""
    values = dataset.windows[domain]["train"].frames * math.prod(dataset.grid(domain))
    size = max(batch_size, min(_MOST_SCORED, _SCORED_VALUES // values))
    return size + -size % jax.device_count()


def ordered_batches(
    dataset: Dataset, domain: str, windows: Windows, batch_size: int, mesh: Mesh
) -> Generator[Batch]:
    """Each of the windows once, in order, with the last batch padded."""
    order = grain.MapDataset.range(len(windows)).batch(batch_size)
    return _stream(dataset, domain, windows, order, batch_size, mesh)


def _stream(
    dataset: Dataset,
    domain: str,
    windows: Windows,
    order: grain.MapDataset,
    batch_size: int,
    mesh: Mesh,
    is_placed: bool = True,
) -> Generator[Batch]:
    window = (windows.frames, *dataset.grid(domain))
    names = dataset.fields[domain], dataset.parameters, windows.framing.inputs
    layout = batch_layout(mesh, domain, batch_size, window, *names)
    like = jax.tree.leaves(layout)[0]
    parts = like.sharding.addressable_devices_indices_map(like.shape).values()
    # A host reads only the frames that its own devices hold. This marks them, as (batch, time).
    ours = np.zeros(like.shape[:2], bool)
    for part in parts:
        ours[part[:2]] = True

    shardings = jax.tree.map(lambda x: x.sharding, layout)

    def load(indexes: np.ndarray) -> Batch:
        batch = _read(dataset, domain, windows, indexes, ours)
        if not is_placed:
            return batch
        if like.sharding.is_fully_addressable:  # one call for all arrays is quicker
            return jax.device_put(batch, shardings)
        return jax.tree.map(
            lambda x, to: jax.make_array_from_callback(x.shape, to, x.__getitem__), batch, shardings
        )

    with contextlib.closing(iter(order.map(load).to_iter_dataset(_READ_AHEAD))) as batches:
        yield from batches


def _read(
    dataset: Dataset, domain: str, windows: Windows, indexes: np.ndarray, wanted: np.ndarray
) -> Batch:
    """Reads these windows and pads the batch. Frames that are not `wanted` are left unset."""
    store, (size, frames) = dataset.store, wanted.shape
    shape, fields = (size, frames, *dataset.grid(domain)), dataset.fields[domain]
    halves: list[dict] = [
        {field: _aligned(shape) for field in names}
        for names in (windows.framing.inputs or fields, fields)
    ]
    parameters: dict = {name: np.full(size, np.nan, np.float32) for name in dataset.parameters}
    for row, index in enumerate(indexes):
        name, start = windows[index]
        for parameter, column in parameters.items():
            column[row] = store.info(domain, name).parameters[parameter]
        if wanted[row].any():
            first, last = np.flatnonzero(wanted[row])[[0, -1]]
            spans = [
                (offset + first, {field: x[row, first : last + 1] for field, x in half.items()})
                for half, offset in zip(halves, (start, start + windows.framing.lead), strict=True)
            ]
            fill(store, domain, name, spans)
    inputs, targets = halves
    for values in (*inputs.values(), *targets.values()):
        values[len(indexes) :] = np.nan
    return Batch(inputs, targets, parameters, domain)


def _aligned(shape: tuple[int, ...]) -> np.ndarray:
    """An empty float32 array aligned to 64 bytes, which a CPU device can use without a copy."""
    flat = np.empty(math.prod(shape) + 16, np.float32)
    return flat[-flat.ctypes.data % 64 // 4 :][: math.prod(shape)].reshape(shape)
