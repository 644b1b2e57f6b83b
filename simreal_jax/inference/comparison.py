"""Comparing an experiment with a simulation, which is first measured as the experiment was."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray
from scipy import stats

from simreal_jax.data.output import kind_of
from simreal_jax.data.record import Block, Record
from simreal_jax.errors import UserError, local_path
from simreal_jax.evaluation.flow_statistics import MAP, measure, variable
from simreal_jax.inference.alignment import Alignment, Given, align
from simreal_jax.inference.description import MODES, Description, Source, records
from simreal_jax.inference.overlay import seen
from simreal_jax.threads import one_blas_thread

RATE = 0.05  # the largest share of a view that is marked by chance
# A test at that rate would mark more, since an error that is estimated from one record is itself
# uncertain, and whole eddies are marked together.
_LIMIT = stats.norm.isf(0.01 / 2)
_SCALE_ERROR, _PLACE_ERROR = 0.005, 0.1  # of any alignment: a share, and vector spacings


def compare(
    exp: Source,
    sim: Source | None = None,
    *,
    velocity_scale: float | None = None,
    length_scale: float | None = None,
    origin: Sequence[float] | None = None,
    time_scale: float | None = None,
    window: float | None = None,
    force: bool = False,
    sim_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> xarray.Dataset:
    """The experiment less the simulation, on the experiment's grid and in its units.

    Each is a path or a Dataset. Without `sim`, `exp` is a store. The `options` and `sim_options`
    are those of `read`. Each scale is the experiment's over the simulation's, and is fitted unless
    you give it. `docs/comparing.md` lists the variables.
    """
    given = Given(velocity_scale, length_scale, origin, time_scale, window)
    with both_records(exp, sim, options, sim_options or {}) as pair:
        return Comparison.of(*pair, given, force).dataset


@contextlib.contextmanager
def both_records(
    exp: Source, sim: Source | None, options: Mapping[str, Any], sim_options: Mapping[str, Any]
) -> Iterator[tuple[Record, Record]]:
    """Opens two recordings, or all trajectories of a store."""
    if sim is not None:
        with records(exp, **options) as ours, records(sim, **sim_options) as theirs:
            yield ours, theirs
        return
    if isinstance(exp, xarray.Dataset) or kind_of(path := local_path(exp)) != "store":
        raise UserError("Give an experiment and a simulation, or one store that has both.")
    if names := [*options, *(f"sim_{name}" for name in sim_options)]:
        raise UserError(f"A store is read as it is. Leave out `{min(names)}`.")
    from simreal_jax.inference.store_records import whole_records  # TensorStore is slow to import

    with one_blas_thread():
        yield whole_records(path)


@dataclass(frozen=True)
class Comparison:
    """`laid` is the simulation on the experiment's grid, in its units, through its windows.

    It and `exp_in_common` have only the points that are valid in both.
    """

    exp: Description
    sim: Description
    laid: Description
    exp_in_common: Description
    alignment: Alignment

    @classmethod
    def of(cls, exp: Record, sim: Record, given: Given, force: bool) -> "Comparison":
        """Refuses an alignment that the data does not settle."""
        given.check()
        if few := [each.name for each in (exp, sim) if min(each.grid) < 2]:
            raise UserError(f"{few[0]!r} is a line or a point. Comparing needs two planes.")
        ours, theirs = Description.of(exp, True, force), Description.of(sim, False, force, modes=0)
        for flow in (flow for flow in (ours, theirs) if flow.doubt):
            name = flow.statistics.record.name
            raise UserError(f"In {name!r}: {flow.doubt} To take it as it is, add `force=True`.")
        if sum(exp.lengths) < 2:
            raise UserError("One frame of an experiment has no known error. Give more frames.")
        found = align(ours, theirs, given)
        if not found.basis:
            raise UserError(
                "The data does not settle where the simulation lies in the experiment: no scale "
                "and shift match their maps clearly better than all others. Give `length_scale`, "
                "and as `origin='X,Y'` the place of the simulation's origin in the experiment."
            )
        fluid = np.isfinite(ours.statistics.maps("{0}_mean", found.fields)).all(0)
        laid = measure(_within(_laid(theirs.statistics.record, exp, found), fluid, found), MODES)
        common, shared = np.isfinite(laid.maps("{0}_mean", found.fields)).all(0), ours.statistics
        if (common != fluid).any() or exp.fields != found.fields:
            shared = measure(_within(shared.record, common, found), MODES)
        each = zip((theirs, ours), (laid, shared), strict=True)
        first, second = (dataclasses.replace(flow, statistics=new) for flow, new in each)
        return cls(ours, theirs, first, second, found)

    @property
    def time_scale(self) -> float:
        """The experiment's over the simulation's. Without a time step, time counts in frames."""
        exp, sim = (flow.statistics.record.dt or 1 for flow in (self.exp, self.sim))
        return exp / (sim * (self.alignment.clock or math.nan))

    @property
    def dataset(self) -> xarray.Dataset:
        """The differences, with the scales and both sides' means."""
        ours, theirs, fit = self.exp.statistics.best, self.laid.statistics.best, self.alignment
        found, excess = xarray.Dataset(coords={axis: ours[axis] for axis in MAP}), []
        limit = stats.norm.isf(stats.norm.sf(_LIMIT) / len(fit.fields))
        speed = np.sqrt(sum(theirs[f"{n}_mean"].values ** 2 for n in fit.fields))
        for name in fit.fields:
            exp, sim = (each[f"{name}_mean"] for each in (ours, theirs))
            slope = np.nan_to_num(np.hypot(*np.gradient(sim.values)), nan=np.nanstd(sim.values))
            parts = [np.nan_to_num(each[f"{name}_mean_error"].values) for each in (ours, theirs)]
            parts += [_PLACE_ERROR * slope, fit.velocity_error * sim.values]
            error = (
                np.hypot(np.hypot.reduce(parts), _SCALE_ERROR * np.nanmax(speed)) + 0 * exp.values
            )
            unit = exp.attrs.get("units", "")
            found[f"{name}_difference"] = variable(MAP, difference := exp.values - sim.values, unit)
            found[f"{name}_difference_error"] = variable(MAP, error, unit)
            found[f"{name}_exp"], found[f"{name}_sim"] = exp, variable(MAP, sim.values, unit)
            excess.append(abs(difference) > limit * error)
        found["differs"] = MAP, np.any(excess, 0)
        unit = ours[2 * fit.fields[0]].attrs.get("units", "")
        for side, flow in ("exp", self.exp), ("sim", self.laid):
            noise = sum(flow.noise.get(name, 0) ** 2 for name in fit.fields)
            energy = (flow.statistics.maps("{0}{0}", fit.fields).sum(0) - noise).clip(0) / 2
            found[f"energy_{side}"] = variable(MAP, energy + 0 * difference, unit)
        (_, scale), (y, x) = fit.placement
        scales = {
            "velocity_scale": fit.velocity,
            "length_scale": scale,
            "time_scale": self.time_scale,
        }
        found = found.assign(scales | {"origin_x": x, "origin_y": y, "window": fit.window})
        return found.assign_attrs(rate=RATE, alignment=str(fit))


def _laid(sim: Record, exp: Record, fit: Alignment) -> Record:
    axes = fit.placement(sim.axes)

    def read(number: int, start: int, stop: int) -> Block:
        block = np.float32(fit.velocity) * sim.read(number, start, stop)
        return seen(block, axes, exp.axes, fit.window)

    dt = (exp.dt or 1) / fit.clock if fit.clock else None
    units = exp.units if exp.dt else {**exp.units, "t": "index"}
    return Record(sim.name, sim.fields, exp.grid, sim.lengths, read, dt, exp.x, exp.y, units)


def _within(record: Record, points: np.ndarray, fit: Alignment) -> Record:
    """The fields that both sides have, at these points."""
    chosen = [record.fields.index(name) for name in fit.fields]

    def read(number: int, start: int, stop: int) -> Block:
        return np.where(points, record.read(number, start, stop)[chosen], np.float32(np.nan))

    return dataclasses.replace(record, fields=fit.fields, read=read)
