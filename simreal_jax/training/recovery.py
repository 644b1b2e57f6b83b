"""Finding the checkpoint to resume from, and setting damaged ones aside."""

import itertools
import logging
from pathlib import Path

import jax

from simreal_jax.config.stages import stages_of
from simreal_jax.data.pipeline import data_mesh, replicated
from simreal_jax.parallel import hosts
from simreal_jax.runs.checkpoints import Checkpoint, DamagedCheckpointError, checkpoint_folders
from simreal_jax.runs.weights import shapes_of
from simreal_jax.training.protocols import optimizer_of

_log = logging.getLogger(__name__)


def newest_sound_checkpoint(run: Path) -> Checkpoint | None:
    """Reads every kept checkpoint whole, since the run's end will score older ones too."""
    newest, damaged = None, {}
    for folder in checkpoint_folders(run):
        try:
            newest = _verified(folder)
        except DamagedCheckpointError as error:
            damaged[folder] = error.cause
    hosts.meet("verified")
    for folder, cause in damaged.items() if hosts.is_first() else ():
        places = (run / f"damaged-{folder.name}-{n}" for n in itertools.count(1))
        folder.rename(place := next(place for place in places if not place.exists()))
        _log.warning("The checkpoint %s is damaged (%s). It is now %s.", folder, cause, place)
    hosts.meet("set aside")
    return newest


def _verified(folder: Path) -> Checkpoint:
    checkpoint = Checkpoint.at(folder)
    if not checkpoint.array_checksums:
        checkpoint.verify()
        return checkpoint
    shapes = shapes_of(checkpoint.manifest)  # format 1 can be checked only by restoring it
    (stage,) = (s for s in stages_of(checkpoint.manifest.config) if s.name == checkpoint.stage)
    items = {"params": shapes, "optimizer": jax.eval_shape(optimizer_of(stage).init, shapes)}
    for item, like in items.items():
        checkpoint.restore(item, like, replicated(data_mesh()))
    return checkpoint
