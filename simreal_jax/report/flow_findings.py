"""What the pages of `describe` and `compare` say in words."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import xarray
from scipy import ndimage

from simreal_jax.data.flow_units import FlowUnits
from simreal_jax.data.units import factor, with_partners
from simreal_jax.errors import listing
from simreal_jax.inference.comparison import RATE, Comparison
from simreal_jax.inference.description import Description
from simreal_jax.report.html import Finding

_FEW = 10  # independent frames
_STILL = 1e-5  # a fluctuation below this share of the speed is rounding
_MOST_REGIONS, _SMALLEST_REGION = 3, 0.01
_SAME_SPEED, _VAGUE = 0.03, 0.05  # shares of the speed


def is_steady(found: xarray.Dataset, names: Sequence[str]) -> bool:
    """Whether the flow has no fluctuations."""
    return _rms(found, [2 * name for name in names], 1) <= _STILL * _speed(found, names)


def of_one(flow: Description) -> list[Finding]:
    """The size of the flow, how well it has converged, its frequency and its quality."""
    found, names = flow.dataset, flow.statistics.record.fields
    unit, size = _unit(found[f"{names[0]}_mean"]), _rms(found, [2 * name for name in names], 1)
    speed = _speed(found, names)
    findings = [Finding(f"The mean flow has an RMS of {speed:.3g}{unit}.", "")]
    if not is_steady(found, names):
        findings[0] = Finding(findings[0].claim, f"The fluctuations have {size:.3g}{unit}.")
        findings += [_convergence(found, names, speed), _frequency(found)]
        if shares := found.mode_energy.values[:2].tolist():
            claim = f"The first {len(shares)} POD mode(s) hold {sum(shares):.0%} of their energy."
            findings.append(Finding(claim.replace("their energy", "the fluctuations' energy"), ""))
    fluid = found[f"{names[0]}_mean"].notnull()
    evidence = [f"{1 - fluid.mean():.1%} of the view is body or shadow."] * int(not fluid.all())
    if noise := listing(f"{size:.2g}{unit} in {name}" for name, size in flow.noise.items()):
        evidence.append(f"The noise is about {noise}.")
    claim = f"{float(found.valid.where(fluid).mean()):.1%} of the vectors in the fluid are valid."
    return [*findings, Finding(claim, " ".join([*evidence, *flow.notes]), bool(flow.doubt))]


def _convergence(found: xarray.Dataset, names: Sequence[str], speed: float) -> Finding:
    count, error = float(found.independent_frames), _rms(found, [f"{n}_mean_error" for n in names])
    claim = (
        f"The {found.frames:,} frames are worth about {float(f'{count:.2g}'):,g} independent ones."
    )
    share = f", or {error / speed:.1%} of the mean flow" if error < speed else ""
    evidence = (
        f"The mean has a standard error of {error:.2g}{_unit(found[f'{names[0]}_mean'])}{share}. "
        f"That of the stresses at a point is up to {min(1, math.sqrt(2 / count)):.0%}."
    )
    return Finding(claim, evidence, count < _FEW)


def _frequency(found: xarray.Dataset) -> Finding:
    if np.isnan(found.frequency):
        return Finding("No frequency stands out.", "That needs a clear peak and two periods.")
    return Finding(f"The strongest frequency is {float(found.frequency):.3g} {found.f.units}.", "")


def facts(flow: Description) -> dict[str, str]:
    """What was read."""
    return {"Recording": _about(flow)}


def _about(flow: Description) -> str:
    record, units = flow.statistics.record, FlowUnits(flow.statistics.record)
    step = f", {record.dt:.4g} {units.of('t')}".rstrip() + " apart" if record.dt else ""
    grid = "×".join(map(str, record.grid))
    return f"{listing(record.fields)} in {sum(record.lengths):,} frames of {grid} points{step}"


def of_both(c: Comparison, found: xarray.Dataset) -> list[Finding]:
    """Where the two differ and by how much, the largest difference first."""
    names, ours, theirs = c.alignment.fields, c.exp_in_common.dataset, c.laid.dataset
    common, unit = found[f"{names[0]}_difference"].notnull(), _unit(found[f"{names[0]}_exp"])
    share, speed = float(found.differs.sum() / common.sum()), _speed(theirs, names)
    size, error = (
        _rms(found, [n + end for n in names]) for end in ("_difference", "_difference_error")
    )
    regions = [*_regions(found, names, int(common.sum()), speed)]
    claim = f"The mean flows differ in {share:.0%} of the common view."
    if not regions:
        claim = "The mean flows agree, within the errors of sampling and noise."
    evidence = f"Their RMS difference is {size:.2g}{unit}"
    evidence += f", or {size / speed:.1%} of the mean flow." if size < speed else "."
    if not regions:
        evidence += f" The errors alone would give {error:.2g}{unit}."
    if error > _VAGUE * speed:
        evidence += (
            " Where the flow fluctuates, the records are too short to show small differences."
        )
    if regions and share <= RATE:
        evidence += f" Up to {RATE:.0%} of a view can be marked by chance."
    findings = [Finding(claim, evidence, share > RATE), *regions, *_speeds(c, found)]
    if not any(is_steady(each, names) for each in (ours, theirs)):
        findings += [
            _energy(found, ours, theirs),
            *_frequencies(c),
            *_modes(ours, theirs, names),
        ]
    return findings


def _regions(
    found: xarray.Dataset, names: Sequence[str], points: int, speed: float
) -> Iterator[Finding]:
    """Connected marks in which the same component has the largest difference, of one sign."""
    differences = np.nan_to_num([found[f"{name}_difference"] for name in names])
    regions = []
    for number, (name, values) in enumerate(zip(names, differences, strict=True)):
        for sign in -1, 1:
            is_own = (abs(differences).argmax(0) == number) & (sign * values > 0)
            labels, count = ndimage.label(found.differs.values & is_own, np.ones((3, 3)))
            areas = np.bincount(labels.ravel(), minlength=count + 1)
            for label in 1 + np.flatnonzero(areas[1:] >= _SMALLEST_REGION * points):
                regions.append((float((values[labels == label] ** 2).sum()), name, labels == label))
    for _, name, inside in sorted(regions, key=lambda each: -each[0])[:_MOST_REGIONS]:
        values, sim = (found[f"{name}_{end}"].values[inside] for end in ("difference", "sim"))
        unit, largest = _unit(found[f"{name}_exp"]), abs(values).argmax()
        places = zip((found.y, found.x), np.nonzero(inside), strict=True)
        y, x = (_span(axis, at) for axis, at in places)
        claim = (
            f"At {x} and {y}, the experiment's {name} is {'lower' if values[0] < 0 else 'higher'}."
        )
        of, size = ("the simulation's there", sim[largest])
        if abs(size) < max(0.3 * speed, abs(values[largest])):
            of, size = "the mean flow", speed
        evidence = (
            f"The difference is {abs(values.mean()):.2g}{unit} on average, and at most "
            f"{abs(values[largest]):.2g}{unit}, or {abs(values[largest] / size):.0%} of {of}."
        )
        yield Finding(claim, evidence)


def _span(axis: xarray.DataArray, at: np.ndarray) -> str:
    low, high = axis.values[at].min(), axis.values[at].max()
    if (unit := axis.attrs.get("units", "")) in ("row", "column"):
        return f"{unit}s {low:g} to {high:g}"
    return f"{axis.name} = {low:.3g} to {high:.3g} {unit}".strip()


def _speeds(c: Comparison, found: xarray.Dataset) -> Iterator[Finding]:
    """A fitted scale must not hide that two flows in the same units have different speeds."""
    name, records = c.alignment.fields[0], (c.sim.statistics.record, c.exp.statistics.record)
    units = [with_partners(record.units).get(name) for record in records]
    ratio = float(found.velocity_scale) / factor(*units)
    if _SAME_SPEED < abs(math.log(ratio)) < math.log(2) and bool(units[0]) == bool(units[1]):
        claim = f"As a whole, the experiment is {ratio:.3g} times as fast."
        yield Finding(claim, "That is taken out here. To keep it in, fix the velocity scale.")


def _energy(found: xarray.Dataset, ours: xarray.Dataset, theirs: xarray.Dataset) -> Finding:
    ratio = float(found.energy_exp.mean() / found.energy_sim.mean())
    counts = [float(each.independent_frames) for each in (ours, theirs)]
    error = math.sqrt(sum(2 / count for count in counts) / 4)  # a view holds a few eddies
    claim = f"The experiment's fluctuations have {ratio:.2f} times the simulation's energy."
    evidence = (
        f"The records are worth {counts[0]:.0f} and {counts[1]:.0f} independent frames, so this "
        f"ratio is uncertain by about {min(error, 1):.0%}."
    )
    return Finding(claim, evidence)


def _frequencies(c: Comparison) -> Iterator[Finding]:
    """The fitted clock makes the frequencies agree. Speed and size tell whether they should."""
    ours, theirs = c.exp.dataset, c.sim.dataset
    if np.isfinite(ours.frequency * theirs.frequency):
        exp, sim = (f"{float(each.frequency):.3g} {each.f.units}" for each in (ours, theirs))
        yield Finding(
            f"The strongest frequency is {exp} in the experiment, and {sim} in the simulation.", ""
        )
    clock, expected = c.alignment.clock, c.alignment.expected_clock
    if clock and expected and 0.5 < clock / expected < 2 and clock != expected:
        claim = (
            f"For its speed and size, the experiment evolves {clock / expected:.2f} times as fast."
        )
        yield Finding(claim, "This is the ratio of the Strouhal numbers.")


def _modes(ours: xarray.Dataset, theirs: xarray.Dataset, names: Sequence[str]) -> Iterator[Finding]:
    a, b = (
        np.nan_to_num(
            np.hstack([each[f"{n}_mode"].values.reshape(each.sizes["mode"], -1) for n in names])
        )
        for each in (ours, theirs)
    )
    if len(a) and len(b):
        share = ((a[:2] @ b.T) ** 2).sum(1).mean()
        claim = (
            f"The simulation's first {len(b)} POD modes hold {share:.0%} of the experiment's first"
        )
        yield Finding(f"{claim} {len(a[:2])}.", "")


def facts_of_both(c: Comparison) -> dict[str, str]:
    """What was read, and how it was aligned."""
    found = {"Experiment": _about(c.exp), "Simulation": _about(c.sim)}
    for side, flow in zip(found.copy(), (c.exp, c.sim), strict=True):
        found[side] = " ".join([f"{found[side]}.", *flow.notes])
    window = f"The simulation is averaged over windows of {c.alignment.window:g} vector spacings."
    lines = (f"{line[0].upper()}{line[1:].rstrip('.')}." for line in str(c.alignment).splitlines())
    return found | {"Alignment": " ".join(lines), "Sensor": window}


def _rms(found: xarray.Dataset, variables: Sequence[str], power: int = 2) -> float:
    return math.sqrt(sum(float((found[name] ** power).mean()) for name in variables))


def _speed(found: xarray.Dataset, names: Sequence[str]) -> float:
    return _rms(found, [f"{name}_mean" for name in names])


def _unit(variable: xarray.DataArray) -> str:
    return f" {variable.attrs.get('units', '')}".rstrip()
