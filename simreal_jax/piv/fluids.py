"""What the user says about the fluid, and the fluids that `fluid` can name."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from simreal_jax.errors import UserError, unknown


class Properties(NamedTuple):
    """A fluid at 20 °C and one atmosphere."""

    density: float  # in kg/m³
    viscosity: float  # kinematic, in m²/s


FLUIDS = {"water": Properties(998.2, 1.004e-6), "air": Properties(1.204, 1.516e-5)}


@dataclass(frozen=True)
class Physics:
    """The units are SI if the velocity's unit is known. None means unknown."""

    density: float | None = None
    viscosity: float | None = None  # kinematic
    reference: Sequence[float] | None = None  # the (x, y) at which p is zero
    fluid: str | None = None

    @classmethod
    def of(
        cls,
        fluid: str | None = None,
        density: float | None = None,
        viscosity: float | None = None,
        reference: Sequence[float] | None = None,
    ) -> "Physics":
        """Checks the values. A given density or viscosity replaces that of the named fluid."""
        if density is not None and not 0 < density < math.inf:
            raise UserError(f"`density` is {density:g}. Give a number above zero.")
        if viscosity is not None and not 0 <= viscosity < math.inf:
            raise UserError(f"`viscosity` is {viscosity:g}. Give zero or more.")
        if reference is not None and np.shape(reference) != (2,):
            raise UserError(f"`reference` takes a point's x and y, not {reference!r}.")
        if fluid is None:
            return cls(density, viscosity, reference)
        if not (known := FLUIDS.get(str(fluid).lower())):
            raise unknown("fluid", str(fluid), FLUIDS)
        viscosity = known.viscosity if viscosity is None else viscosity
        return cls(density or known.density, viscosity, reference, fluid.lower())
