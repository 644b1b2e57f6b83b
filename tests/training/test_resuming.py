"""Stopping and resuming a tiny run with dropout and augmentation on."""

import os
import shutil
import signal
import subprocess
import sys
from subprocess import PIPE

import pytest

import simreal_jax
from benchmarks.survival import killed_and_resumed
from simreal_jax.cli.app import main
from simreal_jax.runs.workdir import locked
from simreal_jax.training.progress import Progress
from tests.support import (
    ROOT,
    assert_same_weights,
    command,
    logged,
    results,
    stand_ins,
    unfinished,
    waves,
    write_store,
)


@pytest.mark.parametrize(
    ("protocol", "step"), [("joint", 4), ("sim_to_exp", 6), ("sim_to_exp", 10)]
)
def test_a_resumed_run_is_the_same_run(trained, pair, tmp_path, protocol, step):
    run = unfinished(trained(protocol), tmp_path / "run", step)
    (run / "checkpoints" / "99").mkdir()  # as a failed copy might leave it
    main(command(protocol, pair, run))
    assert_same_weights(simreal_jax.load(run), simreal_jax.load(trained(protocol)))
    assert results(run) == {**results(trained(protocol)), "resumed_at": [step]}
    assert logged(run, "loss/exp") == logged(trained(protocol), "loss/exp")


def test_a_run_killed_twice_ends_as_an_unbroken_one(trained, pair, tmp_path):
    arguments = command("sim_to_exp", pair, tmp_path)[1:-1]
    expected = simreal_jax.load(trained("sim_to_exp"))
    killed_and_resumed(arguments, tmp_path, kills=2, most_saves=1)
    assert_same_weights(simreal_jax.load(tmp_path), expected)
    assert logged(tmp_path, "loss/sim") == logged(trained("sim_to_exp"), "loss/sim")


def test_a_finished_run_is_left_alone_and_another_is_refused(trained, pair, tmp_path, refused):
    run = shutil.copytree(trained("joint"), tmp_path / "run")
    before = {p: p.stat().st_mtime_ns for p in run.rglob("*")}
    moved = shutil.copytree(pair, tmp_path / "moved")
    main(command("joint", moved, run, "--config.checkpoint_every=5"))
    assert "seed was 0, now 1" in refused(*command("joint", pair, run, "--config.seed=1"))
    write_store(moved, sim={"more": waves("uvp")})
    assert "sim/more is new" in refused(*command("joint", moved, run))
    assert {p: p.stat().st_mtime_ns for p in run.rglob("*")} == before


def test_a_finished_run_without_its_checkpoints_is_still_kept(trained, pair, tmp_path, refused):
    run = shutil.copytree(trained("joint"), tmp_path / "run", ignore=lambda *_: ["checkpoints"])
    assert "steps was 6" in refused(*command("joint", pair, run, "--config.steps=2"))
    assert results(run) == results(trained("joint"))


def test_a_second_process_is_refused(pair, tmp_path, refused):
    with locked(tmp_path):
        assert "Another process" in refused(*command("joint", pair, tmp_path))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_exits(trained, pair, tmp_path, monkeypatch, number):
    expected = simreal_jax.load(trained("exp_only"))
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="130"):
        patch.setattr(Progress, "queued", lambda *_: signal.raise_signal(number))
        main(command("exp_only", pair, tmp_path))
    main(command("exp_only", pair, tmp_path))
    assert results(tmp_path)["resumed_at"] == [2]  # where the first group of updates ends
    assert_same_weights(simreal_jax.load(tmp_path), expected)


def test_slurm_requeues_after_a_sigterm_at_any_moment_and_the_run_is_the_same(
    trained, pair, tmp_path
):
    """The real script and the real command, joined on loopback as a job on one node is."""
    srun = 'while [[ $1 == --* ]]; do shift; done; "$@" & echo $! > "$PID"; wait $!'
    path = stand_ins(
        tmp_path, srun=srun, scontrol='echo "$*"', python=f'exec "{sys.executable}" "$@"'
    )
    run, expected = tmp_path / "run", simreal_jax.load(trained("sim_to_exp"))
    environment = os.environ | {
        "PATH": path,
        "PID": f"{tmp_path}/pid",
        "SLURMD_NODENAME": "127.0.0.1",
    }
    environment |= {"SLURM_NTASKS": "1", "SLURM_PROCID": "0", "SLURM_JOB_ID": str(os.getpid())}
    script = ["bash", ROOT / "launch/slurm.sbatch", *command("sim_to_exp", pair, run)[1:]]
    for moment in ("Data:", "sim: ", "Compiling stage exp"):
        with subprocess.Popen(script, env=environment, stdout=PIPE, stderr=PIPE, text=True) as job:
            assert any(line.startswith(moment) for line in job.stderr)
            os.kill(int((tmp_path / "pid").read_text()), signal.SIGTERM)
            assert job.communicate()[0].startswith("requeue") and job.returncode in (130, 143)
    main(command("sim_to_exp", pair, run))
    assert_same_weights(simreal_jax.load(run), expected)
