import numpy as np
import pytest

from simreal_jax import UserError, load, open_store
from simreal_jax.config.specs import DataSpec
from simreal_jax.data.splits import Windows
from simreal_jax.evaluation.rollouts import rollout_batches
from simreal_jax.sources.datasets import open_dataset
from simreal_jax.tasks.scoring import evaluate
from tests.support import forecasting


def test_error_by_lead_is_what_numpy_gives_for_a_model_fed_its_own_forecast(trained, pair):
    run = trained("joint")
    results, model = evaluate(run, blocks=2), load(run)
    # The last 12 of the 60 frames are held out: room for one rollout, of 4 frames in and 8 out.
    assert results["data"]["windows"] == {"sim": 1, "exp": 1}
    past, future = (open_store(pair).read("exp", "piv", *span) for span in ((48, 52), (52, 60)))
    first = model(past)
    second = model({f: np.where(np.isnan(past[f]).all(0), np.nan, x) for f, x in first.items()})
    squares = np.array([(np.concatenate([first[f], second[f]]) - future[f]) ** 2 for f in "uv"])
    scores = results["stages"][0]["exp"]
    assert scores["rmse"] == pytest.approx(np.sqrt(np.nanmean(squares)), rel=1e-5)
    assert scores["by_lead"] == pytest.approx(np.sqrt(np.nanmean(squares, (0, 2, 3))), rel=1e-5)
    by_lead = scores["fields"]["v"]["by_lead"]
    assert by_lead == pytest.approx(np.sqrt(np.nanmean(squares[1], (1, 2))), rel=1e-5)

    p = open_store(pair).read("sim", "cfd", 51, 60)["p"]
    held = results["baselines"]["persistence"]["sim"]["fields"]["p"]["by_lead"]
    assert held == pytest.approx(np.sqrt(((p[1:] - p[0]) ** 2).mean((1, 2))), rel=1e-5)


def test_a_rollout_never_leaves_the_held_out_frames(trained):
    for split in ("val", "test"):  # the frames after validation's are the test's
        with pytest.raises(UserError, match=r"room for 1 to 2 block"):
            evaluate(trained("joint"), split=split, blocks=3)


@pytest.mark.parametrize("batch_size", [2, 3, 8])
def test_every_window_comes_once_with_the_frames_that_follow_it(pair, batch_size):
    dataset = open_dataset(DataSpec(str(pair), frames=4))
    windows = Windows.listed([("cfd", t) for t in (0, 9, 2, 30)], forecasting(4))
    batches = list(rollout_batches(dataset, "sim", windows, batch_size, blocks=3))
    read = np.concatenate([np.concatenate([b.inputs["p"], b.targets["p"]], 1) for b in batches])
    p = dataset.store.read("sim", "cfd")["p"]
    np.testing.assert_array_equal(read[:4], [p[t : t + 16] for t in (0, 9, 2, 30)])
    assert np.isnan(read[4:]).all()
