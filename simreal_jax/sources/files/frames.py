"""The frames that every reader returns, the reading options, and the usual names of variables."""

import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from simreal_jax.data.units import Units
from simreal_jax.errors import UserError, unknown


@dataclass(frozen=True)
class Options:
    """The options for reading a file. `docs/importing.md` describes each."""

    fields: Sequence[str] = ()  # VARIABLE or NAME=VARIABLE, where NAME may be x, y or t
    columns: Sequence[str] = ()
    axes: str = ""
    pattern: str = "*"
    invalid: Sequence[str] = ()
    scale: Mapping[str, float] = dataclasses.field(default_factory=dict)
    dt: float | None = None
    time_stride: int = 1
    grid: tuple[np.ndarray, np.ndarray] | tuple[int, int] | None = None  # (y, x), or (H, W)
    view: Sequence[float] = ()  # x0, x1, y0, y1
    units: Units = dataclasses.field(default_factory=dict)  # after scaling


@dataclass(frozen=True)
class Frame:
    """One frame's variables and coordinates, all of one shape and under the file's own names.

    Only 2-D arrays may lack coordinates. `invalid` marks points that the format calls invalid.
    """

    origin: str  # the file, for messages
    variables: Mapping[str, np.ndarray]
    invalid: np.ndarray | None = None
    time: float | None = None


@dataclass(frozen=True)
class Series:
    """The frames that remain after the stride in time. A missing frame is None."""

    count: int
    frames: Iterable[Frame | None]
    dt: float | None = None  # before the stride
    parameters: Mapping[str, float] = dataclasses.field(default_factory=dict)
    take_all: bool = False  # whether a variable with an unfamiliar name is a field too
    t0: float = 0  # the first frame's time
    units: Units = dataclasses.field(default_factory=dict)  # by the file's own names, and "t"


def _spellings(axis: str, letter: str, number: int, unit: str) -> dict[str, str]:
    velocity = [letter, f"v{axis}", f"u{axis}", f"{letter}vel", f"vel{axis}", f"u{number}"]
    velocity += [f"velocity{k}" for k in (axis, letter, number, unit)]
    velocity += [f"{k}{word}" for k in (axis, letter) for word in ("velocity", "component")]
    position = [axis, f"{axis}coordinate", f"coordinate{axis}", f"pos{axis}", f"position{axis}"]
    return dict.fromkeys(velocity, letter) | dict.fromkeys([*position, f"points{number}"], axis)


_USUAL = {
    **_spellings("x", "u", 0, "i"),
    **_spellings("y", "v", 1, "j"),
    **_spellings("z", "w", 2, "k"),
    **dict.fromkeys(("p", "ps", "pressure", "staticpressure"), "p"),
    **dict.fromkeys(("t", "time", "times"), "t"),
    "dt": "dt",
}
# U:0 is a vector's first component, but U_1 may count from 0 or from 1; |V| and u' are not v and u.
_UNCLEAR = re.compile(r"(?:u|velocity)[\s_]?\d|.*[|'\u2032*^<].*", re.IGNORECASE)
_UNIT = r"\s*[\[(][^\[(]{0,20}[\])]\s*$|[\s_]+(?:[cmu]?m|px|pixels?|pa|m?s)(?:/\w+)?$"


def bare(variable: str) -> str:
    """A variable's name without its HDF5 group or its unit: "flow/U [m/s]" gives "U"."""
    name = re.sub(_UNIT, "", variable, flags=re.IGNORECASE) or variable
    return name.rsplit("/", 1)[-1].strip()


def unit_in_name(variable: str) -> str:
    """The unit that a variable's name ends with, or an empty string: "U [m/s]" gives "m/s"."""
    found = re.search(_UNIT, variable, flags=re.IGNORECASE)
    unit = found[0].strip(" _[]()") if found else ""
    return "" if unit.isdecimal() or unit in ("i", "j", "k", "-") else unit


def usual(variable: str) -> str | None:
    """The usual name of a variable (u, v, w, p, x, y, z, t or dt), or None if it is unfamiliar."""
    for name in (re.sub(r"(?<=\])\s*\(.*\)$", "", variable), bare(variable)):
        key = re.sub(r"[^a-z0-9]", "", name.lower())
        if key in _USUAL and not _UNCLEAR.fullmatch(name):
            return _USUAL[key]
    return None


def is_flag(variable: str) -> bool:
    """Whether the variable's name suggests that it marks vectors as valid or invalid."""
    return bool(re.search(r"flag|mask|valid|status|type|^chc$", bare(variable), re.IGNORECASE))


def find(wanted: str, variables: Iterable[str], origin: str) -> str:
    """The variable that a user means: by its full name, its bare name, or its usual one."""
    variables = list(variables)
    for name in (str, lambda v: bare(v).lower(), usual):
        matches = [v for v in variables if name(v) in (wanted, wanted.lower())]
        if len(matches) > 1:
            raise UserError(
                f"In {origin}, both {matches[0]!r} and {matches[1]!r} could be {wanted}. Say which "
                f"with `fields='{wanted}=NAME'`."
            )
        if matches:
            return matches[0]
    raise unknown(f"variable in {origin}:", wanted, variables)


def coordinate(axis: str, variables: Iterable[str], options: Options, origin: str) -> str | None:
    """The variable that holds x, y, z or t, as given in `fields` or else found by its name."""
    given = dict(entry.split("=", 1) for entry in options.fields if "=" in entry)
    if axis in given:
        return find(given[axis], variables, origin)
    taken = {name.lower() for name in given.values()}
    candidates = [
        v for v in variables if usual(v) == axis and not {v.lower(), bare(v).lower()} & taken
    ]
    return find(axis, candidates, origin) if candidates else None


def time_step(origin: str, times: np.ndarray) -> float | None:
    """The spacing of frames at these times, which must be even."""
    steps = np.diff(np.asarray(times, float))
    if not len(steps):
        return None
    usual_step = np.median(steps)
    # Half a step allows for rounded timestamps and still catches a dropped frame.
    if not (even := np.abs(steps - usual_step) < usual_step / 2).all():
        frame = int(even.argmin())
        raise UserError(
            f"In {origin}, t goes from {times[frame]:g} to {times[frame + 1]:g} after frame "
            f"{frame}; frames must be evenly spaced and in order. Save each unbroken stretch as "
            "its own file, or give `dt` to ignore t."
        )
    return float(steps.mean())
