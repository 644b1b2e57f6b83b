"""Prints the tables of docs/results.md on ensembles. All scores are of the experiment's test data.

    python benchmarks/ensembles.py DATA OUT [--parts members worth] [--flows ...] [--seeds ...]

It shares its runs with lab.py. Run again, it continues where it stopped.
"""

import argparse
import dataclasses
import itertools
import json
import logging
from pathlib import Path

import numpy as np
from lab import FLOWS, Flow
from recipes import table

import simreal_jax
from simreal_jax.data.dataset import split_store
from simreal_jax.evaluation.metrics import on_host
from simreal_jax.evaluation.rollouts import rollout_batches, rollout_windows
from simreal_jax.models.baselines.methods import baselines
from simreal_jax.models.baselines.sampler import Sampler
from simreal_jax.models.members import members_ahead
from simreal_jax.models.rollouts import blocks_ahead, rolled_out
from simreal_jax.parallel.compilation import cache_compilations
from simreal_jax.tasks import task_of
from simreal_jax.tasks.forecast import intervals
from simreal_jax.tasks.forecast.climate import recorded
from simreal_jax.tasks.forecast.error_fitting import fit_error_model
from simreal_jax.tasks.forecast.error_models import saved_error_model
from simreal_jax.tasks.forecast.member_scores import distances
from simreal_jax.tasks.run_data import own_dataset

BLOCKS, MEMBERS, WINDOWS = 4, 16, 24
FRACTIONS = 0.05, 0.2, 1
LEVELS = np.arange(0.02, 1, 0.04)


class Run:
    """A finished run of `lab`, with its data."""

    def __init__(self, path):
        self.model = simreal_jax.load(path)
        weights = self.model.weights
        self.dataset = own_dataset(path, weights.manifest)
        whole = dataclasses.replace(weights.manifest.config.data, exp_fraction=1)
        self.whole = split_store(self.dataset.store, whole)
        self.trials = task_of(weights.manifest.config).trials(self.dataset, "exp", weights)
        self.names = self.trials.given
        self.members = self.trials.with_gains(saved_error_model(weights, "exp", self.names).gains)

    def rollouts(self, split):
        windows = rollout_windows(self.dataset, "exp", self.dataset.windows["exp"][split], BLOCKS)
        size = self.trials.size
        return rollout_batches(self.dataset, "exp", windows.thinned(WINDOWS), size, BLOCKS)

    def crps(self):
        """By block, of the members, of the single forecast with error bars, and of Linear."""
        bars = fit_error_model(dataclasses.replace(self.trials, members=None), BLOCKS)
        linear = baselines(self.dataset, "exp")["linear"]
        residuals, sums = self.residuals(linear), np.zeros((4, BLOCKS))
        for seed, batch in enumerate(self.rollouts("test")):
            streams = (
                members_ahead(self.members, batch, MEMBERS, seed),
                *(blocks_ahead(each, batch) for each in (self.trials.forecast, linear)),
            )
            inputs, targets = on_host((batch.inputs, batch.targets))
            for block, found in zip(range(BLOCKS), zip(*streams, strict=True), strict=False):
                members, single, regressed = on_host(found)
                for name, row in itertools.product(self.names, range(batch.windows)):
                    truth = np.split(targets[name][row], BLOCKS)[block]
                    if not (valid := np.isfinite(truth)).any():
                        continue
                    past, own = ({name: each[name][row]} for each in (inputs, single))
                    sums[:, block] += [
                        fair(np.stack([m[name][row] for m in members]), truth)[valid].sum(),
                        of_bounds(bars.fields[name], past, own, block, truth)[valid].sum(),
                        fair(regressed[name][row] + residuals[name][block], truth)[valid].sum(),
                        valid.sum(),
                    ]
        return sums[:3] / sums[3]

    def residuals(self, linear):
        """Linear's errors on training windows. A gap takes those of other windows."""
        found = {name: [] for name in self.names}
        for batch in self.rollouts("train"):
            targets, forecast = on_host((batch.targets, rolled_out(linear, batch, BLOCKS)))
            for name, each in found.items():
                each += [x for x in targets[name] - forecast[name] if np.isfinite(x).any()]
        for name, x in found.items():
            for shift in range(1, 6):
                x = np.where(np.isnan(x), np.roll(x, shift, 0), x)
            found[name] = np.split(np.nan_to_num(x), BLOCKS, 1)
        return found

    def long_runs(self, is_synthetic):
        """Members and a linear stochastic model, against test frames if there are enough."""
        windows = self.whole.windows["exp"]
        split = {"exp": windows | {"train": windows["test" if is_synthetic else "train"]}}
        flow = recorded(dataclasses.replace(self.whole, windows=split), "exp")
        ours, last = flow.empty(self.names), flow.empty(self.names)
        for number in range(2):
            name, start = windows["test"].thinned(2)[number]
            past = self.dataset.store.read("exp", name, start, start + self.model.frames)
            count = 200 if number else 2000
            options = {"domain": "exp", "fill": True, "force": True}
            found = self.model(past, frames=count, members=8, seed=number, **options)
            ours.add({name: x[:, 100:200] for name, x in found.items()})
            if not number:
                last.add({name: x[:, -200:] for name, x in found.items()})
        theirs = flow.empty(self.names)
        theirs.add(stochastic_modes(self.whole))
        energy, spectrum = flow.energy(self.names), flow.spectrum(self.names)
        found = [last.energy(self.names) / energy]
        for each in ours, theirs:
            ratios = (each.spectrum(self.names) / spectrum)[: 1 + flow.fluid.shape[1] // 4]
            found += [each.energy(self.names) / energy, max(ratios.max(), 1 / ratios.min())]
        return found


def fair(members, truth):
    to_truth, between = distances(members, truth)
    return to_truth - between / 2


def of_bounds(errors, past, forecast, block, truth):
    """The CRPS of the distribution that has the calibrated bounds at every level."""
    levels = LEVELS.clip(max=intervals.highest_level(errors))
    ends = np.concatenate(intervals.bounds(errors, past, forecast, *forecast, block, levels))
    to_truth, between = distances(ends, truth)
    return to_truth - between / 2 * (1 - 1 / len(ends))


def stochastic_modes(dataset, most=100):
    """Frames 100 to 200 of a second-order autoregression in POD modes, with resampled residuals."""
    sampler, rng = Sampler(dataset, "exp"), np.random.default_rng(0)
    x = np.stack([e.inputs for e in sampler.examples(sampler.windows("train"))])
    flat = np.moveaxis(x, 2, 0).reshape(x.shape[2], len(x), -1)
    modes = np.linalg.svd(flat[0], full_matrices=False)[2][: min(most, len(x) // 5)]
    a = flat @ modes.T
    state, new = np.concatenate(np.concatenate([a[:-2], a[1:-1]], -1)), np.concatenate(a[2:])
    matrix = np.linalg.lstsq(state, new)[0]
    shift = np.eye(len(matrix), len(modes), -len(modes))
    growth = max(1, abs(np.linalg.eigvals(np.hstack([shift, matrix]))).max() / 0.999)
    matrix /= np.repeat([growth**2, growth], len(modes))[:, None]  # so that it is stable
    residuals, state, found = new - state @ matrix, rng.choice(state, 16), []
    for _ in range(200):
        found.append(state @ matrix + rng.choice(residuals, len(state)))
        state = np.hstack([state[:, len(modes) :], found[-1]])
    frames = (np.concatenate(found[100:]) @ modes).reshape(-1, len(sampler.fields), *sampler.grid)
    frames = sampler.arrays["mean"] + sampler.arrays["scale"][:, None, None] * frames
    return dict(zip(sampler.fields, frames.swapaxes(0, 1), strict=True))


def measured(flow, seed, setting="joint:lab"):
    """Kept beside the run, since it takes a minute."""
    path = flow.run(setting, seed)
    if not (file := path.with_name(f"{path.name}.json")).exists():
        run = Run(path)
        crps = None if "fraction" in setting else run.crps().tolist()
        file.write_text(json.dumps([crps, run.long_runs(not flow.store)]))
    return json.loads(file.read_text())


def span(values, form):
    low, high = (f"{x:{form}}" for x in (np.min(values), np.max(values)))
    return low if low == high else f"{low} to {high}"


def members(flows):
    skill, climate = [], []
    for flow in flows:
        crps, long = map(np.array, zip(*(measured(flow, s) for s in flow.seeds), strict=True))
        parts = crps[..., 0].mean(0), crps.mean((0, 2))
        cells = (
            f"{x:#.3g}" if i == 0 else f"{p[0] / x:.3f}" for p in parts for i, x in enumerate(p)
        )
        coverage = flow.scores("joint:lab", "exp", "coverage_by_lead")
        errors = (f"{flow.scores('joint:lab', d).mean():#.4g}" for d in ("sim", "exp"))
        skill.append([flow.name, *errors, *cells, span(coverage, ".1%")])
        climate.append([flow.name, *(span(column, ".2f") for column in long.T)])
    headings = [f"{n}, 1-{t}" for t in (10, 40) for n in ("CRPS", "over bars", "over Linear")]
    table("Skill", ["Flow", "RMSE, sim", "RMSE", *headings, "Coverage by lead"], skill)
    headings = ["Energy at 2,000", "Energy", "Spectrum", "POD: energy", "POD: spectrum"]
    table("Frames 100 to 200", ["Flow", *headings], climate)


def worth(flows):
    rows = []
    for flow, fraction in itertools.product(flows, FRACTIONS):
        for protocol in "exp_only", "joint":
            setting = f"{protocol}:lab" + f" data.exp_fraction={fraction}" * (fraction < 1)
            scores = (flow.scores(setting, "exp", key).mean() for key in ("rmse", "crps"))
            long = np.mean([measured(flow, seed, setting)[1][1:3] for seed in flow.seeds], 0)
            rows.append(
                [flow.name, f"{fraction:.0%}", protocol, *map("{:#.3g}".format, [*scores, *long])]
            )
    headings = ["Flow", "Measurements", "Protocol", "RMSE", "CRPS", "Energy", "Spectrum"]
    table("What the simulation is worth", headings, rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (members, worth)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("out", type=lambda text: Path(text).resolve(), metavar="OUT")
    parser.add_argument("--parts", nargs="+", default=[*parts], choices=parts)
    parser.add_argument("--flows", nargs="+", default=FLOWS, choices=FLOWS)
    parser.add_argument("--seeds", nargs="+", default=[0, 1, 2], type=int)
    args = parser.parse_args()
    cache_compilations()
    logging.disable(logging.WARNING)
    for part in args.parts:
        parts[part]([Flow(name, args) for name in args.flows])
