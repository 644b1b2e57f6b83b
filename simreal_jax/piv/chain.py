"""The "chain" is the classical reconstruction, without a network: cleaning, and then pressure."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from simreal_jax.data.outliers import Marks
from simreal_jax.data.recording import Frames
from simreal_jax.piv.cleaning import Cleaner, cleaned
from simreal_jax.piv.pressure_plan import PressurePlan
from simreal_jax.piv.regions import Velocity

_EDGE_WIDTH = 3.0  # in points


class Chain(NamedTuple):
    """The classical chain's settings for one recording of these components."""

    names: Sequence[str]
    cleaner: Cleaner
    plan: PressurePlan | None

    @property
    def has_pressure(self) -> bool:
        """Whether it gives the pressure of each frame."""
        return bool(self.plan and self.plan.dt)

    def inputs(self, velocity: Velocity, pressure_scale: float = 1) -> Frames:
        """The inputs of the task, for consecutive frames.

        They are the clean velocity, the accepted vectors, the nearness of a boundary, the pressure
        divided by the density, and the part of the acceleration that no pressure explains. That
        residual shows body forces, and errors of the velocity.
        """
        clean, accepted = cleaned(self.cleaner, velocity)
        distance = ndimage.distance_transform_edt(np.pad(self.cleaner.fluid, 1))[1:-1, 1:-1]
        fields = {"edge": np.where(np.isnan(clean[0]), np.nan, np.exp(-distance / _EDGE_WIDTH))}
        for name, raw, smooth in zip(self.names, velocity, clean, strict=True):
            fields |= {f"{name}_chain": smooth, f"{name}_raw": np.where(accepted, raw, np.nan)}
        if self.plan and self.plan.dt:
            dy, dx = self.plan.grid.spacing
            p, rest_x, rest_y = self.plan.balance(clean, rest=True)
            found = {"p_chain": p, "u_residual": dx * rest_x, "v_residual": dy * rest_y}
            fields |= {name: pressure_scale * x for name, x in found.items()}
        return {name: x.astype(np.float32) for name, x in fields.items()}

    def hiding(self, velocity: Velocity, hidden: Marks) -> tuple[Frames, Frames]:
        """The inputs without the `hidden` vectors, and the targets: the hidden, correct vectors."""
        velocity = np.where(np.isfinite(velocity).all(0) & self.cleaner.fluid, velocity, np.nan)
        inputs = self.inputs(np.where(hidden, np.nan, velocity))
        is_filled = np.isfinite(inputs["edge"])  # a gap that is too large stays empty
        is_target = hidden & is_filled & ~self.cleaner.outliers.wrong(velocity)
        targets = np.where(is_target, velocity, np.nan)
        return inputs, dict(zip(self.names, targets, strict=True))
