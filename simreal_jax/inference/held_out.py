"""What a run knows of its inputs and errors: saved with it, or else measured on its store."""

import contextlib
import dataclasses
import functools
import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from simreal_jax.data.dataset import Dataset
from simreal_jax.data.pipeline import Fields
from simreal_jax.errors import UserError, listing
from simreal_jax.evaluation.error_fitting import fit_error_model
from simreal_jax.evaluation.error_models import ErrorModel, Usual
from simreal_jax.evaluation.scoring import saved_error_model, trials_of
from simreal_jax.evaluation.traits import usual_inputs
from simreal_jax.runs.weights import Weights
from simreal_jax.tasks.run_data import own_dataset

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class HeldOut:
    """The record of one forecasting method of a run."""

    weights: Weights | None
    measured: dict[tuple, Any]  # what earlier forecasts have measured on the store
    store: str | os.PathLike[str] | None = None  # where the store is, if it has moved
    method: str = "network"
    baseline: Callable[[Fields], Fields] | None = None

    @property
    def has_store(self) -> bool:
        """Whether the model knows its data. An export does not."""
        return bool(self.weights and self.weights.manifest.contents)

    @functools.cached_property
    def dataset(self) -> Dataset:
        """The run's own data."""
        if not (self.weights and self.has_store):
            raise UserError("A baseline needs the run's data, so give the run and not an export.")
        store = os.fspath(self.store) if self.store else None
        return own_dataset("the run", self.weights.manifest, store)

    def grids(self) -> dict[str, tuple[int, ...]]:
        """The grid of each domain, for a run that did not record it."""
        with contextlib.suppress(UserError, OSError):
            return {domain: self.dataset.grid(domain) for domain in self.dataset.fields}
        return {}

    def usual(self, domain: str) -> Usual | None:
        """What the domain's windows are like, if that can be known."""
        for model in self.weights.error_models if self.weights else ():
            if model.domain == domain and model.usual:
                return model.usual
        if (domain,) not in self.measured:
            with contextlib.suppress(UserError, OSError):
                if domain in self.dataset.fields:
                    self.measured[domain,] = usual_inputs(self.dataset, domain)
        return self.measured.get((domain,))

    def errors(self, domain: str, given: Sequence[str]) -> ErrorModel | str:
        """The errors on this domain with these input fields, or else why they are not known."""
        if not self.weights:
            return "This model has no record of its errors. Load a run with `simreal_jax.load`."
        if not {*given} <= {*self.weights.manifest.fields.get(domain, ())}:
            return f"No domain of the run has all of {listing(given)}. Take fewer with `fields`."
        if not self.baseline and (saved := saved_error_model(self.weights, domain, given)):
            return saved
        if not self.has_store:
            return (
                f"This exported model has no intervals for an input of {listing(given)}. Give the "
                "run instead, which can calibrate them, or export it again."
            )
        if (key := (self.method, domain, *given)) not in self.measured:
            try:
                trials = trials_of(self.dataset, domain, self.weights, given)
                if step := self.baseline:
                    trials = dataclasses.replace(trials, forecast=lambda b: step(b.inputs))
                _log.info("Measuring this forecast's errors on the validation data of %s.", domain)
                self.measured[key] = fit_error_model(trials)
            except (UserError, OSError) as error:
                return str(error)
        return self.measured[key]
