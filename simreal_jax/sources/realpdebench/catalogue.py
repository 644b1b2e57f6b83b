"""The benchmark's settings that are not in its files, and the code that both layouts share."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from simreal_jax.data.recording import Recording, check_grid, common_shape, slices
from simreal_jax.errors import UserError

KINDS = {"sim": "numerical", "exp": "real"}
# For each test mode, how the name of the file that lists its trajectories begins.
MODE_FILES = {"seen": "remain", "in_dist": "in_dist_test", "out_dist": "out_dist_test"}

# The simulated channels of combustion, for the HDF5 layout, which does not name them.
CHANNELS = (
    "Absolute_Pressure",
    "Chemistry_Heat_Release_Rate",
    *(f"Mole_Fraction_of_{gas}" for gas in ("CH4", "CO", "CO2", "H2O", "NH2", "NH3", "OH")),
    "Pressure",
    "Temperature",
    *(f"Velocity[{axis}]" for axis in "ijk"),
    "Velocity_Magnitude",
)
FLOW = {"sim": ("u", "v", "p"), "exp": ("u", "v")}
FLAME = {"sim": ("observed", *CHANNELS), "exp": ("observed",)}


@dataclass(frozen=True)
class Scenario:
    """The settings that the benchmark uses for one scenario."""

    exp_stride: int
    parameters: tuple[str, ...]  # the leading numbers of a trajectory's name
    probes: Mapping[str, int] | None  # the body's size and centre, in unstrided points
    sim_stride: int = 2
    # The grid and fields of the finished store, to estimate a run's cost before any download.
    grid: tuple[int, int] = (64, 128)
    fields: Mapping[str, tuple[str, ...]] = field(default_factory=lambda: FLOW)


SCENARIOS = {
    "cylinder": Scenario(1, ("Re",), {"d": 18, "cx": 32, "cy": 32}),
    "controlled_cylinder": Scenario(1, ("Re", "Hz"), {"d": 18, "cx": 16, "cy": 32}),
    "fsi": Scenario(2, ("Re", "mass_ratio"), {"d": 24, "cx": 66, "cy": 64}, grid=(64, 64)),
    "foil": Scenario(2, ("Re", "angle"), {"d": 62, "cx": 30, "cy": 64}),
    "combustion": Scenario(2, ("NH3", "ratio"), None, grid=(64, 64), fields=FLAME),
}


@dataclass(frozen=True)
class Index:
    """One split's windows, as (trajectory, first input frame), and the file that lists them."""

    path: Path
    windows: list[tuple[str, int]]

    @classmethod
    def of(cls, path: Path, pairs: Callable[[], Any]) -> "Index":
        """Calls `pairs` to get the windows, and reports a damaged file if that fails."""
        try:
            return cls(path, [(str(name), int(start)) for name, start in pairs()])
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise unreadable(path, error) from None


@dataclass(frozen=True)
class Shard:
    """A unit of work: files of `size` bytes that hold one or more whole trajectories."""

    files: tuple[Path, ...]
    size: int
    # Downloads the files if necessary. A recording is readable only until the next is requested.
    recordings: Callable[[], Iterator[Recording]]


@dataclass(frozen=True)
class Part:
    """One domain of a scenario."""

    shards: list[Shard]
    indexes: dict[str, Index]  # by split
    test_modes: dict[str, list[str]]  # trajectories by mode


def recording(
    path: Path,
    scenario: str,
    name: str,
    fields: Mapping[str, Any],
    axes: Mapping[str, Any],
    channels: Any = None,
    channel_names: Sequence[str] = CHANNELS,
) -> Recording:
    """A recording of (time, y, x) `fields`, and of `channels` with one more axis at the end."""
    shapes = {field: array.shape for field, array in fields.items()}
    if channels is not None:
        if channels.shape[3:] != (len(channel_names),):
            raise unreadable(path, f"{len(channel_names)} channels expected in {channels.shape}")
        shapes |= dict.fromkeys(channel_names, channels.shape[:3])
    shape = common_shape(str(path), shapes)
    if len(shape) != 3:
        raise unreadable(path, f"its fields have the shape {shape}")
    check_grid(path, *shape[1:])

    def frames() -> Iterator[dict[str, np.ndarray]]:
        try:
            plain = Recording.of(name, fields).frames
            if channels is None:
                yield from map(dict, plain)
                return
            for frame, packed in zip(plain, slices(channels), strict=True):
                yield {**frame, **dict(zip(channel_names, np.moveaxis(packed, -1, 0), strict=True))}
        except OSError as error:
            raise unreadable(path, error) from None

    numbers = map(float, re.findall(r"(?:^|_)(-?\d+(?:\.\d+)?)", name))
    times = np.ravel(axes.get("t", []))
    return Recording(
        name,
        tuple(shapes),
        shape,
        frames(),
        parameters=dict(zip(SCENARIOS[scenario].parameters, numbers, strict=False)),
        dt=float(np.ptp(times) / (len(times) - 1)) or None if len(times) > 1 else None,
        x=_along(axes.get("x"), -1, shape[2]),
        y=_along(axes.get("y"), -2, shape[1]),
    )


def _along(coordinates: Any, axis: int, length: int) -> np.ndarray | None:
    """A vector from coordinates given per axis, per point, or per point and frame."""
    if coordinates is None:
        return None
    index: list[int | slice] = [0] * coordinates.ndim
    index[max(axis, -coordinates.ndim)] = slice(None)
    values = np.array(coordinates[tuple(index)], float)
    return values if len(values) == length and np.ptp(values) > 0 else None


def unreadable(path: Path, cause: object) -> UserError:
    """The error for a damaged file of the benchmark."""
    return UserError(f"{path} is damaged or incomplete ({cause}). Delete it and download it again.")
