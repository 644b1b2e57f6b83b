"""The pressure of flows that ∂u/∂t alone gets wrong, and its error bars, against a known truth."""

import itertools

import numpy as np
import pytest
import xarray
from scipy import ndimage

from benchmarks.pressure import accuracy, as_snapshots, measured, swinging_cylinder
from benchmarks.reconstruction import flow
from simreal_jax import reconstruct
from simreal_jax.sources import turbulence3d
from simreal_jax.sources.isotropic import Cube
from simreal_jax.sources.sensor import Sensor
from simreal_jax.sources.spectral import Box, simulate
from tests.support import shared

pytestmark = pytest.mark.usefixtures("small_patches")

SENSOR = Sensor(0.03, None)


@pytest.fixture(scope="module")
def planar():
    """Forced 2-D turbulence in a stream of 1.5, for long enough to give unrelated frames."""
    noise = np.random.default_rng(0).normal(size=(48, 48))
    start = ndimage.gaussian_laplace(noise, 3, mode="wrap")
    frames = simulate(Box(0.006, 0, 0.15, 3, 48), 4 * start / start.std(), 0.08, 40)
    t, fields = 0.08 * np.arange(300), np.stack([*itertools.islice(frames, 300)], 1)
    shift = np.exp(-1.5j * np.outer(t, np.arange(25)))[:, None]
    u, v, p = np.fft.irfft(np.fft.rfft(fields) * shift)[..., :26, :32]
    return flow(t, *(np.pi / 24 * np.arange(n) for n in (26, 32)), u=u + 1.5, v=v, p=p)


@pytest.fixture(scope="module")
def planes():
    with pytest.MonkeyPatch.context() as patch:
        values = {"FRAMES": 40, "DT": 0.08, "GRID": (24, 28), "SPACING": 0.16, "_DEPTHS": 1}
        for name, value in values.items():
            patch.setattr(turbulence3d, name, value)
        found = turbulence3d.planes(Cube(0.03, 0.4, 32), seed=0)
    axes = 0.08 * np.arange(40), 0.16 * np.arange(24), 0.16 * np.arange(28)
    return [measured(flow(*axes, **dict(zip("uvwp", x, strict=False))), SENSOR) for x in found]


def test_a_plane_through_3d_turbulence_beats_zero_and_is_bounded(planes):
    error, _, coverage = np.mean([accuracy(*pair) for pair in planes], 0)
    assert error < 0.88 and 0.8 < coverage < 0.98
    error, _, coverage = accuracy(*as_snapshots(planes, 2)[0])
    assert error < 0.92 and 0.8 < coverage < 0.98


def test_snapshots_get_a_pressure_with_wider_bounds_than_a_series(planar):
    series = accuracy(*measured(planar.isel(t=slice(40)), SENSOR))
    snapshots = accuracy(*as_snapshots([measured(planar, SENSOR)], 5)[0])
    assert series[0] < 0.2 and snapshots[0] < 0.4 and series[1] < 0.7 * snapshots[1]
    assert 0.8 < series[2] < 0.99 and 0.8 < snapshots[2] < 0.98


@pytest.mark.parametrize("kind", ["white", "vibration"])
def test_jitter_is_no_pressure_gradient(planar, kind):
    raw, true = measured(planar.isel(t=slice(48)), SENSOR)
    jitter = np.random.default_rng(0).normal(size=(2, 48))
    jitter = 0.08 * (jitter if kind == "white" else np.sin([1.6 * np.arange(48)] * 2))
    shaken = raw + xarray.Dataset({n: ("t", x) for n, x in zip("uv", jitter, strict=True)})
    assert accuracy(shaken, true)[0] < accuracy(raw, true)[0] + 0.1
    assert "jitters" in reconstruct(shaken).pressure and "jitters" not in reconstruct(raw).pressure


@pytest.mark.parametrize(("period", "jitter"), [(24, 0.02), (6.5, 0)])
def test_a_pulsating_stream_keeps_its_pressure(period, jitter):
    t, y, x = np.indices((72, 12, 16), float)
    rate, rng = 2 * np.pi / period, np.random.default_rng(0)
    u = 1 + 0.8 * np.sin(rate * t) + rng.normal(0, jitter, (72, 1, 1))
    axes = t[:, 0, 0], y[0, :, 0], x[0, 0]
    true = flow(*axes, u=u, v=0 * u, p=-0.8 * rate * np.cos(rate * t) * x)
    assert accuracy(*measured(true, Sensor(0.01, None)))[0] < 0.15


def test_a_pressure_that_is_only_noise_is_withheld():
    axes = np.arange(40.0), np.arange(20.0), np.arange(24.0)
    noise = ndimage.gaussian_filter(
        np.random.default_rng(0).normal(size=(2, 40, 20, 24)), (0, 2, 1, 1)
    )
    found = reconstruct(flow(*axes, u=0.02 * noise[0], v=0.02 * noise[1]), viscosity=0)
    assert "p" not in found and "p_error" not in found and "withheld" in found.pressure


def test_snapshots_of_a_flow_without_eddies_get_no_pressure():
    true = swinging_cylinder(points=8, frames=48)
    found = reconstruct(as_snapshots([(true[["u", "v"]], true)], 1)[0][0], viscosity=0)
    assert "p" not in found and "without eddies" in found.pressure


def test_the_error_follows_the_density_and_the_reference_point(planar):
    raw, _ = measured(planar.isel(t=slice(16)), SENSOR)
    usual, found = reconstruct(raw), reconstruct(raw, density=998, reference=(0, 0), level=0.9)
    assert not found.p_error[:, 0, 0].any()
    assert (found.p_error[:, -1, -1] > 998 * usual.p_error[:, -1, -1]).all()
    np.testing.assert_allclose(found.p_upper - found.p, 1.645 * found.p_error, rtol=1e-3, atol=1e-3)


def test_the_still_tank_of_the_real_lamprey_has_no_pressure_gradient():
    path = shared("data/troubles/lamprey_small.npz")
    found = reconstruct(path, units="u=m/s,x=mm,t=s", fluid="water")
    assert (
        found.u.isnull().mean() == pytest.approx(0.031, abs=0.003) and "jitters" in found.pressure
    )
    for axis in "xy":
        sides = [found.p.isel({axis: edge}).mean(("y", "x")) for edge in np.s_[:4, -4:]]
        assert abs(sides[0] - sides[1]).max() < 5
