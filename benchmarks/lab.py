"""Makes the tables of docs/results.md that concern the lab recipe.

    python benchmarks/lab.py DATA OUT [--parts recipes ablations] [--flows ...] [--seeds ...]

DATA holds the real data. Run again, it continues where it stopped, so several processes may each
take some flows or seeds before one reports on all.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
from recipes import name_of, store_of, table

from simreal_jax.cli.app import main as simreal
from simreal_jax.config import checking, get_config
from simreal_jax.parallel.compilation import cache_compilations
from simreal_jax.runs.curves import curve
from simreal_jax.study.plan import RUNS, Job
from simreal_jax.study.sweep import run_jobs

FLOWS = ["cylinder", "fsi", "jet", "turbulence", "turbulence3d"]
BASELINES = ["persistence", "mean", "dmd", "taylor", "linear"]
RECIPES = ["joint", "joint:tuned", "joint:lab"]
ABLATIONS = [
    "lab.ensemble=false",
    "lab.symmetries=false",
    "lab.cleaning=false",
    "loss=mse",
    "optimizer=adam learning_rate=0.002",
    "model.architecture=unet",
]


class Flow:
    """One flow's runs, each of which is trained when it is first needed."""

    def __init__(self, name, args):
        self.name, self.seeds, self.folder = name, args.seeds, args.out / name
        self.store = store_of(name, args.data, args.out) if name in ("cylinder", "fsi") else ""
        if name == "jet":
            self.store = str(store := args.out / "stores" / name)
            for domain, file in (("sim", "cfd_cylinder_wake.npz"), ("exp", "piv_jet.npz")):
                if not (store / domain).exists():
                    flags = f"--store={store}", f"--domain={domain}", "--stride=2"
                    simreal(["import", *flags, str(args.data / file)])

    def run(self, setting, seed):
        head, *keys = setting.split()
        protocol, _, words = head.partition(":")
        config = get_config(protocol, words if self.store else f"{words},{self.name}")
        config.data.store, config.seed = self.store, seed
        checking.override(config, dict(key.split("=") for key in keys))
        job = Job(name_of(setting, seed), checking.check(config))
        run = self.folder / RUNS / job.name
        if not (run / "results.json").exists() and run_jobs([job], self.folder, None, force=False):
            sys.exit(f"{run} failed")
        return run

    def scores(self, setting, domain, key="rmse", baseline=None):
        """For each seed, a test score of the last model or of a baseline."""
        runs = (self.run(setting, seed) / "results.json" for seed in self.seeds)
        results = [json.loads(path.read_text()) for path in runs]
        rows = (r["baselines"][baseline] if baseline else r["stages"][-1] for r in results)
        return np.array([row[domain].get(key, np.nan) for row in rows])

    def best_baseline(self, setting, domain):
        return min(self.scores(setting, domain, baseline=name)[0] for name in BASELINES)


def cell(values):
    """The mean over the seeds, and their deviation as a share of it."""
    spread = f" ±{values.std(ddof=1) / values.mean():.0%}" if len(values) > 1 else ""
    return f"{values.mean():#.3g}{spread}"


def recipes(flows):
    errors, intervals = [], []
    for flow in flows:
        for domain in ("sim", "exp"):
            lab = flow.scores("joint:lab", domain)
            classical = (flow.scores("joint:lab", domain, baseline=b)[0] for b in BASELINES)
            trained = (cell(flow.scores(setting, domain)) for setting in RECIPES)
            ratio = lab.mean() / flow.best_baseline("joint:lab", domain)
            errors.append(
                [flow.name, domain, *(f"{x:#.3g}" for x in classical), *trained, f"{ratio:.3f}"]
            )
            covered = flow.scores("joint:lab", domain, "coverage")
            keys = "interval_score", "interval_score_constant", "interval_score_constant_per_lead"
            found = (f"{flow.scores('joint:lab', domain, key).mean():#.3g}" for key in keys)
            intervals.append(
                [flow.name, domain, f"{covered.min():.1%} to {covered.max():.1%}", *found]
            )
    table("Test RMSE", ["Flow", "Domain", *BASELINES, *RECIPES, "lab / best baseline"], errors)
    headings = ["Flow", "Domain", "Coverage", "Interval score", "Constant", "Constant per lead"]
    table("90% intervals of joint:lab", headings, intervals)


def ablations(flows):
    """The change in validation RMSE, for the first seed."""

    def errors(setting):
        found = (validation_errors(flow.run(setting, flow.seeds[0])) for flow in flows)
        return np.array([x for each in found for x in each])

    whole = "joint:lab steps=2000"
    rows = [
        [f"`{keys}`", *(f"{x - 1:+.0%}" for x in errors(f"{whole} {keys}") / errors(whole))]
        for keys in ABLATIONS
    ]
    table("Ablations", ["Setting", *(f"{f.name} {d}" for f in flows for d in ("sim", "exp"))], rows)


def validation_errors(run):
    curves = [curve(run, f"val/{domain}/rmse") for domain in ("sim", "exp")]
    return [each[max(each)] for each in curves]


def main():
    parts = {part.__name__: part for part in (recipes, ablations)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("out", type=lambda text: Path(text).resolve(), metavar="OUT")
    parser.add_argument("--parts", nargs="+", default=[*parts], choices=parts)
    parser.add_argument("--flows", nargs="+", default=FLOWS, choices=FLOWS)
    parser.add_argument("--seeds", nargs="+", default=[0, 1, 2], type=int)
    args = parser.parse_args()
    cache_compilations()
    flows = [Flow(name, args) for name in args.flows]
    for part in args.parts:
        parts[part](flows)


if __name__ == "__main__":
    main()
