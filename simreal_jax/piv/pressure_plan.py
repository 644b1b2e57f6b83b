"""Deciding which pressure a recording allows: that of each frame, only the mean, or none."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy import ndimage

from simreal_jax.data.outliers import Marks
from simreal_jax.data.recording import Frames, Recording
from simreal_jax.errors import UserError
from simreal_jax.piv import pressure, withholding
from simreal_jax.piv.checks import Verdict
from simreal_jax.piv.cleaning import Cleaner, cleaned
from simreal_jax.piv.convection import Convection
from simreal_jax.piv.estimator import Estimate, Estimator
from simreal_jax.piv.fluids import Physics
from simreal_jax.piv.forces import forces_of
from simreal_jax.piv.jitter import has_jitter
from simreal_jax.piv.kinematics import liveliest, scales
from simreal_jax.piv.loads import bodies_in_view, loads
from simreal_jax.piv.regions import Fluid, Velocity
from simreal_jax.piv.sampling import Sampling
from simreal_jax.piv.uncertainty import ErrorModel
from simreal_jax.piv.withholding import FRAMES_FOR_MEAN, SLOW

Pressure = Float[np.ndarray, "time y x"]

FORCES = "force_x", "force_y", "force_error"
_FRAMES_FOR_STREAM = 30  # with fewer, the cleaner has no mean flow
_STEADY, _UNSTEADY = 0.15, 0.3  # the `imbalance` that proves each
_TOO_FEW = (
    f"the flow does not obey the steady equations, so a mean needs at least {FRAMES_FOR_MEAN} "
    "frames"
)


@dataclass(frozen=True)
class PressurePlan:
    """Turns clean velocity, in the recording's own units, into pressure."""

    estimator: Estimator
    factors: Float[np.ndarray, "2 1 1 1"]  # bring u and v to the units of the grid and `dt`
    physics: Physics
    reference: tuple[int, int] | None  # a row and a column
    is_planar: bool
    has_body: bool  # whether one lies wholly in the view
    step: float | None = None  # for the mean of ∂u/∂t, if the frames follow the flow
    is_steady: bool = False  # so that the mean pressure is that of each frame
    no_time: str = ""  # why ∂u/∂t is not measured
    no_frames: str = ""  # why the pressure of each frame is withheld
    no_mean: str = ""  # why the mean pressure is withheld

    @property
    def grid(self) -> pressure.Integrator:
        """The points that have a pressure, unless a body passes."""
        return self.estimator.grid

    @property
    def dt(self) -> float | None:
        """The time step, if ∂u/∂t is measured."""
        return self.estimator.dt

    @property
    def has_frames(self) -> bool:
        """Whether each frame's pressure is computed from that frame and those around it."""
        return not (self.no_frames or self.is_steady)

    @property
    def has_force(self) -> bool:
        """Whether there is a body, and all that its force needs."""
        is_planar = self.is_planar and not self.estimator.errors.is_axisymmetric
        return (
            self.has_body and is_planar and not self.no_frames and bool(self.dt or self.is_steady)
        )

    def force(self, velocity: Velocity, p: Pressure, p_error: Pressure) -> Frames:
        """The `FORCES` in these consecutive frames, each as (time, 1, 1)."""
        best, density = self.estimator, self.physics.density or 1
        velocity = best.steadied(self.factors * velocity[:2])[0]
        known = self.grid.spacing, best.viscosity, self.dt, best.window
        found = density * loads(velocity, p / density, p_error / density, *known)
        return dict(zip(FORCES, found[..., None, None].astype(np.float32), strict=True))

    def of_frames(self, velocity: Velocity) -> Frames:
        """`p` and `p_error` of these consecutive frames."""
        return self._fields(self.estimator(self.factors * velocity[:2]))

    def error_of_steady(self, velocity: Velocity) -> Pressure:
        """The standard error of a steady flow's pressure. `velocity` is in the grid's units."""
        zero = np.zeros(velocity.shape)
        estimator = dataclasses.replace(self.estimator, convection=Convection(zero, zero))
        return self._fields(estimator(velocity))["p_error"]

    def _fields(self, found: Estimate) -> Frames:
        variance = found.added + found.lacking
        if self.reference:  # its own error is in every value, except in those near it
            y, x = np.indices(variance.shape[1:]) - np.reshape(self.reference, (2, 1, 1))
            apart = 1 - np.exp(-4 * np.hypot(y, x) / min(y.shape))
            variance = apart * (variance + variance[:, *self.reference, None, None])
        error = (self.physics.density or 1) * np.sqrt(variance)
        return {"p": self.relative(found.p), "p_error": error.astype(np.float32)}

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
    noisy = (np.where(measured, sample, clean) * factors[: len(clean)])[:2]
    clean = clean * factors[: len(clean)]
    grid = pressure.Integrator(fluid, sampling.spacing or (1, 1))
    found = scales(clean, grid.spacing) if np.isfinite(clean).any() else []
    step, no_time = verdict.step, _without_time(recording, cleaner, verdict)
    dt = None if no_time else sampling.dt
    is_steady = not cleaner.is_time_resolved and (not found or found[-1].is_steady)
    mean = factors[:2] * cleaner.background[:2]
    if recording.shape[0] < _FRAMES_FOR_STREAM:
        counts = np.isfinite(clean[:2]).sum(1, keepdims=True)
        mean = np.where(counts, np.nansum(clean[:2], 1, keepdims=True) / counts.clip(1), mean)
    too_short = withholding.too_short(found, recording.shape[0], verdict)
    if too_short:  # so that its mean is only more eddies
        mean = mean[..., fluid].mean(-1)[..., None, None] + 0 * mean
    errors = ErrorModel(np.ones(fluid.shape), verdict.is_axisymmetric)
    estimator = Estimator(grid, physics.viscosity or 0, dt, Convection(mean, mean), errors)
    if dt:
        noise = None if cleaner.noise is None else cleaner.noise[:2] * factors[:2].ravel()
        estimator = _with_time(estimator, dt, clean, noisy, noise)
    withholding.check_units(physics, verdict, recording)

    no_pressure = no_frames = no_mean = ""
    if not force:
        forces = forces_of(found, dt or step, estimator.window)
        no_pressure = verdict.no_pressure or withholding.out_of_plane(clean, verdict)
        if not no_pressure:
            withholding.check_viscosity(
                forces, physics, verdict, is_laminar=bool(is_steady or dt or step)
            )
        no_mean = too_short
        if dt:
            no_pressure = no_pressure or withholding.too_slow(grid, dt, clean, verdict)
            step = dt if found and found[0].correlation > SLOW else step
        elif not step:
            rest = min((each.imbalance(physics.viscosity or 0) for each in forces[:2]), default=0)
            is_few = recording.shape[0] < (2 if is_steady else FRAMES_FOR_MEAN)
            no_mean = no_mean or _TOO_FEW * (is_few and rest > _UNSTEADY)
            is_steady &= rest < _STEADY and not no_mean
    if not (no_pressure or is_steady):
        estimator = estimator.fitted(clean[:2])
        no_frames = "" if force else withholding.unsupported(estimator, clean[:2], no_time)
    has_body = bool(bodies_in_view(np.isnan(clean[0]) | ~fluid).any((1, 2)).mean() > 0.25)
    reasons = no_time, no_pressure or no_frames, no_pressure or no_mean
    return PressurePlan(
        estimator,
        factors[:2],
        physics,
        reference,
        verdict.is_planar,
        has_body,
        step,
        is_steady,
        *reasons,
    )


def _without_time(recording: Recording, cleaner: Cleaner, verdict: Verdict) -> str:
    """Why ∂u/∂t cannot be computed at all."""
    if recording.shape[0] < 3:
        return "there are fewer than three frames"
    if not cleaner.is_time_resolved:
        return "the frames are not time-resolved, or hardly change"
    if not verdict.sampling.dt:
        return "the time step is unknown. Give `dt`"
    return verdict.no_time if Sampling.of(recording).spacing else "the points have no coordinates"


def _with_time(
    estimator: Estimator,
    dt: float,
    clean: Velocity,
    noisy: Velocity,
    noise: Float[np.ndarray, " 2"] | None,
) -> Estimator:
    """Looks for jitter, and chooses the window from the first frames, where no body passes."""
    grid = estimator.grid
    estimator = dataclasses.replace(estimator, has_jitter=has_jitter(clean, dt / min(grid.spacing)))
    noisy = noisy[:, ndimage.label(np.isfinite(noisy[0]).any((1, 2)))[0] == 1]
    fluid = np.isfinite(noisy[0]).all(0) & grid.fluid
    if noise is None or noisy.shape[1] < 3 or not fluid.any():
        return estimator
    window = pressure.time_window(grid.within(fluid), estimator.steadied(noisy)[0], noise)
    return dataclasses.replace(estimator, window=window)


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
