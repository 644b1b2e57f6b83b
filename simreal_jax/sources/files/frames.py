"""What all readers share: the options, frames, errors, and the usual names of variables."""

import contextlib
import dataclasses
import functools
import re
import tempfile
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from simreal_jax.data.output import lack_of_room
from simreal_jax.data.units import Units, in_si, spelled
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
    grid_units: Units = dataclasses.field(default_factory=dict)  # of a grid from a store
    view: Sequence[float] = ()  # x0, x1, y0, y1
    units: Units = dataclasses.field(default_factory=dict)  # after scaling
    plane: tuple[str, float] | None = None  # an axis, and where to cut it


@dataclass(frozen=True)
class Frame:
    """One frame's variables and coordinates, all of one shape and under the file's own names.

    Only 2-D arrays may lack coordinates.
    """

    origin: str  # the file, for messages
    variables: Mapping[str, np.ndarray]
    time: float | None = None
    units: Units = dataclasses.field(default_factory=dict)  # by the file's own names, and "t"
    header: str = ""  # the text above the numbers, which may name the program
    has_cells: bool = False  # whether the points are the corners of a mesh's cells
    mesh: Any = None  # pyvista's, whose cells show where the fluid is
    block_axes: tuple[str, ...] = ()  # the coordinates, if other blocks of a mesh may share points


# A key, and some or all of the points of one frame. Parts with equal keys make up one frame.
Part = tuple[Hashable, Frame]


@dataclass(frozen=True)
class Series:
    """The frames of a trajectory, which are read on demand by their numbers."""

    count: int
    read: Callable[[range], Iterator[Frame | None]]  # a missing frame is None
    dt: float | None = None
    t0: float = 0  # the first frame's time
    parameters: Mapping[str, float] = dataclasses.field(default_factory=dict)
    take_all: bool = False  # whether a variable with an unfamiliar name is a field too
    axes: str = ""  # their order in an array file


@contextlib.contextmanager
def as_user_errors(path: object) -> Iterator[None]:
    """Turns any error from a format's library into a `UserError` that names the file."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        if cause := lack_of_room(error):
            raise UserError(
                f"Reading {path} needs a temporary file in {tempfile.gettempdir()}, which cannot "
                f"be written ({cause}). Free some space, raise the limit on the size of a file, or "
                "set TMPDIR to another folder."
            ) from None
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise UserError(f"Cannot read {path} ({cause}). Export or copy it again.") from None


def _spellings(axis: str, letter: str, number: int, unit_vector: str) -> dict[str, str]:
    """The names of one velocity component and its coordinate, in lower case and without marks."""
    velocity = [letter, f"v{axis}", f"u{axis}", f"{letter}vel", f"vel{axis}", f"u{number}"]
    velocity += [f"velocity{k}" for k in (axis, letter, number, unit_vector)] + [f"{letter}star"]
    velocity += [f"{k}{word}" for k in (axis, letter) for word in ("velocity", "component")]
    position = [axis, f"{axis}coordinate", f"{axis}star", f"points{number}", f"position{number}"]
    position += [f"{word}{axis}" for word in ("coordinate", "pos", "position", "centroid")]
    position += [f"point{axis}", f"face{axis}"]  # OpenFOAM's sampled surfaces
    return dict.fromkeys(velocity, letter) | dict.fromkeys(position, axis)


_USUAL = {
    **_spellings("x", "u", 0, "i"),
    **_spellings("y", "v", 1, "j"),
    **_spellings("z", "w", 2, "k"),
    **dict.fromkeys(("p", "ps", "pstar", "pressure", "staticpressure"), "p"),
    **dict.fromkeys(("t", "time", "times", "tstar", "tcoordinate", "flowtime"), "t"),
    "dt": "dt",
}
# U:0 is a vector's first component, but U_1 may count from 0 or from 1; |V| and u' are not v and u.
_UNCLEAR = re.compile(r"(?:u|velocity)[\s_]?\d|.*[|'\u2032*^<].*", re.IGNORECASE)
_UNITS = [
    r"(.+?)[\s(]+(?:pix|[cm]?m)\)?\s*\[(pix|[cm]?m)\]",  # Dantec's "x (mm)[mm]"
    r"(.+?)[\s/]*[\[(]([^\[(]{0,20})[\])]",
    r"(.+?)(?:\s+/)?[\s_]+((?:[cmu]?m|px|pixels?|pa|m?s)(?:/\w+)?)",
]


def _key(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


@functools.lru_cache(4096)
def _name_and_unit(variable: str) -> tuple[str, str]:
    variable = unicodedata.normalize("NFKC", variable)  # full-width brackets become plain
    for pattern in _UNITS:
        if found := re.fullmatch(pattern, variable.strip(), re.IGNORECASE):
            return found[1].rsplit("/", 1)[-1].strip(), found[2].strip()
    # The slash gives a unit in "x/mm" and "u/U0", and an HDF5 group in "flow/u" and "u/0001".
    name, _, unit = (part.strip() for part in variable.partition("/"))
    if _key(name) in _USUAL and unit[:1].isalpha() and _key(unit) != _key(name):
        return name, unit
    return variable.rsplit("/", 1)[-1].strip(), ""


def bare(variable: str) -> str:
    """A variable's name without its HDF5 group or its unit: "flow/U [m/s]" gives "U"."""
    return _name_and_unit(variable)[0]


@functools.lru_cache(4096)
def unit_in_name(variable: str) -> str:
    """The unit that a variable's name ends with, or an empty string: "U [m/s]" gives "m/s"."""
    unit = _name_and_unit(variable)[1]
    if not in_si(spelled(unit)) and in_si(spelled(unit.lower())):  # a header in capitals
        return unit.lower()
    return "" if unit.isdecimal() or unit in ("i", "j", "k", "X", "Y", "Z", "-") else unit


@functools.lru_cache(4096)
def usual(variable: str) -> str | None:
    """The usual name of a variable (u, v, w, p, x, y, z, t or dt), or None if it is unfamiliar."""
    for name in (re.sub(r"(?<=\])\s*\(.*\)$", "", variable), bare(variable)):
        name = re.sub(r"^comp\d+\.", "", name)  # COMSOL's comp1.u
        if _key(name) in _USUAL and not _UNCLEAR.fullmatch(name):
            return _USUAL[_key(name)]
    return None


def is_flag(variable: str) -> bool:
    """Whether the variable's name suggests that it marks vectors as valid or invalid."""
    return bool(re.search(r"flag|mask|valid|status|type|^chc$", bare(variable), re.IGNORECASE))


def calibrated(variables: Sequence[str]) -> list[str]:
    """Of several forms of one quantity, those in physical units, or else those without a unit."""
    physical = [v for v in variables if in_si(spelled(unit_in_name(v)))]
    physical = physical or [v for v in variables if "(pix)" in v]  # Dantec's bare x is an index
    return physical or [v for v in variables if not unit_in_name(v)] or list(variables)


def find(wanted: str, variables: Iterable[str], origin: str) -> str:
    """The variable that a user means: by its full name, its bare name, or its usual one."""
    variables = list(variables)
    for name in (str, lambda v: bare(v).lower(), usual):
        matches = calibrated([v for v in variables if name(v) in (wanted, wanted.lower())])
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
    return find(axis, calibrated(candidates), origin) if candidates else None
