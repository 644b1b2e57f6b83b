"""Turning lines of text into columns of numbers.

pandas parses a regular table. Whatever it cannot parse is gone through line by line, to drop the
notes among the rows or to name the line that is wrong.
"""

import collections
import contextlib
import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas
from jaxtyping import Float

from simreal_jax.data.recording import check_grid
from simreal_jax.errors import UserError

Column = Float[np.ndarray, " points"]
Row = tuple[int, list[str]]  # the number of its line, and its cells

SEPARATORS = ' \t;,|"'
# It includes a spreadsheet's (1.5) and 1.5-, so that their rows are refused and not skipped.
_NUMBER = re.compile(
    r"(?:\d+\*)?[-+−(]?(?:(?:\d+\.?\d*|\.\d+)(?:[ed][-+]?\d+)?|inf(?:inity)?)[-)]?", re.I
)
# Below the header, a line is a row if it has only digits and marks, or starts with two numbers.
_PLAIN = re.compile(r'[-+\d.,;eE\s]+|(?:[-+]?\d[-+\d.eE]*[\s;,|"]+){2}.*[;,|\t].*')
_MISSING = re.compile(
    r"-?|\*+|#?n/?a|null|none|[-+]?(?:nan(?:\(\w*\))?|#[qs]?[ni]\w+|1[.,]#\w+(?:[-+]\d+)?)", re.I
)
_MORE_MISSING = ["-", "nan(ind)", "-nan(ind)", "1.#IND00", "-1.#IND00", "1.#QNAN0", "-1.#QNAN0"]
_CODES = {"valid": 0, "false": 0, "true": 1}  # "Valid" is Dantec's status 0
_REPEATED = re.compile(r"(?:(\d+)\*)?(.+)")
_SIGNS = str.maketrans("−d", "-e")  # a typeset minus, and Fortran's exponent
_SAMPLE = 50  # lines


@dataclass(frozen=True)
class Section:
    """Consecutive data lines. Without a header, they continue the previous section."""

    path: Path
    header: list[str]
    line: int  # the number of the first data line
    text: str

    def sample(self) -> list[str]:
        """The first few lines that are not blank."""
        *lines, last = self.text[: 1 << 15].split("\n", _SAMPLE)
        lines = lines or self.text.split("\n", 1)[:1]
        return [line for line in lines if line.strip(SEPARATORS)] or [last]


def is_data(line: str) -> bool:
    """Whether the line is mostly numbers."""
    cells = re.split(r'[\s;,|"]+', line.strip(SEPARATORS))
    words = [cell for cell in cells if not _MISSING.fullmatch(cell)]
    numbers = sum(bool(_NUMBER.fullmatch(word)) for word in words)
    is_comment = re.match(r"%|#(?![A-Z/0]+[!?]|N/A)", cells[0])  # but not a spreadsheet's #DIV/0!
    if not words:
        return len(cells) > 2 and "nan" in line.lower()
    return not is_comment and numbers > len(words) / 2 and numbers >= min(3, len(words))


def delimiter_of(lines: Sequence[str]) -> str | None:
    """The column separator, or None for spaces. It is a comma only if there is no other."""
    sample = re.sub(r'"[^"\n]*"', "0", "\n".join(lines[:_SAMPLE:5]))
    for delimiter in ";|":
        if delimiter in sample:
            return delimiter
    if not re.search(r"[\w)][ \t]+[-+−.\w]", sample):
        return ","
    return "\t" if "\t" in sample and not re.search(r"\w +[-+−.\w]", sample) else None


def split(lines: Sequence[str], delimiter: str | None) -> list[list[str]]:
    """The cells of each line."""
    if delimiter is None:
        return [line.replace('"', " ").split() for line in lines]
    return list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))


def read_columns(section: Section) -> list[Column]:
    """The section's columns. Words become NaN, except those in `_CODES`."""
    with contextlib.suppress(ValueError):
        return _regular(section)
    rows = _rows(section)
    width = collections.Counter(len(row) for _, row in rows).most_common(1)[0][0]
    while len(rows[0][1]) < width and all(cell.strip().isdecimal() for cell in rows[0][1]):
        rows = rows[1:]  # a date, a count or a size above the table
    # If the first row ends with a separator, its last cell is empty, and other rows may lack that.
    _, first = rows[0]
    fewest = width if first[-1] else width - 1
    for number, row in rows:
        if len(row) < fewest or any(row[width:]):
            raise UserError(
                f"{section.path}, line {number} has {len(row)} values where most have {width}. If "
                "the file is cut short, export it again; if it has decimal commas, separate with "
                "semicolons."
            )
    lines = [number for number, _ in rows]
    columns = zip(*([*row, ""][:width] for _, row in rows), strict=True)
    return [
        _words(cells) if _has_no_number(cells) else _numbers(section.path, lines, cells)
        for cells in columns
    ]


def read_values(section: Section) -> Float[np.ndarray, " values"]:
    """All numbers in their order, however many a line has. Tecplot's 3*0.5 is 0.5 three times."""
    if "." in section.text:  # commas and spaces then both separate
        section = replace(section, text=section.text.replace(",", " "))
    with contextlib.suppress(ValueError):
        if "," not in section.text:
            return np.array(section.text.split(), float)
    found = [
        (number, *_REPEATED.findall(cell.strip())[0])
        for number, row in _rows(section)
        for cell in row
        if cell.strip()
    ]
    lines, counts, cells = zip(*found, strict=True)
    check_grid(section.path, max(repeats := [int(count or 1) for count in counts]))
    return np.repeat(_numbers(section.path, lines, cells), repeats)


def _regular(section: Section) -> list[Column]:
    """The quick way, by pandas.

    It raises ValueError if a row is short, or if a column holds both words and numbers.
    """
    text, sample = section.text, section.sample()
    delimiter = delimiter_of(sample)
    first = split(sample[:1], delimiter)[0]
    decimal = "," if "," in (text if delimiter != "," else "".join(first)) else "."
    if (decimal == "," and "." in text) or _has_two_commas(sample):
        raise ValueError("the commas are unclear")
    words = [i for i, cell in enumerate(first) if cell[:1].isalpha() and _has_no_number([cell])]
    words = [i for i in words if not _MISSING.fullmatch(first[i].strip())]
    types = {i: "category" if i in words else float for i in range(len(first))}
    table = pandas.read_csv(
        io.BytesIO(data := text.encode()),
        sep=delimiter or r"\s+",
        decimal=decimal,
        header=None,
        dtype=types if words else float,
        na_values=_MORE_MISSING,
        skipinitialspace=True,
        low_memory=False,
    )
    for i in words:
        kinds = list(map(str, table[i].cat.categories))
        if not _has_no_number(kinds):
            raise ValueError("numbers among words")
        table[i] = np.append(_words(kinds), np.nan)[table[i].cat.codes]
    values = table.to_numpy(float)
    if np.isnan(values[:, -1]).any():  # pandas fills a short row with NaN
        if delimiter:
            cells = text.count(delimiter) + len(values)
        else:
            is_space = np.frombuffer(b" " + data, np.uint8) <= ord(" ")
            cells = int(np.count_nonzero(is_space[:-1] & ~is_space[1:]))  # each follows a space
        if cells != values.size:
            raise ValueError("a short row")
        if (is_blank := np.isnan(values).all(axis=1)).any():
            values = values[~is_blank]
    return list(values.T)


def _has_two_commas(lines: Sequence[str]) -> bool:
    """Whether commas are both the separator and the decimal mark, as in "1,5, 2,5"."""
    text = " ".join(sample := lines[:_SAMPLE])
    is_spaced = all(", " in line for line in sample)
    return is_spaced and "." not in text and bool(re.search(r"\d,\d", text))


def _data_lines(section: Section) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(section.text.split("\n"), start=section.line):
        if (content := line.strip(SEPARATORS)) and (_PLAIN.fullmatch(content) or is_data(content)):
            yield number, line


def _rows(section: Section) -> list[Row]:
    """The cells of each data line, with decimal commas replaced by points."""
    numbers, lines = map(list, zip(*_data_lines(section), strict=True))
    if _has_two_commas(lines):
        lines = [line.replace(", ", ";") for line in lines]
    rows = split(lines, delimiter_of(lines[1:] or lines))
    if len(rows) != len(lines):
        raise UserError(f"{section.path} has an unclosed quotation mark in its numbers. Remove it.")
    joined = ["\n".join(row) for row in rows]
    comma, point = (
        next((i for i, text in enumerate(joined) if re.search(rf"{mark}(?!#)", text)), None)
        for mark in (",", r"\.")
    )
    if comma is not None and point is not None:
        raise UserError(
            f"{section.path} has numbers with a comma (line {numbers[comma]}) and with a point "
            f"(line {numbers[point]}), so the decimal mark is unclear. Export it with one decimal "
            "mark and no thousands separators."
        )
    if comma is not None:
        rows = [text.replace(",", ".").split("\n") for text in joined]
    return list(zip(numbers, rows, strict=True))


def _has_no_number(cells: Sequence[str]) -> bool:
    return not any(re.match(r"[-+−(]?(\.?\d|inf(inity)?$)", cell.strip(), re.I) for cell in cells)


def _words(cells: Sequence[str]) -> Column:
    return np.array([_CODES.get(cell.strip().lower(), np.nan) for cell in cells], float)


def _numbers(path: Path, lines: Sequence[int], cells: Sequence[str]) -> Column:
    def number(line: int, cell: str) -> float:
        text = cell.strip().lower()
        try:
            return np.nan if _MISSING.fullmatch(text) else float(text.translate(_SIGNS))
        except ValueError:
            raise UserError(
                f"{path}, line {line}: {cell[:40]!r} is not a number. Correct it, or leave it "
                "empty."
            ) from None

    with contextlib.suppress(ValueError):
        return np.array(cells, float)
    return np.array(list(map(number, lines, cells)))
