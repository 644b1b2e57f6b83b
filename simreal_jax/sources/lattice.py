"""A small lattice Boltzmann solver for the flow past a cylinder in a channel.

D2Q9 with the incompressible equilibrium and a regularised collision. Lengths are in cylinder
diameters, speeds in mean inflow speeds, and pressure in density times that speed squared.
"""

import functools
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

Plane = Float[Array, "y x"]
# The excess density, u, v, and the viscous stresses xx and xy. They are not stacked,
# since XLA computes a stack one value at a time.
Moments = tuple[Plane, ...]

_VELOCITIES = ((0, 0), (1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, -1), (1, -1), (-1, 1))
_WEIGHTS = (4 / 9, 1 / 9, 1 / 9, 1 / 9, 1 / 9, 1 / 36, 1 / 36, 1 / 36, 1 / 36)
_SPEED = 0.1  # the mean inflow, in cells per step
_SPONGE = 3.0  # the length before the outlet that absorbs vortices and sound
_KICK = 2.0  # for this long the cylinder spins, which starts the shedding early


@dataclass(frozen=True)
class Channel:
    """The geometry. The cylinder's centre is the origin, and the flow runs along x.

    The inflow is proportional to 1 − |2y/height|^`profile` between walls at rest, so 2 is a
    parabola. With `profile` None it is uniform and the walls move with it, like a free stream.
    """

    height: float
    upstream: float
    downstream: float
    profile: float | None = None
    offset: float = 0.0  # of the channel's centre line from the cylinder's
    cells: int = 12  # per diameter

    @property
    def x(self) -> Float[np.ndarray, " x"]:
        """The x of the cell centres."""
        count = round((self.upstream + self.downstream) * self.cells)
        return (np.arange(count) + 0.5) / self.cells - self.upstream

    @property
    def y(self) -> Float[np.ndarray, " y"]:
        """The y of the cell centres."""
        count = round(self.height * self.cells)
        return (np.arange(count) + 0.5 - count / 2) / self.cells + self.offset

    @property
    def inflow(self) -> Float[np.ndarray, " y"]:
        """The streamwise speed at the inlet, with mean 1."""
        if self.profile is None:
            return np.ones_like(self.y)
        shape = 1 - np.abs(2 * (self.y - self.offset) / self.height) ** self.profile
        return shape / shape.mean()


@functools.partial(jax.jit, static_argnames=("channel", "dt"))
def simulate(
    channel: Channel, reynolds: float, dt: float, gusts: Float[Array, "time+1 2"]
) -> Float[Array, "time 3 y x"]:
    """Runs from an impulsive start, and returns u, v and p every `dt`.

    `gusts` disturbs the inflow's u and v, in proportion to the local inflow speed.
    """
    steps = round(dt * channel.cells / _SPEED)
    relaxation = 1 / (3 * _SPEED * channel.cells / reynolds + 0.5)

    def frame(moments: Moments, index: Array) -> tuple[Moments, Array]:
        spin = jnp.where(index * dt < _KICK, _SPEED, 0.0)

        def step(i: Array, moments: Moments) -> Moments:
            gust = gusts[index] + (gusts[index + 1] - gusts[index]) * i / steps
            return _step(channel, moments, relaxation, gust, spin)

        moments = jax.lax.fori_loop(0, steps, step, moments)
        density, u, v = moments[:3]
        return moments, jnp.stack([u / _SPEED, v / _SPEED, density / (3 * _SPEED**2)])

    zero = jnp.zeros((len(channel.y), len(channel.x)))
    start: Moments = zero, zero + _SPEED * channel.inflow[:, None], zero, zero, zero
    return jax.lax.scan(frame, start, jnp.arange(len(gusts) - 1))[1]


def _step(
    channel: Channel, moments: Moments, relaxation: float, gust: Array, spin: Array
) -> Moments:
    """One time step of streaming and collision."""
    # One ring of ghost cells carries the boundary conditions: a mirror image that puts the wall
    # half-way, the inflow on the left, and a copy of the last column on the right.
    density, u, v, sxx, sxy = map(_with_ghosts, moments)
    inflow, wall_speed = _SPEED * channel.inflow, _SPEED if channel.profile is None else 0.0
    for row in 0, -1:
        u, v = u.at[row].set(2 * wall_speed - u[row]), v.at[row].set(-v[row])
    u, v = u.at[1:-1, 0].set(inflow * (1 + gust[0])), v.at[1:-1, 0].set(inflow * gust[1])
    flux = u * u + sxx, u * v + sxy, v * v - sxx

    arrived = []
    for (cx, cy), weight in zip(_VELOCITIES, _WEIGHTS, strict=True):
        second = (cx**2 - 1 / 3) * flux[0] + 2 * cx * cy * flux[1] + (cy**2 - 1 / 3) * flux[2]
        f = weight * (density + 3 * (cx * u + cy * v) + 4.5 * second)
        arrived.append(f[1 - cy : f.shape[0] - 1 - cy, 1 - cx : f.shape[1] - 1 - cx])

    def moment(a: int, b: int) -> Array:
        factors = [cx**a * cy**b for cx, cy in _VELOCITIES]
        return sum((c * f for c, f in zip(factors, arrived, strict=True) if c), jnp.zeros(()))

    density, u, v = moment(0, 0), moment(1, 0), moment(0, 1)
    # Only the traceless stress survives the collision; the bulk viscosity this adds damps sound.
    normal = (1 - relaxation) * (moment(2, 0) - moment(0, 2) - u * u + v * v) / 2
    shear = (1 - relaxation) * (moment(1, 1) - u * v)

    x, y = channel.x[None, :], channel.y[:, None]
    covered = np.clip((0.5 - np.hypot(x, y)) * channel.cells + 0.5, 0, 1)
    # The drag of a partly covered cell scales with the viscosity, or the cylinder acts too large.
    viscous = 1 / relaxation - 0.5
    solid = covered * viscous / (1 - covered + viscous)
    sponge = 0.2 * np.clip((x - channel.downstream) / _SPONGE + 1, 0, 1) ** 3
    u += solid * (-2 * spin * y - u) + sponge * (inflow[:, None] - u)
    v += solid * (2 * spin * x - v) - sponge * v
    return density * (1 - sponge), u, v, normal, shear


def _with_ghosts(x: Plane) -> Plane:
    """Pads with the values at the edges. With `mode="edge"`, XLA's code is several times slower."""
    x = jnp.pad(x, 1)
    x = x.at[0].set(x[1]).at[-1].set(x[-2])
    return x.at[:, 0].set(x[:, 1]).at[:, -1].set(x[:, -2])
