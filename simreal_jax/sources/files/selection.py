"""Which of a file's variables become fields, and which of its points are invalid."""

import logging
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from simreal_jax.errors import UserError, listing
from simreal_jax.sources.files.frames import (
    Frame,
    Options,
    bare,
    coordinate,
    find,
    is_flag,
    usual,
)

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
    """What to take from every frame of a recording, as decided on the first."""

    fields: dict[str, str]  # the variable of each field
    position: dict[str, str]  # of x, y and z, as far as there are any
    rules: list[tuple[str, str, float]]  # a variable, a test and a number that mark a point invalid

    @classmethod
    def of(cls, frame: Frame, options: Options, take_all: bool) -> "Selection":
        """Also says which variables are left out."""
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
        fields = _fields(
            [v for v in rest if v not in flags + planar], variables, options, take_all, origin
        )
        used = {*fields.values(), *(key for key, _, _ in rules)}
        for flag in (v for v in flags if v not in used):
            values, counts = np.unique(frame.variables[flag], return_counts=True)
            common = (f"{values[i]:.10g} ({counts[i]}×)" for i in np.argsort(-counts)[:5])
            _log.warning(
                "%s: the meaning of %r is unknown, so it marks no vector invalid. It holds %s%s. "
                "If it should, say how, as in `invalid='%s=0'`.",
                *(origin, flag, listing(common), " and more" * (len(values) > 5), bare(flag)),
            )
        if unused := [v for v in rest if v not in flags and v not in used]:
            _log.info("%s: leaving out %s; `fields` takes more.", origin, listing(unused))
        return cls(fields, position, rules)

    def values(self, frame: Frame) -> dict[str, np.ndarray]:
        """The fields and coordinates under our names, with NaN in the fields where invalid."""

        def variable(key: str) -> np.ndarray:
            return frame.variables[
                key if key in frame.variables else find(bare(key), frame.variables, frame.origin)
            ]

        marks = [_TESTS[test](variable(key), number) for key, test, number in self.rules]
        invalid = np.any([*marks, *([] if frame.invalid is None else [frame.invalid])], axis=0)
        fields = {
            name: np.where(invalid, np.nan, variable(key)) for name, key in self.fields.items()
        }
        return fields | {axis: variable(key) for axis, key in self.position.items()}


def _known_rules(variables: list[str]) -> list[str]:
    """The flags whose meaning their format defines."""
    names = [bare(variable).lower() for variable in variables]
    rules = ["chc<0"] * ("chc" in names) + ["isvalid=0"] * ("isvalid" in names)  # TSI, DaVis
    if {"x", "y", "u", "v", "mask"} <= set(names) and {"flags", "sig2noise"} & set(names):
        rules += ["mask!=0"] + ["flags!=0"] * ("flags" in names)  # OpenPIV
    return rules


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
