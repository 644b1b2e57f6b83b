"""Prints the tables of docs/results.md.

Usage: python benchmarks/reconstruction.py [PART...] [--data DIR]
The parts are exact, turbulence, wake and hidden. `wake` and `hidden` need the real data.
"""

import argparse
import logging
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import xarray
from scipy import interpolate, ndimage

import simreal_jax
from simreal_jax.cli.app import main
from simreal_jax.cli.tables import aligned
from simreal_jax.piv.pressure import Integrator
from simreal_jax.sources import turbulence
from simreal_jax.sources.sensor import RandomFaults, Sensor

AXES = ("t", "y", "x")
TEST = [f"synthetic_run{n}" for n in (4, 8, 12)]  # the turbulence that training holds out


def flow(t, y, x, **fields):
    return xarray.Dataset({n: (AXES, v) for n, v in fields.items()}, {"t": t, "y": y, "x": x})


def taylor_green(points, viscosity=0.05):
    """Decaying vortices in a stream, on a part of their period. The time step follows the grid."""
    axis, times = np.linspace(0.3, 5.3, points), 3 * np.arange(12) / points
    t, y, x = np.meshgrid(times, axis, axis, indexing="ij")
    decay, x = np.exp(-2 * viscosity * t), x - t
    u, v = 1 + decay * np.sin(x) * np.cos(y), -decay * np.cos(x) * np.sin(y)
    return flow(times, axis, axis, u=u, v=v, p=decay**2 * (np.cos(2 * x) + np.cos(2 * y)) / 4)


def potential_flow(points):
    """One frame of the flow round a cylinder of radius 1, with NaN inside it."""
    axis = np.linspace(-3, 3, points)
    z = (axis + 1j * axis[:, None])[None]
    velocity = np.where(abs(z) > 1, 1 - z**-2, complex(np.nan, np.nan))
    return flow([0.0], axis, axis, u=velocity.real, v=-velocity.imag, p=-(abs(velocity) ** 2) / 2)


def pressure_error(found, truth):
    """The RMS error divided by the true RMS, after removing each frame's mean."""
    error, p = (q - q.mean(("y", "x")) for q in (found.p - truth.p.values, truth.p))
    return float(np.sqrt((error**2).mean() / (p**2).mean()))


def velocity(dataset):
    return np.stack([dataset[name].values for name in "uv" if name in dataset])


def velocity_error(found, truth, where):
    """The RMS error at some points, divided by the RMS of the components' standard deviations."""
    return np.sqrt(np.mean((found - truth)[:, where] ** 2) / truth.var((1, 2, 3)).mean())


def exact(_):
    yield ["points", "Taylor-Green", "order", "cylinder", "order"]
    previous = np.nan
    for n in (32, 64, 128, 256):
        cases = (taylor_green(n), 0.05), (potential_flow(n), 0)
        found = (simreal_jax.reconstruct(f[["u", "v"]], viscosity=nu) for f, nu in cases)
        errors = np.array([pressure_error(p, f) for p, (f, _) in zip(found, cases, strict=True)])
        pairs = zip(errors, np.log2(previous / errors), strict=True)
        yield [f"{n}×{n}", *(text for e, order in pairs for text in (f"{e:.4%}", f"{order:.1f}"))]
        previous = errors


def errors_against(measured, truth, **options):
    """For the raw vectors, the accepted and the missing ones, and the pressure."""
    found, valid = simreal_jax.reconstruct(measured, **options), measured.u.notnull().values
    raw, clean, true = map(velocity, (measured, found, truth))
    gaps = velocity_error(clean, true, ~valid) if not valid.all() else np.nan
    at_vectors = (velocity_error(each, true, valid) for each in (raw, clean))
    return [*at_vectors, gaps, pressure_error(found, truth)]


def numbers(values):
    return [f"{value:.4f}" for value in values]


def synthetic_turbulence(name):
    store = simreal_jax.open_store(turbulence.turbulence_store())
    info = store.info("exp", name)
    axes = info.dt * np.arange(info.frames), np.array(info.y), np.array(info.x)
    return flow(*axes, **store.read("exp", name)), flow(*axes, **turbulence.true_flow(name))


def without_body_force(truth):
    """The true flow, less the pressure of the force and the drag that drive it."""
    box, (u, v) = turbulence.BOXES["exp"], velocity(truth)
    steps = tuple(float(truth[axis][1] - truth[axis][0]) for axis in "yx")
    grid = Integrator(np.ones(u.shape[1:], bool), steps)
    force = box.force * np.sin(box.wavenumber * truth.y.values[:, None]) - box.drag * u
    return truth.assign(p=truth.p - grid.integrated(*map(grid.at_points, (force, -box.drag * v))))


def on_turbulence(_):
    yield ["input", "as measured", "where measured", "in gaps", "pressure"]
    pairs = [synthetic_turbulence(name) for name in TEST]
    for title, cases in {
        "measured": pairs,
        "true": [(truth[["u", "v"]], truth) for _, truth in pairs],
        "measured, force known": [(raw, without_body_force(truth)) for raw, truth in pairs],
    }.items():
        yield [title, *numbers(np.mean([errors_against(*case) for case in cases], 0))]


def draw(path):
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "synthetic turbulence.npz")
        np.savez(source, **synthetic_turbulence("synthetic_run13")[0].variables)
        main(["reconstruct", str(source), f"--out={folder}/out.npz"])
        shutil.copy(Path(folder, "out.png"), path)


def wake(data):
    """The file's first frame does not fit its time step, so it is left out in all but one row."""
    yield ["input", "as measured", "where measured", "in gaps", "pressure"]
    whole, rng = simreal_jax.read(data / "cfd_cylinder_wake.npz"), np.random.default_rng(0)
    for title, first, noise, gaps in [
        ("exact", 1, 0, 0),
        ("5% noise", 1, 0.05, 0),
        ("5% noise, 10% gaps", 1, 0.05, 0.1),
        ("5% noise, with the first frame", 0, 0.05, 0),
    ]:
        truth = whole.isel(t=slice(first, None))
        sensor = Sensor(noise, RandomFaults(spurious=0, gaps=gaps))
        u, v = sensor.measure(velocity(truth).astype(float), rng)
        measured = flow(truth.t, truth.y, truth.x, u=u, v=v)
        yield [title, *numbers(errors_against(measured, truth, viscosity=0.01))]


def linear_in_time(gappy):
    filled, times = gappy.copy(), np.arange(gappy.shape[1])
    for c, y, x in np.argwhere(np.isnan(gappy).any(1)):
        valid = ~np.isnan(series := gappy[c, :, y, x])
        filled[c, :, y, x] = np.interp(times, times[valid], series[valid])
    return filled


def linear_in_space(gappy):
    """Of the fluctuation about the mean flow, which is better than of the velocity itself."""
    mean = np.nanmean(gappy, 1, keepdims=True)
    filled = gappy - mean
    for frame in np.moveaxis(filled, 0, -1):
        gaps = np.isnan(frame[..., 0])
        rim = ndimage.binary_dilation(gaps, np.ones((3, 3))) & ~gaps
        known = np.argwhere(rim), frame[rim], np.argwhere(gaps)
        inside, nearest = (interpolate.griddata(*known, how) for how in ("linear", "nearest"))
        frame[gaps] = np.where(np.isnan(inside), nearest, inside)
    return filled + mean


def gappy_pod(gappy):
    """Everson and Sirovich's iteration. It yields the result for one rank after another."""
    snapshots = gappy.swapaxes(0, 1).reshape(gappy.shape[1], -1)
    gaps = np.isnan(snapshots)
    snapshots = np.where(gaps, np.nanmean(snapshots, 0), snapshots)
    for rank in (2, 5, 10, 15, 20, 30, 40, 60, 80):
        for _ in range(12):
            x = snapshots - (mean := snapshots.mean(0))
            modes = np.linalg.eigh(x @ x.T)[1][:, -rank:]
            np.copyto(snapshots, mean + modes @ (modes.T @ x), where=gaps)
        yield snapshots.reshape(gappy.swapaxes(0, 1).shape).swapaxes(0, 1)


def hidden_errors(measured, faults):
    """Gappy POD is given its best rank, judged by the hidden vectors themselves."""
    truth = velocity(measured)
    lost = np.isnan(Sensor(faults=faults).measure(truth.astype(float), np.random.default_rng(0))[0])
    gappy = np.where(lost, np.nan, truth)
    ours = velocity(simreal_jax.reconstruct(measured.where(~lost)))
    if unfilled := (lost & np.isnan(ours[0])).sum():
        print(f"{unfilled / lost.sum():.1%} of the hidden vectors stay NaN", file=sys.stderr)
        lost = lost & np.isfinite(ours[0])
    others = (velocity_error(f(gappy), truth, lost) for f in (linear_in_time, linear_in_space))
    pod = min(velocity_error(each, truth, lost) for each in gappy_pod(gappy))
    return [*others, pod, velocity_error(ours, truth, lost)]


def hidden(data):
    yield ["data", "clusters", "linear in time", "linear in space", "gappy POD", "reconstruct"]
    kinds = {
        "in one frame": RandomFaults(gap_life=0.01),
        "drifting": RandomFaults(),
        "large, drifting": RandomFaults(gap_size=4, gaps=0.2),
    }
    jet = simreal_jax.read(data / "piv_jet.npz", units="u=m/s,v=m/s,x=mm,y=mm,t=s")
    cylinder = simreal_jax.read(data / "wake_pairs" / "cylinder_exp.npz")
    for name, measured in {"jet": jet, "cylinder": cylinder}.items():
        for title, faults in kinds.items():
            later = measured.isel(t=slice(100, None))  # the method was developed on earlier frames
            yield [name, title, *numbers(hidden_errors(later, faults))]


PARTS = {
    "exact": exact,
    "turbulence": on_turbulence,
    "wake": wake,
    "hidden": hidden,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--picture", metavar="FILE", help="only draw the picture of the README")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    if args.picture:
        draw(args.picture)
    else:
        for part in args.parts:
            print(f"{part}\n{aligned(list(PARTS[part](args.data)))}\n", flush=True)
