"""Deciding which domain an input is like, and refusing it if it is like none."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from simreal_jax.data.recording import Frames
from simreal_jax.errors import UserError, listing
from simreal_jax.inference import values
from simreal_jax.inference.likeness import Reference, slowed, velocities
from simreal_jax.inference.sampling import Sampling, refusal

_MOST_SPEED = 1.5  # a larger factor is another Reynolds number, or a wrong unit
_SAME_SPEED = 0.05  # between the speed that the values show and the one that suits the time step
_SAME_VALUES = 0.05  # in standard deviations

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Admitted:
    """An input as the model gets it."""

    reference: Reference
    fields: Frames  # without the values that were never measured, and divided by `speed`
    speed: float = 1.0
    notes: tuple[str, ...] = ()
    fault: str = ""  # why it is unlike the domain

    @property
    def misfit(self) -> tuple[bool, ...]:
        """How the input departs from the domain, with the worst way first."""
        return bool(self.fault), self.speed != 1, self.reference.is_noisier_than(self.fields)


@dataclass(frozen=True)
class Admission:
    """What an input is judged by."""

    sampling: Sampling
    parameters: Mapping[str, float]
    with_bounds: bool = False  # or with members, which also rest on the measured errors
    unchecked: tuple[str, ...] = ()  # the fields whose values may be anything

    def __call__(self, fields: Frames, references: Iterable[Reference], force: bool) -> Admitted:
        """Takes the first domain that the input is like as it is, or else at another speed."""
        readings = []
        for reference in references:
            readings.append(found := self._read(fields, reference, force))
            if not any(found.misfit):
                break
        sound = [each for each in readings if not each.fault]
        near = [each for each in readings if _is_near(each.reference.speed(each.fields))]
        best = min(sound, key=lambda each: each.misfit, default=(near or readings)[0])
        if best.fault and not force:
            raise refusal(best.fault)
        for note in best.notes:
            _log.warning("%s", note)
        return best

    def _read(self, fields: Frames, reference: Reference, force: bool) -> Admitted:
        fields, notes = values.screened(fields, reference)
        for name, x in fields.items():
            if not np.isfinite(x).any():
                raise UserError(
                    f"{name} has no valid value in the {len(x)} input frames. Choose others with "
                    "`start`, or check `invalid` and `view`."
                )
        if not force:
            fields, said, fault = values.as_trained(fields, reference.conditions)
            if fault:
                return Admitted(reference, fields, fault=fault)
            notes += said
        judged = {name: x for name, x in fields.items() if name not in self.unchecked} or fields
        speed, fault = reference.speed(judged), self._fault(judged, reference, 1.0)
        if speed == 1 or not (_is_near(speed) and _has_pattern(slowed(judged, speed), reference)):
            return Admitted(reference, fields, 1.0, tuple(notes), fault)
        if scaled_fault := self._fault(slowed(judged, speed), reference, speed):
            return Admitted(reference, fields, 1.0, tuple(notes), fault and scaled_fault)
        notes.append(
            f"The input is {speed:.3g} times as fast as the nearest {reference.domain} data, and "
            "otherwise like it. It is scaled to that speed for the model, and the forecast back."
        )
        return Admitted(reference, slowed(fields, speed), speed, tuple(notes))

    def _fault(self, fields: Frames, reference: Reference, speed: float) -> str:
        """Why these fields, which were divided by `speed`, cannot be forecast. It may be ""."""
        if self.sampling.doubt and (
            abs(speed / self.sampling.speed - 1) > _SAME_SPEED
            or not reference.has_traits(fields)
            or reference.clock(fields, exact=True) != 1
        ):
            return self.sampling.doubt
        if name := reference.other_values(fields):
            return _other_values(name, fields, reference)
        if other := reference.other_parameter(self.parameters):
            return f"{other} in the {reference.domain} data. Check `parameters`."
        if not reference.has_grid(fields):  # another view may have any traits
            return ""
        if (clock := reference.clock(fields, speed)) != 1:
            return _other_clock(clock, speed, reference.domain)
        if not self.with_bounds:
            return ""
        if name := reference.other_values(fields, for_bounds=True):
            found = _other_values(name, fields, reference)
            return f"{found} Without `level` and `members`, it is near enough."
        if other := reference.other_quality(fields):
            return (
                f"{other} in the {reference.domain} data, so the errors would seem too small. "
                "Train on such data, or leave out `level` and `members`."
            )
        return ""


def _is_near(speed: float) -> bool:
    return 1 / _MOST_SPEED <= speed <= _MOST_SPEED


def _has_pattern(fields: Frames, reference: Reference) -> bool:
    """Whether the speed alone explains the input. An offset, for one, also changes its RMS."""
    return reference.has_grid(fields) and not reference.other_values(fields, for_bounds=True)


def _other_values(name: str, fields: Frames, reference: Reference) -> str:
    x, known = fields[name].astype(float), reference.range(name) or reference.overall[name]
    others = [n for n in fields if n != name]
    can_drop = others and name not in velocities(fields)
    mean, std = np.nanmean(x), np.nanstd(x)
    how = (
        "its mean and size fit, but not its pattern."
        if max(abs(mean - known.mean), abs(std - known.std)) < _SAME_VALUES * known.std
        else f"it is {mean:.3g} ± {std:.3g}, and was {known.mean:.3g} ± {known.std:.3g} in "
        "training. If its unit differs, convert it with `scale`."
    )
    return (
        f"{name} is unlike the {reference.domain or 'training'} data: {how} If it is another flow "
        "or view, train on that."
        + (f" `fields='{','.join(others)}'` forecasts only {listing(others)}." if can_drop else "")
    )


def _other_clock(clock: float, speed: float, domain: str) -> str:
    faster = f"is {speed:.3g} times as fast, and " if speed != 1 else ""
    return (
        f"The input {faster}evolves {clock:.3g} times as far in one frame as the {domain} data. A "
        "network counts in frames, so the time between them must be divided by that factor. Check "
        "`time_stride`, or train on this flow."
    )
