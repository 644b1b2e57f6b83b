"""The mean pressure of a recording, from sums that grow as its blocks of frames pass."""

import numpy as np

from simreal_jax.data.recording import Frames
from simreal_jax.piv import pressure
from simreal_jax.piv.pressure_plan import Pressure, PressurePlan

_MOSTLY = 0.9
_WINDOW = 5  # frames, for a ∂u/∂t that is as accurate at the ends as in the middle


class MeanPressure:
    """It is NaN wherever a moving body, or a gap that was not filled, has been."""

    def __init__(self, plan: PressurePlan) -> None:
        self._plan, self._count, self._steps, self._whole = plan, 0, 0, 0
        self._sums = np.zeros((7, *plan.grid.fluid.shape))

    def add(self, block: Frames) -> None:
        """Adds the next clean frames, with their pressure if they have one."""
        values = block["p"][None] if "p" in block else np.stack([block["u"], block["v"]])
        is_seen = np.isfinite(values[0]).any((1, 2))
        self._count += int(is_seen.sum())
        if "p" in block:
            is_whole = (np.isfinite(values[0]) == self._plan.grid.fluid).all((1, 2))
            self._sums[:2] += [values[0, each].sum(0, float) for each in (is_seen, is_whole)]
            self._whole += int(is_whole.sum())
            return
        values = self._plan.factors * values
        self._sums[:5] += pressure.moments(values[:, is_seen])
        if self._plan.step and len(is_seen):
            window = self._plan.window or _WINDOW
            changes = np.stack([pressure.rates(q, self._plan.step, window) for q in values])
            is_step = np.isfinite(changes[0]).any((1, 2))
            self._sums[5:] += changes[:, is_step].sum(1)
            self._steps += int(is_step.sum())

    def result(self, of_frames: bool) -> Pressure:
        """The mean as one frame, of the frames' own pressure or else from the mean equations."""
        means = self._sums / np.maximum([self._count] * 5 + [self._steps] * 2, 1)[:, None, None]
        if self._whole > _MOSTLY * self._count:  # a few frames with a hole are left out
            means[0] = self._sums[1] / self._whole
        means[:, ~self._plan.grid.fluid | (self._count == 0)] = np.nan
        return self._plan.relative(means[:1], density=1) if of_frames else self._plan.of_mean(means)
