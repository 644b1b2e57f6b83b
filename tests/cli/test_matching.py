"""A predictor checks its input against what it was trained on."""

import dataclasses
import json

import numpy as np
import pytest
import xarray

import simreal_jax
from simreal_jax import UserError, add_trajectory, load
from simreal_jax.cli.app import main
from simreal_jax.inference.predictor import Predictor
from simreal_jax.runs.loading import find_weights
from simreal_jax.runs.manifest import Manifest
from tests.support import assert_fields, command, vortices, waves, with_conditions

UNITS = {"u": "m/s", "v": "m/s", "p": "Pa", "t": "s", "y": "m", "x": "m"}


def flow(dt=0.1, spacing=0.5, frames=12, fields="uv", shadow=True):
    """One view of the vortices, sampled in any way. The last frame is always at t = 9."""
    axes = {"t": 9 - dt * np.arange(frames)[::-1]}
    axes |= {"y": np.arange(0, 3.01, spacing), "x": np.arange(0, 4.51, spacing)}
    values = vortices(*axes.values())
    dataset = xarray.Dataset({name: (tuple(axes), values[name]) for name in fields}, axes)
    for name, variable in dataset.variables.items():
        variable.attrs["units"] = UNITS[name]
    return dataset.where((dataset.x > 0.6) | (dataset.y > 0.6) | (not shadow))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("matching")
    add_trajectory(folder / "store", "sim", "cfd", flow(frames=60, fields="uvp", shadow=False))
    add_trajectory(folder / "store", "exp", "piv", flow(frames=61))
    main(command("joint:tuned", folder / "store", folder / "rig"))
    return folder / "rig"


@pytest.fixture(scope="module")
def model(run):
    return load(run)


@pytest.mark.parametrize(
    ("given", "said"),
    [
        (flow(dt=0.1 / 3), "time_stride='3'"),
        (flow(spacing=0.25), "`stride='2'"),
        (flow(dt=0.05, spacing=0.125).transpose("x", "t", "y"), "`stride='4'"),
    ],
)
def test_a_forgotten_stride_is_applied_and_said(model, caplog, given, said):
    expected = model.predict(flow(), 6)
    assert not caplog.text
    xarray.testing.assert_allclose(model.predict(given, 6), expected, atol=1e-6)
    assert said in caplog.text


def test_known_units_are_converted_there_and_back(model):
    given = flow()
    given["u"] = (1000 * given.u).assign_attrs(units="mm/s")
    given["x"] = ("x", 1000 * given.x.values, {"units": "mm"})
    forecast = model.predict(given)
    np.testing.assert_allclose(forecast.u, 1000 * model.predict(flow()).u, rtol=1e-5)
    assert (forecast.u.units, forecast.x.units, float(forecast.x[1])) == ("mm/s", "mm", 500)


def test_another_step_or_spacing_is_refused_with_advice_that_works(model, run, tmp_path, refused):
    def predict(given, *flags):
        given.to_netcdf(tmp_path / "in.nc")
        return ["predict", str(run), f"{tmp_path}/in.nc", f"--out={tmp_path}/out.nc", *flags]

    assert "time step of 0.1, and the input has 0.3" in refused(*predict(flow(dt=0.3)))
    assert "time step of 0.1, and the input has 0.07" in refused(*predict(flow(dt=0.07)))
    assert "--grid 7x10" in refused(*predict(flow(spacing=0.3)))
    in_mm = flow().assign_coords(x=1000 * flow().x.values, y=1000 * flow().y.values)
    assert "--scale x=0.001,y=0.001" in refused(*predict(in_mm))
    assert not (tmp_path / "out.nc").exists()
    main(predict(in_mm, "--scale=x=0.001,y=0.001"))
    xarray.testing.assert_allclose(xarray.load_dataset(tmp_path / "out.nc"), model.predict(flow()))
    main(predict(flow(spacing=0.3), "--grid=7x10"))
    main(predict(flow(dt=0.3), "--force"))


def test_an_export_and_an_older_run_check_too(run, tmp_path):
    main(["export", str(run), f"--out={tmp_path}/model.npz"])
    weights = find_weights(run)
    older = Manifest.from_json(weights.manifest.to_json() | {"conditions": {}}, run)
    for model in (
        load(tmp_path / "model.npz"),
        Predictor(dataclasses.replace(weights, manifest=older)),
    ):
        with pytest.raises(UserError, match="time step"):
            model.predict(flow(dt=0.3))


def test_without_coordinates_a_stride_is_known_from_the_import(tmp_path, trained):
    fine = {name: x.values for name, x in flow(spacing=0.25, frames=4).items()}
    model = load(trained("joint"))
    with pytest.raises(UserError, match="stride='2'"):
        model(fine)
    with pytest.raises(UserError, match="axes='txy'"):
        model(waves("uv", 4, (10, 7)))
    assert model(fine, force=True)["u"].shape == (4, 13, 19)

    strided = {d: dataclasses.replace(c, stride=2) for d, c in model.conditions.items()}
    np.savez(
        tmp_path / "fine.npz",
        **{n: x.repeat(2, 1).repeat(2, 2) for n, x in waves("uv", 4, (7, 10)).items()},
    )
    forecast = with_conditions(model, strided).predict(tmp_path / "fine.npz")
    assert forecast.u.shape == (4, 7, 10) and list(forecast.x[:2]) == [0, 2]


def test_numbered_axes_are_not_taken_for_coordinates(model, tmp_path):
    np.savez(tmp_path / "bare.npz", **{name: x.values for name, x in flow().items()})
    forecast = model.predict(simreal_jax.read(tmp_path / "bare.npz"))
    np.testing.assert_array_equal(forecast.u, model.predict(flow()).u)


def test_a_call_takes_xarray_by_its_names(model):
    expected, turned = model.predict(flow()), flow(frames=4).transpose("y", "x", "t")
    for given in (turned, {"u": turned.u.values, "v": turned.v}):
        xarray.testing.assert_allclose(model(given)["v"], expected.v)


def test_points_never_measured_stay_invalid_unless_asked_for(model, caplog):
    given = flow()
    given.u[:, 5, 5] = given.v[:, 5, 5] = given.u[-1, 4, 4] = np.nan  # a new shadow, and a gap
    forecast, shadow = model.predict(given, 9, infer="p"), given.u.isnull().all("t")
    assert shadow.sum() == 5 and all((x.isnull() == shadow).all() for x in forecast.values())
    filled = model.predict(given, 9, infer="p", fill=True)
    assert not filled.to_array().isnull().any()
    xarray.testing.assert_equal(filled.where(~shadow), forecast)
    assert not caplog.text
    xarray.testing.assert_equal(model.predict(flow().fillna(0)), model.predict(flow()))
    assert "4 point(s) were never valid in training" in caplog.text


def window(dataset):
    return {name: x.values[-4:] for name, x in dataset.items()}


@pytest.mark.parametrize(
    "change",
    [
        lambda name, x: 1000 * x,
        lambda name, x: x / 1000,
        lambda name, x: 2 * x,
        lambda name, x: x / 2,
        lambda name, x: x + 0.3 * (name == "v"),
        lambda name, x: x / (1000 if name == "v" else 1),
    ],
)
def test_values_unlike_those_of_training_are_refused_unless_forced(model, change):
    given = {name: change(name, x) for name, x in window(flow()).items()}
    with pytest.raises(UserError, match=r"unlike the exp data.*`scale`.*`force=True`"):
        model(given)
    assert np.nanmean(model(given, force=True)["u"]) == pytest.approx(
        np.nanmean(given["u"]), abs=0.1, rel=0.1
    )


def test_another_view_is_refused_only_if_its_values_are_far_off(model):
    part = {name: x[:, 1:, 2:] for name, x in window(flow()).items()}
    assert np.isfinite(model(part)["u"]).all()
    for factor in (1000, 3, 1e-3):
        with pytest.raises(UserError, match="unlike the"):
            model({name: factor * x for name, x in part.items()})


@pytest.mark.parametrize("value", [-9999, 0, np.linspace(40, 50, 4)[:, None, None]])
def test_markers_zeros_and_far_values_become_invalid(model, caplog, value):
    body = np.zeros((7, 10), bool)
    body[3:5, 5:7] = True
    marked, gaps = (
        {n: np.where(body, v, x) for n, x in window(flow()).items()} for v in (value, np.nan)
    )
    assert_fields(model(marked), model(gaps))
    assert "16 point(s) of the input frames are taken as invalid" in caplog.text
    with pytest.raises(UserError, match="u has no valid value"):
        model({name: np.nan * x for name, x in marked.items()})


def trained_on(model, reading):
    """The model as if its data had shown this reading, and a view that is large enough to."""
    known = {d: dataclasses.replace(c, reading=reading) for d, c in model.conditions.items()}
    axes = {"t": 0.1 * np.arange(4), "y": 0.5 * np.arange(14), "x": 0.5 * np.arange(18)}
    fields = {name: (tuple(axes), vortices(*axes.values())[name]) for name in "uv"}
    return with_conditions(model, known), xarray.Dataset(fields, axes)


def test_components_are_read_as_in_training(model, caplog):
    model, given = trained_on(model, "as given")
    for slipped in (given.assign(v=-given.v), given.assign(u=given.v, v=given.u)):
        np.testing.assert_array_equal(model.predict(slipped).v, model.predict(given).v)
    assert "v is reversed" in caplog.text and "exchanged back" in caplog.text
    with pytest.raises(UserError, match="reverse order"):
        model.predict(given.isel(t=slice(None, None, -1)).assign_coords(t=given.t))


def test_a_slip_that_the_training_data_had_too_is_no_fault(model):
    model, given = trained_on(model, "mirrored")
    mirrored = given.assign(v=-given.v)
    np.testing.assert_array_equal(model.predict(mirrored).v, model.predict(mirrored, force=True).v)
    with pytest.raises(UserError, match="training data's velocity was mirrored"):
        model.predict(given)


def test_a_unit_that_cannot_be_converted_is_judged_by_its_values(model):
    given = flow()
    given.v.attrs["units"] = "px/frame"
    np.testing.assert_array_equal(model.predict(given).v, model.predict(flow()).v)
    with pytest.raises(UserError, match="v is unlike"):
        model.predict(given.assign(v=8 * given.v))


def test_without_times_the_values_must_confirm_a_missing_time_stride(model, tmp_path):
    thinned = {d: dataclasses.replace(c, time_stride=2) for d, c in model.conditions.items()}
    model, path = with_conditions(model, thinned), tmp_path / "bare.npz"
    np.savez(path, **window(flow()))
    expected = model.predict(path).u
    np.savez(path, **{name: x.values for name, x in flow(dt=0.05, frames=7).items()})
    with pytest.raises(UserError, match="time_stride='2'"):
        model.predict(path)
    np.testing.assert_allclose(model.predict(path, time_stride=2).u, expected, atol=1e-6)


def test_a_changed_copy_of_a_forecast_is_the_users(model, run, tmp_path, refused):
    flow().to_netcdf(tmp_path / "in.nc")
    forecast = model.predict(flow())
    forecast.assign(speed=np.hypot(forecast.u, forecast.v)).to_netcdf(mine := tmp_path / "mine.nc")
    assert "not an earlier result" in refused("predict", run, tmp_path / "in.nc", "--out", mine)


def test_a_forecast_has_units_and_its_run_in_xarray_and_time_in_vtk(run, tmp_path, imported):
    vtk = pytest.importorskip("vtkmodules.vtkIONetCDF")
    flow().to_netcdf(tmp_path / "in.nc")
    names = "--parameter=file=1,a/b=2"
    for suffix in ("nc", "h5", "npz"):
        out = tmp_path / f"out.{suffix}"
        main(["predict", str(run), f"{tmp_path}/in.nc", f"--out={out}", "--infer=p", names])
        assert imported(out)[1].parameters == {"file": 1, "a_b": 2}
    assert json.loads(str(np.load(out)["units"])) == UNITS
    for suffix in ("nc", "h5"):
        opened = xarray.load_dataset(tmp_path / f"out.{suffix}", engine="netcdf4")
        assert {name: x.attrs["units"] for name, x in opened.variables.items()} == UNITS
        assert opened.attrs["run"] == "rig: joint, step 6"
    reader = vtk.vtkNetCDFCFReader()
    reader.SetFileName(str(tmp_path / "out.nc"))
    reader.Update()
    about = reader.GetOutputInformation(0)
    times = about.Get(reader.GetExecutive().TIME_STEPS())
    assert times == pytest.approx([9.1, 9.2, 9.3, 9.4])
    assert reader.GetOutput().GetDimensions() == (10, 7, 1)


def test_bounds_have_the_inputs_units(model):
    given = flow(shadow=False)
    for name in "uv":
        given[name] = (1000 * given[name]).assign_attrs(units="mm/s")
    inputs = given, flow(shadow=False)
    found, expected = (model.predict(x, 6, infer=["p"], level=0.9, domain="sim") for x in inputs)
    np.testing.assert_allclose(found.v_upper, 1000 * expected.v_upper, rtol=1e-3, atol=0.1)
    np.testing.assert_allclose(found.p_lower, expected.p_lower, atol=1e-4, equal_nan=False)
    assert (found.u_lower.units, found.p_upper.units) == ("mm/s", "Pa")


def test_a_simulations_pascals_stay_and_a_kinematic_input_needs_the_density(model):
    plain = model.predict(flow(), infer="p")
    xarray.testing.assert_identical(model.predict(flow(), infer="p", fluid="water"), plain)
    assert (plain.p.units, plain.pressure) == ("Pa", "pressure") and plain.p.notnull().any()
    given = flow(fields="uvp", shadow=False)
    kinematic = given.assign(p=(given.p / 2).assign_attrs(units="m2/s2"))
    with pytest.raises(UserError, match="give `fluid` or `density`"):
        model.predict(kinematic)
    xarray.testing.assert_allclose(model.predict(kinematic, density=2).p, model.predict(given).p)
