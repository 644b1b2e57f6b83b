"""A run's results as plain text."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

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
_BASELINES = {
    "mean": "mean field",
    "chain": "classical chain",
}  # the others are printed under their keys
_MOST_LEADS = 5
_SPLITS = {"test": "Test", "val": "Validation"}


def format_results(results: Mapping[str, Any]) -> str:
    """Tables of the scores of every stage and baseline, and a note on what the columns are."""
    data, baselines = results["data"], results["baselines"]
    rows = {f"{stage['name']}, step {stage['step']}": stage for stage in results["stages"]}
    rows |= {_BASELINES.get(name, name): scores for name, scores in baselines.items()}
    blocks, first = data.get("blocks", 1), next(iter(baselines.values()))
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
    windows = " and ".join(f"{count} {domain}" for domain, count in data["windows"].items())
    title = (
        f"{_SPLITS[data['split']]} scores of {results['protocol']} on "
        f"{', '.join(data['shared_fields'])}, in the data's units, over {windows} "
        + ("windows" if blocks == 1 else f"rollouts of {blocks} × {data['frames']} frames")
    )
    note = f"\nZero-shot transfer to {data['store']}" if data.get("transfer") else ""
    note += f"\nData: {data['description']}" if data["description"] else ""
    if data.get("task") == "reconstruct":
        note += (
            "\nThe simulation is scored against its true fields after a model of the sensor, and "
            "the experiment on measured vectors that were hidden."
        )
    if "shipped" in data["splits"].values():
        note += f"; splits: {', '.join(map(' '.join, data['splits'].items()))}"
        note += f"; test mode: {data['test_mode']}"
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
    shown += [results["stages"][-1][g].get("no_intervals") for g in data["windows"]]
    headings = {heading for _, heading, _ in headline + others + intervals}
    legend = "\n".join(text for heading, text in _MEANINGS.items() if heading in headings)
    return "\n\n".join(filter(None, [title + note, *shown, legend, _defeats(results)]))


def _defeats(results: Mapping[str, Any]) -> str:
    """A sentence for each domain on which the last model's RMSE is above the best baseline's."""
    last, lines = results["stages"][-1], []
    for domain in results["data"]["windows"]:
        errors = {name: s[domain].get("rmse", math.nan) for name, s in results["baselines"].items()}
        ours = last[domain].get("rmse", math.nan)
        better = [name for name, e in errors.items() if math.isfinite(e) and not ours <= e]
        best = min(better, key=errors.__getitem__, default="")
        if best and f"{ours:.3g}" != f"{errors[best]:.3g}":  # an ensemble can tie with its member
            lines.append(
                f"On the {_GROUPS[domain].lower()}, the model at step {last['step']} loses to the "
                f"{_BASELINES.get(best, best)} baseline: its RMSE is {ours:#.3g} against "
                f"{errors[best]:#.3g}."
            )
    return "\n".join(lines)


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
        numbers = ("-" if value is None else f"{value:#.3g}" for value in values)
        indent = "  " if group != above else ""
        cells.append([indent + c for c in (group if indent else "", heading, *numbers)])
        above = group
    return aligned(list(zip(*cells, strict=True)))


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """The rows as lines of text, with their cells aligned in columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
