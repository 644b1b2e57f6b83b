import argparse
import pickle
import zipfile

import pytest

import simreal_jax
from simreal_jax.config.specs import ModelSpec
from simreal_jax.data.torch_file import read_torch_file
from tests.support import REFERENCE


def save(path, content):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps(content, protocol=2))
    return path


def test_the_architecture_comes_from_the_shapes():
    module, _ = simreal_jax.from_torch(str(REFERENCE / "foundation.pth"), heads=2, field_heads=4)
    assert module.spec == ModelSpec(16, 1, 2, 4, 32, 8, 8, 3, 3, 1, 24, "linear")


def test_other_objects_in_a_checkpoint_are_skipped_and_never_run(tmp_path):
    class MakesAFile:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    content = {"epoch": 3, "args": argparse.Namespace(lr=0.1), "hook": MakesAFile()}
    assert read_torch_file(save(tmp_path / "x.pth", content))["epoch"] == 3
    assert not (tmp_path / "made").exists()


def test_bad_files_and_head_counts_are_explained(tmp_path):
    (tmp_path / "cut.pth").write_bytes((REFERENCE / "sequence.pth").read_bytes()[:5000])
    for path, heads, message in [
        (tmp_path / "absent.pth", 2, "Cannot read"),
        (tmp_path / "cut.pth", 2, "Cannot read"),
        (save(tmp_path / "other.pth", {"epoch": 3}), 2, "not a MORPH checkpoint"),
        (REFERENCE / "sequence.pth", 5, "divisor"),
    ]:
        with pytest.raises(simreal_jax.UserError, match=message):
            simreal_jax.from_torch(path, heads=heads, field_heads=4)
