"""The density and the viscosity of the fluids that `fluid` can name."""

from typing import NamedTuple


class Properties(NamedTuple):
    """A fluid at 20 °C and one atmosphere."""

    density: float  # in kg/m³
    viscosity: float  # kinematic, in m²/s


FLUIDS = {"water": Properties(998.2, 1.004e-6), "air": Properties(1.204, 1.516e-5)}
