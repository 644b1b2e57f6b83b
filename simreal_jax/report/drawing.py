"""The style of all figures, and saving them as files."""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray
from jaxtyping import Float
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

WIDTH = 11.0  # inches, which the page shows at 100 pixels each
DPI = 150
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a user's names may contain $
    "figure.constrained_layout.hspace": 0.07,
    "figure.constrained_layout.wspace": 0.04,
    "font.size": 9.5,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#555555",
    "axes.formatter.limits": (-4, 5),
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "lines.linewidth": 1.6,
    "pdf.fonttype": 42,  # TrueType fonts, which publishers ask for
}
TRUTH: dict[str, Any] = {"label": "Truth", "color": "black", "linewidth": 2.8}


@dataclass(frozen=True)
class Picture:
    """A finished figure. `files` has its bytes by file suffix, and the page shows the first."""

    name: str
    title: str
    caption: str
    files: Mapping[str, bytes]
    inches: float  # its width

    @classmethod
    def of(
        cls,
        figure: Figure,
        name: str,
        title: str,
        caption: str,
        numbers: xarray.Dataset | None = None,
    ) -> "Picture":
        """Renders the figure as PNG and PDF, and any numbers as NetCDF."""
        figure.savefig(png := io.BytesIO(), format="png", dpi=DPI)
        figure.set_layout_engine("none")  # the PDF reuses the PNG's layout
        figure.savefig(pdf := io.BytesIO(), format="pdf", dpi=DPI, metadata={"CreationDate": None})
        files = {"png": png.getvalue(), "pdf": pdf.getvalue()}
        files |= {} if numbers is None else {"nc": netcdf(numbers)}
        return cls(name, title, caption, files, figure.get_figwidth())


def netcdf(numbers: xarray.Dataset) -> bytes:
    """The file, in the classic format, which needs no further library. It has no empty axis."""
    numbers = numbers.drop_dims([name for name, size in numbers.sizes.items() if not size])
    texts = {
        k: v.encode(errors="replace").decode() for k, v in numbers.attrs.items() if type(v) is str
    }
    return bytes(numbers.assign_attrs(texts).to_netcdf(engine="scipy"))


def panels(rows: int, columns: int, height: float = 3.0) -> tuple[Figure, np.ndarray]:
    """A figure and its (rows, columns) axes, each `height` inches high."""
    figure = Figure((min(WIDTH, 8 * columns), rows * height + 0.4), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def add_legend(figure: Figure) -> None:
    """Adds one legend for all the panels, above them."""
    handles: dict[str, Any] = {}
    for axes in figure.axes:
        lines, labels = axes.get_legend_handles_labels()
        handles |= dict(zip(labels, lines, strict=True))
    columns = max(1, int(figure.get_figwidth() * 12.5 // (max(map(len, handles), default=0) + 6)))
    figure.legend(handles.values(), handles.keys(), loc="outside upper center", ncols=columns)


def plot_seeds(axes: Axes, x: ArrayLike, seeds: Float[np.ndarray, "seed x"], **line: Any) -> None:
    """Plots the mean over the seeds, in a band from the lowest seed to the highest."""
    axes.plot(x, seeds.mean(0), **line)
    if len(seeds) > 1:
        axes.fill_between(x, seeds.min(0), seeds.max(0), color=line["color"], alpha=0.15, lw=0)


def baseline_line(axes: Axes, error: float, colour: str, label: str) -> None:
    """Draws a baseline's error as a line, or as text if it lies far above the curves."""
    if error < 2 * axes.dataLim.ymax:
        axes.axhline(error, color=colour, ls="--", label=label)
    else:
        place: dict[str, Any] = {"transform": axes.transAxes, "ha": "right", "va": "top"}
        axes.text(0.98, 0.97, f"{label}: {error:.3g} ↑", color=colour, **place)


def plain_log_ticks(axis: Axis) -> None:
    """Labels a logarithmic axis with plain numbers, since `STYLE` turns off mathematical text."""
    low, high = axis.get_view_interval()
    if high < 4 * low:
        axis.set_major_locator(ticker.MaxNLocator(5))
    elif high < 200 * low:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(ticker.NullLocator())
