"""The mean pressure of a recording, from sums that grow as its blocks of frames pass."""

import numpy as np

from simreal_jax.data.recording import Frames
from simreal_jax.piv import pressure
from simreal_jax.piv.pressure_plan import Pressure, PressurePlan
from simreal_jax.piv.regions import Velocity

_MOSTLY = 0.9  # with this share of frames that have no hole, the others are left out
_MEASURED = 0.3  # the largest share of Taylor's hypothesis in frames whose mean is used
_WINDOW = 5  # frames, for a ∂u/∂t that is as accurate at the ends as in the middle


class MeanPressure:
    """It is NaN wherever a moving body, or a gap that was not filled, has been."""

    def __init__(self, plan: PressurePlan) -> None:
        self._plan, grid = plan, plan.grid.fluid.shape
        # Taylor's hypothesis adds nothing to a mean, so the mean equations are then better.
        self._is_of_frames = plan.has_frames and max(plan.estimator.taylor) < _MEASURED
        self._pressure = _Mean(grid)  # over the frames that have any value
        self._pressure_without_holes = _Mean(grid)
        self._moments = _Mean((5, *grid))  # see `pressure.moments`
        self._rates = _Mean((2, *grid))  # ∂u/∂t and ∂v/∂t

    def add(self, block: Frames) -> None:
        """Adds the next clean frames, with their pressure if they have one."""
        if self._is_of_frames:
            self._add_pressure(block["p"])
        else:
            self._add_velocity(self._plan.factors * np.stack([block["u"], block["v"]]))

    def _add_pressure(self, p: Pressure) -> None:
        is_seen = np.isfinite(p).any((1, 2))
        is_whole = (np.isfinite(p) == self._plan.grid.fluid).all((1, 2))
        self._pressure.add(p[is_seen].sum(0, float), is_seen.sum())
        self._pressure_without_holes.add(p[is_whole].sum(0, float), is_whole.sum())

    def _add_velocity(self, velocity: Velocity) -> None:
        is_seen = np.isfinite(velocity[0]).any((1, 2))
        self._moments.add(pressure.moments(velocity[:, is_seen]), is_seen.sum())
        if self._plan.step and len(is_seen):
            window = self._plan.estimator.window or _WINDOW
            rates = np.stack([pressure.rates(q, self._plan.step, window) for q in velocity])
            has_rate = np.isfinite(rates[0]).any((1, 2))
            self._rates.add(rates[:, has_rate].sum(1), has_rate.sum())

    def result(self) -> Pressure:
        """The mean as one frame, of the frames' own pressure or else from the mean equations."""
        plan = self._plan
        if self._is_of_frames:
            mean = self._pressure
            if self._pressure_without_holes.count > _MOSTLY * mean.count:
                mean = self._pressure_without_holes
            p = np.where(plan.grid.fluid & (mean.count > 0), mean.value, np.nan)
            return plan.relative(p[None], density=1)  # the frames have the density already
        means = np.concatenate([self._moments.value, self._rates.value])
        return plan.of_mean(np.where(plan.grid.fluid & (self._moments.count > 0), means, np.nan))

    def steady_frame(self, p: Pressure) -> Frames:
        """What each frame of a steady flow gets, if p is the `result`."""
        plan, velocity = self._plan, self._moments.value[:2, None]
        error = plan.error_of_steady(velocity) + 0 * p
        force = plan.force(velocity / plan.factors, p, error) if plan.has_force else {}
        return {"p": p, "p_error": error, **force}


class _Mean:
    """A sum over frames, and the number of those frames."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.total, self.count = np.zeros(shape), 0

    def add(self, total: np.ndarray, count: int) -> None:
        self.total += total
        self.count += int(count)

    @property
    def value(self) -> np.ndarray:
        return self.total / max(self.count, 1)
