import json

import jax
import numpy as np
import pytest

from simreal_jax import UserError, from_torch, load
from simreal_jax.cli.app import main
from simreal_jax.data.torch_file import read_torch_file
from simreal_jax.runs.torch_export import state_dict
from tests.support import REFERENCE, assert_fields, waves


def export(run, out, *flags):
    main(["export", str(run), f"--out={out}", *flags])
    return out


def test_the_file_alone_forecasts_as_the_run_does(trained, pair, tmp_path):
    run, window = trained("sim_to_exp"), waves("uvp", frames=4)
    file = export(run, tmp_path / "model.npz", "--stage=sim")
    assert_fields(load(file)(window), load(run, stage="sim")(window))
    assert str(pair) not in str(np.load(file)["about"])
    with pytest.raises(UserError, match="only step 6, of stage sim"):
        load(file, stage="exp")
    assert load(export(trained("exp_only"), file)).fields == ("u", "v")


def test_other_damaged_and_newer_files_are_refused(trained, tmp_path, refused):
    file = export(trained("joint:morph"), tmp_path / "model.npz")
    assert "would change the input" in refused("export", file, "--out", file)
    saved, content = dict(np.load(file)), bytearray(file.read_bytes())
    content[content.index(saved["position"].tobytes()) + 9] ^= 1
    (tmp_path / "flipped.npz").write_bytes(content)
    np.savez(tmp_path / "data.npz", **waves("u"))
    np.savez(tmp_path / "misshapen.npz", **saved | {"position": np.zeros(3)})
    for name in ("flipped", "data", "misshapen"):
        with pytest.raises(UserError, match="as a model"):
            load(tmp_path / f"{name}.npz")
    np.savez(file, **saved | {"about": json.dumps({"format": 99})})
    with pytest.raises(UserError, match="Upgrade"):
        load(file)


def test_weights_survive_pytorchs_format_exactly(trained, tmp_path):
    model, file = (
        load(trained("joint:morph")),
        export(trained("joint:morph"), tmp_path / "model.pth"),
    )
    saved = read_torch_file(file)
    _, params = from_torch(file, saved["arguments"]["heads"], saved["arguments"]["heads_xa"])
    jax.tree.map(np.testing.assert_array_equal, params, model.params)
    u = model.weights.fitted.statistics.fields[0]
    assert saved["statistics"]["fields"][0] == {"name": "u", "mean": u.mean, "std": u.std}


@pytest.mark.parametrize("name", ["sequence", "foundation"])
def test_the_state_dict_is_the_one_that_the_original_saved(name):
    original = read_torch_file(REFERENCE / f"{name}.pth")["model_state_dict"]
    ours = state_dict(from_torch(REFERENCE / f"{name}.pth", heads=2, field_heads=4)[1])
    assert {f"module.{key}" for key in ours} == original.keys()
    for key, values in ours.items():
        np.testing.assert_array_equal(values, original[f"module.{key}"], strict=True)
