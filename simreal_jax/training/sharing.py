"""Runs that begin with the same stages, such as Simulation only and Sim→Exp, train them once."""

import dataclasses
from pathlib import Path

from simreal_jax.config.specs import RunSpec
from simreal_jax.config.stages import idle_keys, stages_of
from simreal_jax.data.dataset import Contents
from simreal_jax.data.json_files import write_json
from simreal_jax.data.output import write_file
from simreal_jax.errors import UserError
from simreal_jax.runs import checkpoints
from simreal_jax.runs.manifest import MANIFEST, METRICS, Manifest
from simreal_jax.tasks import task_of


def shared_stages(first: RunSpec, spec: RunSpec) -> int:
    """The number of stages of the run `first`, if the run `spec` begins with them; otherwise 0."""
    stages = stages_of(first)
    apart = {"protocol", "stages", "sim_weight", *idle_keys(first)}
    if task_of(spec).fits_each_domain:  # then even a simulation stage depends on the experiment
        apart.discard("data.exp_fraction")
    differs = spec.differences(first).keys() - apart
    return len(stages) if not differs and stages == stages_of(spec)[: len(stages)] else 0


def adopt_stages(
    source: Path, workdir: Path, spec: RunSpec, contents: Contents
) -> checkpoints.Checkpoint:
    """Copies the log and stage ends of a finished run that equals the first stages of `spec`."""
    saved = Manifest.read(source)
    ends = [c for c in checkpoints.list_checkpoints(source) if c.step in saved.stage_ends.values()]
    if len(ends) < len(saved.stage_ends):
        raise UserError(f"{source} lacks the last checkpoint of a stage. Finish or restore it.")
    if not shared_stages(saved.config, spec) or (spec.data.store and saved.contents != contents):
        raise UserError(f"{source} had other settings or data, so {workdir} cannot continue it.")
    config = dataclasses.replace(spec, model=saved.config.model)
    manifest = dataclasses.replace(saved, config=config)
    write_json(workdir / MANIFEST, manifest.to_json())
    write_file(workdir / METRICS, (source / METRICS).read_bytes())
    return [end.copy(workdir, config) for end in ends][-1]
