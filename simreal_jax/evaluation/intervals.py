"""The bounds of a forecast from its error model, and their scores on held-out windows."""

import collections
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from simreal_jax.data.splits import Windows
from simreal_jax.evaluation import conformal
from simreal_jax.evaluation.error_features import Block, features, with_lead
from simreal_jax.evaluation.error_models import ErrorModel, FieldErrors, Maps
from simreal_jax.evaluation.trials import Trial, Trials

SCORED_LEVEL = 0.9
CURVE = (0.1, 0.3, 0.5, 0.7, 0.8, SCORED_LEVEL, 0.95, 0.99)
# In units of the flow's spread. A smaller error, as DMD has on a periodic flow, grows unseen.
_NARROWEST = 1e-4
_MOST_WINDOWS = 96


def bounds(
    errors: FieldErrors,
    past: Block | None,
    forecast: Block,
    block: int,
    levels: Sequence[float],
    mapped: bool = True,
) -> list[tuple[Block, Block]]:
    """The lower and upper bounds at each level, for block number `block` of one field's rollout.

    Past the calibrated leads, they are the usual range of the flow about its mean, which does not
    depend on the forecast. They are widened where needed to hold the forecast too.
    """
    frames, row = len(forecast), int(mapped)
    table = _supported(errors, "quantiles")[row, block * frames : (block + 1) * frames]
    near, far = np.split(forecast, [len(table)])
    scale = near
    if len(near):
        found = with_lead(features(past, forecast, errors.maps, mapped), frames)
        scale = conformal.scale(errors.regressions[row, block], found)[: len(near)]
    mean, spread = mean_and_spread(errors.maps, mapped)
    each, fluctuations = [], _supported(errors, "fluctuations")[row]
    for level in levels:
        width = conformal.at_level(table, level)[:, None, None] * scale
        width = np.maximum(width, _NARROWEST * spread)
        usual = conformal.at_level(fluctuations, level) * spread
        lower = np.concatenate([near - width, np.minimum(far, mean - usual)])
        each.append((lower, np.concatenate([near + width, np.maximum(far, mean + usual)])))
    return each


def mean_and_spread(maps: Maps, mapped: bool) -> tuple[np.ndarray, np.ndarray]:
    """Those of each point, or else one pair for the whole field."""
    return (maps.mean, maps.spread) if mapped else (maps.mean.mean(), maps.spread.mean())


def highest_level(errors: FieldErrors) -> float:
    """The highest level that the validation windows support at every lead, or 0."""
    tables = np.concatenate([*_supported(errors, "quantiles"), _supported(errors, "fluctuations")])
    return float(conformal.LEVELS[np.isfinite(tables).all(0)].max(initial=0))


def unsupported(model: ErrorModel, name: str, level: float) -> str:
    """Why this field cannot have bounds at this level, or "" if it can."""
    if level <= highest_level(errors := model.fields[name]):
        return ""
    return (
        f"The validation windows of {model.domain} overlap and are correlated, so they are worth "
        f"only {errors.evidence:.0f} independent value(s) of {name}. That is too few for a level "
        f"of {level:g}, which needs longer recordings or more held-out data in config.data.val."
    )


def _supported(errors: FieldErrors, table: str) -> conformal.Quantiles:
    return conformal.supported(getattr(errors, table), float(errors.evidence))


def interval_scores(
    trials: Trials, model: ErrorModel, windows: Windows, blocks: int, shared: Sequence[str]
) -> dict[str, Any]:
    """The scores of the bounds of the `shared` fields together, and under "fields" of each."""
    for name in model.fields:
        if reason := unsupported(model, name, SCORED_LEVEL):
            return {"no_intervals": reason}
    levels = [p for p in CURVE if p <= min(map(highest_level, model.fields.values()))]
    totals: dict[str, dict] = {name: collections.defaultdict(float) for name in model.fields}
    for number, block in enumerate(itertools.islice(trials.blocks(windows, _MOST_WINDOWS), blocks)):
        for trial, (name, errors) in itertools.product(block, model.fields.items()):
            for key, sums in _sums(trial, name, errors, number, levels, blocks == 1).items():
                totals[name][key] += np.outer(np.arange(blocks) == number, sums).ravel()
    together = {key: np.sum([totals[f][key] for f in shared], 0) for key in totals[shared[0]]}
    return _means(together) | {"fields": {name: _means(sums) for name, sums in totals.items()}}


def _sums(
    trial: Trial,
    name: str,
    errors: FieldErrors,
    block: int,
    levels: Sequence[float],
    with_constants: bool,
) -> dict[Any, np.ndarray]:
    """Sums over the valid points of each frame. Under each level is the number that it covers."""
    forecast, truth = trial.forecast[name], trial.target[name]
    each = bounds(errors, trial.inputs.get(name), forecast, block, levels)
    valid, (lower, upper) = np.isfinite(truth), each[levels.index(SCORED_LEVEL)]
    values: dict[Any, np.ndarray] = {
        "count": valid,
        "interval_score": conformal.interval_score(lower, upper, truth, SCORED_LEVEL),
        "interval_width": upper - lower,
    }
    values |= {p: (a <= truth) & (truth <= b) for p, (a, b) in zip(levels, each, strict=True)}
    for kind in ("constant", "constant_per_lead") if with_constants else ():
        width = conformal.at_level(_supported(errors, kind), SCORED_LEVEL).reshape(-1, 1, 1)
        ends = forecast - width, forecast + width
        values[f"interval_score_{kind}"] = conformal.interval_score(*ends, truth, SCORED_LEVEL)
    return {
        key: np.count_nonzero(x, (1, 2)) if x.dtype == bool else np.where(valid, x, 0).sum((1, 2))
        for key, x in values.items()
    }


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
