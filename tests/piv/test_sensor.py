"""The estimated sensor, against a synthetic PIV system whose settings are known."""

import numpy as np
import pytest

from simreal_jax.data.recording import Recording
from simreal_jax.piv.checks import Verdict
from simreal_jax.piv.cleaning import Sample, cleaned, fit_cleaner
from simreal_jax.piv.fluids import Physics
from simreal_jax.piv.pressure_plan import plan_pressure
from simreal_jax.piv.sampling import Sampling
from simreal_jax.piv.sensor import Measurement, estimated_sensor, spread
from simreal_jax.sources import turbulence
from simreal_jax.sources.sensor import Sensor, averaged, window_means


def measurement(raw, spacing=2 * np.pi / 64):
    raw, (y, x) = np.float32(raw), (spacing * np.arange(n) for n in raw.shape[2:])
    about = Recording.of("", dict(zip("uv", raw, strict=True)), dt=turbulence.DT, x=x, y=y)
    cleaner = fit_cleaner(Sample.of([raw]))
    plan = plan_pressure(about, cleaner, raw, Physics(), Verdict(Sampling.of(about)), force=True)
    return Measurement(raw, *cleaned(cleaner, raw), cleaner.noise, plan)


@pytest.fixture(scope="module")
def flow():
    """On a grid that is twice as fine as the vectors."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(turbulence, "FRAMES", 100)
        return turbulence._flow(turbulence.BOXES["exp"], np.random.default_rng(5))[:2]


@pytest.mark.parametrize(("window", "noise"), [(0.5, 0.03), (3, 0.08)])
def test_the_window_the_noise_and_the_gaps_are_found(flow, window, noise):
    rng = np.random.default_rng(0)
    raw = Sensor(noise).measure(window_means(flow, 2 * window, 2), rng)[..., 2:-2, 2:-2]
    model = estimated_sensor([measurement(raw)])
    assert model.averaging == pytest.approx(window**2 / 12, rel=0.25, abs=0.08)
    assert model.noise * spread(flow) == pytest.approx([noise, noise], rel=0.1)
    again = model.measure(np.float32(flow[..., ::2, ::2]), rng, spread(flow))
    assert np.isnan(again).mean() == pytest.approx(np.isnan(raw).mean(), rel=0.2)


def test_a_flow_that_is_not_planar_gives_no_window_unless_it_is_stated(flow):
    unrelated = measurement(flow[:, :40, ::2, ::2] + flow[::-1, 60:, ::2, ::2])
    assert estimated_sensor([unrelated]).averaging == 0
    assert estimated_sensor([unrelated], window=3).averaging == 0.75


@pytest.mark.parametrize("variance", [0.1, 1 / 3, 4 / 3])
def test_averaging_damps_a_wave_like_a_gaussian_and_does_not_enter_a_body(variance):
    y, x = np.indices((20, 30))
    wave, fluid = np.sin(0.3 * x + 0.2 * y), x != 15
    expected = wave * np.exp(-variance * (0.3**2 + 0.2**2) / 2)
    found = averaged(wave, variance, np.ones_like(fluid))
    np.testing.assert_allclose(found[3:-3, 3:-3], expected[3:-3, 3:-3], atol=2e-3)
    walled = averaged(np.where(fluid, x < 15, np.nan), variance, fluid)
    np.testing.assert_array_equal(walled[fluid], (x < 15)[fluid])
