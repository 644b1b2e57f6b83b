"""Figures of a comparison's scores and logs, which need no data and no weights."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from simreal_jax.data.flow_units import labelled
from simreal_jax.report.comparison import DOMAIN_NAMES, METRIC_NAMES, Comparison
from simreal_jax.report.drawing import Picture, add_legend, panels, plot_seeds
from simreal_jax.report.looks import COLOURS, look
from simreal_jax.report.weights import WEIGHTS, curves, winning_ranges

_ON_COLOUR: dict = {"ha": "center", "va": "center", "color": "white", "size": 8, "weight": "bold"}
_BENEATH = {"lw": 3.4, "ms": 6, "zorder": 1.5}  # Sim→Exp's first stage equals Simulation only
_OFF_SCALE = " A baseline over twice as high as every model may be off the scale."
_MARKERS = dict(zip(COLOURS, "s^Dovph<XP>dH", strict=True))


def weight_figure(c: Comparison) -> Picture:
    """The paper's figure: each balanced metric against λ."""
    metrics = [metric for metric in METRIC_NAMES if c.ranked("balanced", metric)]
    figure, (row,) = panels(1, len(metrics), 3.3)
    for axes, metric in zip(row, metrics, strict=True):
        models = c.ranked("balanced", metric)
        for entry in (entry for entry in c.entries if entry in models or not entry.runs):
            dots = {"marker": "o", "markevery": len(WEIGHTS) // 10, "ms": 3} if entry.runs else {}
            plot_seeds(axes, WEIGHTS, curves(entry, metric), **look(c, entry), **dots)
        ranges = winning_ranges(models, metric) if len(models) > 1 else []
        for model, start, stop in ranges:
            axes.axvspan(start, stop, 0.94, 1, color=look(c, model)["color"], lw=0)
            if stop - start > 0.04 * len(model.label):
                middle, frame = (start + stop) / 2, axes.get_xaxis_transform()
                axes.text(middle, 0.967, model.label, transform=frame, **_ON_COLOUR)
        top = 1.1 * max(_extent(c, domain, metric) for domain in c.domains)
        unit = "" if metric == "rel_l2" else c.unit("balanced")
        axes.set(xlim=(0, 1), ylim=(0, top), title=labelled(METRIC_NAMES[metric], unit))
        axes.set_xlabel("λ, the weight on simulation")
    add_legend(figure)
    caption = "λ = 0 scores the experiment alone, λ = 1 the simulation, and 0.5 is balanced."
    if len(c.models) > 1:
        caption += " The bar on top has the colour of the best model."
    return Picture.of(figure, "weights", "Each metric against λ", caption + _OFF_SCALE + _band(c))


def trade_off_figure(c: Comparison) -> Picture:
    """Simulation error against experiment error."""
    figure, (row,) = panels(1, 2, 3.9)
    for axes, metric in zip(row, ("rmse", "rel_l2"), strict=True):
        for entry in c.entries:
            sim, exp = (entry.values(domain, metric) for domain in c.domains)
            style = {**look(c, entry), "linestyle": "", "marker": _MARKERS.get(entry.kind, "*")}
            axes.plot(sim.mean(), exp.mean(), ms=9, mec="white", zorder=3, **style)
            axes.plot(sim, exp, ".", color=style["color"], ms=4)
            if entry.kind == "sim_to_exp":
                start = tuple(entry.first_stage().mean(domain, metric) for domain in c.domains)
                arrow = {"arrowstyle": "->", "color": style["color"], "shrinkA": 6, "shrinkB": 6}
                axes.plot(*start, "o", mfc="none", color=style["color"], ms=12)
                axes.annotate("", (sim.mean(), exp.mean()), start, arrowprops=arrow)
        right, top = (_extent(c, domain, metric) for domain in c.domains)
        axes.plot([0, right], [0, right], color="#CCCCCC", lw=1, zorder=0)
        x, y = (
            labelled(f"{DOMAIN_NAMES[d]} {METRIC_NAMES[metric]}", c.unit(d) * (metric == "rmse"))
            for d in c.domains
        )
        axes.set(xlim=(0, right), ylim=(0, top))
        axes.set(xlabel=x, ylabel=y)
    add_legend(figure)
    caption = "A model at the lower left is good on both domains. The grey line marks equal errors."
    if any(model.kind == "sim_to_exp" for model in c.models):
        caption += " The arrow shows the effect of fine-tuning."
    if c.has_seeds:
        caption += " Dots are single seeds."
    caption += _OFF_SCALE
    return Picture.of(figure, "trade-off", "Simulation error against experiment error", caption)


def training_figure(c: Comparison) -> Picture | None:
    """Validation errors against updates, if the runs have kept their logs."""
    keys = {f"val/{domain}/rmse": DOMAIN_NAMES[domain] for domain in c.domains}
    if "sim" in c.domains and c.ranked("sim", field="p"):
        keys["val/sim/p/rmse"] = "Simulation pressure"
    figure, (row,) = panels(1, len(keys))
    for axes, (key, title) in zip(row, keys.items(), strict=True):
        for model in c.models:
            logs = [run.curves[key] for run in model.runs]
            if steps := sorted(set.intersection(*map(set, logs))):
                seeds = np.array([[log[step] for step in steps] for log in logs])
                size = _BENEATH if model.kind == "sim_to_exp" else {"ms": 3}
                plot_seeds(axes, steps, seeds, marker="o", **size, **look(c, model))
        for switch in {m.runs[0].spec.steps for m in c.models if m.kind == "sim_to_exp"}:
            axes.axvline(switch, color="#CCCCCC", lw=1, zorder=0)
        _from_zero(
            axes, title, "Updates", labelled("Validation RMSE", c.unit(*key.split("/")[1:-1]))
        )
    if not any(axes.get_legend_handles_labels()[0] for axes in row):
        return None
    add_legend(figure)
    caption = "These errors are on validation windows, so they differ from the test scores."
    if any(model.kind == "sim_to_exp" for model in c.models):
        caption += (
            " Sim→Exp starts fine-tuning at the grey line. A rise in its simulation error "
            "after that is forgetting."
        )
    return Picture.of(figure, "training", "Errors over training", caption + _band(c))


def lead_figure(c: Comparison) -> Picture:
    """RMSE against lead time."""
    figure, (row,) = panels(1, len(c.domains))
    for axes, domain in zip(row, c.domains, strict=True):
        for entry in c.entries:
            seeds = np.array([seed[domain]["by_lead"] for seed in entry.scores], float)
            dots = {"marker": "o", "ms": 3} if entry.runs or seeds.shape[1] == 1 else {}
            plot_seeds(axes, np.arange(seeds.shape[1]) + 1, seeds, **dots, **look(c, entry))
        _from_zero(
            axes, DOMAIN_NAMES[domain], "Frames ahead", labelled("Test RMSE", c.unit(domain))
        )
    add_legend(figure)
    caption = "The RMSE over all test windows. A model is useful where it is below every baseline."
    return Picture.of(figure, "lead-time", "Error by lead time", caption + _band(c))


def _extent(c: Comparison, domain: str, metric: str) -> float:
    """An axis limit that shows every model, and the baselines below twice the worst model."""
    stages = [*c.models, *(model.first_stage() for model in c.models)]
    errors = np.concatenate([stage.values(domain, metric) for stage in stages])
    worst = errors[np.isfinite(errors)].max(initial=0) or 1.0
    near = [e for b in c.baselines if (e := b.mean(domain, metric)) < 2 * worst]
    return 1.08 * max([worst, *near])


def _from_zero(axes: Axes, title: str, xlabel: str, ylabel: str) -> None:
    axes.set(title=title, xlabel=xlabel, ylabel=ylabel, xlim=0, ylim=(0, 1.03 * axes.get_ylim()[1]))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))


def _band(c: Comparison) -> str:
    return " A band spans the seeds." if c.has_seeds else ""
