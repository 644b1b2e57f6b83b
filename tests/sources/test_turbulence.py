"""The spectral solver against exact solutions, the sensor, and a small copy of the data set."""

import itertools
import json

import numpy as np
import pytest

from simreal_jax import open_store
from simreal_jax.cli.app import main
from simreal_jax.config import get_config
from simreal_jax.config.checking import check
from simreal_jax.config.workdirs import default_workdir
from simreal_jax.runs.manifest import Manifest
from simreal_jax.sources import turbulence
from simreal_jax.sources.datasets import open_dataset
from simreal_jax.sources.sensor import RandomFaults, Sensor, window_means
from simreal_jax.sources.spectral import Box, simulate
from simreal_jax.tasks.run_data import other_dataset, own_dataset
from tests.support import relative_error


def coordinates(points):
    return np.indices((points, points)) * 2 * np.pi / points


def test_a_taylor_green_vortex_decays_with_its_exact_velocity_and_pressure():
    y, x = coordinates(24)
    box = Box(viscosity=0.05, drag=0.1, points=24)
    found = next(simulate(box, 2 * np.sin(x) * np.sin(y), 0.5, skip=2, points=32))
    (y, x), decay = coordinates(32), np.exp(-(2 * 0.05 + 0.1))
    u, v = decay * np.sin(x) * np.cos(y), -decay * np.cos(x) * np.sin(y)
    p = decay**2 * (np.cos(2 * x) + np.cos(2 * y)) / 4
    np.testing.assert_allclose(found, [u, v, p], atol=1e-12)


def test_the_force_drives_kolmogorovs_laminar_profile():
    box = Box(viscosity=0.5, drag=0.3, force=2.0, wavenumber=2, points=12)
    u, v, _ = next(simulate(box, np.zeros((12, 12)), 1.0, skip=1))
    rate = 0.5 * 2**2 + 0.3
    expected = 2 / rate * (1 - np.exp(-rate)) * np.sin(2 * coordinates(12)[0])
    np.testing.assert_allclose([u, v], [expected, 0 * expected], atol=1e-8)


def test_a_nonlinear_flow_obeys_the_momentum_equation():
    """Advection does not change the two flows above, so they cannot show that it is right."""
    (y, x), dt = coordinates(48), 1e-3
    box = Box(viscosity=0.02, drag=0.1, force=1.0, points=48)
    start = 3 * np.sin(x + 2 * y) + 2 * np.cos(3 * x - y + 1) + np.sin(y)
    before, (u, v, p), after = itertools.islice(simulate(box, start, dt, skip=50), 3)

    def d(field, axis):
        k = np.expand_dims(np.fft.fftfreq(48, 1 / 48), 1 - axis)
        return np.fft.ifft2(1j * k * np.fft.fft2(field)).real

    for i, (w, axis, force) in enumerate([(u, 1, np.sin(4 * y)), (v, 0, 0)]):
        diffusion = 0.02 * (d(d(w, 0), 0) + d(d(w, 1), 1))
        expected = -u * d(w, 1) - v * d(w, 0) - d(p, axis) + diffusion - 0.1 * w + force
        assert relative_error((after[i] - before[i]) / (2 * dt), expected) < 1e-5
    assert np.abs(d(u, 1) + d(v, 0)).max() < 1e-12


def test_the_sensor_damps_a_wave_as_a_square_window_does():
    wave = np.broadcast_to(np.sin(np.arange(160) / 10), (2, 1, 16, 160))
    seen = window_means(wave, side=16, stride=8)
    expected = np.sin(0.8) / 0.8 * wave[..., ::8, ::8]  # the window is 16 points, or 1.6 radians
    np.testing.assert_allclose(seen[..., 1:-1], expected[..., 1:-1], atol=2e-3)


def test_the_sensor_adds_noise_spurious_vectors_and_drifting_gaps():
    sensor = Sensor(noise=0.01, faults=RandomFaults(spurious=0.02, gaps=0.15, gap_drift=1.0))
    u, v = sensor.measure(np.zeros((2, 200, 32, 40)), np.random.default_rng(0))
    lost = np.isnan(u)
    assert (lost == np.isnan(v)).all() and lost.mean() == pytest.approx(0.15, abs=0.02)
    wrong = np.hypot(u, v)[~lost] > 0.06
    assert wrong.mean() == pytest.approx(0.02, rel=0.1)
    assert u[~lost][~wrong].std() == pytest.approx(0.01, rel=0.02)
    assert lost[:, 1:][lost[:, :-1]].mean() > 0.6  # the neighbour of a gap is mostly a gap
    overlaps = [(np.roll(lost[:-2], shift, 2) & lost[2:]).sum() for shift in range(-4, 5)]
    assert np.argmax(overlaps) - 4 == 2


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """The data set with one short trajectory in each domain, in a cache of its own."""
    values = {"TRAJECTORIES": 1, "FRAMES": 60, "GRID": (7, 10), "_SPIN_UP_FRAMES": 0}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        for name, value in values.items():
            patch.setattr(turbulence, name, value)
        yield open_store(turbulence.turbulence_store())


def test_the_truth_matches_the_experiment_and_is_not_in_its_store(small):
    assert "SYNTHETIC" in small.description
    (name,), info = small.names("exp"), small.info("sim", "run1")
    measured, exact = small.read("exp", name), turbulence.true_flow(name)
    assert (list(measured), list(exact), info.fields) == (["u", "v"], list("uvp"), tuple("uvp"))
    assert len(list(small.path.rglob("p"))) == 1
    for field in "uv":  # the median of |noise| is 0.67 of its standard deviation
        assert np.nanmedian(np.abs(measured[field] - exact[field])) < turbulence.SENSOR.noise

    # The coordinates, the time step and the pressure must fit the momentum equation along y.
    t = info.dt * np.arange(info.frames)
    dv_dt, dv_dy, dv_dx = np.gradient(exact["v"], t, info.y, info.x)
    acceleration = dv_dt + exact["u"] * dv_dx + exact["v"] * dv_dy + 0.1 * exact["v"]
    force, inside = -np.gradient(exact["p"], info.y, axis=1), np.s_[1:-1, 1:-1, 1:-1]
    assert relative_error(acceleration[inside], force[inside]) < 0.1


def test_a_run_on_it_finds_its_data_and_can_be_scored_on_a_store(small, pair):
    spec = check(get_config("joint", "turbulence"))
    dataset = open_dataset(spec.data)
    saved = Manifest(spec, dataset.fields, dataset.contents).to_json()
    manifest = Manifest.from_json(json.loads(json.dumps(saved)), "run")
    assert own_dataset("run", manifest).store.path == dataset.store.path == small.path
    assert other_dataset("run", manifest, str(pair)).store.path == pair
    assert "data.builtin was 'wake', now 'turbulence'" in spec.changes_since(
        check(get_config("joint"))
    )


def test_the_word_names_studies_and_folders_and_excludes_a_store(small, pair, refused, capsys):
    main(["study", "--words=turbulence", "--protocols=joint", "--list", "--out=none"])
    assert "turbulence-nano-joint-seed0" in capsys.readouterr().out
    folders = [default_workdir(check(get_config("joint", w))).name for w in ("wake", "turbulence")]
    assert folders[0] == "joint" and folders[1].startswith("joint-turbulence-")
    assert "Leave out" in refused("train", "joint:turbulence", f"--config.data.store={pair}")
    assert "Did you mean 'wake'" in refused("train", "joint", "--config.data.builtin=wakes")
