"""The state of a run, and the file in which a study records why a run failed."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from simreal_jax.data.json_files import read_json, write_json
from simreal_jax.data.output import check_replaceable
from simreal_jax.errors import UserError
from simreal_jax.runs.checkpoints import list_checkpoints
from simreal_jax.runs.manifest import MANIFEST, RESULTS
from simreal_jax.runs.workdir import locked

FORMAT = 1
FAILURE = "failure.json"


@dataclass(frozen=True)
class _Failure:
    error: str


def note_failure(run: Path, message: str) -> None:
    """Records the error for the report, unless another process is training this run."""
    with contextlib.suppress(UserError), locked(run):
        write_json(run / FAILURE, {"format": FORMAT, "error": message})


def forget_failure(run: Path) -> None:
    """Removes the record of an earlier failure, before the run is tried again."""
    check_replaceable(run / FAILURE, lambda path: read_json(path, _Failure, FORMAT), "out")
    (run / FAILURE).unlink(missing_ok=True)


def state_of(run: Path) -> tuple[str, str]:
    """The state (finished, failed, unfinished, begun or not started), and any detail."""
    if (run / RESULTS).exists():
        return "finished", ""
    with contextlib.suppress(FileNotFoundError):
        return "failed", read_json(run / FAILURE, _Failure, FORMAT).error
    try:
        saved = list_checkpoints(run)
    except (UserError, FileNotFoundError) as error:  # a running job deletes its old checkpoints
        return "unfinished", str(error)
    if not saved:
        return ("begun", "no checkpoint yet") if (run / MANIFEST).exists() else ("not started", "")
    return "unfinished", f"step {saved[-1].step} of {max(saved[-1].manifest.stage_ends.values())}"
