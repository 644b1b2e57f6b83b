"""The statistics of a flow, from two passes over its frames. Gaps are left out, not filled."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import xarray
from jaxtyping import Float
from scipy import ndimage, signal

from simreal_jax.data.flow_units import FlowUnits
from simreal_jax.data.record import Record
from simreal_jax.errors import UserError, check_memory
from simreal_jax.evaluation.sums import Maps, Modes, Periodogram, Series, Stresses, divided
from simreal_jax.piv.regions import fluid_points
from simreal_jax.waiting import progress

Plane = Float[np.ndarray, "y x"]
Frames = Float[np.ndarray, "time y x"]

MAP = "y", "x"
_PADDING = 16  # zero padding in time, which locates a peak between the FFT's own frequencies
_FEWEST_PERIODS, _FEWEST_FRAMES = 2, 8
_CLEAR_PEAK = 4  # the factor by which it must rise above the spectrum on both sides
_MOST_SLOWER = 2  # the factor by which slow waves may lower the number of independent frames
_FEWEST_WAVES, _NEAR = 3, 3.0  # from which the mean's error is taken, and a width in points
_SLOW_SHARE = 0.15  # fitted to how the means of records of the built-in turbulence scatter
_MOST_ALIKE = 0.7  # the largest variance of a mean, as a share of that of one frame
_BYTES_PER_VALUE = 1000  # of one frame


@dataclass(frozen=True)
class FlowStatistics:
    """`docs/comparing.md` lists the variables of the `dataset`."""

    record: Record
    dataset: xarray.Dataset
    changes: Float[np.ndarray, "2 field y x lag"]  # see `Series.changes`
    step: int  # between the probes of `changes`, in points
    best: xarray.Dataset  # the means, their errors and the stresses; see `_tapered`
    residue: float  # what an unfinished period leaves in those, as a share of the RMS fluctuation

    def maps(self, pattern: str, names: Sequence[str]) -> Maps:
        """A `best` variable of each field, as with the pattern "{0}_mean"."""
        return np.stack([self.best[pattern.format(name)].values for name in names])


def measure(record: Record, modes: int = 0, about: Maps | None = None) -> FlowStatistics:
    """Fluctuations are taken `about` these mean fields, or else about the record's own."""
    names, grid, frames = record.fields, record.grid, sum(record.lengths)
    values, units = len(names) * math.prod(grid), FlowUnits(record)
    check_memory("Describing", _BYTES_PER_VALUE * values, "Keep fewer points with `stride`.")
    pod = Modes(frames, values) if modes else None
    stresses, along_x = Stresses(frames, len(names), grid), Periodogram(grid[1])
    series = Series(sorted(record.lengths)[(len(record.lengths) - 1) // 2], grid)
    with progress(doing=f"Reading {record.name} twice", total=2 * frames, unit="frame") as bar:
        sums, counts = np.zeros((2, len(names), *grid))
        for _, block in record.blocks():
            sums += np.nansum(block, 1, float)
            counts += np.isfinite(block).sum(1)
            if pod:
                pod.keep(block)
            bar.update(block.shape[1])
        if not (
            fluid := np.stack([fluid_points(each, frames) for each in counts]) & (counts > 0)
        ).any():
            raise UserError(f"{record.name!r} has no valid vector. Check `invalid` and `fields`.")
        mean = divided(sums, counts * fluid)
        origin = mean if about is None else about + 0 * mean
        if pod:
            pod.begin(origin, counts / frames)
        for start, block in record.blocks():
            block = (block - origin[:, None]).astype(np.float32)
            stresses.add(block)
            series.add(block, is_first=not start)
            along_x.add(block)
            if pod:
                pod.add(block)
            bar.update(block.shape[1])

    y, x = (np.array(a or range(n), float) for a, n in zip((record.y, record.x), grid, strict=True))
    found = xarray.Dataset(
        coords={a: variable(a, v, units.axis(a)) for a, v in zip(MAP, (y, x), strict=True)}
    )
    for (a, b), stress in zip(stresses.pairs, stresses.means()[0], strict=True):
        found[names[a] + names[b]] = variable(MAP, stress, units.square(names[a]))
    variance = np.stack([found[name + name].values for name in names])
    correlation = _correlation(series.changes().sum((1, 2, 3)), np.nanmean(variance))
    alike = max(1.0, 2 * correlation[np.cumprod(correlation > 0, dtype=bool)].sum() - 1)
    # A periodic flow's autocorrelation falls below -1/2 after a third of a period.
    periods = frames / (3 * lag) if (lag := int((correlation < -0.5).argmax())) else 0
    errors, slowest = _mean_errors(stresses.slow, variance, counts, frames / alike)
    for name, own, error in zip(names, mean, errors, strict=True):
        found[f"{name}_mean"] = variable(MAP, own, units.of(name))
        found[f"{name}_mean_error"] = variable(MAP, error, units.of(name))
    if {"u", "v"} <= {*names} and min(grid) > 1:
        x_and_y = x * units.to_length("x"), y * units.to_length("y")
        curl = units.vorticity[0] * vorticity(found.u_mean.values, found.v_mean.values, *x_and_y)
        found["vorticity_mean"] = variable(MAP, curl, units.vorticity[1])
    found["valid"] = variable(MAP, counts.min(0) / frames)
    found["independent_frames"] = frames / np.clip(slowest, alike, _MOST_SLOWER * alike).clip(
        max=frames
    )
    found.update(_in_time(series, units, names[0]))
    found.update(_along_x(along_x, x, units, names[0]))
    if pod:
        shapes, shares = pod.leading(modes)
        shapes = shapes.reshape(len(shapes), *mean.shape) + 0 * mean
        found.coords["mode"] = 1 + np.arange(len(shares))
        found["mode_energy"] = "mode", shares
        found.update({f"{n}_mode": (("mode", *MAP), shapes[:, i]) for i, n in enumerate(names)})
    found.attrs["frames"] = frames
    tapered = _tapered(found, names, stresses, counts, periods) if len(record.lengths) == 1 else {}
    best = found.assign({name: found[name].copy(data=x) for name, x in tapered.items()})
    residue = 1 / (4 * periods * (max(1, periods**2 - 1) if tapered else 1)) if periods else 0
    return FlowStatistics(record, found, series.changes(), series.step, best, residue)


def variable(dims: str | Sequence[str], values: object, unit: str = "") -> xarray.Variable:
    """With its unit, if that is known."""
    return xarray.Variable(dims, values, {"units": unit} if unit else {})


def vorticity(u: Plane, v: Plane, x: np.ndarray, y: np.ndarray) -> Plane:
    """∂v/∂x − ∂u/∂y by central differences. It is NaN at and next to an invalid point."""
    curl = np.gradient(v, x, axis=-1) - np.gradient(u, y, axis=-2)
    return np.where(np.isnan(u + v), np.nan, curl)


def _correlation(changes: Float[np.ndarray, "2 lag"], variance: float) -> Float[np.ndarray, " lag"]:
    """The autocorrelation in time. Summed between its first zeros, it gives the frames alike."""
    if not variance > 0:
        return np.ones(1)
    return 1 - np.nan_to_num(divided(changes[0], changes[1].round())) / (2 * variance)


def _mean_errors(
    slow: Float[np.ndarray, "wave field y x"], variance: Maps, counts: Maps, independent: float
) -> tuple[Maps, float]:
    """The standard error of each mean, and the frames that count as one by this measure.

    The mean is the slowest cosine wave of a record, so it is about as uncertain as the next ones
    are large. Unlike the autocorrelation, this knows that the periods of a wake cancel.
    """
    if not len(slow):
        return np.nan * variance, 1.0
    waves = slow[: max(_FEWEST_WAVES, int(independent / 8))].astype(float)
    found = np.nan_to_num(divided(2 * (waves**2).mean(0), counts))
    overall = float(found.sum() / (np.nansum(variance) or 1))
    near = (ndimage.gaussian_filter(q, (0, _NEAR, _NEAR)) for q in (found, np.nan_to_num(variance)))
    # If these waves hold much of the variance, the spectrum goes on rising towards the mean.
    rising = 1 + (overall / counts.max() / _SLOW_SHARE) ** 2
    alike = rising * np.fmax(divided(*near), max(overall, 1))
    return np.sqrt(variance * np.minimum(divided(alike, counts), _MOST_ALIKE)), rising * overall


def _tapered(
    found: xarray.Dataset, names: Sequence[str], stresses: Stresses, counts: Maps, periods: float
) -> dict[str, Plane]:
    """Statistics with a Hann window over the record, if they are far more accurate.

    They are for a periodic flow, whose last, unfinished period then does no harm.
    """
    if len(stresses.slow) < 4:
        return {}
    first, second, third, fourth = divided(stresses.slow[:4].astype(float), counts)
    variance = np.stack([found[2 * name].values for name in names])
    squares = 0.75 * ((first - third) ** 2 + (second - fourth) ** 2)
    plain = np.stack([found[f"{name}_mean_error"].values for name in names])
    if periods < _FEWEST_PERIODS and np.nansum(squares) >= np.nansum(plain**2) / 4:
        return {}
    near = ndimage.gaussian_filter(np.nan_to_num(squares), (0, _NEAR, _NEAR))
    errors = np.sqrt(np.fmax(near, variance * np.nansum(squares) / np.nansum(variance))).clip(
        max=plain
    )
    best = {f"{name}_mean_error": x + 0 * second[0] for name, x in zip(names, errors, strict=True)}
    best |= {f"{n}_mean": found[f"{n}_mean"].values - x for n, x in zip(names, second, strict=True)}
    for (a, b), stress in zip(stresses.pairs, stresses.means()[1], strict=True):
        best[names[a] + names[b]] = stress - second[a] * second[b]
    return best


def _in_time(series: Series, units: FlowUnits, field: str) -> xarray.Dataset:
    """The strongest frequency needs two periods, or it could be a drift."""
    (dt, per), square = units.time_step, units.square(field)
    if series.length < _FEWEST_FRAMES:
        return xarray.Dataset({"frequency": np.nan})
    f, fine = series.spectrum.density(dt, _PADDING)
    slowest = _PADDING  # one period in a segment
    levels = np.log(fine[slowest:] + 1e-12 * fine.max() + 1e-300)
    peaks = slowest + signal.find_peaks(levels, prominence=math.log(_CLEAR_PEAK))[0]
    peaks = peaks[
        (peaks >= _FEWEST_PERIODS * slowest) & (fine[peaks] > fine.max() / _CLEAR_PEAK**2)
    ]
    peaks = peaks[fine[peaks] > _CLEAR_PEAK * np.median(fine)]
    peak = f[peaks[fine[peaks].argmax()]] if len(peaks) else np.nan
    f, density = series.spectrum.density(dt)
    spectrum = variable("f", density, f"{square}/Hz" if square and per == "Hz" else "")
    frequency = variable((), peak, per)
    return xarray.Dataset(
        {"spectrum": spectrum, "frequency": frequency}, {"f": variable("f", f, per)}
    )


def _along_x(spectrum: Periodogram, x: np.ndarray, units: FlowUnits, field: str) -> xarray.Dataset:
    """E(k), whose integral is half the summed variance."""
    if len(x) < 4:
        return xarray.Dataset()
    dx = units.to_length("x") * np.ptp(x) / (len(x) - 1)
    (k, density), length, square = (
        spectrum.density(dx / (2 * np.pi)),
        units.length,
        units.square(field),
    )
    per = length or ("unit of x" if units.axis("x") != "column" else "column")
    energy = variable("k", density / 2, f"{square} × {length}" if length and square else "")
    return xarray.Dataset(
        {"energy_spectrum": energy}, {"k": variable("k", k, f"radians per {per}")}
    )
