"""The built-in data: simulated cylinder wakes, and a synthetic "experiment" on a different flow."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from jaxtyping import Float
from tqdm import tqdm

from simreal_jax.data.output import made_once
from simreal_jax.data.recording import Recording
from simreal_jax.data.store import cache_folder
from simreal_jax.data.writer import add_trajectories
from simreal_jax.sources.lattice import Channel, simulate
from simreal_jax.sources.sensor import window_weights
from simreal_jax.waiting import progress

# The cached store is named after this version. Raise it whenever the generated numbers change.
_VERSION = 1
DESCRIPTION = "built-in cylinder wakes; the experiment is SYNTHETIC, not measured"

REYNOLDS = (80, 100, 120, 140, 160, 180)
FRAMES = 120
DT = 1 / 6
_SPIN_UP_FRAMES = 120

# The simulation is idealised: a uniform, steady stream with the walls far away.
FREE_STREAM = Channel(height=10, upstream=5, downstream=11)
# The "experiment" is a narrow tunnel with boundary layers, and the cylinder a little off centre.
TUNNEL = Channel(height=5, upstream=4, downstream=11, profile=8, offset=0.1)
_GUSTS = (0.02, 0.05)  # standard deviations of the inflow's u and v
_GUST_FRAMES = 12  # how long a gust lasts
_NOISE = 0.02
_DROPPED = 0.002


def wake_store() -> Path:
    """The path of the built-in store, which is generated on first use and then cached."""
    return made_once(cache_folder() / f"wake-v{_VERSION}", _generate)


def _generate(store: Path) -> None:
    title = "Generating the built-in wake (once)"
    with progress(doing=title, total=2 * len(REYNOLDS), unit="flow") as bar:
        for domain in ("sim", "exp"):
            add_trajectories(store, domain, _recordings(domain, bar), description=DESCRIPTION)


def _recordings(domain: str, bar: tqdm) -> Iterator[Recording]:
    generate = simulation if domain == "sim" else synthetic_experiment
    with ThreadPoolExecutor(2) as pool:  # one flow is too small to keep two cores busy
        for recording in pool.map(generate, REYNOLDS):
            yield recording
            bar.update()


def simulation(reynolds: int) -> Recording:
    """u, v and p on 24×48 points. Pressure is relative to its mean over the inlet."""
    calm = np.zeros((_SPIN_UP_FRAMES + FRAMES + 1, 2))
    flow = np.array(simulate(FREE_STREAM, reynolds, DT, calm)[_SPIN_UP_FRAMES:])
    flow[:, 2] -= flow[:, 2, :, :1].mean(axis=1, keepdims=True)
    x, y = _field_of_view(24, 48)
    u, v, p = _window_average(flow, FREE_STREAM, x, y, 1 / FREE_STREAM.cells).swapaxes(0, 1)
    return Recording.of(
        f"re{reynolds}", {"u": u, "v": v, "p": p}, parameters={"Re": reynolds}, dt=DT, x=x, y=y
    )


def synthetic_experiment(reynolds: int) -> Recording:
    """u and v on 19×38 points as PIV might give them: averaged, noisy, and with gaps."""
    rng = np.random.default_rng(reynolds)
    gusts = _GUSTS * _smooth_noise(rng, _SPIN_UP_FRAMES + FRAMES + 1)
    flow = np.asarray(simulate(TUNNEL, reynolds, DT, gusts)[_SPIN_UP_FRAMES:, :2])
    x, y = _field_of_view(19, 38)
    # Interrogation windows overlap by half, so each is twice the spacing wide.
    measured = _window_average(flow, TUNNEL, x, y, 2 * (x[1] - x[0]))
    measured += rng.normal(0, _NOISE, measured.shape)
    invalid = (np.hypot(x, y[:, None]) < 0.5) | (rng.random((FRAMES, len(y), len(x))) < _DROPPED)
    u, v = np.where(invalid, np.nan, measured.swapaxes(0, 1))
    return Recording.of(
        f"synthetic_re{reynolds}", {"u": u, "v": v}, parameters={"Re": reynolds}, dt=DT, x=x, y=y
    )


def _field_of_view(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """The points' x, from −1 to 7 diameters, and their y, from −2 to 2."""
    return (np.arange(columns) + 0.5) * 8 / columns - 1, (np.arange(rows) + 0.5) * 4 / rows - 2


def _window_average(
    flow: np.ndarray, channel: Channel, x: np.ndarray, y: np.ndarray, width: float
) -> np.ndarray:
    """Averages over a square centred on each point. A square of one cell interpolates linearly."""
    along_y = window_weights(y[:, None] - channel.y, width, cell=1 / channel.cells)
    along_x = window_weights(x[:, None] - channel.x, width, cell=1 / channel.cells)
    return along_y @ flow @ along_x.T


def _smooth_noise(rng: np.random.Generator, length: int) -> Float[np.ndarray, "length 2"]:
    """Two random signals of unit variance, each correlated over about `_GUST_FRAMES`."""
    window = np.hanning(2 * _GUST_FRAMES)
    white = rng.normal(size=(2, length + len(window) - 1))
    return np.stack([np.convolve(w, window / np.linalg.norm(window), "valid") for w in white], -1)
