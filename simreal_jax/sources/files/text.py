"""Frames from tables: delimited text, OpenPIV, TSI .vec, DaVis .txt and Tecplot ASCII."""

import collections
import csv
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from simreal_jax.data.recording import check_grid
from simreal_jax.errors import UserError, listing
from simreal_jax.sources.files.frames import Frame, Options, usual

Line = tuple[int, str]  # its number, and its text

_NUMBER = re.compile(r"[-+−]?(?:\d+\.?\d*|\.\d+)(?:[ed][-+]?\d+)?|[-+]?(?:nan|inf)", re.IGNORECASE)
_PLAIN = re.compile(r"[-+\d.,;eE\s]+")  # a quick test that most data lines pass
_SEPARATORS = ' \t;,|"'
_MISSING = {"", "-", "na", "n/a", "#n/a", "null", "none", "-nan(ind)"}
_HEADING = re.compile(r'"[^"]*"|[^\s"]+(?:\s+[\[(][^\])]*[\])])?')
_MOST_UNNAMED_COLUMNS = 6  # OpenPIV writes up to six; more suggests decimal commas among commas


def read_text(path: Path, options: Options) -> list[Frame]:
    """The frames of a text file: one for each Tecplot zone, or else just one."""
    zones = list(_zones(path.read_text(encoding="utf-8-sig", errors="replace")))
    if not zones:
        raise UserError(
            f"{path} holds no table of numbers. Export it as UTF-8 text, with one point in a row."
        )
    preamble = "\n".join(zones[0][0])
    return [_frame(path, preamble, header, lines, options) for header, lines in zones]


def _zones(text: str) -> Iterator[tuple[list[str], list[Line]]]:
    """Each block of data lines, with the header lines above it."""
    header: list[str] = []
    data: list[Line] = []
    for number, line in enumerate(text.splitlines(), start=1):
        content = line.strip(_SEPARATORS)
        if not content:
            continue
        if (data and _PLAIN.fullmatch(content)) or _is_data(content):
            data.append((number, line))
        elif not data:
            header.append(line)
        elif content.upper().startswith("ZONE"):
            yield header, data
            header, data = [line], []
        elif len(data) < 3:  # a title that happened to be numbers
            header, data = [*header, line], []
    if data:
        yield header, data


def _is_data(line: str) -> bool:
    words = [word for word in re.split(r'[\s;,|"]+', line) if word.lower() not in _MISSING]
    numbers = sum(bool(_NUMBER.fullmatch(word)) for word in words)
    is_comment = re.match(r"%|#(?![A-Z/0]+[!?]|N/A)", line)  # but not a spreadsheet's #DIV/0!
    return not is_comment and numbers > len(words) / 2 and numbers >= min(3, len(words))


def _frame(
    path: Path, preamble: str, header: list[str], lines: list[Line], options: Options
) -> Frame:
    zone = _zone_settings(path, "\n".join(header))
    words = re.sub(r'[";,|]', " ", preamble)
    davis = re.search(r"^\s*#\s*DaVis\s.*vector\s+\d+\s+(\d+)\s+(\d+)", words, re.I | re.M)
    zone_sizes = [zone[key] for key in ("I", "J", "K", "N", "NODES") if key in zone]
    sizes = davis.groups() if davis else zone_sizes
    declared = [int(size) for size in sizes if size.isdecimal()]
    check_grid(path, *declared)
    points = math.prod(declared) if declared else None

    _, middle = lines[len(lines) // 2]
    if all(", " in text for _, text in lines[:50]) and re.search(r"\d,\d", middle):
        lines = [(number, text.replace(", ", ";")) for number, text in lines]  # "1,5, 2,5"
    delimiter = _delimiter([text for _, text in lines[:50]])
    rows = _rows(path, lines, delimiter)
    names = list(options.columns) or _tecplot_variables(preamble)
    if points and names and "BLOCK" in zone.get("F", "") + zone.get("DATAPACKING", ""):
        values = np.array([_value(path, n, cell) for n, row in rows for cell in row if cell])
        values = values[: points * len(names)] if len(values) >= points * len(names) else values[:0]
        table = values.reshape(len(names), -1).T
    else:
        has_elements = "E" in zone or "ELEMENTS" in zone  # their corners follow the points
        table = _table(path, rows[:points] if has_elements else rows)
    if points and len(table) != points:
        raise UserError(
            f"{path} declares {points} points and holds {len(table)}. It may be cut short: export "
            "or copy it again."
        )

    if davis and not names:
        names = list("xyuv" if table.shape[1] == 4 else "xyzuvw")
    names = names or _headings(header, delimiter, table.shape[1], bool(options.fields))
    variables = _named(path, names, table)
    if davis:  # DaVis writes a masked vector as exact zeros
        velocity = [values for name, values in variables.items() if usual(name) in ("u", "v", "w")]
        return Frame(str(path), variables, ~np.any(velocity, axis=0))
    time = zone.get("SOLUTIONTIME")
    return Frame(str(path), variables, time=float(time) if time else None)


def _zone_settings(path: Path, header: str) -> dict[str, str]:
    """KEY=VALUE pairs of a Tecplot ZONE record, in upper case."""
    text = re.sub(r'"[^"]*"', '""', header).upper()
    # It starts a line, except in TSI's files; elsewhere the word belongs to a title.
    found = re.search(r"(?:^|VARIABLES\s*=.*)\W*ZONE[\s,;]+(\w+\s*=[\s\S]*)", text, re.MULTILINE)
    if found and "CELLCENTERED" in found[1]:
        raise UserError(f"{path} has cell-centred variables. Export them at the nodes.")
    return dict(re.findall(r"(\w+)\s*=\s*([-+.\w]+)", found[1])) if found else {}


def _tecplot_variables(header: str) -> list[str]:
    quoted = re.search(r'VARIABLES\s*=((?:[\s,;]*"[^"]*")+)', header, re.IGNORECASE)
    if quoted:
        return re.findall(r'"([^"]*)"', quoted[1])
    plain = re.search(r"VARIABLES\s*=(.*?)(?:\bZONE\b|$)", header, re.IGNORECASE | re.MULTILINE)
    return _HEADING.findall(re.sub("[,;]", " ", plain[1])) if plain else []


def _delimiter(lines: Sequence[str]) -> str | None:
    """The column separator, or None for spaces. It is a comma only if there is no other."""
    sample = [re.sub(r'"[^"]*"', "0", line).strip(" ") for line in lines]
    for delimiter in ";|":
        if any(delimiter in line for line in sample):
            return delimiter
    if not any(re.search(r"\w\s+[-+−.\w]", line) for line in sample):
        return ","
    is_tabbed = all("\t" in line and not re.search(r"\w +[-+−.\w]", line) for line in sample)
    return "\t" if is_tabbed else None


def _split(lines: Sequence[str], delimiter: str | None) -> list[list[str]]:
    if delimiter is None:
        return [line.replace('"', " ").split() for line in lines]
    return list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))


def _rows(path: Path, lines: list[Line], delimiter: str | None) -> list[tuple[int, list[str]]]:
    """The cells of each line, with decimal commas replaced by points."""
    rows = _split([text for _, text in lines], delimiter)
    if len(rows) != len(lines):
        raise UserError(f"{path} has an unclosed quotation mark among its numbers. Remove it.")
    joined = ["\n".join(row) for row in rows]
    comma, point = (
        next((i for i, text in enumerate(joined) if mark in text), None) for mark in ",."
    )
    if comma is not None and point is not None:
        raise UserError(
            f"{path} has numbers with a comma (line {lines[comma][0]}) and with a point (line "
            f"{lines[point][0]}), so the decimal mark is unclear. Export it with one decimal mark "
            "and no thousands separators."
        )
    if comma is not None:
        rows = [text.replace(",", ".").split("\n") for text in joined]
    return [(number, row) for (number, _), row in zip(lines, rows, strict=True)]


def _table(path: Path, rows: list[tuple[int, list[str]]]) -> Float[np.ndarray, "points columns"]:
    """The numbers in the rows. Empty columns at the left and right are dropped."""
    width = collections.Counter(len(row) for _, row in rows).most_common(1)[0][0]
    while len(rows[0][1]) < width and all(cell.strip().isdecimal() for cell in rows[0][1]):
        rows = rows[1:]  # a date, a count or a size above the table
    for number, row in rows:
        if len(row) != width and (any(row[width:]) or len(row) < width - (not rows[0][1][-1])):
            raise UserError(
                f"{path}, line {number} has {len(row)} values where most have {width}. If the file "
                "is cut short, export it again; if it has decimal commas, separate with semicolons."
            )
    columns = list(zip(*([*row, ""][:width] for _, row in rows), strict=True))
    filled = [i for i, column in enumerate(columns) if any(map(str.strip, column))]
    numbers = [number for number, _ in rows]
    return np.stack([_column(path, numbers, c) for c in columns[filled[0] : filled[-1] + 1]], -1)


def _column(path: Path, numbers: Sequence[int], cells: Sequence[str]) -> np.ndarray:
    """The numbers in a column. A column of words becomes NaN."""
    try:
        return np.array(cells, float)
    except ValueError:
        if not any(_NUMBER.match(cell.strip()) for cell in cells):
            return np.full(len(cells), np.nan)
        return np.array([_value(path, n, cell) for n, cell in zip(numbers, cells, strict=True)])


def _value(path: Path, line: int, cell: str) -> float:
    text = cell.strip().lower()
    try:
        return np.nan if text in _MISSING else float(text.replace("−", "-").replace("d", "e"))
    except ValueError:
        raise UserError(
            f"{path}, line {line}: {cell[:40]!r} is not a number. Correct it, or leave it empty."
        ) from None


def _headings(header: list[str], delimiter: str | None, width: int, is_mapped: bool) -> list[str]:
    """The column names, from the last header line that has x and y, or else from the last line."""
    candidates = []
    for line in reversed(header):
        line = line.strip().lstrip("#%")
        cells = _split([line], delimiter)[0] if delimiter and delimiter in line else []
        words = cells or (_split([line], ",")[0] if "," in line else _HEADING.findall(line))
        candidates.append([word for word in (w.strip(' "') for w in words) if word])
    with_position = [c for c in candidates if {"x", "y"} <= set(map(usual, c))]
    # A line of five words above OpenPIV's five bare columns is a title.
    last = [c for c in candidates[:1] if is_mapped or delimiter or any(map(usual, c))]
    fitting = [c for c in with_position + last if len(c) == width]
    return next(iter(fitting + with_position), [])


def _named(path: Path, names: list[str], table: np.ndarray) -> dict[str, np.ndarray]:
    width = table.shape[1]
    if not names and 4 <= width <= _MOST_UNNAMED_COLUMNS:
        names = ["x", "y", "u", "v", "flag_5", "flag_6"][:width]  # OpenPIV's order
    if len(names) == width - 1 and np.array_equal(np.diff(table[:, 0]), np.ones(len(table) - 1)):
        names = ["row", *names]  # pandas' unnamed index
    if len(names) != width or len(set(names)) != width:
        raise UserError(
            f"{path} has {width} columns with values, and these names: {listing(names)}. Name "
            "each once, as in `columns='x,y,u,v'`. If it has decimal commas, separate with "
            "semicolons."
        )
    return dict(zip(names, table.T, strict=True))
