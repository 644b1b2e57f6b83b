"""Intervals for a synthetic process whose errors are known exactly."""

from dataclasses import asdict
from statistics import NormalDist

import jax
import numpy as np
import pytest

from simreal_jax import open_store
from simreal_jax.config.specs import DataSpec
from simreal_jax.data.dataset import split_store
from simreal_jax.evaluation import conformal
from simreal_jax.evaluation.rollouts import rollout_windows
from simreal_jax.models.baselines.methods import baselines, persistence
from simreal_jax.tasks.forecast.error_fitting import TooLittleDataError, fit_error_model
from simreal_jax.tasks.forecast.intervals import bounds, highest_level
from simreal_jax.tasks.forecast.intervals import scores as interval_scores
from simreal_jax.tasks.forecast.trials import Trials
from tests.support import shared, write_store

MEMORY = 0.9  # the correlation between one frame and the next
SIGMA = np.geomspace(0.1, 1, 24)  # along x


def process(frames, seed):
    x = np.random.default_rng(seed).normal(size=(frames, 16, len(SIGMA)))
    for t in range(1, frames):
        x[t] = MEMORY * x[t - 1] + np.sqrt(1 - MEMORY**2) * x[t]
    return np.float32(5 + SIGMA * x)


def trials_on(path, **records):
    """Persistence, on the trajectories "train", "val" and "test"."""
    records = {"train": process(300, 0), "val": process(300, 1), "test": process(300, 2)} | records
    write_store(path, exp={name: {"u": u} for name, u in records.items()})
    dataset = split_store(open_store(path), DataSpec(frames=4, val=("val",), test=("test",)))
    return Trials(dataset, "exp", lambda b: persistence({"u": 5.0}, b), ["u"], 16)


@pytest.fixture(scope="module")
def trials(tmp_path_factory):
    return trials_on(tmp_path_factory.mktemp("process") / "store")


@pytest.fixture(scope="module")
def model(trials):
    return fit_error_model(trials)


def test_quantiles_have_the_conformal_rank_and_refuse_to_guess():
    table = conformal.quantiles(np.array([*range(-19, 0), np.nan]))
    assert [conformal.at_level(table, p) for p in (0.5, 0.9, 0.95, 0.96)] == [10, 18, 19, np.inf]
    assert conformal.at_level(table, 0.905) == 18.5


def test_the_scale_is_recovered_despite_spikes_and_gaps():
    random = np.random.default_rng(0)
    x = random.uniform(-1, 1, (3, 20000)) * [[1], [1], [0]]
    errors = 1e-4 * np.exp(1.5 * x[0]) * random.normal(size=20000)
    errors[:100], errors[100:200] = 50, np.nan
    regression = conformal.fit_scale(x, errors)
    assert regression[0] == pytest.approx([1.5, 0, 0], abs=0.05)
    assert conformal.scale(regression, 100 * np.ones((3, 1))) < np.exp(1.6)  # no extrapolation


def test_the_interval_score_charges_for_width_and_misses():
    scores = conformal.interval_score(np.zeros(3), np.ones(3), np.array([0.5, 3, -1]), 0.9)
    assert scores == pytest.approx([1, 41, 21])


def test_the_horizon_is_where_persistence_loses_to_the_mean(model):
    of_mean = 1 + (1 + MEMORY) / (1 - MEMORY) / 300  # the mean of 300 frames has an error too
    of_persistence = 2 - 2 * MEMORY ** np.arange(1, 20)
    assert model.horizon == (of_persistence < of_mean).sum() and model.leads == 8


@pytest.mark.parametrize("block", [0, 1])
def test_widths_follow_the_true_error_at_each_point_and_lead(model, block):
    past = process(4, 3)
    ((lower, upper),) = bounds(
        model.fields["u"], {"u": past}, {"u": past[[-1] * 4]}, "u", block, [0.9]
    )
    lead = 4 * block + np.arange(1, 5)[:, None]
    exact = NormalDist().inv_cdf(0.95) * SIGMA * np.sqrt(2 - 2 * MEMORY**lead)
    np.testing.assert_allclose((upper - lower).mean(1) / 2, exact, rtol=0.25)


def test_coverage_holds_at_every_level_and_past_the_calibrated_leads(trials, model):
    test = trials.dataset.windows["exp"]["test"]
    scores = interval_scores(trials, model, test, 1, ["u"])
    for level, covered in scores["coverage_by_level"].items():
        assert covered == pytest.approx(float(level), abs=0.02)
    constants = scores["interval_score_constant_per_lead"], scores["interval_score_constant"]
    assert scores["interval_score"] < 0.85 * constants[0] and constants[0] < constants[1]
    long = rollout_windows(trials.dataset, "exp", test, 4).thinned(32)
    by_lead = interval_scores(trials, model, long, 4, ["u"])["coverage_by_lead"]
    assert by_lead == pytest.approx([0.9] * 16, abs=0.035)


def test_test_frames_play_no_part(model, tmp_path):
    other = fit_error_model(trials_on(tmp_path / "store", test=9 * process(300, 2)))
    jax.tree.map(np.testing.assert_array_equal, asdict(other), asdict(model))


def test_the_size_comes_from_validation_windows_with_their_gaps_and_spikes(tmp_path):
    def measured(seed):
        u, draw = (
            5 + 3 * (process(300, seed) - 5),
            np.random.default_rng(seed).random((300, 16, 24)),
        )
        return np.where(draw < 0.1, np.nan, np.where(draw > 0.995, 100, u))

    trials = trials_on(tmp_path / "store", val=measured(1), test=measured(2))
    test = trials.dataset.windows["exp"]["test"]
    scores = interval_scores(trials, fit_error_model(trials, 1), test, 1, ["u"])
    assert scores["coverage"] == pytest.approx(0.9, abs=0.015)
    assert scores["interval_score"] < scores["interval_score_constant_per_lead"]


def test_a_short_record_gives_a_lower_bound_and_a_shorter_one_a_message(tmp_path):
    short = fit_error_model(trials_on(tmp_path / "a", val=process(13, 1)))
    assert (short.windows, short.leads, short.horizon) == (6, 5, 5)  # five rollouts reach lead 5
    for name, val in (("b", process(11, 1)), ("c", np.r_[process(8, 1), np.nan * process(9, 1)])):
        with pytest.raises(TooLittleDataError, match="at least 5 validation windows"):
            fit_error_model(trials_on(tmp_path / name, val=val))


def test_the_bounds_of_44_frames_of_the_real_jet_hold_on_its_test_frames(tmp_path):
    """Counting points in place of independent values gives 86% here."""
    with np.load(shared("data/piv_jet.npz")) as jet:
        fields = {name: jet[name][88:132, ::2, ::2] for name in "uv"}
    dataset = split_store(
        open_store(write_store(tmp_path, exp={"jet": fields})), DataSpec(frames=4)
    )
    trials = Trials(dataset, "exp", baselines(dataset, "exp")["linear"], ["u", "v"], 16)
    model, test = fit_error_model(trials), dataset.windows["exp"]["test"]
    scores = interval_scores(trials, model, test, 1, ["u"])
    assert scores["coverage"] == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize(("windows", "rows"), [(1, 1), (4, 1), (1, 4), (4, 4)])
def test_repeated_values_count_once(windows, rows):
    sizes = np.random.default_rng(0).random((4, 32, 16, 10)).repeat(windows, 1).repeat(rows, 2)
    assert conformal.independent_values(sizes) == pytest.approx(32 * 16 * 10, rel=0.15)


def test_few_independent_values_raise_the_rank_and_limit_the_level():
    table = conformal.supported(conformal.quantiles(np.arange(1.0, 10000)), evidence=39)
    found = [conformal.at_level(table, p) for p in (0.39, 0.78, 0.98)]
    assert found == pytest.approx([4000, 8000, np.inf])  # ranks 16 and 32 of 40


def test_a_frame_whose_points_all_err_together_is_one_value_and_has_no_scores(tmp_path):
    def uniform(frames, seed):
        return np.broadcast_to(process(frames, seed)[:, :1, :1], (frames, 16, 24))

    trials = trials_on(tmp_path / "store", train=uniform(60, 0), val=uniform(12, 1))
    model = fit_error_model(trials)
    assert model.windows == 5 and highest_level(model.fields["u"]) <= 5 / 6
    scores = interval_scores(trials, model, trials.dataset.windows["exp"]["test"], 1, ["u"])
    assert list(scores) == ["no_intervals"] and "independent value" in scores["no_intervals"]
