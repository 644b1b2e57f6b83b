"""A run's results as plain text."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from simreal_jax.config.specs import RunSpec
from simreal_jax.config.stages import stages_of
from simreal_jax.evaluation.verdicts import outcome, strongest

if TYPE_CHECKING:
    from simreal_jax.tasks import Task

_GROUPS = {"sim": "Simulation", "exp": "Experiment", "balanced": "Balanced"}
_METRICS = {"rmse": "RMSE", "rel_l2": "rel L2", "frmse": "fRMSE"}
_OTHERS = {"frmse_full": "full fRMSE", "mvpe": "probe error"}
_INTERVALS = {
    "coverage": "coverage",
    "interval_score": "score",
    "interval_score_constant": "constant",
    "interval_score_constant_per_lead": "per lead",
}
_MEANINGS = {
    "RMSE": "RMSE, rel L2 (relative L2) and fRMSE (RMSE in Fourier space) are the paper's scores.",
    "full fRMSE": "The full fRMSE covers all wavenumbers, and fRMSE only low, non-negative ones.",
    "probe error": "The probe error is the mean absolute error of the time mean at wake probes.",
    "coverage": "The coverage is the share of values inside the 90% intervals. A lower interval "
    "score is better.",
    "constant": "Beside it is the score of one constant width for each field.",
    "per lead": "The last score is that of one width for each field and lead.",
}
_VERBS = {"win": "beats", "tie": "ties with", "loss": "loses to"}
_MOST_LEADS = 5
_SPLITS = {"test": "Test", "val": "Validation"}


def format_summary(results: Mapping[str, Any]) -> str:
    """One table with the RMSE of every stage and baseline, and the verdict."""
    rows, task = _rows(results), _task(results)
    groups = [group for group in _GROUPS if group in results["stages"][-1]]
    cells = [[label, *(_number(row[g].get("rmse")) for g in groups)] for label, row in rows.items()]
    table = aligned([["", *(_GROUPS[g] for g in groups)], *cells])
    return "\n\n".join([_title(results, "RMSE"), table, _verdict(results, task)])


def format_results(results: Mapping[str, Any]) -> str:
    """Tables of all scores of every stage and baseline, and a note on what the columns are."""
    from simreal_jax.tasks.forecast.member_scores import COLUMNS, MEANINGS  # it loads JAX

    data, rows = results["data"], _rows(results)
    blocks, first = data["blocks"], next(iter(results["baselines"].values()))
    groups = [group for group in _GROUPS if group in first]
    headline, others = (
        [
            (_GROUPS[g], label, [row[g].get(metric) for row in rows.values()])
            for g in groups
            for metric, label in metrics.items()
            if metric in _METRICS or metric in first[g]
        ]
        for metrics in (_METRICS, _OTHERS)
    )
    by_field = [
        (_GROUPS[g], f + suffix, [r[g].get(key, {}).get(f, {}).get("rmse") for r in rows.values()])
        for g in groups
        for key, suffix in (("fields", ""), ("inferred", " inferred"))
        for f in dict.fromkeys(f for r in reversed(rows.values()) for f in r[g].get(key, ()))
    ]
    by_lead = [
        (_GROUPS[g], str(lead), [row[g]["by_lead"][lead - 1] for row in rows.values()])
        for g in data["windows"]
        for lead in _leads(data["frames"], blocks)
    ]
    tables = {"": headline, "RMSE by field": by_field, "Other errors": others}
    tables["RMSE by lead"] = by_lead
    shown = [_table(corner, list(rows), columns) for corner, columns in tables.items() if columns]
    intervals = [
        (_GROUPS[g], label, [stage[g].get(metric) for stage in results["stages"]])
        for g in data["windows"]
        for metric, label in _INTERVALS.items()
        if any(metric in stage[g] for stage in results["stages"])
    ]
    if intervals:
        shown.append(_table("90% intervals", list(rows)[: len(results["stages"])], intervals))
    members = [
        (_GROUPS[g], label, [stage[g].get(metric) for stage in results["stages"]])
        for g in data["windows"]
        for metric, label in COLUMNS.items()
        if any(metric in stage[g] for stage in results["stages"])
    ]
    if members:
        shown.append(_table("Members", list(rows)[: len(results["stages"])], members))
    shown += [results["stages"][-1][g].get("no_intervals") for g in data["windows"]]
    headings = {heading for _, heading, _ in headline + others + intervals}
    texts = [text for heading, text in _MEANINGS.items() if heading in headings]
    legend = "\n".join([*texts, *(MEANINGS if members else ())])
    verdict = _verdict(results, _task(results))
    return "\n\n".join(filter(None, [_title(results, "scores"), *shown, legend, verdict]))


def _task(results: Mapping[str, Any]) -> "Task":
    from simreal_jax.tasks import task_of  # it loads JAX

    return task_of(RunSpec.from_dict(results["config"]))


def _rows(results: Mapping[str, Any]) -> dict[str, Any]:
    task = _task(results)
    rows = {f"{stage['name']}, step {stage['step']}": stage for stage in results["stages"]}
    return rows | {task.about(name).label: scores for name, scores in results["baselines"].items()}


def _title(results: Mapping[str, Any], what: str) -> str:
    data = results["data"]
    counts = " and ".join(f"{count} {domain}" for domain, count in data["windows"].items())
    rollouts = f"rollouts of {data['blocks']} × {data['frames']} frames"
    lines = [
        f"{_SPLITS[data['split']]} {what} of {results['protocol']} on "
        f"{', '.join(data['shared_fields'])}, in the data's units, over {counts} "
        + ("windows" if data["blocks"] == 1 else rollouts)
    ]
    if data["transfer"]:
        lines.append(f"Zero-shot transfer to {data['store']}")
    if data["description"]:
        lines.append(f"Data: {data['description']}")
    if "shipped" in data["splits"].values():
        splits = ", ".join(map(" ".join, data["splits"].items()))
        lines.append(f"Splits: {splits}; test mode: {data['test_mode']}")
    targets = _task(results).targets
    return "\n".join(lines + [targets[domain] for domain in data["windows"] if domain in targets])


def _verdict(results: Mapping[str, Any], task: "Task") -> str:
    """One sentence on the last model against each domain's best baseline, and any advice."""
    last, clauses, lost = results["stages"][-1], dict[str, list[str]](), []
    for domain in results["data"]["windows"]:
        errors = {name: s[domain].get("rmse", math.nan) for name, s in results["baselines"].items()}
        if best := strongest(errors):
            found = outcome(last[domain].get("rmse", math.nan), errors[best])
            rival = f"the best baseline ({task.about(best).label})"
            clauses.setdefault(f"{_VERBS[found]} {rival}", []).append(_GROUPS[domain].lower())
            lost += [domain] if found == "loss" else []
    if not clauses:
        return "No baseline has a score to compare with."
    trained = [stage.weights for stage in stages_of(task.spec) if stage.weights][-1]
    advice = task.advice if any(domain in trained for domain in lost) else ""
    said = (f"{what} on the {' and the '.join(where)}" for what, where in clauses.items())
    return f"The model at step {last['step']} {', and '.join(said)}. {advice}".strip()


def _leads(frames: int, blocks: int) -> list[int]:
    """The lead times to show for a rollout: its first frame, and the ends of a few blocks."""
    ends = {frames * math.ceil(blocks * i / _MOST_LEADS) for i in range(1, _MOST_LEADS + 1)}
    return sorted({1, *ends}) if blocks > 1 else []


def _table(
    corner: str, labels: Sequence[str], columns: Sequence[tuple[str, str, list[float | None]]]
) -> str:
    """Columns are (group, heading, values); a group's name stands above its first column."""
    cells, above = [[corner, "", *labels]], ""
    for group, heading, values in columns:
        numbers = map(_number, values)
        indent = "  " if group != above else ""
        cells.append([indent + c for c in (group if indent else "", heading, *numbers)])
        above = group
    return aligned(list(zip(*cells, strict=True)))


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:#.3g}"


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """The rows as lines of text, with their cells aligned in columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
