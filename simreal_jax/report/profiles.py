"""Mean profiles and Reynolds stresses, of the forecasts and of the truth."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from simreal_jax.report.comparison import DOMAIN_NAMES, Comparison
from simreal_jax.report.drawing import TRUTH, Picture, add_legend, look, panels
from simreal_jax.report.flows import Flow, Series
from simreal_jax.report.physics import Plane, stress, valid_mean


def lines(c: Comparison, flow: Flow) -> Iterator[tuple[Series, dict[str, Any]]]:
    """The truth and each model's forecast, each with its line style."""
    yield flow.truth, TRUTH
    yield from ((series, look(c, model)) for model, series in flow.models.items())


def mean_figure(c: Comparison, flows: Sequence[Flow]) -> Picture:
    """Profiles of the time mean across the flow at three stations, and along its middle row."""
    figure, grid = panels(len(flows), 4, 2.7)
    for flow, (*across, along) in zip(flows, grid, strict=True):
        field, middle = flow.components[0], len(flow.y) // 2
        for series, style in lines(c, flow):
            mean = valid_mean(series.frames(field))
            for axes, column in zip(across, _stations(flow), strict=True):
                _profile(axes, flow, column, mean, f"mean {field}", style)
            along.plot(flow.x, mean[middle], **style)
        x, y = _axis_names(flow)
        title = f"{DOMAIN_NAMES[flow.domain]}, {y} {flow.y[middle]:.3g}"
        along.set(title=title, xlabel=x.removesuffix(" ="), ylabel=f"mean {field}")
    add_legend(figure)
    caption = "Means in time across the flow at three stations, and along its middle row."
    return Picture.of(figure, "mean-profiles", "Mean profiles", caption)


def stress_figure(c: Comparison, flows: Sequence[Flow]) -> Picture:
    """The three in-plane stresses at one station. Without u and v, a variance at three stations."""
    figure, grid = panels(len(flows), 3, 2.7)
    for flow, row in zip(flows, grid, strict=True):
        if flow.has_velocity:
            u, v = flow.truth.frames("u"), flow.truth.frames("v")
            peak = int(np.nansum(stress(u, u) + stress(v, v), 0).argmax())
            shown = [(a, b, peak) for a, b in ("uu", "vv", "uv")]
        else:
            shown = [(flow.shared[0], flow.shared[0], column) for column in _stations(flow)]
            for axes in row[1:]:
                axes.sharex(row[0])
        for series, style in lines(c, flow):
            for axes, (a, b, column) in zip(row, shown, strict=True):
                values = stress(series.frames(a), series.frames(b))
                _profile(axes, flow, column, values, f"mean of {a}'{b}'", style)
    add_legend(figure)
    caption = (
        "Profiles across the flow, at the station where the true fluctuations are strongest."
        if flows[0].has_velocity
        else "The data lacks u or v, so this is the variance of one field, at three stations."
    )
    caption += " Values smaller than the truth mean that a model damps the fluctuations."
    return Picture.of(figure, "stresses", "Reynolds stresses", caption)


def _stations(flow: Flow) -> list[int]:
    return [int(flow.x.argsort()[len(flow.x) * quarter // 4]) for quarter in (1, 2, 3)]


def _axis_names(flow: Flow) -> tuple[str, str]:
    return "x =" if flow.info.x else "column", "y =" if flow.info.y else "row"


def _profile(
    axes: Axes, flow: Flow, column: int, plane: Plane, name: str, style: dict[str, Any]
) -> None:
    x, y = _axis_names(flow)
    axes.plot(plane[:, column], flow.y, **style)
    title = f"{DOMAIN_NAMES[flow.domain]}, {x} {flow.x[column]:.3g}"
    axes.set(title=title, xlabel=name, ylabel=y.removesuffix(" ="))
    axes.xaxis.set_major_locator(MaxNLocator(4))
