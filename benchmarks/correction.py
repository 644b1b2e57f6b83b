"""Prints the tables of docs/results.md that concern trained runs.

    python benchmarks/correction.py DATA OUT [--flows turbulence jet cylinder] [--seeds 0 1 2]

DATA holds the real data. Run again, it continues where it stopped.
"""

import argparse
import logging
from pathlib import Path

import numpy as np
from lab import Flow
from recipes import table
from reconstruction import TEST, errors_against, synthetic_turbulence

from simreal_jax.parallel.compilation import cache_compilations

SETTINGS = ["sim_only:reconstruct", "joint:reconstruct"]


def against_truth(flow):
    """Each run is applied to the whole test trajectories, as `simreal reconstruct --run` does."""
    pairs = [synthetic_turbulence(name) for name in TEST]

    def errors(run=None):
        return np.mean([errors_against(*pair, run=run)[1:] for pair in pairs], 0)

    chain = errors()
    yield ["Classical chain", *(f"{x:.4f}" for x in chain)]
    for setting in SETTINGS:
        found = np.array([errors(flow.run(setting, seed)) for seed in flow.seeds])
        ranges = zip(found.mean(0), (found / chain).min(0), (found / chain).max(0), strict=True)
        yield [f"`{setting}`", *(f"{x:.4f} ({a:.2f} to {b:.2f})" for x, a, b in ranges)]


def on_hidden_vectors(flow):
    chain = flow.scores(SETTINGS[-1], "exp", baseline="chain")[0]
    ratios = [flow.scores(setting, "exp") / chain for setting in SETTINGS]
    cells = (f"{x.mean():.3f} ({x.min():.3f} to {x.max():.3f})" for x in ratios)
    covered = flow.scores(SETTINGS[-1], "exp", "coverage").mean()
    return [flow.name, f"{chain:#.3g}", *cells, f"{covered:.1%}"]


def main():
    choices = ["turbulence", "jet", "cylinder"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("out", type=lambda text: Path(text).resolve(), metavar="OUT")
    parser.add_argument("--flows", nargs="+", default=choices, choices=choices)
    parser.add_argument("--seeds", nargs="+", default=[0, 1, 2], type=int)
    args = parser.parse_args()
    cache_compilations()
    logging.disable(logging.WARNING)
    flows = {name: Flow(name, args) for name in args.flows}
    headings = ["Flow", "RMSE of the chain", *SETTINGS, "Coverage"]
    table("Hidden vectors", headings, map(on_hidden_vectors, flows.values()))
    if "turbulence" in flows:
        headings = ["Method", "Where measured", "In gaps", "Pressure"]
        table("Against the true turbulence", headings, against_truth(flows["turbulence"]))


if __name__ == "__main__":
    main()
