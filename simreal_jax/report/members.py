"""How good each model's ensemble is, on the test frames and over long rollouts."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes

from simreal_jax.evaluation.scoring import Scores
from simreal_jax.report.comparison import DOMAIN_NAMES, Comparison, Entry
from simreal_jax.report.drawing import (
    TRUTH,
    Picture,
    add_legend,
    panels,
    plain_log_ticks,
    plot_seeds,
)
from simreal_jax.report.looks import look
from simreal_jax.report.table import Cell, Number, Table
from simreal_jax.tasks.forecast.member_scores import COLUMNS, MEANINGS

_BySeed = Mapping[Entry, Sequence[Scores]]  # of the models that have members on one domain
_RECORDED: dict = TRUTH | {"label": "Training frames"}


def member_items(c: Comparison) -> Iterator[Table | Picture]:
    """A table and a figure, if any model has members."""
    found = {}
    for domain in c.domains:
        each = {m: [run.results["stages"][-1][domain] for run in m.runs] for m in c.models}
        if whole := {m: ss for m, ss in each.items() if all("long_run" in s for s in ss)}:
            found[domain] = whole
    if found:
        yield _table(found)
        yield _figure(c, found)


def _table(found: Mapping[str, _BySeed]) -> Table:
    rows: list[list[Cell]] = [
        [model.label, DOMAIN_NAMES[domain]]
        + [Number.over(np.array([s[key] for s in seeds]), "#.3g") for key in COLUMNS]
        for domain, models in found.items()
        for model, seeds in models.items()
    ]
    columns = [("", name) for name in ("Model", "Domain", *COLUMNS.values())]
    return Table("members", "The ensemble's members", " ".join(MEANINGS), columns, rows)


def _figure(c: Comparison, found: Mapping[str, _BySeed]) -> Picture:
    stresses = next(iter(next(iter(found.values())).values()))[0]["long_run"]["stresses"]
    names = [*stresses][:3]
    figure, grid = panels(2 * len(found), 3, 2.5)
    for (domain, models), rows in zip(found.items(), np.split(grid, len(found)), strict=True):
        spread, energy, spectrum = rows[0]
        for number, (model, seeds) in enumerate(models.items()):
            runs, style = [s["long_run"] for s in seeds], look(c, model)
            ratios = np.array([s["spread_ratio_by_lead"] for s in seeds])
            plot_seeds(spread, 1 + np.arange(ratios.shape[1]), ratios, **style)
            energies, length = np.array([r["energy"] for r in runs]), model.runs[0].spec.data.frames
            plot_seeds(energy, length * (0.5 + np.arange(energies.shape[1])), energies, **style)
            spectra = np.array([r["spectra"] for r in runs])[..., 1:]
            _compared(spectrum, spectra, style, is_first=not number)
            for axes, name in zip(rows[1], names, strict=False):
                profiles = np.array([r["stresses"][name] for r in runs])
                _compared(axes, profiles, style, is_first=not number)
                axes.set(xlabel=f"Row, in column {runs[0]['column'] + 1}", ylabel=f"Mean of {name}")
        for axes, name in (spread, "Spread / error"), (energy, "Energy / training frames'"):
            axes.axhline(1, color="black", lw=1)
            axes.set(xlabel="Frames ahead", ylabel=name, ylim=(0, max(1.5, axes.get_ylim()[1])))
        spectrum.set(xlabel="Waves across the view, along x", ylabel="Power")
        if spectra.size and spectra.max() > 0:
            spectrum.set(xscale="log", yscale="log")
            plain_log_ticks(spectrum.xaxis)
            plain_log_ticks(spectrum.yaxis)
        for axes in rows.flat:
            axes.set_title(DOMAIN_NAMES[domain])
        for axes in rows[1, len(names) :]:
            axes.remove()
    add_legend(figure)
    caption = (
        "Members start from test windows. Their spectra and Reynolds stresses are those of frames "
        "100 to 200, and the stresses are shown where the flow's fluctuations are strongest."
    )
    return Picture.of(figure, "members", "Long rollouts of the members", caption)


def _compared(axes: Axes, pairs: np.ndarray, style: dict, is_first: bool) -> None:
    """`pairs` has the recording's curve and the members' for each seed."""
    numbers = 1 + np.arange(pairs.shape[-1])
    if is_first:
        axes.plot(numbers, pairs[0, 0], **_RECORDED)
    plot_seeds(axes, numbers, pairs[:, 1], **style)
