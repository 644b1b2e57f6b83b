"""Frames from a text file, which is read in parts so that it need not fit in memory."""

import csv
import dataclasses
import itertools
import re
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path

import numpy as np

from simreal_jax.errors import UserError
from simreal_jax.sources.files import headers, tables, tecplot
from simreal_jax.sources.files.frames import Frame, Options, Part, bare, coordinate, unit_in_name
from simreal_jax.sources.files.tables import Column, Section

_CHARACTERS = 2**24  # read at a time
_NEXT_HEADER = re.compile(r'\n[ \t"]*(?:ZONE\b|\[[a-z]+\])', re.IGNORECASE)  # Tecplot, CFD-Post
_AT_TIME = re.compile(r"(.*?)\s*@\s*(.*?)\bt=([-+]?[\d.,]*\d(?:e[-+]?\d+)?)(.*)", re.I)  # COMSOL


def has_table(path: Path) -> bool:
    """Whether the file has rows of numbers, and is not just a note."""
    section = next(_sections(path), None)
    return bool(section and len(section.text.split()) > 3)


def has_names(path: Path) -> bool:
    """Whether the lines above the file's table name an x and a y."""
    section = next(_sections(path), None)
    header = " ".join(section.header if section else ()).lower()
    return {"x", "y"} <= {*re.findall("[a-z]+", header)}


def read_text(path: Path, options: Options) -> Iterator[Part]:
    """The frames of a text file: its zones, its times, or else just one."""
    sections = _sections(path)
    if not (first := next(sections, None)):
        raise UserError(
            f"{path} holds no table of numbers. Export it as UTF-8 or ASCII text, not in a binary "
            "format, with one point in a row."
        )
    header, sections = "\n".join(first.header), itertools.chain([first], sections)
    if tecplot.variable_names(header) or tecplot.zone_record(header):
        return _by_time(tecplot.zones(sections, options), options)
    return _by_time(_table_parts(first, sections, options), options)


def _sections(path: Path) -> Iterator[Section]:
    """Cuts the file at each header, and also after about `_CHARACTERS` characters."""
    header: list[str] = []
    line, in_header, has_several = 1, True, False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        while text := file.read(_CHARACTERS) + file.readline():
            start = 0
            in_header |= has_several and bool(_NEXT_HEADER.match("\n" + text[:80]))
            while start < len(text):
                if in_header:
                    lines, data = _header(text, start)
                    header += lines
                    line, start = line + text.count("\n", start, data), data
                    has_several |= any(re.search(r"ZONE|VARIABLES|\[Data]", h, re.I) for h in lines)
                found = _NEXT_HEADER.search(text, start) if has_several else None
                stop = found.start() + 1 if found else len(text)
                if re.compile(r"\d").search(text, start, stop):
                    yield Section(path, header, line, text[start:stop])
                    header, in_header = [], bool(found)
                else:
                    in_header |= bool(found)
                line, start = line + text.count("\n", start, stop), stop


def _header(text: str, start: int) -> tuple[list[str], int]:
    """The header lines from `start` on, and where the data after them begins."""
    lines: list[str] = []
    data: list[int] = []
    for found in re.compile(r".+").finditer(text, start):
        if not (content := found[0].strip(tables.SEPARATORS)):
            continue
        if tables.is_data(content):
            data.append(found.start())
            if len(data) == 3:
                break
        elif data and _NEXT_HEADER.match("\n" + content):
            break
        else:  # any numbers above it were a title
            lines, data = [*lines, _unquoted(found[0])], []
    return lines, data[0] if data else len(text)


def _unquoted(line: str) -> str:
    """A spreadsheet doubles the quotation marks in a Tecplot header, and puts more round them."""
    if not (re.search(r'=\s*""[^\s",]', line) and line.startswith('"')):
        return line
    mark = found[1] if (found := re.search(r'"([;\t])', line)) else ","
    return ",".join(next(csv.reader([line], delimiter=mark)))


def _table_parts(first: Section, sections: Iterable[Section], options: Options) -> Iterator[Part]:
    path, header = first.path, first.header
    declared, time = headers.declared_points(path, header), headers.declared_time(header)
    index: dict[str, int] = {}
    points, is_skipped = 0, False
    for section in sections:
        if section.header and section is not first:  # CFD-Post's [Faces] follow its [Data]
            is_skipped = not any("[data]" in line.lower() for line in section.header)
        if is_skipped:
            continue
        columns = tables.read_columns(section)
        if not index:
            delimiter = tables.delimiter_of(section.sample())
            index = headers.column_names(path, header, delimiter, columns, options)
            units = headers.declared_units(header, list(index))
        points += len(columns[0])
        variables = {name: columns[i] for name, i in index.items()}
        if times := _columns_by_time(path, variables):
            yield from ((t, Frame(str(path), each, t, units)) for t, each in times.items())
        else:
            yield 0, Frame(str(path), variables, time, units, "\n".join(header))
    headers.check_points(path, declared, points)


def _columns_by_time(path: Path, variables: dict[str, Column]) -> dict[float, dict[str, Column]]:
    """The variables at each time, if there is a column for each field at each time."""
    timed = {key: found for key in variables if "@" in key and (found := _AT_TIME.fullmatch(key))}
    if len({found[2] + found[4] for found in timed.values()}) > 1:
        raise UserError(f"{path} holds a sweep of parameters. Export one file for each value.")
    common = {key: column for key, column in variables.items() if key not in timed}
    times: dict[float, dict[str, Column]] = {}
    for key, found in timed.items():
        times.setdefault(float(found[3].replace(",", ".")), dict(common))[found[1]] = variables[key]
    return times


def _by_time(parts: Iterable[Part], options: Options) -> Iterator[Part]:
    """Groups the rows by their column of times, if they have one."""
    is_time: dict[Hashable, bool] = {}
    for key, frame in parts:
        column = coordinate("t", frame.variables, options, frame.origin)
        if column and key not in is_time:
            is_time[key] = _is_time(frame, column, options)
        if not (column and is_time[key]):
            yield key, frame
            continue
        t = frame.variables[column]
        if not np.isfinite(t).all():
            raise UserError(f"{frame.origin} has a row with no {column}. Correct it or remove it.")
        units = {**frame.units, "t": frame.units.get(column) or unit_in_name(column)}
        order = np.argsort(t, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(t[order])) + 1)
        for rows in groups:
            variables = {k: values[rows] for k, values in frame.variables.items()}
            now = float(t[rows[0]])
            # Zones stay apart even at one time, because a constant T may be a temperature.
            yield (key, now), dataclasses.replace(frame, variables=variables, time=now, units=units)


def _is_time(frame: Frame, column: str, options: Options) -> bool:
    """Whether the column holds times. A column named T may also hold temperatures.

    It holds times if it is constant, or if one point has several values. If it is not named T, it
    is enough that each value has many rows.
    """
    if np.ptp(frame.variables[column]) == 0:
        return True
    keys = [coordinate(axis, frame.variables, options, frame.origin) for axis in "xyz"]
    axes = [frame.variables[key] for key in keys if key]
    if len(axes) < 2:
        return False
    # The same point twice at the same T is a node that two blocks of a mesh share.
    rows = np.stack([*axes, frame.variables[column]], -1)[: 2**21]
    rows = rows[np.lexsort(rows.T[::-1])]
    changes = np.diff(rows, axis=0) != 0
    is_repeated = (~changes[:, :-1].any(axis=1) & changes[:, -1]).any()
    has_few_values = 4 * len(np.unique(rows[:, -1])) < len(rows)
    return bool(is_repeated) or (has_few_values and bare(column) != "T")
