"""What training refuses, and sound data that looks much like it."""

import numpy as np
import pytest

from simreal_jax import add_trajectory
from simreal_jax.config.specs import DataSpec
from simreal_jax.data.corrections import corrections_of
from simreal_jax.data.writer import write_root
from simreal_jax.piv.refusals import refusals
from simreal_jax.piv.survey import survey
from simreal_jax.sources.datasets import open_dataset
from tests.support import shared, vortices, waves

X, Y = np.linspace(0, 6, 12), np.linspace(-2, 2, 8)
PERIOD = 2 * np.pi / 1.7
LONG = waves("uv", 200)


def one(fields=None, seed=0, times=1.0, **about):
    """A trajectory, as its fields and the other arguments of `add_trajectory`."""
    fields = fields or waves("uvp", 40, seed=seed)
    return {name: times ** (1 + (name == "p")) * x for name, x in fields.items()}, about


def cut(frames, change=lambda x: x):
    return {name: change(x[frames]) for name, x in LONG.items()}


def holed(x):
    return np.where(np.random.default_rng(0).random(x.shape) < 0.1, np.nan, x.round(4))


def among_others(trained, tested):
    """Of five trajectories, the third is the test split."""
    others = [one(waves("uv", 40, seed=n), **trained[1]) for n in (1, 2, 3)]
    return [trained, others[0], tested, *others[1:]]


def periodic(start=0, frames=60):
    return vortices(PERIOD / 10 * (start + np.arange(frames)), Y, X)


def from_one_state(seed):
    fields = waves("uv", 40, seed=seed)
    return {name: np.concatenate([LONG[name][:1], x]) for name, x in fields.items()}


def pressed(times, **about):
    fields = waves("uvp", 40, seed=1)
    return one(fields | {"p": times * fields["p"]}, **about)


SPOILED = {
    "time steps": ({"exp": [one(dt=0.1), one(seed=1, dt=0.4)]}, "time steps from 0.1 to 0.4"),
    "time steps in two units": (
        {"sim": [one(dt=1, units={"t": "s"}), one(seed=1, dt=1, units={"t": "ms"})]},
        "time steps from 0.001 to 1",
    ),
    "spacings": ({"exp": [one(x=X, y=Y), one(seed=1, x=2 * X, y=Y)]}, "different spacings"),
    "five names": ({"exp": 5 * [one()]}, "the same frames"),
    "five names of a periodic flow": ({"sim": 5 * [one(periodic())]}, "the same frames"),
    "overlapping cuts": (
        {"sim": among_others(one(cut(np.s_[:50])), one(cut(np.s_[45:90])))},
        "frame 1 of sim/2 is frame 46 of sim/0",
    ),
    "every third frame": (
        {"exp": among_others(one(LONG), one(cut(np.s_[2::3])))},
        "frame 1 of exp/2 is frame 5 of exp/0",
    ),
    "a rounded copy with gaps": (
        {"exp": among_others(one(LONG), one(cut(np.s_[9:], holed)))},
        "same frames",
    ),
    "a copy in other units": (
        {
            "exp": among_others(
                one(LONG, units={"u": "m/s"}), one(LONG, times=1e3, units={"u": "mm/s"})
            )
        },
        "same frames",
    ),
    "a cut that is split in time": ({"exp": [one(LONG), one(cut(np.s_[:100]))]}, "same frames"),
    "a loop": ({"exp": [one(cut(np.arange(90) % 30))]}, "without the repeated frames"),
    "domains ×1000": ({"sim": [one()], "exp": [one(times=1e3)]}, "different scales"),
    "domains ÷100": ({"sim": [one()], "exp": [one(times=0.01)]}, "different scales"),
    "a false label": (
        {"sim": [one(units={"u": "m/s"})], "exp": [one(times=1e3, units={"u": "m/s"})]},
        "different scales",
    ),
    "pixels": (
        {"sim": [one(units={"u": "m/s"})], "exp": [one(units={"u": "px/frame"})]},
        "in m/s in sim/0 and in px/frame in exp/0",
    ),
    "a trajectory ×1000": (
        {"exp": [one(), one(seed=1, times=1e3)]},
        "different units: the velocity",
    ),
    "a pressure ×1000": ({"sim": [one(), pressed(1e3)]}, "different units: p has"),
    "two kinds of pressure": (
        {"sim": [one(units={"p": "m2/s2"}), pressed(1.2, units={"p": "Pa"})]},
        "p is in m2/s2 in sim/0 and in Pa in sim/1",
    ),
}
SOUND = {
    "a sweep over two decades": {
        "sim": [one(seed=n, times=times) for n, times in enumerate((1, 10, 100))],
        "exp": [one(times=0.5)],
    },
    "a faster flow at a higher rate": {"exp": [one(dt=0.4), one(seed=1, times=4, dt=0.1)]},
    "one step and spacing in two units": {
        "exp": [
            one(dt=0.1, x=X, y=Y, units={"t": "s", "x": "m"}),
            one(seed=1, dt=100, x=1e3 * X, y=1e3 * Y, units={"t": "ms", "x": "mm"}),
        ]
    },
    "unlike domains": {
        "sim": [one(dt=0.1, x=X, y=Y, units={"u": "1"})],
        "exp": [one(times=5, dt=5e-4, x=40 * X, y=Y + 9, units={"u": "m/s"})],
    },
    "declared speeds": {
        "sim": [one(units={"u": "m/s"})],
        "exp": [one(times=20, units={"u": "m/s"})],
    },
    "no v in the simulation": {"sim": [one(LONG | {"v": 1e-9 * LONG["v"]})], "exp": [one(LONG)]},
    "an exactly periodic flow": {d: [one(periodic())] for d in ("sim", "exp")},
    "its cuts": {"sim": [one(periodic(31 * n, 31)) for n in range(5)]},
    "a steady flow": {d: 5 * [one(cut(np.zeros(40, int)))] for d in ("sim", "exp")},
    "one initial state": {"sim": [one(from_one_state(n)) for n in range(5)]},
    "restarts": {"sim": [one(cut(np.s_[30 * n : 30 * n + 31])) for n in range(5)]},
    "each frame twice": {"exp": [one(cut(np.arange(1, 120) // 2))]},
    "two copies that are split alike": {"exp": 2 * [one(LONG)]},
}


def refused_in(path, domains):
    for domain, trajectories in domains.items():
        for number, (fields, about) in enumerate(trajectories):
            add_trajectory(path, domain, str(number), fields, **about)
    dataset = open_dataset(DataSpec(str(path), 4))
    store = dataset.store.corrected(corrections_of(dataset.store))
    return list(refusals(store, survey(store), dataset.windows))


@pytest.mark.parametrize("case", SPOILED)
def test_each_fault_is_refused_for_its_own_cause(tmp_path, case):
    domains, cause = SPOILED[case]
    (message,) = refused_in(tmp_path, domains)
    assert cause in message


@pytest.mark.parametrize("case", SOUND)
def test_sound_data_passes(tmp_path, case):
    assert refused_in(tmp_path, SOUND[case]) == []


def test_a_benchmark_stays_as_it_was_published(tmp_path):
    assert refused_in(tmp_path, SPOILED["five names"][0])
    write_root(tmp_path, benchmark={"scenario": "cylinder"})
    assert refused_in(tmp_path, {}) == []


@pytest.mark.parametrize(
    "names",
    [
        ("wake_pairs/cylinder_sim", "wake_pairs/cylinder_exp"),
        ("wake_pairs/fsi_sim", "wake_pairs/fsi_exp"),
        ("cfd_cylinder_wake", "piv_jet"),
    ],
)
def test_the_real_pairs_pass(tmp_path, names):
    domains = {}
    for domain, name in zip(("sim", "exp"), names, strict=True):
        file = np.load(shared(f"data/{name}.npz"))
        domains[domain] = [one({field: file[field] for field in "uvp" if field in file})]
    assert refused_in(tmp_path, domains) == []
