"""Reconstruction with a trained run, which has the recipe `reconstruct`."""

import dataclasses
import functools
import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from simreal_jax.data.dataset import Dataset
from simreal_jax.data.outliers import VELOCITIES
from simreal_jax.data.pipeline import Batch, Fields
from simreal_jax.data.splits import Framing, Windows
from simreal_jax.data.statistics import Statistics
from simreal_jax.errors import UserError, listing
from simreal_jax.evaluation.scoring import Scores
from simreal_jax.models.model import Compiled, Model, Predict
from simreal_jax.models.network import Network
from simreal_jax.models.symmetries import MeanOverMirrors, Mirrors, RandomSymmetry
from simreal_jax.models.wrappers import Scales, in_units_of_change
from simreal_jax.runs.fitted import Fitted
from simreal_jax.runs.weights import Weights
from simreal_jax.tasks.base import Augmentation, Baseline, FieldNames, Task
from simreal_jax.tasks.reconstruct import intervals, pairs
from simreal_jax.tasks.reconstruct.model import (
    SUFFIXES,
    AsMeasured,
    Corrector,
    InFluid,
    Tempered,
    describe,
    first_frame,
    has_snapshots,
    input_names,
)

_PIECES_FOR_SCALES = 4

_log = logging.getLogger(__name__)


class Reconstruction(Task):
    """From the classical reconstruction of some frames, estimate their true fields."""

    options = ("data.window", "lab.symmetries")
    known_baselines: ClassVar[Mapping[str, Baseline]] = {
        "chain": Baseline(
            "Classical reconstruction", "The classical reconstruction is the result without a run."
        )
    }
    targets: ClassVar[Mapping[str, str]] = {
        "sim": "The simulation passes through a model of the experiment's sensor, and is scored "
        "against its true fields.",
        "exp": "The experiment is scored on measured vectors that were hidden, so its error "
        "includes their noise.",
    }

    @property
    def summary(self) -> str:
        return f"correct the classical reconstruction, {self.spec.data.frames} frames at a time"

    def framing(self, fields: Sequence[str] = ()) -> Framing:
        return Framing(self.spec.data.frames, lead=0, inputs=input_names(fields))

    def examples(self, dataset: Dataset) -> Dataset:
        return pairs.pairs_of(dataset, self.spec.data)

    def example_fields(self, fields: FieldNames) -> FieldNames:
        shared = tuple(n for n in VELOCITIES if all(n in each for each in fields.values()))
        has_pressure = "p" in fields.get("sim", ()) and shared[:2] == ("u", "v")
        kept = {d: (*shared, "p") if d == "sim" and has_pressure else shared for d in fields}
        return kept if shared else fields

    def augmentations(
        self, network: Network, statistics: Statistics, fields: FieldNames
    ) -> tuple[Augmentation, ...]:
        symmetry = RandomSymmetry(Mirrors.of(statistics, SUFFIXES), network.is_convolutional)
        steps: list[Augmentation] = [first_frame] if has_snapshots(statistics) else []
        return (*steps, symmetry) if self.spec.lab.symmetries else (*steps,)

    def planes(self, statistics: Statistics, fields: Sequence[str]) -> int:
        return 3 * len(statistics.fields) + 2

    def model(self, network: Network, statistics: Statistics) -> Model:
        return AsMeasured(Corrector(network, statistics, self.spec.data.frames), statistics)

    def scales(self, statistics: Statistics) -> Scales:
        return in_units_of_change(statistics)

    def predictor(self, weights: Weights) -> Predict:
        statistics = weights.fitted.statistics
        model = Compiled(AsMeasured(self._true_flow(weights), statistics))
        return functools.partial(model, _with_share(weights))

    def true_flow(self, weights: Weights) -> Predict:
        """The estimate of the true fields, with NaN outside the fluid."""
        return functools.partial(Compiled(self._true_flow(weights)), _with_share(weights))

    def _true_flow(self, weights: Weights) -> Model:
        statistics = weights.fitted.statistics
        model: Model = Corrector(self.trained_network(weights), statistics, self.spec.data.frames)
        if self.spec.lab.symmetries:
            model = MeanOverMirrors(model, Mirrors.of(statistics, SUFFIXES))
        return InFluid(Tempered(model))

    @property
    def fits_each_domain(self) -> bool:
        return True

    def fit(self, examples: Dataset, statistics: Statistics) -> Fitted:
        sensor, domains = pairs.sensor_of(examples), []
        _describe(sensor, has_pressure="p" in examples.all_fields)
        for domain, splits in examples.windows.items():
            names, inputs = splits["train"].names, splits["train"].framing.inputs
            step = math.ceil(len(names) / _PIECES_FOR_SCALES)
            pieces = [examples.store.read(domain, name) for name in names[::step]]
            sample = {name: np.concatenate([piece[name] for piece in pieces]) for name in inputs}
            domains.append(describe(domain, sample, sensor.averaging, sensor.kind))
        return Fitted(dataclasses.replace(statistics, domains=tuple(domains)))

    def refit(self, examples: Dataset, weights: Weights) -> Weights:
        """Chooses the share of the pressure's correction on the simulation's validation windows."""
        weights = weights.with_fitted(baselines={})
        if "p" not in examples.fields.get("sim", ()):
            return weights
        both = self.predictor(weights), self.baselines(examples, "sim")["chain"]
        ours, theirs = (intervals.errors_of(examples, "sim", weights, each)["p"] for each in both)
        change = theirs - ours
        share = np.clip(np.mean(theirs * change) / max(np.mean(change**2), 1e-30), 0, 1)
        return weights.with_fitted(baselines={"sim": {"p_share": np.asarray(share, np.float32)}})

    def calibrate(self, examples: Dataset, weights: Weights) -> tuple[tuple[Any, ...], list[str]]:
        found = []
        for domain in examples.fields:
            both = self.predictor(weights), self.baselines(examples, domain)["chain"]
            ours, theirs = (intervals.errors_of(examples, domain, weights, each) for each in both)
            for each in intervals.calibrated(examples, domain, weights, self.true_flow(weights)):
                a, b = (max(np.mean(errors[each.name] ** 2), 1e-30) for errors in (ours, theirs))
                found.append(dataclasses.replace(each, ratio=math.sqrt(a / b)))
        return tuple(map(dataclasses.asdict, found)), []

    def check_weights(self, weights: Weights, examples: Dataset, source: object) -> None:
        if (names := weights.fitted.statistics.names) != examples.all_fields:
            raise UserError(
                f"{source} corrects {listing(names)}, and this data allows "
                f"{listing(examples.all_fields)}. Train a new run on this data."
            )

    def baselines(self, examples: Dataset, domain: str) -> dict[str, Predict]:
        def classical(batch: Batch) -> Fields:
            return {name: batch.inputs[f"{name}_chain"] for name in examples.fields[domain]}

        return {"chain": classical}

    def interval_scores(
        self,
        examples: Dataset,
        domain: str,
        windows: Windows,
        weights: Weights,
        shared: Sequence[str],
        blocks: int,
    ) -> Scores:
        return intervals.scores(examples, domain, windows, weights, self.true_flow(weights), shared)


def _with_share(weights: Weights) -> tuple[Any, np.ndarray]:
    share = weights.fitted.baselines.get("sim", {}).get("p_share", 1)
    return weights.params, np.asarray(share, np.float32)


def _describe(sensor: pairs.SensorSummary, has_pressure: bool) -> None:
    window = f"windows of {math.sqrt(12 * sensor.averaging):.1f} vector spacings"
    if not sensor.averaging:
        window = "no window averaging, since none could be measured (see config.data.window)"
    _log.info("Sensor: noise of %.1f%% of the flow's spread, and %s.", 100 * sensor.noise, window)
    if not has_pressure:
        _log.info(
            "The pressure is not corrected. That needs u and v in both domains, flows that are "
            "both planar or both 3-D, and a simulated p that fits the simulated velocity."
        )
