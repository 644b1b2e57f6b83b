"""How the experiment's velocities and clock relate to the simulation's, from training frames."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from simreal_jax.data.dataset import Dataset
from simreal_jax.errors import UserError

Signals = Float[np.ndarray, "time signals"]
ByLag = Float[np.ndarray, " lag"]

_POWERS = {"u": 1, "v": 1, "w": 1, "p": 2}
_MOST_POINTS = 2048
_MOST_FRAMES = 1024  # of each trajectory
_MOST_TRAJECTORIES = 16
_MOST_LAGS = 128
_FEWEST_LAGS = 6
_CLOCKS = np.geomspace(1 / 8, 8, 1665)  # a quarter of a percent apart


class Calibration(NamedTuple):
    """The factors that make the simulation match the experiment."""

    scale: float  # the experiment's velocities over the simulation's
    clock: float  # simulation frames that pass in one frame of the experiment
    misfit: float  # the share of the experiment's change over time that is left unexplained

    @property
    def is_doubtful(self) -> bool:
        """Whether the flows evolve too differently for any clock to match them."""
        return self.misfit > 0.25 or self.clock in _CLOCKS[[0, -1]]


def power_of_velocity(field: str) -> int:
    """The power of the flow's speed that a field scales with: 2 for pressure, 0 for a scalar."""
    return _POWERS.get(field, 0)


def calibrate(dataset: Dataset) -> Calibration:
    """Estimates the velocity scale, as the ratio of RMS speeds, and the ratio of the time steps.

    Each domain has a structure function D(lag), the mean squared change over that many frames. The
    clock is the one for which noise + gain × D_sim(clock × lag) fits D_exp(lag) best.
    """
    velocities = [field for field in dataset.shared_fields if power_of_velocity(field) == 1]
    if len(dataset.fields) < 2 or not velocities:
        raise UserError(
            "Calibration needs a simulation and an experiment that share u, v or w. Import both, "
            "with names that match, as in `fields='u=Vx,v=Vy'`."
        )
    sim_rms, sim = _statistics(dataset, "sim", velocities)
    exp_rms, exp = _statistics(dataset, "exp", velocities)
    if min(len(sim), len(exp)) <= _FEWEST_LAGS or not (sim.max() > 0 and exp.max() > 0):
        raise UserError(
            f"Calibration needs flows that change, over {2 * _FEWEST_LAGS + 2} or more training "
            "frames in a row. Import longer trajectories."
        )
    misfit, clock = min((_misfit(sim, exp, clock), clock) for clock in _CLOCKS)
    return Calibration(exp_rms / sim_rms, float(clock), misfit)


def _misfit(sim: ByLag, exp: ByLag, clock: float) -> float:
    """The relative residual of a linear fit of D_exp to D_sim. Short lags have most weight."""
    lags = np.arange(1, min(len(exp), _MOST_LAGS, int((len(sim) - 1) / clock) + 1))
    if len(lags) < _FEWEST_LAGS:
        return np.inf
    # Near zero, D grows as the square of the lag, so its square root interpolates better.
    simulated = np.interp(clock * lags, np.arange(len(sim)), np.sqrt(sim)) ** 2
    (ours, both), (_, theirs) = np.cov(simulated, exp[lags], aweights=1 / lags)
    return float(np.sqrt(max(0, 1 - both**2 / (ours * theirs)))) if both > 0 else 1.0


def _statistics(dataset: Dataset, domain: str, velocities: list[str]) -> tuple[float, ByLag]:
    """The RMS of the velocities, and D from lag 0 up to half the longest record."""
    sums, squares, longest = np.zeros((2, _MOST_FRAMES)), np.zeros(2), 0
    for series in _series(dataset, domain, velocities):
        valid, x = np.isfinite(series), np.nan_to_num(series)
        squares += (x**2).sum(), valid.sum()
        x = valid * (x - x.sum(0) / np.maximum(valid.sum(0), 1))
        changes = _lagged(x**2, valid) + _lagged(valid, x**2) - 2 * _lagged(x, x)
        sums[:, : len(x)] += changes, _lagged(valid, valid)
        longest = max(longest, len(x))
    changes, pairs = sums[:, : longest // 2]
    return float(np.sqrt(squares[0] / max(squares[1], 1))), changes.clip(0) / np.maximum(pairs, 1)


def _lagged(a: Signals, b: Signals) -> ByLag:
    """For each lag, the sum of a[t] · b[t + lag] over time and over the signals."""
    first, second = (np.fft.rfft(x, 2 * len(x), axis=0) for x in (a, b))
    return np.fft.irfft((first.conj() * second).sum(1))[: len(a)]


def _series(dataset: Dataset, domain: str, velocities: list[str]) -> Iterator[Signals]:
    """The velocities at fixed points of some trajectories, with NaN outside the training frames."""
    covered = [item for item in dataset.windows[domain]["train"].covered().items() if len(item[1])]
    cells = np.prod(dataset.grid(domain))
    points = np.random.default_rng(0).permutation(cells)[:_MOST_POINTS]
    for name, frames in covered[:: -(-len(covered) // _MOST_TRAJECTORIES)]:
        span = np.arange(frames[0], min(frames[-1] + 1, frames[0] + _MOST_FRAMES))
        blocks = []
        for start in span[::64]:
            read = dataset.store.read(domain, name, start, min(start + 64, span[-1] + 1))
            blocks.append(np.hstack([read[f].reshape(-1, cells)[:, points] for f in velocities]))
        yield np.where(np.isin(span, frames)[:, None], np.vstack(blocks, dtype=float), np.nan)
