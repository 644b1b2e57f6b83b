"""The work directory of a run that is given none."""

import hashlib
import os
from pathlib import Path

from simreal_jax.config import presets
from simreal_jax.config.specs import RunSpec
from simreal_jax.errors import is_remote


def default_workdir(spec: RunSpec) -> Path:
    """runs/PROTOCOL for the plain job, and a folder of its own for any other settings."""
    plain = RunSpec.from_dict(presets.get_config(spec.protocol).to_dict()).defining()
    settings = spec.defining()
    if spec.data.store and not is_remote(spec.data.store):
        settings["data.store"] = os.path.relpath(spec.data.store)  # survives a move
    changed = sorted((key, value) for key, value in settings.items() if value != plain[key])
    builtin = dict(changed).get("data.builtin", "")
    parts = [spec.protocol, Path(spec.data.store).stem or builtin]
    if changed:
        parts.append(hashlib.sha256(repr(changed).encode()).hexdigest()[:6])
    return Path("runs", "-".join(filter(None, parts)))
