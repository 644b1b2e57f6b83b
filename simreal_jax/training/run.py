"""A whole run in its work directory. Read it from the top: `complete` lists the steps.

admission.py   checks the data and makes the first weights
loop.py        runs the protocol's stages; each update is a `Step` on an `Objective`
finishing.py   calibrates the intervals, and scores the model and the baselines
"""

import contextlib
import dataclasses
import logging
import os
from pathlib import Path
from typing import Any

import jax
from clu import parameter_overview
from ml_collections import ConfigDict

from simreal_jax.config.checking import check
from simreal_jax.config.specs import RunSpec
from simreal_jax.config.stages import stages_of
from simreal_jax.data.dataset import Dataset
from simreal_jax.data.json_files import write_json
from simreal_jax.data.output import write_file
from simreal_jax.errors import listing, location
from simreal_jax.models.adaptation import trainable
from simreal_jax.models.layers import Params
from simreal_jax.parallel import hosts
from simreal_jax.runs import checkpoints
from simreal_jax.runs.checkpoints import Checkpoint
from simreal_jax.runs.environment import environment
from simreal_jax.runs.manifest import MANIFEST, RESULTS, Manifest
from simreal_jax.runs.results import read_results
from simreal_jax.runs.weights import Weights
from simreal_jax.runs.workdir import PARAMETERS, as_begun, existing_run, locked, usual_workdir
from simreal_jax.sources.datasets import open_dataset
from simreal_jax.tasks import task_of
from simreal_jax.training.admission import admit
from simreal_jax.training.arithmetic import settled
from simreal_jax.training.checks import check_data, check_settings, check_size
from simreal_jax.training.finishing import finish
from simreal_jax.training.logs import open_log
from simreal_jax.training.loop import Loop
from simreal_jax.training.origin import with_its_model
from simreal_jax.training.recovery import newest_sound_checkpoint
from simreal_jax.training.sharing import adopt_stages
from simreal_jax.training.workload import Workload

_log = logging.getLogger(__name__)


def train(
    config: ConfigDict, workdir: str | os.PathLike[str] | None = None, force: bool = False
) -> dict[str, Any]:
    """Trains and scores the run that a config describes, and returns its `results.json`.

    If `workdir` holds a part of this run, training resumes. By default it is a folder under `runs/`
    that is named for the settings. With `force`, a new run accepts data that it would refuse.
    """
    spec = check(config)
    workdir = location(workdir or usual_workdir(spec))
    if not checkpoints.checkpoint_folders(workdir) and not (workdir / RESULTS).exists():
        check_settings([spec])  # a run that has begun can always go on
    return complete(as_begun(spec, workdir), workdir, force=force)


def complete(
    spec: RunSpec, workdir: Path, first_stage: Path | None = None, force: bool = False
) -> dict[str, Any]:
    """Does whatever remains of the run, and returns the content of its `results.json`.

    `first_stage` is a finished run with the same first stages, which are copied and not repeated.
    """
    dataset = open_dataset(spec.data, framing=task_of(spec).framing())
    check_data(spec, dataset)
    with locked(workdir) if hosts.is_first() else contextlib.nullcontext():
        hosts.meet("locked")
        saved = existing_run(workdir, spec, dataset.contents)
        if (workdir / RESULTS).exists():
            _log.info("%s has already finished.", workdir)
            return read_results(workdir)
        _describe(dataset)
        latest = newest_sound_checkpoint(workdir)
        if saved and latest:
            _resume(spec, saved, dataset, workdir, latest)
        elif first_stage:
            _log.info("Starting %s from the end of %s.", workdir, first_stage)
            latest = adopt_stages(first_stage, workdir, spec, dataset.contents)
            _continue(latest.manifest, dataset, workdir, latest)
        else:
            _log.info("Starting %s.", workdir)
            check_size(Workload.of(with_its_model(spec), dataset), jax.process_count())
            _train(*admit(spec, dataset, force), workdir)
        return finish(workdir, spec.data.store)


def _resume(
    spec: RunSpec, saved: Manifest, dataset: Dataset, workdir: Path, latest: Checkpoint
) -> None:
    if latest.step == max(saved.stage_ends.values()):
        return  # only the finishing is left
    _log.info("Resuming %s from step %d.", workdir, latest.step)
    manifest = dataclasses.replace(
        latest.manifest,  # which has a checksum, unlike run.json
        config=dataclasses.replace(spec, model=latest.manifest.config.model),
        resumed_at=tuple(dict.fromkeys([*saved.resumed_at, latest.step])),
        environments=saved.environments,
    )
    _continue(manifest, dataset, workdir, latest)


def _continue(manifest: Manifest, dataset: Dataset, workdir: Path, latest: Checkpoint) -> None:
    task = task_of(manifest.config)
    start = dataclasses.replace(task.check_shapes(latest.weights(), workdir), manifest=manifest)
    _train(task.examples(dataset.corrected(manifest.corrections)), start, workdir, latest)


def _train(
    examples: Dataset, start: Weights, workdir: Path, latest: Checkpoint | None = None
) -> None:
    """Makes the remaining updates. `start` has the weights of `latest`, if the run resumes."""
    manifest, fitted = start.manifest, start.fitted.without_intervals()
    recorded = (manifest.precision, manifest.kernels) if latest else ()
    workload = settled(Workload.of(manifest.config, examples, fitted.statistics), *recorded)
    manifest = dataclasses.replace(
        manifest.continued_in(environment(), start.step),
        precision=workload.spec.precision,
        kernels=workload.spec.kernels,
    )
    if hosts.is_first():
        write_json(workdir / MANIFEST, manifest.to_json())
        table = parameter_overview.get_parameter_overview(start.params, include_stats=False)
        write_file(workdir / PARAMETERS, table + "\n")
    _describe_model(workload, start.params)
    with open_log(workdir, start.step) as log, checkpoints.saver(workdir, manifest) as save:
        Loop(manifest, workdir, examples, fitted, workload, latest, save, log).run(start.params)


def _describe(dataset: Dataset) -> None:
    store = dataset.store
    _log.info(
        "Data: %s", f"{store.path} ({store.description})" if store.description else store.path
    )
    for domain, splits in dataset.windows.items():
        grid = store.info(domain, splits["train"].names[0]).grid
        _log.info(
            "  %s: %s on %d×%d, %s split",
            domain,
            listing(dataset.fields[domain]),
            *grid,
            dataset.splits[domain],
        )
        for split, windows in splits.items():
            _log.info(
                "    %-5s %6d windows from %s", split, len(windows), listing(windows.names, 6)
            )


def _describe_model(workload: Workload, params: Params) -> None:
    spec, count = workload.spec, parameter_overview.count_parameters(params)
    trained = parameter_overview.count_parameters(trainable(params, spec.init.level))
    mesh = workload.step(stages_of(spec)[0]).layout.mesh
    _log.info(
        "Model: %s with %s, in %s with %s kernels on %d × %s%s.",
        spec.model.architecture,
        f"{count:,} parameters"
        + (f", of which {trained:,} are trained" if trained < count else ""),
        *(spec.precision, spec.kernels, mesh.size, jax.devices()[0].device_kind),
        f", each window's frames split {n} ways" if (n := mesh.shape["frames"]) > 1 else "",
    )
