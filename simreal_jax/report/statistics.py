"""The flow statistics of the report on runs: the whole recording's, and the forecasts' if fair.

Forecasts exist only for the test frames, which may be too few to give the flow's statistics.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import xarray

from simreal_jax.data.record import Record
from simreal_jax.evaluation.flow_statistics import Frames, measure
from simreal_jax.report.comparison import DOMAIN_NAMES, Comparison
from simreal_jax.report.drawing import TRUTH, Picture
from simreal_jax.report.flow_figures import Line, profile_picture, spectrum_picture
from simreal_jax.report.flows import Flow
from simreal_jax.report.looks import look
from simreal_jax.report.table import Cell, Table, number

_CONVERGED = 0.25  # the largest relative difference between the test frames and the recording
_FAINT = 0.05  # below this share of the true amplitude, a forecast has no dominant frequency
_TEST = {"label": "Truth, test frames only", "color": "#888888", "linestyle": "--"}


def pictures_in_space(c: Comparison, flow: Flow) -> Iterator[Picture]:
    """Profiles of the mean and of the stresses, and the spectrum along x."""
    names, whole = flow.components, flow.whole
    means = np.stack([whole[f"{name}_mean"].values for name in names])
    lines = [Line(whole, TRUTH)]
    for series, style in (flow.truth, _TEST), *((s, look(c, m)) for m, s in flow.models.items()):
        record = Record.of_arrays({name: series.frames(name) for name in names}, flow.info)
        # A short stretch's own mean would absorb the slow motions.
        found = measure(record, about=means).dataset
        lines.append(Line(found.drop_vars([f"{name}_mean_error" for name in names]), style))

    def compared(variables: Sequence[str], name: str, title: str, text: str) -> tuple:
        truth, test = (each.statistics[[*variables]].to_dataarray().values for each in lines[:2])
        difference, size = np.nansum((test - truth) ** 2), np.nansum(truth**2)
        shown, note = lines, "The forecasts are of its test frames."
        if difference > _CONVERGED**2 * size > 0:
            shown, note = (
                lines[:1],
                (
                    "The forecasts are left out, since the test frames are too few: even their "
                    f"true values miss this statistic by {np.sqrt(difference / size):.0%}."
                ),
            )
        caption = f"{text} The truth is the whole of {flow.info.name}. {note}"
        return (
            shown,
            f"{name}-{flow.domain}",
            f"{title}: {DOMAIN_NAMES[flow.domain].lower()}",
            caption,
        )

    stresses = [a + b for i, a in enumerate(names) for b in names[i:]]
    damped = "Values nearer to zero than the truth mean that a model damps the fluctuations."
    for variables, *texts in (
        ([f"{names[0]}_mean"], "mean-profiles", "Mean profiles", "The band is twice the error."),
        (stresses, "stresses", "Reynolds stresses", damped),
    ):
        shown, *texts = compared(variables, *texts)
        yield profile_picture(shown, variables, *texts)
    if "energy_spectrum" in whole:
        text = "A model below the truth smooths the flow. One above it adds noise or patch edges."
        shown, *texts = compared(["energy_spectrum"], "spectra", "Energy spectra", text)
        yield spectrum_picture(shown, "energy_spectrum", *texts)


def items_in_time(c: Comparison, flows: Sequence[Flow]) -> Iterator[Picture | Table]:
    """The frequency spectrum of each rollout, and a table of the peaks."""
    headings = [("", "Series")]
    columns: list[Sequence[Cell]] = [["Truth", *(model.label for model in c.models)]]
    for flow in flows:
        found = [_of(flow, each) for each in (flow.record, *(s.free for s in flow.models.values()))]
        if "spectrum" not in found[0]:
            continue
        styles, domain = [TRUTH, *(look(c, m) for m in flow.models)], DOMAIN_NAMES[flow.domain]
        caption = (
            f"Each model is rolled out for {found[0].frames} frames from one test input, since "
            "restarts from true frames would impose the true frequency. The truth is as many "
            "frames of that trajectory, held out or not."
        )
        texts = f"frequency-{flow.domain}", f"Spectra in time: {domain.lower()}", caption
        yield spectrum_picture([*map(Line, found, styles)], "spectrum", *texts)
        powers = np.array([float(each.spectrum.sum()) for each in found])
        amplitudes = np.sqrt(powers / (powers[0] or np.nan))
        peaks = np.where(amplitudes >= _FAINT, [each.frequency for each in found], np.nan)
        columns += [
            [number(f, "#.3g") for f in peaks],
            [number(100 * a, ".0f") for a in amplitudes],
        ]
        headings += [(domain, f"Frequency, {found[0].f.units}"), (domain, "Amplitude, % of truth")]
    note = (
        "The peaks of the spectra above, and the RMS of the fluctuations. There is no frequency "
        f"without a clear peak and two periods, or where the amplitude is under {_FAINT:.0%}."
    )
    if len(columns) > 1:
        yield Table(
            "frequency", "The dominant frequency", note, headings, [*zip(*columns, strict=True)]
        )


def _of(flow: Flow, fields: Mapping[str, Frames]) -> xarray.Dataset:
    return measure(Record.of_arrays({n: fields[n] for n in flow.components}, flow.info)).dataset
