"""Finished runs with given scores and no weights, and reading a report back."""

import csv
import dataclasses
import html
import re

from simreal_jax.config import checking, get_config
from simreal_jax.config.specs import PROTOCOLS
from simreal_jax.data.json_files import write_json
from simreal_jax.runs.manifest import Manifest


def domain(rmse, rel_l2=0.5, frmse=0.01, p=None):
    fields = {"u": {"rmse": rmse}, **({"p": {"rmse": p}} if p else {})}
    return {"rmse": rmse, "rel_l2": rel_l2, "frmse": frmse, "by_lead": [rmse], "fields": fields}


def scores(sim, exp):
    return {"sim": domain(sim), "exp": domain(exp)}


def write_run(path, spec, last, *, persistence=1.0, data="a", description=""):
    """`last` is the final model's scores by domain. `data` stands for the trajectories' hashes."""
    path.mkdir(parents=True, exist_ok=True)
    contents = {d: {"flow": data} for d in last}
    manifest = Manifest(spec, dict.fromkeys(last, ("u",)), contents)
    write_json(path / "run.json", manifest.to_json())
    stages = [{"name": name, **scores(0.01, 0.4)} for name in PROTOCOLS[spec.protocol]]
    stages[-1] = {"name": stages[-1]["name"], **last}
    stages = [stage | {"step": manifest.stage_ends[stage["name"]]} for stage in stages]
    about = {"store": spec.data.store, "description": description, "split": "test", "frames": 10}
    about |= {"shared_fields": ["u"], "windows": dict.fromkeys(last, 5), "splits": {}}
    levels = {"persistence": persistence, "mean": 2.0}
    baselines = {name: {d: domain(level, 2.0, 1.0) for d in last} for name, level in levels.items()}
    results = {"format": 1, "data": about, "stages": stages, "baselines": baselines}
    results |= {"protocol": spec.protocol, "config": dataclasses.asdict(spec)}
    write_json(path / "results.json", results)
    return path


def spec_of(protocol, words="", **changes):
    config = get_config(protocol, words)
    config.data.store = "/gone/store"
    return dataclasses.replace(checking.check(config), **changes)


def read_table(out, name):
    """By a row's first cell, then by heading."""
    with (out / "tables" / f"{name}.csv").open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    return {row[0]: dict(zip(header, row, strict=True)) for row in rows}


def page_text(out):
    """What a reader sees."""
    return html.unescape(re.sub(r"<[^>]*>", "", (out / "index.html").read_text(encoding="utf-8")))
