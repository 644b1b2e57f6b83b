"""The solver against published flows, and the built-in data against what the docs promise."""

import numpy as np
import pytest

from simreal_jax import open_store
from simreal_jax.cli.app import main
from simreal_jax.sources import wake
from simreal_jax.sources.lattice import Channel, simulate

pytestmark = pytest.mark.usefixtures("optimised")

# Schäfer and Turek's (1996) benchmark: blockage 1/4.1, parabolic inflow.
BENCHMARK = Channel(height=4.1, upstream=2, downstream=11, profile=2, offset=0.05)
CALM = np.zeros((211, 2))  # no gusts, for the start and then three periods of shedding


def strouhal(signal, dt):
    signal = signal - signal.mean()
    before = np.flatnonzero((signal[:-1] < 0) & (signal[1:] >= 0))
    crossings = before + signal[before] / (signal[before] - signal[before + 1])
    return 1 / (dt * np.diff(crossings).mean())


def probe(field, grid, x, y):
    return field[
        ..., np.abs(np.subtract(grid.y, y)).argmin(), np.abs(np.subtract(grid.x, x)).argmin()
    ]


@pytest.fixture(scope="module")
def store(optimised):
    """The built-in store at the two ends of its range of Reynolds numbers."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(wake, "REYNOLDS", (min(wake.REYNOLDS), max(wake.REYNOLDS)))
        patch.setattr(wake, "_VERSION", "ends")
        path = wake.wake_store()
        patch.setattr(wake, "simulate", None)
        assert wake.wake_store() == path  # from the cache
    return open_store(path)


def test_benchmark_strouhal_number_and_mass_conservation():
    flow = np.asarray(simulate(BENCHMARK, 100, 1 / 6, CALM))[150:]
    # Published: 0.295 to 0.305. The margin allows for 12 cells across the cylinder.
    assert strouhal(probe(flow[:, 1], BENCHMARK, 2, 0), 1 / 6) == pytest.approx(0.3, rel=0.05)
    flux = flow[:, 0].mean((0, 1))[(np.abs(BENCHMARK.x) > 1) & (BENCHMARK.x < 7)]
    np.testing.assert_allclose(flux, 1, atol=0.01)


def test_benchmark_recirculation_length_when_steady():
    u = np.asarray(simulate(BENCHMARK, 20, 1 / 6, CALM))[-1, 0]
    x, centre = BENCHMARK.x, np.array([np.interp(0, BENCHMARK.y, column) for column in u.T])
    rising = (x > 1) & (x < 3)
    # Published: 0.842 to 0.852 diameters. The margin is one cell.
    assert np.interp(0, centre[rising], x[rising]) - 0.5 == pytest.approx(0.847, abs=1 / 12)


@pytest.mark.parametrize("name", ["re80", "re180"])
def test_the_simulation_sheds_as_published_for_its_blockage(store, name):
    info, fields = store.info("sim", name), store.read("sim", name)
    reynolds = info.parameters["Re"]
    # Williamson's (1988) fit for an open stream. Blockage raises it, by no more than the speed-up
    # of the flow beside the cylinder.
    unconfined = -3.3265 / reynolds + 0.1816 + 1.6e-4 * reynolds
    measured = strouhal(probe(fields["v"], info, 2, 0), info.dt)
    assert unconfined < measured < unconfined / (1 - 1 / wake.FREE_STREAM.height)


def test_pressure_and_velocity_obey_bernoulli_and_continuity(store):
    info, (u, v, p) = store.info("sim", "re180"), store.read("sim", "re180").values()
    ahead = np.array(info.x) < -0.65
    assert p[..., ahead].max() > 0.3
    np.testing.assert_allclose((p + (u**2 + v**2) / 2).mean(0)[:, ahead], 0.5, atol=0.04)
    behind = np.array(info.x) > 1
    dudx, dvdy = (
        np.gradient(u, info.x, axis=2)[..., behind],
        np.gradient(v, info.y, axis=1)[..., behind],
    )
    assert (dudx + dvdy).std() < 0.1 * dudx.std()


def test_inspect_finds_no_problem(store, tmp_path, capsys):
    main(["inspect", str(store.path), f"--out={tmp_path}/wake.png"])
    assert "No problem found" in capsys.readouterr().out


def test_the_experiment_is_labelled_and_differs_as_a_measurement_would(store):
    assert "SYNTHETIC" in store.description
    sim, exp = store.info("sim", "re180"), store.info("exp", "synthetic_re180")
    assert (sim.fields, exp.fields) == (("u", "v", "p"), ("u", "v"))
    assert sim.grid != exp.grid and sim.dt == exp.dt
    calm, v = store.read("sim", sim.name)["v"], store.read("exp", exp.name)["v"]
    assert np.isnan(probe(v, exp, 0, 0)).all() and np.isnan(v).mean() < 0.05
    frequency = strouhal(np.nanmean(v[:, 8:11, 13:16], axis=(1, 2)), exp.dt)
    assert frequency > 1.1 * strouhal(probe(calm, sim, 2, 0), sim.dt)
    assert 1 / (frequency * exp.dt) >= 20  # frames per period, in the quickest flow of all
