"""The paper's tables for one comparison."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from simreal_jax.evaluation.balanced import retention
from simreal_jax.report.comparison import DOMAIN_NAMES, METRIC_NAMES, BySeed, Comparison, Entry
from simreal_jax.report.table import Cell, Number, Table, number
from simreal_jax.report.weights import winning_ranges
from simreal_jax.study.cost import budget

BALANCED_NAMES = {"rmse": "bRMSE", "rel_l2": "bRelL2", "frmse": "bfRMSE"}
_MODEL = ("", "Model")


def score_tables(c: Comparison) -> Iterator[Table]:
    """Every table of scores that the comparison's data and protocols allow."""
    if c.deciding == "balanced":
        yield _scores(
            c,
            "balanced",
            "Balanced scores",
            "Both domains have equal weight: RMSE and fRMSE combine as root mean squares, and "
            "relative L2 as a mean. Lower is better.",
            {("", name): ("balanced", metric, "") for metric, name in BALANCED_NAMES.items()},
        )
    notes = [
        *c.task.targets.values(),
        *(c.task.about(b.kind).meaning for b in c.baselines),
    ]
    yield _scores(
        c,
        "domains",
        "Each domain",
        f"Test errors on {', '.join(c.sample.results['data']['shared_fields'])}, in the data's "
        f"units. {' '.join(notes)} A baseline sees only the data of that domain.",
        {(DOMAIN_NAMES[d], n): (d, m, "") for d in c.domains for m, n in METRIC_NAMES.items()},
    )
    if "sim" in c.domains and c.ranked("sim", field="p"):
        yield _pressure(c)
    if "sim" in c.domains and c.ranked("inferred", field="p") and (mean := c.only("mean")):
        yield _inferred_pressure(c, mean)
    yield _budgets(c)
    yield from (_everything(c, domain) for domain in c.domains)


def ranked_cells(c: Comparison, group: str, metric: str, field: str = "") -> list[Number | None]:
    """A cell for each entry. The best model is bold, and a baseline that beats it has a †."""
    ranking = c.ranked(group, metric, field)
    lowest = ranking[0].mean(group, metric, field) if ranking else -np.inf
    cells = []
    for entry in c.entries:
        cell = Number.over(entry.values(group, metric, field))
        if cell and entry.runs:
            cell = dataclasses.replace(cell, best=len(ranking) > 1 and cell.value == lowest)
        elif cell and cell.value < lowest:
            cell = dataclasses.replace(cell, mark="† ")
        cells.append(cell)
    return cells


def pressure_reduction(c: Comparison, entry: Entry) -> float:
    """How far the entry's pressure RMSE is below Sim→Exp's, in %. NaN if either is missing."""
    tuned = c.only("sim_to_exp")
    if not tuned or entry is tuned or not tuned.mean("sim", field="p") > 0:
        return np.nan
    return retention(tuned.mean("sim", field="p"), entry.mean("sim", field="p"))


def simulation_trained(c: Comparison) -> list[Entry]:
    """The models that show the reality gap: Simulation only, or else Sim→Exp before fine-tuning.

    There are none if the two domains are scored against different kinds of target.
    """
    if c.task.targets:
        return []
    alone = [model for model in c.models if model.kind == "sim_only"]
    return alone or [model.first_stage() for model in c.models if model.kind == "sim_to_exp"]


def reality_gap(entry: Entry, metric: str = "rmse") -> BySeed:
    """The experiment error divided by the simulation error."""
    sim = entry.values("sim", metric)  # zero for persistence on a steady flow
    return entry.values("exp", metric) / np.where(sim, sim, np.nan)


def gap_table(c: Comparison) -> Table:
    """The reality gap. It needs both domains, and a model trained on simulation alone."""
    rows: list[list[Cell]] = [
        [entry.label, *(Number.over(reality_gap(entry, m), "#.3g") for m in METRIC_NAMES)]
        for entry in [*simulation_trained(c), *c.baselines]
    ]
    caption = (
        "The experiment error of a model trained on simulation alone, divided by its simulation "
        "error. The baselines' ratios show how much of the gap is due to scale and noise."
    )
    columns = [_MODEL, *(("Experiment / simulation", name) for name in METRIC_NAMES.values())]
    return Table("gap", "The reality gap", caption, columns, rows, len(c.baselines))


def range_table(c: Comparison) -> Table:
    """The range of λ in which each model is best. It needs both domains and several models."""
    rows: list[list[Cell]] = [
        [name, model.label, number(start, ".3f"), number(stop, ".3f")]
        for metric, name in METRIC_NAMES.items()
        if (models := c.ranked("balanced", metric))
        for model, start, stop in winning_ranges(models, metric)
    ]
    columns = [("", heading) for heading in ("Metric", "Best model", "From λ", "To λ")]
    caption = "The bars of the figure above, as numbers."
    return Table("ranges", "Where each model wins", caption, columns, rows, folded=True)


def _scores(
    c: Comparison,
    name: str,
    title: str,
    caption: str,
    columns: dict[tuple[str, str], tuple[str, str, str]],
) -> Table:
    """`columns` maps headings to a group, a metric and a field."""
    cells = [ranked_cells(c, *key) for key in columns.values()]
    rows = [[entry.label, *row] for entry, *row in zip(c.entries, *cells, strict=True)]
    return Table(name, title, caption, [_MODEL, *columns], rows, len(c.baselines))


def _pressure(c: Comparison) -> Table:
    caption = "On the simulation's test data. A model that gives no pressure has no score."
    columns = {("", f"Pressure {METRIC_NAMES[m]}"): ("sim", m, "p") for m in ("rmse", "rel_l2")}
    table = _scores(c, "pressure", "Pressure retention", caption, columns)
    reductions = [number(pressure_reduction(c, e), ".1f") if e.runs else None for e in c.entries]
    if not any(reductions):
        return table
    return dataclasses.replace(
        table,
        columns=[*table.columns, ("", "Reduction from Sim→Exp's RMSE, %")],
        rows=[[*row, cell] for row, cell in zip(table.rows, reductions, strict=True)],
    )


def _inferred_pressure(c: Comparison, mean: Entry) -> Table:
    rows: list[list[Cell]] = []
    for entry in [*c.ranked("inferred", field="p"), mean]:
        rmse = entry.values("inferred" if entry.runs else "sim", "rmse", "p")
        share = rmse / (mean.mean("sim", field="p") or np.nan)
        rows.append([entry.label, Number.over(rmse), Number.over(share, ".2f")])
    caption = (
        "The forecast of pressure from the measured fields alone, on the simulation's test data. "
        "No measurement can confirm that it is as good on the experiment."
    )
    columns = [_MODEL, ("", "Pressure RMSE"), ("", "Over the mean field's")]
    return Table("inferred", "Pressure from velocity", caption, columns, rows, 1)


def _budgets(c: Comparison) -> Table:
    rows: list[list[Cell]] = []
    for model in c.models:
        spec = model.runs[0].spec
        counts = [*budget(spec).values(), spec.batch_size, len(model.runs)]
        rows.append([model.label, *(number(count, ",") for count in counts)])
    headings = ("Updates", "Simulation batches", "Experiment batches", "Batch size", "Seeds")
    caption = "The training budget of one run. A Joint update takes one batch from each domain."
    return Table("budgets", "Budgets", caption, [_MODEL, *(("", h) for h in headings)], rows)


def _everything(c: Comparison, domain: str) -> Table:
    """A row for each metric that the runs recorded, then each field's RMSE."""
    recorded = [entry.scores[0][domain] for entry in c.entries]
    keys = {m: (m, "") for s in recorded for m, value in s.items() if isinstance(value, float)}
    keys |= {f"rmse of {field}": ("rmse", field) for s in recorded for field in s["fields"]}
    rows: list[list[Cell]] = [
        [name, *(Number.over(entry.values(domain, *key)) for entry in c.entries)]
        for name, key in keys.items()
    ]
    return Table(
        f"all-{domain}",
        f"Every metric on the {DOMAIN_NAMES[domain].lower()}",
        "Named as in results.json. Lower is better, except for r2 and coverage.",
        [("", "Metric"), *(("", entry.label) for entry in c.entries)],
        rows,
        folded=True,
    )
