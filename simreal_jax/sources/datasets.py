"""Opening the data that a config names, which is a built-in data set if it names no store."""

from pathlib import Path

from simreal_jax.config.specs import DataSpec
from simreal_jax.data.dataset import Contents, Dataset, split_store
from simreal_jax.data.splits import Framing
from simreal_jax.data.store import open_store
from simreal_jax.errors import UserError, unknown
from simreal_jax.sources import turbulence, turbulence3d, wake


def open_dataset(
    spec: DataSpec, only: Contents | None = None, framing: Framing | None = None
) -> Dataset:
    """Opens the store, and splits its trajectories, or `only` some of them, into windows."""
    return split_store(open_store(store_path(spec)), spec, only, framing)


def store_path(spec: DataSpec) -> str | Path:
    """Where the data is. A built-in data set is generated here if it is not yet in the cache."""
    builtins = {
        "wake": (wake.wake_store, wake.FRAMES),
        "turbulence": (turbulence.turbulence_store, turbulence.FRAMES),
        "turbulence3d": (turbulence3d.turbulence3d_store, turbulence3d.FRAMES),
    }
    if spec.builtin not in builtins:
        raise unknown("built-in data set", spec.builtin, builtins)
    if spec.store and spec.builtin != DataSpec.builtin:
        raise UserError(
            f"Both the built-in {spec.builtin} and the store {spec.store} are named. Leave out "
            f"the preset {spec.builtin} or config.data.store."
        )
    if spec.store:
        return spec.store
    generate, frames = builtins[spec.builtin]
    if 2 * spec.frames > frames:
        raise UserError(
            f"The built-in {spec.builtin}'s trajectories of {frames} frames are too short for a "
            f"window of {2 * spec.frames}. Set config.data.frames={frames // 2} or less."
        )
    return generate()
