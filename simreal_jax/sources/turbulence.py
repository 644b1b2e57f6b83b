"""The second built-in data set: forced 2-D turbulence, seen through a window of a periodic box.

The flow is chaotic, so no linear method can follow it for long. The experiment is synthetic. Its
true u, v and p are kept in a store of their own, which training never opens.
"""

import itertools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from jaxtyping import Float
from scipy import ndimage

from simreal_jax.data.output import made_once
from simreal_jax.data.recording import Frames, Recording
from simreal_jax.data.store import cache_folder, open_store
from simreal_jax.data.writer import add_trajectories
from simreal_jax.sources.sensor import Sensor, window_means
from simreal_jax.sources.spectral import Box, simulate
from simreal_jax.waiting import progress

# The cached store is named after this version. Raise it whenever the generated numbers change.
_VERSION = 1
DESCRIPTION = "built-in 2-D turbulence; the experiment is SYNTHETIC, not measured"
_TRUTH = "the true flow of the built-in SYNTHETIC turbulence experiment; for scoring only"

TRAJECTORIES = 15
FRAMES = 220
DT = 0.1
GRID = (32, 40)
_SPIN_UP_FRAMES = 80
_FIRST_VORTICITY = 4.5  # its RMS value, which is close to that of the developed flow

# The simulation is too viscous, as a coarse CFD model is, and it underestimates the drag.
BOXES = {
    "sim": Box(viscosity=0.0075, drag=0.07, force=1.0),
    "exp": Box(viscosity=0.005, drag=0.1, force=1.0),
}
SENSOR = Sensor()
_FINE_POINTS = 128  # along the box, for the sensor to average over
_STRIDE = 2  # fine points from one vector to the next
_WINDOW = 2 * _STRIDE  # fine points across an interrogation window, so that windows overlap by half
_MARGIN = 1  # vectors around the field of view, which its interrogation windows reach


def turbulence_store() -> Path:
    """The path of the built-in store, which is generated on first use and then cached."""
    return _folder() / f"turbulence-v{_VERSION}"


def true_flow(name: str, start: int = 0, stop: int | None = None) -> Frames:
    """The exact u, v and p at the points and frames of the experiment's trajectory `name`."""
    return open_store(_folder() / "truth").read("exp", name, start, stop)


def _folder() -> Path:
    """The folder of both stores. They appear together or not at all."""
    return made_once(cache_folder() / f"turbulence-and-truth-v{_VERSION}", _generate)


def _generate(folder: Path) -> None:
    store, truth = folder / f"turbulence-v{_VERSION}", folder / "truth"
    numbers = range(1, TRAJECTORIES + 1)
    title = "Generating the built-in turbulence (once)"
    bar = progress(doing=title, total=2 * TRAJECTORIES, unit="flow")
    with ThreadPoolExecutor(2) as pool, bar:
        for recording in pool.map(simulation, numbers):
            add_trajectories(store, "sim", [recording], description=DESCRIPTION)
            bar.update()
        for measured, exact in pool.map(synthetic_experiment, numbers):
            add_trajectories(store, "exp", [measured])
            add_trajectories(truth, "exp", [exact], description=_TRUTH)
            bar.update()


def simulation(number: int) -> Recording:
    """Exact u, v and p of a flow whose viscosity and drag differ from the experiment's."""
    flow = _flow(BOXES["sim"], np.random.default_rng([0, number]))
    return _recording(f"run{number}", flow[..., ::_STRIDE, ::_STRIDE])


def synthetic_experiment(number: int) -> tuple[Recording, Recording]:
    """u and v as PIV might give them, and the true u, v and p at the same points."""
    rng, name = np.random.default_rng([1, number]), f"synthetic_run{number}"
    flow = _flow(BOXES["exp"], rng)
    measured = SENSOR.measure(window_means(flow[:2], _WINDOW, _STRIDE), rng)
    return _recording(name, measured), _recording(name, flow[..., ::_STRIDE, ::_STRIDE])


def _flow(box: Box, rng: np.random.Generator) -> Float[np.ndarray, "3 time y x"]:
    """u, v and p on the fine grid, in the field of view and its margin, from a random start."""
    white = rng.normal(size=(box.points, box.points))
    width = box.points / (2 * np.pi * box.wavenumber)  # eddies of the size that the force drives
    vorticity = ndimage.gaussian_laplace(white, 1.5 * width, mode="wrap")
    vorticity *= _FIRST_VORTICITY / vorticity.std()
    frames = simulate(box, vorticity, DT, _SPIN_UP_FRAMES, _FINE_POINTS)
    rows, columns = (_STRIDE * (size + 2 * _MARGIN) for size in GRID)
    return np.stack([f[:, :rows, :columns] for f in itertools.islice(frames, FRAMES)], axis=1)


def _recording(name: str, fields: Float[np.ndarray, "field time y x"]) -> Recording:
    """Cuts off the margin, and adds the coordinates within the box."""
    y, x = ((_MARGIN + np.arange(size)) * _STRIDE * 2 * np.pi / _FINE_POINTS for size in GRID)
    inside = fields[..., _MARGIN:-_MARGIN, _MARGIN:-_MARGIN].astype(np.float32)
    return Recording.of(name, dict(zip("uvp", inside, strict=False)), dt=DT, x=x, y=y)
