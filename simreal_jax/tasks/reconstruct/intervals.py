"""Intervals for a reconstruction, by split conformal prediction on validation windows.

The velocity's are calibrated on hidden vectors of the experiment, and the pressure's on the
simulation. They are in units of each field's standard deviation, so they suit other recordings.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy import ndimage

from simreal_jax.data.dataset import Dataset
from simreal_jax.data.json_files import parsed
from simreal_jax.data.pipeline import data_mesh, ordered_batches, scoring_size
from simreal_jax.data.recording import Frames
from simreal_jax.data.splits import Windows
from simreal_jax.evaluation import conformal
from simreal_jax.evaluation.intervals import (
    CURVE,
    EVIDENCE_PER_WINDOW,
    SCORED_LEVEL,
    Calibration,
    IntervalScorer,
    Sample,
)
from simreal_jax.evaluation.metrics import on_host
from simreal_jax.models.model import Predict
from simreal_jax.runs.weights import Weights

_MOST_WINDOWS = 64
_MOST_VALUES = 2048  # from each window

Features = Float[np.ndarray, "feature *points"]


@dataclass(frozen=True)
class FieldErrors:
    """The errors of one field in one domain. A run keeps them in `Fitted.intervals`."""

    domain: str
    name: str
    calibration: Calibration
    constant: Float[np.ndarray, " level"]  # quantiles of the error itself
    ratio: float | None = None  # of its RMS value to that of the classical reconstruction


def saved_errors(weights: Weights, domain: str) -> list[FieldErrors]:
    """Those that were saved with the weights."""
    saved = parsed(tuple[FieldErrors, ...], weights.fitted.intervals, Path("fitted.npz"))
    return [errors for errors in saved if errors.domain == domain]


def features(inputs: Frames, name: str, estimate: np.ndarray, std: float) -> Features:
    """What tells the size of a field's error: gaps, small scales, the correction, and edges."""

    def near(x: np.ndarray, width: float = 1.5) -> np.ndarray:
        return ndimage.gaussian_filter(np.nan_to_num(np.float32(x)), (0.5, width, width))

    raw = next(x for key, x in sorted(inputs.items()) if key.endswith("_raw"))
    chain, gaps = inputs[f"{name}_chain"], np.isnan(raw) + 0 * inputs["edge"]
    small = chain - near(chain, 0.7) / np.maximum(near(np.isfinite(chain), 0.7), 1e-6)
    sizes = (np.log(near(np.abs(x)) / std + 1e-3) for x in (small, estimate - chain))
    return np.stack([near(gaps, 1), near(gaps, 2.5), *sizes, np.nan_to_num(inputs["edge"])])


def calibrated(
    examples: Dataset, domain: str, weights: Weights, predict: Predict
) -> list[FieldErrors]:
    """The scale is fitted on one half of the validation values, and its quantiles on the other."""
    found, windows = [], examples.windows[domain]["val"]
    for name, x, errors, _ in _samples(examples, domain, windows, weights, predict):
        halves = np.array_split(np.random.default_rng(0).permutation(len(errors)), 2)
        fit, held = (Sample([*x[:, None, half]], errors[None, half]) for half in halves)
        calibration = Calibration.of(fit, held, EVIDENCE_PER_WINDOW * len(windows))
        found.append(FieldErrors(domain, name, calibration, conformal.quantiles(errors)))
    return found


def errors_of(
    examples: Dataset, domain: str, weights: Weights, predict: Predict
) -> dict[str, Float[np.ndarray, " value"]]:
    """For each field, the errors at some validation values, which are the same for any model."""
    windows = examples.windows[domain]["val"]
    return {n: errors for n, _, errors, _ in _samples(examples, domain, windows, weights, predict)}


def scores(
    examples: Dataset,
    domain: str,
    windows: Windows,
    weights: Weights,
    predict: Predict,
    shared: Sequence[str],
) -> dict[str, Any]:
    """The coverage and interval scores of the `shared` fields, and under "fields" of each."""
    known = saved_errors(weights, domain) or calibrated(examples, domain, weights, predict)
    by_name, highest = {e.name: e for e in known}, min(e.calibration.highest_level for e in known)
    if highest < SCORED_LEVEL:
        return {"no_intervals": f"{domain} has too few validation values for intervals."}
    scorer, levels = IntervalScorer(), [level for level in CURVE if level <= highest]
    for name, x, errors, std in _samples(examples, domain, windows, weights, predict):
        calibration = by_name[name].calibration
        widths = (std * width for width in calibration.half_widths([*x], levels))
        table = conformal.supported(by_name[name].constant, calibration.evidence)
        constant = std * conformal.at_level(table, SCORED_LEVEL)
        bounds = {level: (-width, width) for level, width in zip(levels, widths, strict=True)}
        scorer.add(name, std * errors[None, None], bounds, {"constant": (-constant, constant)})
    found = scorer.result(shared)
    for each in (found, *found.get("fields", {}).values()):
        each.pop("coverage_by_lead", None)  # a reconstruction has no lead time
    return found


def _samples(
    examples: Dataset, domain: str, windows: Windows, weights: Weights, predict: Predict
) -> Iterator[tuple[str, Features, np.ndarray, float]]:
    """For each field: features and errors at some valid targets, and the errors' unit."""
    scales, size = weights.fitted.statistics.own_scales(domain), weights.manifest.config.batch_size
    stds = {s.name: s.std for s in scales if s.name in examples.fields[domain]}
    parts: dict[str, list] = {name: [] for name in stds}
    windows, rng = windows.thinned(_MOST_WINDOWS), np.random.default_rng(0)
    size = scoring_size(examples, domain, size)
    for batch in ordered_batches(examples, domain, windows, size, data_mesh()):
        whole = on_host((batch.inputs, predict(batch), batch.targets))
        for row in range(batch.windows):
            inputs, estimate, target = ({n: x[row] for n, x in each.items()} for each in whole)
            for name, std in stds.items():
                errors = ((target[name] - estimate[name]) / std).ravel()
                chosen = rng.permutation(np.flatnonzero(np.isfinite(errors)))[:_MOST_VALUES]
                x = features(inputs, name, estimate[name], std).reshape(-1, len(errors))
                parts[name].append(np.vstack([x[:, chosen], errors[chosen]]))
    for name, std in stds.items():
        rows = np.hstack(parts[name])
        yield name, rows[:-1], rows[-1], std
