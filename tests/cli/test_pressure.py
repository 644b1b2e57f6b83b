"""The speed and the unit of an inferred pressure, on an exact solution with a resting body."""

import dataclasses
import json

import numpy as np
import pytest
import xarray

from simreal_jax import UserError, add_trajectory, load
from simreal_jax.cli.app import main
from simreal_jax.inference.likeness import Reference
from simreal_jax.inference.predictor import Predictor
from simreal_jax.runs.loading import find_weights
from simreal_jax.sources.datasets import open_dataset
from simreal_jax.tasks.forecast.error_models import error_models
from simreal_jax.training.origin import begin
from tests.support import command, vortices, with_conditions, write_store

Y, X = np.arange(8) * 0.45, np.arange(12) * 0.45


def flow(speed=1.0, clock=1.0, dt=0.2, frames=8, unit="m/s", noise=0.0):
    """Frames that are `clock` times 0.2 apart in the flow's own time, and labelled `dt` apart."""
    fields, random = vortices(0.2 * clock * np.arange(frames), Y, X), np.random.default_rng(0)
    dataset = xarray.Dataset(coords={"t": dt * np.arange(frames), "y": Y, "x": X})
    for name, x in fields.items():
        x[:, :2, :2] = 0
        x = x * speed**2 if name == "p" else speed * random.normal(x, noise)
        dataset[name] = tuple("tyx"), x, {"units": unit} if name != "p" else {}
    return dataset


def past(dataset):
    return dataset[["u", "v"]].isel(t=slice(4))


def error(forecast, truth, name="p"):
    return np.std(forecast[name].values - truth[name].values[4:]) / truth[name].values.std()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The experiment is twice as fast as the simulation, and noisy."""
    folder = tmp_path_factory.mktemp("pressure")
    add_trajectory(folder / "store", "sim", "cfd", flow(frames=90))
    measured = flow(2, frames=90, noise=0.01)[["u", "v"]]
    add_trajectory(folder / "store", "exp", "piv", measured)
    longer = (f"--config.{key}=300" for key in ("steps", "checkpoint_every", "validate_every"))
    main(command("joint:tuned", folder / "store", folder / "run", *longer))
    return folder / "run"


@pytest.fixture(scope="module")
def model(run):
    return load(run)


@pytest.mark.parametrize(("speed", "dt"), [(1.2, 0.2), (0.8, 0.2), (1.2, 0.2 / 1.2)])
def test_the_pressure_and_its_bounds_scale_with_the_square_of_the_speed(model, speed, dt):
    usual = model.predict(past(flow()), infer="p", level=0.9)
    found = model.predict(past(truth := flow(speed, dt=dt)), infer="p", level=0.9)
    assert error(usual, flow()) < 0.3 and error(found, truth) < 1.1 * error(usual, flow())
    width = (found.p_upper - found.p_lower).values.mean()
    assert width == pytest.approx(speed**2 * (usual.p_upper - usual.p_lower).values.mean(), 0.05)
    assert error(found, truth, "u") < 1.1 * error(usual, flow(), "u")
    plain = model({name: x.values for name, x in past(truth).items()}, infer="p")
    np.testing.assert_array_equal(plain["p"], found.p)


def test_a_faster_flow_at_the_same_frame_rate_is_refused(model):
    with pytest.raises(UserError, match=r"1\.2 times as fast, and evolves 1\.[12].*`force=True`"):
        model.predict(past(flow(1.2, clock=1.2)), infer="p")


def test_a_faster_experiment_gets_its_own_pressure_but_not_the_simulations_bounds(model):
    found = model.predict(past(truth := flow(2, noise=0.01)), infer="p", level=0.9)
    assert error(found, truth) < 0.3 and found.u_upper.notnull().all()
    assert found.p_upper.isnull().all() and "calibrated only on the simulation" in found.withheld


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x: x[:, ::-1, ::-1] - 1, "another flow"),
        (lambda x: x[::2], "times as far in one frame"),
    ],
)
def test_the_pressure_of_an_experiment_unlike_its_simulation_is_withheld(
    run, tmp_path, caplog, change, cause
):
    """The run's model gets a store whose experiment is another flow, or has another clock."""
    measured = {name: change(flow(frames=120)[name].values) for name in "uv"}
    simulated = {name: x.values for name, x in flow(frames=60).items()}
    store = write_store(tmp_path / "store", sim={"cfd": simulated}, exp={"piv": measured})
    weights = find_weights(run)
    data = dataclasses.replace(weights.manifest.config.data, store=str(store))
    start = begin(dataclasses.replace(weights.manifest.config, data=data), open_dataset(data))
    model = Predictor(
        dataclasses.replace(weights, manifest=start.manifest).with_fitted(intervals=())
    )
    given = xarray.Dataset({name: (tuple("tyx"), x) for name, x in measured.items()})
    found = model.predict(given, infer="p", level=0.9)
    assert found.p.isnull().all() and found.p_upper.isnull().all() and found.u_upper.notnull().any()
    assert cause in found.withheld and caplog.text.count("p is NaN") == 1


def test_the_pressure_is_kinematic_in_the_inputs_unit_until_a_density_is_known(
    model, run, tmp_path
):
    si = model.predict(past(flow()), infer="p", level=0.9)
    assert (si.p.units, si.p_lower.long_name) == ("m2/s2", "kinematic pressure")
    past(flow(1000, unit="mm/s")).to_netcdf(source := tmp_path / "mm.nc")
    for flags, size, unit, name in [
        ([], 1e6, "mm2/s2", "kinematic pressure"),
        (["--fluid=water"], 998.2, "Pa", "pressure"),
        (["--fluid=water", "--density=2"], 2, "Pa", "pressure"),
    ]:
        out = tmp_path / "next.npz"
        main(["predict", str(run), str(source), f"--out={out}", "--infer=p", "--level=0.9", *flags])
        with np.load(out) as found:
            for part in ("p", "p_upper"):
                np.testing.assert_allclose(found[part] / size, si[part], atol=1e-4, equal_nan=False)
                assert json.loads(str(found["units"]))[part] == unit
            assert found["pressure"] == name
    with pytest.raises(UserError, match="Did you mean 'water'"):
        model.predict(past(flow()), fluid="watter")


def test_an_inputs_own_kinematic_pressure_is_converted_with_its_velocity(model):
    found, si = model.predict(flow(1000, unit="mm/s")), model.predict(flow())
    np.testing.assert_allclose(found.p / 1e6, si.p, atol=1e-5)
    assert found.p.units == "mm2/s2"


def test_a_pressure_that_is_too_large_to_be_kinematic_is_not_labelled_so(model):
    sim = model.conditions["sim"]
    ranges = {
        **sim.ranges,
        "p": dataclasses.replace(sim.ranges["p"], std=998 * sim.ranges["p"].std),
    }
    model = with_conditions(model, {"sim": dataclasses.replace(sim, ranges=ranges)})
    assert model.predict(past(flow()), infer="p").p.attrs == {"long_name": "pressure"}
    with pytest.raises(UserError, match="import it with `units`"):
        model.predict(past(flow()), infer="p", fluid="water")


def test_zeros_that_the_simulation_has_are_kept(model):
    assert np.abs(model.predict(past(flow())).u.values[:, :2, :2]).max() < 0.2


def test_noise_that_would_spoil_only_the_bounds_is_refused_only_with_a_level(model):
    given = past(flow(2, noise=0.06))
    assert model.predict(given).u.notnull().all()
    with pytest.raises(UserError, match=r"has noise of.*leave out `level`"):
        model.predict(given, level=0.9)


def test_a_parameter_must_be_near_the_trained_values(model):
    errors = error_models(model.weights)[0]
    usual = dataclasses.replace(errors.usual, parameters={"Re": (80, 180)})
    reference = Reference("sim", None, usual, errors, {})
    assert not reference.other_parameter({"Re": 130})
    assert reference.other_parameter({"Re": 1000}) == "Re is 1000, and was from 80 to 180"
