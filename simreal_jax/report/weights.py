"""The balanced scores as the weight λ moves from the experiment to the simulation."""

import itertools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from simreal_jax.report.comparison import Entry

WEIGHTS = np.linspace(0, 1, 201)


def curves(entry: Entry, metric: str) -> Float[np.ndarray, "seed weight"]:
    """The entry's balanced score at each λ of `WEIGHTS`."""
    return np.stack([entry.values("balanced", metric, weight=weight) for weight in WEIGHTS], -1)


def winning_ranges(models: Sequence[Entry], metric: str) -> list[tuple[Entry, float, float]]:
    """Divides λ from 0 to 1 into ranges, each as (the best model, start, stop)."""
    means = np.stack([curves(model, metric).mean(0) for model in models])
    best, edges = means.argmin(0), [0.0]
    for i in np.flatnonzero(np.diff(best)):
        before, after = means[best[i], i : i + 2] - means[best[i + 1], i : i + 2]
        edges.append(float(np.interp(0, [before, after], WEIGHTS[i : i + 2])))
    winners = [models[i] for i, _ in itertools.groupby(best)]
    return list(zip(winners, edges, [*edges[1:], 1.0], strict=True))
