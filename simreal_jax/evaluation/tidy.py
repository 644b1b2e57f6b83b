"""Results as a table with one number in each row, in CSV or JSON."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from simreal_jax.data.output import write_file
from simreal_jax.evaluation.comparisons import Scored, retentions, update_ratios
from simreal_jax.evaluation.csv_file import csv_text

FORMAT = 1
SUFFIXES = (".csv", ".json")
_DATA = ("store", "transfer", "split", "test_mode", "blocks")
_COLUMNS = ["run", "protocol", "seed", *_DATA, "model", "step", "domain", "windows"]
_COLUMNS += ["field", "metric", "lead", "versus", "value"]

Row = dict[str, Any]


def write_tidy(path: Path, scored: Sequence[Scored]) -> None:
    """Writes every score and comparison, as CSV or JSON according to the path's suffix."""
    rows = [row for one in scored for row in _rows(one)] + list(_comparisons(scored))
    for row in rows:
        if row["value"] is not None and not math.isfinite(row["value"]):
            row["value"] = None  # JSON has no NaN
    table = [{column: row.get(column) for column in _COLUMNS} for row in rows]
    if path.suffix.lower() == ".csv":
        text = csv_text(_COLUMNS, (row.values() for row in table))
    else:
        text = json.dumps({"format": FORMAT, "rows": table}) + "\n"
    write_file(path, text)


def is_tidy(path: Path) -> bool:
    """Whether `write_tidy` wrote this file."""
    starts = ",".join(_COLUMNS), f'{{"format": {FORMAT}, "rows": [{{"run": '
    with path.open() as file:
        return file.read(200).startswith(starts)


def _about(one: Scored) -> Row:
    config, data = one.results["config"], one.results["data"]
    run = {"run": one.run, "protocol": config["protocol"], "seed": config["seed"]}
    return run | {column: data[column] for column in _DATA}


def _rows(one: Scored) -> Iterator[Row]:
    entrants = [(stage["name"], stage["step"], stage) for stage in one.results["stages"]]
    entrants += [(name, None, scores) for name, scores in one.results["baselines"].items()]
    for model, step, scores in entrants:
        for domain in (d for d in ("sim", "exp", "balanced") if d in scores):
            windows = one.results["data"]["windows"].get(domain)
            where = {"model": model, "step": step, "domain": domain, "windows": windows}
            by_field = [("shared", scores[domain]), *scores[domain].get("fields", {}).items()]
            inferred = scores[domain].get("inferred", {})
            by_field += [(f"inferred {field}", metrics) for field, metrics in inferred.items()]
            for field, metrics in by_field:
                yield from (_about(one) | where | {"field": field} | n for n in _numbers(metrics))


def _numbers(metrics: Mapping[str, Any]) -> Iterator[Row]:
    yield from ({"metric": m, "value": v} for m, v in metrics.items() if isinstance(v, float))
    for key in (key for key in metrics if key.endswith("by_lead")):
        metric = "rmse_by_lead" if key == "by_lead" else key
        for lead, value in enumerate(metrics[key], start=1):
            yield {"metric": metric, "lead": lead, "value": value}
    for level, value in metrics.get("coverage_by_level", {}).items():
        yield {"metric": f"coverage_at_{level}", "value": value}


def _comparisons(scored: Sequence[Scored]) -> Iterator[Row]:
    def row(one: Scored, versus: Scored, **cells: Any) -> Row:
        last = one.results["stages"][-1]
        model = {"model": last["name"], "step": last["step"], "versus": versus.run}
        return _about(one) | model | cells

    for r in retentions(scored):
        yield row(r.joint, r.tuned, domain="sim", field="p", metric="retention", value=r.percent)
    for tuned, alone, ratio in update_ratios(scored):
        cells = row(tuned, alone, domain="exp", field="shared", metric="update_ratio", value=ratio)
        yield cells | {"split": "val", "test_mode": "all", "blocks": 1}  # as training logged it
