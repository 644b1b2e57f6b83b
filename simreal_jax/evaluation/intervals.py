"""The calibrator of every task's intervals, and their scores. `conformal.py` has the method.

A task supplies only the features, which are numbers that tell where its errors are large.
"""

import collections
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from simreal_jax.evaluation import conformal

SCORED_LEVEL = 0.9
CURVE = (0.1, 0.3, 0.5, 0.7, 0.8, SCORED_LEVEL, 0.95, 0.99)  # the levels whose coverage is scored
# A few overlapping windows cannot show how much the errors of a whole frame change with time. So a
# validation window counts for at most this many independent values, however large its grid is.
EVIDENCE_PER_WINDOW = 5

Block = Float[np.ndarray, "time y x"]
Bounds = tuple[Block, Block]


class Sample(NamedTuple):
    """Held-out errors with their features. A group, such as a lead time, has its own quantiles."""

    features: Sequence[Float[np.ndarray, "#group value"]]
    errors: Float[np.ndarray, "group value"]


@dataclass(frozen=True)
class Calibration:
    """How far the errors of one field reach, at each level."""

    regression: conformal.Regression  # from the features to the error's scale
    quantiles: Float[np.ndarray, "group level"]  # of the error over its scale
    evidence: float  # the number of independent values behind each quantile

    @classmethod
    def of(cls, fit: Sample, held: Sample, evidence: float, groups: int = 1) -> "Calibration":
        """Fits the scale on one sample. The other gives the quantiles of its first `groups`."""
        x = np.stack(np.broadcast_arrays(*fit.features))
        regression = conformal.fit_scale(x.reshape(len(x), -1), fit.errors.ravel())
        ratios = held.errors / conformal.scale(regression, held.features)
        return cls(regression, np.stack([*map(conformal.quantiles, ratios[:groups])]), evidence)

    @property
    def highest_level(self) -> float:
        """The highest level that the evidence supports in every group, or 0."""
        return conformal.highest_level(conformal.supported(self.quantiles, self.evidence))

    def half_widths(self, features: Sequence[np.ndarray], levels: Sequence[float]) -> list[Block]:
        """For each level. The features' first axis is the group, unless there is only one."""
        table = conformal.supported(self.quantiles, self.evidence)
        scale = conformal.scale(self.regression, features)
        return [conformal.at_level(table, level)[:, None, None] * scale for level in levels]


class IntervalScorer:
    """Accumulates the scores of bounds by field and lead time, over `blocks` blocks of frames."""

    def __init__(self, blocks: int = 1) -> None:
        self._blocks = blocks
        self._sums: dict[str, dict] = collections.defaultdict(
            lambda: collections.defaultdict(float)
        )

    def add(
        self,
        name: str,
        truth: Block,
        by_level: Mapping[float, Bounds],
        simpler: Mapping[str, Bounds],
        block: int = 0,
    ) -> None:
        """Adds one block of one field. `simpler` has other kinds of bounds, to compare with."""
        valid, (lower, upper) = np.isfinite(truth), by_level[SCORED_LEVEL]
        values: dict[Any, np.ndarray] = {
            "count": valid,
            "interval_score": conformal.interval_score(lower, upper, truth, SCORED_LEVEL),
            "interval_width": upper - lower,
        }
        values |= {level: (a <= truth) & (truth <= b) for level, (a, b) in by_level.items()}
        for kind, ends in simpler.items():
            values[f"interval_score_{kind}"] = conformal.interval_score(*ends, truth, SCORED_LEVEL)
        is_here = np.arange(self._blocks) == block
        for key, x in values.items():
            self._sums[name][key] += np.outer(is_here, np.where(valid, x, 0).sum((1, 2))).ravel()

    def result(self, shared: Sequence[str]) -> dict[str, Any]:
        """The scores of the `shared` fields together, and under "fields" those of each."""
        sums = self._sums
        together = {key: np.sum([sums[name][key] for name in shared], 0) for key in sums[shared[0]]}
        if not together["count"].any():
            return {"no_intervals": "No window has a valid target, so the intervals have no score."}
        return _means(together) | {"fields": {name: _means(each) for name, each in sums.items()}}


def _means(sums: dict[Any, np.ndarray]) -> dict[str, Any]:
    counts = sums["count"]
    if not counts.any():
        return {}
    means = {key: float(x.sum() / counts.sum()) for key, x in sums.items() if key != "count"}
    by_lead = zip(sums[SCORED_LEVEL], counts, strict=True)
    return {
        "coverage": means[SCORED_LEVEL],
        **{key: mean for key, mean in means.items() if isinstance(key, str)},
        "coverage_by_lead": [float(inside / n) if n else None for inside, n in by_lead],
        "coverage_by_level": {str(p): mean for p, mean in means.items() if isinstance(p, float)},
    }
