"""A figure of maps in rows, each row on one colour scale."""

import textwrap
from collections.abc import Sequence
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator

from simreal_jax.evaluation.flow_statistics import Plane
from simreal_jax.report.drawing import DPI, WIDTH
from simreal_jax.report.flows import Flow

# Inches. Laid out by hand, since a layout engine takes seconds over this many panels.
_LEFT, _RIGHT, _GAP, _LINE, _WIDEST, _TALLEST = 0.5, 0.85, 0.07, 0.18, 3.6, 2.6


class Row(NamedTuple):
    """One row of maps. Each has a title, and its values or None if the field was not learned."""

    label: str
    flow: Flow
    maps: Sequence[tuple[str, Plane | None]]
    limits: tuple[float, float]
    colours: str


def sheet(rows: Sequence[Row]) -> tuple[Figure, list[list[AxesImage | None]]]:
    """Draws the rows. Returns the figure, and its images by row and column."""
    columns = max(len(row.maps) for row in rows)
    aspects = [np.clip(_side(row.flow, "y") / _side(row.flow, "x"), 0.15, 3) for row in rows]
    width = min((WIDTH - _LEFT - _RIGHT) / columns - _GAP, _WIDEST, _TALLEST / max(aspects))
    longest = max(len(word) for row in rows for title, _ in row.maps for word in title.split())
    points = float(np.clip(126 * width / longest, 6.5, 9))  # shrinks so that no word is split
    letters = max(8, round(126 * width / points))
    titles = [[textwrap.fill(title, letters) for title, _ in row.maps] for row in rows]
    headroom = [0.12 + _LINE * max(t.count("\n") + 1 for t in row) for row in titles]
    size = _LEFT + columns * (width + _GAP) + _RIGHT, sum(headroom) + width * sum(aspects) + 0.12
    figure, top, images = Figure(size, DPI), size[1], []

    def box(left: float, wide: float, high: float) -> tuple[float, float, float, float]:
        return left / size[0], top / size[1], wide / size[0], high / size[1]

    for row, names, aspect, room in zip(rows, titles, aspects, headroom, strict=True):
        top -= room + (height := width * aspect)
        colours = matplotlib.colormaps[row.colours].with_extremes(bad="#888888")
        drawn: list[AxesImage | None] = []
        for i, (title, (_, values)) in enumerate(zip(names, row.maps, strict=True)):
            axes = figure.add_axes(box(_LEFT + i * (width + _GAP), width, height))
            axes.set_axis_off()
            axes.text(
                0.5, 1.03, title, ha="center", va="bottom", size=points, transform=axes.transAxes
            )
            if values is None:
                axes.text(0.5, 0.5, "not learned", ha="center", va="center", color="#777777")
                drawn.append(None)
                continue
            low, high = row.limits
            style: dict = {"origin": "lower", "aspect": "auto", "interpolation": "none"}
            image = axes.imshow(row.flow.upright(values), colours, vmin=low, vmax=high, **style)
            drawn.append(image)
        bar = figure.add_axes(box(size[0] - _RIGHT, 0.11, height))
        figure.colorbar(image, bar, ticks=MaxNLocator(4), format="{x:g}").outline.set_visible(False)
        bar.tick_params(labelsize=8)
        middle = (_LEFT / 2 / size[0], (top + height / 2) / size[1])
        fitting = min(10, 110 * (height + 0.2) / max(map(len, row.label.split("\n"))))
        figure.text(
            *middle, row.label, rotation=90, ha="center", va="center", weight="bold", size=fitting
        )
        images.append(drawn)
    return figure, images


def _side(flow: Flow, axis: str) -> float:
    coordinates = getattr(flow, axis) * flow.units.to_length(axis)
    count = len(coordinates)
    return float(np.ptp(coordinates)) * count / (count - 1) if count > 1 else 1.0
