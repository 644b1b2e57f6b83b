"""How far a run has come, and the note that a study leaves in one that failed."""

from pathlib import Path

from simreal_jax.errors import UserError, check_format
from simreal_jax.runs.checkpoints import list_checkpoints
from simreal_jax.runs.manifest import MANIFEST, RESULTS, read_json, write_json

FORMAT = 1
FAILURE = "failure.json"


def note_failure(run: Path, message: str) -> None:
    """Keeps the reason for the report, which another process may write."""
    write_json(run / FAILURE, {"format": FORMAT, "error": message})


def state_of(run: Path) -> tuple[str, str]:
    """One of finished, failed, unfinished, begun and not started; and any detail."""
    if (run / RESULTS).exists():
        return "finished", ""
    try:
        note = read_json(run / FAILURE)
        check_format(note, FORMAT, run / FAILURE)
        return "failed", note["error"]
    except FileNotFoundError:
        pass
    try:
        if not (saved := list_checkpoints(run)):
            return (
                ("begun", "no checkpoint yet") if (run / MANIFEST).exists() else ("not started", "")
            )
    except (UserError, FileNotFoundError) as error:  # a running job deletes its old checkpoints
        return "unfinished", str(error)
    return "unfinished", f"step {saved[-1].step} of {max(saved[-1].manifest.stage_ends.values())}"
