"""A whole run in its work directory: start or resume it, train, and score."""

import contextlib
import dataclasses
import logging
from pathlib import Path
from typing import Any

import jax
from clu import parameter_overview

from simreal_jax.config.specs import RunSpec
from simreal_jax.config.stages import plans_of
from simreal_jax.data.dataset import Dataset, open_dataset
from simreal_jax.data.pipeline import replicated
from simreal_jax.errors import UserError, listing, location
from simreal_jax.evaluation.scoring import evaluate_run
from simreal_jax.models.adaptation import trainable
from simreal_jax.models.layers import Params
from simreal_jax.runs import checkpoints
from simreal_jax.runs.checkpoints import Checkpoint
from simreal_jax.runs.environment import environment
from simreal_jax.runs.loading import predictor_of
from simreal_jax.runs.manifest import MANIFEST, RESULTS, Manifest, read_json, write_json
from simreal_jax.runs.workdir import adopt_stages, existing_run, locked
from simreal_jax.training import hosts
from simreal_jax.training.arithmetic import settled
from simreal_jax.training.interrupts import stop_requests
from simreal_jax.training.logs import open_log
from simreal_jax.training.loop import Loop
from simreal_jax.training.origin import begin
from simreal_jax.training.recovery import newest_sound_checkpoint
from simreal_jax.training.workload import Workload

_log = logging.getLogger(__name__)


def train(spec: RunSpec, workdir: Path | str, first_stage: Path | None = None) -> dict[str, Any]:
    """Does whatever remains of the run, and returns the content of its `results.json`.

    `first_stage` is a finished run that is how this one begins, to be copied and not repeated.
    """
    workdir = location(workdir)
    dataset = open_dataset(spec.data)
    _check(spec, dataset)
    with locked(workdir) if hosts.is_first() else contextlib.nullcontext():
        hosts.meet("locked")
        saved = existing_run(workdir, spec, dataset.contents)
        if (workdir / RESULTS).exists():
            _log.info("%s has already finished.", workdir)
            return read_json(workdir / RESULTS)
        _describe(dataset)
        latest = newest_sound_checkpoint(workdir)
        if not (saved and latest):
            _start(spec, dataset, workdir, first_stage)
        elif latest.step < max(saved.stage_ends.values()):
            _log.info("Resuming %s from step %d.", workdir, latest.step)
            manifest = dataclasses.replace(
                latest.manifest,  # which has a checksum, unlike run.json
                config=dataclasses.replace(spec, model=latest.manifest.config.model),
                resumed_at=tuple(dict.fromkeys([*saved.resumed_at, latest.step])),
                environments=saved.environments,
            )
            _train(manifest, dataset, workdir, predictor_of(latest).params, latest)
        results = evaluate_run(workdir, store=spec.data.store)
        if hosts.is_first():
            write_json(workdir / RESULTS, results)
        return results


def _start(spec: RunSpec, dataset: Dataset, workdir: Path, first_stage: Path | None) -> None:
    if first_stage:
        _log.info("Starting %s from the end of %s.", workdir, first_stage)
        latest = adopt_stages(first_stage, workdir, spec, dataset.contents)
        _train(latest.manifest, dataset, workdir, predictor_of(latest).params, latest)
    else:
        _log.info("Starting %s.", workdir)
        manifest, params = begin(spec, dataset)
        _train(manifest, dataset, workdir, params)


def _check(spec: RunSpec, dataset: Dataset) -> None:
    if spec.parallelism == "pmap" and jax.process_count() > 1:
        raise UserError("pmap mode works on one host. Leave --config.parallelism at jit.")
    needed = {domain for plan in plans_of(spec) for domain in plan.weights}
    for domain in needed - set(dataset.fields):
        raise UserError(
            f"The {spec.protocol} protocol needs {domain} data, and {dataset.store.path} has none. "
            f"Add some with `simreal import --store DIR --domain {domain} FILE...`, or use the "
            f"{next(iter(dataset.fields))}_only protocol."
        )
    if spec.scenario not in ("", held := dataset.store.benchmark.get("scenario", spec.scenario)):
        raise UserError(
            f"{dataset.store.path} holds {held}, not {spec.scenario}. Use the word {held}."
        )
    has_slots = spec.model.architecture == "morph" and not spec.init.source
    if has_slots and (count := len(dataset.all_fields)) > spec.model.max_fields:
        raise UserError(f"The store has {count} fields. Set --config.model.max_fields={count}.")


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


def _train(
    manifest: Manifest,
    dataset: Dataset,
    workdir: Path,
    params: Params,
    latest: Checkpoint | None = None,
) -> None:
    spec, step = manifest.config, latest.step if latest else 0
    recorded = (manifest.precision, manifest.kernels) if latest else ()
    workload = settled(Workload.of(spec, dataset), *recorded)
    manifest = dataclasses.replace(
        manifest.continued_in(environment(), step),
        precision=workload.spec.precision,
        kernels=workload.spec.kernels,
    )
    objective = workload.objective(manifest.statistics)
    mesh = objective.mesh
    params = jax.device_put(params, replicated(mesh))
    if hosts.is_first():
        write_json(workdir / MANIFEST, manifest.to_json())
        table = parameter_overview.get_parameter_overview(params, include_stats=False)
        (workdir / "parameters.txt").write_text(table + "\n")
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
    with (
        stop_requests() as stop,
        open_log(workdir, step) as log,
        checkpoints.saver(workdir, manifest) as save,
    ):
        try:
            loop = Loop(manifest, workdir, dataset, workload, objective, save, log, stop)
            loop.run(params, latest)
        except jax.errors.JaxRuntimeError as error:
            raise objective.explained(error, spec.batch_size) from None
