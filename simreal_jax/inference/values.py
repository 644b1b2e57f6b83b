"""Comparing an input's values with those that a model was trained on."""

import logging
import math
from collections.abc import Mapping, Sequence

import numpy as np

from simreal_jax.data.calibration import power_of_velocity
from simreal_jax.data.conditions import Conditions, Range
from simreal_jax.data.outliers import at_rest
from simreal_jax.data.recording import Frames, Recording
from simreal_jax.data.units import Units, factor, in_si
from simreal_jax.errors import listing

_FAR = 10  # standard deviations of the training data
_LARGER, _SMALLER = 5, 20  # accepted ratios of RMS; a field with no mean may be much smaller
_OUTSIDE = 3  # how many widths of the training range an outlier lies beyond it
_MOST_OUTSIDE = 0.3  # the accepted share of values outside the training range
_MOST_ZEROS = 0.005
_SAME_SPEED = 1.25

_log = logging.getLogger(__name__)


def check_range(name: str, values: np.ndarray, ranges: Sequence[Range]) -> None:
    """Warns if a field's valid values are unlike those of every domain."""
    values = values[np.isfinite(values)].astype(float)
    typical, rms = np.median(np.abs(values)), np.sqrt(np.mean(values**2))
    alike = [
        r
        for r in ranges
        if np.median(np.abs(values - r.mean)) <= _FAR * r.std
        and typical <= _LARGER * r.rms
        and rms >= r.rms / (_SMALLER if abs(r.mean) < r.std else _LARGER)
        and np.mean(np.abs(values - values.clip(r.low, r.high)) > r.std) <= _MOST_OUTSIDE
    ]
    if not alike:
        _log.warning(
            "%s is %.3g ± %.3g, and was %.3g ± %.3g in training, so do not trust this forecast. If "
            "its unit differs, convert it with `scale`.",
            *(name, values.mean(), values.std(), ranges[-1].mean, ranges[-1].std),
        )
        return
    low, high = min(r.low for r in alike), max(r.high for r in alike)
    outside = values[np.abs(values - values.clip(low, high)) > _OUTSIDE * (high - low)]
    if outside.size:
        _log.warning(
            f"{name} has {outside.size} value(s) such as {outside[0]:g}, and was from {low:.3g} to "
            f"{high:.3g} in training. If they are bad vectors, mark them with `invalid`."
        )


def without_filled_mask(fields: Frames, trained: Conditions) -> Frames:
    """Makes points invalid again that were never valid in training, and here hold a constant."""
    stacked = np.stack(list(fields.values()))
    if stacked.shape[2:] != trained.grid or stacked.shape[1] < 2:
        return fields
    filled = trained.mask() & (stacked == stacked[:, :1]).all((0, 1))
    if not filled.any():
        return fields
    _log.warning(
        f"{filled.sum()} point(s) were never valid in training, and hold a constant here. They are "
        "taken as invalid."
    )
    return {name: np.where(filled, np.nan, x) for name, x in fields.items()}


def check_zeros(fields: Frames) -> None:
    """Warns of a region that is exactly at rest in every frame, as a mask would be."""
    masked = np.asarray(at_rest(fields)[:, 1:-1, 1:-1].all(0))
    if _MOST_ZEROS * masked.size < masked.sum() < masked.size:
        _log.warning(
            f"The velocity is exactly zero at {masked.sum()} points in every input frame. If they "
            "are a mask, such as a shadow, mark them with `invalid='speed=0'`."
        )


def in_trained_units(recording: Recording, trained: Units) -> dict[str, float]:
    """For each field, the factor from its unit to that of training. It warns if there is none."""
    factors = {}
    for name in recording.fields:
        given, wanted = recording.units.get(name), trained.get(name)
        factors[name] = factor(given, wanted)
        if factors[name] != 1:
            _log.info("Converting %s to %s for the model, and back.", name, wanted)
        elif given and wanted and given != wanted and not (in_si(given) and in_si(wanted)):
            _log.warning(f"{name} is in {given}, and was in {wanted} in training. Use `scale`.")
    return factors


def check_sign(fields, recording):
    pass


def check_inference(fields: Frames, names: Sequence[str], ranges: Mapping[str, Range]) -> None:
    """Warns if the flow is not as fast as the simulation, which alone taught the named fields."""
    velocities = [name for name in fields if power_of_velocity(name) == 1 and name in ranges]
    ours = math.hypot(
        *(np.sqrt(np.nanmean(fields[name].astype(float) ** 2)) for name in velocities)
    )
    theirs = math.hypot(*(ranges[name].rms for name in velocities))
    if velocities and not theirs / _SAME_SPEED <= ours <= theirs * _SAME_SPEED:
        _log.warning(
            f"{listing(names)} will have the scale of the simulation, whose RMS speed is "
            f"{theirs:.3g}, and this flow's is {ours:.3g}. Pressure grows with the square of the "
            "speed, so do not trust its size. Train with a simulation of this flow; `simreal "
            "calibrate` matches its speed."
        )
