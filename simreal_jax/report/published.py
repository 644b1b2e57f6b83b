"""Tables that show the Sim+Real paper's published scores next to those of the runs."""

import re
from collections.abc import Iterator

from simreal_jax.report.comparison import DOMAIN_NAMES, METRIC_NAMES, Comparison
from simreal_jax.report.settings import settings_of
from simreal_jax.report.table import Cell, Number, Table, number

# By scenario and size: each protocol's bRMSE, then the pressure RMSE of Sim→Exp and of Joint.
_HEADLINES = {
    ("cylinder", "Ti"): (0.118098, 0.101539, 0.100507, 0.058412, 0.292374, 0.055293),
    ("cylinder", "S"): (0.096126, 0.094315, 0.094171, 0.056230, 0.261182, 0.034885),
    ("controlled_cylinder", "Ti"): (0.049899, 0.061036, 0.071465, 0.030442, 0.262821, 0.116303),
    ("controlled_cylinder", "S"): (0.048514, 0.058852, 0.077844, 0.020455, 0.225042, 0.071026),
    ("fsi", "Ti"): (0.060337, 0.082525, 0.069920, 0.033517, 0.661982, 0.270900),
}
# Cylinder at size Ti: RMSE, relative L2 and fRMSE on simulation, on experiment, and balanced.
_CYLINDER_TI = {
    "sim_only": (.014863, .089989, .002119, .166353, .989927, .028099, .118098, .539958, .019925),
    "exp_only": (.108947, .551503, .017663, .093546, .113501, .014074, .101539, .332502, .015969),
    "sim_to_exp": (.105315, .730744, .017025, .095457, .107778, .014283, .100507, .419261, .015714),
    "joint": (.017445, .107683, .002650, .080744, .144381, .013156, .058412, .126032, .009489),
}  # fmt: skip


def benchmark_scenario(c: Comparison) -> str:
    """The RealPDEBench scenario, if the runs were scored on its windows. Otherwise empty."""
    match = re.match(r"RealPDEBench (\w+),", c.sample.results["data"]["description"])
    return match[1] if match and c.task.framing().can_roll_out else ""


def published_tables(c: Comparison) -> Iterator[Table]:
    """A table for the runs' model size if the paper has it, or else one for each published size."""
    scenario = benchmark_scenario(c)
    sizes = [size for name, size in _HEADLINES if name == scenario and c.deciding == "balanced"]
    ours = {settings_of(model.runs[0].spec).size for model in c.models}
    for size in [size for size in sizes if size in ours] or sizes:
        rows: list[list[Cell]] = []
        for (group, metric, field), paper in _published(scenario, size).items():
            scored = "Pressure" if field else DOMAIN_NAMES[group]
            row: list[Cell] = [f"{scored} {METRIC_NAMES[metric]}"]
            for model in c.models:
                row += [Number.over(model.values(group, metric, field))]
                row += [number(paper.get(model.kind), ".6f")]
            rows.append(row)
        caption = (
            "The paper is Rautela et al. (2026). It does not state its strides, and its experiment "
            "scores may predate data version 2.0.1, which corrected units. Its runs use the "
            f"words {scenario},{size} and no other settings. Ours are described above."
        )
        columns = [(model.label, who) for model in c.models for who in ("ours", "paper")]
        title = f"Comparison with the published scores of size {size}"
        yield Table(f"published-{size}", title, caption, [("", "Score"), *columns], rows)


def _published(scenario: str, size: str) -> dict[tuple[str, str, str], dict[str, float]]:
    """The paper's scores by (group, metric, field), and then by protocol."""
    *balanced, tuned, joint = _HEADLINES[scenario, size]
    scores = {("balanced", "rmse", ""): dict(zip(_CYLINDER_TI, balanced, strict=True))}
    if (scenario, size) == ("cylinder", "Ti"):
        keys = [(group, metric, "") for group in DOMAIN_NAMES for metric in METRIC_NAMES]
        scores = {key: {p: row[i] for p, row in _CYLINDER_TI.items()} for i, key in enumerate(keys)}
    return {**scores, ("sim", "rmse", "p"): {"sim_to_exp": tuned, "joint": joint}}
