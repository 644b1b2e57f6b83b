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

FORMAT = 1
INTERVALS = "intervals.npz"  # in a run's work directory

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


@dataclass(frozen=True)
class ErrorModel:
    """The errors of one forecast on one domain, when it is given these fields."""

    domain: str
    given: tuple[str, ...]
    windows: int  # the number of validation windows that were used
    leads: int  # the number of frames ahead that were calibrated
    horizon: int  # the number of frames for which the forecast beat the mean field
    fields: Mapping[str, Any]  # FieldErrors, for the given fields and those inferred from them


def to_arrays(models: Sequence[ErrorModel], step: int) -> dict[str, Any]:
    """The entries of an .npz file that hold the error models of the weights of this step."""
    arrays: dict[str, Any] = {}
    described = []
    for i, model in enumerate(models):
        described.append(vars(model) | {"fields": dict.fromkeys(model.fields)})
        for j, errors in enumerate(model.fields.values()):
            named = zip(_NAMES, [*errors.maps, *errors[1:]], strict=True)
            arrays |= {f"intervals/{i}/{j}/{name}": array for name, array in named}
    about = {"format": FORMAT, "step": step, "models": described}
    return {"intervals/about": json.dumps(about), **arrays}


def from_arrays(saved: Mapping[str, Any], step: int, path: Path) -> tuple[ErrorModel, ...]:
    """The inverse of `to_arrays`. It gives nothing if they belong to another step."""
    about = json.loads(str(saved["intervals/about"]))
    check_format(about, FORMAT, path)
    if about["step"] != step:
        return ()

    def field(i: int, j: int) -> FieldErrors:
        mean, spread, error, *rest = (saved[f"intervals/{i}/{j}/{name}"] for name in _NAMES)
        return FieldErrors(Maps(mean, spread, error), *rest)

    return tuple(
        dataclasses.replace(model, fields={f: field(i, j) for j, f in enumerate(model.fields)})
        for i, model in enumerate(parsed(tuple[ErrorModel, ...], about["models"], path))
    )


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
        _log.warning("Cannot read %s (%s). Intervals will need the run's store.", path, error)
        return ()


_NAMES = (*Maps._fields, *FieldErrors._fields[1:])
