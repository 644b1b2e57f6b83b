"""The reasons to withhold a pressure, each as a sentence, and to refuse its settings."""

from collections.abc import Sequence

import numpy as np

from simreal_jax.data.recording import Recording
from simreal_jax.errors import UserError
from simreal_jax.piv import pressure
from simreal_jax.piv.checks import Verdict
from simreal_jax.piv.estimator import Estimator
from simreal_jax.piv.fluids import Physics
from simreal_jax.piv.forces import Forces
from simreal_jax.piv.kinematics import Scale
from simreal_jax.piv.regions import Velocity
from simreal_jax.piv.sampling import Sampling

_OUT_OF_PLANE = 0.25  # the largest accepted RMS of w, relative to that of the speed in the plane
SLOW = 0.9  # the correlation of successive frames in a flow that they follow closely
_LEAST_EDDIES = 0.2  # the least share of the fluctuations' energy that Taylor's hypothesis needs
_MOST_UNSTEADY = 100  # ∂u/∂t over (u·∇)u; more is likely a slip of units
FRAMES_FOR_MEAN = 10  # fewer give a mean pressure only if they obey the steady equations


def unsupported(estimator: Estimator, clean: Velocity, no_time: str) -> str:
    """Why the frames' own pressure would be wrong."""
    if no_time and clean.shape[1] < FRAMES_FOR_MEAN:
        return f"Taylor's hypothesis needs the mean flow of {FRAMES_FOR_MEAN} frames, and {no_time}"
    if no_time and _eddy_share(estimator, clean) < _LEAST_EDDIES:
        return (
            "the flow changes without eddies, as waves or a moving body make it do. Only a "
            f"measured ∂u/∂t shows that pressure, and {no_time}"
        )
    if not estimator(clean[:, : max(estimator.window, 12)]).is_useful:
        return "its error would be as large as the pressure itself"
    return ""


def _eddy_share(estimator: Estimator, clean: Velocity) -> float:
    """The share of the fluctuations' energy that vorticity within the view explains."""

    def parts(own: pressure.Integrator, *fields: pressure.AtPoints) -> list[pressure.AtPoints]:
        u, v = estimator.convection.eddies(own, *fields)
        stream = own.split(u, v)[1]
        return [(own.d_dx @ stream) ** 2 + (own.d_dy @ stream) ** 2, u**2 + v**2]

    some = clean[:, :: 1 + clean.shape[1] // 12]
    of_eddies, whole = np.nansum(
        pressure.in_each_frame(estimator.grid, [*some], parts, 2), (1, 2, 3)
    )
    return float(of_eddies / whole) if whole else 1.0


def too_slow(grid: pressure.Integrator, dt: float, clean: Velocity, verdict: Verdict) -> str:
    """A slip of units that no moving eddy has shown. `clean` is in the units of the grid."""
    is_stated = verdict.sampling.is_si and verdict.sampling.has_length
    if verdict.step or is_stated or min(clean.shape[2:]) < 3:
        return ""
    speed, per_frame, per_point = (
        np.sqrt(np.nanmean(q**2)) for q in (clean, np.diff(clean, axis=1), np.diff(clean, axis=3))
    )
    unsteady, convective = per_frame / dt, speed * per_point / grid.spacing[1]
    if unsteady > _MOST_UNSTEADY * convective and per_point > speed / 1000:
        return (
            "the flow changes far faster than it moves, as it seems to if x is in mm and u in m/s. "
            "State the units, as in `units='u=m/s,x=mm,t=s'`"
        )
    return ""


def too_short(found: Sequence[Scale], frames: int, verdict: Verdict) -> str:
    """Over a short time, the mean pressure of a 3-D flow is as wrong as that of one frame."""
    if verdict.is_planar or not found or (correlation := found[0].correlation) < SLOW:
        return ""
    independent = frames * np.sqrt(2 * (1 - correlation)) / np.pi
    if independent >= FRAMES_FOR_MEAN:
        return ""
    return (
        "the flow crosses the plane, so only a mean over a long time is right, and this recording "
        f"has fewer than {FRAMES_FOR_MEAN} independent frames"
    )


def out_of_plane(velocity: Velocity, verdict: Verdict) -> str:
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


def check_units(physics: Physics, verdict: Verdict, recording: Recording) -> None:
    """Refuses a fluid or a viscosity that the recording's units cannot use."""
    if physics.fluid and not verdict.sampling.is_si:
        raise UserError(
            f"The properties of {physics.fluid} are in SI units, and the velocity has no unit that "
            "we know. State the units, as in `units='u=m/s,x=mm,t=s'`."
        )
    if physics.viscosity and not (physics.fluid or Sampling.of(recording).spacing):
        raise UserError("`viscosity` needs the points' coordinates. Add x and y, or leave it out.")


def check_viscosity(
    forces: Sequence[Forces], physics: Physics, verdict: Verdict, is_laminar: bool
) -> None:
    """Refuses a viscosity that is wrong or missing, if that would change the pressure."""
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
