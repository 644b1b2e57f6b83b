"""The part of the page on one comparison: its chapters, and what is in each."""

from collections.abc import Iterator, Mapping, Sequence

from simreal_jax.data.corrections import described
from simreal_jax.errors import UserError, listing
from simreal_jax.evaluation.scoring import evaluate
from simreal_jax.report import maps, profiles, score_figures, spectra
from simreal_jax.report.comparison import DOMAIN_NAMES, Comparison, Entry
from simreal_jax.report.corrections import correction_figures
from simreal_jax.report.coverage import coverage_items
from simreal_jax.report.drawing import Picture
from simreal_jax.report.flows import Flow, find_dataset, sample_flows
from simreal_jax.report.published import benchmark_scenario, published_tables
from simreal_jax.report.records import Run
from simreal_jax.report.score_tables import gap_table, range_table, score_tables, simulation_trained
from simreal_jax.report.settings import settings_of
from simreal_jax.report.sweeps import front_figures
from simreal_jax.report.table import Table

Item = Table | Picture | str  # a string is a paragraph


def describe(c: Comparison) -> dict[str, str]:
    """The comparison's data, task and settings, as text by heading."""
    run, data = c.sample, c.sample.results["data"]
    facts = {"Data": data["description"] or data["store"]}
    for domain in c.domains:
        fields, names = run.manifest.fields[domain], run.manifest.contents[domain]
        split = "which share no frame with training"
        if run.manifest.accepted:
            split = "from data that was accepted as it is"
        if data.get("splits", {}).get(domain) == "shipped":
            split = "from the benchmark's split, which may share frames with training"
        facts[DOMAIN_NAMES[domain]] = (
            f"{listing(fields)} of {listing(names, 3)}; {data['windows'][domain]} test windows, "
            + split
        )
    settings = dict.fromkeys(", ".join(settings_of(m.runs[0].spec).words) for m in c.models)
    facts["Task"] = f"from {data['frames']} frames, forecast the next {data['frames']}"
    if c.reconstructs:
        facts["Task"] = f"correct the classical chain's result, {data['frames']} frames at a time"
    if c.units:
        units = listing(f"{name} in {unit}" for name, unit in c.units.items())
        facts["Units"] = f"{units}; an RMSE has the unit of its fields"
    if corrections := " ".join(described(run.manifest.corrections)):
        facts["Corrections"] = corrections
    if faults := " ".join(
        dict.fromkeys(f for m in c.models for r in m.runs for f in r.manifest.accepted)
    ):
        facts["Faults that were accepted"] = faults
    return {**facts, "Settings": "; ".join(settings)}


def chapters(c: Comparison, stores: Sequence[str]) -> dict[str, list[Item]]:
    """The items by chapter. If the data or the weights are gone, a note replaces their figures."""
    found = {"Scores": list(_scores(c)), "Trade-off and training": list(_trade_off(c))}
    runs, store = [run for model in c.models for run in model.runs], None
    if c.reconstructs:
        return {
            **found,
            "Reconstructions": [*_corrections(c, runs, stores), *coverage_items(c, None)],
        }
    try:
        dataset = find_dataset(runs, stores)
        store = str(dataset.store.path) if c.sample.spec.data.store else None
        flows = sample_flows(c, dataset)
    except UserError as error:
        note = f"The pictures of the flow and its statistics are missing. {error}"
        return {**found, "Forecasts": [_lead_time(c, store), *coverage_items(c, None), note]}
    pictures = [*map(maps.field_figure, flows), maps.animation(flows), _lead_time(c, store)]
    pictures += coverage_items(c, dataset)
    return {**found, "Forecasts": pictures, "Flow statistics": list(_statistics(c, flows))}


def _corrections(c: Comparison, runs: Sequence[Run], stores: Sequence[str]) -> Iterator[Item]:
    try:
        yield from correction_figures(c, find_dataset(runs, stores))
    except UserError as error:
        yield f"The pictures of the flow are missing. {error}"


def _scores(c: Comparison) -> Iterator[Item]:
    if c.reconstructs:
        yield from sorted(score_tables(c), key=lambda table: table.folded)
        return
    tables, published = list(score_tables(c)), list(published_tables(c))
    yield from sorted([*tables, *published], key=lambda table: table.folded)
    if all(table.name != "pressure" for table in tables):
        yield "No model here forecasts a simulated pressure p, so pressure retention is not scored."
    if (scenario := benchmark_scenario(c)) and not published:
        yield f"No published score of the paper is known for {scenario}."


def _trade_off(c: Comparison) -> Iterator[Item]:
    if c.deciding == "balanced" and c.ranked("balanced"):
        yield score_figures.weight_figure(c)
        if len(c.models) > 1:
            yield range_table(c)
        yield score_figures.trade_off_figure(c)
        yield from front_figures(c)
        if simulation_trained(c) and not c.reconstructs:
            yield gap_table(c)
    elif c.deciding != "balanced":
        yield "The data has one domain, so there are no balanced scores and no reality gap."
    yield score_figures.training_figure(c) or "These runs have no metrics.jsonl to draw."


def _lead_time(c: Comparison, store: str | None) -> Item:
    def results(run: Run) -> Mapping:
        if "by_lead" in run.results["stages"][-1][c.domains[0]]:
            return run.results
        return evaluate(run.path, list(run.manifest.stage_ends)[-1], store=store)

    try:
        each = {model: [results(run) for run in model.runs] for model in c.models}
    except UserError:
        return "These older runs have no error by lead time, and they cannot be scored again."
    scores: dict[Entry, list] = {m: [r["stages"][-1] for r in seeds] for m, seeds in each.items()}
    scored = max((r["baselines"] for seeds in each.values() for r in seeds), key=len)
    scores |= {b: [scored[b.kind]] for b in c.baselines}
    return score_figures.lead_figure(c, scores)


def _statistics(c: Comparison, flows: Sequence[Flow]) -> Iterator[Item]:
    samples = " and ".join(f"{len(f.starts)} test windows of {f.info.name}" for f in flows)
    seed = ", by each model's first seed" if c.has_seeds else ""
    yield (
        f"The true statistics are those of the whole recordings. Those of the models use the "
        f"forecasts of {samples}{seed}, and are shown only where the true test frames give nearly "
        "the recording's statistic. Each forecast starts from true frames, so agreement shows that "
        "a model keeps the flow's structure, not that it could create it."
    )
    if min(min(flow.info.grid) for flow in flows) < 2:
        yield "The data is a line or a point, so it has no profiles, vorticity or spectra in space."
    else:
        has_curl = flows[0].has_velocity
        yield maps.vorticity_figure(flows) if has_curl else "Vorticity needs both u and v."
        yield profiles.mean_figure(c, flows)
        yield profiles.stress_figure(c, flows)
        yield spectra.energy_figure(c, flows)
    yield from spectra.frequency_items(c, flows)
