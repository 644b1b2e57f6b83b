"""How the experiment's velocities and clock relate to the simulation's, from training frames."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from simreal_jax.data import outliers
from simreal_jax.data.dataset import Dataset
from simreal_jax.data.masks import markers
from simreal_jax.data.store import Trajectory
from simreal_jax.data.units import in_si
from simreal_jax.errors import UserError
from simreal_jax.waiting import progress

Positions = Float[np.ndarray, "2 points"]  # y and x, in the units of the experiment
Signals = Float[np.ndarray, "time signals"]
ByLag = Float[np.ndarray, " lag"]

_POWERS = {"u": 1, "v": 1, "w": 1, "p": 2}
_MOST_POINTS = 2048
_MOST_FRAMES = 1024  # of each trajectory
_MOST_TRAJECTORIES = 16
_MOST_LAGS = 128
_FEWEST_LAGS = 6
_BEYOND = 6  # how many times the largest fitted D the largest measured D may be
_FEWEST_LINES = 3  # of each grid, along each axis of a common region
_OTHER_UNITS = 8  # views whose widths and spacings both differ this much are in other units
_CLOCKS = np.geomspace(1 / 8, 8, 1665)  # a quarter of a percent apart


class Calibration(NamedTuple):
    """The factors that make the simulation match the experiment."""

    scale: float  # the experiment's velocities over the simulation's
    clock: float  # simulation frames that pass in one frame of the experiment
    misfit: float  # the share of the experiment's change over time that is left unexplained
    region: str = ""  # which parts of the two views were compared, as a sentence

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
    positions, region = _common_points(*(dataset.trajectories(d)[0] for d in ("sim", "exp")))
    domains = progress(("sim", "exp"), doing="Comparing the domains", unit="domain")
    (sim_squares, sim), (exp_squares, exp) = (
        _statistics(dataset, domain, velocities, positions) for domain in domains
    )
    if positions is not None:  # a body or a shadow in one domain is left out of both
        if not (both := np.isfinite(sim_squares + exp_squares)).any():
            raise UserError(f"No point is valid in both domains. {region}")
        sim_squares, exp_squares = sim_squares[both], exp_squares[both]
    if min(len(sim), len(exp)) <= _FEWEST_LAGS or not (sim.max() > 0 and exp.max() > 0):
        raise UserError(
            f"Calibration needs flows that change, over {2 * _FEWEST_LAGS + 2} or more training "
            "frames in a row. Import longer trajectories."
        )
    misfits, offsets = _fits(sim, exp)
    found = Calibration(1, float(_CLOCKS[best := misfits.argmin()]), float(misfits[best]), region)
    # Noise adds twice its variance to D at every lag.
    noise = 0 if found.is_doubtful else np.clip(offsets[best], 0, exp[1]) / 2
    ratio = (np.nanmean(exp_squares) - noise) / np.nanmean(sim_squares)
    return found._replace(scale=float(np.sqrt(ratio)))


def _common_points(sim: Trajectory, exp: Trajectory) -> tuple[Positions | None, str]:
    """Points that both views contain, or None if we cannot tell. The text says which it is."""
    ours, theirs = sim.axes(exp.units), exp.axes(exp.units)
    assumed = "so we assume that the two whole views show the same region of the flow."
    if not (ours and theirs):
        return None, f"A domain has no coordinates, {assumed}"
    # The side without a unit may have no dimensions, unless one view lies within the other.
    is_nested = all(map(_is_within, ours, theirs)) or all(map(_is_within, theirs, ours))
    if bool(in_si(sim.units.get("x"))) != bool(in_si(exp.units.get("x"))) and not is_nested:
        return None, f"Only one domain declares its unit of length, {assumed}"
    inside = []
    for a, b in zip(ours, theirs, strict=True):
        slack = 1e-3 * np.ptp(b) / len(b)
        inside.append(b[(b >= a.min() - slack) & (b <= a.max() + slack)])
        simulated = (a >= b.min() - slack) & (a <= b.max() + slack)
        if min(len(inside[-1]), simulated.sum()) < min(_FEWEST_LINES, len(a), len(b)):
            return None, f"By their coordinates the views hardly overlap, {assumed}"
        widths = (np.ptp(a) or 1) / (np.ptp(b) or 1)
        if min(abs(np.log([widths, widths * len(b) / len(a)]))) > np.log(_OTHER_UNITS):
            return None, f"The coordinates seem to be in different units, {assumed}"
    y, x = inside
    points = np.reshape(np.meshgrid(y, x), (2, -1))
    region = f"x from {x.min():.4g} to {x.max():.4g} and y from {y.min():.4g} to {y.max():.4g}"
    return points[:, _sample(points.shape[1])], f"We compared the common region, {region}."


def _is_within(inner: np.ndarray, outer: np.ndarray) -> bool:
    slack = np.ptp(outer) / len(outer)
    return bool(outer.min() - slack <= inner.min() and inner.max() <= outer.max() + slack)


def _sample(count: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(count)[:_MOST_POINTS]


def _fits(sim: ByLag, exp: ByLag) -> Float[np.ndarray, "2 clocks"]:
    """The relative residuals and the offsets of linear fits of D_exp to D_sim, one for each clock.

    Short lags have most weight.
    """
    lags = np.arange(1, min(len(exp), _MOST_LAGS))
    used = _CLOCKS[:, None] * lags <= len(sim) - 1
    weights = used / lags / np.maximum((used / lags).sum(1, keepdims=True), 1)
    # Near zero, D grows as the square of the lag, so its square root interpolates better.
    simulated = np.interp(_CLOCKS[:, None] * lags, np.arange(len(sim)), np.sqrt(sim)) ** 2
    a, b = (d - (weights * d).sum(1, keepdims=True) for d in (simulated, exp[lags]))
    ours, both, theirs = ((weights * product).sum(1) for product in (a * a, a * b, b * b))
    gains = np.divide(both, ours, out=0 * both, where=both > 0)
    explained = np.divide(gains * both, theirs, out=0 * both, where=both > 0)
    offsets = (weights * (exp[lags] - gains[:, None] * simulated)).sum(1)
    # A fit to the first few lags is wrong if the experiment goes on to change far more.
    explained *= exp[lags].max() <= _BEYOND * (offsets + gains * sim.max())
    misfits = np.where(used.sum(1) < _FEWEST_LAGS, np.inf, np.sqrt((1 - explained).clip(0)))
    return np.array([misfits, offsets])


def _statistics(
    dataset: Dataset, domain: str, velocities: list[str], positions: Positions | None
) -> tuple[Float[np.ndarray, " signals"], ByLag]:
    """Each signal's mean square, and D from lag 0 up to half the longest record."""
    sums, squares, longest = np.zeros((2, _MOST_FRAMES)), np.zeros((2, 1)), 0
    for series in _series(dataset, domain, velocities, positions):
        valid, x = np.isfinite(series), np.nan_to_num(series)
        squares = squares + np.array([(x**2).sum(0), valid.sum(0)])
        x = valid * (x - x.sum(0) / np.maximum(valid.sum(0), 1))
        changes = _lagged(x**2, valid) + _lagged(valid, x**2) - 2 * _lagged(x, x)
        sums[:, : len(x)] += changes, _lagged(valid, valid)
        longest = max(longest, len(x))
    changes, pairs = sums[:, : longest // 2]
    return squares[0] / np.where(squares[1], squares[1], np.nan), changes.clip(0) / pairs.clip(1)


def _lagged(a: Signals, b: Signals) -> ByLag:
    """For each lag, the sum of a[t] · b[t + lag] over time and over the signals."""
    first, second = (np.fft.rfft(x, 2 * len(x), axis=0) for x in (a, b))
    return np.fft.irfft((first.conj() * second).sum(1))[: len(a)]


def _series(
    dataset: Dataset, domain: str, velocities: list[str], positions: Positions | None
) -> Iterator[Signals]:
    """The velocities at fixed points of some trajectories, with NaN outside the training frames."""
    covered = [item for item in dataset.windows[domain]["train"].covered().items() if len(item[1])]
    grid, units = dataset.grid(domain), dataset.trajectories("exp")[0].units
    for name, frames in covered[:: -(-len(covered) // _MOST_TRAJECTORIES)]:
        if positions is None:
            rows, columns = np.unravel_index(_sample(grid[0] * grid[1]), grid)
        else:
            axes = dataset.store.info(domain, name).axes(units)
            axes = axes or dataset.trajectories(domain)[0].axes(units)
            pairs = zip(axes, positions, strict=True)
            rows, columns = (np.abs(axis - at[:, None]).argmin(1) for axis, at in pairs)
        span = np.arange(frames[0], min(frames[-1] + 1, frames[0] + _MOST_FRAMES))
        blocks = []
        for start in span[::64]:
            read = dataset.store.read(domain, name, start, min(start + 64, span[-1] + 1))
            masked = outliers.at_rest(read)
            for x in (read[field] for field in velocities):
                x[masked | np.isin(x, markers(x))] = np.nan
                x[outliers.spikes(x)] = np.nan
            blocks.append(np.hstack([read[f][:, rows, columns] for f in velocities]))
        yield np.where(np.isin(span, frames)[:, None], np.vstack(blocks, dtype=float), np.nan)
