"""With a stand-in for training; the walk-throughs train for real."""

import os
import subprocess

import pytest

from simreal_jax import UserError
from simreal_jax.cli.app import main
from simreal_jax.config import get_config
from simreal_jax.config.checking import check
from simreal_jax.models.networks.morph import Morph
from simreal_jax.runs.workdir import locked
from simreal_jax.study import sweep
from tests.study.stand_ins import page_text, read_table, scores, write_run
from tests.support import ROOT


@pytest.fixture
def study(pair, tmp_path, tables_only):
    return ["study", f"--out={tmp_path}", f"--config.data.store={pair}"]


@pytest.fixture
def errors(monkeypatch):
    """What the training of a protocol raises."""
    raised = {}

    def train(spec, workdir, first_stage, force):
        with locked(workdir):
            if spec.protocol in raised:
                raise raised[spec.protocol]
            write_run(workdir, spec, scores(0.1, 0.2))

    monkeypatch.setattr(sweep, "complete", train)
    return raised


def listed(capsys, *arguments):
    main([*arguments, "--list"])
    return [line.split() for line in capsys.readouterr().out.split("\n\n")[0].splitlines()[1:]]


def test_the_list_multiplies_words_and_seeds_and_counts_a_shared_stage_once(
    study, capsys, tmp_path
):
    flags = "--words=nano,TI", "--words=nano", "--seeds=3,4", "--protocols=sim_to_exp,sim_only"
    *rows, total = listed(capsys, *study, *flags)
    assert [row[1] for row in rows] == [
        f"{size}-{protocol}-seed{seed}"
        for protocol in ("sim_only", "sim_to_exp")
        for size in ("nano", "Ti")
        for seed in (3, 4)
    ]
    assert rows[4][2:5] == ["1,000", "0", "1,000"] and total[2] == "44,000"
    (alone, _) = listed(capsys, *study, "--protocols=sim_to_exp")
    model = check(get_config("joint")).model
    both = 6 * Morph(model).multiplications(10, (8, 12), 3) + 6 * Morph(model).multiplications(
        10, (7, 10), 2
    )
    assert alone[2:6] == ["2,000", "1,000", "1,000", f"{1000 * 2 * both / 1e12:.3g}"]
    assert not list(tmp_path.iterdir())


def test_a_failed_run_is_reported_and_tried_again(study, errors, refused, tmp_path):
    errors |= {"sim_only": UserError("Lower config.steps."), "joint": MemoryError("No room.")}
    assert "nano-sim_only-seed0, nano-joint-seed0 failed" in refused(*study)
    counted = [row["Counted"] for row in read_table(tmp_path, "runs").values()]
    assert counted[2:] == ["no: failed: Lower --config.steps.", "no: failed: MemoryError: No room."]
    errors.clear()
    main(study)
    assert "left out" not in page_text(tmp_path) and not list(tmp_path.rglob("failure.json"))


def test_the_last_task_of_an_array_reports(study, errors, refused, tmp_path):
    errors["exp_only"] = UserError("The loss is nan.")
    main([*study, "--index=3"])
    main([*study, "--index=0"])
    refused(*study, "--index=1")
    with locked(tmp_path / "runs/nano-joint-seed0"):
        assert "Another process" in refused(*study, "--index=2")
    assert not (tmp_path / "index.html").exists()  # a run that is busy has not failed
    main([*study, "--index=2"])
    assert "One run is left out. nano-exp_only-seed0 (failed)" in page_text(tmp_path)


def test_a_study_is_not_completed_with_other_settings(study, errors, refused, tmp_path):
    main([*study, "--index=2"])
    assert "steps was 1000, now 5" in refused(*study, "--config.steps=5")
    assert "steps was 1000, now 5" in refused(*study, "--config.steps=5", "--index=0")
    assert [run.name for run in (tmp_path / "runs").iterdir()] == ["nano-joint-seed0"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--words=cylindr", "Did you mean 'cylinder'"),
        ("--protocols=jiont", "Did you mean 'joint'"),
        ("--config.protocol=joint", "--protocols"),
        ("--seeds=one", "whole number"),
        ("--seeds=1 --config.seed=2", "Keep one"),
        ("--index=4", "from 0 to 3"),
        ("--words=fsi", "simreal prepare fsi"),
        ("--config.data.store=typo", "There is no store"),
        ("--paper --config.data.store=a", "--stores DIR"),
    ],
)
def test_a_mistake_gets_advice_and_writes_nothing(
    refused, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    assert message in refused("study", "--out=out", *arguments.split())
    assert not list(tmp_path.iterdir())


def test_the_slurm_script_runs_or_prints_its_task(tmp_path):
    (tmp_path / "simreal").write_text('#!/bin/sh\nprintf "%s|" "$@"\n')
    (tmp_path / "simreal").chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_ARRAY_TASK_ID": "7"}
    script = ["bash", ROOT / "launch/study_array.sbatch", "--out", "a $b"]
    printed = subprocess.check_output(script, env={**env, "DRY_RUN": "1"}, text=True)
    for command in (script, ["bash", "-c", printed]):
        assert subprocess.check_output(command, env=env, text=True) == "study|--out|a $b|--index|7|"
