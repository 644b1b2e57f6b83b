"""Each fault is injected into a tiny run, which must say what happened and lose nothing."""

import contextlib
import errno
import json
import random
import resource
import shutil

import jax
import pytest
from etils import epath

import simreal_jax
from simreal_jax import errors
from simreal_jax.cli.app import main
from simreal_jax.training.recovery import newest_sound_checkpoint
from simreal_jax.training.workload import Workload
from tests.support import assert_same_weights, command, files, logged, results, unfinished


def flip(path, rng):
    content = bytearray(path.read_bytes())
    content[rng.randrange(len(content))] ^= 1 << rng.randrange(8)
    path.write_bytes(content)


def largest(folder):
    return max((p for p in folder.rglob("*") if p.is_file()), key=lambda p: p.stat().st_size)


def test_twenty_flipped_bits_in_checkpoints_are_caught(trained, tmp_path):
    source, rng = trained("exp_only") / "checkpoints" / "6", random.Random(0)
    for _ in range(20):
        folder = shutil.copytree(source, tmp_path / "checkpoints" / "6")
        written = sorted(p for p in folder.glob("*/**/*") if p.is_file())
        flip(*rng.choices(written, [p.stat().st_size for p in written]), rng)
        assert newest_sound_checkpoint(tmp_path) is None
    assert len(list(tmp_path.glob("damaged-6-*"))) == 20


def test_twenty_flipped_bits_in_a_store_are_caught(pair, tmp_path):
    store, rng = shutil.copytree(pair, tmp_path / "store"), random.Random(0)
    shards = sorted(p for p in store.glob("sim/cfd/*/c/**/*") if p.is_file())
    for _ in range(20):
        sound = (shard := rng.choice(shards)).read_bytes()
        flip(shard, rng)
        with pytest.raises(simreal_jax.UserError, match="damaged"):
            simreal_jax.open_store(store).read("sim", "cfd")
        shard.write_bytes(sound)


def test_a_run_falls_back_from_a_damaged_checkpoint(trained, pair, tmp_path, capsys):
    run = unfinished(trained("exp_only"), tmp_path / "run", 6)
    (shard := largest(run / "checkpoints" / "6" / "optimizer")).write_bytes(shard.read_bytes()[:99])
    main(command("exp_only", pair, run))
    assert f"{run}/checkpoints/6 is damaged" in capsys.readouterr().err
    assert results(run)["resumed_at"] == [4] and (run / "damaged-6-1" / "params").is_dir()
    assert_same_weights(simreal_jax.load(run), simreal_jax.load(trained("exp_only")))


def test_a_disk_that_does_not_answer_is_no_damage(trained, tmp_path, monkeypatch):
    def stale(*_):
        raise OSError(errno.ESTALE, "Stale file handle")

    run = unfinished(trained("exp_only"), tmp_path / "run", 6)
    monkeypatch.setattr("simreal_jax.runs.checksums.verify", stale)
    with pytest.raises(OSError, match="Stale"):
        newest_sound_checkpoint(run)
    assert not list(run.glob("damaged-*"))


def test_a_damaged_old_checkpoint_does_not_block_loading_the_newest(trained, tmp_path):
    run = shutil.copytree(trained("exp_only"), tmp_path / "run")
    (run / "checkpoints" / "4" / "about" / "metadata").write_text("{")
    assert_same_weights(simreal_jax.load(run), simreal_jax.load(trained("exp_only")))


def test_a_changed_number_in_a_checkpoints_description_is_caught(trained, tmp_path):
    folder = shutil.copytree(trained("exp_only") / "checkpoints" / "6", tmp_path / "6")
    about = folder / "about" / "metadata"
    about.write_text(about.read_text().replace('"frames": 4', '"frames": 5'))
    with pytest.raises(simreal_jax.UserError, match="about/metadata does not match"):
        simreal_jax.load(folder)


def test_a_missing_shard_stops_a_run(pair, tmp_path, refused):
    store = shutil.copytree(pair, tmp_path / "store")
    shutil.rmtree(store / "exp" / "piv" / "v" / "c")
    assert "exp/piv is damaged" in refused(*command("exp_only", store, tmp_path / "run"))


@contextlib.contextmanager
def no_room_for_files_over(size):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


def test_a_failed_write_is_reported_and_the_last_checkpoint_survives(
    trained, pair, tmp_path, refused
):
    run = unfinished(trained("exp_only"), tmp_path / "run", 4)
    before = files(run / "checkpoints" / "4")
    with no_room_for_files_over(20_000):
        message = refused(*command("exp_only", pair, run, "--config.keep_checkpoints=1"))
    assert (
        "Cannot save a checkpoint" in message and "(File too large). If the disk is full" in message
    )
    assert files(run / "checkpoints" / "4") == before and not (run / "results.json").exists()
    assert newest_sound_checkpoint(run).step == 4


def test_a_diverging_run_stops_without_saving(pair, tmp_path, refused):
    message = refused(*command("exp_only", pair, tmp_path, "--config.learning_rate=1e30"))
    assert "exp loss is inf at step 2" in message
    assert not list((tmp_path / "checkpoints").iterdir())


@pytest.mark.parametrize(("micro_batch", "advice"), [(2, "micro_batch=1"), (1, "data.frames")])
def test_running_out_of_memory_names_a_setting(
    trained, pair, tmp_path, refused, monkeypatch, micro_batch, advice
):
    def too_much(*_):
        return jax.numpy.ones(2**50).block_until_ready()

    run = unfinished(trained("exp_only"), tmp_path / "run", 4)
    monkeypatch.setattr(Workload, "compiled", lambda *_: too_much)
    assert advice in refused(*command("exp_only", pair, run, f"--config.micro_batch={micro_batch}"))


@pytest.mark.parametrize("file", ["run.json", "checkpoints/4/about/metadata"])
def test_a_newer_format_is_refused_and_left_alone(trained, pair, tmp_path, refused, file):
    run = unfinished(trained("exp_only"), tmp_path / "run", 4)
    (run / file).write_text(json.dumps({**json.loads((run / file).read_text()), "format": 99}))
    before = files(run)
    assert "Upgrade simreal_jax" in refused(*command("exp_only", pair, run))
    assert files(run) == before


def test_a_run_and_a_store_in_a_bucket(trained, pair, tmp_path, monkeypatch):
    """A local folder stands in for the bucket: it is reached as one is, through epath alone."""
    whole = trained("exp_only")
    run, store = unfinished(whole, tmp_path / "run", 4), shutil.copytree(pair, tmp_path / "store")
    (run / ".lock").unlink()
    monkeypatch.setattr(errors, "_BUCKETS", (str(tmp_path),))
    monkeypatch.setattr("simreal_jax.data.zarr.is_remote", lambda _: False)
    assert isinstance(simreal_jax.open_store(store).path, epath.Path)
    main(command("exp_only", store, run))
    assert_same_weights(simreal_jax.load(run), simreal_jax.load(whole))
    assert logged(run, "loss/exp") == logged(whole, "loss/exp")
    assert not (run / ".lock").exists() and len(list((run / "tensorboard").iterdir())) == 2
