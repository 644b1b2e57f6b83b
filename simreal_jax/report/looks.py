"""The colour and the dashes of each model and baseline."""

from typing import Any

import numpy as np
from matplotlib.colors import to_hex, to_rgb

from simreal_jax.report.comparison import Comparison, Entry

COLOURS = {
    "sim_only": "#0077BB",
    "exp_only": "#E69F00",
    "sim_to_exp": "#009988",
    "joint": "#CC3311",
    "replay": "#AA3377",
    "sim_joint_exp": "#332288",
    "blend": "#999933",
    "staged": "#33BBEE",
    "persistence": "#666666",
    "mean": "#999999",
    "dmd": "#8C6D4F",
    "taylor": "#6F8FA6",
    "linear": "#222222",
}
_DASHES = {
    "persistence": "--",
    "mean": ":",
    "dmd": "-.",
    "taylor": (0, (4, 1, 1, 1, 1, 1)),
    "linear": (0, (7, 2)),
}


def colour_of(entry: Entry) -> str:
    """The colour of its protocol or baseline. Any other baseline is dark grey."""
    return COLOURS.get(entry.kind, "#444444")


def look(c: Comparison, entry: Entry) -> dict[str, Any]:
    """The entry's line style. Several entries of one protocol get shades of its colour."""
    alike = [other for other in c.entries if other.kind == entry.kind]
    colour = np.array(to_rgb(colour_of(entry)))
    colour += 0.75 * alike.index(entry) / len(alike) * (1 - colour)
    if len({model.kind for model in c.models}) == 1 and len(alike) > 1:
        colour = np.array(to_rgb(f"C{alike.index(entry)}"))
    return {
        "label": entry.label,
        "color": to_hex(tuple(colour)),
        "linestyle": _DASHES.get(entry.kind, "-" if entry.runs else "--"),
    }
