"""What `simreal inspect` prints for a run: its progress, settings, data and environments."""

import dataclasses
import hashlib
import json
import textwrap
from pathlib import Path

from simreal_jax.cli.flags import with_flags
from simreal_jax.cli.tables import aligned, format_summary
from simreal_jax.config.specs import flatten
from simreal_jax.data.corrections import described
from simreal_jax.errors import listing
from simreal_jax.runs.checkpoints import Checkpoint, is_checkpoint, list_checkpoints
from simreal_jax.runs.curves import curve
from simreal_jax.runs.manifest import RESULTS, Manifest
from simreal_jax.runs.results import read_results


def summarise(run: Path) -> str:
    """Describes a work directory or a single checkpoint, without reading weights or data."""
    if is_checkpoint(run):
        kept = [Checkpoint.at(run)]
        manifest = kept[0].manifest
    else:
        manifest, kept = Manifest.read(run), list_checkpoints(run)
    finished = (run / RESULTS).exists()
    settings = flatten(dataclasses.asdict(manifest.config))
    sections = {
        "Progress": _progress(run, manifest, kept, finished),
        "Data": _data(manifest),
        "Environment": "\n".join(
            f"from step {step}: {e.hardware}\n  {', '.join(map(' '.join, e.versions.items()))}"
            for step, e in manifest.environments
        ),
        "Settings": aligned([(key, json.dumps(v, ensure_ascii=False)) for key, v in settings]),
    }
    state = "finished" if finished else "a checkpoint" if is_checkpoint(run) else "not finished"
    parts = [f"{run}: {manifest.config.protocol}, {state}"]
    for title, text in sections.items():
        parts.append(f"{title}\n{textwrap.indent(text or 'not recorded', '  ')}")
    if finished:
        parts.append(format_summary(read_results(run)))
    return "\n\n".join(parts)


def _progress(run: Path, manifest: Manifest, kept: list[Checkpoint], finished: bool) -> str:
    ends = manifest.stage_ends
    saved = max(ends.values()) if finished else max((c.step for c in kept), default=0)
    rows, start = [("stage", "updates saved", "checkpoints")], 0
    for name, end in ends.items():
        done = min(max(saved, start), end) - start
        steps = listing(c.step for c in kept if c.stage == name)
        rows.append((name, f"{done} of {end - start}", steps))
        start = end
    lines = [aligned(rows)]
    if speed := curve(run, "updates_per_second"):
        lines.append(f"last logged: step {max(speed)}, {speed[max(speed)]:.3g} updates a second")
    lines.append(f"computed in {manifest.precision} with {manifest.kernels} kernels")
    if manifest.resumed_at:
        lines.append(f"resumed at: {listing(manifest.resumed_at)}")
    if damaged := sorted(p.name for p in run.iterdir() if p.name.startswith("damaged-")):
        lines.append(f"damaged checkpoints, set aside: {listing(damaged)}")
    return "\n".join(lines)


def _data(manifest: Manifest) -> str:
    data = manifest.config.data
    lines = [data.store or f"the built-in {data.builtin} (synthetic)"]
    for domain, contents in manifest.contents.items():
        identity = hashlib.sha256(json.dumps(contents, sort_keys=True).encode()).hexdigest()
        lines.append(
            f"{domain}: {listing(manifest.fields[domain])}; identity {identity[:16]}; "
            f"from {listing(contents, 6)}"
        )
        if domain in manifest.conditions:
            lines.append(f"  {manifest.conditions[domain]}")
    lines += described(manifest.corrections)
    lines += [with_flags(f"Accepted with `force`: {fault}") for fault in manifest.accepted]
    return "\n".join(lines)
