"""Windows, batches and forecasts that reach several blocks of T frames ahead."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from simreal_jax.classical.baselines import Forecast
from simreal_jax.data.dataset import Dataset
from simreal_jax.data.pipeline import Batch, Fields, data_mesh, ordered_batches
from simreal_jax.data.splits import Windows
from simreal_jax.errors import UserError
from simreal_jax.models.autoregression import blocks_ahead


def reach(dataset: Dataset, domain: str, windows: Windows) -> np.ndarray:
    """(N,), how many blocks can follow the input of each of a split's windows.

    In a clean split they end with the held-out frames. For a shipped index the rule is
    RealPDEBench's: a rollout ends before the trajectory's last frame, whatever split it runs into.
    """
    if dataset.splits[domain] == "shipped":
        ends = [dataset.store.info(domain, name).frames - 1 for name in windows.names]
    else:
        ends = [frames.max(initial=0) + 1 for frames in windows.covered().values()]
    left = np.array(ends, int)[windows.trajectory] - windows.start
    return np.maximum(left // windows.frames - 1, 1)


def rollout_windows(dataset: Dataset, domain: str, windows: Windows, blocks: int) -> Windows:
    """Those of a split's windows from which a rollout of that many blocks can be scored."""
    room = reach(dataset, domain, windows)
    if not 1 <= blocks <= room.max():
        raise UserError(
            f"The held-out {domain} frames have room for 1 to {room.max()} block(s) of "
            f"{windows.frames} frames after an input, not {blocks}. Ask for that many, or train a "
            "run that holds out longer trajectories (config.data.test)."
        )
    keep = room >= blocks
    return dataclasses.replace(
        windows, trajectory=windows.trajectory[keep], start=windows.start[keep]
    )


def rollout_batches(
    dataset: Dataset, domain: str, windows: Windows, batch_size: int, blocks: int
) -> Iterator[Batch]:
    """As `ordered_batches`, with targets of (B, blocks·T, H, W)."""

    def read(indexes: np.ndarray, shifts: np.ndarray) -> Iterator[Batch]:
        indexes, shifts = np.broadcast_arrays(indexes, shifts * windows.frames)
        trajectory, start = windows.trajectory[indexes], windows.start[indexes] + shifts
        later = dataclasses.replace(windows, trajectory=trajectory.ravel(), start=start.ravel())
        return ordered_batches(dataset, domain, later, batch_size, data_mesh())

    # Each batch is read once for each block. A last, short one is padded in a stream of its own.
    whole, rest = np.split(np.arange(len(windows)), [len(windows) // batch_size * batch_size])
    shifts = np.arange(blocks)[:, None]
    streams = [read(whole.reshape(-1, 1, batch_size), shifts)] if len(whole) else []
    streams += [read(rest, shift) for shift in shifts if len(rest)]
    batches = itertools.chain.from_iterable(streams)
    while parts := list(itertools.islice(batches, blocks)):
        yield parts[0]._replace(targets=_in_sequence([part.targets for part in parts]))


def rolled_out(forecast: Forecast, batch: Batch, blocks: int) -> Fields:
    """{field: (B, blocks·T, H, W)}, with each block forecast from the one before."""
    ahead = blocks_ahead(lambda inputs: forecast(batch._replace(inputs=inputs)), batch.inputs)
    return _in_sequence(list(itertools.islice(ahead, blocks)))


def _in_sequence(blocks: Sequence[Fields]) -> Fields:
    return _concatenated(blocks) if len(blocks) > 1 else blocks[0]


@jax.jit
def _concatenated(blocks: Sequence[Fields]) -> Fields:
    return jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=1), *blocks)
