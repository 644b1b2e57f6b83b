"""The best pressure that some frames support, and its error.

There are two values of ∂u/∂t. The measured one has noise, misses what is too fast, and in a 3-D
flow holds w ∂u/∂z, which the plane does not show. That of Taylor's hypothesis needs only one frame,
and misses how the eddies change. A true acceleration is a gradient, so the rest that is no gradient
shows the error of each. They are mixed so that this rest is smallest, at large and at small scales.
"""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from simreal_jax.piv.convection import Convection
from simreal_jax.piv.edges import Edges
from simreal_jax.piv.jitter import without_jitter
from simreal_jax.piv.pressure import AtPoints, Integrator, Pair, in_each_frame, momentum, rates
from simreal_jax.piv.regions import Velocity
from simreal_jax.piv.uncertainty import Block, ErrorModel, off_plane
from simreal_jax.threads import in_parallel

_SMALL = 0.1  # if the rest is a smaller share of p, or Taylor's share is, mixing gains nothing
_LARGE, _LONG_WINDOW = 0.5, 21  # a share of Taylor's hypothesis, and frames
_WITH_EDGES = 8  # the most by which a random acceleration has more mean square in p than in ψ
_POINTS, _FEWEST_FRAMES = 2**17, 12  # from which the settings are chosen


class Estimate(NamedTuple):
    """p / density of some frames, and the two parts of its error's variance."""

    p: Block
    added: Block  # what is in p by mistake
    lacking: Block

    @property
    def is_useful(self) -> bool:
        """Whether p is nearer to the truth than zero is. Mistakes must be under half of it.

        What a plane lacks of a 3-D flow also leaves a rest, and so counts in `added` too.
        """
        valid = np.isfinite(self.p)
        return bool(np.sum((self.p**2 / 2 - self.added + self.lacking)[valid]) >= 0)


@dataclass(frozen=True)
class Estimator:
    """Its velocities, `dt` and `viscosity` are in the units of the grid."""

    grid: Integrator
    viscosity: float
    dt: float | None  # without it, ∂u/∂t is not measured
    convection: Convection
    errors: ErrorModel
    has_jitter: bool = False
    window: int = 0  # the frames from which ∂u/∂t is taken
    taylor: tuple[float, float] = (1.0, 1.0)  # its shares at the large and at the small scales
    edges: Edges | None = None

    def fitted(self, sample: Velocity) -> "Estimator":
        """Chooses all that consecutive frames can tell. The `convection` has the mean flow."""
        count = max(_FEWEST_FRAMES, _POINTS // self.grid.fluid.size)
        some = np.unique(np.linspace(0, sample.shape[1] - 1, count).round().astype(int))
        convection = self.convection.fitted(self.grid, sample[:, some], self.viscosity)
        found = dataclasses.replace(self, convection=convection)
        sample = found.steadied(sample)[0]
        if self.dt:
            found = found._mixed(sample, some)
        fields = [q[some] for q in found._fields(sample)]

        def parts(own: Integrator, u: AtPoints, v: AtPoints, *changes: AtPoints) -> list[AtPoints]:
            return [*found._pair(own, u, v, *changes), *own.split(*found._eddies(own, u, v))]

        p, rest, potential, stream = in_each_frame(self.grid, fields, parts, 4)
        errors = ErrorModel.of(potential, stream, self.errors.is_axisymmetric)
        whole, edges = (np.isfinite(p) == self.grid.fluid).all((1, 2)), None
        if any(found.taylor) and whole.mean() > 0.5:  # with a moving body, few frames are whole
            pair = np.stack([self.grid.at_points(q[whole]) for q in (p, rest)])
            edges = Edges.of(self.grid, pair, convection.stays * pair.mean(-1, keepdims=True))
        return dataclasses.replace(found, errors=errors, edges=edges)

    def __call__(self, velocity: Velocity) -> Estimate:
        """The estimate for consecutive frames."""

        def parts(own: Integrator, u: AtPoints, v: AtPoints, *changes: AtPoints) -> list[AtPoints]:
            return [*self._pair(own, u, v, *changes), off_plane(own, *self._eddies(own, u, v))]

        velocity, jitter = self.steadied(velocity)
        p, *signs = in_each_frame(self.grid, self._fields(velocity), parts, 3)
        added, lacking = self.errors.variances(p, *signs)
        axes = zip(self.grid.spacing, p.shape[1:], strict=True)
        y, x = (step * (np.arange(size) - size / 2) for step, size in axes)
        return Estimate(p, added + jitter**2 * (x**2 + y[:, None] ** 2), lacking)

    def with_rest(self, velocity: Velocity) -> Sequence[Block]:
        """p / density, and the x and y parts of the acceleration that its gradient misses."""

        def parts(own: Integrator, *fields: AtPoints) -> list[AtPoints]:
            p, rest = self._pair(own, *fields)
            return [p, own.d_dy @ rest, -(own.d_dx @ rest)]

        return [*in_each_frame(self.grid, self._fields(self.steadied(velocity)[0]), parts, 3)]

    def steadied(self, velocity: Velocity) -> tuple[Velocity, float]:
        """The frames without jitter, and the RMS acceleration that it may still cause."""
        if not (self.has_jitter and self.dt):
            return velocity, 0.0
        expected = self.dt * in_each_frame(self.grid, [*velocity], self.convection.changes, 2)
        velocity, left = without_jitter(velocity, expected)
        return velocity, left / self.dt

    def _fields(self, velocity: Velocity) -> list[Block]:
        """u and v, and then their ∂/∂t if it is measured."""
        if not self.dt:
            return [*velocity]
        rate = functools.partial(rates, dt=self.dt, window=self.window)
        return [*velocity, *in_parallel(rate, velocity)]

    def _eddies(self, own: Integrator, u: AtPoints, v: AtPoints) -> list[AtPoints]:
        return [q - own.mean(q) for q in self.convection.eddies(own, u, v)]

    def _pair(self, own: Integrator, u: AtPoints, v: AtPoints, *changes: AtPoints) -> Pair:
        large, small = self.taylor
        rate = changes or self.convection.changes(own, u, v)
        pair = own.split(*momentum(own, u, v, rate, self.viscosity))
        if changes and (large or small):
            more = own.split(*np.subtract(changes, self.convection.changes(own, u, v)))
            pair += small * more + (large - small) * np.stack([*map(own.smoothed, more)])
        return self.edges.corrected(pair) if self.edges and own is self.grid else pair

    def _mixed(self, sample: Velocity, some: Int[np.ndarray, " frame"]) -> "Estimator":
        """Chooses Taylor's shares. If they are large, a longer window may cure ∂u/∂t instead."""
        tried = []
        for window in sorted({self.window, max(self.window, _LONG_WINDOW)}):
            found = dataclasses.replace(self, window=window)
            shares, rest = found._shares([q[some] for q in found._fields(sample)])
            tried.append((rest, dataclasses.replace(found, taylor=shares)))
            if max(shares) < _LARGE:
                break
        (rest, first), (longer_rest, longer) = tried[0], tried[-1]
        return longer if longer_rest < rest / 2 else first

    def _shares(self, fields: Sequence[Block]) -> tuple[tuple[float, float], float]:
        """The best shares, and the sum of the squares of the measured acceleration's rest."""

        def bands(own: Integrator, u: AtPoints, v: AtPoints, *changes: AtPoints) -> list[AtPoints]:
            more = own.split(*np.subtract(changes, self.convection.changes(own, u, v)))
            p, rest = own.split(*momentum(own, u, v, changes, self.viscosity))
            parts = rest, *more
            large = [own.smoothed(part) for part in parts]
            return [p, rest, *large, *np.subtract(parts, large)]

        def share(rest: Block, more_p: Block, more_rest: Block) -> float:
            """A change of p that the rest does not share is real, as that of a pulsating stream."""
            size = max(np.nansum(more_p**2) / _WITH_EDGES, np.nansum(more_rest**2))
            return float(np.clip(-np.nansum(rest * more_rest) / (size or np.inf), 0, 1))

        p, rest, *found = in_each_frame(self.grid, fields, bands, 8)
        shares = share(*found[:3]), share(*found[3:])
        size = float(np.nansum(rest**2))
        is_needed = max(shares) > _SMALL and size > _SMALL**2 * np.nansum(p**2)
        return shares if is_needed else (0.0, 0.0), size
