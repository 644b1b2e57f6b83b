"""Mean profiles and Reynolds stresses, of the forecasts and of the truth."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from simreal_jax.evaluation.flow_statistics import Frames, stress, valid_mean
from simreal_jax.report.comparison import DOMAIN_NAMES, Comparison
from simreal_jax.report.drawing import Picture, add_legend, panels
from simreal_jax.report.flows import Flow
from simreal_jax.report.truth import Curves, add_notes, compared
from simreal_jax.report.units import labelled


def mean_figure(c: Comparison, flows: Sequence[Flow]) -> Picture:
    """Profiles of the time mean across the flow at three stations, and along its middle row."""
    figure, grid = panels(len(flows), 4, 2.7)
    notes = []
    for flow, (*across, along) in zip(flows, grid, strict=True):
        field, middle = flow.components[0], len(flow.y) // 2
        name = labelled(f"mean {field}", flow.units.of(field))
        lines, note = compared(c, flow, functools.partial(_means, flow))
        for (*profiles, row), style in lines:
            for axes, column, profile in zip(across, _stations(flow), profiles, strict=True):
                _profile(axes, flow, column, profile, name, style)
            along.plot(flow.x, row, **style)
        along.set(title=_title(flow, "y", middle), xlabel=_axis(flow, "x"), ylabel=name)
        notes.append(note)
    add_notes(figure, notes)
    add_legend(figure)
    caption = "Means in time across the flow at three stations, and along its middle row."
    return Picture.of(figure, "mean-profiles", "Mean profiles", caption)


def stress_figure(c: Comparison, flows: Sequence[Flow]) -> Picture:
    """The three in-plane stresses at one station. Without u and v, a variance at three stations."""
    figure, grid = panels(len(flows), 3, 2.7)
    notes = []
    for flow, row in zip(flows, grid, strict=True):
        if flow.has_velocity:
            u, v = flow.whole["u"], flow.whole["v"]
            peak = int(np.nansum(stress(u, u) + stress(v, v), 0).argmax())
            shown = [(a, b, peak) for a, b in ("uu", "vv", "uv")]
        else:
            shown = [(flow.shared[0], flow.shared[0], column) for column in _stations(flow)]
            for axes in row[1:]:
                axes.sharex(row[0])
        lines, note = compared(c, flow, functools.partial(_stresses, flow, shown))
        for profiles, style in lines:
            for axes, (a, b, column), profile in zip(row, shown, profiles, strict=True):
                name = labelled(f"mean of {a}'{b}'", flow.units.square(a))
                _profile(axes, flow, column, profile, name, style)
        notes.append(note)
    add_notes(figure, notes)
    add_legend(figure)
    caption = (
        "Profiles across the flow, at the station where the true fluctuations are strongest."
        if flows[0].has_velocity
        else "The data lacks u or v, so this is the variance of one field, at three stations."
    )
    caption += " Values smaller than the truth mean that a model damps the fluctuations."
    return Picture.of(figure, "stresses", "Reynolds stresses", caption)


def _means(flow: Flow, fields: Mapping[str, Frames]) -> Curves:
    mean = valid_mean(fields[flow.components[0]])
    return [*(mean[:, column] for column in _stations(flow)), mean[len(flow.y) // 2]]


def _stresses(
    flow: Flow, shown: Sequence[tuple[str, str, int]], fields: Mapping[str, Frames]
) -> Curves:
    """About the recording's mean, since a short stretch's own mean absorbs the slow motions."""

    def fluctuation(name: str, column: int) -> np.ndarray:
        return fields[name][..., column] - flow.means[name][:, column]

    return [valid_mean(fluctuation(a, at) * fluctuation(b, at)) for a, b, at in shown]


def _stations(flow: Flow) -> list[int]:
    return [int(flow.x.argsort()[len(flow.x) * quarter // 4]) for quarter in (1, 2, 3)]


def _axis(flow: Flow, name: str) -> str:
    if not getattr(flow.info, name):
        return {"x": "column", "y": "row"}[name]
    return labelled(name, flow.units.of(name))


def _title(flow: Flow, name: str, index: int) -> str:
    where = f"{name} =" if getattr(flow.info, name) else _axis(flow, name)
    value = f"{getattr(flow, name)[index]:.3g} {flow.units.of(name)}"
    return f"{DOMAIN_NAMES[flow.domain]}, {where} {value}".strip()


def _profile(
    axes: Axes, flow: Flow, column: int, values: np.ndarray, name: str, style: dict[str, Any]
) -> None:
    axes.plot(values, flow.y, **style)
    axes.set(title=_title(flow, "x", column), xlabel=name, ylabel=_axis(flow, "y"))
    axes.xaxis.set_major_locator(MaxNLocator(4))
