"""Pressure against exact solutions of the Navier-Stokes equations."""

import numpy as np
import pytest
from scipy.signal import savgol_filter

from benchmarks.reconstruction import potential_flow, pressure_error, taylor_green
from simreal_jax import reconstruct
from simreal_jax.piv import pressure
from simreal_jax.piv.differences import derivative, polynomial_fit
from tests.support import relative_error, vortices


@pytest.mark.parametrize(("flow", "viscosity"), [(taylor_green, 0.05), (potential_flow, 0)])
def test_the_whole_chain_converges_at_second_order(flow, viscosity):
    coarse, fine = (
        pressure_error(reconstruct(exact[["u", "v"]], viscosity=viscosity), exact)
        for exact in map(flow, (32, 64))
    )
    assert fine < 0.02 and fine < coarse / 3.6


def test_differences_are_exact_for_a_parabola_on_each_side_of_a_body():
    inside = np.array([1] * 7 + [0] + [1] * 3 + [0] + [1] * 4, bool)
    x = 0.5 * np.flatnonzero(inside)
    jumps = 100 * np.cumsum(~inside)[inside]
    np.testing.assert_allclose(derivative(inside, 0, 0.5) @ (x**2 + jumps), 2 * x, atol=1e-9)


def test_the_fitted_polynomial_is_that_of_savitzky_and_golay():
    expected = [savgol_filter(np.eye(15), 9, 4, order, axis=0) for order in (0, 1)]
    np.testing.assert_allclose(polynomial_fit(15, 9), expected, atol=1e-9)


def steady_means(velocity):
    return np.pad(pressure.moments(velocity) / velocity.shape[1], [(0, 2), (0, 0), (0, 0)])


def test_viscosity_gives_the_pressure_drop_of_a_channel():
    y, x = np.meshgrid(np.linspace(-1, 1, 9), 0.4 * np.arange(12), indexing="ij")
    velocity = np.stack([1 - y**2, 0 * y])[:, None].repeat(3, 1)
    grid = pressure.Integrator(np.ones(y.shape, bool), (0.25, 0.4))
    expected = -2 * 0.3 * (x - x.mean())
    assert relative_error(pressure.balance(grid, velocity, 1, 0.3)[0, 1], expected) < 1e-9
    mean = pressure.mean_pressure(grid, steady_means(velocity), 0.3)
    assert relative_error(mean, expected) < 1e-9


def test_the_reynolds_stresses_give_the_mean_pressure_over_a_period():
    flow = vortices(np.arange(16) * np.pi / 8 / 1.7, 0.08 * np.arange(30), 0.1 * np.arange(20))
    grid = pressure.Integrator(np.ones((30, 20), bool), (0.08, 0.1))
    found = pressure.mean_pressure(grid, steady_means(np.stack([flow["u"], flow["v"]])))
    assert relative_error(found, flow["p"].mean(0) - flow["p"].mean()) < 0.01


def test_only_slow_and_noisy_flow_is_smoothed_in_time():
    grid, rng = pressure.Integrator(np.ones((16, 16), bool), (0.2, 0.2)), np.random.default_rng(0)

    def window(dt, noise):
        flow = vortices(dt * np.arange(60), *[0.2 * np.arange(16)] * 2)
        noisy = rng.normal([flow["u"], flow["v"]], noise)
        return pressure.time_window(grid, noisy, np.full(2, noise))

    assert window(0.03, 0.05) >= 13 and window(0.8, 0.01) == window(0.1, 0) == 0
