"""Reading `results.json`, which holds a finished run's scores."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simreal_jax.config.specs import RunSpec
from simreal_jax.data.json_files import damaged, parsed, read_json
from simreal_jax.errors import UserError
from simreal_jax.runs import upgrade
from simreal_jax.runs.manifest import RESULTS, RESULTS_FORMAT


@dataclass(frozen=True)
class _Data:
    description: str
    split: str
    frames: int
    splits: Mapping[str, str]
    shared_fields: tuple[str, ...]
    windows: Mapping[str, int]
    blocks: int = 1


@dataclass(frozen=True)
class _LongRun:
    energy: tuple[float, ...]
    spectra: tuple[tuple[float, ...], tuple[float, ...]]
    column: int
    stresses: Mapping[str, tuple[tuple[float, ...], tuple[float, ...]]]


@dataclass(frozen=True)
class _Errors:
    rmse: float = 0
    rel_l2: float = 0
    frmse: float = 0
    frmse_full: float = 0
    mvpe: float = 0
    by_lead: tuple[float | None, ...] = ()
    coverage: float = 0
    interval_score: float = 0
    interval_score_constant: float = 0
    interval_score_constant_per_lead: float = 0
    interval_width: float = 0
    coverage_by_lead: tuple[float | None, ...] = ()
    coverage_by_level: Mapping[str, float] = dataclasses.field(default_factory=dict)
    no_intervals: str = ""
    crps: float = 0
    spread_ratio: float = 0
    spread_ratio_by_lead: tuple[float, ...] = ()
    energy_ratio: float = 0
    spectrum_factor: float = 0
    stress_error: float = 0
    long_run: _LongRun | None = None


@dataclass(frozen=True)
class _Scores(_Errors):
    fields: Mapping[str, _Errors] = dataclasses.field(default_factory=dict)
    inferred: Mapping[str, _Errors] = dataclasses.field(default_factory=dict)


@dataclass(frozen=True)
class _Stage:
    name: str
    step: int
    sim: _Scores = _Scores()
    exp: _Scores = _Scores()
    balanced: _Scores = _Scores()


@dataclass(frozen=True)
class _Results:
    protocol: str
    config: RunSpec
    data: _Data
    stages: tuple[_Stage, ...]
    baselines: Mapping[str, Mapping[str, _Scores]]


def read_results(run: Path) -> dict[str, Any]:
    """The content of the file, after checking its structure."""
    try:
        content = read_json(path := run / RESULTS, newest=RESULTS_FORMAT)
        results = parsed(_Results, content, path)
        rows = [*content["stages"], *content["baselines"].values()]
        groups = {*results.data.windows, *(g for row in rows for g in row if g == "balanced")}
        is_whole = results.data.split in ("test", "val") and all(r.keys() >= groups for r in rows)
        if not (is_whole and results.stages and results.baselines):
            raise damaged(path, "some scores are missing")
    except UserError as error:
        raise UserError(f"{error} Or delete it, and repeat the training command.") from None
    return upgrade.results(content)
