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
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray
from tqdm import tqdm

from simreal_jax.classical.pairs import Chain
from simreal_jax.data.outliers import VELOCITIES, markers
from simreal_jax.data.recording import Frames, Recording, Stream, strided
from simreal_jax.errors import UserError, check_memory, listing
from simreal_jax.inference import values
from simreal_jax.inference.field_files import checksum
from simreal_jax.piv.cleaning import Cleaner, cleaned, fit_cleaner
from simreal_jax.piv.pressure_plan import NO_VISCOSITY, Physics, PressurePlan, plan_pressure
from simreal_jax.piv.regions import Fluid, Velocity, fluid_points
from simreal_jax.sources.recordings import opened

if TYPE_CHECKING:
    from simreal_jax.inference.correction import Correction

FORMAT = "simreal_jax reconstruction 1"

_BLOCK_POINTS = 2**21  # in a block of frames, and in the sample
_SHORTEST_BLOCK, _LONGEST_BLOCK = 36, 512  # in frames
_STRETCHES, _SHORTEST_STRETCH = 4, 12  # of the sample
_BYTES_PER_VALUE = 100  # of a block, while it is cleaned
# The weight of the later block in the frames that two blocks share. It is constant near their ends.
_FADE = np.clip(np.arange(-2, 10, dtype=np.float32) / 7, 0, 1)[:, None, None]

_log = logging.getLogger(__name__)


def reconstruct(
    dataset: xarray.Dataset | str | os.PathLike[str],
    run: str | os.PathLike[str] | None = None,
    *,
    density: float = 1.0,
    viscosity: float = 0.0,
    reference: Sequence[float] | None = None,
    stride: int = 1,
    level: float | None = None,
    **options: Any,
) -> xarray.Dataset:
    """The frames without gaps, spurious vectors and noise, with their pressure and `measured`.

    `dataset` may also be a path, and `options` are those of `read`. `viscosity` is kinematic, and
    `reference` is the (x, y) at which the pressure is zero. A `run` of the reconstruction task
    corrects the result, and a `level` such as 0.9 adds its bounds. See `docs/reconstructing.md`.
    """
    physics = Physics(density, viscosity, reference)
    with opened(dataset, **options) as recording:
        job = Reconstruction.of(recording, physics, stride, run, level)
        result = job.outline()
        check_memory("The result", result.nbytes, "`simreal reconstruct` writes it to a file.")
        result, written = result.copy(deep=True), dict.fromkeys(result, 0)
        for block in job.blocks():
            for name, x in block.items():
                result[name].values[written[name] : written[name] + len(x)] = x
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

    recording: Recording  # its fields are the velocity's components
    cleaner: Cleaner
    plan: PressurePlan | None  # None without u and v
    example: int  # the number of a frame to show
    correction: "Correction | None" = None

    @classmethod
    def of(
        cls,
        recording: Recording,
        physics: Physics,
        stride: int = 1,
        run: str | os.PathLike[str] | None = None,
        level: float | None = None,
    ) -> "Reconstruction":
        """Reads the recording once, chooses the settings, and logs what it finds."""
        request = None
        if run is not None or level is not None:
            from simreal_jax.inference.correction import Correction, Request  # it loads JAX

            request = Request.of(run, level)
        recording = _velocity_of(recording, stride)
        fluid, stretches, example = _surveyed(recording)
        _check_values(dict(zip(recording.fields, stretches[0], strict=True)))
        cleaner, plan = fit_cleaner(stretches, fluid), None
        if not cleaner.is_time_resolved and recording.shape[0] > 2:
            _log.info("The frames are not time-resolved, or are steady, so each is cleaned alone.")
        if recording.fields[:2] == ("u", "v"):
            plan = plan_pressure(recording, cleaner, stretches[0], physics)
            if request and "p" in request.weights.fields:  # its correction has the viscous stresses
                facts = tuple(fact for fact in plan.facts if fact != NO_VISCOSITY)
                plan = dataclasses.replace(plan, facts=facts)
            for warning in plan.warnings:
                _log.warning("%s", warning)
            for fact in plan.facts:
                _log.info("%s", fact)
        else:
            _log.warning("The pressure is left out, because it needs both u and v.")
        chain = Chain(recording.fields, cleaner, plan)
        correction = Correction.of(request, recording, chain, stretches[0]) if request else None
        return cls(recording, cleaner, plan, example, correction)

    def of_block(self, velocity: Velocity) -> Frames:
        """The components, `measured`, and the pressure of each frame if the plan allows it."""
        if self.correction:
            return self.correction.of_block(velocity)
        clean, measured = cleaned(self.cleaner, velocity)
        p = {"p": self.plan.of_frames(clean)} if self.plan and self.plan.dt else {}
        return {**dict(zip(self.recording.fields, clean, strict=True)), **p, "measured": measured}

    def blocks(self) -> Iterator[Frames]:
        """Each variable's frames in order. A mean pressure comes after all other variables."""
        plan, (frames, *grid) = self.plan, self.recording.shape
        length = max(_SHORTEST_BLOCK, min(_BLOCK_POINTS // math.prod(grid), _LONGEST_BLOCK))
        blocks = _overlapping(_vectors(self.recording, "Reconstructing"), length)
        sums, count = np.zeros((5, *grid)), 0
        for block in _joined(map(self.of_block, blocks)):
            yield block
            if plan and not plan.dt:
                seen = block["measured"].any((1, 2))
                sums += plan.moments(np.stack([block["u"][seen], block["v"][seen]]))
                count += seen.sum()
        if plan and not plan.dt:
            yield from itertools.repeat({"p": plan.of_mean(sums / count)}, frames)

    def outline(self) -> xarray.Dataset:
        """The result's coordinates, units and attributes. Its values take no memory."""
        recording, plan = self.recording, self.plan
        types: dict[str, type] = dict.fromkeys(recording.fields, np.float32)
        types |= {"p": np.float32, "measured": bool} if plan else {"measured": bool}
        units = {name: unit for name, unit in recording.units.items() if name != "p"}
        units |= {"p": plan.unit} if plan and plan.unit else {}
        notes: dict[str, Any] = (
            {"pressure": " ".join([*plan.facts, *plan.warnings])} if plan else {}
        )
        if correction := self.correction:
            notes["correction"], level = " ".join(correction.notes), correction.request.level
            notes |= {"level": float(level)} if level else {}
            for name in correction.request.fields if level else ():
                types |= dict.fromkeys(ends := (f"{name}_lower", f"{name}_upper"), np.float32)
                units |= dict.fromkeys(ends, units[name]) if name in units else {}
        zeros: Frames = {
            n: np.broadcast_to(np.zeros((), t), recording.shape) for n, t in types.items()
        }
        outline = dataclasses.replace(recording, units=units).labelled(zeros, 0, 1)
        return outline.assign_attrs(format=FORMAT, **notes)


def _velocity_of(recording: Recording, stride: int) -> Recording:
    """The recording's velocity at every `stride`-th point. It can be read many times."""
    names = tuple(name for name in VELOCITIES if name in recording.fields)
    if not names:
        raise UserError(
            f"The input has {listing(recording.fields)}, and no velocity. Name its components, as "
            "in `fields='u=NAME,v=NAME'`."
        )
    if "p" in recording.fields:
        _log.warning("The input's own p is not used, and is not copied to the result.")
    if others := [name for name in recording.fields if name not in (*names, "p", "measured")]:
        _log.info("Only the velocity is reconstructed. Leaving out %s.", listing(others))
    frames, shape = recording.frames, (recording.shape[0], *strided(recording.shape[1:], stride))
    assert isinstance(frames, Stream), "only a stream can be read twice"
    size = len(names) * min(shape[0], _SHORTEST_BLOCK) * shape[1] * shape[2]
    check_memory("Reconstructing", _BYTES_PER_VALUE * size, "Keep fewer points with `stride`.")

    def between(start: int, stop: int) -> Iterator[Frames]:
        return ({n: f[n][::stride, ::stride] for n in names} for f in frames.between(start, stop))

    x, y = (axis if axis is None else axis[::stride] for axis in (recording.x, recording.y))
    thinned = Stream(shape[0], between)
    return dataclasses.replace(recording, fields=names, shape=shape, frames=thinned, x=x, y=y)


def _vectors(recording: Recording, title: str) -> Iterator[np.ndarray]:
    """Each frame as (component, y, x), with a progress bar."""
    bar = tqdm(recording.frames, title, recording.shape[0], False, unit="frame", disable=None)
    return (np.array([frame[name] for name in recording.fields], np.float32) for frame in bar)


def _surveyed(recording: Recording) -> tuple[Fluid, list[Velocity], int]:
    """The fluid's points, some stretches of frames with the fullest first, and a frame to show."""
    frames, *grid = recording.shape
    wanted = max(_BLOCK_POINTS // math.prod(grid), _SHORTEST_STRETCH)
    number = 1 if frames <= wanted else min(_STRETCHES, wanted // _SHORTEST_STRETCH)
    length, part = min(frames, wanted) // number, frames // number
    stretches = np.full((number, len(recording.fields), length, *grid), np.nan, np.float32)
    counts, shares = np.zeros(grid, int), np.zeros(frames)
    for t, vectors in enumerate(_vectors(recording, "Reading")):
        counts += (valid := np.isfinite(vectors).all(0))
        shares[t] = valid.mean()
        stretch, place = divmod(t - (part - length) // 2, part)
        if 0 <= stretch < number and place < length:
            stretches[stretch, :, place] = np.where(valid, vectors, np.nan)
    fluid = fluid_points(counts, frames)
    kept = [each for each in stretches if np.isfinite(each[0][:, fluid]).any()]
    if not kept:
        raise UserError(
            f"The input has too few vectors in which {listing(recording.fields)} are all valid. "
            "Check `invalid`, or leave out an empty component with `fields`."
        )
    typical = np.flatnonzero(shares >= np.median(shares[shares > 0]))
    example = int(typical[np.abs(typical - frames // 2).argmin()])
    return fluid, sorted(kept, key=lambda each: np.isnan(each).sum()), example


def _check_values(fields: Frames) -> None:
    values.check_zeros(fields)
    for name, block in fields.items():
        for marker in markers(block):
            _log.warning(
                f"{name} is often exactly {marker:g}. If that marks a missing vector, add "
                f"`invalid='{name}={marker:g}'`."
            )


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
            head[:] = (
                np.where(_FADE < 0.5, before, head) if is_flag else before + _FADE * (head - before)
            )
        yield {name: x[: -len(_FADE)] for name, x in block.items()}
        tail = {name: x[-len(_FADE) :].copy() for name, x in block.items()}
    yield tail
