"""Orbax checkpoints. Each holds weights, optimiser state and the manifest, so it works alone."""

import shutil
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
from jax.sharding import Sharding
from orbax.checkpoint import checkpoint_managers as policies

from simreal_jax.errors import UserError
from simreal_jax.models.layers import Params
from simreal_jax.runs.manifest import Manifest, read_json, write_json

FOLDER = "checkpoints"
_ABOUT = "about/metadata"  # where Orbax puts the JSON item "about"


@dataclass(frozen=True)
class Checkpoint:
    """One saved step."""

    path: Path
    step: int
    manifest: Manifest
    checksums: Mapping[str, int]  # by item

    @classmethod
    def at(cls, path: Path) -> "Checkpoint":
        """The checkpoint in this folder, wherever it has been moved to."""
        about = read_json(path / _ABOUT)
        return cls(path, about["step"], Manifest.from_json(about, path), about["crc32"])

    @property
    def stage(self) -> str:
        """The name of the stage it was saved in."""
        return self.manifest.stage_at(self.step)

    def restore(self, item: str, like: Any, sharding: Sharding) -> Any:
        """The item "params" or "optimizer", shaped as `like`, whatever devices saved it."""
        target = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), like
        )
        try:
            with ocp.StandardCheckpointer() as reader:
                tree = reader.restore(self.path / item, target)
            if _checksum(tree) != self.checksums[item]:  # Orbax restores flipped bits silently
                raise ValueError(f"{item} does not match its checksum")
        except Exception as error:  # Orbax raises plain Exceptions for unreadable arrays
            raise UserError(
                f"Cannot read the checkpoint {self.path} ({str(error)[:200]}). Restore it from a "
                "copy, or move it out of the run to fall back on an earlier one."
            ) from error
        return tree


def _checksum(tree: Any) -> int:
    crc = 0
    for leaf in jax.tree.leaves(tree):
        crc = zlib.crc32(np.ascontiguousarray(leaf).data, crc)
    return crc


def is_checkpoint(path: Path) -> bool:
    """Whether the folder is a checkpoint."""
    return (path / _ABOUT).is_file()


def list_checkpoints(run: Path) -> list[Checkpoint]:
    """A run's finished checkpoints, oldest first."""
    folders = (p for p in (run / FOLDER).glob("*") if p.name.isdigit() and is_checkpoint(p))
    return sorted(map(Checkpoint.at, folders), key=lambda checkpoint: checkpoint.step)


def copy(checkpoint: Checkpoint, run: Path, manifest: Manifest) -> None:
    """Makes it a checkpoint of another run. Until its description is written, it is none."""
    folder = run / FOLDER / str(checkpoint.step)
    skip = shutil.ignore_patterns("metadata")
    shutil.copytree(checkpoint.path, folder, ignore=skip, dirs_exist_ok=True)
    about = {"step": checkpoint.step, "crc32": checkpoint.checksums, **manifest.to_json()}
    write_json(folder / _ABOUT, about)


class Save(Protocol):
    """Starts saving one step, and returns once the arrays may be reused."""

    def __call__(self, step: int, params: Params, optimizer: optax.OptState) -> None: ...


@contextmanager
def saver(run: Path, manifest: Manifest) -> Iterator[Save]:
    """Saves in the background, keeping the newest few and each stage's end; waits on leaving."""
    for folder in (run / FOLDER).glob("*"):
        if folder.name.isdigit() and not is_checkpoint(folder):  # Orbax would take it for one
            folder.rename(tempfile.mkdtemp(prefix=f"broken-{folder.name}-", dir=run))
    keep = policies.AnyPreservationPolicy(
        [
            policies.LatestN(manifest.config.keep_checkpoints),
            policies.CustomSteps(list(manifest.stage_ends.values())),
        ]
    )
    options = ocp.CheckpointManagerOptions(preservation_policy=keep, cleanup_tmp_directories=True)
    with ocp.CheckpointManager(run / FOLDER, options=options) as manager:

        def save(step: int, params: Params, optimizer: optax.OptState) -> None:
            crc32 = {"params": _checksum(params), "optimizer": _checksum(optimizer)}
            items = ocp.args.Composite(
                params=ocp.args.StandardSave(params),
                optimizer=ocp.args.StandardSave(optimizer),
                about=ocp.args.JsonSave({"step": step, "crc32": crc32, **manifest.to_json()}),
            )
            manager.save(step, args=items, force=True)

        yield save
