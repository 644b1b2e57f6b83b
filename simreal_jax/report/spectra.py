"""Spectra in space and in time, of the forecasts and of the truth."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes

from simreal_jax.evaluation import flow_statistics
from simreal_jax.report.comparison import DOMAIN_NAMES, Comparison
from simreal_jax.report.drawing import TRUTH, Picture, add_legend, look, panels, plain_log_ticks
from simreal_jax.report.flows import Flow
from simreal_jax.report.table import Cell, Table, number
from simreal_jax.report.truth import Curves, add_notes, compared
from simreal_jax.report.units import labelled

_DECADES = 6  # shown below the true spectrum's peak
_FAINT = 0.05  # below this share of the true amplitude, a forecast has no dominant frequency


def energy_figure(c: Comparison, flows: Sequence[Flow]) -> Picture:
    """The energy of the fluctuations by wavenumber along x."""
    figure, (row,) = panels(1, len(flows), 3.2)
    notes = []
    for flow, axes in zip(flows, row, strict=True):
        dx = flow.units.to_length("x") * np.ptp(flow.x) / (len(flow.x) - 1)
        k = 2 * np.pi * np.fft.rfftfreq(len(flow.x), dx)
        lines, note = compared(c, flow, functools.partial(_energy, flow, dx))
        for (energy,), style in lines:
            axes.plot(k[1:-1], energy, **style)
        length, square = flow.units.length, flow.units.square(flow.components[0])
        per = length or ("unit of x" if flow.info.x else "column")
        name = labelled("E(k)", length and square and f"{square} × {length}")
        _label(axes, flow, f"Wavenumber k along x, radians per {per}", name)
        if len(k) > 3:
            axes.set_xscale("log")
            plain_log_ticks(axes.xaxis)
        notes.append(note)
    add_notes(figure, notes)
    add_legend(figure)
    caption = (
        f"The spectrum of the fluctuations of {' and '.join(flows[0].components)}, about the "
        "recording's mean. It is averaged over rows and frames, with a Hann window. A model below "
        "the truth smooths the flow. A model above it adds noise or patch edges. Invalid points "
        "count as zero fluctuation."
    )
    return Picture.of(figure, "spectra", "Energy spectra", caption)


def _energy(flow: Flow, dx: float, fields: Mapping[str, flow_statistics.Frames]) -> Curves:
    _, energy = flow_statistics.energy_spectrum(
        [fields[name] for name in flow.means], dx, [*flow.means.values()]
    )
    return [energy[1:-1]]  # the end bins have half the weight


def frequency_items(c: Comparison, flows: Sequence[Flow]) -> tuple[Picture, Table]:
    """A figure of the frequency spectrum of each rollout, and a table of the peaks."""
    figure, (row,) = panels(1, len(flows), 3.2)
    headings = [("", "Series")]
    peaks: list[Sequence[Cell]] = [["Truth", *(model.label for model in c.models)]]
    for flow, axes in zip(flows, row, strict=True):
        per, square = flow.units.time_step[1], flow.units.square(flow.components[0])
        unit, density = f"Frequency, {per}", f"{square} per Hz" if square and per == "Hz" else ""
        peaks += _spectra_in_time(c, flow, axes)
        _label(axes, flow, unit, labelled("Power spectral density", density))
        headings += [(DOMAIN_NAMES[flow.domain], h) for h in (unit, "Amplitude, % of truth")]
    add_legend(figure)
    lengths = dict.fromkeys(str(len(flow.record[flow.shared[0]])) for flow in flows)
    caption = (
        f"Averaged over all points. Each model is rolled out for {' and '.join(lengths)} frames "
        "from one test input, since restarts from true frames would impose the true frequency. "
        "The truth is as many frames of that trajectory, held out or not. The grey line is one "
        "cycle per forecast block: a peak there that the truth lacks comes from the model."
    )
    note = (
        "The peaks of the spectra above, and the RMS of the fluctuations. There is no frequency "
        f"where the record holds fewer than two periods, or the amplitude is under {_FAINT:.0%}."
    )
    rows = list(zip(*peaks, strict=True))
    return (
        Picture.of(figure, "frequency", "Spectra in time", caption),
        Table("frequency", "The dominant frequency", note, headings, rows),
    )


def _spectra_in_time(c: Comparison, flow: Flow, axes: Axes) -> list[list[Cell]]:
    """Draws the spectra. Returns the peak frequencies and the amplitudes, the truth's first."""
    dt, field = flow.units.time_step[0], flow.shared[0]
    duration, block = (dt * len(a) for a in (flow.record[field], flow.truth.windows[field][0]))
    records = [flow.record, *(series.free for series in flow.models.values())]
    found = [
        flow_statistics.power_spectrum([r[name] for name in flow.components], dt) for r in records
    ]
    f, true = found[0]
    shown = f <= max(3.5 * f[true.argmax()], 1.3 / block)
    frequencies, amplitudes = list[Cell](), list[Cell]()
    styles = [TRUTH, *(look(c, model) for model in flow.models)]
    for (_, density), style in zip(found, styles, strict=True):
        axes.plot(f[shown], density[shown], **style)
        amplitude = np.sqrt(density.sum() / (true.sum() or np.nan))
        peak = flow_statistics.dominant_frequency(f, density, duration)
        frequencies.append(number(peak if amplitude >= _FAINT else None, "#.3g"))
        amplitudes.append(number(100 * amplitude, ".0f"))
    axes.set_xlim(0, f[shown][-1])
    axes.vlines(1 / block, 0, 1, "#CCCCCC", lw=1, zorder=0, transform=axes.get_xaxis_transform())
    return [frequencies, amplitudes]


def _label(axes: Axes, flow: Flow, xlabel: str, ylabel: str) -> None:
    """Labels the axes, and makes y logarithmic unless the truth (the first line) is steady."""
    axes.set(title=DOMAIN_NAMES[flow.domain], xlabel=xlabel, ylabel=ylabel)
    highest = [np.nanmax(line.get_ydata(), initial=0) for line in axes.lines]
    if highest[0] > 0:
        axes.set_yscale("log")
        axes.set_ylim(max(axes.get_ylim()[0], highest[0] / 10**_DECADES), 3 * max(highest))
        plain_log_ticks(axes.yaxis)
