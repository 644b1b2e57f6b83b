"""Deciding which pressure a recording allows: that of each frame, only the mean, or none."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy import ndimage

from simreal_jax.data.outliers import Marks
from simreal_jax.data.recording import Recording
from simreal_jax.errors import UserError
from simreal_jax.piv import pressure
from simreal_jax.piv.checks import Verdict
from simreal_jax.piv.cleaning import Cleaner, cleaned
from simreal_jax.piv.fluids import Physics
from simreal_jax.piv.forces import Forces, forces_of
from simreal_jax.piv.kinematics import Scale, liveliest, scales
from simreal_jax.piv.regions import Fluid, Velocity
from simreal_jax.piv.sampling import Sampling

Pressure = Float[np.ndarray, "time y x"]

_OUT_OF_PLANE = 0.25  # the largest accepted RMS of w, relative to that of the speed in the plane
# With more change of phase from frame to frame, and less correlation, p is wrong by over 15%.
_MOST_TURN, _LEAST_CORRELATION = 0.75, 0.7
_SLOW = 0.9  # the correlation of successive frames in a flow that they follow closely
_MOST_NOISE = 0.4  # of each frame's pressure, as a share of its RMS value
_MOST_UNSTEADY = 100  # ∂u/∂t over (u·∇)u; more is likely a slip of units
_FRAMES_FOR_MEAN = 10  # fewer give a mean pressure only if they obey the steady equations
_STEADY, _UNSTEADY = 0.15, 0.3  # the `imbalance` that proves each
_TOO_FEW = (
    f"the flow does not obey the steady equations, so a mean needs at least {_FRAMES_FOR_MEAN} "
    "frames"
)


@dataclass(frozen=True)
class PressurePlan:
    """Turns clean velocity, in the recording's own units, into pressure."""

    grid: pressure.Integrator
    factors: Float[np.ndarray, "2 1 1 1"]  # bring u and v to the units of the grid and `dt`
    dt: float | None  # without it, the frames have no pressure of their own
    window: int  # the frames from which ∂u/∂t is taken
    physics: Physics
    reference: tuple[int, int] | None  # a row and a column
    step: float | None = None  # for the mean of ∂u/∂t, if the frames follow the flow
    is_steady: bool = False  # so that the mean pressure is that of each frame
    no_frames: str = ""  # why the pressure of each frame is withheld
    no_mean: str = ""  # why the mean pressure is withheld too

    def balance(self, velocity: Velocity, rest: bool = False) -> Float[np.ndarray, "part time y x"]:
        """p / density of these consecutive frames. `rest` adds the parts of ∇p that it misses."""
        assert self.dt
        velocity, viscosity = self.factors * velocity[:2], self.physics.viscosity or 0
        return pressure.balance(self.grid, velocity, self.dt, viscosity, self.window, rest)

    def of_frames(self, velocity: Velocity) -> Pressure:
        """The pressure of each of these consecutive frames."""
        return self.relative(self.balance(velocity)[0])

    def of_mean(self, means: Float[np.ndarray, "7 y x"]) -> Pressure:
        """The mean pressure as one frame. See `pressure.mean_pressure`."""
        if not (fluid := np.isfinite(means).all(0)).any():
            return np.full((1, *fluid.shape), np.nan, np.float32)
        mean = pressure.mean_pressure(self.grid.within(fluid), means, self.physics.viscosity or 0)
        return self.relative(mean[None])

    def relative(self, p: Pressure, density: float | None = None) -> Pressure:
        """The pressure as the user asked for it, from p / density with any level."""
        p, regions = pressure.centred(p)
        if self.reference:
            at = np.s_[:, *self.reference, None, None]
            p = p - (regions == regions[at]) * p[at]  # a frame that covers the point becomes NaN
        return ((density or self.physics.density or 1) * p).astype(np.float32)


def plan_pressure(
    recording: Recording,
    cleaner: Cleaner,
    sample: Velocity,
    physics: Physics,
    verdict: Verdict,
    force: bool = False,
    result: tuple[Velocity, Marks] | None = None,
) -> PressurePlan:
    """Judges some consecutive frames of u, v and perhaps w, which `verdict` has corrected.

    With `force`, it neither refuses a viscosity nor withholds a pressure that can be computed.
    `result` is what `cleaned` gives for the sample, if that is already known.
    """
    sampling, fluid = verdict.sampling, pressure.wide_parts(cleaner.fluid)
    reference = _nearest(recording, fluid, physics.reference)
    factors = sampling.factors * np.reshape([1, -1 if verdict.is_mirrored else 1, 1], (3, 1, 1, 1))
    sample = sample[:, (frames := liveliest(sample))]
    clean, measured = (
        (result[0][:, frames], result[1][frames]) if result else cleaned(cleaner, sample)
    )
    noisy = np.where(measured, sample, clean) * factors[: len(clean)]
    clean = clean * factors[: len(clean)]
    grid = pressure.Integrator(fluid, sampling.spacing or (1, 1))
    step, why = verdict.step, _without_time(recording, cleaner, verdict)
    dt = None if why else sampling.dt
    window, noise = 0, 0.0
    if dt and cleaner.noise is not None:
        window, noise = _time_window(grid, noisy, cleaner.noise[:2] * factors[:2].ravel())
    found = scales(clean, grid.spacing) if np.isfinite(clean).any() else []
    is_steady = not cleaner.is_time_resolved and (not found or found[-1].is_steady)
    if is_steady and force:
        why = ""
    plan = PressurePlan(grid, factors[:2], dt, window, physics, reference, step, is_steady, why)
    _check_units(physics, verdict, recording)
    if force:
        return plan

    forces = forces_of(found, dt or step, window)
    no_mean = verdict.no_pressure or _out_of_plane(clean, verdict)
    no_mean = no_mean or _too_short(found, recording.shape[0], verdict)
    if not no_mean:
        _check_viscosity(forces, physics, verdict, is_laminar=bool(is_steady or dt or step))
    if dt:
        why = verdict.no_time or _unresolved(found) or _noisy(plan, clean, noise)
        no_mean = no_mean or _too_slow(plan, clean, verdict)
        if not verdict.no_time and found and found[0].correlation > _SLOW:
            plan = dataclasses.replace(plan, step=dt)
    elif not step:
        imbalance = min((each.imbalance(physics.viscosity or 0) for each in forces[:2]), default=0)
        is_few = recording.shape[0] < (2 if is_steady else _FRAMES_FOR_MEAN)
        if not no_mean and is_few and imbalance > _UNSTEADY:
            no_mean = _TOO_FEW
        is_steady &= imbalance < _STEADY
    why = no_mean or ("" if is_steady else why)
    return dataclasses.replace(plan, is_steady=is_steady, no_frames=why, no_mean=no_mean)


def _without_time(recording: Recording, cleaner: Cleaner, verdict: Verdict) -> str:
    """Why ∂u/∂t cannot be computed at all."""
    if recording.shape[0] < 3:
        return "there are fewer than three frames"
    if not cleaner.is_time_resolved:
        return "the frames are not time-resolved, or hardly change"
    if not verdict.sampling.dt:
        return "the time step is unknown. Give `dt`"
    return "" if Sampling.of(recording).spacing else "the points have no coordinates"


def _time_window(
    grid: pressure.Integrator, noisy: Velocity, noise: Float[np.ndarray, " 2"]
) -> tuple[int, float]:
    """`pressure.time_window` of the first stretch of frames, where no body passes."""
    is_seen = np.isfinite(noisy[0]).any((1, 2))
    stretches, _ = ndimage.label(is_seen)
    noisy = noisy[:, stretches == 1]
    if noisy.shape[1] < 3 or not (fluid := np.isfinite(noisy[0]).all(0) & grid.fluid).any():
        return 0, 0.0
    return pressure.time_window(grid.within(fluid), noisy, noise)


def _unresolved(found: Sequence[Scale]) -> str:
    if not found or found[0].turn < _MOST_TURN or found[0].correlation > _LEAST_CORRELATION:
        return ""
    return "the flow changes too much between frames to give ∂u/∂t"


def _too_slow(plan: PressurePlan, clean: Velocity, verdict: Verdict) -> str:
    """A slip of units that no moving eddy has shown. `clean` is in the units of the plan."""
    is_stated = verdict.sampling.is_si and verdict.sampling.has_length
    if verdict.step or is_stated or not plan.dt or min(clean.shape[2:]) < 3:
        return ""
    speed, per_frame, per_point = (
        np.sqrt(np.nanmean(q**2)) for q in (clean, np.diff(clean, axis=1), np.diff(clean, axis=3))
    )
    unsteady, convective = per_frame / plan.dt, speed * per_point / plan.grid.spacing[1]
    if unsteady > _MOST_UNSTEADY * convective and per_point > speed / 1000:
        return (
            "the flow changes far faster than it moves, as it seems to if x is in mm and u in m/s. "
            "State the units, as in `units='u=m/s,x=mm,t=s'`"
        )
    return ""


def _noisy(plan: PressurePlan, clean: Velocity, noise: float) -> str:
    if not (noise and plan.dt):
        return ""
    p = plan.balance(clean[:2, : max(plan.window, 5)] / plan.factors)[0]
    middle = p[len(p) // 3 : -(len(p) // 3) or None]
    if np.isfinite(middle).any() and noise / plan.dt > _MOST_NOISE * np.nanstd(middle):
        return "the flow changes too little between frames, beside its noise. Add `time_stride`"
    return ""


def _too_short(found: Sequence[Scale], frames: int, verdict: Verdict) -> str:
    """Over a short time, the mean pressure of a 3-D flow is as wrong as that of one frame."""
    is_3d = verdict.no_time and not verdict.is_planar
    if not (is_3d and found) or (correlation := found[0].correlation) < _SLOW:
        return ""
    independent = frames * np.sqrt(2 * (1 - correlation)) / np.pi
    if independent >= _FRAMES_FOR_MEAN:
        return ""
    return (
        "the flow crosses the plane, so only its mean pressure over a long time can be right, and "
        f"this recording has fewer than {_FRAMES_FOR_MEAN} independent frames"
    )


def _out_of_plane(velocity: Velocity, verdict: Verdict) -> str:
    """A large w is harmless only if nothing changes along z, so that there is no divergence."""
    if len(velocity) < 3 or verdict.is_planar:
        return ""
    u, v, w = np.nanmean(velocity**2, (1, 2, 3))
    if w <= _OUT_OF_PLANE**2 * (u + v) or np.nanmean(np.nanmean(velocity[2], 0) ** 2) < w / 2:
        return ""
    return (
        f"w has an RMS of {np.sqrt(w / (u + v)):.2g} times the speed in the plane, and a plane "
        "does not show w ∂u/∂z and w ∂v/∂z"
    )


def _check_units(physics: Physics, verdict: Verdict, recording: Recording) -> None:
    if physics.fluid and not verdict.sampling.is_si:
        raise UserError(
            f"The properties of {physics.fluid} are in SI units, and the velocity has no unit that "
            "we know. State the units, as in `units='u=m/s,x=mm,t=s'`."
        )
    if physics.viscosity and not (physics.fluid or Sampling.of(recording).spacing):
        raise UserError("`viscosity` needs the points' coordinates. Add x and y, or leave it out.")


def _check_viscosity(
    forces: Sequence[Forces], physics: Physics, verdict: Verdict, is_laminar: bool
) -> None:
    if not forces or physics.viscosity == 0:
        return
    given, sampling = physics.viscosity or 0, verdict.sampling
    is_laminar &= verdict.is_planar
    shown = forces[0].viscosity if is_laminar else None
    is_hidden = is_laminar and any(each.hides_viscosity for each in forces)
    unit = " m²/s" if sampling.is_si else ""
    size = f" of about {shown:.2g}{unit}" if shown else ""
    is_wrong = (forces[0] if shown else forces[-1]).contradicts(given) and bool(given or shown)
    if given and is_hidden and sampling.is_si and not (sampling.has_length or verdict.step):
        raise UserError(
            "Viscous stresses carry this pressure, so it depends on the unit of x and y. State "
            "it, as in `units='x=mm'`."
        )
    if not given and (is_hidden or is_wrong):
        raise UserError(
            f"Viscous stresses may carry much of this pressure. Give the kinematic `viscosity`"
            f"{size}, or `fluid='water'`. To leave them out, give `viscosity='0'`."
        )
    if is_wrong and not is_hidden:
        raise UserError(
            f"The flow contradicts a `viscosity` of {given:g}: it shows "
            f"{f'one{size}' if shown else 'far less'}. Give the kinematic viscosity, which is the "
            "dynamic one divided by the density: 1e-6 m²/s for water. Also check `units`."
        )


def _nearest(
    recording: Recording, fluid: Fluid, point: Sequence[float] | None
) -> tuple[int, int] | None:
    """The row and column of the reference point."""
    if point is None:
        return None
    found = []
    axes = recording.x, recording.y
    for name, value, axis, size in zip("xy", point, axes, fluid.shape[::-1], strict=True):
        axis = np.arange(size) if axis is None else axis
        distance = np.abs(axis - value)
        if not distance.min() <= np.ptp(axis) / max(size - 1, 1):
            raise UserError(
                f"`reference` has {name} = {value:g}. Give a point in the view, where {name} is "
                f"from {axis.min():g} to {axis.max():g}."
            )
        found.append(int(distance.argmin()))
    if not fluid[found[1], found[0]]:
        raise UserError("`reference` is in a body or a shadow. Give a point with valid vectors.")
    return found[1], found[0]
