"""The third built-in data set: planes through forced isotropic turbulence, carried by a stream.

The flow crosses each plane, as in most real PIV. The experiment is synthetic. Its true u, v, w and
p are kept in a store of their own, which training never opens.
"""

import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from jaxtyping import Float

from simreal_jax.data.output import made_once
from simreal_jax.data.recording import Frames, Recording
from simreal_jax.data.store import cache_folder, open_store
from simreal_jax.data.writer import add_trajectories
from simreal_jax.sources.isotropic import Cube, Solver, Spectrum
from simreal_jax.sources.sensor import Sensor
from simreal_jax.threads import in_parallel
from simreal_jax.waiting import progress

Planes = Float[np.ndarray, "plane field time y x"]

# The cached store is named after this version. Raise it whenever the generated numbers change.
_VERSION = 1
DESCRIPTION = "built-in planes through 3-D turbulence; the experiment is SYNTHETIC, not measured"
_TRUTH = "the true flow of the built-in SYNTHETIC 3-D turbulence experiment; for scoring only"

FRAMES = 120
DT = 0.05
GRID = (32, 40)
SPACING = 2 * np.pi / 64
STREAM = 2.0  # along x
# The simulation is too viscous, as a coarse CFD model is, and it is driven too weakly.
CUBES = {"sim": Cube(viscosity=0.02, power=0.35), "exp": Cube(viscosity=0.014, power=0.4)}
SENSOR = Sensor()
_DEPTHS = 5  # parallel planes across each of the three axes
_SPIN_UP = 6.0, 1.0  # the times on half as many points, and then on all
_WINDOW, _SHEET = 2 * SPACING, SPACING  # an interrogation window's side, and the light's thickness


def turbulence3d_store() -> Path:
    """The path of the built-in store, which is generated on first use and then cached."""
    return _folder() / f"turbulence3d-v{_VERSION}"


def true_flow(name: str, start: int = 0, stop: int | None = None) -> Frames:
    """The exact u, v, w and p at the points and frames of the experiment's trajectory `name`."""
    return open_store(_folder() / "truth").read("exp", name, start, stop)


def _folder() -> Path:
    """The folder of both stores. They appear together or not at all."""
    return made_once(cache_folder() / f"turbulence3d-and-truth-v{_VERSION}", _generate)


def _generate(folder: Path) -> None:
    store, title = folder / f"turbulence3d-v{_VERSION}", "Generating the built-in 3-D flow (once)"
    with progress(doing=title, total=2 * FRAMES, unit="frame") as bar:
        sim, exp = in_parallel(
            lambda seed: planes([*CUBES.values()][seed], seed, bar.update), range(2)
        )
    simulated = (_recording(f"plane{n}", "uvp", x[[0, 1, 3]]) for n, x in enumerate(sim, 1))
    add_trajectories(store, "sim", simulated, description=DESCRIPTION)
    for n, x in enumerate(exp, 1):
        name, measured = f"synthetic_plane{n}", SENSOR.measure(x[4:], np.random.default_rng([2, n]))
        add_trajectories(store, "exp", [_recording(name, "uv", measured)])
        exact = _recording(name, "uvwp", x[:4])
        add_trajectories(folder / "truth", "exp", [exact], description=_TRUTH)


def planes(cube: Cube, seed: int, done: Callable[[], object] = lambda: None) -> Planes:
    """The exact u, v, w and p of one flow, and then u and v as interrogation windows see them."""
    solver, coarse = Solver(cube), Solver(dataclasses.replace(cube, points=cube.points // 2))
    velocity = coarse.advanced(coarse.random_velocity(np.random.default_rng(seed)), _SPIN_UP[0])
    velocity, frames = solver.advanced(solver.refined(velocity, coarse), _SPIN_UP[1]), []
    for frame in range(FRAMES):
        velocity = solver.advanced(velocity, DT)
        frames.append([*_cuts(solver, velocity, STREAM * DT * frame)])
        done()
    found = np.concatenate(np.stack(frames, 3))
    found[:, [0, 4]] += STREAM
    return found


def _cuts(
    solver: Solver, velocity: Spectrum, travelled: float
) -> Iterator[Float[np.ndarray, "depth field y x"]]:
    """Sums the Fourier series on the planes across each axis in turn."""
    k, pressure = solver.wavenumbers, solver.pressure(velocity)
    places = (
        2 * np.pi * np.arange(_DEPTHS) / _DEPTHS,
        SPACING * np.arange(GRID[0]),
        SPACING * np.arange(GRID[1]) - travelled,
    )
    for turn in range(3):
        exact = np.stack([*np.roll(velocity, turn, 0), pressure])
        exact[..., 1:] *= 2  # a positive kx also stands for the negative
        fields = []
        for x, widths in (exact, (0, 0, 0)), (exact[:2], (_SHEET, _WINDOW, _WINDOW)):
            x = x.transpose(0, *np.roll([1, 2, 3], -turn))
            for at, width in zip(places, widths, strict=True):
                waves = np.exp(1j * np.outer(k, at)) * np.sinc(k * width / (2 * np.pi))[:, None]
                x = np.tensordot(x, waves[: x.shape[1]].astype(x.dtype), (1, 0))
            fields += [*x.real]
        yield np.stack(fields, 1)


def _recording(name: str, names: str, fields: Float[np.ndarray, "field time y x"]) -> Recording:
    y, x = (SPACING * np.arange(size) for size in GRID)
    return Recording.of(name, dict(zip(names, fields, strict=True)), dt=DT, x=x, y=y)
