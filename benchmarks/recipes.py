"""Makes the tables and the figure of docs/results.md: size nano, three seeds, three flows.

    python benchmarks/recipes.py DATA OUT [--flows cylinder fsi wake] [--seeds 0 1 2]

DATA holds wake_pairs/, which the built-in wake does not need. Run again, it continues where it
stopped, so several processes may each take some seeds before one reports on all.
"""

import argparse
import json
import statistics
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.ndimage import uniform_filter

from simreal_jax import add_trajectory, open_store
from simreal_jax.cli.app import main as simreal
from simreal_jax.config import checking, get_config
from simreal_jax.config.specs import RunSpec
from simreal_jax.parallel.compilation import cache_compilations
from simreal_jax.report.drawing import baseline_line
from simreal_jax.runs.curves import curve
from simreal_jax.runs.environment import environment
from simreal_jax.sources.wake import wake_store
from simreal_jax.study.cost import job_flops
from simreal_jax.study.plan import RUNS, Job, with_shared_stages
from simreal_jax.study.sweep import run_jobs

# A setting is what `simreal train` takes, without "--config." before each key.
MODELS = ["joint", "joint:tuned"]
COMBINATIONS = [
    "sim_only:tuned",
    "exp_only:tuned",
    "sim_to_exp:tuned",
    "joint:tuned sim_weight=0.1",
    "joint:tuned",
    "joint:tuned sim_weight=10",
    "replay:tuned",
    "sim_joint_exp:tuned",
    "blend:tuned blend=0.2",
    "blend:tuned",
]
FRACTIONS = {
    protocol: [f"{protocol}:tuned" + f" data.exp_fraction={f}" * (f < 1) for f in (0.1, 0.3, 1)]
    for protocol in ("exp_only", "sim_to_exp", "joint")
}
ZERO_SHOT = ["sim_only:tuned", "sim_only:tuned augment.sensor=1"]
SHORT = "joint:tuned steps=500"
SHARED = [*MODELS, *COMBINATIONS, *(setting for line in FRACTIONS.values() for setting in line)]
SETTINGS = {
    "cylinder": SHARED,
    "fsi": SHARED,
    "wake": [*SHARED, SHORT, *ZERO_SHOT],
    "calibrated": ZERO_SHOT,  # the wake, with its simulation calibrated
    "sensed": ZERO_SHOT,  # the wake's simulation, and the same seen through a sensor
}
VARIANTS = ["calibrated", "sensed"]


def write_sensed(store: Path) -> None:
    """The sensor averages 3×3 points, reads 10% high, adds noise of 0.02 and drops 0.5%."""
    wake, rng = open_store(wake_store()), np.random.default_rng(0)
    for name in wake.names("sim"):
        fields = wake.read("sim", name)
        gaps = rng.random(fields["u"].shape) < 0.005
        seen = {}
        for field in "uv":
            smooth = uniform_filter(fields[field], (1, 3, 3), mode="nearest")
            seen[field] = np.where(gaps, np.nan, 1.1 * smooth + rng.normal(0, 0.02, gaps.shape))
        add_trajectory(store, "sim", name, fields)
        add_trajectory(store, "exp", name, seen)


def store_of(flow: str, data: Path, out: Path) -> str:
    """Made on first use."""
    store = out / "stores" / flow
    if flow == "calibrated" and not store.exists():
        simreal(["calibrate", str(wake_store()), f"--out={store}"])
    if flow == "sensed" and not store.exists():
        write_sensed(store)
    for domain in ("sim", "exp") if flow in ("cylinder", "fsi") else ():
        if not (store / domain).exists():
            file = str(data / "wake_pairs" / f"{flow}_{domain}.npz")
            simreal(["import", f"--store={store}", f"--domain={domain}", "--stride=2", file])
    return "" if flow == "wake" else str(store)


def spec_of(setting: str, store: str, seed: int) -> RunSpec:
    """Validated and saved only at the ends of stages, which changes nothing that is learned."""
    head, *keys = setting.split()
    config = get_config(*head.split(":"))
    config.data.store, config.seed = store, seed
    config.validate_every = config.checkpoint_every = config.steps
    checking.override(config, dict(key.split("=") for key in keys))
    return checking.check(config)


def name_of(setting: str, seed: int) -> str:
    return "-".join([*setting.replace(":", " ").replace(",", " ").split(), f"seed{seed}"])


class Flow:
    """One flow's runs."""

    def __init__(self, name: str, args: argparse.Namespace) -> None:
        self.name, self.seeds, self.folder = name, args.seeds, args.out / name
        self.store = store_of(name, args.data, args.out)
        specs = {
            name_of(setting, seed): spec_of(setting, self.store, seed)
            for seed in args.seeds
            for setting in SETTINGS[name]
        }
        if failures := run_jobs(with_shared_stages(specs), self.folder, None, force=False):
            sys.exit(f"Some runs failed: {failures}")

    def runs(self, setting: str) -> list[Path]:
        return [self.folder / RUNS / name_of(setting, seed) for seed in self.seeds]

    def rmse(self, setting: str, *keys: str) -> np.ndarray:
        """(seeds,), of the final model or a baseline; `keys` lead to the scores."""
        is_baseline, values = setting in ("persistence", "mean"), []
        for run in self.runs("joint:tuned" if is_baseline else setting):
            results = json.loads((run / "results.json").read_text())
            scores: Any = results["baselines"][setting] if is_baseline else results["stages"][-1]
            for key in keys:
                scores = scores[key]
            values.append(scores["rmse"])
        return np.array(values)

    def cell(self, setting: str, *keys: str) -> str:
        """The mean over the seeds, and their deviation as a share of it."""
        values = self.rmse(setting, *keys)
        spread = values.std(ddof=1) / values.mean() if len(values) > 1 else 0
        return f"{values.mean():#.3g}" + f" ±{spread:.0%}" * bool(spread > 1e-9)

    def cost(self, setting: str) -> list[str]:
        """The TFLOP and the seconds of one run's updates, with any stages that it shares."""
        if setting in ("persistence", "mean"):
            return ["", ""]
        spec = spec_of(setting, self.store, 0)
        seconds = statistics.median(
            sum(spec.log_every / rate for rate in curve(run, "updates_per_second").values())
            for run in self.runs(setting)
        )
        return [f"{job_flops(Job('', spec)) / 1e12:#.3g}", f"{seconds:.0f}"]


def table(title: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """In Markdown."""
    print(f"\n### {title}\n")
    for row in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(row)} |")


def report(flows: dict[str, Flow]) -> None:
    whole = [flow for flow in flows.values() if flow.name not in VARIANTS]
    groups = "sim", "exp", "balanced"
    for flow in whole:
        extra = [SHORT] if SHORT in SETTINGS[flow.name] else []
        settings = dict.fromkeys([*MODELS, *extra, *COMBINATIONS, "persistence"])
        rows = [[f"`{s}`", *(flow.cell(s, g) for g in groups), *flow.cost(s)] for s in settings]
        headings = ["Setting", "Simulation", "Experiment", "Balanced", "TFLOP", "Seconds"]
        table(flow.name, headings, rows)
    rows = [
        [flow.name, f"`{protocol}`", *(flow.cell(setting, "exp") for setting in line)]
        for flow in whole
        for protocol, line in FRACTIONS.items()
    ]
    table("Experiment RMSE by data.exp_fraction", ["Flow", "Protocol", "0.1", "0.3", "1"], rows)
    if wake := flows.get("wake"):
        stores = wake, *(flows[name] for name in VARIANTS)
        rows = [[f"`{s}`", *(flow.cell(s, "exp") for flow in stores)] for s in ZERO_SHOT]
        headings = ["Setting", "As simulated", "Calibrated", "Only the sensor differs"]
        table("Zero-shot experiment RMSE", headings, rows)
        rows = [
            [f"`{s}`", wake.cell(s, "sim", "fields", "p"), wake.cell(s, "sim", "inferred", "p")]
            for s in (*MODELS[1:], "replay:tuned", "sim_to_exp:tuned")
        ]
        rows.append(["Mean field", *[wake.cell("mean", "sim", "fields", "p")] * 2])
        table("Pressure RMSE", ["Setting", "From u, v and p", "From u and v"], rows)


def draw(flows: Sequence[Flow], path: Path) -> None:
    """Experiment error against the share of measurements."""
    figure = Figure((1 + 3 * len(flows), 3), layout="constrained")
    for axes, flow in zip(figure.subplots(1, len(flows), squeeze=False)[0], flows, strict=True):
        for protocol, line in FRACTIONS.items():
            errors = np.array([flow.rmse(setting, "exp") for setting in line])
            axes.plot(errors.mean(1), "o-", label=protocol)
            axes.fill_between(range(len(line)), errors.min(1), errors.max(1), alpha=0.15)
        baseline_line(axes, flow.rmse("persistence", "exp")[0], "grey", "persistence")
        axes.set(title=flow.name + " (synthetic)" * (flow.name == "wake"), ylim=0)
        axes.set_xticks(range(3), ["10%", "30%", "100%"])
    figure.axes[0].set_ylabel("Experiment test RMSE")
    figure.supxlabel("Share of the measured training frames", size="medium")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("out", type=lambda text: Path(text).resolve(), metavar="OUT")
    choices = ["cylinder", "fsi", "wake"]
    parser.add_argument("--flows", nargs="+", default=choices, choices=choices)
    parser.add_argument("--seeds", nargs="+", default=[0, 1, 2], type=int)
    args = parser.parse_args()
    cache_compilations()
    names = [*args.flows, *VARIANTS * ("wake" in args.flows)]
    flows = {name: Flow(name, args) for name in names}
    report(flows)
    draw([flows[name] for name in args.flows], args.out / "fraction.png")
    print(f"\nFigure: {args.out / 'fraction.png'}\n{json.dumps(vars(environment()))}")


if __name__ == "__main__":
    main()
