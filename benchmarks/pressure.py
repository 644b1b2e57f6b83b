"""Prints the pressure tables of docs/results.md. All flows are synthetic, with a known pressure.

    python -m benchmarks.pressure [PART ...] [--data DIR] [--runs DIR]

The parts are statistics, untrained, trained and forces. `trained` keeps its runs in --runs, and
continues where it stopped.
"""

import argparse
import dataclasses
import logging
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import xarray
from scipy import stats

import simreal_jax
from benchmarks.reconstruction import flow, pressure_error, velocity
from simreal_jax.cli.tables import aligned
from simreal_jax.sources import lattice, turbulence, turbulence3d
from simreal_jax.sources.sensor import RandomFaults, Sensor, window_weights

FLOWS = {
    "3-D": (turbulence3d.turbulence3d_store, turbulence3d.true_flow),
    "2-D": (turbulence.turbulence_store, turbulence.true_flow),
}
TEST = 3, 7, 11  # the places of the trajectories that training holds out


def recordings(name, places=TEST):
    """Pairs of a measured and a true flow."""
    store, true_flow = simreal_jax.open_store(FLOWS[name][0]()), FLOWS[name][1]
    for info in (store.info("exp", store.names("exp")[n]) for n in places):
        axes = info.dt * np.arange(info.frames), np.array(info.y), np.array(info.x)
        yield flow(*axes, **store.read("exp", info.name)), flow(*axes, **true_flow(info.name))


def as_snapshots(pairs, every):
    """One pair, with some frames of all in a random order and without times."""
    both = [xarray.concat(each, "t") for each in zip(*pairs, strict=True)]
    order = np.random.default_rng(0).permutation(np.arange(0, both[0].sizes["t"], every))
    return [tuple(each.isel(t=order).drop_vars("t") for each in both)]


def cases(name, is_series, places=TEST):
    pairs = list(recordings(name, places))
    return pairs if is_series else as_snapshots(pairs, 3)


def measured(true, sensor):
    u, v = sensor.measure(velocity(true).astype(float), np.random.default_rng(1))
    return flow(true.t, true.y, true.x, u=u, v=v), true


def accuracy(raw, true, **options):
    """The error and its estimate, both over the true RMS, and the coverage of 90% bounds."""
    result = simreal_jax.reconstruct(raw, level=0.9, **options)
    p = true.p.values + 0 * result.p
    p = p - p.mean(("y", "x"))
    held = ((result.p_lower <= p) & (p <= result.p_upper)).sum() / p.count()
    estimate = np.sqrt((result.p_error**2).mean() / (p**2).mean())
    return pressure_error(result, p.to_dataset(name="p")), float(estimate), float(held)


def scores(pairs, **options):
    error, estimate, held = np.mean([accuracy(*pair, **options) for pair in pairs], 0)
    return [f"{error:.3f}", f"{estimate:.3f}", f"{held:.1%}"]


def swinging_cylinder(points=16, frames=96, period=48, view=8):
    """Potential flow round a cylinder of radius 1, which swings by 1 along x, with its force."""
    axis = (np.arange(view * points // 2) + 0.5) * 2 / points - view / 2
    phase = 2 * np.pi * (t := np.arange(frames) / period)[:, None, None]
    speed, acceleration = 2 * np.pi * np.cos(phase), -4 * np.pi**2 * np.sin(phase)
    z = axis + 1j * axis[:, None] - np.sin(phase)
    inside = np.where(abs(z) > 1, 0, np.nan)
    w = speed / z**2
    p = (acceleration / z + speed * w).real - abs(w) ** 2 / 2
    found = flow(t, axis, axis, u=w.real + inside, v=inside - w.imag, p=p + inside)
    return found.assign(force_x=("t", -np.pi * acceleration.ravel()))


def viscous_cylinder(towed=False, reynolds=100, cells=16, dt=1 / 8, frames=96):
    """A shedding cylinder of diameter 1 with the solver's own force, as PIV windows would see it.

    The force is the momentum that the cylinder takes from the fluid in one step of the solver.
    """
    channel = lattice.Channel(8, 5, 11, cells=cells)
    empty = dataclasses.replace(channel, upstream=-100, downstream=116)  # the same, without a body
    speed, calm = lattice._SPEED, np.zeros(2)
    relaxation, steps = 1 / (3 * speed * cells / reynolds + 0.5), round(dt * cells / speed)

    def frame(moments, spin):
        def step(moments, channel=channel):
            return lattice._step(channel, moments, relaxation, calm, spin)

        before = jax.lax.fori_loop(1, steps, lambda _, each: step(each), moments)
        after, without = step(before), step(before, empty)
        force = [(without[i] - after[i]).sum() / (speed**2 * cells) for i in (1, 2)]
        return after, ([after[1] / speed, after[2] / speed], force)

    zero, times = np.zeros((8 * cells, 16 * cells), "f4"), dt * np.arange(round(50 / dt) + frames)
    start = zero, zero + speed, zero, zero, zero
    fine, force = map(np.array, jax.lax.scan(frame, start, speed * (times < 2))[1])
    t, y, x = dt * np.arange(frames), np.arange(-2, 2, 0.1), np.arange(-1.5, 3.5, 0.1)
    if towed:  # the camera stands still in the fluid, and sees the cylinder for four diameters
        t, x = t[:32], np.arange(-5.5, 1.5, 0.1)
    seen = []
    for now, fields in zip(t, fine.swapaxes(0, 1)[-len(t) :], strict=True):
        own = np.maximum(x + towed * now, -4.8)
        rows, columns = (
            window_weights(a[:, None] - b, 0.2, 1 / cells)
            for a, b in ((y, channel.y), (own, channel.x))
        )
        seen.append(np.where(np.hypot(own, y[:, None]) < 0.55, np.nan, rows @ fields @ columns.T))
    (u, v), (drag, lift) = np.stack(seen, 1), force[:, -len(t) :]
    return flow(t, y, x, u=u - towed, v=v).assign(force_x=("t", drag), force_y=("t", lift))


def forces(_):
    yield ["case", "force", "error", "estimate"]
    for title, true, noise, viscosity in [
        ("Swinging cylinder", swinging_cylinder(), 0.02 * 2 * np.pi, 0),
        ("Cylinder at Re 100", viscous_cylinder(), 0.02, 0.01),
        ("The same, towed", viscous_cylinder(towed=True), 0.02, 0.01),
    ]:
        found = simreal_jax.reconstruct(measured(true, Sensor(noise, None))[0], viscosity=viscosity)
        for name in (name for name in ("force_x", "force_y") if name in true):
            errors = found[name] - true[name].values, found.force_error
            size = float((true[name] ** 2).mean())
            yield [title, name, *(f"{np.sqrt((x**2).mean() / size):.1%}" for x in errors)]


def statistics(_):
    """Those of the 3-D experiment's true flow, beside what is known of isotropic turbulence."""
    true = xarray.concat([each for _, each in recordings("3-D", range(15))], "t")
    (u_y, u_x), energy = np.gradient(true.u.values, axis=(1, 2)), float(true.v.var())
    yield ["quantity", "found", "known"]
    yield ["skewness of ∂u/∂x", f"{stats.skew(u_x, None):.2f}", "-0.4 to -0.5"]
    yield ["variance of ∂u/∂y over that of ∂u/∂x", f"{u_y.var() / u_x.var():.2f}", "2"]
    yield ["RMS of p over the variance of v", f"{float(true.p.std()) / energy:.2f}", "about 1"]
    yield ["skewness of p", f"{stats.skew(true.p.values, None):.2f}", "about -1"]


def untrained(args):
    yield ["case", "error", "estimate", "coverage"]
    for name in FLOWS:
        yield [f"{name} turbulence, time-resolved", *scores(cases(name, True))]
        yield [f"{name} turbulence, snapshots", *scores(cases(name, False))]
    wake = simreal_jax.read(args.data / "cfd_cylinder_wake.npz").isel(t=slice(101, None))
    noisy = measured(wake, Sensor(0.05, RandomFaults(spurious=0)))
    yield ["CFD wake, 5% noise and 10% gaps", *scores([noisy], viscosity=0.01)]
    snapshots = as_snapshots([measured(wake, Sensor(0.02, None))], 1)
    yield ["CFD wake, snapshots, 2% noise", *scores(snapshots, viscosity=0.01)]
    narrow = [each.isel(y=slice(12, 38), x=slice(10, 50)) for each in snapshots[0]]
    yield ["The same in a view of half a wavelength", *scores([narrow], viscosity=0.01)]
    swinging = measured(swinging_cylinder(), Sensor(0.02 * 2 * np.pi, None))
    yield ["Swinging cylinder, 2% noise", *scores([swinging], viscosity=0)]


def snapshot_store(name, path):
    """The built-in flow, with the frames of each experiment in a random order."""
    if not path.exists():
        store, rng = simreal_jax.open_store(FLOWS[name][0]()), np.random.default_rng(0)
        for domain in "sim", "exp":
            for info in (store.info(domain, each) for each in store.names(domain)):
                order = rng.permutation(info.frames) if domain == "exp" else slice(None)
                fields = {n: x[order] for n, x in store.read(domain, info.name).items()}
                about = {"x": info.x, "y": info.y} | ({"dt": info.dt} if domain == "sim" else {})
                simreal_jax.add_trajectory(path, domain, info.name, fields, **about)
    return path


def trained(args):
    yield ["case", "error", "estimate", "coverage"]
    for name in FLOWS:
        for kind in "series", "snapshots":
            run, is_series = args.runs / f"{name}-{kind}", kind == "series"
            store = FLOWS[name][0]() if is_series else snapshot_store(name, args.runs / name)
            flags = f"--config.data.store={store}", f"--workdir={run}"
            call = [sys.executable, "-m", "simreal_jax", "train", "joint:reconstruct", *flags]
            subprocess.run(call, check=True, stdout=sys.stderr)
            yield [f"{name} turbulence, {kind}", *scores(cases(name, is_series), run=run)]


if __name__ == "__main__":
    parts = {part.__name__: part for part in (statistics, untrained, trained, forces)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--runs", type=Path, default=Path("runs/pressure"))
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    for part in args.parts:
        print(f"{part}\n{aligned(list(parts[part](args)))}\n", flush=True)
