"""What the lines above a table say: the columns' names and units, the size and the time."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from simreal_jax.data.recording import check_grid
from simreal_jax.data.units import in_si, spelled
from simreal_jax.errors import UserError, listing
from simreal_jax.sources.files import pivlab
from simreal_jax.sources.files.frames import Options, unit_in_name, usual
from simreal_jax.sources.files.tables import Column, split

# A name among spaces, with its unit and with COMSOL's "@ t=0.1, Re=100".
HEADING = re.compile(
    r'"[^"]*"|[^\s"]+(?:\s+\([^)]*\))?(?:\s*\[[^\]]*\])?(?:\s+@\s+\S+(?:(?<=,)\s+\S+=\S+)*)?'
)
_DAVIS = r"^\W*#\W*DaVis\W.*?vector(?:\W+field)?\W+\d+"
_DAVIS_SIZE = _DAVIS + r"\W+(\d+)\W+(\d+)(?:\W+(\d+))?"
_PIVLAB = r"^\W*PIVlab"
_SIZES = (
    _DAVIS_SIZE,
    r"GridSize\W+Width=(\d+)\W+Height=(\d+)",  # Dantec
    r"^\W*%\s*Nodes:\W*(\d+)",  # COMSOL
    r"(?:POINT|FACE)_DATA\W+(\d+)",  # OpenFOAM
)
_TIME = r"TimeStamp\W*?:(?:\s*#\d+\W)?[\s;\"]*([-+]?\d+(?:[.,]\d+)?(?:e[-+]?\d+)?)"  # Dantec
# The columns of files that do not name them, by a mark in the header and then by their number.
_UNNAMED = {
    _DAVIS: {4: "x,y,u,v", 5: "x,y,u,v,w", 6: "x,y,z,u,v,w"},
    _PIVLAB: {4: "x,y,u,v", 5: "x,y,u,v,Vector type", 6: "x,y,u,v,w,Vector type"},
    r"(?:POINT|FACE)_DATA": {},  # OpenFOAM's columns are never OpenPIV's
    "": {4: "x,y,u,v", 5: "x,y,u,v,flag_5", 6: "x,y,u,v,flag_5,flag_6"},  # OpenPIV's order
}


def _search(pattern: str, header: Sequence[str]) -> re.Match[str] | None:
    return re.search(pattern, "\n".join(header), re.IGNORECASE | re.MULTILINE)


def declared_points(path: Path, header: Sequence[str]) -> int | None:
    """The number of rows that the header announces."""
    if not (found := next(filter(None, (_search(size, header) for size in _SIZES)), None)):
        return None
    check_grid(path, *(sizes := [int(size) for size in found.groups() if size]))
    return math.prod(sizes)


def check_points(path: Path, declared: int | None, found: float) -> None:
    """Refuses a file that has fewer or more points than its header says."""
    if declared and found != declared:
        raise UserError(
            f"{path} declares {declared} points and holds {int(found)}. It may be cut short: "
            "export or copy it again."
        )


def declared_time(header: Sequence[str]) -> float | None:
    """The time in the header, in seconds."""
    return float(found[1].replace(",", ".")) if (found := _search(_TIME, header)) else None


def _readings(line: str, delimiter: str | None) -> list[list[str]]:
    """The ways to split a header line into names, the likeliest first."""
    line = re.sub(_DAVIS_SIZE, "", line, flags=re.IGNORECASE).strip().lstrip("#%").strip()
    ways = [split([line], mark)[0] for mark in (delimiter, ",", "\t", ";") if mark and mark in line]
    ways += [HEADING.findall(line), re.split(r"\s{2,}", line), re.split(r"(?<=\])\s", line)]
    return [[name for cell in way if (name := cell.strip(' "').lstrip("%# "))] for way in ways]


def column_names(
    path: Path, header: list[str], delimiter: str | None, columns: list[Column], options: Options
) -> dict[str, int]:
    """The index of each named column. Empty columns at the left and right need no name."""
    filled = [i for i, column in enumerate(columns) if not np.isnan(column).all()] or [0]
    spans = [range(filled[0], stop) for stop in range(filled[-1] + 1, len(columns) + 1)]
    widths = {len(span): span for span in [range(len(columns)), *spans]}
    lines = [_readings(line, delimiter) for line in reversed(header)]
    # A line that names two coordinates surely names the columns. Otherwise the last line may.
    sure = [w for ways in lines for w in ways if len({"x", "y", "z"} & set(map(usual, w))) > 1]
    possible = list(sure)
    if lines and not _search(f"{_DAVIS}|{_PIVLAB}", header):
        last = lines[0][0]
        # But a line of five unfamiliar words above OpenPIV's five bare columns is a title.
        if options.fields or delimiter or any(map(usual, last)):
            possible.append(last)
    fitting = [way for way in possible if len(way) in widths]
    names = list(options.columns) or next(iter(fitting + sure), [])
    if not names:
        names = _default_names(path, header, [columns[i] for i in spans[0]])
    span = widths.get(len(names), spans[0])
    if len(names) == len(span) - 1 and (np.diff(columns[span[0]]) == 1).all():
        span = span[1:]  # pandas' unnamed index
    index = dict(zip(names, span, strict=False))
    # Fluent repeats a coordinate that is also chosen as a quantity.
    twins = ((columns[i], columns[index[name]]) for name, i in zip(names, span, strict=False))
    if len(names) != len(span) or not all(a is b or np.array_equal(a, b) for a, b in twins):
        raise UserError(
            f"{path} has {len(span)} columns with values, and these names: {listing(names)}. Name "
            "each once, in its order, with `columns`. If the file has decimal commas, separate "
            "with semicolons."
        )
    return index


def _default_names(path: Path, header: list[str], columns: list[Column]) -> list[str]:
    mark = next(mark for mark in _UNNAMED if _search(mark, header))
    if not mark and len(columns) == 6 and np.ptp(columns[2]) == 0:
        raise UserError(
            f"{path} has six columns without names, and the third is constant. Add "
            "`columns='x,y,z,u,v,w'` if that is z, or `columns='x,y,u,v,flags,mask'` if it is u."
        )
    return [name for name in _UNNAMED[mark].get(len(columns), "").split(",") if name]


def declared_units(header: Sequence[str], names: Sequence[str]) -> dict[str, str]:
    """The units that are stated apart from the names, by name."""
    units = {"t": "s"} if _search(_TIME, header) else {}
    for line in header:  # a row of units, or a comment that repeats the names with their units
        ways = [*_readings(line, ";"), *_readings(line, "|")]
        for way in (way for way in ways if len(way) == len(names)):
            if all(usual(a) == usual(b) for a, b in zip(way, names, strict=True)):
                units |= dict(zip(names, map(unit_in_name, way), strict=True))
            elif any(in_si(spelled(cell.strip("[]()"))) for cell in way):
                units |= {name: cell.strip("[]()-") for name, cell in zip(names, way, strict=True)}
            break
    length = _search(r'(?:Length unit:?|DaVis.*?position)[\s",;]*([^\s",;]+)', header)
    speed = _search(r'DaVis.*(?:velocity|displacement)[\s",;]+([^\s",;]+)[\s",;]*$', header)
    stated = pivlab.units("\n".join(header)) or [found and found[1] for found in (length, speed)]
    for unit, letters in zip(stated, ({*"xyz"}, {*"uvw"}), strict=True):
        if unit:
            units |= {name: unit for name in names if usual(name) in letters}
    return units
