"""Measuring a forecast's errors on validation windows, from which its intervals are made."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from simreal_jax.data.mean_fields import mean_fields
from simreal_jax.errors import UserError
from simreal_jax.evaluation import conformal
from simreal_jax.evaluation.intervals import EVIDENCE_PER_WINDOW, Calibration, Sample
from simreal_jax.tasks.forecast.error_features import (
    features,
    local_mean,
    time_mean,
    with_lead,
    without_maps,
)
from simreal_jax.tasks.forecast.error_models import ErrorModel, FieldErrors, Maps
from simreal_jax.tasks.forecast.gains import fit_gains
from simreal_jax.tasks.forecast.intervals import mean_and_spread
from simreal_jax.tasks.forecast.trials import Trial, Trials

_FEWEST_WINDOWS = 5  # for each lead that is calibrated
_MOST_WINDOWS = {"train": 24, "val": 32}
_MOST_LEADS = 200
_VALUES_TO_FIT, _VALUES_TO_CALIBRATE = 1024, 4096  # for each field and lead


class TooLittleDataError(UserError):
    """The validation windows cannot support intervals."""


def fit_error_model(trials: Trials, blocks: int | None = None) -> ErrorModel:
    """Rolls the forecast out on the validation windows, and calibrates each block by itself.

    It stops when the forecast has lost to the mean field, when the validation frames end, or after
    `blocks` blocks. The training windows show only where errors are large, and never how large.
    """
    dataset, domain = trials.dataset, trials.domain
    train, val = (dataset.windows[domain][split] for split in ("train", "val"))
    too_little = TooLittleDataError(
        f"Intervals need at least {_FEWEST_WINDOWS} validation windows with valid values and a "
        f"finite forecast, and {domain} has {len(val)} in all. Train on longer recordings, lower "
        "config.data.frames, or hold out more with config.data.val."
    )
    if len(val) < _FEWEST_WINDOWS:
        raise too_little
    seen, means = next(trials.blocks(train, _MOST_WINDOWS["train"])), mean_fields(dataset, domain)
    maps = {f: _maps(seen, f, means[f]) for f in dataset.fields[domain] if f in seen[0].forecast}
    scored = [f for f in dataset.shared_fields if f in trials.given] or trials.given

    fitted: dict[str, list] = {name: [] for name in maps}
    overall: dict[str, tuple] = {}
    wins = np.zeros(0, bool)
    gains, energy = fit_gains(trials) if trials.members else ({}, None)
    rollouts = trials.blocks(val, _MOST_WINDOWS["val"], val.covered(), trials.with_gains(gains))
    rollouts = itertools.islice(rollouts, blocks or math.ceil(_MOST_LEADS / val.frames))
    for block in itertools.takewhile(len, rollouts):
        usable = np.all([_has_errors(block, name) for name in maps], 0)
        leads = _leading(usable.sum(0) >= _FEWEST_WINDOWS)
        if not overall:
            if leads < val.frames:
                raise too_little
            windows = int(usable.any(1).sum())
            most = EVIDENCE_PER_WINDOW * len(val) * windows / len(block)
            overall = {name: _overall(block, seen, name, maps[name]) for name in maps}
            evidence = {name: min(most, _evidence(block, name, maps[name])) for name in maps}
        if leads:
            block = list(itertools.compress(block, usable.any(1)))
            for name, each in fitted.items():
                each.append(_calibrated(block, name, maps[name], leads, evidence[name]))
            wins = np.append(wins, _beats_the_mean(block, {f: means[f] for f in scored})[:leads])
        if leads < val.frames or not wins.all():
            break

    fields = {
        name: FieldErrors(maps[name], tuple(zip(*by_block, strict=True)), *overall[name])
        for name, by_block in fitted.items()
    }
    given, horizon = tuple(trials.given), _leading(wins)
    return ErrorModel(domain, given, windows, len(wins), horizon, fields, None, gains, energy)


def _leading(flags: Bool[np.ndarray, " lead"]) -> int:
    """The number of true flags before the first false one."""
    return int(np.cumprod(flags).sum())


def _errors(block: Sequence[Trial], name: str) -> Float[np.ndarray, "window time y x"]:
    return np.stack([trial.forecast[name] - trial.target[name] for trial in block])


def _has_errors(block: Sequence[Trial], name: str) -> Bool[np.ndarray, "window time"]:
    return np.isfinite(_errors(block, name)).any((2, 3))


def _beats_the_mean(block: Sequence[Trial], means: dict) -> Bool[np.ndarray, " time"]:
    gain = np.zeros(1)
    for trial, (name, mean) in itertools.product(block, means.items()):
        target = trial.target[name].astype(float)
        each = (mean - target) ** 2 - (trial.forecast[name] - target) ** 2
        gain = gain + each.sum((1, 2), where=np.isfinite(target))
    return gain > 0


def _maps(seen: Sequence[Trial], name: str, mean: Float[np.ndarray, "y x"]) -> Maps:
    def typical(x: Float[np.ndarray, "window time y x"]) -> Float[np.ndarray, "y x"]:
        """The mean size at each point, smoothed. Spikes are cut, and no point gets zero."""
        sizes = np.abs(x).reshape(-1, *mean.shape)
        sample = sizes[:: 1 + len(sizes) // 16]
        if not (sample := sample[sample > 0]).size:
            return np.full_like(mean, 1e-6 * (np.abs(mean).max() or 1))
        found = local_mean(time_mean(np.minimum(sizes, 5 * np.quantile(sample, 0.98)))[0], 0.7)
        return np.where(found > 0, found, found.mean()) + 1e-3 * found.mean()

    errors = _errors(seen, name)
    half = (errors.shape[1] + 1) // 2
    spread = typical(np.stack([trial.target[name] for trial in seen]) - mean)
    return Maps(mean, spread, np.stack([typical(errors[:, :half]), typical(errors[:, -half:])]))


def _calibrated(
    block: Sequence[Trial], name: str, maps: Maps, leads: int, evidence: float
) -> list[Calibration]:
    """Fits the scale on one half of the grid's points, and takes its quantiles on the other.

    The first calibration does without the maps, and the second uses them.
    """
    random, (frames, *grid) = np.random.default_rng(0), block[0].forecast[name].shape
    halves = np.array_split(random.permutation(math.prod(grid)), 2)
    samples: list[list] = [[], []]
    for inputs, forecast, target in block:
        found = features(inputs, forecast, name, maps, mapped=True)
        planes = [x.reshape(len(x), -1) for x in (forecast[name] - target[name], *found)]
        counts = _VALUES_TO_FIT, _VALUES_TO_CALIBRATE
        for sample, half, count in zip(samples, halves, counts, strict=True):
            points = random.choice(half, min(len(half), count // len(block)), replace=False)
            sample.append([x[:, points] for x in planes])
    (errors, *fitting), (others, *held) = (
        [np.concatenate(parts, 1) for parts in zip(*sample, strict=True)] for sample in samples
    )
    return [
        Calibration.of(
            Sample(with_lead(fit, frames), errors),
            Sample(with_lead(test, frames), others),
            evidence,
            leads,
        )
        for fit, test in ((without_maps(fitting), without_maps(held)), (fitting, held))
    ]


def _evidence(block: Sequence[Trial], name: str, maps: Maps) -> float:
    sizes = np.abs(_errors(block, name).swapaxes(0, 1)) / maps.error.mean(0)
    return conformal.independent_values(sizes)


def _overall(
    block: Sequence[Trial], seen: Sequence[Trial], name: str, maps: Maps
) -> tuple[conformal.Quantiles, conformal.Quantiles, conformal.Quantiles]:
    """What uses no features: the last three entries of `FieldErrors`.

    A short validation record can miss the flow's slow changes. The fluctuations are therefore the
    larger of those in the validation and the training windows.
    """
    targets = [np.stack([trial.target[name] for trial in each]) for each in (block, seen)]
    fluctuations = [
        np.maximum(*(conformal.quantiles((x - mean) / spread) for x in targets))
        for mean, spread in (mean_and_spread(maps, mapped) for mapped in (False, True))
    ]
    errors = _errors(block, name)
    per_lead = [conformal.quantiles(x) for x in errors.swapaxes(0, 1)]
    return np.stack(fluctuations), conformal.quantiles(errors), np.stack(per_lead)
