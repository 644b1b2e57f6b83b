"""Finding the checkpoint to resume from, and setting damaged ones aside."""

import itertools
import logging
from pathlib import Path

from simreal_jax.parallel import hosts
from simreal_jax.runs.checkpoints import Checkpoint, DamagedCheckpointError, checkpoint_folders

_log = logging.getLogger(__name__)


def newest_sound_checkpoint(run: Path) -> Checkpoint | None:
    """Reads every kept checkpoint whole, since the run's end will score older ones too."""
    newest, damaged = None, {}
    for folder in checkpoint_folders(run):
        try:
            (checkpoint := Checkpoint.at(folder)).verify()
            newest = checkpoint
        except DamagedCheckpointError as error:
            damaged[folder] = error.cause
    hosts.meet("verified")
    if hosts.is_first():
        for folder, cause in damaged.items():
            places = (run / f"damaged-{folder.name}-{n}" for n in itertools.count(1))
            folder.rename(place := next(place for place in places if not place.exists()))
            _log.warning("The checkpoint %s is damaged (%s). It is now %s.", folder, cause, place)
    hosts.meet("set aside")
    return newest
