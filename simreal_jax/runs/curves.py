"""Reading the losses and scores that a run logged during training."""

import json
import os
from pathlib import Path
from typing import Any

from simreal_jax.data.json_files import damaged, parsed
from simreal_jax.errors import location
from simreal_jax.runs.manifest import METRICS


def curve(run: str | os.PathLike[str], name: str) -> dict[int, float]:
    """One value of `metrics.jsonl`, such as "val/exp/rmse", by step. Empty if there is no file."""
    rows = logged_rows(path := location(run) / METRICS)
    return {row["step"]: parsed(float, row[name], path) for _, row in rows if name in row}


def logged_rows(path: Path) -> list[tuple[bytes, dict[str, Any]]]:
    """Each whole line of a log, without its ending, and the line's content."""
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    try:
        rows = [json.loads(line) for line in lines]
    except ValueError as error:
        raise damaged(path, error) from None
    if not all(isinstance(row, dict) and isinstance(row.get("step"), int) for row in rows):
        raise damaged(path, "a line has no step")
    return list(zip(lines, rows, strict=True))
