"""A whole run in its work directory: start or resume it, train, and score."""

import contextlib
import dataclasses
import json
import logging
import math
import os
from pathlib import Path
from typing import Any

import jax
from clu import parameter_overview
from ml_collections import ConfigDict

from simreal_jax.config.checking import check
from simreal_jax.config.specs import RunSpec
from simreal_jax.config.stages import stages_of
from simreal_jax.config.workdirs import default_workdir
from simreal_jax.data.dataset import Dataset
from simreal_jax.data.json_files import write_json
from simreal_jax.data.output import write_file
from simreal_jax.errors import listing, location
from simreal_jax.evaluation.error_models import INTERVALS, write_error_models
from simreal_jax.evaluation.scoring import error_models_of, evaluate
from simreal_jax.models.adaptation import trainable
from simreal_jax.models.layers import Params
from simreal_jax.parallel import hosts
from simreal_jax.runs import checkpoints
from simreal_jax.runs.checkpoints import Checkpoint
from simreal_jax.runs.environment import environment
from simreal_jax.runs.loading import find_weights, weights_of
from simreal_jax.runs.manifest import MANIFEST, RESULTS, Manifest
from simreal_jax.runs.results import read_results
from simreal_jax.runs.workdir import PARAMETERS, adopt_stages, existing_run, locked
from simreal_jax.sources.datasets import open_dataset
from simreal_jax.tasks.reconstruct.pairs import for_task
from simreal_jax.training.admission import admit
from simreal_jax.training.arithmetic import settled
from simreal_jax.training.checks import check_data, check_settings, check_size
from simreal_jax.training.logs import open_log
from simreal_jax.training.loop import Loop
from simreal_jax.training.origin import with_its_model
from simreal_jax.training.recovery import newest_sound_checkpoint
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
    workdir = location(workdir or default_workdir(spec))
    if not checkpoints.checkpoint_folders(workdir) and not (workdir / RESULTS).exists():
        check_settings([spec])  # a run of an earlier release may have a key that is now refused
    return complete(spec, workdir, force=force)


def complete(
    spec: RunSpec, workdir: Path, first_stage: Path | None = None, force: bool = False
) -> dict[str, Any]:
    """Does whatever remains of the run, and returns the content of its `results.json`.

    `first_stage` is a finished run with the same first stages, which are copied and not repeated.
    """
    dataset = open_dataset(spec.data)
    check_data(spec, dataset)
    with locked(workdir) if hosts.is_first() else contextlib.nullcontext():
        hosts.meet("locked")
        saved = existing_run(workdir, spec, dataset.contents)
        if (workdir / RESULTS).exists():
            _log.info("%s has already finished.", workdir)
            return read_results(workdir)
        _describe(dataset)
        latest = newest_sound_checkpoint(workdir)
        if not (saved and latest):
            _start(spec, dataset, workdir, first_stage, force)
        elif latest.step < max(saved.stage_ends.values()):
            _log.info("Resuming %s from step %d.", workdir, latest.step)
            manifest = dataclasses.replace(
                latest.manifest,  # which has a checksum, unlike run.json
                config=dataclasses.replace(spec, model=latest.manifest.config.model),
                resumed_at=tuple(dict.fromkeys([*saved.resumed_at, latest.step])),
                environments=saved.environments,
            )
            _continue(manifest, dataset, workdir, latest)
        _calibrate(dataset, workdir)
        results = evaluate(workdir, store=spec.data.store)
        if hosts.is_first():
            write_json(workdir / RESULTS, results)
        return json.loads(json.dumps(results))


def _calibrate(dataset: Dataset, workdir: Path) -> None:
    """Saves what the last model needs to give intervals. Every host takes part in the forecasts."""
    weights = dataclasses.replace(find_weights(workdir), error_models=())
    dataset = dataset.corrected(weights.manifest.corrections)
    models, _ = error_models_of(dataset, weights)  # the scores say why a domain has none
    if hosts.is_first():
        write_error_models(workdir, models, weights.step)
    hosts.meet("calibrated")


def _start(
    spec: RunSpec, dataset: Dataset, workdir: Path, first_stage: Path | None, force: bool
) -> None:
    if first_stage:
        _log.info("Starting %s from the end of %s.", workdir, first_stage)
        latest = adopt_stages(first_stage, workdir, spec, dataset.contents)
        _continue(latest.manifest, dataset, workdir, latest)
    else:
        _log.info("Starting %s.", workdir)
        check_size(Workload.of(with_its_model(spec), dataset), jax.process_count())
        dataset, manifest, params = admit(spec, dataset, force)
        if spec.reconstructs:
            _describe_pairs(dataset)
        _train(manifest, dataset, workdir, params)


def _continue(manifest: Manifest, dataset: Dataset, workdir: Path, latest: Checkpoint) -> None:
    dataset = for_task(dataset.corrected(manifest.corrections), manifest.config.data)
    _train(manifest, dataset, workdir, weights_of(latest).params, latest)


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


def _describe_pairs(dataset: Dataset) -> None:
    sensor = dataset.trajectories(min(dataset.fields))[0].parameters
    window = f"windows of {math.sqrt(12 * sensor['averaging']):.1f} vector spacings"
    if not sensor["averaging"]:
        window = "no window averaging, since none could be measured (see config.data.window)"
    _log.info(
        "Sensor: noise of %.1f%% of the flow's spread, and %s.", 100 * sensor["noise"], window
    )
    if "p" not in dataset.all_fields:
        _log.info(
            "The pressure is not corrected. That needs u, v, coordinates and a time step in both "
            "domains, in units that agree, and a simulated p that fits the simulated velocity."
        )


def _train(
    manifest: Manifest,
    dataset: Dataset,
    workdir: Path,
    params: Params,
    latest: Checkpoint | None = None,
) -> None:
    spec, step = manifest.config, latest.step if latest else 0
    recorded = (manifest.precision, manifest.kernels) if latest else ()
    workload = settled(Workload.of(spec, dataset, manifest.statistics), *recorded)
    manifest = dataclasses.replace(
        manifest.continued_in(environment(), step),
        precision=workload.spec.precision,
        kernels=workload.spec.kernels,
    )
    mesh = workload.step(stages_of(spec)[0]).layout.mesh
    if hosts.is_first():
        (workdir / INTERVALS).unlink(missing_ok=True)  # it describes weights that are replaced
        write_json(workdir / MANIFEST, manifest.to_json())
        table = parameter_overview.get_parameter_overview(params, include_stats=False)
        write_file(workdir / PARAMETERS, table + "\n")
    count, trained = (
        parameter_overview.count_parameters(p) for p in (params, trainable(params, spec.init.level))
    )
    _log.info(
        "Model: %s with %s, in %s with %s kernels on %d × %s%s.",
        spec.model.architecture,
        f"{count:,} parameters"
        + (f", of which {trained:,} are trained" if trained < count else ""),
        *(manifest.precision, manifest.kernels, mesh.size, jax.devices()[0].device_kind),
        f", each window's frames split {n} ways" if (n := mesh.shape["frames"]) > 1 else "",
    )
    with open_log(workdir, step) as log, checkpoints.saver(workdir, manifest) as save:
        Loop(manifest, workdir, dataset, workload, latest, save, log).run(params)
