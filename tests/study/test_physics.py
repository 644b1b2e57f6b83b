"""Against flows that are known in closed form."""

import dataclasses

import matplotlib.style
import numpy as np
import pytest

from simreal_jax import load, open_store
from simreal_jax.data.record import Record
from simreal_jax.data.store import Trajectory
from simreal_jax.evaluation import flow_statistics
from simreal_jax.report import maps, statistics
from simreal_jax.report.comparison import Comparison, Entry, compare
from simreal_jax.report.drawing import STYLE
from simreal_jax.report.flows import Flow, Series, find_dataset, sample_flows
from simreal_jax.report.records import read_runs

X, Y = np.arange(64) * 2 * np.pi / 64, np.linspace(3, 0, 48)  # y falls, as in an image
DT = 0.05


def wave(frequency, amplitude=1.0, phase=0.0, frames=200):
    """Four wavelengths that travel along x, on a mean shear."""
    t = DT * np.arange(frames)[:, None, None]
    return Y[:, None] + amplitude * np.sin(4 * X - 2 * np.pi * frequency * t + phase)


def flow_of(field, truth, forecast):
    y = (*Y[: truth.shape[1]],)
    info = Trajectory("flow", (field,), len(truth), truth.shape[1:], {}, DT, (*X,), y, "")
    true, ours = (Series({field: a[None, :10]}, {field: a}) for a in (truth, forecast))
    model, held = Entry("Joint", "joint", [], [None]), Entry("Persistence", "persistence", [])
    flow = Flow("sim", info, [10], [field], true, {field: truth}, {model: ours, held: true})
    return Comparison("", "", [model], [held]), flow


def test_the_vorticity_of_taylor_green_vortices():
    u, v = np.sin(X) * np.cos(Y[:, None]), -np.cos(X) * np.sin(Y[:, None])
    u[20, 30] = np.nan
    found, exact = flow_statistics.vorticity(u, v, X, Y), 2 * np.sin(X) * np.sin(Y[:, None])
    exact[19:22, 30] = np.nan
    np.testing.assert_allclose(found[1:-1, 1:-1], exact[1:-1, 1:-1], atol=3e-3)


@pytest.mark.parametrize(
    ("forecast", "frequency", "percent"),
    [((1.57, 0.5), 1.57, 50), ((1.57, 0.01), None, 1), ((0.1, 1), None, 100)],
)
def test_the_dominant_frequency_needs_an_amplitude_and_two_periods(
    forecast, frequency, percent, unrendered
):
    c, flow = flow_of("u", wave(1.23)[:, :2], wave(*forecast)[:, :2])
    truth, model = [*statistics.items_in_time(c, [flow])][1].rows
    assert truth[1].value == pytest.approx(1.23, abs=0.005)  # a transform's own step is 0.1
    assert (model[1] and model[1].value) == pytest.approx(frequency, abs=0.005)
    assert round(model[2].value) == percent


def test_maps_show_forecast_less_truth_upright_and_names_as_text(monkeypatch):
    truth, drawn, sheet = wave(1, frames=10), [], maps.sheet
    monkeypatch.setattr(maps, "sheet", lambda rows: drawn.append(sheet(rows)) or drawn[0])
    with matplotlib.style.context(STYLE):  # as mathematics, this name would not parse
        maps.field_figure(flow_of("$x^$", truth, 1.5 * truth)[1])
    figure, ((true, forecast), (_, error)) = drawn[0]
    assert true.origin == "lower" and true.get_clim() == forecast.get_clim()
    np.testing.assert_allclose(true.get_array(), truth[-1, ::-1])
    np.testing.assert_allclose(error.get_array(), 0.5 * truth[-1, ::-1], atol=1e-12)
    assert figure.texts[0].get_text() == "$x^$"


@pytest.fixture
def figures(monkeypatch):
    monkeypatch.setattr(maps.Picture, "of", lambda figure, *_: figure)


def wake(test_frames, units):
    """A wave with a period of 50 frames and a variance of 2. Its forecast is half as high."""
    truth, (c, flow) = wave(0.4, 2), flow_of("u", wave(0.4, 2), wave(0.4, 1))
    true, ours = (
        Series(dict.fromkeys("uv", a[None, :test_frames]), dict.fromkeys("uv", a))
        for a in (truth, wave(0.4, 1))
    )
    info = dataclasses.replace(flow.info, units=units)
    forecasts, whole = (
        dict(zip(flow.forecasts, (ours, true), strict=True)),
        dict.fromkeys("uv", truth),
    )
    source = Record.of_arrays(whole, info)
    return c, Flow("sim", info, [10], ["u", "v"], true, whole, forecasts, source)


@pytest.mark.parametrize(("test_frames", "expected"), [(25, [2, 2, 0.5]), (4, [2])])
def test_true_stresses_are_the_recordings_and_forecasts_need_enough_frames(
    figures, test_frames, expected
):
    c, flow = wake(test_frames, {})
    means, figure, _ = statistics.pictures_in_space(c, flow)
    found = [line.get_xdata()[0] for line in figure.axes[0].lines]
    assert found == pytest.approx(expected, rel=1e-5)
    np.testing.assert_allclose(means.axes[0].lines[0].get_xdata(), Y, atol=1e-9)


@pytest.mark.parametrize(
    ("units", "per_length", "per_time", "labels"),
    [
        ({}, 1, 1, ["Simulation", "mean of u'u'", "y", "per unit of x", "per unit time"]),
        (
            {"u": "m/s", "x": "mm", "t": "ms"},
            *(1000, 1000, ["(1/s)", "(m²/s²)", "y (mm)", "radians per m", "Frequency, Hz"]),
        ),
    ],
)
def test_derived_quantities_use_the_declared_units(figures, units, per_length, per_time, labels):
    c, flow = wake(25, units)
    curl, (_, stresses, energy) = (
        maps.vorticity_figure([flow]),
        statistics.pictures_in_space(c, flow),
    )
    (power, peaks), energy = statistics.items_in_time(c, [flow]), energy.axes[0]
    assert curl.axes[0].images[0].get_array()[:, 1:-1].max() == pytest.approx(
        7 * per_length, rel=0.05
    )
    k, density = energy.lines[0].get_data()
    assert k[np.nanargmax(density)] == pytest.approx(4 * per_length)
    assert np.nansum(density) * k[0] == pytest.approx(2, rel=1e-5)
    assert peaks.rows[0][1].value == pytest.approx(0.4 * per_time, rel=0.01)
    found = curl.texts[0].get_text(), stresses.axes[1].get_xlabel(), stresses.axes[0].get_ylabel()
    found += energy.get_xlabel(), power.axes[0].get_xlabel()
    assert all(map(str.endswith, found, labels)), found


def test_a_field_that_a_model_never_learned_is_marked(figures):
    c, flow = flow_of("p", *[wave(1, frames=10)] * 2)
    flow.forecasts[c.models[0]].windows.clear()
    texts = [text.get_text() for axes in maps.field_figure(flow).axes for text in axes.texts]
    assert texts.count("not learned") == 2


def test_the_sample_is_the_models_forecast_of_held_out_frames(trained, pair):
    runs, _ = read_runs({"joint": trained("joint")})
    (c,) = compare(runs)
    flow = sample_flows(c, find_dataset(runs, []))[1]
    u, v = open_store(pair).read("exp", "piv").values()
    assert flow.starts == [52, 53, 54, 55, 56]  # the last fifth of 60 frames, less one input
    np.testing.assert_array_equal(flow.truth.windows["u"][1], u[53:57])
    np.testing.assert_array_equal(flow.truth.free["u"], u[52:])
    np.testing.assert_allclose(flow.whole.u_mean[0], np.nanmean(u[:, 0], 0), rtol=1e-6)
    expected = load(trained("joint"))({"u": u[48:52], "v": v[48:52]})["u"]
    (forecast,), valid = flow.models.values(), ~np.isnan(u[52:56])
    for found in (forecast.windows["u"][0], forecast.free["u"][:4]):
        np.testing.assert_allclose(found[valid], expected[valid], rtol=1e-5)
    assert np.isnan(forecast.windows["u"][0][~valid]).all()
