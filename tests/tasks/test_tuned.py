"""The tuned recipe, the other architectures and inferred pressure, through the commands."""

import shutil

import jax
import numpy as np
import pytest

import simreal_jax
from simreal_jax.cli.app import main
from simreal_jax.config import checking, get_config
from simreal_jax.config.specs import AugmentSpec
from simreal_jax.inference.predictor import Predictor
from simreal_jax.sources.datasets import open_dataset
from simreal_jax.tasks.forecast.augmentation import augment
from simreal_jax.training.origin import begin
from tests.support import assert_fields, batch_of, command, results, waves


def test_an_untrained_tuned_model_is_persistence(pair):
    config = get_config("joint", "tuned")
    config.data.store, config.data.frames, config.model.depth = str(pair), 4, 1
    spec, window = checking.check(config), waves("uv", frames=4)
    start = begin(spec, open_dataset(spec.data))
    held = {name: x[[-1] * 4] for name, x in window.items()}
    assert_fields(Predictor(start)(window), held, atol=1e-5)


def test_it_learns_waves_and_infers_their_pressure(pair, tmp_path):
    longer = (f"--config.{key}=300" for key in ("steps", "checkpoint_every", "validate_every"))
    main(command("joint:tuned", pair, run := tmp_path / "run", *longer))
    (last,), baselines = results(run)["stages"], results(run)["baselines"]
    for domain in ("sim", "exp"):
        assert last[domain]["rmse"] < 0.25 * baselines["persistence"][domain]["rmse"]
    scored = last["sim"]["inferred"]["p"]["rmse"]
    assert scored < 0.5 * baselines["mean"]["sim"]["fields"]["p"]["rmse"]

    truth, model = simreal_jax.open_store(pair).read("sim", "cfd", 48), simreal_jax.load(run)
    errors = []
    for start in range(5):  # the test windows
        past = {name: truth[name][start : start + 4] for name in "uv"}
        forecast = model(past, infer=["p"])
        errors.append(forecast["p"] - truth["p"][start + 4 : start + 8])
    assert np.sqrt(np.mean(np.square(errors))) == pytest.approx(scored, rel=1e-4)
    np.testing.assert_array_equal(forecast["u"], model(past)["u"])
    np.testing.assert_array_equal(model({**past, "p": past["u"]}, infer="p")["p"], forecast["p"])

    np.savez(tmp_path / "piv.npz", **past)
    flags = "--infer=p", "--frames=9", f"--out={tmp_path}/next.npz"
    main(["predict", str(run), str(tmp_path / "piv.npz"), *flags])
    written = np.load(tmp_path / "next.npz")["p"]
    assert len(written) == 9 and np.isfinite(written).all()
    np.testing.assert_array_equal(written[:4], forecast["p"])


def test_a_model_that_never_had_pressure_withheld_refuses_to_infer_it(trained):
    assert "inferred" not in results(trained("joint"))["stages"][0]["sim"]
    with pytest.raises(simreal_jax.UserError, match=r"augment\.withhold"):
        simreal_jax.load(trained("joint"))(waves("uv", frames=4), infer=["p"])


@pytest.mark.parametrize("architecture", ["unet", "fno", "vit", "dpot"])
def test_the_baselines_train_and_export(trained, tmp_path, refused, architecture):
    run = trained(f"exp_only:tuned,{architecture}")
    found = results(run)
    assert found["config"]["model"]["architecture"] == architecture
    held = found["baselines"]["persistence"]["exp"]["rmse"]
    assert found["stages"][0]["exp"]["rmse"] < 0.99 * held
    main(["export", str(run), f"--out={tmp_path}/model.npz"])
    window = waves("uv", frames=4, grid=(7, 10))
    assert_fields(simreal_jax.load(tmp_path / "model.npz")(window), simreal_jax.load(run)(window))
    assert ".npz instead" in refused("export", run, f"--out={tmp_path}/model.pth")


def test_losing_to_a_baseline_suggests_the_lab_recipe(pair, trained, tmp_path, capsys):
    run = shutil.copytree(trained("joint"), tmp_path / "run")
    capsys.readouterr()
    main(command("joint", pair, run))
    assert "joint:lab" in capsys.readouterr().out


def test_an_unknown_architecture_lists_the_known_ones(pair, tmp_path, refused):
    flag = "--config.model.architecture=os.path"
    assert "morph, stacked, unet, fno, vit, dpot, poseidon, walrus, recurrent, your own" in refused(
        *command("joint", pair, tmp_path, flag)
    )


def augmented(fields, **settings):
    keys = jax.random.split(jax.random.key(0), len(fields["u"]))
    change = jax.jit(lambda batch: augment(batch, keys, AugmentSpec(0.0, 0.0, **settings), ["p"]))
    batch = jax.device_get(change(batch_of(fields, fields)))
    return batch.inputs, batch.targets


def test_withholding_hides_whole_windows_of_input_and_no_target():
    ones = {name: np.ones((1000, 2, 3, 4), np.float32) for name in "up"}
    inputs, targets = augmented(ones, withhold=0.25)
    hidden = np.isnan(inputs["p"]).reshape(1000, -1)
    assert (hidden.all(1) == hidden.any(1)).all() and hidden.mean() == pytest.approx(0.25, abs=0.04)
    assert (inputs["u"] == 1).all() and (targets["p"] == 1).all()


def test_a_random_sensor_blurs_and_scales_everything_but_spoils_only_the_input():
    stripes = np.broadcast_to(np.float32([1, 3] * 8), (500, 2, 6, 16))
    inputs, targets = augmented({"u": stripes, "p": np.ones_like(stripes)}, sensor=1)
    gain = targets["u"].mean((1, 2, 3)) / 2
    np.testing.assert_allclose(targets["p"].mean((1, 2, 3)), gain**2, rtol=1e-4)
    assert np.log([gain.min(), gain.max()]) == pytest.approx([-0.2, 0.2], abs=0.01)
    contrast = (targets["u"][:, 0, 0, 5] - targets["u"][:, 0, 0, 4]) / 2 / gain
    assert (contrast.min(), contrast.max()) == pytest.approx((0, 1), abs=0.02)
    assert (np.isnan(inputs["u"]) == np.isnan(inputs["p"])).all()
    assert np.isnan(inputs["u"]).mean() == pytest.approx(0.01, abs=0.002)
    noise = np.nanstd(inputs["u"] - targets["u"], (1, 2, 3)) / targets["u"].std((1, 2, 3))
    assert noise.mean() == pytest.approx(0.05, abs=0.005)
