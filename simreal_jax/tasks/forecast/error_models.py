"""What is known of a forecast's errors on held-out data. A run keeps it in `Fitted.intervals`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from jaxtyping import Float

from simreal_jax.data.json_files import parsed
from simreal_jax.evaluation.intervals import Calibration
from simreal_jax.models.members import Gains
from simreal_jax.runs.weights import Weights


@dataclass(frozen=True)
class Maps:
    """What one field was like at each point of the training windows."""

    mean: Float[np.ndarray, "y x"]
    spread: Float[np.ndarray, "y x"]  # the mean distance from the mean
    error: Float[np.ndarray, "2 y x"]  # the mean |error| in each half of a forecast


@dataclass(frozen=True)
class FieldErrors:
    """One field's errors. The axis `mapped` is 1 for bounds that use the maps, and otherwise 0."""

    maps: Maps
    calibrations: tuple[tuple[Calibration, ...], ...]  # by `mapped` and block; a group is a lead
    fluctuations: Float[np.ndarray, "mapped level"]  # quantiles of (truth − mean) / spread
    constant: Float[np.ndarray, " level"]  # quantiles of the error itself, in the first block
    constant_per_lead: Float[np.ndarray, "lead level"]

    @property
    def evidence(self) -> float:
        """The number of independent values behind each quantile."""
        return self.calibrations[0][0].evidence


@dataclass(frozen=True)
class UsualField:
    """What one field was like in a sample of the training and validation windows."""

    mean: Float[np.ndarray, "y x"]
    variance: Float[np.ndarray, "y x"]
    traits: Float[np.ndarray, "window trait"]  # see tasks/forecast/traits.py


@dataclass(frozen=True)
class Usual:
    """The inputs that the errors hold for."""

    trajectories: tuple[int, ...]  # a number for the trajectory of each window
    parameters: Mapping[str, tuple[float, float]]  # the lowest and highest value of each
    fields: Mapping[str, UsualField]


@dataclass(frozen=True)
class ErrorModel:
    """The errors of one forecast on one domain, when it is given these fields."""

    domain: str
    given: tuple[str, ...]
    windows: int  # the number of validation windows that were used
    leads: int  # the number of frames ahead that were calibrated
    horizon: int  # the number of frames for which the forecast beat the mean field
    fields: Mapping[str, FieldErrors]  # for the given fields and those inferred from them
    usual: Usual | None = None
    gains: Mapping[str, Gains] = field(default_factory=dict)  # by field, if there are members
    energy: float | None = None  # of their long rollouts, as a share of the flow's


def error_models(weights: Weights) -> tuple[ErrorModel, ...]:
    """Those that were saved with the weights."""
    return parsed(tuple[ErrorModel, ...], weights.fitted.intervals, Path("fitted.npz"))


def saved_error_model(weights: Weights, domain: str, given: Sequence[str]) -> ErrorModel | None:
    """The error model for these input fields, if one was saved with the weights."""
    alike = (m for m in error_models(weights) if m.domain == domain and {*m.given} == {*given})
    return next(alike, None)
