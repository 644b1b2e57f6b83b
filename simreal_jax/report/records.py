"""Finding runs on disk, and reading their settings, scores and logs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simreal_jax.config.specs import RunSpec
from simreal_jax.data.store import by_number
from simreal_jax.errors import UserError, location
from simreal_jax.runs.curves import curve
from simreal_jax.runs.manifest import MANIFEST, Manifest
from simreal_jax.runs.results import read_results
from simreal_jax.study.plan import RUNS
from simreal_jax.study.state import FAILURE, state_of
from simreal_jax.tasks import Task, task_of


@dataclass(frozen=True, eq=False)
class Run:
    """A finished run."""

    name: str
    path: Path
    manifest: Manifest
    task: Task
    results: Mapping[str, Any]
    curves: Mapping[str, Mapping[int, float]]  # logged validation RMSEs, by name and step

    @property
    def spec(self) -> RunSpec:
        return self.manifest.config


def find_runs(arguments: Sequence[str]) -> dict[str, Path]:
    """The work directories, named as the user typed them. A study's folder gives all its runs."""
    names: dict[Path, str] = {}
    for argument in arguments:
        path = location(argument)
        inside = sorted(filter(_is_run, (path / RUNS).glob("*")), key=lambda p: by_number(p.name))
        if _is_run(path):
            names.setdefault(path, argument)
        elif inside:
            prefix = Path(argument, RUNS) if len(arguments) > 1 else Path()
            names |= {run: str(prefix / run.name) for run in inside}
        else:
            raise UserError(
                f"There is no run in {path}. Give a run's work directory, or a study's folder."
            )
    return {name: path for path, name in names.items()}


def _is_run(path: Path) -> bool:
    return (path / MANIFEST).exists() or (path / FAILURE).exists()


def read_runs(paths: Mapping[str, Path]) -> tuple[list[Run], dict[str, str]]:
    """The finished runs, and the reason why each of the others is left out, by its name."""
    runs, others = [], {}
    for name, path in paths.items():
        try:
            state, detail = state_of(path)
            if state == "finished":
                runs.append(_read(name, path))
            else:
                others[name] = f"{state}: {detail}" if detail else state
        except (UserError, OSError) as error:
            others[name] = f"unreadable: {error}"
    if not runs:
        name, reason = next(iter(others.items()))
        raise UserError(
            "No run has finished, so there are no scores. Repeat the command that started them. "
            f"{name}: {reason}"
        )
    return runs, others


def _read(name: str, path: Path) -> Run:
    results, manifest = read_results(path), Manifest.read(path)
    keys = ("val/sim/rmse", "val/exp/rmse", "val/sim/p/rmse")
    curves = {key: curve(path, key) for key in keys}
    return Run(name, path, manifest, task_of(manifest.config), results, curves)
