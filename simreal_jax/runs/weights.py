"""The weights of one step with their manifest, and the .npz file that holds both."""

import dataclasses
import functools
import json
import zipfile
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from simreal_jax.data.json_files import check_format, parsed
from simreal_jax.data.pipeline import data_mesh, replicated
from simreal_jax.errors import UserError
from simreal_jax.evaluation.error_models import ErrorModel, from_arrays, to_arrays
from simreal_jax.models.layers import Params
from simreal_jax.runs.manifest import Manifest
from simreal_jax.tasks.forecast.model import Forecaster
from simreal_jax.tasks.reconstruct.model import model_of

FORMAT = 2  # format 1 has no error models; those of format 2 have their own version


@dataclass(frozen=True)
class Weights:
    """A checkpoint without its optimiser."""

    manifest: Manifest
    step: int
    params: Params
    error_models: tuple[ErrorModel, ...] = ()  # those that were saved with these weights

    @functools.cached_property
    def forecaster(self) -> Forecaster:
        """The model that these weights belong to."""
        return _forecaster(self.manifest)

    @property
    def fields(self) -> tuple[str, ...]:
        """The fields that the model was trained on."""
        return self.manifest.learned_fields(self.step)

    @property
    def inferable(self) -> tuple[str, ...]:
        """The fields that the model was trained to forecast from the other fields."""
        return self.manifest.inferred_fields(self.step)


def _forecaster(manifest: Manifest) -> Forecaster:
    return model_of(manifest.config, manifest.statistics)


def shapes_of(manifest: Manifest) -> Params:
    """The tree of a run's weights, with a shape and a dtype for each leaf."""
    return _forecaster(manifest).shapes(manifest.config.init)


def write_weights(path: Path, weights: Weights) -> None:
    """Writes a file that is meant for sharing, so it leaves out paths and trajectory names."""
    spec = weights.manifest.config
    data = dataclasses.replace(spec.data, store="", val=(), test=())
    init = dataclasses.replace(spec.init, source=Path(spec.init.source).name)
    manifest = dataclasses.replace(
        weights.manifest, config=dataclasses.replace(spec, data=data, init=init), contents={}
    )
    about = {"format": FORMAT, "step": weights.step, "run": manifest.to_json()}
    arrays = flatten_dict(weights.params, sep="/") | to_arrays(weights.error_models, weights.step)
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
            manifest, arrays = Manifest.from_json(about["run"], path), {}
            step = parsed(int, about["step"], path)
            for name, like in flatten_dict(shapes_of(manifest), sep="/").items():
                arrays[name] = saved[name]
                if arrays[name].shape != like.shape:
                    raise ValueError(f"{name} is not of shape {like.shape}")
            error_models = from_arrays(saved, step, path) if about["format"] > 1 else ()
    except UserError:
        raise
    except (LookupError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise UserError(
            f"Cannot read {path} as a model ({error}). Give a run's work directory, or a whole "
            ".npz file from `simreal export`."
        ) from None
    params = jax.device_put(unflatten_dict(arrays, sep="/"), replicated(data_mesh()))
    return Weights(manifest, step, params, error_models)
