"""Counts what `reconstruct` does with slips in its input, and with sound recordings.

Usage: python benchmarks/checks.py [slips] [sound] [cost] [--data DIR] [--cases N]
"""

import argparse
import collections
import cProfile
import logging
import pstats
import sys
from pathlib import Path

import numpy as np

import simreal_jax
from simreal_jax.cli.tables import aligned
from simreal_jax.sources import turbulence, wake
from simreal_jax.sources.sensor import RandomFaults, Sensor

sys.path.append(str(Path(__file__).parents[1]))
from benchmarks.reconstruction import AXES, flow, synthetic_turbulence, velocity

OUTCOMES = "right", "withheld", "refused", "wrong"
WRONG = 0.1  # the error that a slip may add, as a share of the truth's spread


def exact_flow(rng):
    """Random waves of one wavelength in a random stream, which solve the Euler equations."""
    rows = int(rng.integers(20, 30))
    columns = rows if rng.random() < 0.3 else int(rng.integers(20, 34))
    length, speed = 10 ** rng.uniform(-2, 1, 2)
    dy = rng.uniform(0.2, 0.3)
    dx = dy if rows == columns else rng.uniform(0.2, 0.3)
    axes = rng.uniform(0.12, 0.22) * np.arange(28), dy * np.arange(rows), dx * np.arange(columns)
    t, y, x = np.meshgrid(*axes, indexing="ij")
    heading, count = rng.uniform(0, 2 * np.pi), rng.integers(2, 5)
    stream = np.cos(heading), np.sin(heading)
    u, v, psi = np.zeros((3, *t.shape))
    for angle in np.pi * (np.arange(count) + rng.uniform(0, 0.5, count)) / count:
        phase = np.cos(angle) * (x - stream[0] * t) + np.sin(angle) * (y - stream[1] * t)
        phase, size = phase + rng.uniform(0, 7), rng.uniform(0.5, 0.9) / np.sqrt(count)
        psi += size * np.sin(phase)
        u += size * np.sin(angle) * np.cos(phase)
        v -= size * np.cos(angle) * np.cos(phase)
    fields = {"u": stream[0] + u, "v": stream[1] + v, "p": -speed * (u**2 + v**2 + psi**2) / 2}
    axes = axes[0] * length / speed, axes[1] * length, axes[2] * length
    return flow(*axes, **{name: speed * values for name, values in fields.items()})


def measured(true, noise, rng, gaps=0.05):
    """`noise` is a share of the RMS speed. Bodies stay NaN."""
    values = velocity(true)
    speed = np.sqrt(np.nanmean(values**2) * len(values))
    sensor = Sensor(noise * speed, RandomFaults(search=3 * speed, gaps=gaps))
    found = sensor.measure(np.nan_to_num(values).astype(float), rng)
    return true[[*"uv"[: len(values)]]].copy(data=dict(zip("uv", found + 0 * values, strict=False)))


def _factor(rng):
    return rng.choice([1.5, 2, 3, 10]) ** rng.choice([-1, 1])


def _patch(data, rng, value, frames=slice(None), size=(5, 6)):
    data, (row, column) = data.copy(deep=True), rng.integers(0, 14, 2)
    where = frames, slice(row * (size[0] < 20), row + size[0]), slice(column, column + size[1])
    for name in "uv":
        values = data[name].values
        values[where] = value(values[where]) if callable(value) else value
    return data


def _transposed(data, _):
    if data.sizes["x"] != data.sizes["y"]:
        return data.assign(u=data.v, v=data.u)
    return data.assign({name: (AXES, data[name].values.swapaxes(1, 2)) for name in "uv"})


def _wrong_columns(data, rng):
    size = float(data.u.std()) * rng.uniform(4, 10)
    return _patch(data, rng, lambda x: x + size, rng.integers(28), (99, 5))


def _dynamic_viscosity(data, _):
    speed, width = float(np.hypot(data.u, data.v).mean()), float(np.ptp(data.y.values))
    return data, {"viscosity": speed * width / 10}


SLIPS = {
    "v reversed": lambda d, _: d.assign(v=-d.v),
    "u reversed": lambda d, _: d.assign(u=-d.u),
    "both reversed": lambda d, _: -d,
    "exchanged": lambda d, _: d.assign(u=d.v, v=d.u),
    "exchanged, one reversed": lambda d, _: d.assign(u=d.v, v=-d.u),
    "transposed": _transposed,
    "time reversed": lambda d, _: d.isel(t=slice(None, None, -1)).assign_coords(t=d.t),
    "factor on t": lambda d, rng: d.assign_coords(t=d.t * _factor(rng)),
    "factor on x and y": lambda d, rng: d.assign_coords(x=d.x * (f := _factor(rng)), y=d.y * f),
    "factor on u and v": lambda d, rng: d * _factor(rng),
    "factor on v": lambda d, rng: d.assign(v=d.v * _factor(rng)),
    "x and y in mm": lambda d, _: d.assign_coords(x=1e3 * d.x, y=1e3 * d.y),
    "wrong --dt": lambda d, rng: (d, {"dt": float(d.t[1]) * _factor(rng)}),
    "wrong --viscosity": _dynamic_viscosity,
    "marker": lambda d, rng: _patch(d, rng, rng.choice([-9999, 9999, -999.0])),
    "mask of zeros": lambda d, rng: _patch(d, rng, 0),
    "wrong columns": _wrong_columns,
    "missing frames": lambda d, rng: d.where((d.t < d.t[9]) | (d.t > d.t[rng.integers(9, 19)])),
}


def errors(found, true):
    """Of each variable that was written, where it was written, over the truth's spread."""
    pairs = {name: (found[name].values, true[name].values) for name in "uvp" if name in found}
    if "p_mean" in found:
        seen = found.u.notnull().any(("y", "x")).values
        pairs["p_mean"] = found.p_mean.values[None], true.p.values[seen].mean(0, keepdims=True)
    each = {}
    for name, (ours, theirs) in pairs.items():
        error = np.ma.masked_invalid(ours - theirs)
        if name[0] == "p":
            error = error - error.mean((1, 2), keepdims=True)
        each[name] = np.sqrt((error**2).mean()) / true[name[0]].values.std()
    return each


def outcome(slip, seed):
    """The result of a slip in a random flow, beside the same measurement without the slip."""
    rng = np.random.default_rng([seed, [*SLIPS].index(slip)])
    true = exact_flow(rng)
    sound = measured(true, rng.uniform(0, 0.03), rng)
    changed = SLIPS[slip](sound, rng)
    data, options = changed if isinstance(changed, tuple) else (changed, {})
    try:
        found = errors(simreal_jax.reconstruct(data, **options), true)
    except simreal_jax.UserError:
        return "refused"
    if max(found.values()) > WRONG:
        usual = errors(simreal_jax.reconstruct(sound), true)
        if any(error > usual[name] + WRONG for name, error in found.items()):
            return "wrong"
    return "right" if "p" in found else "withheld"


def slips(args):
    yield ["slip", *OUTCOMES]
    total, seeds = collections.Counter(), range(2000, 2000 + args.cases)
    for slip in SLIPS:
        total += (counts := collections.Counter(outcome(slip, n) for n in seeds))
        yield [slip, *(str(counts[name]) for name in OUTCOMES)]
    yield ["all", *(str(total[name]) for name in OUTCOMES)]


def plain_flows():
    """Flows that show little or nothing of how their file should be read."""
    axes = 0.1 * np.arange(20), np.linspace(-1, 1, 24), np.linspace(0, 3, 30)
    t, y, x = np.meshgrid(*axes, indexing="ij")
    wave = np.sin(3 * (x - 2 * t))
    cells = np.sin(2 * x) * np.cos(2 * y), -np.cos(2 * x) * np.sin(2 * y)
    return {
        "uniform": flow(*axes, u=1 + 0 * x, v=0 * x),
        "pulsating": flow(*axes, u=1 + 0.3 * np.sin(2 * t), v=0 * x),
        "steady": flow(*axes, u=cells[0], v=cells[1]),
        "shear layer": flow(*axes, u=1 + np.tanh(4 * y), v=0 * x),
        "only u": flow(*axes, u=1 + 0.3 * wave * np.cos(y)),
        "sound wave": flow(*axes, u=1 + 0.1 * wave, v=0 * x),
        "source": flow(*axes, u=x - 1.5, v=y),
    }


def _stored(path):
    store = simreal_jax.open_store(path)
    for domain in store.domains:
        for name in store.names(domain)[::3]:
            info = store.info(domain, name)
            axes = info.dt * np.arange(info.frames), np.array(info.y), np.array(info.x)
            yield flow(*axes, **store.read(domain, name)).isel(t=slice(60))


def _real(folder):
    paths = [*folder.glob("*.npz"), *folder.glob("*/*.npz"), folder / "piv_jet_frames"]
    for path in [*paths, *folder.glob("formats/*"), *folder.glob("troubles/*/")]:
        for pattern in ["Run*", "day*"] if "tsi" in path.name else ["*"]:
            yield simreal_jax.read(path, pattern=pattern)


def sound(args):
    rng = np.random.default_rng(1000)
    built_in = [*_stored(wake.wake_store()), *_stored(turbulence.turbulence_store())]
    exact = [exact_flow(rng) for _ in range(4 * args.cases)]
    groups = {
        "real files": _real(args.data),
        "built-in flows": built_in,
        "the same, 5% more noise": (measured(each, 0.05, rng) for each in built_in),
        "the same, 10% more noise": (measured(each, 0.1, rng) for each in built_in),
        "the same, shuffled": (
            each.isel(t=rng.permutation(60)).assign_coords(t=each.t) for each in built_in
        ),
        "exact flows, up to 10% noise": (measured(e, rng.uniform(0, 0.1), rng) for e in exact),
        "plain flows, 0 to 10% noise": (
            measured(each, noise, rng) if noise else each
            for each in plain_flows().values()
            for noise in (0, 0.03, 0.1)
        ),
    }
    kinds = "p", "only p_mean", "no pressure", "refused", "wrongly corrected"
    yield ["recordings", *kinds]
    for title, recordings in groups.items():
        counts = collections.Counter()
        for data in recordings:
            try:
                found = simreal_jax.reconstruct(data)
            except simreal_jax.UserError as error:
                counts["refused"] += 1
                print(f"{title}, {dict(data.sizes)}: {error}", file=sys.stderr)
                continue
            counts[kinds[0 if "p" in found else 1 if "p_mean" in found else 2]] += 1
            counts["wrongly corrected"] += "continuity" in found.input
        yield [title, *(str(counts[kind]) for kind in kinds)]


def cost(args):
    """The share of the function's time in the checks, and in the search for wrong values."""
    parts = {
        "readings": {("checks", "check"), ("forces", "of")},
        "wrong values": {
            ("screen", "with_masks_of"),
            ("clusters", "_clustered"),
            ("holes", "moving_bodies"),
            ("holes", "unfillable"),
        },
    }
    yield ["recording", "seconds", *parts]
    for title, data in {
        "turbulence": synthetic_turbulence("synthetic_run4")[0],
        "CFD wake": simreal_jax.read(args.data / "cfd_cylinder_wake.npz"),
        "jet": simreal_jax.read(args.data / "piv_jet.npz"),
    }.items():
        with cProfile.Profile() as profile:
            simreal_jax.reconstruct(data)
        stats = pstats.Stats(profile)
        times = [((Path(file).stem, name), s[3]) for (file, _, name), s in stats.stats.items()]
        shares = (
            sum(t for key, t in times if key in part) / stats.total_tt for part in parts.values()
        )
        yield [title, f"{stats.total_tt:.1f}", *(f"{share:.1%}" for share in shares)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["slips", "sound", "cost"])
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--cases", type=int, default=20, help="random flows for each slip")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    for part in args.parts:
        print(f"{part}\n{aligned(list(globals()[part](args)))}\n", flush=True)
