"""Joint simulation-experiment training of flow forecasters.

The names in `__all__` are the public API, which `docs/python.md` describes. Most are imported on
first use, so that the command line starts without loading JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

from simreal_jax.errors import UserError

if TYPE_CHECKING:
    from simreal_jax import config
    from simreal_jax.data.store import open_store as open_store
    from simreal_jax.evaluation.balanced import balanced_scores as balanced_scores
    from simreal_jax.evaluation.metrics import score as score
    from simreal_jax.inference.comparison import compare as compare
    from simreal_jax.inference.description import describe as describe
    from simreal_jax.inference.predictor import load as load
    from simreal_jax.inference.reconstruction import reconstruct as reconstruct
    from simreal_jax.models.network import Network as Network
    from simreal_jax.runs.torch_import import from_torch as from_torch
    from simreal_jax.sources.memory import add_trajectory as add_trajectory
    from simreal_jax.sources.recordings import read as read
    from simreal_jax.tasks.scoring import evaluate as evaluate
    from simreal_jax.training.problem import Problem as Problem
    from simreal_jax.training.run import train as train

_HOMES = {
    "Network": "models.network",
    "Problem": "training.problem",
    "add_trajectory": "sources.memory",
    "balanced_scores": "evaluation.balanced",
    "compare": "inference.comparison",
    "describe": "inference.description",
    "evaluate": "tasks.scoring",
    "from_torch": "runs.torch_import",
    "load": "inference.predictor",
    "open_store": "data.store",
    "read": "sources.recordings",
    "reconstruct": "inference.reconstruction",
    "score": "evaluation.metrics",
    "train": "training.run",
}
__all__ = ["UserError", "config", *_HOMES]


def __getattr__(name: str) -> Any:
    if name == "config":
        return importlib.import_module(f"{__name__}.config")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
