"""The "chain" is the classical reconstruction, without a network: cleaning, and then pressure."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from simreal_jax.data.outliers import Marks
from simreal_jax.data.recording import Frames
from simreal_jax.piv.cleaning import Cleaner, cleaned
from simreal_jax.piv.pressure import balance
from simreal_jax.piv.pressure_plan import PressurePlan
from simreal_jax.piv.regions import Velocity

PLANAR_SERIES = "planar series"
_EDGE_WIDTH = 3.0  # in points


class Chain(NamedTuple):
    """The classical chain's settings for one recording of these components."""

    names: Sequence[str]
    cleaner: Cleaner
    plan: PressurePlan | None

    @property
    def kind(self) -> str:
        """The kind of recording, on which the errors of its pressure depend. It may have none."""
        if not self.plan or self.plan.is_steady:
            return ""
        flow = "planar" if self.plan.is_planar else "3-D"
        return f"{flow} series" if self.plan.dt else f"{flow} snapshots"

    def inputs(self, velocity: Velocity, pressure_scale: float = 1) -> Frames:
        """The inputs of the task, for consecutive frames.

        They are the clean velocity, the accepted vectors, the nearness of a boundary, the pressure
        divided by the density, and the part of the acceleration that no pressure explains. That
        residual shows body forces, and errors of the velocity.
        A `pressure_scale` of 0 leaves out the last two.
        """
        clean, accepted = cleaned(self.cleaner, velocity)
        distance = ndimage.distance_transform_edt(np.pad(self.cleaner.fluid, 1))[1:-1, 1:-1]
        fields = {"edge": np.where(np.isnan(clean[0]), np.nan, np.exp(-distance / _EDGE_WIDTH))}
        for name, raw, smooth in zip(self.names, velocity, clean, strict=True):
            fields |= {f"{name}_chain": smooth, f"{name}_raw": np.where(accepted, raw, np.nan)}
        if (plan := self.plan) and pressure_scale:
            (dy, dx), best, flow = plan.grid.spacing, plan.estimator, plan.factors * clean[:2]
            if self.kind == PLANAR_SERIES and plan.dt:  # the residual then shows every error
                p, rest_x, rest_y = balance(plan.grid, flow, plan.dt, best.viscosity, best.window)
            else:
                p, rest_x, rest_y = best.with_rest(flow)
            found = {"p_chain": p, "u_residual": dx * rest_x, "v_residual": dy * rest_y}
            fields |= {name: pressure_scale * x for name, x in found.items()}
        return {name: x.astype(np.float32) for name, x in fields.items()}

    def hiding(
        self, velocity: Velocity, hidden: Marks, pressure_scale: float = 1
    ) -> tuple[Frames, Frames]:
        """The inputs without the `hidden` vectors, and the targets: the hidden, correct vectors."""
        velocity = np.where(np.isfinite(velocity).all(0) & self.cleaner.fluid, velocity, np.nan)
        inputs = self.inputs(np.where(hidden, np.nan, velocity), pressure_scale)
        is_filled = np.isfinite(inputs["edge"])  # a gap that is too large stays empty
        is_target = hidden & is_filled & ~self.cleaner.outliers.wrong(velocity)
        targets = np.where(is_target, velocity, np.nan)
        return inputs, dict(zip(self.names, targets, strict=True))
