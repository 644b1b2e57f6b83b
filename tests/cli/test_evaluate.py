import csv
import json
import shutil

import numpy as np
import pytest

from simreal_jax import load
from simreal_jax.cli.app import main
from simreal_jax.cli.tables import format_results, format_summary
from simreal_jax.data.recording import Recording
from simreal_jax.data.writer import add_trajectories, write_root
from tests.support import files, results, waves, write_store


def evaluate(capsys, *arguments):
    capsys.readouterr()
    main(["evaluate", *map(str, arguments)])
    return capsys.readouterr().out


def test_rescoring_gives_the_runs_results(trained, capsys):
    run = trained("sim_to_exp")
    saved = json.loads((run / "results.json").read_text())
    assert json.loads(evaluate(capsys, run, "--json")) == saved
    alone = json.loads(evaluate(capsys, run / "checkpoints" / "6", "--json"))
    assert alone["stages"] == saved["stages"][:1]
    middle = json.loads(evaluate(capsys, run, "--step=10", "--split=val", "--json"))
    assert [(s["name"], s["step"]) for s in middle["stages"]] == [("exp", 10)]
    assert middle["baselines"] != saved["baselines"]


def test_the_table_shows_scores_and_pressure_retention(trained, capsys):
    runs = trained("joint"), trained("sim_to_exp")
    joint, tuned = (json.loads((run / "results.json").read_text())["stages"][-1] for run in runs)
    text = evaluate(capsys, *runs)
    row = next(line for line in text.splitlines() if line.startswith("joint, step 6"))
    assert row.split()[3::3] == [f"{joint[g]['rmse']:#.3g}" for g in ("sim", "exp", "balanced")]
    kept, lost = (stage["sim"]["fields"]["p"]["rmse"] for stage in (joint, tuned))
    assert f"Pressure retention: {100 * (1 - kept / lost):.1f}%" in text
    assert "are the paper's scores" in text and "The full fRMSE covers all" in text
    assert "probe error" not in text  # this store has no probes
    assert "retention" not in evaluate(capsys, runs[0], runs[1] / "checkpoints" / "10")


def test_a_moved_or_grown_store_scores_alike_and_a_changed_one_is_refused(
    trained, pair, tmp_path, capsys, refused
):
    run, store = trained("joint"), shutil.copytree(pair, tmp_path / "moved")
    write_store(store, sim={"more": waves("uvp", seed=5)})
    rescored = json.loads(evaluate(capsys, run, "--store", store, "--json"))
    assert rescored["stages"] == json.loads((run / "results.json").read_text())["stages"]
    add_trajectories(store, "sim", [Recording.of("cfd", waves("uvp", seed=6))], replace=True)
    assert "sim/cfd changed" in refused("evaluate", run, "--store", store)


def test_a_sweep_is_one_tidy_table(trained, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(trained("sim_to_exp"), "=1+1")
    evaluate(
        capsys, "=1+1", trained("joint"), "--every-checkpoint", "--split=test,val", "--out=a.csv"
    )
    with (tmp_path / "a.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))

    def cells(column, **where):
        return [row[column] for row in rows if where.items() <= row.items()]

    where = {"run": "'=1+1", "domain": "sim", "field": "p", "metric": "rmse"}
    assert cells("step", **where, split="val") == ["6", "10", "12", *[""] * 5]  # five baselines
    saved = json.loads((tmp_path / "=1+1/results.json").read_text())["stages"][1]["sim"]["fields"]
    where |= {"step": "12", "split": "test"}
    assert cells("value", **where) == [str(saved["p"]["rmse"])]
    assert cells("value", **where | {"metric": "rmse_by_lead"}) == [
        *map(str, saved["p"]["by_lead"])
    ]
    assert cells("split", metric="retention", versus="'=1+1") == ["test", "val"]
    assert len({tuple(row.values())[:-1] for row in rows}) == len(rows)


def test_a_failure_spares_the_other_runs_and_no_input_is_overwritten(trained, tmp_path, refused):
    run, out = trained("joint"), tmp_path / "scores.json"
    assert "no checkpoint in" in refused("evaluate", tmp_path / "typo", run, "--out", out)
    assert {row["run"] for row in json.loads(out.read_text())["rows"]} == {str(run)}
    before = files(run)
    assert "is inside the run" in refused("evaluate", run, "--out", run / "results.json")
    assert files(run) == before


def test_transfer_scores_the_fields_in_common_on_the_other_stores_split(
    trained, tmp_path, capsys, refused
):
    run, flow = trained("joint"), waves("uvpw", seed=7)
    other = write_store(tmp_path / "other", exp={"rig": flow})
    assert "--transfer-to" in refused("evaluate", run, "--store", other)
    results = json.loads(evaluate(capsys, run, "--transfer-to", other, "--json"))
    model, errors = load(run), []
    for t in range(48, 53):
        forecast = model({f: flow[f][t : t + 4] for f in "uvp"})
        errors += [forecast[f] - flow[f][t + 4 : t + 8] for f in "uv"]
    scores = results["stages"][0]["exp"]
    assert scores["rmse"] == pytest.approx(np.sqrt(np.mean(np.square(errors))), rel=1e-5)
    assert list(scores["fields"]) == ["u", "v", "p"]
    unlike = write_store(tmp_path / "unlike", exp={"rig": waves("w")})
    assert "names that match" in refused("evaluate", run, "--transfer-to", unlike)


def test_transfer_refuses_other_units_and_frames_that_the_run_trained_on(
    trained, tmp_path, refused
):
    run, flow = trained("joint"), waves("uvp")
    larger = write_store(
        tmp_path / "mm", exp={"a": {f: 1e3 * x for f, x in waves("uv", seed=7).items()}}
    )
    assert "is not in the units of" in refused("evaluate", run, "--transfer-to", larger)
    early = write_store(tmp_path / "early", exp={"a": {f: x[:36] for f, x in flow.items()}})
    message = refused("evaluate", run, "--transfer-to", early)
    assert "frame 24 of exp/a is frame 24 of sim/cfd in its own store" in message


def test_the_update_ratio_comes_from_the_logged_validations(trained, tmp_path, capsys):
    def logged(protocol, curve):
        run = shutil.copytree(trained(protocol), tmp_path / protocol, dirs_exist_ok=True)
        rows = ({"step": step, "val/exp/rmse": rmse} for step, rmse in curve.items())
        (run / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return run

    alone = logged("exp_only", {2: 0.5, 4: 0.2, 6: 0.3})
    tuned = logged("sim_to_exp", {3: 0.1, 6: 0.9, 7: 0.4, 9: 0.2, 12: 0.1})  # fine-tuned after 6
    assert "Update ratio: 0.75" in evaluate(capsys, alone, tuned)
    assert "never reaches" in evaluate(capsys, alone, logged("sim_to_exp", {12: 0.25}))


def test_a_benchmarks_probes_are_scored_where_they_fit(trained, pair, tmp_path, capsys):
    store = shutil.copytree(pair, tmp_path / "store")
    probes, strides = {"d": 3, "cx": 1, "cy": 7}, {"sim": 2, "exp": 1}
    write_root(store, benchmark={"scenario": "cylinder", "strides": strides, "probes": probes})
    main(["evaluate", str(trained("joint")), f"--store={store}", "--json"])
    out, err = capsys.readouterr()
    assert "9 of the 36 probes fall outside the 8×12 grid of sim" in err
    assert "7×10 grid of exp, so there is no mvpe" in err
    held = json.loads(out)["baselines"]["persistence"]
    p = waves("uvp")["p"][:, 7, [4, 7, 10]]
    errors = [p[t + 3] - p[t + 4 : t + 8].mean(0) for t in range(48, 53)]
    assert held["sim"]["fields"]["p"]["mvpe"] == pytest.approx(np.abs(errors).mean(), rel=1e-5)
    assert "mvpe" not in held["exp"]
    assert "The probe error is" in format_results(json.loads(out))


def test_the_table_names_the_best_baseline_that_beats_the_model(trained):
    saved = results(trained("joint"))
    for name, sim, exp in [("dmd", 0.02, 0.003), ("linear", 0.03, 0.002)]:
        saved["baselines"][name]["sim"]["rmse"], saved["baselines"][name]["exp"]["rmse"] = sim, exp
    saved["stages"][-1]["sim"]["rmse"], saved["stages"][-1]["exp"]["rmse"] = 0.01, 0.004
    for text in (format_results(saved), format_summary(saved)):
        assert text.splitlines()[-1].startswith(
            "The model at step 6 beats the best baseline (DMD) on the simulation, and loses to the "
            "best baseline (Linear) on the experiment. Try the lab recipe"
        )


def test_a_finished_run_prints_one_table_with_every_stage_on_both_domains(trained):
    saved = results(trained("sim_to_exp"))
    _, table, verdict = format_summary(saved).split("\n\n")
    heading, *rows = table.splitlines()
    assert heading.split() == ["Simulation", "Experiment", "Balanced"] and "\n" not in verdict
    for row, scores in zip(rows, [*saved["stages"], *saved["baselines"].values()], strict=True):
        assert row.split()[-3:] == [f"{scores[g]['rmse']:#.3g}" for g in ("sim", "exp", "balanced")]
