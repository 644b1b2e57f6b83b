"""The data of the reconstruction task: what the classical method gives, and what it should give.

That method is called the chain; see `piv/chain.py`.

Simulated frames pass through a model of the experiment's sensor, and their targets are the exact
u, v and p. Of the measured frames some vectors are hidden, and those are the targets. The chain is
too slow to run in every update, so its results are kept as a store in the cache.
"""

import dataclasses
import hashlib
import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from simreal_jax.config.specs import DOMAINS, DataSpec
from simreal_jax.data.dataset import Dataset
from simreal_jax.data.json_files import read_json, write_json
from simreal_jax.data.outliers import VELOCITIES
from simreal_jax.data.output import made_once
from simreal_jax.data.recording import Frames, Recording
from simreal_jax.data.splits import SPLITS, Framing, Windows
from simreal_jax.data.store import cache_folder, open_store
from simreal_jax.data.writer import add_trajectories
from simreal_jax.errors import UserError, listing
from simreal_jax.piv.chain import Chain
from simreal_jax.piv.checks import Verdict, check
from simreal_jax.piv.cleaning import Sample, cleaned, fit_cleaner
from simreal_jax.piv.fluids import FLUIDS, Physics
from simreal_jax.piv.pressure import centred
from simreal_jax.piv.pressure_plan import PressurePlan, plan_pressure
from simreal_jax.piv.regions import Velocity
from simreal_jax.piv.sampling import Sampling
from simreal_jax.piv.sensor import Measurement, clusters, estimated_sensor, spread
from simreal_jax.sources.sensor import Sensor
from simreal_jax.tasks.reconstruct.model import input_names
from simreal_jax.waiting import progress

_VERSION = 4  # of the cached stores; raise it whenever their content changes
_SENSOR = "sensor.json"
_POINTS = {"train": 3_000_000, "val": 600_000, "test": 900_000}  # in each domain
_FEWEST_PIECES = {"train": 8, "val": 2, "test": 2}
_MOST_REPEATS = 8  # of a short recording, each time with other noise and gaps
_PIECE_POINTS, _SHORTEST_PIECE = 2**19, 24
_PIECES_FOR_SENSOR = 3
_ANCHORED = 0.01
_AT_REST = 1e-3  # of the flow's spread
_SAME_PRESSURE = 0.4  # the least correlation of the simulation's pressure with the chain's
_SLOPE_IN_3D = 0.8  # of the true pressure against the chain's, in isotropic turbulence


class _Piece(NamedTuple):
    name: str
    start: int
    stop: int


@dataclass(frozen=True)
class SensorSummary:
    """What the simulated sensor was like."""

    averaging: float  # the variance of its window, in points²
    noise: float  # as a share of the flow's spread
    kind: str  # of the experiment's recordings; see `Chain.kind`


def sensor_of(pairs: Dataset) -> SensorSummary:
    """The sensor that these pairs were made with."""
    return read_json(pairs.store.path / _SENSOR, SensorSummary)


def pairs_of(dataset: Dataset, spec: DataSpec) -> Dataset:
    """The inputs and targets for this data. They are made on first use."""
    names = tuple(name for name in VELOCITIES if name in dataset.shared_fields)
    if not names:
        raise UserError(
            f"Reconstruction needs a velocity in every domain, and they share only "
            f"{listing(dataset.shared_fields)}. Import it with `fields='u=NAME,v=NAME'`."
        )
    pieces = {d: {s: _pieces(dataset, d, s) for s in SPLITS} for d in dataset.fields}
    source = json.dumps([dataset.contents, pieces, spec.window, _about(dataset)])
    path = cache_folder() / f"pairs-v{_VERSION}" / hashlib.sha256(source.encode()).hexdigest()[:24]
    store = open_store(made_once(path, _Maker(dataset, names, pieces, spec.window).write))

    infos = {d: [store.info(d, name) for name in store.names(d)] for d in store.domains}
    fields = {
        d: tuple(f for f in (*names, "p") if f in each[0].fields) for d, each in infos.items()
    }
    framing = Framing(spec.frames, 0, input_names(fields.get("sim", names)))
    windows = {
        domain: {
            split: Windows.within(
                {t.name: range(t.frames) for t in each if split in t.name}, framing
            )
            for split in SPLITS
        }
        for domain, each in infos.items()
    }
    return dataclasses.replace(dataset, store=store, fields=fields, parameters=(), windows=windows)


def _about(dataset: Dataset) -> list:
    """What the chain uses besides the values."""
    infos = (dataset.store.info(d, name) for d, names in dataset.contents.items() for name in names)
    return [repr(dataset.store.corrections), *((t.dt, t.x, t.y, t.units) for t in infos)]


def _pieces(dataset: Dataset, domain: str, split: str) -> list[_Piece]:
    """Stretches of the split's frames, evenly spread or repeated to a fixed number of points."""
    windows, points, found = dataset.windows[domain][split], math.prod(dataset.grid(domain)), []
    longest = max(_PIECE_POINTS // points, 2 * windows.frames, _SHORTEST_PIECE)
    for name, frames in windows.covered().items():
        for stretch in np.split(frames, np.flatnonzero(np.diff(frames) > 1) + 1):
            parts = np.array_split(stretch, -(-len(stretch) // longest)) if len(stretch) else []
            found += [_Piece(name, int(part[0]), int(part[-1]) + 1) for part in parts]
    size = points * np.mean([piece.stop - piece.start for piece in found])
    count = min(max(int(_POINTS[split] / size), _FEWEST_PIECES[split]), _MOST_REPEATS * len(found))
    return [found[i * len(found) // count] for i in range(count)]


class _Maker:
    """Writes the store. A trajectory's chain is fitted once, to training frames if it has any."""

    def __init__(self, dataset: Dataset, names: Sequence[str], pieces: dict, window: float) -> None:
        self._dataset, self._names, self._pieces, self._window = dataset, names, pieces, window
        self._chains: dict[tuple[str, str], Chain] = {}
        self._kind = ""  # that of the first recording, which is measured if any is

    def write(self, path: Path) -> None:
        total = sum(len(each) for splits in self._pieces.values() for each in splits.values())
        with progress(doing="Reconstructing the training frames (once)", total=total) as bar:
            self._sensor = self._estimated_sensor()
            self._pressure_scale = self._matched_pressure()
            for domain in self._pieces:
                pairs = self._pairs(domain, bar)
                add_trajectories(path, domain, pairs, description=self._dataset.store.description)
        summary = SensorSummary(
            self._sensor.averaging, float(np.mean(self._sensor.noise)), self._kind
        )
        write_json(path / _SENSOR, vars(summary))

    def _estimated_sensor(self) -> Sensor:
        if "exp" not in self._pieces:
            return Sensor(noise=0.05, faults=None, averaging=self._window**2 / 12)
        sensor = estimated_sensor(self._measurements("exp", lambda raw: raw), self._window)
        if self._window or not sensor.averaging or "sim" not in self._pieces:
            return sensor
        # The estimate is biased by differences and smoothing. The simulation shows by how much.
        rng = np.random.default_rng(0)
        simulated = self._measurements("sim", lambda true: sensor.measure(true, rng, spread(true)))
        again = estimated_sensor(simulated).averaging
        factor = np.clip(sensor.averaging / again, 0.5, 1.2) if again else 1
        return dataclasses.replace(sensor, averaging=float(factor * sensor.averaging))

    def _measurements(
        self, domain: str, measure: Callable[[Velocity], Velocity]
    ) -> list[Measurement]:
        found = []
        for piece in [*dict.fromkeys(self._pieces[domain]["train"])][:_PIECES_FOR_SENSOR]:
            raw = measure(self._read(domain, piece)[0])
            _, cleaner, plan = self._chain(domain, piece, raw)
            noise = np.zeros(len(raw)) if cleaner.noise is None else cleaner.noise
            found.append(Measurement(raw, *cleaned(cleaner, raw), noise, plan))
        return found

    def _matched_pressure(self) -> float:
        """The factor from the chain's pressure to the simulation's, or 0 if it cannot be taught."""
        if "p" not in self._dataset.fields.get("sim", ()):
            return 0
        velocity, fields = self._read("sim", piece := self._pieces["sim"]["train"][0])
        chain = self._chain("sim", piece, self._measured(velocity, np.random.default_rng(0)))
        if not (chain.plan and self._kind and chain.kind == self._kind):
            return 0
        if not all(each.kind for each in self._chains.values()):
            return 0
        ours = chain.inputs(velocity)["p_chain"]
        theirs = _centred(chain.plan, fields["p"])
        ours, theirs = (q[np.isfinite(ours + theirs)].astype(float) for q in (ours, theirs))
        is_alike = ours @ theirs > _SAME_PRESSURE * np.sqrt((ours @ ours) * (theirs @ theirs))
        slope = float(ours @ theirs / (ours @ ours)) if is_alike else 0
        if chain.plan.is_planar or not slope:
            return slope
        # A plane shows the simulation's density only roughly, so take a usual one if it is near.
        in_pascals = self._dataset.store.info("sim", piece.name).units.get("p") == "Pa"
        usual = FLUIDS["air"][0] if in_pascals else 1.0, FLUIDS["water"][0]
        near = (x for x in usual if 0.6 < slope / (_SLOPE_IN_3D * x) < 1.6)
        return next(near, slope / _SLOPE_IN_3D)

    def _pairs(self, domain: str, bar: tqdm) -> Iterator[Recording]:
        scale = self._pressure_scale
        wanted = input_names([*self._names, "p"] if scale else self._names)
        for split, pieces in self._pieces[domain].items():
            for number, piece in enumerate(pieces):
                rng = np.random.default_rng([DOMAINS.index(domain), SPLITS.index(split), number])
                velocity, fields = self._read(domain, piece)
                if domain == "sim":
                    measured = self._measured(velocity, rng)
                    chain = self._chain(domain, piece, measured)
                    inputs = chain.inputs(measured, scale)
                    targets = {n: fields[n] + 0 * inputs["edge"] for n in self._names}
                    if scale and chain.plan:
                        targets["p"] = _centred(chain.plan, fields["p"] + 0 * inputs["p_chain"])
                else:
                    hidden = clusters(velocity.shape[1:], rng)
                    chain = self._chain(domain, piece, np.where(hidden, np.nan, velocity))
                    inputs, targets = chain.hiding(velocity, hidden, 1.0 * bool(scale))
                    targets = _anchored(targets, inputs, rng) if split == "train" else targets
                inputs = {name: inputs.get(name, np.nan * velocity[0]) for name in wanted}
                recording = self._recording(domain, piece, inputs | targets)
                yield dataclasses.replace(recording, name=f"{split}{number}")
                bar.update()

    @property
    def _has_snapshots(self) -> bool:
        """Whether the experiment is not time-resolved, and so the simulation must not be."""
        return self._kind.endswith("snapshots")

    def _measured(self, velocity: Velocity, rng: np.random.Generator) -> Velocity:
        lost = clusters(velocity.shape[1:], rng)
        return np.where(lost, np.nan, self._sensor.measure(velocity, rng, spread(velocity)))

    def _read(self, domain: str, piece: _Piece) -> tuple[Velocity, Frames]:
        """A solver may write a body as fluid at rest. PIV would see nothing there."""
        fields = self._dataset.store.read(domain, *piece)
        if domain == "sim" and self._has_snapshots:
            order = np.random.default_rng(0).permutation(piece.stop - piece.start)
            fields = {name: x[order] for name, x in fields.items()}
        velocity = np.stack([fields[name] for name in self._names])
        if domain == "sim":
            at_rest = (np.abs(velocity) < _AT_REST * spread(velocity)).all((0, 1))
            velocity = np.where(at_rest, np.nan, velocity)
        return velocity, fields

    def _recording(self, domain: str, piece: _Piece, fields: Frames) -> Recording:
        t = self._dataset.store.info(domain, piece.name)
        x, y = (None if axis is None else np.array(axis) for axis in (t.x, t.y))
        return Recording.of(piece.name, fields, dt=t.dt, x=x, y=y, units=t.units)

    def _chain(self, domain: str, piece: _Piece, velocity: Velocity) -> Chain:
        if (key := (domain, piece.name)) not in self._chains:
            if not np.isfinite(velocity).all(0).any():
                raise UserError(
                    f"Frames {piece.start} to {piece.stop - 1} of {domain}/{piece.name} have no "
                    "valid vector. Import the trajectory without them."
                )
            cleaner, plan = fit_cleaner(sample := Sample.of([velocity])), None
            if tuple(self._names[:2]) == ("u", "v"):
                about = self._recording(
                    domain, piece, dict(zip(self._names, velocity, strict=True))
                )
                verdict = check(sample.stretches[0], about)
                if _is_sound(verdict, Sampling.of(about)):
                    no_time = "there are only snapshots" * self._has_snapshots or verdict.no_time
                    verdict = dataclasses.replace(verdict, has_signs=False, no_time=no_time)
                    plan = plan_pressure(about, cleaner, velocity, Physics(), verdict, force=True)
            self._chains[key] = Chain(self._names, cleaner, plan)
            if len(self._chains) == 1:
                self._kind = self._chains[key].kind
        return self._chains[key]


def _is_sound(verdict: Verdict, given: Sampling) -> bool:
    """Training never rewrites a recording, so one that is at fault teaches no pressure."""
    is_changed = verdict.reading == "exchanged" or verdict.sampling.spacing != given.spacing
    return not (verdict.refusal or is_changed)


def _centred(plan: PressurePlan, p: np.ndarray) -> np.ndarray:
    """The pressure less its mean in each region and frame, as the chain gives it."""
    return centred(np.where(plan.grid.fluid, p, np.nan))[0].astype(np.float32)


def _anchored(targets: Frames, inputs: Frames, rng: np.random.Generator) -> Frames:
    """Adds the chain's values at a few measured points, where the loss would otherwise be blind."""
    chosen = rng.random(inputs["edge"].shape) < _ANCHORED
    return {
        name: np.where(chosen & np.isfinite(inputs[f"{name}_raw"]), inputs[f"{name}_chain"], x)
        for name, x in targets.items()
    }
