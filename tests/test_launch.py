"""The launch scripts, dry and against stand-ins for the schedulers' commands."""

import os
import shlex
import subprocess
import types

import pytest

from simreal_jax.parallel import compilation, hosts
from tests.support import ROOT, stand_ins

ODD = "--workdir=runs/it's $(odd) & more"


def launch(script, *arguments, **env):
    command = ["bash", ROOT / "launch" / script, *arguments]
    environment = {**os.environ, **env}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=90)


def test_a_dry_run_prints_each_local_process():
    lines = launch("local.sh", "2", "joint", ODD, DRY_RUN="1").stdout.splitlines()
    commands = [shlex.split(line) for line in lines]
    assert [c[-1] for c in commands] == ["--process-id=0", "--process-id=1"]
    assert all(ODD in command for command in commands)


def test_one_failed_local_process_ends_the_others(tmp_path):
    path = stand_ins(tmp_path, python="[[ $* == *--process-id=1 ]] && exit 2; exec sleep 600")
    assert launch("local.sh", "2", "joint", PATH=path).returncode == 2


@pytest.mark.parametrize(("status", "requeued"), [(0, False), (2, False), (130, True), (143, True)])
def test_slurm_requeues_only_a_run_that_a_signal_stopped(tmp_path, status, requeued):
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
    assert shlex.split(remote)[-4:] == ["train", "joint", ODD, "--distributed"]


# Each worker is a folder. As gcloud does, it waits for all workers, and repeats a dropped command.
GCLOUD = """
for worker in 0 1; do (
  mkdir -p "$WORKERS/$worker" && cd "$WORKERS/$worker"
  if [[ $4 == scp ]]; then tar -cf simreal.tar -C "$SOURCE" launch; exit; fi
  [[ $6 == *--distributed ]] && timeout 0.3 bash -c "${6#--command=}"
  bash -c "${6#--command=}"
) & done
wait -n && wait -n; status=$?; wait; exit $status
"""
# A system Python under PEP 668. The uv that it installs makes a simreal that runs $TRAINING.
PYTHON = """
[[ $* == *"--target simreal-uv"* ]] || exit 1
mkdir -p simreal-uv/bin simreal-env/bin && ln -s /bin/true simreal-uv/bin/uv
printf '#!/bin/bash\\necho "$3" >> started; %s' "$TRAINING" > simreal-env/bin/simreal
chmod +x simreal-env/bin/simreal
"""


@pytest.mark.parametrize(
    ("training", "fails"),
    [("sleep 0.6", False), ("sleep 0.6; [[ $PWD == */1 ]] && exit 2; exec sleep 600", True)],
)
def test_each_tpu_worker_starts_once_and_a_failure_ends_the_others(tmp_path, training, fails):
    path = stand_ins(tmp_path, gcloud=GCLOUD, python3=PYTHON, git="")
    settings = {"WORKERS": str(tmp_path), "SOURCE": str(ROOT), "TRAINING": training}
    done = launch("tpu.sh", "mine", "us-west4-a", "joint", ODD, PATH=path, **settings)
    assert bool(done.returncode) == fails == ("failed with status 2" in done.stdout)
    assert [(tmp_path / worker / "started").read_text() for worker in "01"] == [f"{ODD}\n"] * 2


@pytest.mark.parametrize(("tasks", "expected"), [("2", [0, 1, 2, 3]), ("8", None)])
def test_one_slurm_task_on_each_node_takes_all_its_gpus(monkeypatch, tasks, expected):
    for name, value in {"NTASKS": tasks, "STEP_NUM_NODES": "2", "GPUS_ON_NODE": "4"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert hosts._slurm_gpus() == expected


def test_several_hosts_share_no_default_cache_of_compiled_programs(monkeypatch):
    updates = {}
    config = types.SimpleNamespace(
        values={"jax_compilation_cache_dir": None}, update=updates.setdefault
    )
    for joined in (True, False):
        hosts_of = types.SimpleNamespace(is_initialized=lambda joined=joined: joined)
        monkeypatch.setattr(
            compilation, "jax", types.SimpleNamespace(config=config, distributed=hosts_of)
        )
        compilation.cache_compilations()
        assert bool(updates) != joined
