"""Preparing an input's values for a model: their units, and those that were never measured."""

import dataclasses
import logging

import numpy as np

from simreal_jax.data.conditions import Conditions
from simreal_jax.data.recording import Frames, Recording
from simreal_jax.data.screen import Screen
from simreal_jax.data.units import Units, factor
from simreal_jax.inference.likeness import Reference
from simreal_jax.piv.checks import AS_GIVEN, check_components

_OUTSIDE = 3  # how many widths of the training range an outlier lies beyond it
_MOST_OUTLIERS = 0.1  # a larger share is more likely a wrong unit

_log = logging.getLogger(__name__)


def screened(fields: Frames, reference: Reference) -> tuple[Frames, list[str]]:
    """The fields with NaN for what was never measured, and a line for each kind that was found."""
    notes = []
    if reference.conditions and (filled := _filled_mask(fields, reference.conditions)).any():
        fields = {name: np.where(filled, np.nan, x) for name, x in fields.items()}
        notes.append(
            f"{filled.sum()} point(s) were never valid in training, and hold a constant here. They "
            "are taken as invalid."
        )
    screen = Screen.of([fields], is_measured=not reference.usually_at_rest(fields))
    limits = _limits(screen(fields), reference)
    screen = dataclasses.replace(screen, limits={**screen.limits, **limits})
    kept = screen(fields)
    if lost := np.any([np.isnan(kept[n]) & ~np.isnan(x) for n, x in fields.items()], 0).sum():
        notes.append(f"{lost} point(s) of the input frames are taken as invalid: {screen}.")
    return kept, notes


def _limits(fields: Frames, reference: Reference) -> dict[str, tuple[float, float]]:
    """The limits of those fields that have a few values far outside the range of training."""
    limits = {}
    for name, x in fields.items():
        if (known := reference.range(name)) and known.low < known.high:
            margin = _OUTSIDE * (known.high - known.low)
            low, high = known.low - margin, known.high + margin
            if 0 < ((x < low) | (x > high)).sum() <= _MOST_OUTLIERS * np.isfinite(x).sum():
                limits[name] = low, high
    return limits


def _filled_mask(fields: Frames, trained: Conditions) -> np.ndarray:
    """The points that were never valid in training, and here hold a constant."""
    stacked = np.stack(list(fields.values()))
    if stacked.shape[2:] != trained.grid or stacked.shape[1] < 2:
        return np.zeros(0, bool)
    return trained.mask() & (stacked == stacked[:, :1]).all((0, 1))


def in_trained_units(recording: Recording, trained: Units) -> dict[str, float]:
    """For each field, the factor from its unit to that of training. It is 1 if there is none."""
    factors = {n: factor(recording.units.get(n), trained.get(n)) for n in recording.fields}
    for name in factors:
        if factors[name] != 1:
            _log.info("Converting %s to %s for the model, and back.", name, trained[name])
    return factors


def as_trained(fields: Frames, trained: Conditions | None) -> tuple[Frames, list[str], str]:
    """The fields with u and v as they were meant in training, what was changed, and any fault.

    The training data is the measure, so an input that has the same slip is right.
    """
    if not (trained and trained.reading):
        return fields, [], ""
    verdict = check_components(fields, next(iter(trained.spacings), None))
    if trained.reading != AS_GIVEN:
        fault = (
            f"The training data's velocity was {trained.reading}, and this input's is "
            f"{verdict.reading}. Read it with the same `scale` and `fields` as that data."
        )
        return fields, [], fault * (verdict.reading not in ("", trained.reading))
    if verdict.refusal or verdict.is_mirrored:
        return fields, [], verdict.finding
    return verdict.corrected(fields), [*verdict.corrections], ""
