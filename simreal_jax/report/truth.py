"""Drawing a statistic of the whole recording, with the forecasts' wherever that is fair.

Forecasts exist only for the test frames, which may be too few to give the flow's statistics.
"""

import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from simreal_jax.evaluation.flow_statistics import Frames
from simreal_jax.report.comparison import DOMAIN_NAMES, Comparison
from simreal_jax.report.drawing import TRUTH, look
from simreal_jax.report.flows import Flow

Curves = Sequence[np.ndarray]  # one for each panel

_CONVERGED = 0.25  # the largest relative difference between the test frames and the recording
_TEST = {"label": "Truth, test frames only", "color": "#888888", "linestyle": "--"}


def compared(
    c: Comparison, flow: Flow, statistic: Callable[[Mapping[str, Frames]], Curves]
) -> tuple[list[tuple[Curves, dict[str, Any]]], str]:
    """The curves to draw with their styles, the truth's first, and a sentence about them."""
    truth = statistic(flow.whole)
    test = statistic({name: flow.truth.frames(name) for name in flow.components})
    ours, theirs = np.concatenate(test), np.concatenate(truth)
    difference, size = np.nansum((ours - theirs) ** 2), np.nansum(theirs**2)
    note = f"{DOMAIN_NAMES[flow.domain]}: the truth is the whole of {flow.info.name}."
    if difference > _CONVERGED**2 * size > 0:
        return [(truth, TRUTH)], (
            f"{note} The forecasts are left out, since the test frames are too few: even their "
            f"true values miss this statistic by {np.sqrt(difference / size):.0%}."
        )
    lines = [(truth, TRUTH), (test, _TEST)]
    for model, series in flow.models.items():
        lines.append((statistic({n: series.frames(n) for n in flow.components}), look(c, model)))
    return lines, f"{note} The forecasts are of its test frames."


def add_notes(figure: Figure, notes: Sequence[str]) -> None:
    """Writes below the panels, so that an exported figure keeps the notes."""
    lines = (textwrap.fill(note, int(16 * figure.get_figwidth())) for note in notes)
    figure.supxlabel("\n".join(lines), x=0.005, ha="left", size=8.5, color="#444444")
