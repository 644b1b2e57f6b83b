"""A picture of one frame: as measured, as reconstructed, and its pressure."""

from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import xarray
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from simreal_jax.data.output import replacing
from simreal_jax.inference.reconstruction import Reconstruction

_CREATOR = "simreal_jax reconstruct"
_STATES = {"accepted": "white", "gap": "tab:blue", "spurious": "tab:red", "not filled": "lightgrey"}
_VELOCITY, _PRESSURE, _ERROR = (
    matplotlib.colormaps[name].with_extremes(bad="lightgrey")
    for name in ("viridis", "RdBu_r", "Reds")
)
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "font.size": 9,
    "axes.titley": 1,
    "image.interpolation_stage": "data",
    "axes.formatter.limits": (-3, 5),  # so that the numbers fit beside the panels
}
# In inches: the width and the left edges of the panels, and the space round their rows.
_WIDTH, _LEFTS = 3.05, (0.85, 4.0, 7.95)
_TOP, _BETWEEN, _BOTTOM = 0.8, 0.35, 0.5


def draw(path: Path, job: Reconstruction, after: xarray.Dataset, title: str) -> None:
    """Saves a row for each component. `after` is the frame `job.example` of the result."""
    names = job.recording.fields
    before = job.recording.window(names, job.example, job.example + 1, 1)
    with matplotlib.rc_context(_STYLE):
        sheet = _Sheet(after, len(names) + ("p_error" in after))
        sheet.figure.suptitle(
            f"{title}, frame {job.example}. Arrows mark colour scales that are clipped.",
            y=1 - 0.05 / sheet.figure.get_figheight(),
        )
        for row, name in enumerate(names):
            label, values = _label(after[name]), after[name].values
            low, high = np.nanpercentile(values, [0.2, 99.8])
            style = {"cmap": _VELOCITY, "vmin": low, "vmax": high}
            sheet.show(row, 0, before[name][0], f"{label} as measured", **style)
            image = sheet.show(row, 1, values, f"{label} reconstructed", **style)
            sheet.colour_bar(row, 1, image, "both")
        row = 0
        if (p := after.get("p", after.get("p_mean"))) is not None and p.notnull().any():
            limit = np.nanpercentile(np.abs(p), 99.5)
            heading = f"{p.long_name} {_label(p)}\nfrom {p.min():.3g} to {p.max():.3g}"
            image = sheet.show(row, 2, p.values, heading, cmap=_PRESSURE, vmin=-limit, vmax=limit)
            sheet.colour_bar(row, 2, image, "both")
            row += 1
            if "p_error" in after:
                error = after.p_error
                heading = f"its standard error, with an RMS of {np.sqrt((error**2).mean()):.2g}"
                image = sheet.show(row, 2, error.values, heading, cmap=_ERROR, vmin=0)
                sheet.colour_bar(row, 2, image, "neither")
        is_gap = ~np.isfinite([before[name][0] for name in names]).all(0)
        states = np.select([after[names[0]].isnull(), after.measured.values, is_gap], [3, 0, 1], 2)
        style = {"cmap": ListedColormap(list(_STATES.values())), "vmin": -0.5, "vmax": 3.5}
        place = (len(names), 0) if "p_error" in after else (row, 2)
        image = sheet.show(*place, states, "measured vectors", **style)
        sheet.colour_bar(*place, image, "neither").set_ticks(range(4), labels=list(_STATES))
        with replacing(path) as partial:
            sheet.figure.savefig(partial, dpi=100, metadata={"Creator": _CREATOR})


def is_picture(path: Path) -> bool:
    """Whether `draw` wrote this file."""
    return _CREATOR.encode() in path.read_bytes()


class _Sheet:
    """Three columns of panels at fixed places. An automatic layout would draw them three times."""

    def __init__(self, frame: xarray.Dataset, rows: int) -> None:
        self._frame, self._rows = frame, rows
        shape = np.ptp(frame.y.values) / (np.ptp(frame.x.values) or 1)
        self._height = float(np.clip(_WIDTH * shape, 0.8, 4.0))
        self.figure = Figure((12, rows * (self._height + _BETWEEN) + _TOP + _BOTTOM - _BETWEEN))

    def show(
        self, row: int, column: int, values: np.ndarray, title: str, **style: Any
    ) -> ScalarMappable:
        panel, x, y = self._axes(row, _LEFTS[column], _WIDTH), self._frame.x, self._frame.y
        panel.set(aspect="equal", title=title)
        if row == self._rows - 1:
            panel.set_xlabel(_label(x))
        else:
            panel.set_xticks([])
        if column == 0:
            panel.set_ylabel(_label(y))
        else:
            panel.set_yticks([])
        return panel.pcolorfast(_edges(x.values), _edges(y.values), values, **style)

    def colour_bar(self, row: int, column: int, image: ScalarMappable, extend: str) -> Colorbar:
        place = self._axes(row, _LEFTS[column] + _WIDTH + 0.1, 0.12)
        return self.figure.colorbar(image, place, extend=extend)

    def _axes(self, row: int, left: float, width: float) -> Axes:
        bottom = _BOTTOM + (self._rows - 1 - row) * (self._height + _BETWEEN)
        across, up = self.figure.get_size_inches()
        return self.figure.add_axes((left / across, bottom / up, width / across, self._height / up))


def _edges(centres: np.ndarray) -> np.ndarray:
    """Where the cells round these points begin and end."""
    if len(centres) < 2:
        return centres + np.array([-0.5, 0.5])
    wide = np.pad(centres, 1, "reflect", reflect_type="odd")
    return (wide[1:] + wide[:-1]) / 2


def _label(variable: xarray.DataArray) -> str:
    unit = variable.attrs.get("units")
    return f"{variable.name} ({unit})" if unit else str(variable.name)
