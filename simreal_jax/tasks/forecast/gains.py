"""Giving an ensemble's perturbations their size, without gradients.

In the first block of a forecast, they must be as large as the errors on validation windows, at each
lead, wavenumber and place. In later blocks they must also replace the energy that the forecast
loses. So we roll members out, and adjust each wavenumber and place until it has the flow's.
"""

import dataclasses
import itertools
import math
from collections.abc import Mapping

import numpy as np
from jaxtyping import Float

from simreal_jax.data.outliers import spurious_in_windows
from simreal_jax.evaluation.metrics import on_host
from simreal_jax.models.gaps import smoothed
from simreal_jax.models.members import (
    Gains,
    band_shares,
    in_cosines,
    member_seeds,
    with_forecast,
)
from simreal_jax.models.rollouts import blocks_ahead
from simreal_jax.tasks.forecast.climate import Climate, recorded
from simreal_jax.tasks.forecast.trials import Trials
from simreal_jax.waiting import progress

_WINDOWS, _DRAWS = 32, 2
_PLACE_WIDTH, _PLACE_TRUST = 1.5, 0.7  # in points, and the power that discounts a map's own noise
_ROLLOUTS, _ROLLOUT_POINTS = 16, 2**15  # a large view needs fewer, since it holds more eddies
_SETTLING, _ROUND = 40, 80  # frames
_STEPS = 0.4, 0.3, 0.2, 0.15, 0.1  # in each round, the power of the ratio of the energies
_MOST_CHANGE = 2.5


def fit_gains(trials: Trials) -> tuple[dict[str, Gains], float]:
    """The gains by field, and the share of the flow's energy that long rollouts then keep."""
    assert trials.members
    dataset, pairs = trials.dataset, dict[str, list]()
    windows, flow = dataset.windows[trials.domain], recorded(dataset, trials.domain)
    for number, batch in enumerate(trials.batches(windows["val"], _WINDOWS)):
        asked = with_forecast(batch, best := trials.forecast(batch))
        seeds = member_seeds(number, range(_DRAWS * batch.windows)).reshape(_DRAWS, -1, 2)
        noises = [trials.members.noise(asked.replace(seeds=each)) for each in seeds]
        best, truth, noises = on_host((best, batch.targets, noises))
        for name in best:
            x = (truth[name] - flow.mean(name)) / (math.sqrt(flow.energy([name])) or 1)
            is_wrong = spurious_in_windows(x[:, None])[:, 0]
            errors = np.where(is_wrong, np.nan, truth[name] - best[name])
            pairs.setdefault(name, []).extend((noise[name], errors) for noise in noises)
    gains = {name: _matched(np.concatenate(each, 1), flow, name) for name, each in pairs.items()}
    return _sustained(trials, gains, flow)


def _matched(pair: Float[np.ndarray, "2 window lead y x"], flow: Climate, name: str) -> Gains:
    """The gains that give the noise the size of the errors."""
    (noise, errors), fluid = pair, flow.fluid
    valid, is_real = np.isfinite(errors), np.isfinite(errors).any((1, 2, 3))
    usual = np.sqrt(smoothed((noise[is_real | ~is_real.any()] ** 2).mean((0, 1)), _PLACE_WIDTH))

    def everywhere(*factors: np.ndarray) -> Gains:
        bands, places = (np.array([x, x], np.float32) for x in factors)
        return Gains(bands, places, usual, flow.origins[name], flow.reach[name])

    size = float(abs(errors[valid]).mean()) if valid.any() else 0.0
    unit = float(abs(noise).mean()) or 1.0  # so that no square underflows
    noise, errors = valid * noise / unit, np.where(valid, errors, 0) / (size or 1)
    leads, shares = np.arange(noise.shape[1]), band_shares(noise.shape[2:])
    near = np.exp(-2.0 * abs(leads - leads[:, None]))
    wanted, found = (
        near @ np.tensordot((in_cosines(x) ** 2).sum(0), shares, ((1, 2), (1, 2)))
        for x in (errors, noise)
    )
    bands = _ratio(wanted, found) ** 0.5
    shaped = everywhere(bands, fluid)(noise)
    maps = (smoothed(abs(x).mean((0, 1)), _PLACE_WIDTH) for x in (errors, valid * shaped))
    places = fluid * (_ratio(*maps) ** _PLACE_TRUST).clip(1 / _MOST_CHANGE, _MOST_CHANGE)
    shaped *= valid * places
    by_lead = [_best_factor(shaped[:, lead], errors[:, lead]) for lead in leads]
    return everywhere(size / unit * np.array(by_lead)[:, None] * bands, places)


def _best_factor(noise: np.ndarray, errors: np.ndarray) -> float:
    """The factor on the noise with the lowest CRPS. It is a weighted quantile of their ratio."""
    if not (used := noise != 0).any():
        return 1.0
    weights = abs(noise[used])
    return float(
        np.quantile(abs(errors[used]) / weights, 0.5**0.5, weights=weights, method="inverted_cdf")
    )


def _ratio(wanted: np.ndarray, found: np.ndarray) -> np.ndarray:
    """It is 1 where both are nearly zero."""
    least = 1e-9 * max(wanted.max(), found.max()) + 1e-30
    return (wanted + least) / (found + least)


def _sustained(
    trials: Trials, start: Mapping[str, Gains], flow: Climate
) -> tuple[dict[str, Gains], float]:
    assert trials.members
    windows, gains = trials.dataset.windows[trials.domain]["train"], dict(start)
    members = dataclasses.replace(trials.members, gains=gains)  # it sees each change of them
    count = min(_ROLLOUTS, math.ceil(_ROLLOUT_POINTS / flow.fluid.size))
    rollouts = [
        blocks_ahead(members, batch.replace(seeds=member_seeds(n, range(batch.windows))))
        for n, batch in enumerate(trials.batches(windows, count))
    ]
    count = min(count, len(windows))
    energies = []

    def climate(frames: int) -> Climate:
        found = flow.empty([*gains])
        for parts in itertools.islice(
            zip(*rollouts, strict=True), math.ceil(frames / windows.frames)
        ):
            parts = on_host(parts)
            found.add({n: np.concatenate([p[n] for p in parts])[:count] for n in gains})
        return found

    climate(_SETTLING)
    for step in progress(_STEPS, doing="Adjusting the members' energy", unit="round"):
        found = climate(_ROUND)
        energies.append(
            found.energy(trials.given) / wanted if (wanted := flow.energy(trials.given)) else 1
        )
        for name, old in gains.items():
            by_band = _ratio(flow.bands(name), found.bands(name)) ** step
            by_place = _ratio(*(_pattern(each, name) for each in (flow, found))) ** step
            bands, places = _changed(old.bands, by_band), _changed(old.places, by_place)
            gains[name] = dataclasses.replace(old, bands=bands, places=places)
    return gains, float(np.mean(energies[-2:]))


def _pattern(climate: Climate, name: str) -> Float[np.ndarray, "y x"]:
    """Where a field's variance is. Its mean is 1."""
    variance = smoothed(climate.stress(name, name).clip(0), _PLACE_WIDTH)
    return variance / (variance.mean() or 1)


def _changed(pair: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """Changes the later blocks' gains, within limits. Some energy does not come from the noise."""
    first, later = pair
    later = np.clip(later * factor, first / _MOST_CHANGE**3, first * _MOST_CHANGE)
    return np.array([first, later], np.float32)
