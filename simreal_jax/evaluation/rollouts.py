"""The windows on which rollouts are scored. Each forecast of a rollout is one block of frames."""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np
from jaxtyping import Int

from simreal_jax.data.dataset import Dataset
from simreal_jax.data.pipeline import Batch, data_mesh, ordered_batches
from simreal_jax.data.splits import Windows
from simreal_jax.errors import UserError
from simreal_jax.models.rollouts import joined


def reach(dataset: Dataset, domain: str, windows: Windows) -> Int[np.ndarray, " window"]:
    """The number of blocks that can be scored after the input of each window of a split.

    In a clean split, a rollout stays inside the held-out frames. In RealPDEBench's shipped split,
    it follows the benchmark's rule: it ends before the last frame, but may cross training frames.
    """
    if dataset.splits[domain] == "shipped":
        ends = [dataset.store.info(domain, name).frames - 1 for name in windows.names]
    else:
        ends = [frames.max(initial=0) + 1 for frames in windows.covered().values()]
    left = np.array(ends, int)[windows.trajectory] - windows.start
    return np.maximum(left // windows.frames - 1, 1)


def rollout_windows(dataset: Dataset, domain: str, windows: Windows, blocks: int) -> Windows:
    """The windows from which a rollout of `blocks` blocks can be scored."""
    room = reach(dataset, domain, windows)
    if not 1 <= blocks <= room.max():
        raise UserError(
            f"The held-out {domain} frames have room for 1 to {room.max()} block(s) of "
            f"{windows.frames} frames after an input, not {blocks}. Give `blocks` in that range, "
            "or train a run that holds out longer trajectories with config.data.test."
        )
    keep = room >= blocks
    return dataclasses.replace(
        windows, trajectory=windows.trajectory[keep], start=windows.start[keep]
    )


def rollout_batches(
    dataset: Dataset, domain: str, windows: Windows, batch_size: int, blocks: int
) -> Iterator[Batch]:
    """Like `ordered_batches`, but the targets are `blocks` times as long."""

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
        yield parts[0].replace(targets=joined([part.targets for part in parts]))
