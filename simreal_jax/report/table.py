"""A table, and its forms as CSV and LaTeX."""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from simreal_jax.evaluation.csv_file import csv_text

_LATEX = str.maketrans(
    {
        **{c: "\\" + c for c in "&%$#_{}"},
        **{c: f"{{{c}}}" for c in "[]*"},  # LaTeX reads them as options at the start of a row
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r'\texttt{"}',
        "\n": " ",
        "→": r"$\rightarrow$",
        "λ": r"$\lambda$",
        "±": r"$\pm$",
        "†": r"$^\dagger$",
    }
)


@dataclass(frozen=True)
class Number:
    """A value, or a mean over seeds with their standard deviation."""

    value: float
    spread: float | None = None
    form: str = "#.4g"
    best: bool = False
    mark: str = ""

    @classmethod
    def over(cls, seeds: Float[np.ndarray, " seed"], form: str = "#.4g") -> "Number | None":
        """The mean and spread of the seeds' values, or None unless all are finite."""
        if not np.isfinite(seeds).all():
            return None
        return cls(float(seeds.mean()), float(seeds.std(ddof=1)) if len(seeds) > 1 else None, form)

    def __str__(self) -> str:
        text = f"{self.value:{self.form}}".rstrip(".")
        form = ".1e" if "e" in text else f".{len(text.partition('.')[2])}f"
        return self.mark + text + ("" if self.spread is None else f" ± {self.spread:{form}}")


Cell = str | Number | None


@dataclass(frozen=True)
class Table:
    """`columns` are (group, heading). The last `references` rows are set apart, as baselines."""

    name: str
    title: str
    caption: str
    columns: Sequence[tuple[str, str]]
    rows: Sequence[Sequence[Cell]]
    references: int = 0
    folded: bool = False  # the page hides it until the reader clicks its title

    @property
    def groups(self) -> list[tuple[str, int]]:
        """Each group's name and number of columns. It is empty if no column has a group."""
        runs = itertools.groupby(group for group, _ in self.columns)
        spans = [(group, len(list(members))) for group, members in runs]
        return spans if any(group for group, _ in spans) else []

    @property
    def is_text(self) -> list[bool]:
        """For each column, whether it holds text and not numbers."""
        return [any(isinstance(c, str) for c in column) for column in zip(*self.rows, strict=True)]

    @property
    def legend(self) -> str:
        """The sentences that explain the marks in this table."""
        numbers = [cell for row in self.rows for cell in row if isinstance(cell, Number)]
        notes = {
            " Bold is the best model.": any(n.best for n in numbers),
            " A baseline with † beats every model.": any(n.mark for n in numbers),
            " ± is the standard deviation over seeds.": any(n.spread is not None for n in numbers),
        }
        return "".join(note for note, is_used in notes.items() if is_used)

    def csv(self) -> str:
        """The table at full precision. Standard deviations get columns of their own."""
        header, columns = [], list[list[object]]()
        for names, cells in zip(self.columns, zip(*self.rows, strict=True), strict=True):
            header.append(name := " ".join(filter(None, names)))
            columns.append([cell.value if isinstance(cell, Number) else cell for cell in cells])
            spreads = [cell.spread if isinstance(cell, Number) else None for cell in cells]
            if any(spread is not None for spread in spreads):
                header.append(f"{name} sd")
                columns.append([*spreads])
        return csv_text(header, zip(*columns, strict=True))

    def latex(self) -> str:
        """A `tabular` that needs no package."""
        above = [rf"\multicolumn{{{n}}}{{c}}{{{_latex(group)}}}" for group, n in self.groups]
        headings = [_latex(heading) for _, heading in self.columns]
        head = [above, headings] if above else [headings]
        body = [[_latex(cell) for cell in row] for row in self.rows]
        split = len(body) - self.references
        lines = [rf"\begin{{tabular}}{{{''.join('l' if t else 'r' for t in self.is_text)}}}"]
        for rows in filter(None, (head, body[:split], body[split:])):
            lines += [r"\hline", *(" & ".join(row) + r" \\" for row in rows)]
        return "\n".join([*lines, r"\hline", r"\end{tabular}", ""])


def number(value: float | None, form: str = "#.4g") -> Number | None:
    """A cell for one value, empty if there is none."""
    return Number(value, form=form) if value is not None and math.isfinite(value) else None


def _latex(cell: Cell) -> str:
    if cell is None:
        return "--"
    text = re.sub(r"([-'])(?=\1)", r"\1{}", str(cell).translate(_LATEX))  # no ligatures
    return rf"\textbf{{{text}}}" if isinstance(cell, Number) and cell.best else text
