import numpy as np
import pytest

import simreal_jax
from simreal_jax.evaluation.metrics import Scorer
from simreal_jax.models.baselines.methods import persistence
from tests.support import REFERENCE, batch_of

NAMES = {"rmse": "rmse", "mae": "mae", "rel_l2": "rel_l2_error", "r2": "r2", "ke": "ke_error"}
NAMES |= {"frmse": "f_error", "fe": "freq_error"}
for band in ("low", "mid", "high"):
    NAMES |= {f"frmse_{band}": f"{band}_f_error", f"rel_frmse_{band}": f"rel_{band}_f_error"}
CASES = np.load(REFERENCE / "metrics.npz")


def streamed(prediction, target, batch, shared):
    scorer = Scorer(shared, (0, 1))
    for i in range(0, len(target), batch):
        scorer.add(*(list(np.moveaxis(x[i : i + batch], -1, 0)) for x in (prediction, target)))
    return scorer.result()


@pytest.mark.parametrize("case", ["case0", "case1", "case2"])
def test_scores_match_realpdebench(case):
    expected = {ours: float(CASES[f"{case}_{theirs}"]) for ours, theirs in NAMES.items()}
    if case == "case2":
        del expected["ke"]  # undefined for one field
    scores = simreal_jax.score(CASES[f"{case}_pred"], CASES[f"{case}_target"])
    assert scores == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("case", ["case0", "case1"])
def test_the_probe_error_matches_realpdebench(case):
    keys = {"d": "d", "cx": "center_x", "cy": "center_y", "stride": "sub_s_real"}
    probes = {ours: CASES[f"{case}_probe_{theirs}"].item() for ours, theirs in keys.items()}
    prediction, target = CASES[f"{case}_pred"], CASES[f"{case}_target"]
    scores = simreal_jax.score(prediction, target, probes)
    assert scores["mvpe"] == pytest.approx(CASES[f"{case}_mvpe"], rel=1e-4)


def test_the_full_spectrum_sees_the_downstream_wave_that_frmse_misses():
    t, _, x = np.indices((6, 8, 12))
    wave = np.cos(2 * np.pi * (x / 12 - t / 6))[None, ..., None]
    scores = simreal_jax.score(wave, 0 * wave, full_spectrum=True)
    # Two modes of modulus 1/2 in one of the 8 shells up to |(3, 4, 6)| = 7.8.
    assert scores["frmse_full"] == pytest.approx(np.sqrt(0.5) / 8, rel=1e-5)
    assert scores["frmse"] < 1e-6


@pytest.mark.parametrize(("windows", "shape"), [(1, (6, 8, 12)), (8, (5, 4, 7))])
def test_the_full_spectrum_against_plain_numpy(windows, shape):
    error = np.random.default_rng(0).normal(size=(windows, *shape, 2))
    power = (np.abs(np.fft.fftn(error, axes=(1, 2, 3))) ** 2).mean(0)
    k = np.meshgrid(*(np.rint(np.fft.fftfreq(n) * n) for n in shape), indexing="ij")
    shell = np.linalg.norm(k, axis=0).astype(int)
    roots = [np.sqrt(power[shell == s].sum(0)) for s in range(shell.max() + 1)]
    scores = simreal_jax.score(error, 0 * error, full_spectrum=True)
    assert scores["frmse_full"] == pytest.approx(np.mean(roots) / np.prod(shape), rel=1e-5)


def test_shared_fields_and_single_fields_are_scored_apart():
    prediction, target = CASES["case1_pred"], CASES["case1_target"]
    shared, fields = streamed(prediction, target, 2, [0, 1])
    expected = {ours: float(CASES[f"case1_subset_{theirs}"]) for ours, theirs in NAMES.items()}
    assert shared == pytest.approx(expected, rel=1e-4)
    assert fields[2] == pytest.approx(simreal_jax.score(prediction[..., 2:], target[..., 2:]))


@pytest.mark.parametrize("seed", range(3))
def test_gaps_padding_and_batch_size_against_plain_numpy(seed):
    rng = np.random.default_rng(seed)
    target = rng.normal(100 * seed, 1, (6, 7, 9, 11, 2)).astype(np.float32)
    prediction = rng.normal(target, 0.3).astype(np.float32)
    target[rng.random(target.shape[:-1]) < 0.1] = np.nan
    target[:, :, 4, 5] = np.nan

    truth = np.ma.masked_invalid(target.astype(float))
    error = prediction - truth
    energy = [
        x.var(1).sum(-1) / 2 for x in (np.ma.array(prediction, float, mask=truth.mask), truth)
    ]
    power = np.abs(np.fft.fftn(error.filled(0), axes=(1, 2, 3))) ** 2
    shells = np.zeros((3, 2))
    for i, j, k in np.ndindex(7 // 2, 9 // 2, 11 // 2):
        if (shell := int(np.sqrt(i * i + j * j + k * k))) < 3:
            shells[shell] += power[:, i, j, k].mean(0)
    expected = {
        "rmse": np.sqrt((error**2).mean()),
        "mae": np.abs(error).mean(),
        "rel_l2": np.mean(
            [np.sqrt((e**2).sum() / (t**2).sum()) for e, t in zip(error, truth, strict=True)]
        ),
        "r2": 1 - (error**2).sum() / ((truth - truth.mean(0)) ** 2).sum(),
        "ke": np.abs(energy[0] - energy[1]).mean(),
        "frmse": np.sqrt(shells).mean() / (7 * 9 * 11),
        "fe": np.abs(np.fft.fft(error.filled(0).sum((2, 3, 4)))).mean(),
    }
    padded = [np.concatenate([x, np.full_like(x[:2], np.nan)]) for x in (prediction, target)]
    for arrays, batch in [((prediction, target), 1), (padded, 4)]:
        scores, _ = streamed(*arrays, batch, [0, 1])
        assert {name: scores[name] for name in expected} == pytest.approx(expected, rel=1e-5)


def test_a_nan_forecast_is_not_mistaken_for_a_gap():
    prediction = CASES["case1_pred"].copy()
    prediction[0, 0, 0, 0, 0] = np.nan
    assert np.isnan(simreal_jax.score(prediction, CASES["case1_target"])["rmse"])


def test_a_mask_marks_gaps_as_nan_does():
    target = np.ma.masked_greater(CASES["case1_target"], 0.1)
    expected = simreal_jax.score(CASES["case1_pred"], target.filled(np.nan))
    assert simreal_jax.score(CASES["case1_pred"], target) == expected


def test_undefined_scores_are_absent():
    scores = simreal_jax.score(np.ones((1, 1, 1, 8, 1)), np.zeros((1, 1, 1, 8, 1)))
    assert scores == {"rmse": 1, "mae": 1, "fe": 8}


def test_unequal_shapes_are_refused():
    with pytest.raises(simreal_jax.UserError, match="one shape"):
        simreal_jax.score(np.ones((1, 2, 3, 4, 2)), np.ones((1, 2, 3, 4, 1)))


def test_persistence_holds_the_last_valid_value():
    frames = np.array([[1, 2, np.nan], [3, np.nan, np.nan]]).reshape(1, 2, 1, 3)
    held = persistence({"u": np.full((1, 3), 9.0)}, batch_of({"u": frames}))["u"]
    np.testing.assert_array_equal(held[0, :, 0], [[3, 2, 9], [3, 2, 9]])
