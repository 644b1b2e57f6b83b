import numpy as np
import pytest

from simreal_jax import add_trajectory
from simreal_jax.config.specs import DataSpec
from simreal_jax.data.statistics import Scale, training_moments
from simreal_jax.sources.datasets import open_dataset
from tests.support import statistics_of, waves, write_store


def training_inputs(dataset, domain, field):
    windows = dataset.windows[domain]["train"]
    picks = map(windows.__getitem__, range(len(windows)))
    inputs = [dataset.store.read(domain, name, t, t + windows.frames)[field] for name, t in picks]
    return np.ma.masked_invalid(np.array(inputs, float))


def test_statistics_are_those_of_the_simulations_training_inputs(tmp_path):
    first, second = waves("upv", 130), waves("upv", 40, seed=1)
    first["u"][::3, :2] = np.nan
    first["u"][:, 5, 5] = second["u"][:, 5, 5] = np.nan
    first["p"], second["p"] = first["p"] + 1e5, second["p"] + 1e5
    measured = {name: 7 * values for name, values in waves("uvw").items()}
    write_store(tmp_path, sim={"a": first, "b": second}, exp={"c": measured})
    dataset = open_dataset(DataSpec(str(tmp_path), 4, parameters=("Re",)))
    statistics = statistics_of(dataset)

    assert [scale.name for scale in statistics.fields] == ["u", "v", "p", "w"]
    for scale in statistics.fields:
        inputs = training_inputs(dataset, "exp" if scale.name == "w" else "sim", scale.name)
        assert (scale.mean, scale.std) == pytest.approx((inputs.mean(), inputs.std()), rel=1e-9)
    reynolds = 100 * (dataset.windows["sim"]["train"].trajectory + 1)
    (scale,) = statistics.parameters
    assert (scale.mean, scale.std) == pytest.approx((reynolds.mean(), reynolds.std()))

    u = training_inputs(dataset, "sim", "u")
    mean_field = training_moments(dataset, "sim")["u"].mean_field("u")
    np.testing.assert_allclose(mean_field, u.mean((0, 1)).filled(u.mean()), rtol=1e-6)


@pytest.mark.parametrize("value", [0, 0.1])
def test_a_constant_field_is_not_divided_by_zero(tmp_path, value):
    write_store(tmp_path, exp={"a": {"u": np.full((60, 3, 3), value)}})
    statistics = statistics_of(open_dataset(DataSpec(str(tmp_path), 4)))
    assert [(s.name, s.mean, s.std) for s in statistics.fields] == [("u", pytest.approx(value), 1)]


def test_a_parameter_that_no_simulation_varies_is_scaled_over_both_domains(tmp_path):
    for domain, reynolds in [("sim", 5000), ("exp", 6000)]:
        add_trajectory(tmp_path, domain, "a", waves("u"), parameters={"Re": reynolds})
    statistics = statistics_of(open_dataset(DataSpec(str(tmp_path), 4, parameters=("Re",))))
    assert statistics.parameters == (Scale("Re", 5500, 500, low=5000, high=6000),)
