"""The part of the page on one comparison: its chapters, and what is in each."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from simreal_jax.data.corrections import described
from simreal_jax.data.dataset import Dataset
from simreal_jax.errors import UserError, listing
from simreal_jax.report import maps, score_figures, statistics
from simreal_jax.report.comparison import DOMAIN_NAMES, Comparison
from simreal_jax.report.coverage import coverage_items
from simreal_jax.report.flows import Flow, find_dataset, sample_flows
from simreal_jax.report.frames import frame_figures
from simreal_jax.report.html import Item
from simreal_jax.report.members import member_items
from simreal_jax.report.published import benchmark_scenario, published_tables
from simreal_jax.report.score_tables import gap_table, range_table, score_tables, simulation_trained
from simreal_jax.report.settings import settings_of
from simreal_jax.report.sweeps import front_figures
from simreal_jax.waiting import progress


def describe(c: Comparison) -> dict[str, str]:
    """The comparison's data, task and settings, as text by heading."""
    run, data = c.sample, c.sample.results["data"]
    facts = {"Data": data["description"] or data["store"]}
    for domain in c.domains:
        fields, names = run.manifest.fields[domain], run.manifest.contents[domain]
        split = "which share no frame with training"
        if run.manifest.accepted:
            split = "from data that was accepted as it is"
        if data["splits"].get(domain) == "shipped":
            split = "from the benchmark's split, which may share frames with training"
        facts[DOMAIN_NAMES[domain]] = (
            f"{listing(fields)} of {listing(names, 3)}; {data['windows'][domain]} test windows, "
            + split
        )
    settings = dict.fromkeys(", ".join(settings_of(m.runs[0].spec).words) for m in c.models)
    facts["Task"] = c.task.summary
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
    """The items by chapter. The first two are in every report, and the task names the others."""
    sources, count = _Sources(c, stores), 1 + len(c.task.chapters)
    with progress(doing=f"Drawing {c.title}", total=count, unit="part") as bar:
        found = {"Scores": list(_scores(c)), "Trade-off and training": list(_trade_off(c))}
        for title in c.task.chapters:
            bar.update()
            found[title] = []
            try:
                found[title] += _CHAPTERS[title](c, sources)  # it keeps what came before an error
            except UserError as error:
                found[title].append(f"The pictures of the flow are missing. {error}")
    return found


@dataclass(frozen=True)
class _Sources:
    """What needs the runs' data and weights, either of which may be gone."""

    c: Comparison
    stores: Sequence[str]

    @functools.cached_property
    def dataset(self) -> Dataset:
        return find_dataset([run for model in self.c.models for run in model.runs], self.stores)

    @functools.cached_property
    def flows(self) -> list[Flow]:
        return sample_flows(self.c, self.dataset)


def _test_frames(c: Comparison, sources: _Sources) -> Iterator[Item]:
    yield from coverage_items(c)
    yield from frame_figures(c, sources.dataset)


def _forecasts(c: Comparison, sources: _Sources) -> Iterator[Item]:
    yield _lead_time(c)
    yield from coverage_items(c)
    yield from member_items(c)
    yield from map(maps.field_figure, sources.flows)
    yield maps.animation(sources.flows)


def _scores(c: Comparison) -> Iterator[Item]:
    tables, published = list(score_tables(c)), list(published_tables(c))
    yield from sorted([*tables, *published], key=lambda table: table.folded)
    if all(table.name != "pressure" for table in tables):
        yield "No model here gives a simulated pressure p, so pressure retention is not scored."
    if (scenario := benchmark_scenario(c)) and not published:
        yield f"No published score of the paper is known for {scenario}."


def _trade_off(c: Comparison) -> Iterator[Item]:
    if c.deciding == "balanced" and c.ranked("balanced"):
        yield score_figures.weight_figure(c)
        if len(c.models) > 1:
            yield range_table(c)
        yield score_figures.trade_off_figure(c)
        yield from front_figures(c)
        if simulation_trained(c):
            yield gap_table(c)
    elif c.deciding != "balanced":
        yield "The data has one domain, so there are no balanced scores and no reality gap."
    yield score_figures.training_figure(c) or "These runs have no metrics.jsonl to draw."


def _lead_time(c: Comparison) -> Item:
    if not all(
        scores[domain]["by_lead"] for e in c.entries for scores in e.scores for domain in c.domains
    ):
        return (
            "Some results have no errors by lead time. To add them, delete their results.json and "
            "repeat the command that trained the run."
        )
    return score_figures.lead_figure(c)


def _statistics(c: Comparison, sources: _Sources) -> Iterator[Item]:
    flows = sources.flows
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
        for pictures in zip(*(statistics.pictures_in_space(c, f) for f in flows), strict=False):
            yield from pictures
    yield from statistics.items_in_time(c, flows)


_CHAPTERS = {"Test frames": _test_frames, "Forecasts": _forecasts, "Flow statistics": _statistics}
