"""Reconstructing a recording's own frames: clean velocity and its pressure, in overlapping blocks.

The recording is read twice. The first pass finds the bodies, and keeps a sample from which all
settings are chosen. The second pass holds only one block of frames at a time.
"""

import dataclasses
import itertools
import logging
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray

from simreal_jax.data.outliers import Marks
from simreal_jax.data.record import velocities_of
from simreal_jax.data.recording import Frames, Recording, strided
from simreal_jax.errors import UserError, check_memory, listing
from simreal_jax.evaluation.conformal import check_level
from simreal_jax.inference.field_files import checksum
from simreal_jax.inference.reconstruction_notes import force_unit, pressure_notes, pressure_unit
from simreal_jax.piv.chain import Chain
from simreal_jax.piv.checks import Verdict, check
from simreal_jax.piv.cleaning import Cleaner, cleaned, fit_cleaner
from simreal_jax.piv.first_pass import changed, first_pass, vectors
from simreal_jax.piv.fluids import Physics
from simreal_jax.piv.means import MeanPressure
from simreal_jax.piv.pressure_plan import FORCES, PressurePlan, plan_pressure
from simreal_jax.piv.regions import Velocity
from simreal_jax.piv.sampling import Sampling
from simreal_jax.piv.uncertainty import half_width
from simreal_jax.sources.bodies import Body, covered, masks_of
from simreal_jax.sources.recordings import opened
from simreal_jax.threads import one_blas_thread
from simreal_jax.waiting import progress

if TYPE_CHECKING:
    from simreal_jax.inference.correction import Correction

FORMAT = "simreal_jax reconstruction 3"

_BLOCK_POINTS = 2**21
_SHORTEST_BLOCK, _LONGEST_BLOCK = 36, 512  # in frames
_BYTES_PER_VALUE = 100  # of a block, while it is cleaned
# The weight of the later block in the frames that two blocks share. It is constant near their ends.
_FADE = np.clip(np.arange(-2, 10, dtype=np.float32) / 7, 0, 1)[:, None, None]

_log = logging.getLogger(__name__)


def reconstruct(
    dataset: xarray.Dataset | str | os.PathLike[str],
    run: str | os.PathLike[str] | None = None,
    *,
    fluid: str | None = None,
    density: float | None = None,
    viscosity: float | None = None,
    reference: Sequence[float] | None = None,
    body: Body | None = None,
    stride: int = 1,
    level: float | None = None,
    force: bool = False,
    **options: Any,
) -> xarray.Dataset:
    """The frames without gaps, spurious vectors and noise, with their pressure and its error.

    `dataset` may also be a path, and `options` are those of `read`. `fluid` is "water" or "air",
    `viscosity` is kinematic, and `reference` is the (x, y) at which the pressure is zero. `body`
    gives outlines or a mask. A `run` of the reconstruction task corrects the result. A `level`
    such as 0.9 adds bounds. `force` takes the input as it is, without the checks. See
    `docs/reconstructing.md`.
    """
    physics = Physics.of(fluid, density, viscosity, reference)
    with one_blas_thread(), opened(dataset, **options) as recording:
        store = options.get("store")
        job = Reconstruction.of(recording, physics, stride, run, level, force, store, body)
        result = job.outline(dataset)
        check_memory("The result", result.nbytes, "`simreal reconstruct` writes it to a file.")
        result, written = result.copy(deep=True), dict.fromkeys(result, 0)
        for block in job.blocks():
            for name, x in block.items():
                values = result[name].values.reshape(-1, *x.shape[1:])
                values[written[name] : written[name] + len(x)] = x
                written[name] += len(x)
    if isinstance(dataset, xarray.Dataset):
        result = _with_coordinates_of(dataset, result)
    return result.assign_attrs(checksum=checksum([v] for v in result.variables.values()))


def _with_coordinates_of(source: xarray.Dataset, result: xarray.Dataset) -> xarray.Dataset:
    """Restores coordinates that reading has rounded, since xarray pairs only equal ones."""
    for axis in (a for a in "tyx" if a in source.indexes and source[a].dtype.kind in "fiu"):
        ours, theirs = result[axis].values, np.sort(source[axis].values)
        step = np.ptp(ours) / len(ours)
        if ours.shape == theirs.shape and np.abs(ours - theirs).max() <= step / 10:
            result = result.assign_coords({axis: (axis, theirs, result[axis].attrs)})
    return result


@dataclass(frozen=True)
class Reconstruction:
    """A recording, and the settings that were chosen for it."""

    recording: Recording  # its fields are the velocity's components, as corrected
    cleaner: Cleaner
    plan: PressurePlan | None  # None without u and v
    sampling: Sampling
    example: int  # the number of a frame to show
    corrections: tuple[str, ...]  # what was changed in the input
    level: float | None = None  # of the bounds
    correction: "Correction | None" = None
    whole: tuple[Velocity, Marks] | None = None  # what `cleaned` gives, if there is only one block

    @classmethod
    def of(
        cls,
        recording: Recording,
        physics: Physics,
        stride: int = 1,
        run: str | os.PathLike[str] | None = None,
        level: float | None = None,
        force: bool = False,
        store: str | None = None,
        body: Body | None = None,
    ) -> "Reconstruction":
        """Reads the recording once, checks it, chooses the settings, and logs what it finds."""
        request = None
        if level is not None:
            check_level(level)
        if run is not None:
            from simreal_jax.inference.correction import Correction, Request  # it loads JAX

            request = Request.of(run, level, store and str(store))
            physics = request.suited(physics)
        masks = None if body is None else masks_of(body, recording)
        recording = _velocity_of(recording, stride)

        def with_bodies(value: float) -> Recording:
            if masks is None:
                return recording
            return covered(recording, lambda frame: masks(frame)[::stride, ::stride], value)

        with progress(doing="Reading", total=recording.shape[0], unit="frame") as bar:
            screen, sample, raw, example = first_pass(with_bodies(np.nan).counted(bar.update))
        names, verdict = recording.fields, Verdict(Sampling.of(recording))
        if (has_plane := names[:2] == ("u", "v")) and not force:
            verdict = check(sample.stretches[0], recording)
        if verdict.refusal:
            raise UserError(f"{verdict.refusal} To take the input as it is, add `force=True`.")
        corrections = (f"These values are not measurements: {screen}.",) * bool(screen)
        for line in (corrections := corrections + verdict.corrections):
            _log.info("%s", line)

        def corrected(velocity: Velocity) -> Velocity:
            return np.stack([*verdict.corrected(dict(zip(names, velocity, strict=True))).values()])

        recording = changed(recording, lambda frame: verdict.corrected(screen(frame)))
        recording = dataclasses.replace(with_bodies(np.inf), dt=verdict.dt or recording.dt)
        if verdict.corrections:
            sample, raw = sample.corrected(corrected), corrected(raw)
        with progress(doing="Learning the flow and its noise"):
            cleaner, plan, whole = fit_cleaner(sample), None, None
            del sample
            if not request and raw.shape[1] == recording.shape[0] <= _block_length(recording):
                whole = cleaned(cleaner, np.stack([*vectors(recording)], 1))
            if has_plane:
                plan = plan_pressure(recording, cleaner, raw, physics, verdict, force, whole)
        if not cleaner.is_time_resolved and recording.shape[0] > 2:
            _log.info("The frames are not time-resolved, or are steady, so each is cleaned alone.")
        chain = Chain(names, cleaner, plan)
        correction = Correction.of(request, recording, chain, raw, force) if request else None
        job = cls(
            recording,
            cleaner,
            plan,
            verdict.sampling,
            example,
            corrections,
            level,
            correction,
            whole,
        )
        for note in job.notes:
            _log.info("%s", note)
        return job

    @property
    def notes(self) -> list[str]:
        """What the pressure is, or why it is withheld."""
        is_learned = bool(self.correction and self.correction.corrects_pressure)
        return pressure_notes(self.plan, self.sampling, is_learned)

    def of_block(self, velocity: Velocity) -> Frames:
        """The components, `measured`, and the pressure of each frame if the plan allows it."""
        if self.correction:
            return self.correction.of_block(velocity)
        return self._with_pressure(*cleaned(self.cleaner, velocity))

    def _with_pressure(self, clean: Velocity, measured: Marks) -> Frames:
        p = self.plan.of_frames(clean) if self.plan and self.plan.has_frames else {}
        return {**dict(zip(self.recording.fields, clean, strict=True)), **p, "measured": measured}

    def _with_force(self, block: Frames) -> Frames:
        if not (self.plan and self.plan.has_force and "p" in block):
            return block
        velocity = np.stack([block["u"], block["v"]])
        return block | self.plan.force(velocity, block["p"], block["p_error"])

    def _with_bounds(self, block: Frames) -> Frames:
        if self.level is None or "p" not in block:
            return block
        width = np.float32(half_width(self.level)) * block["p_error"]
        return block | {"p_lower": block["p"] - width, "p_upper": block["p"] + width}

    def blocks(self) -> Iterator[Frames]:
        """Each variable's frames in order. The mean pressure comes last, as one frame."""
        plan, frames = self.plan, self.recording.shape[0]
        pieces = _overlapping(vectors(self.recording), _block_length(self.recording))
        blocks = [self._with_pressure(*self.whole)] if self.whole else map(self.of_block, pieces)
        mean = MeanPressure(plan) if plan and not plan.no_mean else None
        with progress(doing="Reconstructing", total=frames, unit="frame") as bar:
            for block in _joined(map(self._with_force, blocks)):
                yield self._with_bounds(block)
                if mean:
                    mean.add(block)
                bar.update(len(block["measured"]))
        if plan and mean:
            yield {"p_mean": (p := mean.result())}
            if plan.is_steady:
                frame = self._with_bounds(mean.steady_frame(p))
                yield from itertools.repeat(frame, frames)

    def outline(self, source: object) -> xarray.Dataset:
        """The result's coordinates, units and attributes. Its values take no memory."""
        recording, plan = self.recording, self.plan
        names = [*recording.fields, *("p", "p_error") * bool(plan and not plan.no_frames)]
        units = {name: unit for name, unit in recording.units.items() if name != "p"}
        is_file = isinstance(source, str | os.PathLike)
        about: dict[str, Any] = {"source": Path(str(source)).name if is_file else recording.name}
        about |= {
            "pressure": " ".join(self.notes),
            "input": " ".join(self.corrections) or "as read",
        }
        if (noise := self.cleaner.noise) is not None:
            about["noise"] = float(np.sqrt(np.mean(noise**2)))
        label: dict[str, str] = {}
        if plan:
            about["viscosity"] = float(plan.physics.viscosity or 0)
            about |= {"density": float(plan.physics.density)} if plan.physics.density else {}
            label = pressure_unit(plan.physics, self.sampling)
        if correction := self.correction:
            about["correction"] = " ".join(correction.notes)
        if self.level is not None:
            about["level"] = float(self.level)
            for name in [n for n in names if n == "p" or (correction and n in recording.fields)]:
                names += (ends := [f"{name}_lower", f"{name}_upper"])
                units |= dict.fromkeys(ends, units[name]) if name in units else {}
        types: dict[str, type] = {**dict.fromkeys(names, np.float32), "measured": bool}
        zeros: Frames = {
            n: np.broadcast_to(np.zeros((), t), recording.shape) for n, t in types.items()
        }
        outline = dataclasses.replace(recording, units=units).labelled(zeros, 0, 1)
        if plan and not plan.no_mean:
            outline["p_mean"] = ("y", "x"), zeros["u"][0]
        for name in {"p", "p_error", "p_mean", "p_lower", "p_upper"}.intersection(outline):
            outline[name].attrs.update(label)
        for name in FORCES if plan and plan.has_force else ():
            outline[name] = "t", zeros["u"][:, 0, 0], force_unit(label)
        if "p_error" in outline:
            outline.p_error.attrs["long_name"] = f"standard error of the {label['long_name']}"
        return outline.assign_attrs(format=FORMAT, **about)


def _velocity_of(recording: Recording, stride: int) -> Recording:
    """The recording's velocity at every `stride`-th point. It can be read many times."""
    names = velocities_of(recording.name, recording.fields)
    if others := [name for name in recording.fields if name not in (*names, "measured")]:
        _log.info("Only the velocity is used. Leaving out the input's %s.", listing(others))
    shape = recording.shape[0], *strided(recording.shape[1:], stride)
    size = len(names) * min(shape[0], _SHORTEST_BLOCK) * shape[1] * shape[2]
    check_memory("Reconstructing", _BYTES_PER_VALUE * size, "Keep fewer points with `stride`.")
    x, y = (axis if axis is None else axis[::stride] for axis in (recording.x, recording.y))
    thinned = changed(recording, lambda frame: {n: frame[n][::stride, ::stride] for n in names})
    return dataclasses.replace(thinned, fields=names, shape=shape, x=x, y=y)


def _block_length(recording: Recording) -> int:
    """The most frames that are cleaned together."""
    frames = _BLOCK_POINTS // math.prod(recording.shape[1:])
    return max(_SHORTEST_BLOCK, min(frames, _LONGEST_BLOCK))


def _overlapping(frames: Iterator[np.ndarray], length: int) -> Iterator[Velocity]:
    """Blocks of up to `length` frames, each of which repeats the last frames of the one before."""
    block: list[np.ndarray] = []
    while new := list(itertools.islice(frames, length - len(block))):
        yield np.stack(block := block + new, 1)
        block = block[-len(_FADE) :]


def _joined(blocks: Iterable[Frames]) -> Iterator[Frames]:
    """Fades from each block into the next, so that no seam shows."""
    tail: Frames = {}
    for block in blocks:
        for name, before in tail.items():
            head = block[name][: len(_FADE)]
            is_flag = head.dtype == bool
            head[:] = np.where(_FADE < 0.5, before, head) if is_flag else _faded(before, head)
        yield {name: x[: -len(_FADE)] for name, x in block.items()}
        tail = {name: x[-len(_FADE) :].copy() for name, x in block.items()}
    yield tail


def _faded(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """If either block leaves a value out, the block that has more frames around it decides."""
    between = before + _FADE * (after - before)
    return np.where(np.isnan(between), np.where(_FADE < 0.5, before, after), between)
