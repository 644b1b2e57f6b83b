"""Tables across all the comparisons of a report."""

from collections.abc import Iterator, Mapping, Sequence

from simreal_jax.config.specs import DOMAINS
from simreal_jax.report.comparison import DOMAIN_NAMES, PROTOCOL_NAMES, Comparison
from simreal_jax.report.records import Run
from simreal_jax.report.score_tables import BALANCED_NAMES, pressure_reduction, ranked_cells
from simreal_jax.report.settings import settings_of
from simreal_jax.report.table import Cell, Number, Table, number

_WHERE = [("", "Data"), ("", "Setting")]


def overview_tables(comparisons: Sequence[Comparison]) -> Iterator[Table]:
    """Tables with a row for each comparison that has both domains and no protocol twice."""
    shown = [
        c for c in comparisons if c.deciding == "balanced" and all(c.only(m.kind) for m in c.models)
    ]
    if len(shown) < 2:
        return
    found = {entry.kind for c in shown for entry in c.entries}
    kinds = {k: name for k, name in PROTOCOL_NAMES.items() if k in found}
    kinds |= {entry.kind: entry.label for c in shown for entry in c.baselines}
    columns = [*_WHERE, *(("", name) for name in kinds.values())]
    for metric, name in BALANCED_NAMES.items():
        rows: list[list[Cell]] = []
        for c in shown:
            cells = zip(c.entries, ranked_cells(c, "balanced", metric), strict=True)
            by_kind = {entry.kind: cell for entry, cell in cells}
            rows.append([c.data, c.setting, *map(by_kind.get, kinds)])
        caption = "Each row is ranked separately. Scores on different data are not comparable."
        title = f"{name} by data and setting"
        yield Table(f"overview-{metric}", title, caption, columns, rows, folded=metric != "rmse")

    rows = []
    for c in shown:
        tuned, joint = c.only("sim_to_exp"), c.only("joint")
        if tuned and joint and (reduction := number(pressure_reduction(c, joint), ".1f")):
            errors = (Number.over(model.values("sim", "rmse", "p")) for model in (tuned, joint))
            rows.append([c.data, c.setting, *errors, reduction])
    if rows:
        columns = [*_WHERE, *(("", name) for name in ("Sim→Exp", "Joint", "Reduction, %"))]
        caption = "Pressure RMSE on the simulation's test data."
        yield Table("overview-pressure", "Pressure retention", caption, columns, rows)


def run_table(
    runs: Sequence[Run], comparisons: Sequence[Comparison], others: Mapping[str, str]
) -> Table:
    """A table of every run, which says whether it counts in the comparisons."""
    titles = {run: c.data for c in comparisons for model in c.models for run in model.runs}
    rows: list[list[Cell]] = []
    for run in runs:
        last, spec = run.results["stages"][-1], run.spec
        row: list[Cell] = [run.name, PROTOCOL_NAMES[spec.protocol]]
        row += [", ".join(settings_of(spec).words), number(spec.seed, "d")]
        row += [number(last.get(domain, {}).get("rmse")) for domain in DOMAINS]
        row += [f"yes, on {titles[run]}" if run in titles else "no: it repeats another run's seed"]
        rows.append(row)
    rows += [[name, *[None] * 5, f"no: {reason}"] for name, reason in others.items()]
    columns = [("", heading) for heading in ("Run", "Protocol", "Settings", "Seed")]
    columns += [*(("RMSE", DOMAIN_NAMES[domain]) for domain in DOMAINS), ("", "Counted")]
    return Table("runs", "Every run", "Test scores of each run's final model.", columns, rows)
