"""Forecasts and intervals as each format wrote them. Never regenerate the samples."""

import shutil
import tarfile

import numpy as np
import pytest
import xarray

from simreal_jax import UserError, load, open_store
from simreal_jax.cli.app import main
from simreal_jax.inference.forecast_file import is_forecast
from simreal_jax.tasks.forecast.error_models import error_models
from tests.support import ROOT, assert_fields, waves

FOLDER = ROOT / "tests" / "formats"


@pytest.fixture
def past(tmp_path):
    """Unpacks run-5, whose last step all the samples come from, and gives its experiment."""
    with tarfile.open(FOLDER / "run-5.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    fields = (store := open_store(tmp_path / "store")).read("exp", store.names("exp")[0])
    return xarray.Dataset({name: (("t", "y", "x"), x) for name, x in fields.items()})


def test_a_forecast_of_format_3_imports_and_may_be_replaced(imported):
    saved = np.load(path := FOLDER / "forecast-3.npz")
    assert_fields(imported(path)[0], {name: saved[name] for name in "uv"})
    assert is_forecast(path) and f"horizon is {saved['horizon']} " in str(saved["horizon_note"])


def test_an_export_of_format_4_gives_the_members_of_its_forecast():
    past = {name: x[-4:] for name, x in waves("uv").items()}
    saved, model = np.load(path := FOLDER / "forecast-4.npz"), load(FOLDER / "model-4.npz")
    found = model(past, frames=6, members=2, force=True)
    assert_fields(found, {name: saved[name] for name in "uv"}, atol=2e-3)
    assert is_forecast(path) and saved["u"].shape[0] == 2 and saved["u_lower"].ndim == 3


@pytest.mark.parametrize("version", [1, 2])
def test_saved_intervals_give_the_horizon_and_limit_the_level_without_a_store(
    past, tmp_path, version
):
    expected = load(tmp_path / "run").predict(past, level=0.9, store=tmp_path / "store")
    shutil.copy(FOLDER / f"intervals-{version}.npz", tmp_path / "run" / "intervals.npz")
    found = (model := load(tmp_path / "run")).predict(past, level=0.9)
    xarray.testing.assert_allclose(found, expected, rtol=1e-2)
    assert found.horizon == expected.horizon
    with pytest.raises(UserError, match=r"independent.*Give at most 0\.9[16],"):
        model.predict(past, level=0.99)
    with pytest.raises(UserError, match="u is unlike the exp data"):
        model.predict(1000 * past)
    assert all(bool(each.usual) == (version == 2) for each in error_models(model.weights))


def test_a_model_that_cannot_know_its_horizon_says_so_and_forecasts(
    past, tmp_path, capsys, imported
):
    past.to_netcdf(source := tmp_path / "past.nc")
    out = tmp_path / "next.nc"
    for model, cause in [
        (FOLDER / "model-1.npz", "export it again"),
        (tmp_path / "run", "--store"),
    ]:
        main(["predict", str(model), str(source), f"--out={out}"])
        last, found = capsys.readouterr().out.splitlines()[-1], xarray.load_dataset(out)
        assert last.startswith("The horizon is not known") and cause in last
        assert np.isnan(found.horizon) and found.u.notnull().any()
    assert imported(out)[1].parameters == {}
