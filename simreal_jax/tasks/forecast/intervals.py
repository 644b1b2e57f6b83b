"""The bounds of a forecast from its error model, and their scores on held-out windows."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from simreal_jax.data.recording import Frames
from simreal_jax.data.splits import Windows
from simreal_jax.evaluation import conformal
from simreal_jax.evaluation.intervals import CURVE, SCORED_LEVEL, Block, Bounds, IntervalScorer
from simreal_jax.tasks.forecast.error_features import features, with_lead
from simreal_jax.tasks.forecast.error_models import ErrorModel, FieldErrors, Maps
from simreal_jax.tasks.forecast.trials import Trials

# In units of the flow's spread. A smaller error, as DMD has on a periodic flow, grows unseen.
_NARROWEST = 1e-4
_MOST_WINDOWS = 96


def bounds(
    errors: FieldErrors,
    inputs: Frames,
    fields: Frames,
    name: str,
    block: int,
    levels: Sequence[float],
    mapped: bool = True,
) -> list[Bounds]:
    """The lower and upper bounds at each level, for one of the `fields` in block number `block`.

    Past the calibrated leads, they are the usual range of the flow about its mean, which does not
    depend on the forecast. They are widened where needed to hold the forecast too.
    """
    row, forecast = int(mapped), fields[name]
    widths = [forecast[:0]] * len(levels)
    if block < len(errors.calibrations[row]):
        calibration = errors.calibrations[row][block]
        found = with_lead(features(inputs, fields, name, errors.maps, mapped), len(forecast))
        widths = calibration.half_widths([x[: len(calibration.quantiles)] for x in found], levels)
    near, far = np.split(forecast, [len(widths[0])])
    mean, spread = mean_and_spread(errors.maps, mapped)
    each, fluctuations = [], conformal.supported(errors.fluctuations[row], errors.evidence)
    for level, width in zip(levels, widths, strict=True):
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
    usual = conformal.highest_level(conformal.supported(errors.fluctuations, errors.evidence))
    return min(usual, *(each.highest_level for row in errors.calibrations for each in row))


def unsupported(model: ErrorModel, name: str, level: float) -> str:
    """Why this field cannot have bounds at this level, or "" if it can."""
    if level <= highest_level(errors := model.fields[name]):
        return ""
    return (
        f"The validation windows of {model.domain} overlap and are correlated, so they are worth "
        f"only {errors.evidence:.0f} independent value(s) of {name}. That is too few for a level "
        f"of {level:g}, which needs longer recordings or more held-out data in config.data.val."
    )


def scores(
    trials: Trials, model: ErrorModel, windows: Windows, blocks: int, shared: Sequence[str]
) -> dict[str, Any]:
    """The scores of the bounds of the `shared` fields together, and under "fields" of each."""
    for name in model.fields:
        if reason := unsupported(model, name, SCORED_LEVEL):
            return {"no_intervals": reason}
    levels = [p for p in CURVE if p <= min(map(highest_level, model.fields.values()))]
    scorer = IntervalScorer(blocks)
    ahead = trials.blocks(windows, _MOST_WINDOWS, members=trials.with_gains(model.gains))
    for number, block in enumerate(itertools.islice(ahead, blocks)):
        for trial, (name, errors) in itertools.product(block, model.fields.items()):
            forecast = trial.forecast[name]
            each = bounds(errors, trial.inputs, trial.forecast, name, number, levels)
            simpler = _of_constant_width(errors, forecast) if blocks == 1 else {}
            scorer.add(
                name, trial.target[name], dict(zip(levels, each, strict=True)), simpler, number
            )
    return scorer.result(shared)


def _of_constant_width(errors: FieldErrors, forecast: Block) -> dict[str, Bounds]:
    found = {}
    for kind, table in (
        ("constant", errors.constant),
        ("constant_per_lead", errors.constant_per_lead),
    ):
        width = conformal.at_level(conformal.supported(table, errors.evidence), SCORED_LEVEL)
        found[kind] = forecast - width.reshape(-1, 1, 1), forecast + width.reshape(-1, 1, 1)
    return found
