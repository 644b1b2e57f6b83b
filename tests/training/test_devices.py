"""The same run on other numbers of devices and processes, with dropout and augmentation on."""

import json
import os
import socket
import subprocess
import sys

import numpy as np
import pytest

import simreal_jax
from tests.support import ROOT, command, logged, results, unfinished


def resumed(launcher, run, arguments, devices, **env):
    env = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices), **env}
    done = subprocess.run(
        [*launcher, *arguments], cwd=ROOT, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Every score is in") == 1 and results(run)["resumed_at"] == [4]
    return done.stderr


def assert_same_run(run, expected):
    for key in ("loss/exp", "val/balanced/rmse"):
        np.testing.assert_allclose(logged(run, key), logged(expected, key), rtol=1e-4)
    for domain in ("sim", "exp"):
        ours, theirs = (results(r)["stages"][-1][domain] for r in (run, expected))
        for metric in ("rmse", "rel_l2", "frmse", "r2", "ke", "frmse_full", "by_lead"):
            assert ours[metric] == pytest.approx(theirs[metric], rel=1e-4)
        assert ours["interval_score"] == pytest.approx(theirs["interval_score"], rel=1e-3)
        for name, scores in results(expected)["baselines"].items():
            found = results(run)["baselines"][name][domain]["rmse"]
            assert found == pytest.approx(scores[domain]["rmse"], rel=1e-4)


def test_two_processes_of_four_devices_continue_the_run_of_one(trained, pair, tmp_path):
    run = unfinished(trained("joint"), tmp_path / "run", 4)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    launcher, arguments = [ROOT / "launch" / "local.sh", "2"], command("joint", pair, run)[1:]
    log = resumed(launcher, run, arguments, 4, PORT=port, PYTHON=sys.executable)
    assert log.count("frames split 4 ways") == 1 and results(run)["devices"] == 8
    assert_same_run(run, trained("joint"))
    assert simreal_jax.load(run).fields == ("u", "v", "p")  # on one device


def test_pmap_agrees_with_jit_from_the_main_command(trained, pair, tmp_path):
    run = unfinished(trained("joint"), tmp_path / "run", 4)
    arguments = command("", pair, run, "--config.parallelism=pmap")[2:]
    launcher = [sys.executable, "-m", "simreal_jax.main", "--config=configs/joint.py:NANO"]
    resumed(launcher, run, arguments, 4)
    assert_same_run(run, trained("joint"))


def test_eight_devices_share_the_work_of_every_network_and_of_the_fused_kernels():
    env = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "8"}
    script = [sys.executable, "-m", "tests.training.eight_devices"]
    found = json.loads(subprocess.check_output(script, cwd=ROOT, env=env))
    assert max(found["shares"].values()) <= 1.5 / 8 and max(found["errors"].values()) < 1e-5, found


@pytest.mark.parametrize(
    "flags",
    [["--processes=2"], ["--coordinator=127.0.0.1:1", "--processes=2", "--process-id=2"]],
)
def test_half_a_cluster_is_refused(refused, flags):
    assert "from 0 to N − 1" in refused("train", "joint", *flags)
