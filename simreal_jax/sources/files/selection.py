"""Choosing which of a file's variables become the fields and the coordinates."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from simreal_jax.errors import UserError, listing
from simreal_jax.sources.files.davis import report_smoothing
from simreal_jax.sources.files.frames import (
    Frame,
    Options,
    bare,
    calibrated,
    coordinate,
    is_flag,
    usual,
)
from simreal_jax.sources.files.planes import plane_axes
from simreal_jax.sources.files.programs import program_of
from simreal_jax.sources.files.validity import Validity, stated_rules, variable
from simreal_jax.sources.files.velocity import check_velocity, find_field, velocity_vector

_FLOW = ("u", "v", "w", "p")
_ALONG = {"x": "u", "y": "v", "z": "w"}

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Selection:
    """What to take from every frame of a recording. It is decided on the first few frames."""

    fields: dict[str, str]  # the variable of each field
    position: dict[str, str]  # the variables for x and y in the plane and z across it, if any
    normal: str  # the file's own name for the axis across the plane
    validity: Validity
    zero_w: str | None  # a third component that is left out because it is zero

    @classmethod
    def of(cls, opening: Sequence[Frame], options: Options, take_all: bool) -> "Selection":
        """Makes the selection from the first few frames, and logs which variables are left out."""
        frame = opening[0]
        variables, origin, program = list(frame.variables), frame.origin, program_of(frame)
        found = {axis: coordinate(axis, variables, options, origin) for axis in "xyz"}
        keys = {axis: key for axis, key in found.items() if key}
        order = plane_axes({axis: frame.variables[key] for axis, key in keys.items()}, options)
        position = {ours: keys[a] for ours, a in zip("xyz", order, strict=True) if a in keys}

        rules = stated_rules(frame, options.invalid, program)
        tested = {rule.key for rule in rules}
        rest = [v for v in variables if v not in keys.values()]
        fields = _requested(variables, options, origin)
        is_requested = bool(fields)
        if not is_requested:
            quality = program.quality if program else ()
            candidates = [v for v in rest if not is_flag(v) and bare(v).lower() not in quality]
            candidates = [v for v in candidates if take_all or usual(v) != "t"]
            fields = _detected(candidates, take_all, origin)
        if not any(entry.startswith(("u=", "v=")) for entry in options.fields):
            fields = _turned(fields, order)
        zero_w = None
        if not is_requested and len(fields) > 1 and "w" in fields:
            is_planar = all(_is_negligible(each, fields["w"], fields) for each in opening)
            zero_w = fields.pop("w") if is_planar else None

        unknown = [v for v in rest if not usual(v) and v not in tested]
        unknown = [v for v in unknown if not (is_requested and v in fields.values())]
        velocity = [fields[name] for name in "uvw" if name in fields]
        watched = [] if "none" in options.invalid else [v for v in unknown if v not in velocity]
        validity = Validity(opening, velocity, rules, watched)
        if rule := validity.inferred:
            tested.add(rule.key)
            fields = {name: key for name, key in fields.items() if key != rule.key}
        report_smoothing(frame)
        used = {*fields.values(), *tested, zero_w}
        if unused := [v for v in rest if not is_flag(v) and v not in used and usual(v) != "t"]:
            _log.info("%s: leaving out %s. Use `fields` to choose more.", origin, listing(unused))
        return cls(fields, position, order[2], validity, zero_w)

    def values(self, frame: Frame) -> dict[str, np.ndarray]:
        """The fields under our names, with NaN where they are invalid."""
        if self.zero_w and not _is_negligible(frame, self.zero_w, self.fields):
            kept = ",".join(map("=".join, self.fields.items()))
            raise UserError(
                f"{self.zero_w} is zero in the first frames, but not in {frame.origin}. Keep it "
                f"with `fields='{kept},w={self.zero_w}'`, or leave it out with `fields='{kept}'`."
            )
        fields = {name: variable(frame, key) for name, key in self.fields.items()}
        return self.validity.masked(frame, fields)


def _is_negligible(frame: Frame, key: str, fields: dict[str, str]) -> bool:
    """Whether a component holds only zeros or rounding errors, as w does in planar data."""

    def size(key: str) -> float:
        magnitudes = np.abs(variable(frame, key))
        return float(magnitudes.max(initial=0, where=magnitudes < 9e9))  # TSI fills with 9.99e9

    return size(key) <= 1e-12 * size(fields["u"]) if "u" in fields else not size(key)


def _turned(fields: dict[str, str], order: str) -> dict[str, str]:
    """Renames the components so that u and v lie in the plane, if the file has those two."""
    if not all(_ALONG[axis] in fields for axis in order[:2]):
        return fields
    names = {_ALONG[axis]: name for axis, name in zip(order, "uvw", strict=True)}
    return {names.get(name, name): key for name, key in fields.items()}


def _our_name(key: str) -> str:
    return name if (name := usual(key)) and name in _FLOW else bare(key)


def _requested(variables: list[str], options: Options, origin: str) -> dict[str, str]:
    pairs = []
    for entry in options.fields:
        name, equals, wanted = entry.partition("=")
        if not (equals and name in ("x", "y", "z", "t")):
            key = find_field(wanted or name, variables, origin)
            pairs.append((_our_name(name if equals else key), key))
    return _distinct(pairs, origin)


def _detected(candidates: list[str], take_all: bool, origin: str) -> dict[str, str]:
    forms = {name: calibrated([v for v in candidates if usual(v) == name]) for name in _FLOW}
    others = [v for v in candidates if usual(v) not in _FLOW]
    if not (forms["u"] and forms["v"]) and (vector := velocity_vector(others)):
        forms |= {name: [key] for name, key in vector.items()}
        others = [v for v in others if v not in vector.values()]
    flow = _distinct([(name, key) for name, keys in forms.items() for key in keys], origin)
    check_velocity(origin, flow, others)
    if flow and not take_all:
        return flow
    if not flow and not others:
        raise UserError(f"{origin} has coordinates but no field. Name some with `fields`.")
    return _distinct([*flow.items(), *((bare(key), key) for key in others)], origin)


def _distinct(pairs: list[tuple[str, str]], origin: str) -> dict[str, str]:
    fields: dict[str, str] = {}
    for name, key in pairs:
        if not name or fields.setdefault(name, key) != key:
            raise UserError(
                f"In {origin}, both {fields.get(name)} and {key} would be the field {name}. List "
                "the ones to import with `fields`, by their full names."
            )
    return fields
