"""A picture of a store's domains side by side."""

from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from simreal_jax.data.output import replacing
from simreal_jax.data.store import Store, Trajectory

_MOST_FIELDS = 6
_CREATOR = "simreal_jax inspect"
_COLOURS = matplotlib.colormaps["viridis"].with_extremes(bad="lightgrey")


def draw(store: Store, path: Path) -> None:
    """Saves a middle frame of each domain's first trajectory, with a row for each field."""
    infos = {domain: store.info(domain, store.names(domain)[0]) for domain in store.domains}
    fields = list(dict.fromkeys(f for info in infos.values() for f in info.fields))[:_MOST_FIELDS]
    height = np.clip(max(4.2 * info.grid[0] / info.grid[1] for info in infos.values()), 1.5, 4.2)
    with matplotlib.rc_context({"text.parse_math": False}):  # names are the user's text
        figure = Figure((5.5 * len(infos), (height + 0.7) * len(fields) + 0.4), layout="compressed")
        figure.suptitle(f"{store.description or store.path.name}\ngrey is invalid", fontsize=10)
        panels = figure.subplots(len(fields), len(infos), squeeze=False)
        for column, (domain, info) in zip(panels.T, infos.items(), strict=True):
            t, frame = _middle_frame(store, domain, info)
            for panel, field in zip(column, fields, strict=True):
                if field in frame:
                    _show(panel, frame[field][0], info)
                    panel.set_title(f"{field}: {domain}/{info.name[:40]}, frame {t}", fontsize=10)
                else:
                    panel.set_axis_off()
                    panel.text(0.5, 0.5, f"no {field} in {domain}", ha="center", color="grey")
        with replacing(path) as partial:
            figure.savefig(partial, dpi=110, metadata={"Creator": _CREATOR})


def is_picture(path: Path) -> bool:
    """Whether `draw` wrote this file."""
    return _CREATOR.encode() in path.read_bytes()


def _middle_frame(store: Store, domain: str, info: Trajectory) -> tuple[int, dict[str, np.ndarray]]:
    """The first frame from the middle onwards that has a valid value, and its number."""
    for t in range(info.frames // 2, info.frames):
        frame = store.read(domain, info.name, t, t + 1)
        if not np.isnan(frame[info.fields[0]]).all():
            break
    return t, frame


def _show(panel: Axes, values: np.ndarray, info: Trajectory) -> None:
    y, x = info.y or range(info.grid[0]), info.x or range(info.grid[1])
    valid = values[~np.isnan(values)]
    least, low, high, most = np.percentile(valid if valid.size else [0], [0.5, 5, 95, 99.5])
    reach = high - low or np.inf  # so that spurious vectors do not take up the colour scale
    low, high = max(least, low - reach), min(most, high + reach)
    image = panel.pcolormesh(x, y, values, cmap=_COLOURS, vmin=low, vmax=high, rasterized=True)
    panel.set(aspect="equal", xlabel=_label("x", info), ylabel=_label("y", info))
    panel.figure.colorbar(image, ax=panel, extend="both")


def _label(axis: str, info: Trajectory) -> str:
    if not getattr(info, axis):
        return {"x": "column", "y": "row"}[axis]
    return f"{axis} ({info.units[axis]})" if axis in info.units else axis
