"""A forecasting method, and what is known of its inputs and errors.

That knowledge was saved with the run, or else it is measured on the run's store.
"""

import contextlib
import dataclasses
import functools
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from simreal_jax.data.dataset import Dataset
from simreal_jax.data.recording import Frames
from simreal_jax.errors import UserError, listing, unknown
from simreal_jax.inference.likeness import Reference
from simreal_jax.inference.rollout import Forecaster
from simreal_jax.models.baselines import methods
from simreal_jax.models.baselines.sampler import Sampler
from simreal_jax.models.model import Predict
from simreal_jax.runs.weights import Weights
from simreal_jax.tasks.forecast.error_fitting import fit_error_model
from simreal_jax.tasks.forecast.error_models import (
    ErrorModel,
    Usual,
    error_models,
    saved_error_model,
)
from simreal_jax.tasks.forecast.task import Forecasting
from simreal_jax.tasks.forecast.traits import usual_inputs
from simreal_jax.tasks.run_data import own_dataset

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Method:
    """The run's network, or one of the baselines that can be fitted to its store."""

    task: Forecasting
    weights: Weights
    measured: dict[tuple, Any]  # what earlier forecasts have fitted or measured on the store
    store: str | os.PathLike[str] | None = None  # where the store is, if it has moved
    name: str = "network"

    def __post_init__(self) -> None:
        if self.is_baseline and self.name not in methods.METHODS:
            raise unknown("method", self.name, ["network", *methods.METHODS])

    @property
    def is_baseline(self) -> bool:
        """Whether it does without the network."""
        return self.name != "network"

    def predictor(self, domain: str, given: Sequence[str]) -> Predict:
        """The forecast of these fields."""
        if not self.is_baseline:
            return self.task.predictor(self.weights)
        if (key := ("fitted", self.name, domain, *given)) not in self.measured:
            sampler = Sampler(self._dataset, domain, given)
            self.measured[key] = methods.fitted(sampler, [self.name])[self.name]
        return self.measured[key]

    def forecaster(
        self, reference: Reference, given: Sequence[str], infer: Sequence[str] = ()
    ) -> Forecaster:
        """That of the given fields, or else of those to `infer` from them."""
        best = (
            self.task.inferrer(self.weights, infer)
            if infer
            else self.predictor(reference.domain, given)
        )
        errors, members = reference.errors, self.task.members(self.weights, infer)
        if isinstance(errors, str) or not (errors.gains and members):
            return Forecaster(best)
        return Forecaster(best, dataclasses.replace(members, gains=errors.gains))

    def domains(self, inputs: Frames, allowed: Sequence[str]) -> list[str]:
        """Those of the `allowed` domains that have the input's fields and grid.

        The network also takes an input that suits none. A baseline has a mean field, and cannot.
        """
        fields, grid = self.weights.manifest.fields, inputs[min(inputs)].shape[1:]
        with_fields = [d for d in allowed if {*inputs} <= {*fields[d]}]
        if not self.is_baseline:
            found = with_fields or [*allowed]
            return [d for d in found if self._grid(d) == grid] or found
        if suited := [d for d in with_fields if self._dataset.grid(d) == grid]:
            return suited
        kinds = (f"{listing(fields[d])} on {self._dataset.grid(d)} in {d}" for d in allowed)
        raise UserError(
            f"The {self.name} baseline has a mean field, so it needs the view and grid of its "
            f"data: {'; '.join(kinds)}. The input has {listing(inputs)} on {grid}. Read it with "
            "`grid='exp'` and `store='DIR'`, or leave out `method`."
        )

    def reference(self, domain: str, given: Sequence[str]) -> Reference:
        """All that is known of the domain, for an input of these fields."""
        conditions = self.weights.manifest.conditions.get(domain)
        overall = {scale.name: scale for scale in self.weights.fitted.statistics.fields}
        return Reference(
            domain, conditions, self._usual(domain), self._errors(domain, given), overall
        )

    @functools.cached_property
    def _dataset(self) -> Dataset:
        if not self.weights.manifest.contents:
            raise UserError("A baseline needs the run's data, so give the run and not an export.")
        store = os.fspath(self.store) if self.store else None
        return own_dataset("the run", self.weights.manifest, store)

    def _grid(self, domain: str) -> tuple[int, ...] | None:
        if conditions := self.weights.manifest.conditions.get(domain):
            return conditions.grid
        usual = self._usual(domain)
        return next(iter(usual.fields.values())).mean.shape if usual else None

    def _usual(self, domain: str) -> Usual | None:
        for model in error_models(self.weights):
            if model.domain == domain and model.usual:
                return model.usual
        if (key := ("usual", domain)) not in self.measured:
            with contextlib.suppress(UserError, OSError):
                if domain in self._dataset.fields:
                    self.measured[key] = usual_inputs(self._dataset, domain)
        return self.measured.get(key)

    def _errors(self, domain: str, given: Sequence[str]) -> ErrorModel | str:
        """The errors on this domain with these input fields, or else why they are not known."""
        if not {*given} <= {*self.weights.manifest.fields.get(domain, ())}:
            return f"No domain of the run has all of {listing(given)}. Take fewer with `fields`."
        if not self.is_baseline and (saved := saved_error_model(self.weights, domain, given)):
            return saved
        if not self.weights.manifest.contents:
            return (
                f"This exported model has no intervals for an input of {listing(given)}. Give the "
                "run instead, which can calibrate them, or export it again."
            )
        if (key := ("errors", self.name, domain, *given)) not in self.measured:
            try:
                trials = self.task.trials(self._dataset, domain, self.weights, given)
                if self.is_baseline:
                    forecast = self.predictor(domain, given)
                    trials = dataclasses.replace(trials, forecast=forecast, members=None)
                _log.info("Measuring this forecast's errors on the validation data of %s.", domain)
                self.measured[key] = fit_error_model(trials)
            except (UserError, OSError) as error:
                return str(error)
        return self.measured[key]
