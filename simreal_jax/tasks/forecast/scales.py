"""The typical sizes of a domain's fields, and its symmetries, from cleaned training windows."""

from collections.abc import Mapping

import numpy as np

from simreal_jax.data.outliers import VELOCITIES
from simreal_jax.data.recording import Frames
from simreal_jax.data.statistics import DomainStatistics, Spread
from simreal_jax.models.baselines.sampler import Sampler
from simreal_jax.piv.sensor import spread

_WINDOWS = 128
_ACROSS = {"y": "v", "x": "u"}  # the velocity that a mirror along each axis reverses
_WEAK = 0.5  # a mean flow below this many RMS fluctuations does not rule out a mirror
# The unit of a reconstruction's loss, in standard deviations. Measured targets count for less,
# because most of their error is noise.
_LOSS_UNIT = {"sim": 0.15, "exp": 0.3}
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
        fields[name] = Spread(name, float(mean[i].mean()), std, next(sizes), next(sizes), low, high)

    return DomainStatistics(domain, sampler.grid, tuple(fields.values()), _mirrors(fields))


def describe_chain(domain: str, inputs: Frames, averaging: float) -> DomainStatistics:
    """The statistics of the chain's results, from some inputs of the reconstruction task."""
    chain = {n.removesuffix("_chain"): x for n, x in inputs.items() if n.endswith("_chain")}
    speed, fields = spread(np.stack([x for name, x in chain.items() if name != "p"])), {}
    for name, x in chain.items():
        std = spread(x[None]) if name == "p" else speed
        mean, unit = (
            (0, 2 * _LOSS_UNIT["sim"]) if name == "p" else (np.nanmean(x), _LOSS_UNIT[domain])
        )
        low, high = float(np.nanmin(x)), float(np.nanmax(x))
        fields[name] = Spread(name, float(mean), std, std, unit * std, low, high)
    grid, mirrors = inputs["edge"].shape[1:], _mirrors(fields)
    return DomainStatistics(domain, grid, tuple(fields.values()), mirrors, averaging=averaging)


def _mirrors(fields: Mapping[str, Spread]) -> tuple[str, ...]:
    def is_symmetric(axis: str) -> bool:
        """Without a velocity across the mirror, we take the main flow to be along x."""
        if (across := fields.get(_ACROSS[axis])) is None:
            return axis == "y"
        return abs(across.mean) < _WEAK * across.fluctuation

    return tuple(filter(is_symmetric, _ACROSS))
