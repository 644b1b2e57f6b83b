"""Prints the table of docs/results.md that compares the seven networks of the paper's Table 4.

    python benchmarks/architectures.py DATA OUT [--flows ...] [--networks ...] [--seeds ...]

Every network gets as many updates of the recipe `tuned` as one TFLOP buys under `joint`. Run again,
it continues where it stopped, so several processes may each take some networks.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
from lab import BASELINES
from recipes import name_of, spec_of, store_of, table

from simreal_jax.parallel.compilation import cache_compilations
from simreal_jax.study.cost import job_flops
from simreal_jax.study.plan import RUNS, Job, with_shared_stages
from simreal_jax.study.sweep import run_jobs

FLOPS = 1e12
NETWORKS = ["morph", "vit", "unet", "fno", "dpot", "poseidon", "walrus"]
PROTOCOLS = ["sim_only", "exp_only", "sim_to_exp", "joint"]


def trained(flow, network, args):
    """The number of updates, and each protocol's results for each seed."""
    store = "" if flow == "turbulence" else store_of(flow, args.data, args.out)
    words = f"tuned,{network}" + f",{flow}" * (not store)
    steps = round(FLOPS / job_flops(Job("", spec_of(f"joint:{words} steps=1", store, 0))))
    settings = [f"{protocol}:{words} steps={steps}" for protocol in PROTOCOLS]
    specs = {name_of(s, seed): spec_of(s, store, seed) for s in settings for seed in args.seeds}
    if failures := run_jobs(with_shared_stages(specs), args.out / flow, None, force=False):
        sys.exit(f"Some runs failed: {failures}")
    files = [args.out / flow / RUNS / name / "results.json" for name in specs]
    return steps, np.reshape([json.loads(file.read_text()) for file in files], (len(settings), -1))


def cell(scores):
    means = (np.mean([each[domain]["rmse"] for each in scores]) for domain in ("sim", "exp"))
    return " / ".join(f"{mean:#.3g}" for mean in means)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("out", type=lambda text: Path(text).resolve(), metavar="OUT")
    parser.add_argument("--flows", nargs="+", default=["cylinder", "turbulence"])
    parser.add_argument("--networks", nargs="+", default=NETWORKS)
    parser.add_argument("--seeds", nargs="+", default=[0], type=int)
    args = parser.parse_args()
    cache_compilations()
    for flow in args.flows:
        rows = []
        for network in args.networks:
            steps, results = trained(flow, network, args)
            cells = (cell([seed["stages"][-1] for seed in protocol]) for protocol in results)
            rows.append([f"`{network}`", f"{steps:,}", *cells])
        rows += [[b, "", "", "", "", cell([results[-1, 0]["baselines"][b]])] for b in BASELINES]
        table(f"{flow}: test RMSE, sim / exp", ["Network", "Updates", *PROTOCOLS], rows)
