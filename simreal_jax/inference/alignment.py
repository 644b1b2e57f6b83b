"""How a simulation relates to an experiment: in velocity, length, origin and time.

`compare`, `calibrate` and `inspect` all use this one fit.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from simreal_jax.data.record import Axis, Record
from simreal_jax.data.units import factor, is_convertible, with_partners
from simreal_jax.errors import UserError, listing
from simreal_jax.inference.clock import fit_clock
from simreal_jax.inference.description import Description
from simreal_jax.inference.overlay import Maps, Overlay, Placement, seen
from simreal_jax.piv.sampling import Sampling
from simreal_jax.waiting import progress

_TIGHT, _FAIR = 1.8, 1.2  # scores of an `Overlay`
# The share of the best score that the files' own coordinates need: any, and those that seem meant.
_AS_GOOD, _NEARLY_AS_GOOD = 0.85, 0.5
_SQUARE = 0.1  # the share by which the scales of x and y may differ, in files without coordinates
_SAME_VIEW = 0.7  # a share of the area
_CLOCK_ERROR = 0.6  # without a clear frequency; relative, for records of one independent frame
_CLEARLY = 0.85  # the share of the usual window's misfit that another may have
_WINDOWS, _USUAL_WINDOW = (0, 1, 1.5, 2, 2.5, 3, 4), 2.0  # in vector spacings


class Given(NamedTuple):
    """What the user has fixed. Each scale is the experiment's over the simulation's."""

    velocity_scale: float | None = None
    length_scale: float | None = None
    origin: Sequence[float] | None = None  # the x and y of the simulation's, in the experiment
    time_scale: float | None = None
    window: float | None = None

    def check(self) -> "Given":
        """Returns itself, unless a value is impossible."""
        for name, value in self._asdict().items():
            if name == "origin" and value is not None:
                if np.shape(value) != (2,) or not np.isfinite(value).all():
                    raise UserError(
                        "`origin` takes the x and y of one point, as in `origin='0,0'`."
                    )
            elif value is not None and not (0 < value < math.inf or (name, value) == ("window", 0)):
                raise UserError(f"`{name}` is {value!r}. Give a number above zero.")
        return self


@dataclass(frozen=True)
class Alignment:
    """The factors that make the simulation match the experiment."""

    fields: tuple[str, ...]  # that both have
    velocity: float
    velocity_error: float  # its relative standard error
    placement: Placement
    basis: str  # of the placement: "given", "fit", "files", or "" if we only assume the same view
    window: float  # the side of the sensor's, in vector spacings
    clock: float | None  # the simulation's frames that pass in one of the experiment
    expected_clock: float | None  # the same if both had one Strouhal number

    def __str__(self) -> str:
        (scale, *_), (y, x) = self.placement
        where = {
            "given": "as given",
            "fit": "from the maps of the mean and the fluctuations",
            "files": "by the files' own coordinates or grids",
        }
        lines = [f"velocity scale {self.velocity:.4g}: the experiment's over the simulation's"]
        if self.basis:
            lines.append(
                f"length scale {scale:.4g} and origin {x:.4g},{y:.4g}, {where[self.basis]}"
            )
        else:
            lines.append("The data does not show how the views lie, so we take them as the same.")
        if self.clock:
            lines.append(f"clock ratio {self.clock:.4g}: simulation frames per experiment frame")
        else:
            lines.append("The flows are too different, or too short, to find the clock ratio.")
        return "\n".join(lines)


def align(exp: Description, sim: Description, given: Given) -> Alignment:
    """Finds whatever is not `given`."""
    ours, theirs = exp.statistics.record, sim.statistics.record
    if not (names := tuple(name for name in ours.fields if name in theirs.fields)):
        raise UserError(
            f"The experiment has {listing(ours.fields)}, and the simulation has "
            f"{listing(theirs.fields)}. Give them the same names, as in `fields='u=Vx,v=Vy'`."
        )
    errors = _periodic_error(exp, names), _periodic_error(sim, names)
    overlay = Overlay(_maps(exp, names), ours.axes, _maps(sim, names), theirs.axes, errors)
    with progress(doing="Aligning the flows"):
        placement, basis, score = _placed(overlay, ours, theirs, given)
    is_tight, axes = score >= _TIGHT, placement(theirs.axes)
    window = given.window
    if window is None:
        window = _window(overlay, axes, len(names)) if is_tight else _USUAL_WINDOW
    # Averaging a map of fluctuations is not averaging the frames, so that is left undone.
    means, rest = np.split(overlay.sim, 2)
    laid = np.concatenate([seen(means, axes, ours.axes, window), seen(rest, axes, ours.axes, 0)])
    if not (both := np.isfinite(laid + overlay.exp).all(0)).any():
        raise UserError("No point is valid in both flows. Check `length_scale` and `origin`.")
    velocity, error = _velocity(overlay.exp[:, both], laid[:, both], is_tight)
    fewest = min(float(each.statistics.dataset.independent_frames) for each in (exp, sim))
    error /= math.sqrt(fewest)
    usual = factor(*(with_partners(each.units).get(names[0]) for each in (theirs, ours)))
    if given.velocity_scale or (basis == "files" and abs(math.log(velocity / usual)) < 2 * error):
        velocity, error = given.velocity_scale or usual, 0
    energies = [(x[len(names) :, both].astype(float) ** 2).sum() for x in (overlay.exp, laid)]
    gain = energies[0] / energies[1] if is_tight and energies[1] else None
    simulated, measured = _changes(exp, sim, names, axes, both)
    clock = fit_clock(simulated, measured, gain)
    expected = _expected_clock(ours, theirs, velocity, placement)
    if given.time_scale:
        clock = (ours.dt or 1) / (given.time_scale * (theirs.dt or 1))
    elif clock and expected and np.isnan(exp.statistics.dataset.frequency):
        chance = _CLOCK_ERROR * (0.2 if is_tight else 1) / math.sqrt(fewest)
        clock = expected if abs(math.log(clock / expected)) < 2 * chance else clock
    return Alignment(names, velocity, error, placement, basis, window, clock, expected)


def _expected_clock(
    exp: Record, sim: Record, velocity: float, placement: Placement
) -> float | None:
    """The clock with which the flow goes as far in both, if their lengths and times are known."""
    steps = []
    for record in exp, sim:  # how far a velocity of 1 goes in one frame, in the unit of x
        known, x = Sampling.of(record), record.axes[1]
        if not (known.dt and known.spacing and record.has_coordinates):
            return None
        steps.append(known.dt * known.factors.item(0) * abs(x[1] - x[0]) / known.spacing[1])
    return float(steps[0] * velocity / (steps[1] * placement.scale[1]))


def _maps(flow: Description, names: Sequence[str]) -> Maps:
    """The mean of each field, and then its RMS fluctuation without the noise."""
    noise = np.array([flow.noise.get(name, 0) for name in names])[:, None, None]
    variance = flow.statistics.maps("{0}{0}", names) - noise**2
    return np.concatenate([flow.statistics.maps("{0}_mean", names), np.sqrt(variance.clip(0))])


def _periodic_error(flow: Description, names: Sequence[str]) -> float:
    """An unfinished period leaves a wave in the maps, and a shift could match the other side's."""
    return flow.statistics.residue * float(
        np.nanmean(np.sqrt(flow.statistics.maps("{0}{0}", names).clip(0)))
    )


def _placed(
    overlay: Overlay, exp: Record, sim: Record, given: Given
) -> tuple[Placement, str, float]:
    """The placement, what it rests on, and its score."""
    origin = None if given.origin is None else (float(given.origin[1]), float(given.origin[0]))
    if given.length_scale and origin:
        placement = Placement.of(given.length_scale, *origin)
        return placement, "given", overlay.score(placement)
    best, score = overlay.best(given.length_scale, origin)
    own, is_likely = _own(exp, sim)
    if given.length_scale or origin:
        own = Placement.of(given.length_scale or own.scale[0], *(origin or (0, 0)))
        is_likely = _share_in_common(exp.axes, own(sim.axes)) > (
            _SAME_VIEW if origin is None else 0
        )
        is_likely &= origin is None or is_convertible(exp.units.get("x"), sim.units.get("x"))
    own_score = overlay.score(own) * (abs(math.log(own.scale[0] / own.scale[1])) < _SQUARE)
    if own_score >= max(_FAIR, _AS_GOOD * score):  # that is no accident
        return own, "files", own_score
    if score >= _TIGHT:
        return best, "fit", score
    if (is_likely or own_score > _FAIR / 2) and (
        score < _FAIR or own_score > _NEARLY_AS_GOOD * score
    ):
        return own, "files", own_score
    return (best, "fit", score) if score >= _FAIR else (_whole(exp.axes, sim.axes), "", 0)


def _own(exp: Record, sim: Record) -> tuple[Placement, bool]:
    """The placement by the files' coordinates, and whether they seem to be meant that way."""
    if not (exp.has_coordinates and sim.has_coordinates):
        return _whole(exp.axes, sim.axes), exp.grid == sim.grid
    units = [with_partners(each.units).get("x") for each in (sim, exp)]
    common = _share_in_common(exp.axes, (own := Placement.of(factor(*units)))(sim.axes))
    steps = [np.ptp(axes[1]) / len(axes[1]) for axes in (exp.axes, sim.axes)]
    is_cut = steps[0] and abs(steps[1] / steps[0] - 1) < 0.1 and common > 0.1
    return own, bool(common > (0.02 if is_convertible(*units) else _SAME_VIEW) or is_cut)


def _whole(exp: Sequence[Axis], sim: Sequence[Axis]) -> Placement:
    """The placement that makes the two views the same."""
    sides = np.array(
        [
            [np.ptp(a) * len(a) / (len(a) - 1) if len(a) > 1 else 1 for a in axes]
            for axes in (exp, sim)
        ]
    )
    scale = sides[0] / sides[1]
    y, x = (a.mean() - s * b.mean() for a, b, s in zip(exp, sim, scale, strict=True))
    return Placement((float(scale[0]), float(scale[1])), (float(y), float(x)))


def _share_in_common(first: Sequence[Axis], second: Sequence[Axis]) -> float:
    """The area that both views cover, over that of the box round them."""
    pairs = [*zip(first, second, strict=True)]
    inner = [max(0, min(a.max(), b.max()) - max(a.min(), b.min())) for a, b in pairs]
    return float(math.prod(inner) / (math.prod(np.ptp([*a, *b]) for a, b in pairs) or np.inf))


def _window(overlay: Overlay, axes: Sequence[Axis], count: int) -> float:
    """The usual averaging, unless another makes the mean flows clearly more alike."""
    tried = np.stack([seen(overlay.sim[:count], axes, overlay.exp_axes, w) for w in _WINDOWS])
    both = np.isfinite(tried + overlay.exp[:count]).all((0, 1))
    wanted, misfits = overlay.exp[:count, both], []
    for found in tried[..., both]:
        ratio = _velocity(wanted, found, is_tight=True)[0]
        misfits.append(np.sqrt(abs(wanted - ratio * found)).sum())
    is_clear = min(misfits) < _CLEARLY * misfits[_WINDOWS.index(_USUAL_WINDOW)]
    return float(_WINDOWS[np.argmin(misfits)]) if is_clear else _USUAL_WINDOW


def _velocity(exp: np.ndarray, sim: np.ndarray, is_tight: bool) -> tuple[float, float]:
    """The ratio of the RMS speeds, and its relative error if each record were one frame.

    A median over the points leaves out local differences. Fluctuations need a sum over the view.
    """
    ours, theirs = ((x.astype(float) ** 2).sum(0) for x in (exp, sim))
    if not (ours.any() and theirs.any()):
        raise UserError("One of the flows is at rest. Check `fields`, or give `velocity_scale`.")
    unsteady = float((sim[len(sim) // 2 :] ** 2).sum() / theirs.sum())
    ratios, weights = ours[theirs > 0] / theirs[theirs > 0], theirs[theirs > 0]
    median = np.quantile(ratios, 0.5, weights=weights, method="inverted_cdf")
    ratio = median if is_tight or unsteady < 0.2 else ours.sum() / theirs.sum()
    return math.sqrt(ratio), 0 if is_tight else 0.4 * unsteady


def _changes(
    exp: Description, sim: Description, names: Sequence[str], axes: Sequence[Axis], both: np.ndarray
) -> list[np.ndarray]:
    """For each side, the mean squared change over each lag, at the probes that both have."""
    step = exp.statistics.step
    rows, columns = np.nonzero(both[::step, ::step])
    pairs = zip(exp.statistics.record.axes, axes, (rows, columns), strict=True)
    nearest = [abs(a[::step][at, None] - b[:: sim.statistics.step]).argmin(1) for a, b, at in pairs]
    found = []
    for flow, places in (sim, nearest), (exp, (rows, columns)):
        chosen = [flow.statistics.record.fields.index(name) for name in names]
        sums, counts = flow.statistics.changes[:, chosen][:, :, *places].sum((1, 2))
        found.append(sums.clip(0) / counts.clip(1))
    return found
