"""Figures of flow statistics, for `describe`, `compare` and the report on runs.

Each is as wide as a journal's column and a half, and keeps its numbers.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import xarray
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from simreal_jax.data.animation import colour_scale
from simreal_jax.data.flow_units import labelled
from simreal_jax.data.units import factor
from simreal_jax.report.drawing import Picture, add_legend, plain_log_ticks

_WIDTH = 5.3  # inches
_DECADES = 6  # shown below the first spectrum's peak


class Line(NamedTuple):
    """The statistics of one flow, and the style of its curves, which has a "label"."""

    statistics: xarray.Dataset
    style: dict[str, Any]


class Map(NamedTuple):
    """One panel. Panels of one `scale` share their colours."""

    title: str
    values: xarray.DataArray
    scale: str = ""
    is_signed: bool = False
    marks: xarray.DataArray | None = None  # where to draw hatching


def name_of(variable: str) -> str:
    """Such as "mean u" for u_mean, and "mean of u'v'" for uv."""
    if variable.endswith("_mean"):
        return f"mean {variable.removesuffix('_mean')}"
    half = len(variable) // 2
    return f"mean of {variable[:half]}'{variable[half:]}'"


def map_picture(maps: Mapping[str, Map], name: str, title: str, caption: str) -> Picture:
    """The maps, by their names in the figure's NetCDF file."""
    y, x = (first := next(iter(maps.values())).values).y, first.x
    ratio = factor(y.attrs.get("units"), x.attrs.get("units"))
    aspect = float(np.clip(ratio * _side(y) / _side(x), 0.2, 2.5))
    columns = 2 if len(maps) > 1 and aspect > (0.75 if len(maps) < 4 else 0.3) else 1
    rows, wide = -(-len(maps) // columns), (_WIDTH - 0.55) / columns - 0.8
    figure = Figure((_WIDTH, rows * (min(wide * aspect, 3.2) + 0.36) + 0.45), layout="compressed")
    grid = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False)
    for number, (axes, each) in enumerate(zip(grid.flat, maps.values(), strict=False)):
        alike = [m.values.values for m in maps.values() if m is each or m.scale == each.scale != ""]
        (low, high), colours = colour_scale(alike, each.is_signed)
        style = {"cmap": matplotlib.colormaps[colours], "vmin": low, "vmax": high}
        image = axes.pcolormesh(x, y, each.values, shading="nearest", rasterized=True, **style)
        if each.marks is not None and each.marks.any():
            axes.contourf(x, y, each.marks * 1.0, [0.5, 2], colors="none", hatches=["////"])
        heading = labelled(each.title, each.values.attrs.get("units", ""))
        axes.set(title=heading, facecolor="#BBBBBB", aspect=aspect * _side(x) / _side(y))
        axes.spines[:].set_visible(True)
        figure.colorbar(image, ax=axes, ticks=MaxNLocator(4), format="{x:.6g}", aspect=12)
        if number + columns >= len(maps):
            axes.set_xlabel(_axis(x))
            axes.tick_params(labelbottom=True)
        if not number % columns:
            axes.set_ylabel(_axis(y))
    for axes in grid.flat[len(maps) :]:
        axes.remove()
    numbers = {key: each.values.reset_coords(drop=True) for key, each in maps.items()}
    numbers |= {str(m.marks.name): m.marks for m in maps.values() if m.marks is not None}
    return Picture.of(figure, name, title, caption, xarray.Dataset(numbers))


def profile_picture(
    lines: Sequence[Line], variables: Sequence[str], name: str, title: str, caption: str
) -> Picture:
    """Each variable across the flow, at three stations. A known error is a band."""
    lines, first = [Line(s.sortby("x"), style) for s, style in lines], lines[0].statistics
    seen = np.all([s[variables[0]].notnull().any("y") for s, _ in lines], 0)
    usable = np.flatnonzero(seen) if seen.any() else np.arange(len(seen))
    stations = np.unique(usable[len(usable) * np.arange(1, 4) // 4])
    figure = Figure((_WIDTH, 0.5 + 1.9 * len(variables)), layout="constrained")
    grid = figure.subplots(len(variables), len(stations), sharex="row", sharey=True, squeeze=False)
    cuts = [Line(s.isel(x=stations), style) for s, style in lines]
    for row, variable in zip(grid, variables, strict=True):
        for column, axes in enumerate(row):
            for cut, style in cuts:
                values, y = cut[variable].isel(x=column), cut.y
                (drawn,) = axes.plot(values, y, **style)
                if (error := cut.get(f"{variable}_error")) is not None:
                    ends = (values + side * error.isel(x=column) for side in (-2, 2))
                    axes.fill_betweenx(y, *ends, color=drawn.get_color(), alpha=0.15, lw=0)
            axes.xaxis.set_major_locator(MaxNLocator(2, min_n_ticks=2))
            axes.xaxis.set_major_formatter("{x:g}")  # a short 0, or the labels may touch
        unit = first[variable].attrs.get("units", "")
        row[len(row) // 2].set_xlabel(labelled(name_of(variable), unit))
        row[0].set_ylabel(_axis(first.y))
    for axes, place in zip(grid[0], cuts[0].statistics.x.values, strict=True):
        unit = first.x.attrs.get("units", "")
        axes.set_title(
            f"column {place:g}" if unit == "column" else f"x = {place:.3g} {unit}".strip()
        )
    errors = [f"{variable}_error" for variable in variables]
    return _with_lines(figure, cuts, [*variables, *errors], name, title, caption)


def spectrum_picture(
    lines: Sequence[Line], variable: str, name: str, title: str, caption: str
) -> Picture:
    """`variable` is "spectrum", in time, or "energy_spectrum", along x."""
    figure = Figure((_WIDTH, 3.3), layout="constrained")
    axes, first = figure.subplots(), lines[0].statistics[variable]
    for statistics, style in lines:
        curve = statistics[variable][1:-1]  # the end bins have half the weight
        if variable == "energy_spectrum":  # once it reaches 0, the rest is noise from the gaps
            is_lost = (curve.values <= 0) & (np.arange(len(curve)) > curve.values.argmax())
            curve = curve.where(is_lost.cumsum() == 0)
        (drawn,) = axes.plot(curve[curve.dims[0]], curve.where(curve > 0), **style)
        if variable == "spectrum" and np.isfinite(statistics.frequency):
            axes.axvline(float(statistics.frequency), color=drawn.get_color(), lw=0.8, ls=":")
    along, what = ("Frequency", "Power spectral density")
    if variable == "energy_spectrum":
        along, what = "Wavenumber k along x", "E(k)"
    axes.set_xlabel(f"{along}, {first[first.dims[0]].units}")
    axes.set_ylabel(labelled(what, first.attrs.get("units", "")))
    _logarithmic(axes)
    return _with_lines(figure, lines, [variable], name, title, caption)


def _logarithmic(axes: Axes) -> None:
    """Unless the first flow is steady, and so has no spectrum."""
    curves = [
        np.asarray(line.get_ydata(), float) for line in axes.lines if line.get_linewidth() > 0.8
    ]
    if (highest := [np.nanmax(curve, initial=0) for curve in curves])[0] > 0:
        axes.set(xscale="log", yscale="log")
        axes.set_ylim(max(axes.get_ylim()[0], highest[0] / 10**_DECADES), 3 * max(highest))
        plain_log_ticks(axes.xaxis)
        plain_log_ticks(axes.yaxis)


def _with_lines(
    figure: Figure, lines: Sequence[Line], variables: Sequence[str], *texts: str
) -> Picture:
    """Each line's numbers get its number as a suffix, and so does an axis of its own."""
    numbers = xarray.Dataset()
    for number, (statistics, style) in enumerate(lines, 1):
        own = statistics[[name for name in variables if name in statistics]].drop_attrs(deep=False)
        if len(lines) > 1:
            own = own.assign({n: x.assign_attrs(long_name=style["label"]) for n, x in own.items()})
            own = own.rename({n: f"{n}_{number}" for n in own.variables if n not in ("x", "y")})
        numbers.update(own)
    if len(lines) > 1:
        add_legend(figure)
    name, title, caption = texts
    return Picture.of(figure, name, title, caption, numbers)


def _side(axis: xarray.DataArray) -> float:
    return float(np.ptp(axis.values)) * len(axis) / (len(axis) - 1) if len(axis) > 1 else 1.0


def _axis(axis: xarray.DataArray) -> str:
    unit = axis.attrs.get("units", "")
    return unit if unit in ("row", "column") else labelled(str(axis.name), unit)
