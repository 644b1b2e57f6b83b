"""The launch scripts, dry and against stand-ins for the schedulers' commands."""

import os
import shlex
import subprocess

import pytest

from tests.support import ROOT

ODD = "--workdir=runs/it's $(odd) & more"


def launch(script, *arguments, **env):
    command = ["bash", ROOT / "launch" / script, *arguments]
    return subprocess.run(command, env={**os.environ, **env}, capture_output=True, text=True)


def stand_ins(folder, **scripts):
    for name, body in scripts.items():
        (folder / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
        (folder / name).chmod(0o755)
    return f"{folder}:{os.environ['PATH']}"


def test_a_dry_run_prints_each_local_process():
    lines = launch("local.sh", "2", "joint", ODD, DRY_RUN="1").stdout.splitlines()
    commands = [shlex.split(line) for line in lines]
    assert [c[-1] for c in commands] == ["--process-id=0", "--process-id=1"]
    assert all(ODD in command for command in commands)


def test_one_failed_local_process_ends_the_others(tmp_path):
    path = stand_ins(tmp_path, python="[[ $* == *--process-id=1 ]] && exit 2; exec sleep 600")
    assert launch("local.sh", "2", "joint", PATH=path).returncode == 2


@pytest.mark.parametrize(("status", "requeued"), [(0, False), (2, False), (130, True)])
def test_slurm_requeues_only_a_run_that_saved_on_a_signal(tmp_path, status, requeued):
    path = stand_ins(
        tmp_path,
        srun='while [[ $1 == --* ]]; do shift; done; SLURM_NTASKS=2 SLURM_PROCID=1 "$@"',
        python=f'printf "%s\\n" "$@"; exit {status}',
        scontrol='echo "$*"',
    )
    done = launch("slurm.sbatch", "joint", ODD, PATH=path, SLURM_JOB_ID="7", SLURMD_NODENAME="n1")
    cluster = ["--coordinator=n1:20007", "--processes=2", "--process-id=1"]
    assert done.stdout.splitlines()[3:8] == ["joint", ODD, *cluster]
    assert (done.returncode, "requeue 7" in done.stdout) == (status, requeued)


def test_the_tpu_script_quotes_arguments_for_the_workers_shell():
    printed = launch("tpu.sh", "mine", "us-west4-a", "joint", ODD, DRY_RUN="1").stdout
    *_, remote, zone, workers = shlex.split(printed.splitlines()[-1])
    assert (zone, workers) == ("--zone=us-west4-a", "--worker=all")
    assert shlex.split(remote)[1:] == ["train", "joint", ODD, "--distributed"]
