"""Reading the losses and scores that a run logged during training."""

import json
import os

from simreal_jax.errors import UserError, location
from simreal_jax.runs.manifest import METRICS


def curve(run: str | os.PathLike[str], name: str) -> dict[int, float]:
    """One value of `metrics.jsonl`, such as "val/exp/rmse", by step. Empty if there is no file."""
    path = location(run) / METRICS
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []  # whole lines only
    try:
        return {row["step"]: row[name] for row in map(json.loads, lines) if name in row}
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}). Restore it from a copy.") from None
