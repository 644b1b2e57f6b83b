"""The typical sizes of a domain's fields, and its symmetries, from cleaned training windows."""

import numpy as np

from simreal_jax.data.outliers import VELOCITIES
from simreal_jax.data.statistics import DomainStatistics, Scale
from simreal_jax.models.baselines.sampler import Sampler
from simreal_jax.models.symmetries import mirror_axes

_WINDOWS = 128
_LEAST_CHANGE = 1e-3  # in standard deviations, for a field that is nearly steady


def describe(domain: str, sampler: Sampler) -> DomainStatistics:
    """The statistics of the sampler's fields."""
    mean, scale = (sampler.arrays[key].astype(float) for key in ("mean", "scale"))
    changes, fluctuations, lows, highs = [], [], [], []
    for inputs, targets, _ in sampler.examples(sampler.windows("train", _WINDOWS)):
        changes.append(np.square(targets - inputs[:, -1:]).mean((1, 2, 3)) * scale**2)
        fluctuations.append(np.square(targets).mean((1, 2, 3)) * scale**2)
        values = mean[:, None] + scale[:, None, None, None] * targets
        lows.append(values.min((1, 2, 3)))
        highs.append(values.max((1, 2, 3)))
    fluctuation, change = np.mean(fluctuations, 0), np.mean(changes, 0)
    variances = np.stack([fluctuation + mean.var((1, 2)), fluctuation, change], 1)
    if any(velocities := [name in VELOCITIES for name in sampler.fields]):
        variances[velocities] = variances[velocities].mean(0)

    fields = {}
    for i, name in enumerate(sampler.fields):
        std = float(np.sqrt(variances[i, 0])) or 1.0
        sizes = (max(float(np.sqrt(v)), _LEAST_CHANGE * std) for v in variances[i, 1:])
        low, high = float(np.min(lows, 0)[i]), float(np.max(highs, 0)[i])
        fields[name] = Scale(name, float(mean[i].mean()), std, low, high, *sizes)

    return DomainStatistics(domain, sampler.grid, tuple(fields.values()), mirror_axes(fields))
