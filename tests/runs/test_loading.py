import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from simreal_jax import UserError, load
from simreal_jax.tasks import task_of
from tests.support import waves

WINDOW = waves("uvp", frames=4)


def test_a_checkpoint_works_alone_under_any_name(trained, tmp_path):
    run = trained("sim_to_exp")
    alone = shutil.copytree(run / "checkpoints" / "10", tmp_path / "best")
    np.testing.assert_array_equal(load(alone)(WINDOW)["p"], load(run, step=10)(WINDOW)["p"])
    assert not np.array_equal(load(alone)(WINDOW)["p"], load(run)(WINDOW)["p"])


def test_a_float32_run_stays_in_float32_on_a_gpu(trained, as_on_a_gpu):
    expected = load(run := trained("joint:morph"))(WINDOW)["u"]
    as_on_a_gpu()
    np.testing.assert_array_equal(load(run)(WINDOW)["u"], expected)
    weights = load(run).weights
    rounded = replace(weights, manifest=replace(weights.manifest, precision="bfloat16"))
    assert task_of(weights.manifest.config).trained_network(rounded).precision == "bfloat16"


def test_experiment_only_gives_no_pressure(trained):
    assert list(load(trained("exp_only"))(WINDOW)) == ["u", "v"]


def test_what_is_missing_is_named(trained, tmp_path):
    for run, choice, message in [
        (tmp_path, {}, "no checkpoint in"),
        (trained("sim_to_exp"), {"stage": "joint"}, "Choose from: sim, exp"),
        (trained("sim_to_exp"), {"step": 7}, "Choose from: 6, 10, 12"),
    ]:
        with pytest.raises(UserError, match=message):
            load(run, **choice)


def test_a_flipped_bit_in_the_weights_is_caught(trained, tmp_path):
    alone = shutil.copytree(trained("joint") / "checkpoints" / "6", tmp_path / "copy")
    data = max(
        (p for p in (alone / "params").rglob("*") if p.is_file()), key=lambda p: p.stat().st_size
    )
    content = bytearray(data.read_bytes())
    content[len(content) // 2] ^= 1
    data.write_bytes(content)
    with pytest.raises(UserError, match="Cannot read the checkpoint"):
        load(alone)


def test_a_newer_format_and_missing_weights_are_refused(trained, tmp_path):
    alone = shutil.copytree(trained("joint") / "checkpoints" / "6", tmp_path / "copy")
    shutil.rmtree(alone / "params")
    with pytest.raises(UserError, match="Cannot read the checkpoint"):
        load(alone)
    about = alone / "about" / "metadata"
    about.write_text(json.dumps({**json.loads(about.read_text()), "format": 99}))
    with pytest.raises(UserError, match="Upgrade"):
        load(alone)


def test_a_flipped_bit_in_what_was_fitted_is_caught(trained, tmp_path):
    alone = shutil.copytree(trained("joint") / "checkpoints" / "6", tmp_path / "copy")
    content = bytearray((alone / "fitted.npz").read_bytes())
    content[500] ^= 1
    (alone / "fitted.npz").write_bytes(content)
    with pytest.raises(UserError, match="Cannot read the checkpoint"):
        load(alone)
