"""What is known of a model's errors on held-out data, and how it is kept in an .npz file."""

import dataclasses
import io
import json
import logging
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from simreal_jax.data.json_files import check_format, parsed
from simreal_jax.data.output import write_file

FORMAT = 2  # format 1 has no `evidence` and no `usual`
INTERVALS = "intervals.npz"  # in a run's work directory
# A few overlapping windows cannot show how much the errors of a whole frame change with time. So a
# validation window counts for at most this many independent values, however large its grid is.
EVIDENCE_PER_WINDOW = 5

_log = logging.getLogger(__name__)


class Maps(NamedTuple):
    """What one field was like at each point of the training windows."""

    mean: Float[np.ndarray, "y x"]
    spread: Float[np.ndarray, "y x"]  # the mean distance from the mean
    error: Float[np.ndarray, "2 y x"]  # the mean |error| in each half of a forecast


class FieldErrors(NamedTuple):
    """One field's errors. The axis `mapped` is 1 for bounds that use the maps, and otherwise 0."""

    maps: Maps
    regressions: Float[np.ndarray, "mapped block 3 feature"]
    quantiles: Float[np.ndarray, "mapped lead level"]  # of the error over its scale
    fluctuations: Float[np.ndarray, "mapped level"]  # quantiles of (truth − mean) / spread
    constant: Float[np.ndarray, " level"]  # quantiles of the error itself, in the first block
    constant_per_lead: Float[np.ndarray, "lead level"]
    evidence: Float[np.ndarray, ""]  # the number of independent values behind each quantile


class UsualField(NamedTuple):
    """What one field was like in a sample of the training and validation windows."""

    mean: Float[np.ndarray, "y x"]
    variance: Float[np.ndarray, "y x"]
    traits: Float[np.ndarray, "window trait"]  # see evaluation/traits.py


@dataclass(frozen=True)
class Usual:
    """The inputs that the errors hold for."""

    trajectories: tuple[int, ...]  # a number for the trajectory of each window
    parameters: Mapping[str, tuple[float, float]]  # the lowest and highest value of each
    fields: Mapping[str, Any]  # UsualField


@dataclass(frozen=True)
class ErrorModel:
    """The errors of one forecast on one domain, when it is given these fields."""

    domain: str
    given: tuple[str, ...]
    windows: int  # the number of validation windows that were used
    leads: int  # the number of frames ahead that were calibrated
    horizon: int  # the number of frames for which the forecast beat the mean field
    fields: Mapping[str, Any]  # FieldErrors, for the given fields and those inferred from them
    usual: Usual | None = None


def to_arrays(models: Sequence[ErrorModel], step: int) -> dict[str, Any]:
    """The entries of an .npz file that hold the error models of the weights of this step."""
    arrays: dict[str, Any] = {}
    described = []
    for i, model in enumerate(models):
        described.append(_described(model) | {"usual": model.usual and _described(model.usual)})
        for j, errors in enumerate(model.fields.values()):
            named = zip(_NAMES, [*errors.maps, *errors[1:]], strict=True)
            arrays |= {f"intervals/{i}/{j}/{name}": array for name, array in named}
        if model.usual:
            for j, usual in enumerate(model.usual.fields.values()):
                arrays |= {f"intervals/{i}/usual/{j}/{k}": x for k, x in usual._asdict().items()}
    about = {"format": FORMAT, "step": step, "models": described}
    return {"intervals/about": json.dumps(about), **arrays}


def from_arrays(saved: Mapping[str, Any], step: int, path: Path) -> tuple[ErrorModel, ...]:
    """The inverse of `to_arrays`. It gives nothing if they belong to another step."""
    about = json.loads(str(saved["intervals/about"]))
    check_format(about, FORMAT, path)
    if about["step"] != step:
        return ()
    models = parsed(tuple[ErrorModel, ...], about["models"], path)
    if about["format"] == 1:
        saved = dict(saved) | {
            f"intervals/{i}/{j}/evidence": np.array(EVIDENCE_PER_WINDOW * model.windows, float)
            for i, model in enumerate(models)
            for j in range(len(model.fields))
        }
    return tuple(_with_arrays(model, saved, f"intervals/{i}") for i, model in enumerate(models))


def _described(record: ErrorModel | Usual) -> dict[str, Any]:
    return vars(record) | {"fields": dict.fromkeys(record.fields)}


def _with_arrays(model: ErrorModel, saved: Mapping[str, Any], prefix: str) -> ErrorModel:
    fields, usual = {}, model.usual
    for j, field in enumerate(model.fields):
        mean, spread, error, *rest = (saved[f"{prefix}/{j}/{name}"] for name in _NAMES)
        fields[field] = FieldErrors(Maps(mean, spread, error), *rest)
    if usual:
        each = {
            field: UsualField(*(saved[f"{prefix}/usual/{j}/{key}"] for key in UsualField._fields))
            for j, field in enumerate(usual.fields)
        }
        usual = dataclasses.replace(usual, fields=each)
    return dataclasses.replace(model, fields=fields, usual=usual)


def write_error_models(run: Path, models: Sequence[ErrorModel], step: int) -> None:
    """Keeps the error models in the run, so that it gives intervals without its store."""
    np.savez(content := io.BytesIO(), **to_arrays(models, step))
    write_file(run / INTERVALS, content.getvalue())


def read_error_models(run: Path, step: int) -> tuple[ErrorModel, ...]:
    """Those that the run keeps for this step. They can be made again, so damage is no error."""
    if not (path := run / INTERVALS).exists():
        return ()
    try:
        with np.lib.npyio.NpzFile(io.BytesIO(path.read_bytes())) as saved:
            return from_arrays(saved, step, path)
    except (LookupError, TypeError, ValueError, zipfile.BadZipFile) as error:
        _log.info("Cannot read %s (%s), so the run's store is used instead.", path, error)
        return ()


_NAMES = (*Maps._fields, *FieldErrors._fields[1:])
