"""Protecting a work directory: only one process writes to it, and only for the run it holds."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from simreal_jax.config.specs import RunSpec
from simreal_jax.config.workdirs import default_workdir
from simreal_jax.data.dataset import Contents, changes
from simreal_jax.data.locks import lock
from simreal_jax.data.output import check_outside, kind_of, sweep
from simreal_jax.errors import UserError, is_remote, listing
from simreal_jax.runs import checkpoints, upgrade
from simreal_jax.runs.manifest import MANIFEST, METRICS, RESULTS, Manifest

PARAMETERS = "parameters.txt"
TENSORBOARD = "tensorboard"

_log = logging.getLogger(__name__)


@contextmanager
def locked(workdir: Path) -> Iterator[None]:
    """Creates the folder and locks it, unless it holds files that a run would replace."""
    _check_destination(workdir)
    workdir.mkdir(parents=True, exist_ok=True)
    if is_remote(workdir):  # a bucket has no locks
        yield
        return
    with ExitStack() as stack:
        try:
            if not stack.enter_context(lock(workdir / ".lock", wait=False)):
                _log.warning("%s cannot be locked. Do not start a second run in it.", workdir)
        except BlockingIOError:
            raise UserError(
                f"Another process is training in {workdir}. Wait for it, or give another `workdir`."
            ) from None
        sweep(workdir)
        yield


def _check_destination(workdir: Path) -> None:
    """A run writes its manifest first, so the other files are ours only beside a manifest."""
    names = RESULTS, checkpoints.FOLDER, METRICS, PARAMETERS, TENSORBOARD
    taken = [name for name in names if (workdir / name).exists()]
    if (workdir / MANIFEST).exists():
        try:
            Manifest.read(workdir)
        except UserError as error:
            raise UserError(f"{error} Or give another `workdir`.") from None
    elif taken or kind_of(workdir):
        held = f"another program's results ({listing(taken)})" if taken else f"a {kind_of(workdir)}"
        raise UserError(f"{workdir} holds {held}. Give another `workdir`.")
    else:
        check_outside(workdir, "workdir")


def usual_workdir(spec: RunSpec) -> Path:
    """The work directory of a run that is given none. One that exists is preferred."""
    today, earlier = default_workdir(spec), default_workdir(upgrade.settings(spec))
    return earlier if earlier.exists() and not today.exists() else today


def as_begun(spec: RunSpec, workdir: Path) -> RunSpec:
    """The spec with the defaults that the run in this folder began with, if there is one."""
    with suppress(UserError, FileNotFoundError):  # whoever uses the run will report damage
        return upgrade.settings(spec, Manifest.read(workdir).config)
    return spec


def existing_run(workdir: Path, spec: RunSpec, contents: Contents) -> Manifest | None:
    """The manifest of the run saved here, if any. It must have these settings and this data."""
    if not (workdir / RESULTS).exists() and not checkpoints.checkpoint_folders(workdir):
        return None
    saved = Manifest.read(workdir)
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
