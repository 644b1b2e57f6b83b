"""A store and a Sim→Exp run as each released format wrote them. Never regenerate the archives."""

import shutil
import tarfile

import numpy as np
import pytest
import xarray

from simreal_jax import UserError, add_trajectory, load, open_store, reconstruct, train
from simreal_jax.cli.app import main
from simreal_jax.config import get_config
from simreal_jax.config.specs import RunSpec
from simreal_jax.inference.forecast_file import is_forecast
from simreal_jax.report.records import find_runs, read_runs
from simreal_jax.runs.manifest import FORMAT
from simreal_jax.tasks.scoring import evaluate
from simreal_jax.training.run import complete
from tests.support import ROOT, assert_fields, results, unfinished, vortices, waves


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_released_run_opens_scores_and_resumes(tmp_path, capsys, version):
    with tarfile.open(ROOT / "tests" / "formats" / f"run-{version}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    run, store = tmp_path / "run", str(tmp_path / "store")
    main(["inspect", str(run)])
    assert "sim_to_exp, finished" in capsys.readouterr().out

    saved = results(run)
    saved["config"]["data"]["store"] = store
    resumed = complete(RunSpec.from_dict(saved["config"]), unfinished(run, tmp_path / "copy", 4))
    for now in (evaluate(run, store=store), resumed):
        for ours, theirs in zip(now["stages"], saved["stages"], strict=True):
            assert ours["balanced"] == pytest.approx(theirs["balanced"], rel=1e-4)

    old = open_store(store)
    fields = old.read("exp", old.names("exp")[0])
    model = load(run)
    forecast = model({name: x[: model.frames] for name, x in fields.items()}, fill=True)
    assert np.isfinite(list(forecast.values())).all()
    past = xarray.Dataset({name: (("t", "y", "x"), x) for name, x in fields.items()})
    bounded = model.predict(past, level=0.9, fill=True, store=store)
    assert ((bounded.u_lower < bounded.u_upper) == past.u[-model.frames :].notnull().any("t")).all()
    add_trajectory(store, "exp", "new", fields)
    assert_fields(open_store(store).read("exp", old.names("exp")[0]), fields)


@pytest.mark.parametrize("version", [1, 2])
def test_a_released_forecast_imports_and_may_be_replaced(imported, version):
    path = ROOT / "tests" / "formats" / f"forecast-{version}.npz"
    fields, info = imported(path)
    assert_fields(fields, {name: np.load(path)[name] for name in "uv"})
    assert (info.dt, info.parameters) == (pytest.approx(0.1), {"Re": 100})
    assert is_forecast(path) and info.units.get("u") == {1: None, 2: "m/s"}[version]


def test_released_exports_and_intervals_open_without_their_store(tmp_path):
    """All three samples come from the last step of run-5."""
    folder = ROOT / "tests" / "formats"
    with tarfile.open(folder / "run-5.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    fields = (store := open_store(tmp_path / "store")).read("exp", store.names("exp")[0])
    past = xarray.Dataset({name: (("t", "y", "x"), x) for name, x in fields.items()})
    expected = load(tmp_path / "run").predict(past, 5, level=0.9, store=tmp_path / "store")
    shutil.copy(folder / "intervals-1.npz", tmp_path / "run" / "intervals.npz")
    for model in (folder / "model-2.npz", tmp_path / "run"):
        xarray.testing.assert_allclose(load(model).predict(past, 5, level=0.9), expected, rtol=1e-2)
    old = load(folder / "model-1.npz")
    xarray.testing.assert_allclose(old.predict(past, 5), expected[list(fields)])
    with pytest.raises(UserError, match="export it again"):
        old.predict(past, level=0.9)


def test_an_export_of_format_3_repeats_its_run(tmp_path):
    with tarfile.open(ROOT / "tests" / "formats" / "run-8.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    fields = open_store(tmp_path / "store").read("exp", "piv")
    past = xarray.Dataset({name: (("t", "y", "x"), x) for name, x in fields.items()})
    models = load(tmp_path / "run"), load(ROOT / "tests" / "formats" / "model-3.npz")
    xarray.testing.assert_equal(*(model.predict(past, 5, level=0.9) for model in models))


def outputs_of_samples():
    folder, axes = ROOT / "tests" / "formats", {"t": 0.1, "y": 0.2, "x": 0.2}
    axes = {name: step * np.arange(10) for name, step in axes.items()}
    flow = xarray.Dataset({n: (tuple(axes), x) for n, x in vortices(*axes.values()).items()}, axes)
    corrected = reconstruct(flow[["u", "v"]], folder / "corrector-2.npz", level=0.9, force=True)
    forecast = load(folder / "lab-2.npz")(waves("uv", frames=4), frames=8)
    return {"forecast": forecast["u"], "v": corrected.v.values, "p": corrected.p.values}


def test_released_exports_of_the_lab_and_reconstruct_recipes_keep_their_meaning():
    """The first file's p is an upper bound, which now comes from `p_error`. The second has p."""
    first, second = (
        np.load(ROOT / "tests" / "formats" / f"{n}-2.npz") for n in ("outputs", "pressure")
    )
    assert_fields(outputs_of_samples(), {**first, **second}, atol=2e-3)


@pytest.mark.parametrize("name", ["study/runs/nano-lab-joint-seed0", "reconstruct"])
def test_released_runs_of_the_lab_and_reconstruct_recipes_are_used_and_resume(tmp_path, name):
    with tarfile.open(ROOT / "tests" / "formats" / "recipes-6.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    run, store = tmp_path / name, open_store(tmp_path / "store")
    info, expected = store.info("exp", "piv"), np.load(tmp_path / "outputs.npz")
    fields = {n: (tuple("tyx"), x) for n, x in store.read("exp", "piv", 30, 60).items()}
    past = xarray.Dataset(fields, {"t": 0.1 * np.arange(30), "y": [*info.y], "x": [*info.x]})
    if name == "reconstruct":
        found, key = (
            reconstruct(past, run, level=0.5, force=True).rename(v="a", v_upper="b"),
            "corrected",
        )
    else:
        found, key = load(run).predict(past, 6, level=0.5).rename(u="a", u_upper="b"), "forecast"
        assert read_runs(find_runs([str(tmp_path / "study")]))[0][0].path == run
    np.testing.assert_allclose(found.a, expected[key], atol=2e-3)
    widths = found.b - found.a, expected[f"{key}_upper"] - expected[key]
    assert np.nanmedian(widths[0] / widths[1]) == pytest.approx(1, abs=0.1)

    saved = results(run)
    # The command that began the run did not name these keys, whose defaults have changed.
    config = get_config("joint", saved["config"]["words"])
    changed = {key: config[key] for key in ("optimizer", "beta2", "learning_rate")}
    assert changed["optimizer"] != saved["config"]["optimizer"]
    config.update(saved["config"] | changed)  # it keeps lab.noise, which was unknown then
    config.data.store = str(store.path)
    resumed = train(config, unfinished(run, tmp_path / "copy", 2))
    assert resumed["resumed_at"] == [2]
    assert resumed["stages"][0]["balanced"] == pytest.approx(
        saved["stages"][0]["balanced"], rel=0.02
    )
