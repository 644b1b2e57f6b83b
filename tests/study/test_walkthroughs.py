"""The docs' own commands, on data and settings whose programs other tests have compiled."""

import json
import re
import shlex
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

from simreal_jax import open_store
from simreal_jax.cli.app import main
from simreal_jax.report import page
from simreal_jax.report.published import published_tables
from tests.study.stand_ins import page_text, read_table
from tests.support import ROOT, SMALL, TINY, files

BRIEF = ["--config.checkpoint_every=6", "--config.validate_every=6"]
QUICK = "--config.lab.noise=false"  # members have their own tests


def commands(name, heading):
    text = (ROOT / "docs" / name).read_text("utf-8")
    section = text.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    blocks = re.findall(r"```sh\n(.*?)```", section, re.S)
    lines = [shlex.split(line) for line in "".join(blocks).replace("\\\n", "").splitlines()]
    assert all(line[0] == "simreal" for line in lines)
    return [line[1:] for line in lines]


@pytest.fixture
def fields(pair, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = open_store(pair)
    return {"sim": store.read("sim", "cfd"), "exp": store.read("exp", "piv")}


def test_from_piv_and_cfd_to_a_forecast(fields, monkeypatch):
    np.savez("cfd.npz", **fields["sim"])
    u, v = fields["exp"].values()
    y, x = np.indices(u.shape[1:])
    for name, frames in {"run1": range(60), "run2": range(10)}.items():
        Path("piv", name).mkdir(parents=True)
        for t in frames:
            table = np.stack([x, y, u[t], v[t]], -1).reshape(-1, 4)
            np.savetxt(f"piv/{name}/{t}.csv", table, delimiter=",", header="x,y,u,v", comments="")
    for command in commands("data.md", "From PIV and CFD to a forecast"):
        if command[0] == "study":
            protocols = "--protocols=sim_only,joint,sim_to_exp"
            command = study = [*command, *SMALL, *BRIEF, QUICK, protocols]
        main(command)
    with np.load("forecast.npz") as forecast:
        assert forecast["u"].shape == forecast["p"].shape == (30, 7, 10)
        assert forecast["t"][0] == pytest.approx(0.02)

    out = Path("runs/rig")
    flags = *SMALL, *BRIEF, QUICK, "--config.data.store=stores/rig"
    main(["train", "sim_to_exp:lab", *flags, "--workdir=alone"])
    runs = out / "runs/nano-lab-sim_to_exp-seed0", Path("alone")
    ours, alone = (json.loads((run / "results.json").read_text()) for run in runs)
    assert ours["stages"] == alone["stages"]
    first_rows = {(r / "metrics.jsonl").read_text().split("\n")[0] for r in out.glob("runs/*sim*")}
    assert len(first_rows) == 1  # with its timing, so the first stage was copied and not repeated
    score = float(read_table(out, "balanced")["Sim→Exp"]["bRMSE"])
    assert score == pytest.approx(alone["stages"][-1]["balanced"]["rmse"])

    links = re.findall(r'(?:href|src)="([^"#]+)"', (out / "index.html").read_text("utf-8"))
    beside = {link for link in links if not link.startswith("data:")}
    assert beside == {path.relative_to(out).as_posix() for path in out.glob("[tf]*/*")}
    assert len(list(out.glob("figures/*.pdf"))) == len(list(out.glob("figures/*.png"))) == 16
    with Image.open(out / "figures/animation.gif") as animation:
        assert animation.n_frames == 8  # the held-out frames after the first input

    before = files(out / "runs")
    monkeypatch.setattr(page, "chapters", lambda *_: {})
    main(study)
    assert files(out / "runs") == before


def test_reproducing_the_paper(fields, capsys, monkeypatch):
    monkeypatch.setattr(page, "chapters", lambda c, _: {"Scores": list(published_tables(c))})
    for scenario, name in {
        "cylinder": "100",
        "controlled_cylinder": "100_1",
        "fsi": "100_1_1_1",
        "foil": "100_1",
    }.items():
        for kind, domain in {"numerical": "sim", "real": "exp"}.items():
            Path("download", scenario, kind).mkdir(parents=True)
            with h5py.File(f"download/{scenario}/{kind}/{name}.h5", "w") as file:
                file.update({f"measured_data/{f}": a for f, a in fields[domain].items()})
    nano = ["model.heads=2", "model.field_heads=8", "batch_size=2", "learning_rate=2e-3"]
    small = [*TINY, *BRIEF, *(f"--config.{setting}" for setting in nano), "--index=2"]
    more = {"prepare": ["--source=download", "--sim-stride=1"], "study": small, "report": []}
    listing, *rest = commands("reproducing.md", "The four steps")
    main(listing)
    total = re.search(r"32 runs +320,000 .* ([\d,]+)\n", capsys.readouterr().out)
    millions = int(total[1].replace(",", "")) / 1e6
    assert f"{millions:.1f} million TFLOP" in (ROOT / "docs/reproducing.md").read_text("utf-8")
    for command in rest:
        main([*command, *more[command[0]]])
    out = Path("runs/so-far")
    assert "RealPDEBench cylinder" in page_text(out)
    assert read_table(out, "published-Ti")["Balanced RMSE"]["Joint paper"] == "0.058412"
