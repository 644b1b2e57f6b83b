import dataclasses
import json
import math
import shutil

import pytest

from simreal_jax.cli.app import main
from simreal_jax.cli.tables import format_results
from simreal_jax.runs.results import read_results
from tests.evaluation.test_balanced import PUBLISHED
from tests.study.stand_ins import domain, page_text, read_table, scores, spec_of, write_run
from tests.support import results

PROTOCOLS = ("sim_only", "exp_only", "sim_to_exp", "joint")
NAMES = ("Simulation only", "Experiment only", "Sim→Exp", "Joint")


@pytest.fixture
def report(tmp_path, monkeypatch, tables_only):
    monkeypatch.chdir(tmp_path)

    def out(*runs):
        main(["report", *map(str, runs), "--out=out"])
        return tmp_path / "out"

    return out


@pytest.fixture
def run(tmp_path):
    def written(name, protocol, sim, exp, seed=0, steps=1000, **keywords):
        spec = spec_of(protocol, seed=seed, steps=steps)
        write_run(tmp_path / name, spec, scores(sim, exp), **keywords)
        return name

    return written


def cylinder_ti(folder, description=""):
    pressures = {"sim_to_exp": 0.292374, "joint": 0.055293}
    for name, (sim, exp, _) in zip(PROTOCOLS, PUBLISHED, strict=True):
        last = {"sim": domain(*sim, p=pressures.get(name)), "exp": domain(*exp)}
        yield write_run(folder / name, spec_of(name, "Ti"), last, description=description)


def test_the_published_numbers_give_the_papers_tables(report, tmp_path):
    out = report(*cylinder_ti(tmp_path))
    balanced = read_table(out, "balanced")
    for name, (_, _, expected) in zip(NAMES, PUBLISHED, strict=True):
        found = [float(balanced[name][column]) for column in ("bRMSE", "bRelL2", "bfRMSE")]
        assert found == pytest.approx(expected, abs=1e-6)
    bold = [line for line in (out / "tables/balanced.tex").read_text().split("\n") if "bf{" in line]
    assert bold == [r"Joint & \textbf{0.05841} & \textbf{0.1260} & \textbf{0.009490} \\"]
    assert "Joint's pressure error is 81.1% below" in page_text(out)
    assert "Joint is the best of the 4 models" in page_text(out)
    assert float(read_table(out, "gap")[NAMES[0]]["Experiment / simulation RMSE"]) == pytest.approx(
        0.166353 / 0.014863
    )
    budgets = [list(read_table(out, "budgets")[name].values())[1:4] for name in NAMES[2:]]
    assert budgets == [["20000", "10000", "10000"], ["10000"] * 3]
    assert not list(out.glob("tables/published*"))


def test_the_published_pressure_reductions(report, tmp_path):
    pairs = {
        86.6: (0.261182, 0.034885),
        81.1: (0.292374, 0.055293),
        55.7: (0.262821, 0.116303),
        68.4: (0.225042, 0.071026),
        59.1: (0.661982, 0.270900),
    }
    runs = [
        write_run(
            tmp_path / f"{name}{percent}",
            spec_of(name),
            {"sim": domain(0.1, p=pressure), "exp": domain(0.1)},
            data=str(percent),
        )
        for percent, pair in pairs.items()
        for name, pressure in zip(PROTOCOLS[2:], pair, strict=True)
    ]
    rows = read_table(report(*runs), "overview-pressure").values()
    assert [round(float(row["Reduction, %"]), 1) for row in rows] == list(pairs)


def test_the_benchmarks_data_gets_the_papers_numbers_beside_ours(report, tmp_path):
    out = report(*cylinder_ti(tmp_path, "RealPDEBench cylinder, data version 2.0.1"))
    rows = read_table(out, "published-Ti")
    assert len(rows) == 10
    for row in rows.values():
        for name in NAMES:
            ours, paper = (float(row[f"{name} {who}"] or "nan") for who in ("ours", "paper"))
            assert ours == pytest.approx(paper, abs=1e-6, nan_ok=True)


def test_each_model_wins_between_the_crossings_of_its_squared_errors(report, run):
    out = report(run("a", "exp_only", 5, 1), run("b", "joint", 2, 2), run("c", "sim_only", 1, 4))
    lines = (out / "tables/ranges.csv").read_text(encoding="utf-8").splitlines()
    rows = [line.split(",")[1:] for line in lines if line.startswith("RMSE")]
    assert [name for name, _, _ in rows] == ["Experiment only", "Joint", "Simulation only"]
    # 25λ + (1 − λ) = 4 at λ = 1/8, and λ + 16(1 − λ) = 4 at λ = 4/5.
    edges = [float(edge) for row in rows for edge in row[1:]]
    assert edges == pytest.approx([0, 1 / 8, 1 / 8, 4 / 5, 4 / 5, 1], abs=1e-4)


def test_the_opening_lines_admit_defeats(report, run, capsys):
    runs = [run("a", "joint", 0.4, 0.4, persistence=0.3), run("b", "sim_to_exp", 0.2, 0.2)]
    opening = page_text(report(*runs)).partition("Balanced scores")[0]
    for text in (opening, capsys.readouterr().out):
        assert "Joint did not win: Sim→Exp is the best model" in text
        assert "0.200, 50.0% below the 0.400 of Joint" in text
        assert "Joint lost to persistence" in text
    assert "Sim→Exp's simulation RMSE went from 0.0100 to 0.200" in opening


def test_a_defeat_by_a_fitted_baseline_is_told_beside_an_older_run(report, run, tmp_path):
    older, newer = run("a", "joint", 0.1, 0.4), run("b", "sim_to_exp", 0.2, 0.25)
    saved = results(tmp_path / newer)
    saved["baselines"] |= {"dmd": scores(0.3, 0.5), "linear": scores(0.6, 0.3)}
    (tmp_path / newer / "results.json").write_text(json.dumps(saved))
    text = page_text(out := report(older, newer))
    assert "Every model beats the DMD baseline on the simulation" in text
    assert "Joint lost to the Linear baseline on the experiment" in text
    assert float(read_table(out, "balanced")["DMD"]["bRMSE"]) == pytest.approx(math.sqrt(0.17))


@pytest.mark.parametrize("dmd", [0.09999, 0.10001])
def test_a_difference_that_no_table_shows_is_a_tie(report, run, tmp_path, dmd):
    saved = results(tmp_path / (name := run("a", "joint", 0.1, 0.2)))
    saved["baselines"] |= {"dmd": scores(dmd, 0.5)}
    (tmp_path / name / "results.json").write_text(json.dumps(saved))
    text = page_text(report(name))
    assert "Joint tied with the DMD baseline on the simulation" in text
    assert "The model beats the DMD baseline on the experiment" in text
    assert "ties with the best baseline (DMD)" in format_results(read_results(tmp_path / name))


def test_seeds_give_a_mean_and_a_spread_and_a_copy_does_not_count(report, run):
    runs = [run(f"j{seed}", "joint", x, x, seed) for seed, x in enumerate([0.1, 0.2, 0.6])]
    out = report(*runs, run("copy", "joint", 0.1, 0.1), run("e", "exp_only", 0.5, 0.5))
    row = read_table(out, "balanced")["Joint"]
    assert [float(row["bRMSE"]), float(row["bRMSE sd"])] == pytest.approx([0.3, math.sqrt(0.07)])
    assert "Their seeds overlap" in page_text(out)
    assert "repeats" in read_table(out, "runs")["copy"]["Counted"]


def test_runs_on_different_data_are_not_ranked_together(report, run):
    out = report(run("a", "joint", 0.4, 0.4), run("b", "sim_to_exp", 0.2, 0.2, data="other"))
    text = page_text(out)
    assert "different data are not ranked" in text and "best" not in text
    assert len(list(out.glob("tables/*-balanced.csv"))) == 2


def test_one_protocol_at_several_settings_is_one_comparison(report, run):
    out = report(run("a", "joint", 0.4, 0.4, steps=10), run("b", "joint", 0.2, 0.2, steps=20))
    assert "Joint (steps=20) is the best of the 2 models" in page_text(out)


def test_a_score_that_is_not_finite_wins_nothing(report, run):
    out = report(run("a", "joint", math.nan, 0.1), run("b", "exp_only", 0.2, 0.2))
    assert "Joint gave no finite score" in page_text(out)
    assert read_table(out, "balanced")["Joint"]["bRMSE"] == ""


def test_names_stay_as_typed(report, run):
    names = ["<b>a&b_1%</b>", "=1+1", "$x$", "[a]--b"]
    out = report(*(run(name, "joint", 0.1, 0.1, seed) for seed, name in enumerate(names)))
    assert all(name in page_text(out) for name in names)
    assert list(read_table(out, "runs")) == ["<b>a&b_1%</b>", "'=1+1", "$x$", "[a]--b"]
    rows = (out / "tables/runs.tex").read_text().splitlines()[5:9]
    assert [row.split(" & ")[0] for row in rows] == [
        r"\textless{}b\textgreater{}a\&b\_1\%\textless{}/b\textgreater{}",
        "=1+1",
        r"\$x\$",
        "{[}a{]}-{}-b",
    ]


def test_a_users_network_and_loss_are_text_and_stay_out_of_file_names(report, run, tmp_path):
    for protocol in ("joint", "sim_only"):
        spec = spec_of(protocol, loss="my.losses:huber")
        model = dataclasses.replace(spec.model, architecture="__main__:Net")
        write_run(tmp_path / protocol, dataclasses.replace(spec, model=model), scores(0.1, 0.2))
    out = report("joint", "sim_only", run("plain", "joint", 0.1, 0.1))
    assert "(nano, __main__:Net, loss=my.losses:huber)" in page_text(out)
    assert list(out.glob("tables/1-gone-store-nano-main-net-*-balanced.csv"))
    assert r"\_\_main\_\_:Net" in (out / "tables/runs.tex").read_text()


def test_unfinished_and_damaged_runs_are_named_and_left_out(
    report, run, trained, tmp_path, refused
):
    shutil.copytree(trained("joint"), "stopped", ignore=shutil.ignore_patterns("results.json", "6"))
    (tmp_path / run("cut", "exp_only", 0.1, 0.1) / "results.json").write_text("{")
    assert "No run has finished" in refused("report", "stopped", "cut", "--out=out")
    assert "no run in" in refused("report", "typo", "--out=out")
    assert not (tmp_path / "out").exists()
    out = report("stopped", "cut", run("good", "joint", 0.1, 0.1))
    assert "2 runs are left out" in page_text(out)
    assert read_table(out, "runs")["stopped"]["Counted"] == "no: unfinished: step 4 of 6"


def test_a_report_replaces_only_its_own_files(report, run, tmp_path, refused):
    out = report(run("a", "joint", 0.1, 0.1), run("b", "sim_only", 0.1, 0.1))
    (out / "tables/mine.csv").write_text("mine")
    assert (out / "tables/gap.csv").exists()
    report("a")
    assert not (out / "tables/gap.csv").exists() and (out / "tables/mine.csv").exists()
    (tmp_path / "index.html").write_text("mine")
    assert "not an earlier result" in refused("report", "a", "--out=.")
    assert (tmp_path / "index.html").read_text() == "mine"


def test_one_domain_is_ranked_on_that_domain(tmp_path, unrendered):
    run = write_run(tmp_path / "a", spec_of("exp_only"), {"exp": domain(0.25)}, persistence=0.2)
    main(["report", str(run), f"--out={tmp_path / 'out'}"])
    text = page_text(tmp_path / "out")
    assert "experiment RMSE of 0.250" in text and "Experiment only lost to persistence" in text
    assert "bRMSE" not in text and "--store DIR" in text


def test_a_run_is_drawn_from_its_moved_store_with_its_coverage(trained, pair, tmp_path, unrendered):
    run, out = shutil.copytree(trained("joint"), tmp_path / "run"), tmp_path / "out"
    manifest = run / "run.json"
    manifest.write_text(manifest.read_text().replace(str(pair), "/gone/store"))
    main(["report", str(run), f"--out={out}", f"--store={pair}"])
    drawn = {f.stem for f in out.glob("figures/*")}
    assert {"lead-time", "fields-exp", "vorticity", "coverage"} <= drawn
    row, saved = read_table(out, "intervals")["Joint"], results(run)["stages"][-1]
    for name, key in (("Simulation", "sim"), ("Experiment", "exp")):
        assert float(row[f"{name} Coverage"]) == pytest.approx(saved[key]["coverage"])


def test_results_without_leads_or_intervals_say_how_to_get_them(report, run, tmp_path):
    path = tmp_path / run("old", "joint", 0.1, 0.1) / "results.json"
    older = json.loads(
        path.read_text(), object_hook=lambda d: {k: d[k] for k in d if k != "by_lead"}
    )
    path.write_text(json.dumps(older))
    text = page_text(report("old"))
    assert "no errors by lead time. To add them" in text and "no intervals. To add them" in text
