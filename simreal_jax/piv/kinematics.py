"""Two laws that any resolved flow obeys, and that show a wrong sign or a wrong unit.

Continuity makes ∂u/∂x and ∂v/∂y oppose each other. In a plane of 3-D turbulence their correlation
is still about −0.5. And the flow carries its vorticity along, so that ∂ω/∂t ≈ −(u, v)·∇ω.
"""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter

from simreal_jax.data.conditions import spacing, time_step
from simreal_jax.data.outliers import Block
from simreal_jax.data.recording import Frames, Recording
from simreal_jax.data.store import Trajectory
from simreal_jax.data.units import in_si

_SMOOTHINGS = (0, 1, 1), (1, 2.5, 2.5)  # in frames and cells; the second is for noisy data
_MOST_VALUES = 2**19
_FEWEST_VALUES = 500
_CLEAR = 0.3  # a weaker correlation proves nothing
_OTHER_UNIT = 5  # the slope of a coarse or noisy flow may be off by less than this


class Kinematics(NamedTuple):
    """How well a recording's u and v agree with its x, y and t."""

    stretching: float  # the correlation of ∂u/∂x with ∂v/∂y
    carried: float = 0.0  # the correlation of ∂ω/∂t with −(u, v)·∇ω
    speed: float = 1.0  # how fast the vortices move, in x and t, divided by the velocity

    @property
    def is_mirrored(self) -> bool:
        """Whether v is positive towards smaller y."""
        return self.stretching > _CLEAR

    @property
    def has_other_units(self) -> bool:
        """Whether the velocities are not in the units of x and t."""
        return self.carried > _CLEAR and not 1 / _OTHER_UNIT < self.speed < _OTHER_UNIT


def kinematics(frames: Frames, about: Trajectory | Recording) -> Kinematics | None:
    """Tests some consecutive frames. It gives None if they lack u and v, or are too few."""
    if not frames.keys() >= {"u", "v"} or min(frames["u"].shape[1:]) < 4:
        return None
    count = max(3, _MOST_VALUES // frames["u"][0].size)
    for widths in _SMOOTHINGS:
        u, v = (_smoothed(frames[name][:count], widths) for name in "uv")
        found = _tested(u, v, about)
        if found is None or found.carried == 0 or found.carried > _CLEAR:
            break
    return found


def _tested(u: Block, v: Block, about: Trajectory | Recording) -> Kinematics | None:
    # Units that the data declares are allowed for, if all of them are known.
    speed = in_si(about.units.get("u"))
    wanted = {"x": "m", "y": "m", "t": "s"} if speed and in_si(about.units.get("x")) else {}
    steps = spacing(about.y, about.x, about.units, wanted)
    dy, dx = steps or (1, 1)
    (u_y, u_x), (v_y, v_x) = (np.gradient(q, dy, dx, axis=(1, 2)) for q in (u, v))
    if (stretching := _relation(u_x, v_y)) is None:
        return None
    found, dt = Kinematics(stretching[0]), time_step(about.dt, about.units, wanted)
    if not (steps and dt) or len(u) < 3:
        return found
    sign = -1 if found.is_mirrored else 1
    w_t, w_y, w_x = np.gradient(sign * v_x - u_y, dt, dy, dx)
    carrying = -(u * w_x + sign * v * w_y) * (speed if speed and wanted else 1)
    # A steady part of the carrying is balanced by viscosity or by stresses, and moves nothing.
    changes = _relation(*(q[1:-1] - np.mean(q[1:-1], 0) for q in (carrying, w_t)))
    return Kinematics(found.stretching, *changes or ())


def _smoothed(x: Block, widths: tuple[float, ...]) -> Block:
    """A weighted mean of the valid neighbours, which closes small gaps."""
    valid = np.isfinite(x)
    weight = gaussian_filter(valid.astype(float), widths)
    total = gaussian_filter(np.where(valid, x, 0).astype(float), widths)
    return total / np.where(weight > 0.7, weight, np.nan)


def _relation(a: np.ndarray, b: np.ndarray) -> tuple[float, float] | None:
    """The correlation of two quantities about zero, and the RMS of `b` divided by that of `a`."""
    both = np.isfinite(a + b)
    a, b = a[both], b[both]
    if a.size < _FEWEST_VALUES or not (a.any() and b.any()):
        return None
    return float(a @ b / np.sqrt((a @ a) * (b @ b))), float(np.sqrt((b @ b) / (a @ a)))


def mirrored_message(where: str) -> str:
    """What to tell the user about a v that disagrees with y."""
    return (
        f"In {where}, the sign of v disagrees with y: the divergence is far smaller if one of them "
        "is reversed. This happens when y counts the rows of an image. Read the files with "
        "`scale='v=-1'`, or with `scale='y=-1'` if it is y that points down."
    )


def units_message(where: str, speed: float) -> str:
    """What to tell the user about velocities that disagree with x and t."""
    return (
        f"In {where}, the velocities are not in the units of x and t: the vortices move about "
        f"{float(f'{speed:.1g}'):g} times as fast as u and v say. Read the files with `scale` and "
        "`dt` to make them agree, or state the units, as in `units='u=m/s,v=m/s,x=mm,y=mm,t=s'`."
    )
