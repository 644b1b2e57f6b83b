"""Protecting a work directory: only one process writes to it, and only for the run it holds."""

import dataclasses
import fcntl
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from simreal_jax.config.specs import RunSpec
from simreal_jax.config.stages import shared_stages
from simreal_jax.data.dataset import Contents, changes
from simreal_jax.errors import UserError, is_remote, listing
from simreal_jax.runs import checkpoints
from simreal_jax.runs.manifest import MANIFEST, METRICS, RESULTS, Manifest, read_json, write_json


@contextmanager
def locked(workdir: Path) -> Iterator[None]:
    """Creates the folder and locks it. The system releases the lock however the process ends."""
    workdir.mkdir(parents=True, exist_ok=True)
    if is_remote(workdir):  # a bucket has no locks
        yield
        return
    with (workdir / ".lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(
                f"Another process is training in {workdir}. Wait for it, or give another `workdir`."
            ) from None
        yield


def existing_run(workdir: Path, spec: RunSpec, contents: Contents) -> Manifest | None:
    """The manifest of the run saved here, if any. It must have these settings and this data."""
    if not (workdir / MANIFEST).exists():
        if any((workdir / name).exists() for name in (checkpoints.FOLDER, RESULTS)):
            raise UserError(f"{workdir} holds another program's results. Give another `workdir`.")
        return None
    if not (workdir / RESULTS).exists() and not checkpoints.checkpoint_folders(workdir):
        return None
    saved = Manifest.from_json(read_json(workdir / MANIFEST), workdir)
    if differences := spec.changes_since(saved.config):
        raise UserError(
            f"{workdir} holds a run with other settings: {'; '.join(differences)}. Repeat them to "
            "resume it, or give another `workdir`."
        )
    if spec.data.store and (changed := changes(saved.contents, contents)):
        raise UserError(
            f"The store has changed since {workdir} began: {listing(changed)}. Give another "
            "`workdir` to start a new run."
        )
    return saved


def adopt_stages(
    source: Path, workdir: Path, spec: RunSpec, contents: Contents
) -> checkpoints.Checkpoint:
    """Copies the log and stage ends of a finished run that equals the first stages of `spec`."""
    saved = Manifest.from_json(read_json(source / MANIFEST), source)
    ends = [c for c in checkpoints.list_checkpoints(source) if c.step in saved.stage_ends.values()]
    if len(ends) < len(saved.stage_ends):
        raise UserError(f"{source} lacks the last checkpoint of a stage. Finish or restore it.")
    if not shared_stages(saved.config, spec) or (spec.data.store and saved.contents != contents):
        raise UserError(f"{source} had other settings or data, so {workdir} cannot continue it.")
    config = dataclasses.replace(spec, model=saved.config.model)
    manifest = dataclasses.replace(saved, config=config)
    write_json(workdir / MANIFEST, manifest.to_json())
    shutil.copyfile(source / METRICS, workdir / METRICS)
    return [checkpoints.copy(end, workdir, manifest) for end in ends][-1]
