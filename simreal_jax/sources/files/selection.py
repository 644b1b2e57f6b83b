"""Choosing which of a file's variables become fields, and which of its points are invalid."""

import logging
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from simreal_jax.errors import UserError, listing
from simreal_jax.sources.files.frames import Frame, Options, bare, coordinate, find, is_flag, usual

_FLOW = ("u", "v", "w", "p")
_TESTS: dict[str, Callable[[np.ndarray, float], np.ndarray]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "=": operator.eq,
    "&": lambda values, bits: np.nan_to_num(values).astype(np.int64) & int(bits) != 0,
}
_RULE = re.compile(rf"(.+?)\s*({'|'.join(_TESTS)})=?\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Selection:
    """What to take from every frame of a recording. It is decided on the first frame."""

    fields: dict[str, str]  # the variable of each field
    position: dict[str, str]  # the variables for x, y and z, if there are any
    rules: list[tuple[str, str, float]]  # a variable, a test and a number that mark a point invalid

    @classmethod
    def of(cls, frame: Frame, options: Options, take_all: bool) -> "Selection":
        """Makes the selection, and logs which variables are left out."""
        variables, origin = list(frame.variables), frame.origin
        found = {axis: coordinate(axis, variables, options, origin) for axis in "xyz"}
        position = {axis: key for axis, key in found.items() if key}
        rules = [
            _rule(text, variables, origin) for text in (*options.invalid, *_known_rules(variables))
        ]
        rest = [v for v in variables if v not in position.values()]
        flags = [v for v in rest if is_flag(v)]
        # Planar data often comes with a third component of zeros.
        planar = [v for v in rest if usual(v) == "w" and not frame.variables[v].any()]
        candidates = [v for v in rest if v not in flags + planar]
        fields = _fields(candidates, variables, options, take_all, origin)
        used = {*fields.values(), *(key for key, _, _ in rules)}
        for flag in (v for v in flags if v not in used):
            values, counts = np.unique(frame.variables[flag], return_counts=True)
            common = (f"{values[i]:.10g} ({counts[i]}×)" for i in np.argsort(-counts))
            _log.warning(
                f"{origin}: the meaning of {flag!r} is unknown, so it marks no vector invalid. It "
                f"holds {listing(common, 5)}. To use it, give a test, as in "
                f"`invalid='{bare(flag)}=0'`."
            )
        if unused := [v for v in rest if v not in flags and v not in used]:
            _log.info("%s: leaving out %s. Use `fields` to choose more.", origin, listing(unused))
        return cls(fields, position, rules)

    def values(self, frame: Frame) -> dict[str, np.ndarray]:
        """The fields and coordinates under our names, with NaN in the fields where invalid."""

        def variable(key: str) -> np.ndarray:
            if key not in frame.variables:
                key = find(bare(key), frame.variables, frame.origin)
            return frame.variables[key]

        marks = [_TESTS[test](variable(key), number) for key, test, number in self.rules]
        if frame.invalid is not None:
            marks.append(frame.invalid)
        invalid = np.any(marks, axis=0)
        fields = {
            name: np.where(invalid, np.nan, variable(key)) for name, key in self.fields.items()
        }
        return fields | {axis: variable(key) for axis, key in self.position.items()}


def _known_rules(variables: list[str]) -> list[str]:
    """The tests for invalid vectors that a file format defines."""
    names = {bare(variable).lower() for variable in variables}
    rules = {"chc": "chc<0", "isvalid": "isvalid=0"}  # TSI, DaVis
    if {"x", "y", "u", "v", "mask"} <= names and {"flags", "sig2noise"} & names:
        rules |= {"mask": "mask!=0", "flags": "flags!=0"}  # OpenPIV
    return [rule for name, rule in rules.items() if name in names]


def _rule(text: str, variables: list[str], origin: str) -> tuple[str, str, float]:
    if not (match := _RULE.fullmatch(text.strip())):
        raise UserError(
            f"`invalid` takes a test such as 'flag=0', 'snr<1.5' or 'flag&4', not {text!r}."
        )
    return find(match[1], variables, origin), match[2], float(match[3])


def _fields(
    candidates: list[str], variables: list[str], options: Options, take_all: bool, origin: str
) -> dict[str, str]:
    def our_name(variable: str) -> str:
        return name if (name := usual(variable)) and name in _FLOW else bare(variable)

    pairs = []
    for entry in options.fields:
        name, equals, wanted = entry.partition("=")
        if not (equals and name in ("x", "y", "z", "t")):
            key = find(wanted or name, variables, origin)
            pairs.append((our_name(name if equals else key), key))
    if not pairs:
        familiar = [v for v in candidates if usual(v) in _FLOW]
        pairs = [(our_name(v), v) for v in (candidates if take_all or not familiar else familiar)]
    fields: dict[str, str] = {}
    for name, key in pairs:
        if not name or fields.setdefault(name, key) != key:
            raise UserError(
                f"In {origin}, both {fields.get(name)} and {key} would be the field {name}. List "
                "the ones to import with `fields`, by their full names."
            )
    if not fields:
        raise UserError(
            f"{origin} has no field among {listing(variables)}. Name some with `fields`."
        )
    return fields
