"""The check of a recording: which way of reading its file agrees with the laws of a flow.

A reading says what the two components are, which way time runs, and how the units of velocity,
length and time relate. A reading is ruled out only if another one fits clearly better. If the
file's own reading is left, it passes. If one other is left, that is taken. If two are, we stop.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from simreal_jax.data.recording import Frames, Recording
from simreal_jax.data.screen import Screen
from simreal_jax.piv.clusters import Outliers
from simreal_jax.piv.kinematics import (
    Components,
    Scale,
    Transport,
    best_transport,
    liveliest,
    scales,
)
from simreal_jax.piv.regions import Velocity
from simreal_jax.piv.sampling import Sampling

if TYPE_CHECKING:  # the store needs TensorStore, which is slow to import
    from simreal_jax.data.store import Trajectory

AS_GIVEN = "as given"
_COMPONENTS: dict[str, Components] = {
    AS_GIVEN: ((1, 0), (0, 1)),
    "mirrored": ((1, 0), (0, -1)),
    "exchanged": ((0, 1), (1, 0)),
    "turned": ((0, 1), (-1, 0)),
}
_FAULTS = {
    "mirrored": "the sign of v disagrees with y",
    "exchanged": "u and v are exchanged",
    "turned": "u and v are exchanged, and one of them has the wrong sign",
}
_CURES = {
    "mirrored": "`scale='v=-1'`",
    "exchanged": "`fields='u=v,v=u'`, followed by any other fields",
    "turned": "`fields='u=v,v=u'` with `scale='v=-1'`",
}
_RAW_VALUES = 2**17
# Limits of `Scale.divergence`, which is 1/6 in isotropic turbulence.
_PLANAR, _THREE_D, _IMPOSSIBLE = 0.05, 0.27, 0.6
_CLEAR = 0.45  # the largest misfit of the vorticity equation that proves anything
_RESOLVED = 0.5  # the least correlation of successive frames that shows their time step
# The factor by which eddies may be faster or slower than the fluid. They are 0.75 in a wall jet.
_TIGHT, _LOOSE = 1.2, 2.5  # in a planar flow, and in any other
_MILLIMETRES = 1000


@dataclass(frozen=True)
class Verdict:
    """What the check found. By default it is that of a recording which shows nothing."""

    sampling: Sampling  # as corrected
    reading: str = ""  # a key of `_COMPONENTS`, or "backwards"; empty if none is proved
    has_signs: bool = False  # whether the motion of the eddies proves the signs too
    dt: float | None = None  # the file's own time step, if it replaces the user's
    step: float | None = None  # the time step that the motion shows, in the units of `sampling`
    pace: float | None = None  # the spacings in x that a velocity of 1 moves the eddies in a frame
    is_planar: bool = True
    is_axisymmetric: bool = False  # it then counts as planar, although it has divergence
    corrections: tuple[str, ...] = ()  # a sentence for each
    refusal: str = ""  # why no result would be right, and the cure
    no_pressure: str = ""  # why even the mean pressure would be wrong
    no_time: str = ""  # why ∂u/∂t would be wrong

    @property
    def finding(self) -> str:
        """What is wrong with the file and how to cure it, or an empty text."""
        if self.refusal or self.reading not in _FAULTS:
            return self.refusal or " ".join(self.corrections)
        return f"By continuity, {_FAULTS[self.reading]}. Add {_CURES[self.reading]}."

    @property
    def is_mirrored(self) -> bool:
        """Whether the `corrected` v still disagrees with y."""
        return self.reading == "mirrored" and not self.has_signs

    def corrected(self, frames: Frames) -> Frames:
        """The frames with their true u and v. They keep their signs if nothing proves others."""
        if self.reading == "exchanged":
            return frames | {"u": frames["v"], "v": frames["u"]}
        is_reversed = self.reading == "mirrored" and self.has_signs
        return frames | {"v": -frames["v"]} if is_reversed else frames


def frames_to_check(grid: Sequence[int]) -> int:
    """The number of frames of this size that `check_frames` can use in little time."""
    return int(np.clip(_RAW_VALUES // (grid[0] * grid[1]), 12, 64))


def check_frames(frames: Frames, about: "Recording | Trajectory") -> Verdict:
    """`check`, for consecutive frames that may still hold markers and spurious vectors."""
    if not frames.keys() >= {"u", "v"}:
        return Verdict(Sampling.of(about))
    frames = {name: frames[name] for name in "uv"}
    velocity = np.stack([*Screen().with_masks_of(frames)(frames).values()])
    velocity = np.where(np.isfinite(velocity).all(0), velocity, np.nan)
    if np.isfinite(velocity).any():
        velocity = np.where(Outliers.of(velocity).wrong(velocity), np.nan, velocity)
    return check(velocity, about)


def check_components(frames: Frames, spacing: tuple[float, float] | None) -> Verdict:
    """What the components of some frames mean, whatever their time step is."""
    grid = frames[min(frames)].shape[1:]
    frames = {name: x[: frames_to_check(grid)] for name, x in frames.items()}
    about = Recording.of("", frames)
    if spacing:
        y, x = (step * np.arange(size) for step, size in zip(spacing, grid, strict=True))
        about = dataclasses.replace(about, y=y, x=x)
    verdict = check_frames(frames, about)
    return _backwards(verdict) if verdict.step and verdict.step < 0 else verdict


def check(velocity: Velocity, about: "Recording | Trajectory") -> Verdict:
    """Judges consecutive frames of u and v, with NaN for every vector that is not trusted."""
    sampling = Sampling.of(about)
    verdict = Verdict(sampling)
    if not np.isfinite(velocity).any():
        return verdict
    velocity = sampling.factors[:2].astype(np.float32) * velocity[:2]
    velocity = velocity[:, liveliest(velocity)]
    is_square = velocity.shape[2] == velocity.shape[3]
    found = scales(velocity, sampling.spacing or (1, 1))
    if not found:
        return verdict
    if unequal := _stretch(found):
        stretch, is_proved = unequal
        if sampling.spacing:
            return _with_unequal(verdict, stretch, is_proved, is_square)
        found = scales(velocity, (1, stretch))
        verdict = _with_spacing(verdict, (1, stretch))
    left, transports = _possible_readings(found)
    if AS_GIVEN not in left:
        verdict = _with_other(verdict, left, transports, found)
        if verdict.refusal:
            return verdict
    reading = verdict.reading or AS_GIVEN
    if reading == "exchanged" and (is_square or not sampling.spacing):
        return dataclasses.replace(verdict, refusal=_TRANSPOSED)
    if verdict.no_pressure:
        return verdict
    verdict = dataclasses.replace(verdict, reading=reading if len(left) == 1 else "")
    verdict = _with_divergence(verdict, found, _COMPONENTS[reading])
    return _with_clock(verdict, about, found, transports[reading])


def _with_spacing(verdict: Verdict, spacing: tuple[float, float]) -> Verdict:
    sampling = dataclasses.replace(verdict.sampling, spacing=spacing)
    return dataclasses.replace(verdict, sampling=sampling)


def _is_axisymmetric(found: Sequence[Scale], components: Components) -> bool:
    planar = min(scale.divergence(components) for scale in found)
    limit = min(planar / 3, _PLANAR / 2)
    return any(scale.axisymmetric_divergence(components) < limit for scale in found[:2])


def _stretch(found: Sequence[Scale]) -> tuple[float, bool] | None:
    """The factor on x, or on v, that continuity needs, and whether the signs agree with it."""
    scale = max(found[:2], key=lambda each: abs(each.stretching()[0]))
    correlation, ratio = scale.stretching()
    size, strength = max(ratio, 1 / ratio), abs(correlation)
    is_clear = strength > 0.95 and size * strength**2 > 1.25
    is_huge = strength > 0.3 and size > 30  # as when x is in mm and y in m
    if not (is_clear or is_huge):
        return None
    if any(_is_axisymmetric(found, _COMPONENTS[name]) for name in (AS_GIVEN, "mirrored")):
        return None
    eddies = Scale(scale.velocity, (scale.spacing[0], scale.spacing[1] * ratio)).eddies
    return (ratio, correlation < 0) if eddies > 5 or strength > 0.98 else None


def _possible_readings(found: Sequence[Scale]) -> tuple[list[str], dict[str, Transport | None]]:
    """The readings of the components that neither law rules out, and how each carries ω."""
    left, least = set(_COMPONENTS), dict.fromkeys(_COMPONENTS, 1.0)
    for scale in found:
        shares = {name: scale.divergence(each) for name, each in _COMPONENTS.items()}
        least = {name: min(share, least[name]) for name, share in shares.items()}
        # The logarithm of a ratio of variances has a standard error of about 2 / √n.
        ratio = max(1.5, np.exp(5 / np.sqrt(max(scale.eddies, 2))))
        if (best := min(shares[name] for name in left)) < _THREE_D:
            left -= {name for name in left if shares[name] > ratio * best + 0.02}
    if AS_GIVEN not in left and _is_axisymmetric(found, _COMPONENTS[AS_GIVEN]):
        left = {AS_GIVEN}
    names = [name for name in _COMPONENTS if name in left]
    transports = {name: best_transport(found, _COMPONENTS[name]) for name in {AS_GIVEN, *names}}
    misfits = {name: each.misfit if each else 1 for name, each in transports.items()}
    winner = min(names, key=misfits.__getitem__)
    if misfits[AS_GIVEN] < min(_CLEAR, misfits[winner] - 0.25):  # it has divergence of its own
        return [AS_GIVEN], transports
    if misfits[winner] < _CLEAR and (winner == AS_GIVEN or least[winner] < _PLANAR):
        limit = min(misfits[winner] + 0.35, 10 * misfits[winner] + 0.1)
        names = [name for name in names if misfits[name] < limit]
    return names, transports


def _with_other(
    verdict: Verdict, left: Sequence[str], motion: dict[str, Transport | None], found: list[Scale]
) -> Verdict:
    """The file's own reading of the components is ruled out, and these are left."""
    reading = left[0]
    transport = motion[reading]
    is_moving = bool(transport and transport.misfit < _CLEAR and found[-1].correlation > 0)
    faults = " or ".join(_FAULTS[name] for name in left)
    cures = " or ".join(_CURES[name] for name in left)
    if "turned" in left and not is_moving:
        # Read as given, the flow has divergence and no vorticity, as sources and shocks have.
        why = (
            "the flow is far from free of divergence. Either it is compressible or crosses the "
            f"plane, or {faults}; then add {cures}"
        )
        return dataclasses.replace(verdict, no_pressure=why)
    if len(left) > 1 or reading == "turned":
        verdict = dataclasses.replace(verdict, reading=reading if len(left) == 1 else "")
        refusal = f"The flow breaks continuity: {faults}. Add {cures}."
        return dataclasses.replace(verdict, refusal=refusal)
    has_signs = bool(is_moving and transport and transport.step > 0)
    action = "They are exchanged back." if reading == "exchanged" else "v is reversed."
    if reading == "mirrored" and not has_signs:
        action = "Nothing shows whether u or v is reversed, so both keep their signs."
    correction = f"By continuity, {faults}. {action}"
    return dataclasses.replace(
        verdict, reading=reading, has_signs=has_signs, corrections=(correction,)
    )


def _with_divergence(verdict: Verdict, found: Sequence[Scale], components: Components) -> Verdict:
    """Judges whether the flow stays in its plane. An axisymmetric one obeys the same equations."""
    lasting = [x for scale in found if (x := scale.lasting_divergence(components)) is not None]
    share = min(lasting or [scale.divergence(components) for scale in found])
    if share > _PLANAR / 10 and _is_axisymmetric(found, components):
        return dataclasses.replace(verdict, is_axisymmetric=True)
    if share < _PLANAR:
        return verdict
    if min(scale.divergence(components) for scale in found) > _IMPOSSIBLE:
        why = "the vectors are far from free of divergence. Mark any wrong ones with `invalid`"
        return dataclasses.replace(verdict, is_planar=False, no_pressure=why)
    return dataclasses.replace(verdict, is_planar=False)


def _with_clock(
    verdict: Verdict,
    about: "Recording | Trajectory",
    found: Sequence[Scale],
    transport: Transport | None,
) -> Verdict:
    """Compares the motion of the eddies with the direction and the size of the time step."""
    dt, recorded = verdict.sampling.dt, getattr(about, "recorded_dt", None)
    if not (transport and transport.misfit < _CLEAR):
        if recorded and recorded != 1 and _changes(found):
            why = (
                f"`dt` gives {about.dt:g} between frames, the file records {recorded:g}, and the "
                "flow does not show which is true. Leave out `dt`, or add `force=True`"
            )
            return dataclasses.replace(verdict, no_pressure=why)
        return verdict
    step, is_resolved = transport.step, _changes(found)
    slack = _TIGHT if verdict.is_planar and transport.is_sharp else _LOOSE
    if step > 0 and is_resolved and transport.is_sharp:
        dx = (verdict.sampling.spacing or (1, 1))[1]
        verdict = dataclasses.replace(verdict, pace=step * verdict.sampling.factors.item(0) / dx)

    def fits(guess: float) -> bool:
        """Noise makes the best step a little too short."""
        is_near = abs(step) / slack < guess < abs(step) * slack / np.sqrt(1 - transport.misfit)
        return is_near or transport.at(np.sign(step) * guess) < transport.misfit + 0.04

    is_timed = bool(dt and Sampling.of(about).spacing)
    if dt and is_timed:
        if transport.at(dt) < transport.misfit + 0.04 or (step > 0 and fits(dt)):
            return dataclasses.replace(verdict, step=dt if is_resolved else None)
        if 1 < dt / found[-1].passage < 30 and not (recorded or fits(dt)):
            why = (
                "the flow moves too far between frames, which resemble each other only if it is "
                "periodic. If it does not, check `dt` and `units`"
            )
            return dataclasses.replace(verdict, no_time=why)
    if step < 0:
        if not (is_resolved and is_timed):
            return dataclasses.replace(verdict, step=step if is_resolved else None)
        return _backwards(verdict)
    if not (dt and about.dt and is_timed):
        return dataclasses.replace(verdict, step=step if is_resolved else None)

    sampling, said = verdict.sampling, verdict.corrections
    if recorded and fits(own := dt * recorded / about.dt):
        text = f"The eddies move as the file's time step of {recorded:g} says, so `dt` is ignored."
        sampling = dataclasses.replace(sampling, dt=own)
        return dataclasses.replace(
            verdict, sampling=sampling, dt=recorded, step=own, corrections=(*said, text)
        )
    if sampling.spacing and _may_be_in_millimetres(about) and fits(_MILLIMETRES * dt):
        text = "The eddies show that x and y are in a unit 1000 times too small, as mm are for m/s."
        dy, dx = (h / _MILLIMETRES for h in sampling.spacing)
        verdict = dataclasses.replace(verdict, step=dt, corrections=(*said, f"{text} {_ALLOWED}"))
        return _with_spacing(verdict, (dy, dx))
    if not is_resolved:
        return dataclasses.replace(verdict, no_time="the frames are not time-resolved")
    ratio = float(f"{step / dt:.2g}")
    refusal = (
        f"The velocity, the coordinates and the time step disagree: the eddies move {ratio:g} "
        f"times as far in one frame as they say. If the time step is wrong, give `dt='"
        f"{about.dt * ratio / about.time_stride:.2g}'` or its exact value. Otherwise state the "
        "units, as in `units='u=m/s,x=mm,t=s'`, or correct a calibration with `scale`."
    )
    return dataclasses.replace(verdict, refusal=refusal)


def _backwards(verdict: Verdict) -> Verdict:
    refusal = _BACKWARDS_AND_MIRRORED if verdict.reading == "mirrored" else _BACKWARDS
    return dataclasses.replace(verdict, reading="backwards", refusal=refusal)


def _changes(found: Sequence[Scale]) -> bool:
    """Whether the frames follow a change of the flow."""
    return any(scale.correlation > _RESOLVED for scale in found)


def _may_be_in_millimetres(about: "Recording | Trajectory") -> bool:
    speed, length = (about.units.get(name) for name in "ux")
    return (speed, length) in ((None, None), (None, "mm"), ("m/s", None))


def _with_unequal(verdict: Verdict, stretch: float, is_proved: bool, is_square: bool) -> Verdict:
    fault = f"∂u/∂x is {stretch:.2g} times as large as ∂v/∂y"
    cure = "give x and y the same unit, and u and v too, with `units` or `scale`"
    if is_square:
        cure += ", or add `axes='txy'` if the arrays are (t, x, y)"
    if is_proved:
        return dataclasses.replace(verdict, refusal=f"Against continuity, {fault}. Please {cure}.")
    why = f"{fault}. Unless the flow is compressible or crosses the plane, {cure}"
    return dataclasses.replace(verdict, no_pressure=why)


_ALLOWED = "`units='u=m/s,x=mm,t=s'` would state that."
_TRANSPOSED = (
    "The flow obeys its laws only if u and v are exchanged, or x and y. If the arrays are stored "
    "as (t, x, y), add `axes='txy'`. If the components are exchanged, add `fields='u=v,v=u'`."
)
_BACKWARDS = (
    "The eddies move against the velocity. If the frames are in reverse order, add "
    "`scale='t=-1'`. If u and v both have the wrong sign, add `scale='-1'`."
)
_BACKWARDS_AND_MIRRORED = (
    "One component has the wrong sign. If it is u, add `scale='u=-1'`. If it is v, the "
    "frames are also in reverse order, so add `scale='v=-1,t=-1'`."
)
