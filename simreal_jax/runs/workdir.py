"""Who may write to a work directory: one process, and only for the run that it holds."""

import dataclasses
import fcntl
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from simreal_jax.config.specs import RunSpec
from simreal_jax.data.dataset import Contents, changes
from simreal_jax.errors import UserError, is_remote, listing
from simreal_jax.runs import checkpoints
from simreal_jax.runs.manifest import MANIFEST, METRICS, RESULTS, Manifest, read_json, write_json


@contextmanager
def locked(workdir: Path) -> Iterator[None]:
    """Makes the folder and holds it. The system releases the lock however the process ends."""
    workdir.mkdir(parents=True, exist_ok=True)
    if is_remote(workdir):  # a bucket has no locks
        yield
        return
    with (workdir / ".lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(
                f"Another process is training in {workdir}. Wait for it, or give another --workdir."
            ) from None
        yield


def existing_run(workdir: Path, spec: RunSpec, contents: Contents) -> Manifest | None:
    """The manifest of what has been saved here so far, which must be this run on this data."""
    if not (workdir / MANIFEST).exists():
        if any((workdir / name).exists() for name in (checkpoints.FOLDER, RESULTS)):
            raise UserError(f"{workdir} holds another program's results. Give another --workdir.")
        return None
    if not (workdir / RESULTS).exists() and not checkpoints.checkpoint_folders(workdir):
        return None
    saved = Manifest.from_json(read_json(workdir / MANIFEST), workdir)
    if differences := spec.changes_since(saved.config):
        raise UserError(
            f"{workdir} holds a run with other settings: {'; '.join(differences)}. Repeat them to "
            "resume it, or give another --workdir."
        )
    if spec.data.store and (changed := changes(saved.contents, contents)):
        raise UserError(
            f"The store has changed since {workdir} began: {listing(changed)}. Give another "
            "--workdir to start a new run."
        )
    return saved


def adopt_first_stage(
    source: Path, workdir: Path, spec: RunSpec, contents: Contents
) -> checkpoints.Checkpoint:
    """Copies in the last checkpoint and the log of a run that equals the first stage of `spec`."""
    alone = dataclasses.replace(spec, protocol="sim_only")
    if not (saved := existing_run(source, alone, contents)):
        raise UserError(f"{source} holds no run to take the first stage from.")
    manifest = dataclasses.replace(saved, config=spec)
    write_json(workdir / MANIFEST, manifest.to_json())
    shutil.copyfile(source / METRICS, workdir / METRICS)
    return checkpoints.copy(checkpoints.list_checkpoints(source)[-1], workdir, manifest)
