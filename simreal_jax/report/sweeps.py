"""Figures of sweeps: the Pareto front of the two domains, and error against measured data."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.ticker import NullLocator, PercentFormatter

from simreal_jax.data.flow_units import labelled
from simreal_jax.report.comparison import (
    DOMAIN_NAMES,
    FRONT_KEYS,
    PROTOCOL_NAMES,
    Comparison,
    Entry,
    grouped,
)
from simreal_jax.report.drawing import (
    Picture,
    add_legend,
    baseline_line,
    panels,
    plain_log_ticks,
    plot_seeds,
)
from simreal_jax.report.looks import COLOURS, colour_of
from simreal_jax.report.settings import settings_of
from simreal_jax.report.table import Cell, Number, Table, number

_FRACTION = "data.exp_fraction"


def _value(entry: Entry, key: str) -> float:
    return entry.runs[0].spec.defining()[key]


def _others(entry: Entry, key: str) -> tuple[str, ...]:
    words = settings_of(entry.runs[0].spec).words
    return tuple(word for word in words if not word.startswith(f"{key}="))


def _lines(models: Sequence[Entry], key: str) -> list[list[Entry]]:
    """Each set of two or more models that differ only in `key`, sorted by its value."""
    groups = grouped(models, lambda model: (model.kind, _others(model, key)))
    return [sorted(group, key=lambda m: _value(m, key)) for group in groups if len(group) > 1]


def front_figures(c: Comparison) -> Iterator[Picture]:
    """Experiment error against simulation error, if `sim_weight` or `blend` was swept."""
    models = c.ranked("balanced")
    if not (lines := [(k, line) for k in FRONT_KEYS for line in _lines(models, k)]):
        return
    figure, ((axes,),) = panels(1, 1, 4.6)
    for key, line in lines:
        points, kind = [(m.mean("sim"), m.mean("exp")) for m in line], line[0].kind
        label = f"{PROTOCOL_NAMES[kind]}, by {key}"
        axes.plot(*np.transpose(points), "o-", color=COLOURS[kind], label=label)
        for model, point in zip(line, points, strict=True):
            place = {"xytext": (5, 5), "textcoords": "offset points", "color": COLOURS[kind]}
            axes.annotate(f"{_value(model, key):g}", point, **place)
    for m in (m for m in c.models if m in models and all(m not in line for _, line in lines)):
        axes.plot(m.mean("sim"), m.mean("exp"), "D", color=COLOURS[m.kind], label=m.label)
    x, y = (labelled(f"{DOMAIN_NAMES[d]} RMSE", c.unit(d)) for d in c.domains)
    axes.set(xlabel=x, ylabel=y, xscale="log", yscale="log")
    axes.margins(0.08)
    plain_log_ticks(axes.xaxis)
    plain_log_ticks(axes.yaxis)
    add_legend(figure)
    caption = (
        "Each line joins models that differ only in the number beside them. These are test "
        "scores: choose a value with `simreal evaluate --split val`."
    )
    yield Picture.of(figure, "front", "The Pareto front of the two domains", caption)


def fraction_items(comparisons: Sequence[Comparison]) -> Iterator[Picture | Table]:
    """A figure and a table for each data set on which `data.exp_fraction` was swept."""
    alike = grouped(comparisons, lambda c: c.data)
    for i, on_data in enumerate(alike, start=1):
        c, models = on_data[0], [model for one in on_data for model in one.models]
        if "exp" not in c.domains or not (lines := _lines(models, _FRACTION)):
            continue
        groups = ["exp", "balanced"] if c.deciding == "balanced" else ["exp"]
        figure, (row,) = panels(1, len(groups), 3.4)
        rows: list[list[Cell]] = []
        for line, label in zip(lines, _labels(lines), strict=True):
            x, is_alone = [_value(m, _FRACTION) for m in line], label in PROTOCOL_NAMES.values()
            colour = COLOURS[line[0].kind] if is_alone else f"C{lines.index(line)}"
            for axes, group in zip(row, groups, strict=True):
                errors = [model.values(group, "rmse") for model in line]
                seeds = np.transpose([e[: min(map(len, errors))] for e in errors])
                plot_seeds(axes, x, seeds, marker="o", color=colour, label=label)
            for share, m in zip(x, line, strict=True):
                errors_of = (Number.over(m.values(group, "rmse")) for group in groups)
                rows.append([label, number(share, "g"), *errors_of])
        ticks = sorted({_value(model, _FRACTION) for line in lines for model in line})
        for axes, group in zip(row, groups, strict=True):
            held = c.only("persistence") or c.baselines[0]  # which needs no training frames
            baseline_line(axes, held.mean(group), colour_of(held), held.label)
            name = labelled("Test RMSE", c.unit(group))
            axes.set(title=DOMAIN_NAMES[group], ylabel=name, xscale="log", xticks=ticks)
            axes.set(xlabel="Share of the measured training frames", ylim=0)
            axes.xaxis.set(major_formatter=PercentFormatter(1), minor_locator=NullLocator())
        add_legend(figure)
        name = f"fraction-{i}" if len(alike) > 1 else "fraction"
        title = f"How much measurement is needed: {c.data}"
        caption = "Only the training data is reduced. Where a line is flat, more would not help."
        yield Picture.of(figure, name, title, caption)
        columns = [("", "Model"), ("", "Share"), *(("RMSE", DOMAIN_NAMES[g]) for g in groups)]
        yield Table(name, f"{title}, as numbers", "", columns, rows, folded=True)


def _labels(lines: Sequence[Sequence[Entry]]) -> Iterator[str]:
    """Each line's label: its protocol, and the settings that differ between the lines."""
    words = [_others(line[0], _FRACTION) for line in lines]
    for line, own in zip(lines, words, strict=True):
        apart = ", ".join(word for word in own if not all(word in other for other in words))
        name = PROTOCOL_NAMES[line[0].kind]
        yield f"{name} ({apart})" if apart else name
