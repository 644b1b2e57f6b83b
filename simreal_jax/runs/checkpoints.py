"""Orbax checkpoints. Each holds weights, optimiser state and the manifest, so it works alone."""

import json
import logging
import os
import re
import shutil
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
from jax.sharding import Sharding
from orbax.checkpoint import checkpoint_managers as policies

from simreal_jax.data.json_files import check_format, write_json
from simreal_jax.data.output import scratch
from simreal_jax.errors import UserError
from simreal_jax.models.layers import Params
from simreal_jax.runs import checksums
from simreal_jax.runs.manifest import FORMAT, Manifest

FOLDER = "checkpoints"
_ITEMS = ("params", "optimizer", "about")
_ABOUT = "about/metadata"  # where Orbax puts the JSON item "about"

# Starts saving (step, weights, optimiser state), and returns once the arrays may be reused.
Save = Callable[[int, Params, optax.OptState], None]

_log = logging.getLogger(__name__)


class DamagedCheckpointError(UserError):
    """A checkpoint that cannot be read, or that differs from what was saved."""

    def __init__(self, path: Path, error: Exception) -> None:
        self.cause = _short(error)
        super().__init__(
            f"Cannot read the checkpoint {path} ({self.cause}). Restore it from a copy, or choose "
            "another step. To train again from the newest intact one, delete the run's "
            "results.json and repeat its command."
        )


def _short(error: Exception) -> str:
    if code := re.search(r"os_error_code='(\d+)'", str(error)):  # at the end of TensorStore's text
        return os.strerror(int(code[1]))
    return str(error).split(" [source")[0].strip().partition("\n")[0][:300] or repr(error)


@dataclass(frozen=True)
class Checkpoint:
    """One saved step."""

    path: Path
    step: int
    manifest: Manifest
    array_checksums: Mapping[str, int] | None  # by item; only format 1, instead of file checksums

    @classmethod
    def at(cls, path: Path) -> "Checkpoint":
        """The checkpoint in this folder, which may have been moved or renamed."""
        try:
            about = json.loads((path / _ABOUT).read_bytes())
            if isinstance(about["format"], int):  # anything else is damage
                check_format(about, FORMAT, path)
            if (of_arrays := about.get("crc32")) is None:
                checksums.verify(path, "about")
            return cls(path, about["step"], Manifest.from_json(about, path), of_arrays)
        except UserError:
            raise
        except (FileNotFoundError, LookupError, TypeError, ValueError) as error:
            raise DamagedCheckpointError(path, error) from error

    @property
    def stage(self) -> str:
        """The name of the stage in which the checkpoint was saved."""
        return self.manifest.stage_at(self.step)

    def verify(self) -> None:
        """Checks the files of the weights and the optimiser's state, without restoring them."""
        try:
            for item in ("params", "optimizer"):
                checksums.verify(self.path, item)
        except (FileNotFoundError, ValueError) as error:
            raise DamagedCheckpointError(self.path, error) from error

    def restore(self, item: str, like: Any, sharding: Sharding) -> Any:
        """Reads "params" or "optimizer" with the shapes of `like`, whatever devices saved it."""
        target = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), like
        )
        try:
            if not self.array_checksums:
                checksums.verify(self.path, item)
            with ocp.StandardCheckpointer() as reader:
                tree = reader.restore(self.path / item, target)
            if self.array_checksums and _checksum(tree) != self.array_checksums[item]:
                raise ValueError(f"{item} does not match its checksum")
        except (PermissionError, jax.errors.JaxRuntimeError):  # these do not mean damage
            raise
        except Exception as error:  # Orbax raises plain Exceptions for unreadable arrays
            raise DamagedCheckpointError(self.path, error) from error
        return tree


def _checksum(tree: Any) -> int:
    crc = 0
    for leaf in jax.tree.leaves(tree):
        crc = zlib.crc32(np.ascontiguousarray(leaf).data, crc)
    return crc


def is_checkpoint(path: Path) -> bool:
    """Whether the folder is a checkpoint."""
    return (path / _ABOUT).exists()


def checkpoint_folders(run: Path) -> list[Path]:
    """A run's numbered folders, oldest first, including any that are damaged."""
    found = (run / FOLDER).iterdir() if (run / FOLDER).is_dir() else ()
    return sorted((p for p in found if p.name.isdecimal()), key=lambda p: int(p.name))


def list_checkpoints(run: Path) -> list[Checkpoint]:
    """A run's checkpoints, oldest first, with a warning for any whose description is damaged."""
    found = []
    for folder in checkpoint_folders(run):
        try:
            found.append(Checkpoint.at(folder))
        except DamagedCheckpointError as error:
            _log.warning("Leaving out the damaged checkpoint %s (%s).", folder, error.cause)
    return found


def copy(checkpoint: Checkpoint, run: Path, manifest: Manifest) -> Checkpoint:
    """Copies the checkpoint into another local run, and gives it that run's manifest."""
    about = {"step": checkpoint.step, "crc32": checkpoint.array_checksums, **manifest.to_json()}
    (run / FOLDER).mkdir(exist_ok=True)
    with scratch(run) as folder:
        partial = shutil.copytree(checkpoint.path, folder / "copy")
        write_json(partial / _ABOUT, about)
        checksums.seal(partial, ("about",))
        return Checkpoint.at(partial.rename(run / FOLDER / str(checkpoint.step)))


@contextmanager
def saver(run: Path, manifest: Manifest) -> Iterator[Save]:
    """Saves in the background, and keeps the newest few checkpoints and the end of each stage.

    Leaving the context waits for the last save.
    """
    keep = policies.AnyPreservationPolicy(
        [
            policies.LatestN(manifest.config.keep_checkpoints),
            policies.CustomSteps(list(manifest.stage_ends.values())),
        ]
    )
    started: list[int] = []

    def seal() -> None:
        """Orbax calls this in the first process, just before it makes the folder final."""
        step = str(started.pop(0))
        (folder,) = (p for p in (run / FOLDER).iterdir() if p.name.partition(".")[0] == step)
        checksums.seal(folder, _ITEMS)

    options = ocp.CheckpointManagerOptions(
        preservation_policy=keep,
        cleanup_tmp_directories=True,
        async_options=ocp.AsyncOptions(post_finalization_callback=seal),
    )
    manager = ocp.CheckpointManager(run / FOLDER, options=options)

    def save(step: int, params: Params, optimizer: optax.OptState) -> None:
        items = ocp.args.Composite(
            params=ocp.args.StandardSave(params),
            optimizer=ocp.args.StandardSave(optimizer),
            about=ocp.args.JsonSave({"step": step, **manifest.to_json()}),
        )
        started.append(step)
        with _saving(run):
            manager.save(step, args=items, force=True)

    try:
        yield save
    finally:
        with _saving(run):
            manager.close()


@contextmanager
def _saving(run: Path) -> Iterator[None]:
    """A save that failed in the background raises at the next call on the manager."""
    try:
        yield
    except (OSError, ValueError) as error:
        raise UserError(
            f"Cannot save a checkpoint in {run} ({_short(error)}). If the disk is full, free some "
            "space. Earlier checkpoints are intact: repeat the command to resume."
        ) from error
