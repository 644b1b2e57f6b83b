"""Opening the data that a config names, which is the built-in wake if it names no store."""

from simreal_jax.config.specs import DataSpec
from simreal_jax.data.dataset import Contents, Dataset, split_store
from simreal_jax.data.store import open_store
from simreal_jax.errors import UserError
from simreal_jax.sources import wake


def open_dataset(spec: DataSpec, only: Contents | None = None) -> Dataset:
    """Opens the store, and splits its trajectories, or `only` some of them, into windows."""
    if not spec.store and 2 * spec.frames > wake.FRAMES:
        raise UserError(
            f"The built-in wake's trajectories of {wake.FRAMES} frames are too short for a window "
            f"of {2 * spec.frames}. Set config.data.frames={wake.FRAMES // 2} or less."
        )
    return split_store(open_store(spec.store or wake.wake_store()), spec, only)
