"""A picture of one frame: as measured, as reconstructed, and its pressure."""

from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import xarray
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from simreal_jax.data.output import replacing
from simreal_jax.inference.reconstruction import Reconstruction

_CREATOR = "simreal_jax reconstruct"
_STATES = {"accepted": "white", "gap": "tab:blue", "spurious": "tab:red", "not filled": "lightgrey"}
_VELOCITY, _PRESSURE = (
    matplotlib.colormaps[name].with_extremes(bad="lightgrey") for name in ("viridis", "RdBu_r")
)


def draw(path: Path, job: Reconstruction, after: xarray.Dataset, title: str) -> None:
    """Saves a row for each component. `after` is the frame `job.example` of the result."""
    names = job.recording.fields
    before = job.recording.window(names, job.example, job.example + 1, 1)
    shape = np.ptp(after.y.values) / (np.ptp(after.x.values) or 1)
    height = np.clip(3.1 * shape, 1.0, 4.0) + 0.6
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 9}):
        figure = Figure((12, height * len(names) + 0.5), layout="compressed")
        figure.suptitle(
            f"{title}, frame {job.example}. Arrows mark colour scales that are clipped."
        )
        panels = figure.subplots(len(names), 3, sharex=True, sharey=True, squeeze=False)
        for (left, middle, _), name in zip(panels, names, strict=True):
            label = _label(after[name])
            low, high = np.nanpercentile(after[name], [0.2, 99.8])
            style = {"cmap": _VELOCITY, "vmin": low, "vmax": high}
            _show(left, after, before[name][0], f"{label} as measured", **style)
            image = _show(middle, after, after[name].values, f"{label} reconstructed", **style)
            figure.colorbar(image, ax=middle, extend="both")
        spare = list(panels[:, 2])
        if (p := after.get("p", after.get("p_mean"))) is not None and p.notnull().any():
            limit = np.nanpercentile(np.abs(p), 99.5)
            style = {"cmap": _PRESSURE, "vmin": -limit, "vmax": limit}
            heading = f"{p.long_name} {_label(p)}\nfrom {p.min():.3g} to {p.max():.3g}"
            image = _show(spare[0], after, p.values, heading, **style)
            figure.colorbar(image, ax=spare.pop(0), extend="both")
        is_gap = np.isnan([before[name][0] for name in names]).any(0)
        states = np.select([after[names[0]].isnull(), after.measured.values, is_gap], [3, 0, 1], 2)
        style = {"cmap": ListedColormap(list(_STATES.values())), "vmin": -0.5, "vmax": 3.5}
        image = _show(spare[0], after, states, "measured vectors", **style)
        figure.colorbar(image, ax=spare.pop(0)).set_ticks(range(4), labels=list(_STATES))
        for panel in spare:
            panel.set_axis_off()
        with replacing(path) as partial:
            figure.savefig(partial, dpi=100, metadata={"Creator": _CREATOR})


def is_picture(path: Path) -> bool:
    """Whether `draw` wrote this file."""
    return _CREATOR.encode() in path.read_bytes()


def _show(panel: Axes, frame: xarray.Dataset, values: np.ndarray, title: str, **style: Any) -> Any:
    panel.set(aspect="equal", title=title, xlabel=_label(frame.x), ylabel=_label(frame.y))
    panel.label_outer()
    return panel.pcolormesh(frame.x, frame.y, values, **style)


def _label(variable: xarray.DataArray) -> str:
    unit = variable.attrs.get("units")
    return f"{variable.name} ({unit})" if unit else str(variable.name)
