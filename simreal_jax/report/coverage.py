"""How often each model's intervals hold the test values, by level and by lead time."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from simreal_jax.evaluation.intervals import SCORED_LEVEL
from simreal_jax.evaluation.scoring import Scores
from simreal_jax.report.comparison import DOMAIN_NAMES, Comparison, Entry
from simreal_jax.report.drawing import Picture, add_legend, panels, plot_seeds
from simreal_jax.report.looks import look
from simreal_jax.report.table import Cell, Number, Table

_BySeed = Mapping[Entry, Sequence[Scores]]  # of the models that have intervals on one domain
_IDEAL: dict = {"color": "#999999", "lw": 1, "ls": "--", "zorder": 0, "label": "Ideal"}
_COLUMNS = {
    "coverage": "Coverage",
    "interval_score": "Interval score",
    "interval_score_constant": "Constant width",
    "interval_score_constant_per_lead": "Constant per lead",
}


def coverage_items(c: Comparison) -> Iterator[Table | Picture | str]:
    """A figure and a table, and the reasons why any model has no intervals."""
    found, reasons = {}, []
    for domain in c.domains:
        each = {m: [run.results["stages"][-1][domain] for run in m.runs] for m in c.models}
        reasons += [s["no_intervals"] for ss in each.values() for s in ss if s.get("no_intervals")]
        if whole := {m: ss for m, ss in each.items() if all("coverage" in s for s in ss)}:
            found[domain] = whole
    if found:
        yield _figure(c, found)
        yield _table(c, found)
    yield from dict.fromkeys(reasons)


def _has_leads(found: Mapping[str, _BySeed]) -> bool:
    return all(
        "coverage_by_lead" in s for each in found.values() for ss in each.values() for s in ss
    )


def _figure(c: Comparison, found: Mapping[str, _BySeed]) -> Picture:
    figure, axes = panels(2 if _has_leads(found) else 1, len(found))
    for column, (domain, models) in zip(axes.T, found.items(), strict=True):
        _by_level(c, column[0], models)
        column[0].set_title(DOMAIN_NAMES[domain])
        if _has_leads(found):
            _by_lead(c, column[1], models)
    add_legend(figure)
    caption = (
        "The share of test values inside intervals that were calibrated on validation windows. "
        "Below the dashed line, the intervals are too narrow."
    ) + (" A band spans the seeds." if c.has_seeds else "")
    return Picture.of(figure, "coverage", "Coverage of the intervals", caption)


def _by_level(c: Comparison, axes: Axes, models: _BySeed) -> None:
    for model, seeds in models.items():
        levels = min((s["coverage_by_level"] for s in seeds), key=len)
        covered = np.array([[s["coverage_by_level"][p] for p in levels] for s in seeds])
        plot_seeds(axes, [*map(float, levels)], covered, marker="o", ms=3, **look(c, model))
    axes.plot([0, 1], [0, 1], **_IDEAL)
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="Level", ylabel="Coverage")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1, decimals=0))


def _by_lead(c: Comparison, axes: Axes, models: _BySeed) -> None:
    for model, seeds in models.items():
        covered = np.array([s["coverage_by_lead"] for s in seeds], float)
        leads = np.arange(covered.shape[1]) + 1
        plot_seeds(axes, leads, covered, marker="o", ms=3, **look(c, model))
    axes.axhline(SCORED_LEVEL, **_IDEAL)
    axes.set(xlim=0, ylim=(min(0.7, axes.get_ylim()[0]), 1))
    axes.set(xlabel="Frames ahead", ylabel="Coverage of the 90% intervals")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))


def _table(c: Comparison, found: Mapping[str, _BySeed]) -> Table:
    rows: list[list[Cell]] = [[model.label] for model in c.models]
    shown = {k: name for k, name in _COLUMNS.items() if _has_leads(found) or "lead" not in k}
    for row, model in zip(rows, c.models, strict=True):
        for models in found.values():
            seeds = models.get(model, [{}])
            row += [Number.over(np.array([s.get(key, np.nan) for s in seeds])) for key in shown]
    columns = [("", "Model"), *((DOMAIN_NAMES[d], n) for d in found for n in shown.values())]
    caption = (
        "The coverage should be near 0.9. The interval score is the width plus 20 times the "
        "distance of any miss, so lower is better. Beside it are the scores of widths that are "
        "the same at all points of a field."
    )
    return Table("intervals", "90% intervals", caption, columns, rows)
