"""`predict --level`, from a run and from its export."""

import shutil

import numpy as np
import pytest
import xarray

from simreal_jax import UserError, load, open_store
from simreal_jax.cli.app import main
from simreal_jax.cli.tables import format_results
from simreal_jax.runs.checkpoints import Checkpoint
from simreal_jax.tasks.forecast import error_fitting
from tests.support import command, files, results, unfinished


@pytest.fixture
def piv(pair):
    fields = open_store(pair).read("exp", "piv")
    return xarray.Dataset({name: (("t", "y", "x"), x) for name, x in fields.items()})


def test_the_bounds_are_those_that_were_scored(trained, piv):
    run, inside, scores = trained("joint"), [], []
    model = load(run)
    for start in range(48, 53):  # the test windows
        found = model.predict(piv, start=start, level=0.9, fill=True)
        for name in "uv":
            truth = piv[name].values[start + 4 : start + 8]
            y, low, high = (
                np.asarray(x)[np.isfinite(truth)]
                for x in (truth, found[f"{name}_lower"], found[f"{name}_upper"])
            )
            inside += [*((low <= y) & (y <= high))]
            scores += [*(high - low + 20 * np.abs(y - y.clip(low, high)))]
    saved = results(run)["stages"][-1]["exp"]
    assert saved["coverage"] == pytest.approx(np.mean(inside), abs=1e-3)
    assert saved["interval_score"] == pytest.approx(np.mean(scores), rel=1e-4)
    assert f"{saved['coverage']:#.3g}" in format_results(results(run)).partition("90% inter")[2]


def test_the_file_has_bounds_and_a_horizon(trained, piv, tmp_path, capsys):
    run, source, out = trained("joint"), tmp_path / "piv.nc", tmp_path / "next.nc"
    piv.to_netcdf(source)
    before = files(run)
    main(["predict", str(run), str(source), f"--out={out}", "--level=0.9", "--frames=11"])
    found, said = xarray.load_dataset(out), "".join(capsys.readouterr())
    assert "past that horizon" in said and "After frame 4, the bounds are the flow's usual" in said
    assert 0 <= found.attrs["horizon"] <= 4 and files(run) == before
    plain, wider = (load(run).predict(piv, 11, level=level) for level in (None, 0.95))
    np.testing.assert_array_equal(found.u, plain.u)
    assert list(plain) == ["u", "v"] and found.u_lower[:, 2, 3].isnull().all()
    ordered = np.stack([wider.v_lower, found.v_lower, found.v, found.v_upper, wider.v_upper])
    assert (np.diff(ordered[:, found.v.notnull()], axis=0) >= 0).all()


def test_a_baseline_has_its_own_bounds_and_its_horizon_is_a_lower_bound(trained, piv):
    model = load(trained("joint"))
    dmd, network = (model.predict(piv, level=0.9, method=m) for m in ("dmd", "network"))
    assert (dmd.u_upper - dmd.u).mean() < 0.3 * (network.u_upper - network.u).mean()
    assert dmd.attrs["horizon"] == 4 and "only a lower bound" in dmd.attrs["intervals"]
    assert "past that horizon" not in dmd.attrs["horizon_note"]


def test_a_run_an_export_and_a_lone_checkpoint_agree(trained, piv, tmp_path):
    run = trained("sim_to_exp")
    alone, bare = (shutil.copytree(run / "checkpoints" / "12", tmp_path / n) for n in ("a", "b"))
    (checkpoint := Checkpoint.at(bare)).replace_fitted(
        checkpoint.weights().fitted.without_intervals()
    )
    main(["export", str(bare), f"--out={tmp_path}/model.npz"])
    expected = load(run).predict(piv, 6, level=0.8)
    for other in (alone, bare, tmp_path / "model.npz"):
        xarray.testing.assert_equal(load(other).predict(piv, 6, level=0.8), expected)
    assert (
        load(alone).weights.fitted.intervals and not load(run, stage="sim").weights.fitted.intervals
    )
    with pytest.raises(UserError, match="no intervals for an input of u"):
        load(tmp_path / "model.npz").predict(piv[["u"]], level=0.9)
    assert list(load(run).predict(piv[["u"]], level=0.9)) == ["u", "u_lower", "u_upper"]


def test_another_grid_has_no_horizon_and_gets_bounds_only_by_force(trained, piv):
    model = load(trained("joint"))
    with pytest.raises(UserError, match=r"another grid than sim.*`force=True`"):
        model.predict(piv, 6, level=0.9, domain="sim")
    found = model.predict(piv, 6, level=0.9, domain="sim", force=True)
    assert ((found.u_lower < found.u_upper) == found.u.notnull()).all()
    assert np.isnan(found.horizon) and "not known, because" in found.horizon_note


def test_filled_points_have_no_bounds(trained, piv):
    found = load(trained("joint")).predict(piv, level=0.9, fill=True)
    assert found.u.notnull().all() and (found.u_upper.isnull() == piv.u.isnull().all("t")).all()


@pytest.mark.parametrize("method", ["network", "dmd"])
def test_the_horizon_is_stated_without_a_level(trained, piv, tmp_path, capsys, method):
    run, source, out = trained("joint"), tmp_path / "piv.nc", tmp_path / "next.npz"
    piv.to_netcdf(source)
    main(["predict", str(run), str(source), f"--out={out}", "--frames=9", f"--method={method}"])
    last, found = capsys.readouterr().out.splitlines()[-1], np.load(out)
    horizon = {"network": 0, "dmd": 4}[method]  # six updates do not beat the mean flow
    assert found["horizon"] == horizon and last == found["horizon_note"]
    assert last.startswith(f"The horizon is {horizon} frame(s)") and len(found["u"]) == 9
    assert f"Frames {horizon + 1} to 9 are past" in last and "no better than the mean flow" in last


def test_bad_levels_are_explained(trained, piv):
    model = load(trained("joint"))
    too_high = r"worth only 25 independent.*Give at most 0\.96,"
    for level, message in [
        (90, "from 0.01"),
        (0, "from 0.01"),
        (0.999, too_high),
        (0.97, too_high),
    ]:
        with pytest.raises(UserError, match=message):
            model.predict(piv, level=level)
    with pytest.raises(UserError, match="Unknown domain"):
        model.predict(piv, level=0.9, domain="piv")


def test_too_little_held_out_data_gets_a_message(trained, pair, piv, tmp_path, monkeypatch):
    run = unfinished(trained("joint"), tmp_path / "run", 6)
    monkeypatch.setattr(error_fitting, "_FEWEST_WINDOWS", 6)  # one more than this store has
    main(command("joint", pair, run))
    assert "Intervals need at least 6 validation windows" in format_results(results(run))
    assert "coverage" not in results(run)["stages"][-1]["exp"]
    with pytest.raises(UserError, match="exp has 5 in all"):
        load(run).predict(piv, level=0.9)
    assert "exp has 5 in all" in load(run).predict(piv).horizon_note
