"""Running a study's jobs. Each has its own work directory, so they can run in parallel."""

import dataclasses
import logging
import shlex
from collections.abc import Sequence
from pathlib import Path

from simreal_jax.data.store import open_store
from simreal_jax.errors import UserError, listing
from simreal_jax.runs.checkpoints import list_checkpoints
from simreal_jax.runs.manifest import Manifest
from simreal_jax.runs.workdir import as_begun
from simreal_jax.study.cost import awaits_store
from simreal_jax.study.plan import RUNS, Job
from simreal_jax.study.state import forget_failure, note_failure, state_of
from simreal_jax.training.run import complete

_log = logging.getLogger(__name__)


def run_jobs(jobs: Sequence[Job], out: Path, index: int | None, force: bool) -> dict[str, str]:
    """Completes every job, or only job `index`. Returns the failed jobs' errors by name."""
    jobs = _as_begun(jobs, out)
    for job in jobs:
        _check_settings(job, out)
    problems = [_store_problem(job) for job in jobs]
    if all(problems) and not (out / RUNS).exists():
        raise UserError(problems[0])
    for problem in filter(None, dict.fromkeys(problems)):
        _log.warning("Some runs cannot start. %s", problem)

    failures = {}
    for number in range(len(jobs)) if index is None else [index]:
        job, problem = jobs[number], problems[number]
        _log.info("\n%s (%d of %d)", job.name, number + 1, len(jobs))
        workdir = out / RUNS / job.name
        forget_failure(workdir)
        if problem and state_of(workdir)[0] == "finished":
            continue  # a finished run no longer needs its store
        if message := problem or _attempt(job, workdir, force):
            _log.error("%s failed: %s", job.name, message)
            failures[job.name] = message
            note_failure(workdir, message)
    return failures


def _as_begun(jobs: Sequence[Job], out: Path) -> Sequence[Job]:
    """All jobs with the defaults that the study began with, so that they stay comparable."""
    for begun in jobs:
        if as_begun(begun.spec, workdir := out / RUNS / begun.name) != begun.spec:
            return [dataclasses.replace(job, spec=as_begun(job.spec, workdir)) for job in jobs]
    return jobs


def _attempt(job: Job, workdir: Path, force: bool) -> str:
    """Runs the job. Returns its error message, or "" if it succeeded."""
    first = workdir.with_name(job.first_stage) if job.first_stage else None
    try:
        can_copy = first and state_of(first)[0] == "finished" and list_checkpoints(first)
        complete(job.spec, workdir, first if can_copy else None, force)
    except (UserError, OSError) as error:
        return str(error).replace("`workdir`", "`out`")
    except Exception as error:  # such as running out of memory; the next job may still succeed
        _log.exception("Unexpected error in %s.", job.name)
        return f"{type(error).__name__}: {str(error)[:300]}"
    return ""


def _store_problem(job: Job) -> str:
    scenario, store = job.spec.scenario, job.spec.data.store
    if awaits_store(job.spec):
        return (
            f"The {scenario} scenario needs its store. Make it with `simreal prepare {scenario} "
            f"--store {shlex.quote(store)}`, or give its parent folder as `stores='DIR'`."
        )
    try:
        if store:
            open_store(store)
    except UserError as error:
        return str(error)
    return ""


def _check_settings(job: Job, out: Path) -> None:
    """Refuses to continue a study whose settings have changed since it began."""
    workdir = out / RUNS / job.name
    if state_of(workdir)[0] not in ("finished", "unfinished"):
        return
    try:
        saved = Manifest.read(workdir).config
    except (UserError, FileNotFoundError):
        return  # the job will fail and say why, and the others can go on
    if changed := job.spec.changes_since(saved):
        raise UserError(
            f"{out} holds a study with other settings: {listing(changed)}. Use the earlier "
            "settings to continue it, or give another `out`."
        )
