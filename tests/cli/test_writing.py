"""The rule for writing, tried on every command that writes."""

import errno
import itertools
import json
import random
import shutil
import subprocess
import sys

import numpy as np
import pytest
from matplotlib.figure import Figure

import simreal_jax
from simreal_jax.cli.app import main
from simreal_jax.data.output import replacing
from simreal_jax.report.files import replace_files
from tests.support import SMALL, command, files, unfinished, waves

RUN_FILES = "run.json parameters.txt metrics.jsonl results.json checkpoints/6/a tensorboard/a"
STORE_FILES = "zarr.json .zarr.json exp/zarr.json exp/flow/zarr.json exp/flow/u/c/0/0/0"


@pytest.fixture
def commands(trained, pair, tmp_path):
    """For each command, its arguments up to the output's path, and what it writes at that path."""
    np.savez(flow := tmp_path / "flow.npz", **waves("uv", 6))
    run, study = trained("joint"), [f"runs/nano-joint-seed0/{n}" for n in RUN_FILES.split()]
    single = {
        ".npz .nc .h5": ["predict", run, flow, "--out"],
        ".npz .pth": ["export", trained("joint:morph"), "--out"],
        ".csv .json": ["evaluate", run, "--out"],
        ".png .pdf .svg": ["inspect", pair, "--out"],
        ".txt": ["fit", "joint", "--device=h100", "--hlo"],
    }
    return [
        *((["reconstruct", flow, "--out"], f"out{s}", [""]) for s in (".npz", ".nc", ".h5")),
        *((line, f"out{s}", [""]) for suffixes, line in single.items() for s in suffixes.split()),
        (["import", "--domain=exp", flow, "--replace", "--store"], "out", STORE_FILES.split()),
        (["calibrate", pair, "--scale=1", "--clock=1", "--out"], "out", STORE_FILES.split()),
        (["prepare", "fsi", f"--source={tmp_path}", "--store"], "out", STORE_FILES.split()),
        ([*command("joint", pair, "")[:-1], "--workdir"], "out", RUN_FILES.split()),
        (["blend", trained("sim_to_exp"), "--out"], "out", RUN_FILES.split()),
        (["report", run, "--out"], "out", ["index.html", "report.json", "figures", "tables"]),
        (
            ["study", "--protocols=joint", *SMALL, f"--config.data.store={pair}", "--out"],
            "out",
            [*study, "runs/nano-joint-seed0/failure.json", "index.html"],
        ),
    ]


def write_own(path, rng):
    """A file of the user's, which may well be valid in the format of its name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npz" and rng.random() < 0.7:
        np.savez(path, u=np.ones(3), about="mine", format="mine")
    elif path.suffix in (".png", ".pdf", ".svg") and rng.random() < 0.7:
        Figure((1, 1)).savefig(path)
    else:
        texts = [
            "{}",
            "[1]",
            '{"format": 1}',
            '{"step": 9}\n',
            "run,x\n",
            "HloModule mine",
            "notes",
        ]
        path.write_text(rng.choice(texts))


@pytest.mark.parametrize("seed", range(3))
def test_no_command_changes_a_file_of_the_users(commands, tmp_path, refused, seed):
    rng = random.Random(seed)
    for number, (line, name, inside) in enumerate(commands):
        out = tmp_path / str(number) / name
        visible = [each for each in inside if not each.startswith(".")]
        chosen = {rng.choice(visible), *(each for each in inside if rng.random() < 0.2)}
        for each in chosen:
            write_own(out / each, rng)
        before = files(out.parent)
        refused(*line, out)
        assert before.items() <= files(out.parent).items(), (line, chosen)


def test_no_command_writes_into_a_store_or_a_run(commands, trained, pair, tmp_path, refused):
    store, run = shutil.copytree(pair, tmp_path / "s"), tmp_path / "r"
    shutil.copytree(trained("joint"), run)
    before = files(tmp_path)
    for line, name, _ in commands:
        for folder in (store / "exp", run):
            assert "is inside the" in refused(*line, folder / name), line
    assert "is inside the" in refused("evaluate", run, "--out", store / "zarr.json")
    assert "holds a store" in refused(*command("joint", pair, store))
    assert files(tmp_path) == before


def test_a_command_replaces_its_own_earlier_file(commands, tmp_path):
    for line, name, inside in commands:
        for _ in range(2 if inside == [""] and line[0] != "fit" else 0):
            main([*map(str, line), f"{tmp_path}/{line[0]}-{name}"])
    assert len(list(tmp_path.glob("*-out*"))) == 15 and not list(tmp_path.glob(".*"))


def test_a_forecast_and_a_reconstruction_do_not_replace_each_other(commands, tmp_path, refused):
    lines = {line[0]: [*map(str, line)] for line, _, _ in commands}
    for first, second in itertools.permutations(["predict", "reconstruct"]):
        main([*lines[first], out := f"{tmp_path}/{first}.h5"])
        assert "not an earlier result" in refused(*lines[second], out)


def test_a_report_and_a_picture_spare_the_users_figures(pair, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("figures/training.pdf", "store-inspect.png"):
        write_own(tmp_path / name, random.Random(1))
    before = files(tmp_path)
    replace_files(tmp_path, {"index.html": b"1", "figures/old.pdf": b"1"})
    with pytest.raises(simreal_jax.UserError, match=r"training\.pdf exists"):
        replace_files(tmp_path, {"index.html": b"2", "figures/training.pdf": b"2"})
    assert (tmp_path / "index.html").read_bytes() == b"1"
    main(["inspect", str(pair)])
    assert before.items() <= files(tmp_path).items() and (tmp_path / "store-inspect-2.png").exists()


def test_the_next_writer_removes_what_a_killed_one_left_and_spares_a_live_one(tmp_path):
    program = f"""
import os, pathlib
from simreal_jax.data.output import replacing
with replacing(pathlib.Path({str(tmp_path)!r}, "a")) as partial:
    partial.write_text("half")
    os.kill(os.getpid(), 9)"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == -9
    assert [path.name[0] for path in tmp_path.iterdir()] == ["."]
    with replacing(tmp_path / "b") as slow:
        slow.write_text("slow")
        with replacing(tmp_path / "c") as quick:
            quick.write_text("quick")
    assert files(tmp_path) == {tmp_path / "b": b"slow", tmp_path / "c": b"quick"}


@pytest.mark.parametrize("code", [errno.ENOSYS, 524])
def test_training_goes_on_without_locks(trained, pair, tmp_path, monkeypatch, capsys, code):
    def no_locks(*_):
        raise OSError(code, "not supported")

    run = unfinished(trained("exp_only"), tmp_path / "run", 4)
    monkeypatch.setattr("fcntl.flock", no_locks)
    main(command("exp_only", pair, run))
    assert "cannot be locked" in capsys.readouterr().err and (run / "results.json").exists()


def spoiled(content, rng):
    """The content with one value, at any depth, replaced by one of another type or removed."""
    if not isinstance(content, dict | list) or not content or rng.random() < 0.1:
        others = ["0.1", 7.5, [], {}, [[]], None]
        return rng.choice([other for other in others if type(other) is not type(content)])
    key = rng.choice(list(content) if isinstance(content, dict) else range(len(content)))
    if isinstance(content, dict) and rng.random() < 0.15:
        return {k: v for k, v in content.items() if k != key}
    copy = content.copy()
    copy[key] = spoiled(content[key], rng)
    return copy


@pytest.mark.parametrize(
    "name",
    ["s/zarr.json", "s/exp/zarr.json", "s/exp/piv/zarr.json", "r/run.json", "r/results.json"],
)
def test_json_with_wrong_content_is_named_or_harmless(trained, pair, tmp_path, capsys, name):
    store = shutil.copytree(pair, tmp_path / "s")
    run = shutil.copytree(trained("joint"), tmp_path / "r")
    sound, rng, named = json.loads((tmp_path / name).read_text()), random.Random(0), 0
    for content in ({}, *(spoiled(sound, rng) for _ in range(40))):
        (tmp_path / name).write_text(json.dumps(content))
        try:
            main(["inspect", str(run)] if name[0] == "r" else command("joint", store, run))
        except SystemExit as stopped:
            message = capsys.readouterr().err.splitlines()[-1]
            assert stopped.code == 2 and str(tmp_path) in message, (content, message)
            named += 1
    assert named > 5


def test_sizes_that_cannot_fit_are_refused_before_compiling(pair, tmp_path, refused, monkeypatch):
    monkeypatch.setattr("simreal_jax.training.admission.begin", None)
    monkeypatch.setattr("simreal_jax.training.fit.absent_devices", None)
    batch = "--config.batch_size=1000000000"
    assert "GB of memory" in refused(*command("joint", pair, tmp_path, batch))
    assert "GB of memory" in refused("fit", "joint:cylinder", "--device=h100", batch)
    assert "weights needs" in refused(
        *command("joint:morph", pair, tmp_path, "--config.model.dim=1000000")
    )
    assert "at most 256" in refused(*command("joint", pair, tmp_path, "--config.model.depth=99999"))
