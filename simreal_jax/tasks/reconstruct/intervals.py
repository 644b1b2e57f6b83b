"""Intervals for a reconstruction, by split conformal prediction on validation windows.

The velocity's are calibrated on hidden vectors of the experiment, and the pressure's on the
simulation. They are in units of each field's standard deviation, so they suit other recordings.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Float
from scipy import ndimage

from simreal_jax.data.dataset import Dataset
from simreal_jax.data.pipeline import data_mesh, ordered_batches
from simreal_jax.data.recording import Frames
from simreal_jax.data.splits import Windows
from simreal_jax.evaluation import conformal
from simreal_jax.evaluation.error_models import EVIDENCE_PER_WINDOW
from simreal_jax.evaluation.intervals import CURVE, SCORED_LEVEL
from simreal_jax.evaluation.metrics import on_host
from simreal_jax.models.adaptation import FITTED
from simreal_jax.runs.weights import Weights
from simreal_jax.tasks.reconstruct.model import Corrector

_FEATURES = 5
_MOST_WINDOWS = 64
_MOST_VALUES = 2048  # from each window
_UNKNOWN = -1  # in place of a quantile for which there were too few values

Features = Float[np.ndarray, "feature *points"]


def unknown(fields: Sequence[str]) -> dict[str, np.ndarray]:
    """The arrays of a domain before any calibration."""
    shapes = {"scale": (3, _FEATURES), "quantiles": conformal.LEVELS.shape, "constant": (1,)}
    return {
        f"{name}_{key}": np.full(shape, _UNKNOWN, np.float32)
        for name in fields
        for key, shape in shapes.items()
    }


def features(inputs: Frames, name: str, estimate: np.ndarray, std: float) -> Features:
    """What tells the size of a field's error: gaps, small scales, the correction, and edges."""

    def near(x: np.ndarray, width: float = 1.5) -> np.ndarray:
        return ndimage.gaussian_filter(np.nan_to_num(np.float32(x)), (0.5, width, width))

    raw = next(x for key, x in sorted(inputs.items()) if key.endswith("_raw"))
    chain, gaps = inputs[f"{name}_chain"], np.isnan(raw) + 0 * inputs["edge"]
    small = chain - near(chain, 0.7) / np.maximum(near(np.isfinite(chain), 0.7), 1e-6)
    sizes = (np.log(near(np.abs(x)) / std + 1e-3) for x in (small, estimate - chain))
    return np.stack([near(gaps, 1), near(gaps, 2.5), *sizes, np.nan_to_num(inputs["edge"])])


def half_width(arrays: Mapping[str, Any], name: str, x: Features, level: float) -> np.ndarray:
    """In standard deviations. It is negative if the level could not be calibrated."""
    table = np.where((table := np.asarray(arrays[f"{name}_quantiles"])) < 0, -np.inf, table)
    return conformal.at_level(table, level) * conformal.scale(
        np.asarray(arrays[f"{name}_scale"]), x
    )


def calibrated(dataset: Dataset, domain: str, model: Weights) -> dict[str, np.ndarray]:
    """The scale is fitted on one half of the validation values, and its quantiles on the other."""
    arrays, windows = unknown(dataset.fields[domain]), dataset.windows[domain]["val"]
    for name, x, errors, _ in _samples(dataset, domain, model, windows):
        fit, held = np.array_split(np.random.default_rng(0).permutation(len(errors)), 2)
        arrays[f"{name}_scale"] = regression = conformal.fit_scale(x[:, fit], errors[fit])
        table = conformal.quantiles(errors[held] / conformal.scale(regression, x[:, held]))
        tables = np.stack([table, conformal.quantiles(errors)])
        table, overall = conformal.supported(tables, EVIDENCE_PER_WINDOW * len(windows))
        constant = conformal.at_level(overall, SCORED_LEVEL).reshape(1)
        for key, found in (("quantiles", table), ("constant", constant)):
            arrays[f"{name}_{key}"] = np.where(np.isfinite(found), found, _UNKNOWN)
    return arrays


def scores(
    dataset: Dataset, domain: str, model: Weights, windows: Windows, shared: Sequence[str]
) -> dict[str, Any]:
    """The coverage and interval scores of the `shared` fields, and under "fields" of each."""
    arrays = on_host(model.params[FITTED]).get(domain, {})
    values: dict[str, dict] = {}
    tables = [table for key, table in arrays.items() if key.endswith("_quantiles")]
    levels = [p for p in CURVE if all(conformal.at_level(table, p) >= 0 for table in tables)]
    for name, x, errors, std in _samples(dataset, domain, model, windows):
        if f"{name}_scale" not in arrays or SCORED_LEVEL not in levels:
            return {"no_intervals": f"{domain} has too few validation values for intervals."}
        values[name] = {p: np.abs(errors) <= half_width(arrays, name, x, p) for p in levels}
        widths = half_width(arrays, name, x, SCORED_LEVEL), arrays[f"{name}_constant"]
        for key, width in zip(("interval_score", "interval_score_constant"), widths, strict=True):
            values[name][key] = std * conformal.interval_score(-width, width, errors, SCORED_LEVEL)

    def means(names: Sequence[str]) -> dict[str, Any]:
        found = {
            key: float(np.concatenate([values[name][key] for name in names]).mean())
            for key in values[names[0]]
        }
        by_level = {str(p): found.pop(p) for p in levels}
        return {"coverage": by_level[str(SCORED_LEVEL)], **found, "coverage_by_level": by_level}

    return means(shared) | {"fields": {name: means([name]) for name in values}}


def _samples(
    dataset: Dataset, domain: str, model: Weights, windows: Windows
) -> Iterator[tuple[str, Features, np.ndarray, float]]:
    """For each field: features and errors at some valid targets, and the errors' unit."""
    corrector, size = model.forecaster.on(domain), model.manifest.config.batch_size
    assert isinstance(corrector, Corrector)
    known = max(corrector.statistics.domains, key=lambda each: each.name == domain)
    stds = {s.name: s.std for s in known.fields if s.name in dataset.fields[domain]}
    parts: dict[str, list] = {name: [] for name in stds}
    windows, rng = windows.thinned(_MOST_WINDOWS), np.random.default_rng(0)
    size += -size % jax.device_count()
    for batch in ordered_batches(dataset, domain, windows, size, data_mesh()):
        estimates = corrector.corrected(model.params, batch.inputs)
        whole = on_host((batch.inputs, estimates, batch.targets))
        for row in range(batch.windows):
            inputs, estimate, target = ({n: x[row] for n, x in each.items()} for each in whole)
            for name, std in stds.items():
                errors = ((target[name] - estimate[name]) / std).ravel()
                chosen = rng.permutation(np.flatnonzero(np.isfinite(errors)))[:_MOST_VALUES]
                x = features(inputs, name, estimate[name], std).reshape(_FEATURES, -1)
                parts[name].append(np.vstack([x[:, chosen], errors[chosen]]))
    for name, std in stds.items():
        rows = np.hstack(parts[name])
        yield name, rows[:-1], rows[-1], std
