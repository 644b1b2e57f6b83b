"""The further ways to combine the domains, and sweeps over them."""

import dataclasses

import jax
import numpy as np
import pytest

import simreal_jax
from simreal_jax.cli.app import main
from simreal_jax.config.specs import DataSpec
from simreal_jax.study.plan import plan
from tests.study.stand_ins import page_text, read_table, scores, spec_of, write_run
from tests.support import assert_same_weights, command, files, logged, results, unfinished


def test_a_blend_lies_between_the_stages_and_needs_no_training(pair, trained, tmp_path, refused):
    run, out = trained("sim_to_exp"), tmp_path / "blend"
    before = files(run)
    main(["blend", str(run), "--share=0.25", f"--out={out}"])
    first, second = (simreal_jax.load(run, stage=stage).params for stage in ("sim", "exp"))
    expected = jax.tree.map(lambda a, b: 0.25 * np.float64(a) + 0.75 * np.float64(b), first, second)
    blend = simreal_jax.load(out)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), blend.params, expected)
    assert [(s["name"], s["step"]) for s in results(out)["stages"]][1:] == [
        ("exp", 12),
        ("blend", 13),
    ]
    assert logged(out, "loss/exp") == logged(run, "loss/exp") and files(run) == before

    main(command("blend", pair, tmp_path / "whole", "--config.blend=0.25"))
    assert_same_weights(simreal_jax.load(tmp_path / "whole"), blend)
    assert "another --out" in refused("blend", run, "--share=0.5", "--out", out)
    assert "such as sim_to_exp" in refused("blend", trained("joint"), "--out", tmp_path / "no")


def test_stages_of_their_own_lengths_log_the_cosine_and_resume(pair, tmp_path):
    run = tmp_path / "run"
    flags = "--config.stages=sim,joint:4:0.5,sim", "--config.log_cosine"
    main(command("staged", pair, run, *flags))
    ends = [(stage["name"], stage["step"]) for stage in results(run)["stages"]]
    assert ends == [("sim", 6), ("joint", 10), ("sim2", 16)]
    assert [step for step, c in logged(run, "gradient_cosine") if 0 < abs(c) < 1] == [8, 10]
    main(command("staged", pair, unfinished(run, tmp_path / "copy", 6), *flags))
    assert_same_weights(simreal_jax.load(tmp_path / "copy"), simreal_jax.load(run))


def test_a_sweep_multiplies_only_the_runs_that_use_its_key(tmp_path, refused):
    sweeps = [("sim_weight", ["0.5", "2"]), ("blend", [".2"])]
    jobs = plan(
        ["tuned,fno"], ["blend", "joint", "sim_to_exp", "sim_only"], [], {}, tmp_path, sweeps
    )
    short = [(j.name[15:-6], j.first_stage and j.first_stage[15:-6], j.shared) for j in jobs]
    assert jobs[0].name == "nano-tuned-fno-joint-sim_weight=0.5-seed0"
    assert sorted(short) == [
        ("blend-blend=0.2", "sim_to_exp", 2),
        ("joint-sim_weight=0.5", None, 0),
        ("joint-sim_weight=2.0", None, 0),
        ("sim_only", None, 0),
        ("sim_to_exp", "sim_only", 1),
    ]
    assert "Did you mean" in refused("study", "--out", tmp_path, "--sweep=sim_wieght=1,2")
    assert "Cannot sweep seed" in refused("study", "--out", tmp_path, "--sweep=seed=1,2")


def test_the_report_draws_the_front_the_worth_of_measurements_and_inferred_pressure(
    tmp_path, unrendered
):
    runs = []
    for weight, fraction, sim, exp in [(1, 1, 0.2, 0.3), (4, 1, 0.1, 0.4), (1, 0.25, 0.2, 0.7)]:
        data = DataSpec("/gone/store", 10, exp_fraction=fraction)
        spec = dataclasses.replace(spec_of("joint"), sim_weight=float(weight), data=data)
        last = scores(sim, exp)
        last["sim"]["inferred"] = {"p": {"rmse": sim / 2}}
        runs.append(write_run(tmp_path / f"{weight}-{fraction}", spec, last))
    runs.append(write_run(tmp_path / "replay", spec_of("replay"), scores(0.15, 0.25)))
    main(["report", *map(str, runs), f"--out={(out := tmp_path / 'report')}"])
    drawn = {path.stem.rpartition("-")[2] for path in (out / "figures").glob("*.png")}
    assert {"front", "fraction"} <= drawn
    assert "Joint,0.25,0.7," in (out / "tables" / "fraction.csv").read_text()
    inferred = read_table(out, "1-gone-store-nano-inferred")
    assert float(inferred["Joint (sim_weight=4.0)"]["Pressure RMSE"]) == pytest.approx(0.05)
    assert float(inferred["Joint (sim_weight=1.0)"]["Pressure RMSE"]) == pytest.approx(0.1)
    assert "Replay" in page_text(out)
