"""The scores of an ensemble: on the held-out frames, and over rollouts that are far longer."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from simreal_jax.data.splits import Windows
from simreal_jax.evaluation.metrics import on_host
from simreal_jax.evaluation.rollouts import rollout_batches
from simreal_jax.evaluation.scoring import Scores
from simreal_jax.models.members import Members, members_ahead
from simreal_jax.tasks.forecast.climate import recorded
from simreal_jax.tasks.forecast.trials import Trials
from simreal_jax.waiting import progress

COLUMNS = {
    "crps": "CRPS",
    "spread_ratio": "spread / error",
    "energy_ratio": "energy",
    "spectrum_factor": "spectrum",
    "stress_error": "stresses",
}
MEANINGS = (
    "The CRPS is the mean absolute error of an ensemble, less a reward for its spread; lower is "
    "better. Spread / error should be 1.",
    "In frames 100 to 200, members have this share of the training frames' fluctuation energy.",
    "Their spectrum is within this factor of that one, up to half the highest wavenumber.",
    "The last score is the relative error of their Reynolds stresses.",
)

_MEMBERS, _WINDOWS = 4, 48
_ROLLOUTS, _ROLLOUT_POINTS = 16, 2**15
_LONG_RUN = 100, 200  # frames


def distances(members: Float[np.ndarray, "member ..."], truth: np.ndarray) -> np.ndarray:
    """E|X − truth| and E|X − Y|, without bias. The fair CRPS is the first less half the second."""
    count = len(members)
    ranks = (2 * np.arange(count, dtype=np.float32) - count + 1) / math.comb(count, 2)
    return np.stack([abs(members - truth).mean(0), np.tensordot(ranks, np.sort(members, 0), 1)])


def scores(
    trials: Trials, members: Members, windows: Windows, blocks: int, shared: Sequence[str]
) -> Scores:
    """Of the `shared` fields together. The CRPS is in the data's units."""
    sums, windows = np.zeros((3, blocks, windows.frames)), windows.thinned(_WINDOWS)
    batches = rollout_batches(trials.dataset, trials.domain, windows, trials.size, blocks)
    for seed, batch in enumerate(progress(batches, doing="Scoring the members", unit="batch")):
        truth, batch = on_host(batch.targets), trials.asked(batch)
        ahead = itertools.islice(members_ahead(members, batch, _MEMBERS, seed), blocks)
        for (block, each), name in itertools.product(enumerate(map(on_host, ahead)), shared):
            target = np.split(truth[name], blocks, 1)[block]
            found = [*distances(np.stack([m[name] for m in each]), target), np.ones_like(target)]
            sums[:, block] += np.sum(found, (1, 3, 4), float, where=np.isfinite(target))
    error, spread, count = sums.reshape(3, -1)
    if not count.all():
        return {}
    return {
        "crps": float((error - spread / 2).sum() / count.sum()),
        "spread_ratio": float(spread.sum() / (error.sum() or np.inf)),
        "crps_by_lead": ((error - spread / 2) / count).tolist(),
        "spread_ratio_by_lead": (spread / np.where(error, error, np.inf)).tolist(),
    } | _long_run(trials, members, windows, shared)


def _long_run(trials: Trials, members: Members, windows: Windows, names: Sequence[str]) -> Scores:
    """Members beside the training frames, since the held-out ones may be too few to converge."""
    flow = recorded(trials.dataset, trials.domain)
    if not (energy := flow.energy(names)):
        return {}
    count = min(_ROLLOUTS, len(windows), math.ceil(_ROLLOUT_POINTS / flow.fluid.size))
    first, blocks = _LONG_RUN[0] // windows.frames, math.ceil(_LONG_RUN[1] / windows.frames)
    ours, energies = flow.empty(names), np.zeros(blocks)
    for seed, batch in enumerate(trials.batches(windows, count)):
        rows = slice(count - seed * trials.size)
        ahead = members_ahead(members, batch, 1, seed)
        for number in progress(range(blocks), doing="Rolling members out", unit="block"):
            block = {name: x[rows] for name, x in on_host(next(ahead)[0]).items()}
            squares = sum((block[n] - flow.mean(n)) ** 2 for n in names) * flow.fluid
            energies[number] += np.mean(squares, (1, 2, 3)).sum() / (count * energy)
            if number >= first:
                ours.add(block)
    pairs = [*itertools.combinations_with_replacement(names, 2)]
    true, found = (np.stack([each.stress(*pair) for pair in pairs]) for each in (flow, ours))
    column = int(np.sum([flow.stress(n, n) for n in names], (0, 1)).argmax())
    spectra = np.stack([flow.spectrum(names), ours.spectrum(names)])
    ratios = np.divide(*(spectra[:, : 1 + flow.fluid.shape[1] // 4] + 1e-9 * spectra.max()))
    return {
        "energy_ratio": ours.energy(names) / energy,
        "spectrum_factor": float(max(ratios.max(), 1 / ratios.min())),
        "stress_error": float(np.linalg.norm(found - true) / np.linalg.norm(true)),
        "long_run": {
            "energy": energies.tolist(),
            "spectra": spectra.tolist(),
            "column": column,
            "stresses": {
                f"{a}'{b}'": [true[i, :, column].tolist(), found[i, :, column].tolist()]
                for i, (a, b) in enumerate(pairs)
            },
        },
    }
