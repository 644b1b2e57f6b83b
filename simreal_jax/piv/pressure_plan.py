"""Deciding which pressure a recording allows, after checking its units and the sign of v."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from simreal_jax.data.conditions import spacing, time_step
from simreal_jax.data.recording import Recording
from simreal_jax.data.units import INDEX, Units, factor, in_si
from simreal_jax.errors import UserError
from simreal_jax.piv import pressure
from simreal_jax.piv.cleaning import Cleaner, cleaned
from simreal_jax.piv.kinematics import kinematics, mirrored_message, units_message
from simreal_jax.piv.regions import Fluid, Velocity

Pressure = Float[np.ndarray, "time y x"]

NO_VISCOSITY = "Viscous stresses are left out. To include them, give `viscosity`."

_OUT_OF_PLANE = 0.25  # the largest accepted RMS of w, relative to that of the speed in the plane
_WELL_RESOLVED = 0.85  # the correlation of successive frames; a sine wave has it at 11 per period
_FRAMES_TO_JUDGE = 20  # fewer frames underestimate that correlation
_FRAMES_TO_CHECK = 64


@dataclass(frozen=True)
class Physics:
    """What the user says about the fluid. The units are SI if the velocity's unit is known."""

    density: float = 1.0
    viscosity: float = 0.0  # kinematic
    reference: Sequence[float] | None = None  # the (x, y) at which p is zero

    def __post_init__(self) -> None:
        if not 0 < self.density < math.inf:
            raise UserError(f"`density` is {self.density:g}. Give a number above zero.")
        if not 0 <= self.viscosity < math.inf:
            raise UserError(f"`viscosity` is {self.viscosity:g}. Give zero or more.")
        if self.reference is not None and np.shape(self.reference) != (2,):
            raise UserError(f"`reference` takes a point's x and y, not {self.reference!r}.")


@dataclass(frozen=True)
class PressurePlan:
    """Turns clean velocity, in the recording's own units, into pressure."""

    grid: pressure.Integrator
    factors: Float[np.ndarray, "2 1 1 1"]  # bring u and v to the units of the grid and `dt`
    dt: float | None  # without it, there is only the mean pressure
    window: int  # the frames from which ∂u/∂t is taken
    density: float
    viscosity: float
    reference: tuple[int, int] | None  # a row and a column
    unit: str | None
    facts: tuple[str, ...]  # what the pressure is
    warnings: tuple[str, ...]  # why it may be wrong

    def of_frames(self, velocity: Velocity) -> Pressure:
        """The pressure of each of these consecutive frames. It needs `dt`."""
        return self.relative(self.grid.integrated(*self.gradient(velocity)))

    def gradient(self, velocity: Velocity) -> list[pressure.AtPoints]:
        """∂p/∂x and ∂p/∂y of these frames, divided by the density."""
        assert self.dt
        velocity = self.factors * velocity[:2]
        return pressure.gradient(self.grid, velocity, self.dt, self.viscosity, self.window)

    def moments(self, velocity: Velocity) -> Float[np.ndarray, "5 y x"]:
        """These frames' part of the sums that `of_mean` needs."""
        return pressure.moments(self.factors * velocity[:2])

    def of_mean(self, means: Float[np.ndarray, "5 y x"]) -> Pressure:
        """The mean pressure as one frame, from the `moments` divided by the number of frames."""
        return self.relative(pressure.mean_pressure(self.grid, means, self.viscosity)[None])

    def relative(self, p: Pressure) -> Pressure:
        """The pressure as the user asked for it, from p / density with a mean of zero."""
        if self.reference:
            region = self.grid.regions == self.grid.regions[self.reference]
            p = p - region * p[:, *self.reference, None, None]
        return (self.density * p).astype(np.float32)


def plan_pressure(
    recording: Recording, cleaner: Cleaner, sample: Velocity, physics: Physics
) -> PressurePlan:
    """Checks some consecutive frames of u, v and perhaps w."""
    units = _completed(recording.units)
    speed = in_si(units.get("u"))
    wanted = {"x": "m", "y": "m", "t": "s"} if speed else {"y": units.get("x", "")}
    steps, dt = (
        spacing(recording.y, recording.x, units, wanted),
        time_step(recording.dt, units, wanted),
    )
    reference = _nearest(recording, cleaner.fluid, physics.reference)
    factors = np.array([factor(units.get(n), units.get("u")) for n in "uvw"])[:, None, None, None]
    clean, measured = cleaned(cleaner, sample := sample[:, :_FRAMES_TO_CHECK])
    noisy = np.where(measured, sample, clean)[:2]
    clean = clean * factors[: len(sample)]
    about = dataclasses.replace(recording, units=units)
    motion = kinematics({"u": clean[0], "v": clean[1]}, about)

    warnings = _out_of_plane(clean)
    if motion and motion.is_mirrored:
        factors[1] *= -1
        ours = "The pressure is computed with v reversed, and v is written with its own sign."
        warnings.append(f"{mirrored_message('the input')} {ours}")
    if not cleaner.is_time_resolved:
        obstacle = "the frames are not time-resolved, or the flow is steady"
        obstacle = obstacle if recording.shape[0] > 2 else "there are fewer than three frames"
    elif not dt:
        obstacle = "the time step is unknown (give `dt`)"
    elif not steps:
        obstacle = "the points have no coordinates"
    elif motion and motion.has_other_units:
        obstacle = "the units disagree"
        warnings.append(units_message("the input", motion.speed))
    else:
        obstacle = ""
    if not obstacle and cleaner.correlation < _WELL_RESOLVED and len(sample[0]) >= _FRAMES_TO_JUDGE:
        warnings.append(
            f"Successive frames have a correlation of only {cleaner.correlation:.2f}, so ∂u/∂t "
            "misses the fastest motion, and the pressure of small eddies is unreliable."
        )
    if physics.viscosity and not steps:
        raise UserError("`viscosity` needs the points' coordinates. Add x and y, or leave it out.")

    facts = _described(physics, obstacle, bool(speed), recording.shape[0])
    grid = pressure.Integrator(cleaner.fluid, steps or (1, 1))
    if not steps:
        facts.append("The points are taken to be equally far apart in x and in y.")
    if (regions := grid.regions.max()) > 1:
        facts.append(
            f"The fluid has {regions} separate regions. The pressure differences between them are "
            "unknown, and a region without the reference point has a mean of zero."
        )
    window = 0
    if not obstacle and (noise := cleaner.noise) is not None:
        window = pressure.time_window(grid, noisy * factors[:2], noise[:2] * factors[:2].ravel())
    return PressurePlan(
        *(grid, factors[:2] * (speed or 1), None if obstacle else dt, window),
        *(physics.density, physics.viscosity, reference),
        unit="Pa" if speed else None,
        facts=tuple(facts),
        warnings=tuple(warnings),
    )


def _completed(given: Units) -> Units:
    """The units, where an unknown one is that of its partner, or else follows from the speed's."""
    units = dict(given)
    for name, partner in ("uv", "vu", "wu", "xy", "yx"):
        if units.get(partner, INDEX) != INDEX:
            units.setdefault(name, units[partner])
    if in_si(units.get("u")):
        length, _, time = units["u"].partition("/")
        return {"x": length, "y": length, "t": time} | units
    return units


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


def _out_of_plane(velocity: Velocity) -> list[str]:
    u, v, *w = np.nanmean(velocity**2, (1, 2, 3))
    if not w or w[0] <= _OUT_OF_PLANE**2 * (u + v):
        return []
    return [
        f"The out-of-plane component w has an RMS of {np.sqrt(w[0]):.3g}, and the speed in the "
        f"plane has {np.sqrt(u + v):.3g}. Planar pressure is unreliable here, because it leaves "
        "out w ∂u/∂z and w ∂v/∂z."
    ]


def _described(physics: Physics, obstacle: str, is_si: bool, frames: int) -> list[str]:
    facts = []
    if obstacle:
        what = f"the mean pressure of {frames} frames, from their mean flow and Reynolds stresses"
        what = what if frames > 1 else "the pressure that this frame would have in a steady flow"
        facts.append(f"p is {what}. Its change in time is left out, because {obstacle}.")
    zero = "its mean in each frame is zero"
    if physics.reference is not None:
        zero = "it is zero at x = {:g}, y = {:g}".format(*physics.reference)
    unit = "It is in Pa, for a `density` of {:g} kg/m³."
    if not is_si:
        unit = "Its unit is the `density`, {:g}, times the square of the velocity's unit."
    facts.append(f"The pressure is relative: {zero}. {unit.format(physics.density)}")
    if not physics.viscosity:
        facts.append(NO_VISCOSITY)
    return facts
