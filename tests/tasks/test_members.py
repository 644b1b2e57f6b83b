"""Ensembles, on a pattern that never repeats and keeps entering the view."""

import dataclasses
import tracemalloc

import numpy as np
import pytest
import xarray
from PIL import Image
from scipy import signal

import simreal_jax
from simreal_jax.cli.app import main
from simreal_jax.inference.predictor import Predictor
from simreal_jax.models.members import Gains, band_shares
from simreal_jax.tasks.forecast.climate import Climate
from tests.support import command, drifting, results, write_store

TRUE = drifting(frames=400, grid=(12, 16))["c"]
MEASURED = np.where(np.random.default_rng(0).random(TRUE.shape) < 0.02, np.nan, TRUE)
MEASURED[:, :2, :2] = np.nan  # a body


@pytest.fixture(scope="module")
def run(once):
    def train(folder):
        store = write_store(folder / "store", exp={"drift": {"c": MEASURED}})
        keys = "lab.ensemble=false", "steps=300", "checkpoint_every=300", "validate_every=300"
        main(command("exp_only:lab", store, folder / "run", *(f"--config.{key}" for key in keys)))

    return once("members", train) / "run"


@pytest.fixture(scope="module")
def model(run):
    return simreal_jax.load(run)


def past(start=340):
    return xarray.Dataset({"c": (tuple("tyx"), MEASURED[start : start + 4].copy())})


def test_the_network_alone_learns_to_carry_a_pattern_that_it_has_never_seen(run):
    found = results(run)
    trivial = min(found["baselines"][name]["exp"]["rmse"] for name in ("persistence", "mean"))
    assert found["stages"][0]["exp"]["rmse"] < 0.6 * trivial  # untrained, it is persistence


def test_members_keep_the_energy_that_the_single_forecast_loses(model):
    single, members = (model.predict(past(), 400, members=n).c.values for n in (None, 8))
    assert np.nanstd(single[100:]) < 0.5 * TRUE.std()
    assert np.nanstd(members[:, 100:]) == pytest.approx(TRUE.std(), rel=0.15)
    power = [
        np.nanmean(abs(np.fft.rfft(np.hanning(16) * (x - 5))) ** 2, (0, 1))
        for x in (members[0, 100:], TRUE)
    ]
    ratios = np.divide(*power)[:3]  # these wavenumbers hold 98% of the energy
    assert power[1][:3].sum() > 0.98 * power[1].sum() and (abs(np.log2(ratios)) < 1).all()


def test_members_lie_round_the_single_forecast_as_the_truth_does(model, run):
    spreads, errors = [], []
    for start in range(324, 392, 8):
        single, members = (model.predict(past(start), members=n).c.values for n in (None, 16))
        assert np.nanstd(members.mean(0) - single) < 0.5 * np.nanstd(members - single)
        spreads.append(abs(members - single).mean(0))
        errors.append(abs(TRUE[start + 4 : start + 8] - single))
    assert np.nanmean(spreads) == pytest.approx(np.nanmean(errors), rel=0.2)
    at_inflow, inside = (np.nanmean(np.array(spreads)[..., at]) for at in (0, 8))
    assert at_inflow > 1.5 * inside
    scores = results(run)["stages"][0]["exp"]
    assert scores["crps"] < 0.8 * np.nanmean(errors) and 0.8 < scores["spread_ratio"] < 1.2
    assert 0.75 < scores["energy_ratio"] < 1.3 and 0.85 < scores["coverage"] < 0.96


def test_a_seed_fixes_each_member_however_many_there_are(model):
    few, many, other = (
        model.predict(past(), 6, members=n, seed=seed).c for n, seed in ((2, 3), (9, 3), (2, 4))
    )
    assert many.dims == ("member", "t", "y", "x") and few.equals(many[:2])
    assert (few != other).where(few.notnull(), True).all() and not many[0].equals(many[8])
    arrays = model({"c": past().c.values}, frames=6, members=2, seed=3)
    np.testing.assert_array_equal(arrays["c"], few)


def test_members_fill_a_lasting_gap_and_not_a_body(model):
    frames = past()
    frames.c[:, 6, 7] = np.nan
    single, members = (model.predict(frames, 8, members=n).c for n in (None, 2))
    assert single[:, 6, 7].isnull().all()
    assert (members.isnull() == np.isnan(MEASURED).all(0)).all()


@pytest.mark.parametrize("suffix", ["npz", "nc", "h5"])
def test_the_file_holds_the_same_members_and_bounds(model, run, tmp_path, suffix):
    np.savez(source := tmp_path / "past.npz", c=past().c)
    flags = f"--out={(out := tmp_path / f'next.{suffix}')}", "--frames=6", "--level=0.8"
    for _ in range(2):  # it recognises its own file
        main(["predict", str(run), str(source), *flags, "--members=9", "--seed=1"])
    expected = model.predict(source, 6, members=9, seed=1, level=0.8)
    found = np.load(out) if suffix == "npz" else xarray.load_dataset(out, engine="netcdf4")
    for name in "c", "c_lower", "c_upper", "member":
        np.testing.assert_array_equal(found[name], expected[name])
    assert expected.c_lower.equals(model.predict(source, 6, level=0.8).c_lower)
    assert Image.open(tmp_path / "next.gif").n_frames == 6


def test_the_memory_does_not_grow_with_the_frames(model, tmp_path, monkeypatch):
    monkeypatch.setattr("simreal_jax.inference.spill._SLAB_POINTS", 2**12)
    peaks = []
    for frames in 64, 64, 640:
        forecast = model.prepared(past(), frames, members=8)
        tracemalloc.start()
        forecast.write(tmp_path / f"{len(peaks)}.npz")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 0.1 * forecast.outline.nbytes


def test_members_that_would_be_wrong_are_refused(model, trained):
    def refusal(model, frames, count=8, **options):
        with pytest.raises(simreal_jax.UserError) as error:
            model.predict(frames, count, **{"members": 2} | options)
        return str(error.value)

    assert "recipe lab" in refusal(simreal_jax.load(trained("joint")), past())
    assert "another grid" in refusal(model, past().isel(x=slice(12)))
    assert "baseline" in refusal(model, past(), method="dmd")
    assert "`members` is 0" in refusal(model, past(), members=0)
    assert "`seed` is -1" in refusal(model, past(), seed=-1)
    faded = tuple(each | {"energy": 0.4} for each in model.weights.fitted.intervals)
    faded = Predictor(model.weights.with_fitted(intervals=faded))
    assert "40% of the flow's energy" in refusal(faded, past(), 500)
    assert faded.predict(past(), 2, members=2).c.notnull().any()


def test_evaluate_and_the_report_show_the_scores(run, tmp_path, capsys, unrendered):
    main(["evaluate", str(run), "--blocks=2", f"--out={tmp_path}/scores.csv"])
    assert "spread / error" in capsys.readouterr().out
    assert (tmp_path / "scores.csv").read_text().count("crps_by_lead") == 8
    main(["report", str(run), f"--out={tmp_path}/report"])
    assert "Long rollouts of the members" in (tmp_path / "report" / "index.html").read_text()


def test_the_statistics_of_many_blocks_are_those_of_all_frames():
    u, v = np.random.default_rng(0).normal(100, 1, (2, 30, 6, 8)).cumsum(-1)
    found = Climate({"u": u[0], "v": v[0]}, np.ones((6, 8), bool))
    for part in np.split(np.arange(30), 3):
        found.add({"u": u[part], "v": v[part]})
    np.testing.assert_allclose(
        found.stress("v", "u"), ((u - u.mean(0)) * (v - v.mean(0))).mean(0), rtol=1e-6
    )
    assert found.bands("u").sum() == pytest.approx(u.var(0).mean())
    expected = signal.periodogram(u - u.mean(0), 1, np.hanning(10)[1:-1], detrend=False)[1]
    ratios = found.spectrum("u")[1:-1] / expected.mean((0, 1))[1:-1]
    np.testing.assert_allclose(ratios, ratios[0], rtol=1e-5)


def test_gains_act_on_their_own_band():
    x = np.cos(np.pi / 4 * (np.arange(32) + 0.5)) + np.zeros((1, 1, 8, 1))
    gains = Gains(
        np.array([[[1, 1, 3, 1, 1]], [[5, 5, 1, 5, 5]]]), np.ones((2, 8, 32)), *np.ones((3, 1))
    )
    np.testing.assert_allclose(gains(x), 3 * x, atol=1e-5)
    np.testing.assert_allclose(gains(x, fed_back=True), x, atol=1e-5)
    np.testing.assert_allclose(band_shares((8, 32)).sum(0), 1, atol=1e-6)
    assert not dataclasses.replace(gains, places=np.zeros((2, 8, 32)))(x).any()


def test_the_noise_of_a_rollout_stays_near_its_usual_size():
    """Otherwise it feeds on itself. On a real wake, that gave 100 times the flow's energy."""
    x = np.random.default_rng(0).normal(size=(1, 4, 8, 12))
    gains = Gains(np.ones((2, 4, 5)), np.ones((2, 8, 12)), *np.ones((3, 8, 12)))
    sizes = [gains(factor * x, fed_back=True).std() for factor in (0.01, 1, 100)]
    assert sizes == pytest.approx([0.7, 1, 1.4], rel=0.07) and gains(100 * x).std() > 90


def test_a_rollout_cannot_drift_further_from_the_mean_than_the_flow_has():
    gains = Gains(np.ones((2, 4, 5)), np.ones((2, 8, 12)), *np.ones((3, 8, 12)))
    level = np.ones((1, 4, 8, 12))
    for now, before, expected in (1.5, 1, 1.5), (9, 1, 2.1), (9, 11, 9), (12, 11, 10.5):
        np.testing.assert_allclose(gains.held(now * level, before * level), expected, rtol=1e-5)
