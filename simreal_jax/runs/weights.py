"""The weights of one step with their manifest, and the .npz file that holds both."""

import dataclasses
import json
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from simreal_jax.data.json_files import check_format, parsed
from simreal_jax.data.pipeline import data_mesh, replicated
from simreal_jax.errors import UserError
from simreal_jax.models.layers import Params
from simreal_jax.runs import upgrade
from simreal_jax.runs.fitted import Fitted
from simreal_jax.runs.manifest import Manifest

FORMAT = 4


@dataclass(frozen=True)
class Weights:
    """A checkpoint without its optimiser."""

    manifest: Manifest
    step: int
    params: Params  # the network's
    fitted: Fitted

    @property
    def fields(self) -> tuple[str, ...]:
        """The fields that the model was trained on, in the order of their slots."""
        learned = self.manifest.learned_fields(self.step)
        return tuple(name for name in self.fitted.statistics.names if name in learned)

    @property
    def inferable(self) -> tuple[str, ...]:
        """The fields that the model was trained to forecast from the other fields."""
        return self.manifest.inferred_fields(self.step)

    def with_fitted(self, **changes: Any) -> "Weights":
        """A copy with other values for some attributes of `fitted`."""
        return dataclasses.replace(self, fitted=dataclasses.replace(self.fitted, **changes))


def write_weights(path: Path, weights: Weights) -> None:
    """Writes a file that is meant for sharing, so it leaves out paths and trajectory names."""
    spec = weights.manifest.config
    data = dataclasses.replace(spec.data, store="", val=(), test=())
    init = dataclasses.replace(spec.init, source=Path(spec.init.source).name)
    manifest = dataclasses.replace(
        weights.manifest, config=dataclasses.replace(spec, data=data, init=init), contents={}
    )
    about = {"format": FORMAT, "step": weights.step, "run": manifest.to_json()}
    arrays = flatten_dict(weights.params, sep="/") | weights.fitted.to_entries()
    with path.open("wb") as file:
        np.savez(file, about=json.dumps(about), **arrays)


def is_export(path: Path) -> bool:
    """Whether `write_weights` wrote this file."""
    with np.load(path) as saved:
        return json.loads(str(saved["about"])).keys() == {"format", "step", "run"}


def read_weights(path: Path) -> Weights:
    """Reads the weights onto every device. Checksums catch damage, and nothing is unpickled."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as saved:
            about = json.loads(str(saved["about"]))
            check_format(about, FORMAT, path)
            manifest, step = (
                Manifest.from_json(about["run"], path),
                parsed(int, about["step"], path),
            )
            params = unflatten_dict({k: saved[k] for k in saved if k != "about"}, sep="/")
            fitted = upgrade.fitted_of_export(about, params, saved, path)
            fitted = fitted or Fitted.from_entries(saved, path)
    except UserError:
        raise
    except (LookupError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise UserError(
            f"Cannot read {path} as a model ({error}). Give a run's work directory, or a whole "
            ".npz file from `simreal export`."
        ) from None
    params = jax.device_put(upgrade.network_weights(params), replicated(data_mesh()))
    return Weights(manifest, step, params, fitted)
