"""Forecasting, with the recipes `paper`, `tuned` and `lab`."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from simreal_jax.config.specs import LabSpec
from simreal_jax.data.dataset import Dataset, unmeasured_fields
from simreal_jax.data.pipeline import data_mesh, ordered_batches, scoring_size
from simreal_jax.data.splits import Framing, Windows
from simreal_jax.data.statistics import Statistics
from simreal_jax.errors import UserError
from simreal_jax.evaluation.scoring import Scores, score_domain
from simreal_jax.models.baselines import ensemble, methods
from simreal_jax.models.baselines.sampler import Sampler
from simreal_jax.models.members import Members, Perturbations
from simreal_jax.models.model import Compiled, Model, Predict
from simreal_jax.models.network import Network
from simreal_jax.models.symmetries import Mirrors, RandomSymmetry
from simreal_jax.models.wrappers import Inferring, Scales
from simreal_jax.runs.fitted import Fitted
from simreal_jax.runs.weights import Weights
from simreal_jax.tasks.base import Augmentation, Baseline, FieldNames, Task
from simreal_jax.tasks.forecast import intervals, member_scores, model, offsets
from simreal_jax.tasks.forecast.augmentation import SimulationFaults, ZeroFilling
from simreal_jax.tasks.forecast.error_fitting import TooLittleDataError, fit_error_model
from simreal_jax.tasks.forecast.error_models import error_models, saved_error_model
from simreal_jax.tasks.forecast.scales import describe
from simreal_jax.tasks.forecast.traits import usual_inputs
from simreal_jax.tasks.forecast.trials import Trials
from simreal_jax.waiting import progress

_ENSEMBLE_WINDOWS = 48  # of the validation split
# Playing a viscous flow backwards is not exact. It pays only after this many passes over the data.
_PASSES_FORWARDS = 8


class Forecasting(Task):
    """From some frames, predict as many that follow them."""

    options = ("augment.", "lab.", "data.parameters", "data.zero_fill", "model.residual")
    chapters = ("Forecasts", "Flow statistics")
    known_baselines: ClassVar[Mapping[str, Baseline]] = {
        "persistence": Baseline("Persistence", "Persistence repeats the last input frame."),
        "mean": Baseline("Mean field", "The mean field is the time mean of the training data."),
        "dmd": Baseline("DMD", "DMD advances POD modes."),
        "taylor": Baseline("Taylor", "Taylor carries the fluctuations along with the mean flow."),
        "linear": Baseline("Linear", "Linear is a regression on each point's neighbours."),
    }

    @property
    def summary(self) -> str:
        return f"from {self.spec.data.frames} frames, forecast the next {self.spec.data.frames}"

    @property
    def advice(self) -> str:
        if self.fits_each_domain or self.spec.init.source:
            return ""
        return f"Try the lab recipe, which includes the baselines, as in {self.spec.protocol}:lab."

    def framing(self, fields: Sequence[str] = ()) -> Framing:
        return Framing(self.spec.data.frames, lead=self.spec.data.frames)

    def augmentations(
        self, network: Network, statistics: Statistics, fields: FieldNames
    ) -> tuple[Augmentation, ...]:
        steps: list[Augmentation] = []
        if self.spec.lab.symmetries:
            mirrors, both_ways = (
                Mirrors.of(statistics),
                (d for d in statistics.domains if d.reversed),
            )
            steps.append(
                RandomSymmetry(mirrors, network.is_convolutional, tuple(d.name for d in both_ways))
            )
        steps.append(
            SimulationFaults(self.spec.augment, unmeasured_fields(fields), statistics.origins)
        )
        if self.spec.data.zero_fill:
            steps.append(ZeroFilling(statistics.names))
        return tuple(steps)

    def planes(self, statistics: Statistics, fields: Sequence[str]) -> int:
        return super().planes(statistics, fields) + self.spec.lab.cleaning

    def model(self, network: Network, statistics: Statistics) -> Model:
        return model.for_training(self.spec, network, statistics)

    def noise(self, statistics: Statistics) -> Perturbations | None:
        return Perturbations(statistics, self.spec.data.frames) if self.spec.lab.noise else None

    def scales(self, statistics: Statistics) -> Scales:
        return model.scales(self.spec, statistics)

    def predictor(self, weights: Weights, is_random: bool = False) -> Predict:
        """It leaves out the fields that it was not trained on."""
        network, fitted = self.network_alone(weights, is_random), weights.fitted
        if fitted.baselines:
            whole = ensemble.Ensemble(network, fitted.statistics)
            return _taking(weights.fields, whole, (weights.params, fitted.baselines))
        return _taking(weights.fields, network, weights.params)

    def inferrer(self, weights: Weights, names: Sequence[str], is_random: bool = False) -> Predict:
        """Forecasts the named fields from the other fields alone."""
        inferring = Inferring(self.network_alone(weights, is_random), tuple(names))
        return _taking(weights.fields, inferring, weights.params)

    def members(self, weights: Weights, inferred: Sequence[str] = ()) -> Members | None:
        """Those of the given and the `inferred` fields, if any. They still need their gains."""
        if not (noise := self.noise(weights.fitted.statistics)):
            return None
        first, later = (self._with_inferred(weights, inferred, each) for each in (False, True))
        return Members(first, later, functools.partial(Compiled(noise), weights.params), {})

    def _with_inferred(self, weights: Weights, names: Sequence[str], is_random: bool) -> Predict:
        direct, infer = self.predictor(weights, is_random), self.inferrer(weights, names, is_random)
        return (lambda batch: direct(batch) | infer(batch)) if names else direct

    def network_alone(self, weights: Weights, is_random: bool = False) -> Model:
        """The finished model without its ensemble."""
        network = self.trained_network(weights)
        return model.for_use(self.spec, network, weights.fitted.statistics, is_random)

    @property
    def fits_each_domain(self) -> bool:
        return self.spec.lab != LabSpec()

    def fit(self, examples: Dataset, statistics: Statistics) -> Fitted:
        domains, baselines = [], {}
        if self.fits_each_domain:
            for domain in progress(examples.fields, doing="Fitting the baselines", unit="domain"):
                found = describe(domain, sampler := Sampler(examples, domain))
                drawn, windows = self.spec.steps * self.spec.batch_size, examples.windows[domain]
                is_scarce = drawn > _PASSES_FORWARDS * len(windows["train"])
                domains.append(dataclasses.replace(found, reversed=is_scarce))
                if self.spec.lab.ensemble:
                    baselines[domain] = ensemble.fit(sampler)
        origins = offsets.origins(self.spec, statistics, examples.fields)
        return Fitted(
            dataclasses.replace(statistics, domains=(*domains,), origins=origins), baselines
        )

    def refit(self, examples: Dataset, weights: Weights) -> Weights:
        """A domain that has not been trained on keeps the network alone, to be scored zero-shot."""
        baselines, mesh = dict(weights.fitted.baselines), data_mesh()
        for domain in sorted(baselines.keys() & weights.manifest.domains_by(weights.step)):
            network, arrays, products = self.network_alone(weights), baselines[domain], []
            windows = examples.windows[domain]["val"].thinned(_ENSEMBLE_WINDOWS)
            size = scoring_size(examples, domain, self.spec.batch_size)
            batches = ordered_batches(examples, domain, windows, size, mesh)
            total = math.ceil(len(windows) / size)
            for batch in progress(batches, doing=f"Weighing the ensemble of {domain}", total=total):
                forecast = network(weights.params, batch)
                found = ensemble.error_products(arrays, batch.inputs, forecast, batch.targets)
                products.append(np.asarray(found, float))
            baselines[domain] = arrays | ensemble.weights_from(np.sum(products, 0))
        return weights.with_fitted(baselines=baselines)

    def calibrate(self, examples: Dataset, weights: Weights) -> tuple[tuple[Any, ...], list[str]]:
        """For an input of all a domain's fields, and for one from which the others are inferred."""
        found, reasons = [], []
        for domain, fields in progress(examples.fields.items(), doing="Calibrating", unit="domain"):
            known = tuple(name for name in fields if name in weights.fields)
            measured = tuple(name for name in known if name not in weights.inferable)
            usual = usual_inputs(examples, domain)
            for given in filter(None, dict.fromkeys([known, measured])):
                try:
                    saved = saved_error_model(weights, domain, given)
                    errors = saved or fit_error_model(self.trials(examples, domain, weights, given))
                    found.append(dataclasses.asdict(dataclasses.replace(errors, usual=usual)))
                except TooLittleDataError as error:
                    reasons.append(str(error))
        return tuple(found), list(dict.fromkeys(reasons))

    def is_calibrated(self, weights: Weights) -> bool:
        return any(errors.usual for errors in error_models(weights))

    def trials(
        self, examples: Dataset, domain: str, weights: Weights, given: Sequence[str] | None = None
    ) -> Trials:
        """Forecasts from the `given` fields, or else from all. They infer what else they can."""
        known = [name for name in examples.fields[domain] if name in weights.fields]
        given = [name for name in known if given is None or name in given]
        inferred = [name for name in known if name in weights.inferable and name not in given]
        predict = self._with_inferred(weights, inferred, is_random=False)
        size = scoring_size(examples, domain, self.spec.batch_size)
        return Trials(examples, domain, predict, given, size, self.members(weights, inferred))

    def faults(self, statistics: Statistics, fields: FieldNames) -> list[str]:
        return [*offsets.zero_fill_faults(self.spec, statistics, fields)]

    def check_weights(self, weights: Weights, examples: Dataset, source: object) -> None:
        if (cleaning := weights.manifest.config.lab.cleaning) != self.spec.lab.cleaning:
            raise UserError(
                f"{source} was trained with another lab.cleaning. To start from it, use its "
                f"recipe, or set config.lab.cleaning={cleaning}."
            )

    def baselines(self, examples: Dataset, domain: str) -> dict[str, Predict]:
        return methods.baselines(examples, domain)

    def other_scores(
        self, examples: Dataset, domain: str, windows: Windows, weights: Weights
    ) -> Scores:
        """Under "inferred", the scores of the fields that it can forecast from the others."""
        if not (names := tuple(n for n in weights.inferable if n in examples.fields[domain])):
            return {}
        entrant = {"": self.inferrer(weights, names)}
        scores = score_domain(examples, domain, windows, self.spec.batch_size, entrant, names)
        return {"inferred": scores[""]["fields"]}

    def interval_scores(
        self,
        examples: Dataset,
        domain: str,
        windows: Windows,
        weights: Weights,
        shared: Sequence[str],
        blocks: int,
    ) -> Scores:
        trials = self.trials(examples, domain, weights)
        try:
            errors = saved_error_model(weights, domain, trials.given)
            errors = errors or fit_error_model(trials, blocks)
        except TooLittleDataError as error:
            return {"no_intervals": str(error)}
        found = intervals.scores(trials, errors, windows, blocks, shared)
        if members := trials.with_gains(errors.gains):
            found |= member_scores.scores(trials, members, windows, blocks, shared)
        return found


def _taking(fields: Sequence[str], model: Model, weights: Any) -> Predict:
    """The model with its weights, given only these fields of a batch."""
    return lambda batch: model(
        weights, batch.replace(inputs={n: x for n, x in batch.inputs.items() if n in fields})
    )
