"""CSV in which text stays text when a spreadsheet opens it."""

import csv
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TextIO

_FORMULA = ("=", "+", "-", "@")


def write_csv(
    path_or_file: str | os.PathLike[str] | TextIO,
    header: Sequence[str],
    rows: Iterable[Iterable[object]],
) -> None:
    """Text that would be run as a formula gets a leading apostrophe, so give numbers as numbers.

    None is an empty cell.
    """
    if isinstance(path_or_file, str | os.PathLike):
        with Path(path_or_file).open("w", encoding="utf-8", newline="") as file:
            write_csv(file, header, rows)
    else:
        csv.writer(path_or_file).writerows(map(_cell, row) for row in (header, *rows))


def _cell(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(_FORMULA) else value
