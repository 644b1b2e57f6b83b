"""Orbax checkpoints. Each holds all that a model needs, so it works alone.

params/      the network's weights
optimizer/   the optimiser's state
about/       the step and the manifest
fitted.npz   what is fitted without gradients
"""

import dataclasses
import io
import json
import logging
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
from etils import epath
from jax.sharding import Sharding
from orbax.checkpoint import checkpoint_managers as policies

from simreal_jax.config.specs import RunSpec
from simreal_jax.data.json_files import check_format, write_json
from simreal_jax.data.output import scratch, write_file
from simreal_jax.data.pipeline import data_mesh, replicated
from simreal_jax.errors import UserError
from simreal_jax.models.layers import Params
from simreal_jax.runs import checksums, upgrade
from simreal_jax.runs.fitted import Fitted
from simreal_jax.runs.manifest import FORMAT, Manifest
from simreal_jax.runs.weights import Weights

FOLDER = "checkpoints"
_ITEMS = ("params", "optimizer", "about")
_ABOUT = "about/metadata"  # where Orbax puts the JSON item "about"
_FITTED = "fitted.npz"  # a zip file has checksums of its own

# Starts saving the weights and the optimiser's state, and returns once the arrays may be reused.
Save = Callable[[Weights, optax.OptState], None]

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
    _about: dict[str, Any]

    @classmethod
    def at(cls, path: Path) -> "Checkpoint":
        """The checkpoint in this folder, which may have been moved or renamed."""
        with _reading(path):
            about = json.loads((path / _ABOUT).read_bytes())
            if isinstance(about["format"], int):  # anything else is damage
                check_format(about, FORMAT, path)
            if not upgrade.checks_itself(about, "about", dict):
                checksums.verify(path, "about")
            return cls(path, about["step"], Manifest.from_json(about, path), about)

    @property
    def stage(self) -> str:
        """The name of the stage in which the checkpoint was saved."""
        return self.manifest.stage_at(self.step)

    def verify(self) -> None:
        """Checks every file against its checksum."""
        with _reading(self.path):
            self._verify("params")
            self._verify("optimizer")
            self._fitted(lambda: self._restore("params"))

    def weights(self) -> Weights:
        """Reads the weights onto every device, whatever devices saved them."""
        with _reading(self.path):
            self._verify("params")
            params = self._restore("params")
            fitted = self._fitted(lambda: params)
        return Weights(self.manifest, self.step, upgrade.network_weights(params), fitted)

    def optimizer(self, like: optax.OptState, sharding: Sharding) -> optax.OptState:
        """Reads the optimiser's state, which has the shapes of `like`."""
        with _reading(self.path):
            self._verify("optimizer")
            return self._restore("optimizer", like, sharding)

    def replace_fitted(self, fitted: Fitted) -> None:
        """Saves this in place of what the checkpoint has."""
        _write_fitted(self.path, fitted)

    def copy(self, run: Path, config: RunSpec) -> "Checkpoint":
        """Copies the checkpoint into another local run, which has this config."""
        (run / FOLDER).mkdir(exist_ok=True)
        with scratch(run) as folder:
            partial = shutil.copytree(self.path, folder / "copy")
            write_json(partial / _ABOUT, self._about | {"config": dataclasses.asdict(config)})
            checksums.seal(partial, ("about",))
            _write_fitted(partial, self.weights().fitted.without_intervals())
            return Checkpoint.at(partial.rename(run / FOLDER / str(self.step)))

    def _verify(self, item: str) -> None:
        if not upgrade.checks_itself(self._about, item, lambda: self._restore(item)):
            checksums.verify(self.path, item)

    def _restore(self, item: str, like: Any = None, sharding: Sharding | None = None) -> Any:
        sharding = sharding or replicated(data_mesh())
        if like is None:
            like = ocp.StandardCheckpointHandler().metadata(epath.Path(self.path / item)).tree
        target = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), like
        )
        with ocp.StandardCheckpointer() as reader:
            return reader.restore(self.path / item, target)

    def _fitted(self, params: Callable[[], Params]) -> Fitted:
        file = self.path / _FITTED
        if not file.exists() and (
            found := upgrade.fitted_of_checkpoint(self._about, params, self.path)
        ):
            return found
        with np.lib.npyio.NpzFile(io.BytesIO(file.read_bytes())) as entries:
            return Fitted.from_entries(entries, file)


@contextmanager
def _reading(checkpoint: Path) -> Iterator[None]:
    try:
        yield
    except (UserError, jax.errors.JaxRuntimeError):  # these do not mean damage
        raise
    except Exception as error:  # Orbax raises plain Exceptions for unreadable arrays
        if isinstance(error, OSError) and not isinstance(error, FileNotFoundError):
            raise  # such as a network disk that does not answer
        raise DamagedCheckpointError(checkpoint, error) from error


def _write_fitted(checkpoint: Path, fitted: Fitted) -> None:
    np.savez(content := io.BytesIO(), **fitted.to_entries())
    write_file(checkpoint / _FITTED, content.getvalue())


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
    started: list[tuple[int, Fitted]] = []

    def seal() -> None:
        """Orbax calls this in the first process, just before it makes the folder final."""
        step, fitted = started.pop(0)
        (folder,) = (p for p in (run / FOLDER).iterdir() if p.name.partition(".")[0] == str(step))
        _write_fitted(folder, fitted)
        checksums.seal(folder, _ITEMS)

    options = ocp.CheckpointManagerOptions(
        preservation_policy=keep,
        cleanup_tmp_directories=True,
        async_options=ocp.AsyncOptions(post_finalization_callback=seal),
    )
    manager = ocp.CheckpointManager(run / FOLDER, options=options)

    def save(weights: Weights, optimizer: optax.OptState) -> None:
        step = weights.step
        items = ocp.args.Composite(
            params=ocp.args.StandardSave(weights.params),
            optimizer=ocp.args.StandardSave(optimizer),
            about=ocp.args.JsonSave({"step": step, **manifest.to_json()}),
        )
        started.append((step, weights.fitted))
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
