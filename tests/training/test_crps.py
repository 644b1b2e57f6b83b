"""The members' part of the risk, against the closed form of a Gaussian's CRPS."""

import jax
import numpy as np
import pytest
from scipy import stats

from simreal_jax.data.statistics import Scale, Statistics
from simreal_jax.models.members import Perturbations, with_forecast
from simreal_jax.tasks.forecast.member_scores import distances
from simreal_jax.training.crps import crps, summed_crps
from tests.support import batch_of


def gaussian_crps(error, deviation):
    z = error / deviation
    return deviation * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5)


@pytest.mark.parametrize(("error", "deviation"), [(0, 1), (2, 1), (-0.3, 2)])
def test_one_draw_and_a_few_members_both_give_the_crps_without_bias(error, deviation):
    draws = np.random.default_rng(0).normal(0, deviation, (3, 200_000)).astype("f4")
    expected = pytest.approx(gaussian_crps(error, deviation), rel=0.01)
    assert crps(np.stack([draws[0], 0 * draws[0] + error])) / draws.shape[1] == expected
    to_truth, between = distances(draws, np.float32(error)).mean(1)
    assert to_truth - between / 2 == expected


@pytest.fixture(scope="module")
def parts():
    noise, rng = Perturbations(Statistics((Scale("u", 0, 1),)), 2), np.random.default_rng(0)
    inputs, targets, forecast = ({"u": x} for x in rng.normal(size=(3, 4, 2, 5, 7)).astype("f4"))
    targets["u"][:, 0, 1] = np.nan
    seeds = np.array([[0, 5], [1, 6], [6, 7], [12, 8]], "uint32")
    return noise, noise.initial_params(0), batch_of(inputs, targets, seeds=seeds), forecast


def test_it_is_a_sum_over_windows_that_cannot_move_the_forecast(parts):
    noise, params, batch, forecast = parts
    function = jax.jit(
        jax.value_and_grad(lambda p, f, b: summed_crps(noise, p, b, f), argnums=(0, 1))
    )

    def of(*rows):
        """The other windows are padding."""
        kept = np.isin(range(4), rows)[:, None, None, None]
        targets = {"u": np.where(kept, batch.targets["u"], np.nan)}
        return function(params, forecast, batch.replace(targets=targets))

    whole, (of_params, of_forecast) = of(0, 1, 2, 3)
    assert float(whole) == pytest.approx(float(of(0, 1)[0] + of(2, 3)[0]), rel=1e-5) and whole > 0
    assert not of_forecast["u"].any() and abs(of_params["noise"]["kernel"]).max() > 0


def test_the_perturbations_are_gaussian_with_a_mean_of_zero(parts):
    """The one-draw estimate is fair only then."""
    noise, params, batch, forecast = parts
    rng = np.random.default_rng(1)
    params = jax.tree.map(lambda x: x + rng.normal(0, 0.1, x.shape).astype("f4"), params)
    many = jax.tree.map(lambda x: x[:1].repeat(2000, 0), with_forecast(batch, forecast))
    seeds = rng.integers(2**32, size=(2000, 2), dtype="uint32")
    found = np.asarray(jax.jit(noise)(params, many.replace(seeds=seeds))["u"]).reshape(2000, -1)
    assert abs(found.mean(0) / found.std(0)).max() < 0.09
    assert abs(stats.kurtosis(found).mean()) < 0.1
