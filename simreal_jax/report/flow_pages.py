"""The pages of `describe` and `compare`."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import matplotlib.style
import numpy as np
import xarray

from simreal_jax.data.animation import Film, animated
from simreal_jax.data.flow_units import labelled
from simreal_jax.data.record import Record
from simreal_jax.inference.comparison import RATE, Comparison
from simreal_jax.inference.description import Description
from simreal_jax.report import flow_findings
from simreal_jax.report.drawing import STYLE, Picture, netcdf
from simreal_jax.report.files import PAGE, replace_files, sole_writer
from simreal_jax.report.flow_figures import (
    Line,
    Map,
    map_picture,
    name_of,
    profile_picture,
    spectrum_picture,
)
from simreal_jax.report.flow_findings import is_steady
from simreal_jax.report.html import Finding, Item, files_of, rendered
from simreal_jax.waiting import progress

_FILM_FRAMES, _MODES_SHOWN = 60, 4
_ONE = {"label": "", "color": "black"}
_EXP = {"label": "Experiment", "color": "black"}
_SIM = {"label": "Simulation", "color": "#CC3311", "linestyle": "--"}
_GREY = "Grey points have no valid value."
_BAND = "A band is twice the standard error."


def write_description(flow: Description, out: Path) -> list[str]:
    """Writes the page, and returns its opening lines."""
    found, record = flow.dataset, flow.statistics.record
    chapters = {
        "Mean flow": _mean_flow(found, record.fields),
        "Fluctuations": _fluctuations(found, record.fields),
        "Spectra and modes": _in_time(found, record),
        "Quality": _quality(found, record.fields),
    }
    texts = f"The flow of {record.name}", flow_findings.of_one(flow), flow_findings.facts(flow)
    return _write(out, *texts, chapters, found)


def write_comparison(c: Comparison, out: Path) -> list[str]:
    """Writes the page, and returns its opening lines."""
    found, names = c.dataset, [flow.statistics.record.name for flow in (c.exp, c.sim)]
    chapters = {
        "Differences": _differences(c, found),
        "Profiles": _profiles(_lines(c), c.alignment.fields),
        "Spectra and modes": _both_in_time(c),
    }
    title = f"The experiment {names[0]} and the simulation {names[1]}"
    findings, facts = flow_findings.of_both(c, found), flow_findings.facts_of_both(c)
    return _write(out, title, findings, facts, chapters, found)


def _write(
    out: Path,
    title: str,
    findings: Sequence[Finding],
    facts: Mapping[str, str],
    chapters: Mapping[str, Iterator[Item]],
    numbers: xarray.Dataset,
) -> list[str]:
    with sole_writer(out), matplotlib.style.context(["default", STYLE]):
        parts = progress(chapters.items(), doing="Drawing", unit="chapter")
        drawn = {heading: items for heading, each in parts if (items := [*each])}
        page = rendered("flow.html", title=title, findings=findings, facts=facts, chapters=drawn)
        files = files_of([item for items in drawn.values() for item in items])
        replace_files(out, files | {"statistics.nc": netcdf(numbers), PAGE: page})
    return [f"{f.claim} {f.evidence}".strip() for f in findings]


def _mean_flow(found: xarray.Dataset, names: Sequence[str]) -> Iterator[Item]:
    maps = {v: Map(name_of(v), found[v]) for v in (f"{name}_mean" for name in names)}
    yield map_picture(maps, "mean", "Mean velocity", _GREY)
    if "vorticity_mean" in found:
        curl = {"vorticity_mean": Map("mean vorticity", found.vorticity_mean, is_signed=True)}
        caption = "∂v/∂x − ∂u/∂y by central differences."
        if "units" not in found.vorticity_mean.attrs:
            caption += " It is the numbers of u and v over the numbers of x and y."
        yield map_picture(curl, "vorticity", "Mean vorticity", caption)
    yield profile_picture([Line(found, _ONE)], [*maps], "mean-profiles", "Mean profiles", _BAND)


def _fluctuations(found: xarray.Dataset, names: Sequence[str]) -> Iterator[Item]:
    if is_steady(found, names):
        yield "The frames do not change, so there are no fluctuations."
        return
    stresses = _stresses([found], names)
    maps = {s: Map(name_of(s), found[s], is_signed=s[0] != s[1]) for s in stresses}
    yield map_picture(
        maps, "stresses", "Reynolds stresses", "They include the noise of the vectors."
    )
    yield profile_picture([Line(found, _ONE)], stresses, "stress-profiles", "Stress profiles", "")


def _in_time(found: xarray.Dataset, record: Record) -> Iterator[Item]:
    if is_steady(found, record.fields):
        return
    yield from _spectra([Line(found, _ONE)], with_time=True)
    name = _liveliest(found, record.fields)
    if modes := found.mode.values[:_MODES_SHOWN].tolist():
        maps = {f"{name}_mode_{n}": _mode(found, name, n, "") for n in modes}
        yield map_picture(maps, "modes", "POD modes", _about_modes(name))
    yield _film(name, record)


def _quality(found: xarray.Dataset, names: Sequence[str]) -> Iterator[Item]:
    error = f"{names[0]}_mean_error"
    maps = {"valid": Map("share of valid vectors", found.valid)} if (found.valid < 1).any() else {}
    if (found[error] > 0).any():
        maps[error] = Map(f"standard error of the mean {names[0]}", found[error])
    if maps:
        caption = "Gaps and spurious vectors count in no statistic."
        yield map_picture(maps, "quality", "Valid vectors and convergence", caption)


def _differences(c: Comparison, found: xarray.Dataset) -> Iterator[Item]:
    caption = (
        "Hatching marks where sampling and noise cannot explain the difference of the mean "
        f"velocity. By chance, at most about {RATE:.0%} of a view is marked. {_GREY}"
    )
    for name in c.alignment.fields:
        maps = {
            f"{name}_exp": Map("Experiment", found[f"{name}_exp"], "same"),
            f"{name}_sim": Map("Simulation", found[f"{name}_sim"], "same"),
            f"{name}_difference": Map(
                "Exp − sim", found[f"{name}_difference"], "", True, found.differs
            ),
        }
        yield map_picture(maps, f"mean-{name}", f"Mean {name}", caption)
    if not is_steady(c.laid.dataset, c.alignment.fields):
        difference = (found.energy_exp - found.energy_sim).assign_attrs(found.energy_exp.attrs)
        maps = {
            "energy_exp": Map("Experiment", found.energy_exp, "same"),
            "energy_sim": Map("Simulation", found.energy_sim, "same"),
            "energy_difference": Map("Exp − sim", difference, is_signed=True),
        }
        caption = (
            f"Half the summed variance of {' and '.join(c.alignment.fields)}, without the noise."
        )
        yield map_picture(maps, "energy", "Energy of the fluctuations", caption)


def _lines(c: Comparison) -> list[Line]:
    return [Line(c.exp_in_common.dataset, _EXP), Line(c.laid.dataset, _SIM)]


def _profiles(lines: Sequence[Line], names: Sequence[str]) -> Iterator[Item]:
    yield profile_picture(
        lines, [f"{n}_mean" for n in names], "mean-profiles", "Mean profiles", _BAND
    )
    if not is_steady(lines[1].statistics, names):
        stresses = _stresses([line.statistics for line in lines], names)
        caption = "Those of the experiment include its noise."
        yield profile_picture(lines, stresses, "stress-profiles", "Reynolds stresses", caption)


def _both_in_time(c: Comparison) -> Iterator[Item]:
    (ours, _), (theirs, _) = lines = _lines(c)
    if any(is_steady(each, c.alignment.fields) for each in (ours, theirs)):
        return
    yield from _spectra(lines, with_time=bool(c.alignment.clock))
    if not c.alignment.clock:
        yield "There are no spectra in time, since the ratio of the two clocks is not known."
    name, maps = _liveliest(ours, c.alignment.fields), {}
    for n in range(1, 1 + min(_MODES_SHOWN - 1, ours.sizes["mode"], theirs.sizes["mode"])):
        maps[f"exp_mode_{n}"] = _mode(ours, name, n, "Exp ")
        maps[f"sim_mode_{n}"] = _mode(theirs, name, n, "Sim ")
    if maps:
        yield map_picture(maps, "modes", "POD modes", _about_modes(name))


def _spectra(lines: Sequence[Line], with_time: bool) -> Iterator[Item]:
    if with_time and all("spectrum" in line.statistics for line in lines):
        caption = (
            "Summed over the components, and averaged over the view. A dotted line marks a peak."
        )
        yield spectrum_picture(lines, "spectrum", "frequency", "Spectrum in time", caption)
    if "energy_spectrum" in lines[0].statistics:
        caption = "Averaged over rows and frames. Noise makes a floor at high wavenumbers."
        yield spectrum_picture(lines, "energy_spectrum", "spectra", "Spectrum along x", caption)


def _mode(found: xarray.Dataset, name: str, number: int, side: str) -> Map:
    share = float(found.mode_energy.sel(mode=number))
    title = f"{side}mode {number}: {share:.0%}".capitalize()
    return Map(title, found[f"{name}_mode"].sel(mode=number), is_signed=True)


def _about_modes(name: str) -> str:
    return (
        f"The {name} of the leading modes, each with its share of the energy. Their signs are free."
    )


def _film(name: str, record: Record) -> Picture:
    count = min(_FILM_FRAMES, record.lengths[0], max(8, 2**22 // int(np.prod(record.grid))))
    frames, (y, x) = record.read(0, 0, count)[record.fields.index(name)], record.axes
    film = Film(labelled(name, record.units.get(name, "")), {"": frames}, x, y)
    gif, width = animated([film], [f"frame {number}" for number in range(count)])
    return Picture("animation", "The flow in motion", _GREY, {"gif": gif}, width / 100)


def _stresses(flows: Sequence[xarray.Dataset], names: Sequence[str]) -> list[str]:
    every = [*(2 * name for name in names), "uv"]
    return [name for name in every if all(name in flow for flow in flows)]


def _liveliest(found: xarray.Dataset, names: Sequence[str]) -> str:
    return max(names, key=lambda name: float(found[2 * name].mean()))
