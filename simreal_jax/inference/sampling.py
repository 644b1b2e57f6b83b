"""Comparing an input's grid and time step with those that a model was trained on.

A network counts in cells and frames. On another spacing or time step its forecast is wrong, however
smooth it looks.
"""

import dataclasses
import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from simreal_jax.data.conditions import Conditions, spacing, time_step
from simreal_jax.data.recording import Recording, strided
from simreal_jax.data.units import factor
from simreal_jax.errors import UserError, listing

_SAME_STEP, _SAME_SPACING = 0.05, 0.1  # the relative differences that we accept
_MOST_SKIPPED = 20  # a larger ratio of time steps is more likely a change of unit
_MOST_THINNED = 4  # likewise in space, unless thinning gives the very grid of the training data

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Match:
    """How an input relates to one domain. A stride is None if no whole number would do."""

    trained: Conditions
    stride: int | None  # in space, on top of the user's
    step: int | None  # in time
    grid: tuple[int, int]  # after the strides


@dataclass(frozen=True)
class Sampling:
    """How to read an input, and what its values must confirm."""

    domains: tuple[str, ...]  # those that this reading suits, with the best first
    stride: int = 1
    step: int = 1
    doubt: str = ""  # the refusal, unless the values show that the frames are rightly spaced
    speed: float = 1.0  # the speed, relative to training, that would suit its time step


def matched(
    recording: Recording, stride: int, domains: Mapping[str, Conditions], force: bool
) -> Sampling:
    """The domains that are most like the input, and the strides in space and time that it needs."""
    if not domains:
        return Sampling((), stride)
    matches = {d: _match(recording, stride, domains[d]) for d in reversed([*domains])}

    def misfit(domain: str) -> tuple:
        m = matches[domain]
        strides, fields = (m.stride != 1) + (m.step != 1), {*m.trained.fields}
        return (
            None in (m.stride, m.step),
            m.grid != m.trained.grid,
            strides,
            fields != {*recording.fields},
        )

    order = sorted(matches, key=misfit)
    if force:
        return Sampling(tuple(order), stride)
    best = matches[order[0]]
    if not best.stride:
        faults = [] if best.step else [_other_step(recording, best.trained)]
        raise refusal(*faults, _other_spacing(recording, stride, best.trained))
    if not (best.trained.spacings and spacing(recording.y, recording.x, recording.units, {})):
        check_size(best.grid, [*domains.values()])
    if best.stride > 1:
        _log.warning(
            f"The input's grid is {best.stride} times as fine as in training, so it is read with "
            f"`stride='{stride * best.stride}'`."
        )
    if best.step and best.step > 1:
        _log.warning(
            f"The input's frames are {best.step} times as close as in training, so it is read "
            f"with `time_stride='{recording.time_stride * best.step}'`."
        )
    alike = (d for d in order if (matches[d].stride, matches[d].step) == (best.stride, best.step))
    found = Sampling(tuple(alike), stride * best.stride, best.step or 1)
    return _with_clock(found, recording, best)


def refusal(*faults: str) -> UserError:
    """The error for an input that only `force` lets through."""
    return UserError(f"{' '.join(faults)} To forecast the input as it is, add `force=True`.")


def differences(recording: Recording, trained: Conditions) -> list[str]:
    """A sentence if the time step differs from that of training, and one if the spacing does."""
    match, found = _match(recording, 1, trained), []
    if match.step != 1:
        found.append(f"The input's time step is not the run's, {trained.time_steps[0]:g}.")
    if match.stride != 1 and trained.spacings:
        found.append(
            "The input's spacing is not the run's, {1:.4g} by {0:.4g}.".format(*trained.spacings[0])
        )
    return found


def is_finer_or_coarser(one: Conditions, other: Conditions) -> bool:
    """Whether two domains both state their spacings, and have none in common."""
    sizes = [factor(one.units.get(axis), other.units.get(axis)) for axis in "yx"]
    ratios = [np.multiply(a, sizes) / b for a in one.spacings for b in other.spacings]
    return bool(ratios) and not _multiple(ratios, _SAME_SPACING, 1)


def _match(recording: Recording, stride: int, trained: Conditions) -> Match:
    grid, step, more = strided(recording.shape[1:], stride), 1, 1
    if trained.time_steps and (dt := time_step(recording.dt, recording.units, trained.units)):
        step = _multiple([[each / dt] for each in trained.time_steps], _SAME_STEP, _MOST_SKIPPED)
    given = spacing(recording.y, recording.x, recording.units, trained.units)
    exact = _thinning(grid, trained.grid)
    if trained.spacings and given:
        ratios = [np.divide(each, given) / stride for each in trained.spacings]
        more = _multiple(ratios, _SAME_SPACING, max(exact, _MOST_THINNED))
    elif stride * exact == trained.stride:  # the very size of the files that were imported
        more = exact
    return Match(trained, more or None, step or None, strided(grid, more or 1))


def _multiple(candidates: Sequence[ArrayLike], tolerance: float, most: int) -> int:
    """The smallest whole number that all ratios of one candidate are close to, or 0."""
    close = (k for k in range(1, most + 1) for r in candidates if np.allclose(r, k, 0, tolerance))
    return next(close, 0)


def _thinning(grid: Sequence[int], wanted: Sequence[int]) -> int:
    """The stride that turns one grid into the other, or 0."""
    return next((k for k in range(1, max(grid) + 1) if strided(grid, k) == tuple(wanted)), 0)


def _other_step(recording: Recording, trained: Conditions) -> str:
    dt, wanted = time_step(recording.dt, recording.units, trained.units), trained.time_steps[0]
    return (
        f"The model was trained with a time step of {listing(f'{s:g}' for s in trained.time_steps)}"
        f", and the input has {dt:g}. Give frames that are {wanted:g} apart, or train at the "
        "input's time step. If only the unit differs, give the true step with `dt`, and check "
        "`time_stride`."
    )


def _other_spacing(recording: Recording, stride: int, trained: Conditions) -> str:
    given = np.array(spacing(recording.y, recording.x, recording.units, trained.units))
    dy, dx = wanted = np.array(trained.spacings[0])
    ratios = wanted / given / stride
    unit = 10.0 ** round(math.log10(ratios[1]))
    if unit != 1 and np.allclose(ratios, unit, _SAME_SPACING, 0):
        advice = f"If its unit of length differs, add `scale='x={unit:g},y={unit:g}'`."
    else:
        rows, columns = np.round((np.array(recording.shape[1:]) - 1) * given / wanted + 1)
        advice = f"Resample it with `grid='{max(rows, 2):.0f}x{max(columns, 2):.0f}'`"
        advice += ", and leave out `stride`." if stride > 1 else "."
    return (
        f"The model was trained on a spacing of {dx:.4g} in x and {dy:.4g} in y, and the input has "
        f"{stride * given[1]:.4g} and {stride * given[0]:.4g}. {advice}"
    )


def _with_clock(found: Sampling, recording: Recording, best: Match) -> Sampling:
    """Adds what the time steps, or else the strides in time, say of the input's clock."""
    trained = best.trained
    dt = time_step(recording.dt, recording.units, trained.units)
    if dt and trained.time_steps:
        if best.step:
            return found
        nearest = min(trained.time_steps, key=lambda each: abs(each - dt))
        return dataclasses.replace(found, doubt=_other_step(recording, trained), speed=nearest / dt)
    if not dt:
        steps = trained.time_steps
        assumed = f" We assume {steps[0]:g}, as in training." if steps else ""
        _log.info("The input has no time step, so t is counted in frames.%s", assumed)
    if trained.time_stride in (1, recording.time_stride):
        return found
    doubt = (
        f"The training data was imported with `time_stride='{trained.time_stride}'`, and nothing "
        "shows that the input's frames are as far apart. Give the same here."
    )
    return dataclasses.replace(found, doubt=doubt)


def check_size(grid: Sequence[int], domains: Sequence[Conditions]) -> None:
    """Refuses an input without coordinates that looks like a training grid that was misread."""
    grids = [trained.grid for trained in domains]
    if tuple(grid) in grids:
        return
    size = "The input has {}×{} points, and the model was trained on".format(*grid)
    for rows, columns in grids:
        if (stride := _thinning(grid, (rows, columns))) > 1:
            raise refusal(
                f"{size} {rows}×{columns}. If it shows the same view, keep one point in {stride} "
                f"along each axis, as `stride='{stride}'` does."
            )
        if tuple(grid) == (columns, rows):
            raise refusal(f"{size} {rows}×{columns}. If its axes are (t, x, y), add `axes='txy'`.")
