"""The base class of every task."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
from jax import Array
from jaxtyping import Key

from simreal_jax.config.specs import RunSpec
from simreal_jax.data.dataset import Dataset
from simreal_jax.data.pipeline import Batch
from simreal_jax.data.splits import Framing, Windows
from simreal_jax.data.statistics import Statistics
from simreal_jax.errors import UserError
from simreal_jax.evaluation.scoring import Scores
from simreal_jax.models.adaptation import with_lora
from simreal_jax.models.architectures import build_network
from simreal_jax.models.layers import Params
from simreal_jax.models.members import Perturbations
from simreal_jax.models.model import Compiled, Model, NetworkModel, Predict
from simreal_jax.models.network import Network, initial_params
from simreal_jax.models.wrappers import Scaled, Scales, by_domain
from simreal_jax.runs.fitted import Fitted
from simreal_jax.runs.weights import Weights

FieldNames = Mapping[str, tuple[str, ...]]  # by domain
Augmentation = Callable[[Batch, Key[Array, " batch"]], Batch]  # it gets a key for each window

# The config keys that only some tasks read. "lab." stands for every key that begins so.
OPTIONS = ("augment.", "lab.", "data.parameters", "data.window", "data.zero_fill", "model.residual")


class Baseline(NamedTuple):
    """How tables and reports present a baseline."""

    label: str
    meaning: str = ""  # one sentence


@dataclass(frozen=True)
class Task:
    """A task gives its windows, model, baselines and scores. Nothing else asks which one it is.

    A subclass must define `summary` and `baselines`. By default, the network sees
    standardised frames, and the targets are the same frames.
    """

    spec: RunSpec

    options: ClassVar[tuple[str, ...]] = ("data.parameters",)  # those of `OPTIONS` that it reads
    known_baselines: ClassVar[Mapping[str, Baseline]] = {}  # by their names in results.json
    chapters: ClassVar[tuple[str, ...]] = ("Test frames",)  # any of those in report/sections.py
    # What each domain is scored against, if that differs between them.
    targets: ClassVar[Mapping[str, str]] = {}

    # What it is

    @property
    def summary(self) -> str:
        """What the model does, as in "from 10 frames, forecast the next 10"."""
        raise NotImplementedError

    @property
    def advice(self) -> str:
        """What to try if the model loses to a baseline."""
        return ""

    def about(self, baseline: str) -> Baseline:
        """How to present this baseline. One that is not in `known_baselines` shows its name."""
        return self.known_baselines.get(baseline, Baseline(baseline))

    def idle_options(self) -> list[str]:
        """The config keys that belong to other tasks."""
        keys = (key for key in self.spec.defining() if key.startswith(OPTIONS))
        return [key for key in keys if not key.startswith(self.options)]

    # Its windows

    def framing(self, fields: Sequence[str] = ()) -> Framing:
        """The frames of a window, and the inputs for a model of these fields."""
        return Framing(self.spec.data.frames, lead=0)

    def examples(self, dataset: Dataset) -> Dataset:
        """What it trains and scores on, made from the user's data."""
        return dataset

    def example_fields(self, fields: FieldNames) -> FieldNames:
        """The targets that `examples` would give for a store with these fields."""
        return fields

    def augmentations(
        self, network: Network, statistics: Statistics, fields: FieldNames
    ) -> tuple[Augmentation, ...]:
        """What is done to each training batch, in order, inside the compiled step."""
        return ()

    # Its model

    def planes(self, statistics: Statistics, fields: Sequence[str]) -> int:
        """The number of planes that the network takes, in a domain with these fields."""
        return len(fields) + len(statistics.parameters)

    def model(self, network: Network, statistics: Statistics) -> Model:
        """The model that is trained. Its weights are the network's."""
        parameters = tuple(scale.name for scale in statistics.parameters)
        inner = NetworkModel(network, statistics.names, parameters=parameters)
        return Scaled(inner, self.scales(statistics), statistics.parameters)

    def noise(self, statistics: Statistics) -> Perturbations | None:
        """What is trained beside the model to make the members of an ensemble, if anything."""
        return None

    def scales(self, statistics: Statistics) -> Scales:
        """The units in which the loss compares each field with its target."""
        return by_domain(lambda _: statistics.fields)

    def predictor(self, weights: Weights) -> Predict:
        """The finished model, which is scored and used."""
        statistics = weights.fitted.statistics
        model = self.model(self.trained_network(weights), statistics)
        return functools.partial(Compiled(model), weights.params)

    def network(self, statistics: Statistics) -> Network:
        """The config's network, with room for these fields."""
        planes = self.planes(statistics, statistics.names)
        return build_network(self.spec.model, self.spec.data.frames, planes, self.spec.precision)

    def trained_network(self, weights: Weights) -> Network:
        """The network for using these weights. A float32 run stays in float32 on every device."""
        network = self.network(weights.fitted.statistics)
        is_float32 = weights.manifest.precision == "float32"
        return network.clone(precision="float32") if is_float32 else network

    def initial_params(self, statistics: Statistics, seed: int) -> Params:
        """Random weights for the network, without LoRA."""
        params = initial_params(self.network(statistics), seed, *self._plane_counts(statistics))
        return params | (noise.initial_params(seed) if (noise := self.noise(statistics)) else {})

    def shapes(self, statistics: Statistics) -> Params:
        """The tree of the run's weights, with a shape and a dtype for each leaf."""
        network, counts = self.network(statistics), self._plane_counts(statistics)
        shapes = _shapes(network, *counts) | _noise_shapes(self.noise(statistics))
        return jax.eval_shape(lambda params: with_lora(params, self.spec.init, 0), shapes)

    def check_shapes(self, weights: Weights, source: object) -> Weights:
        """Returns the weights, unless they do not suit the network. Flax ignores spare ones."""
        shapes = self.shapes(weights.fitted.statistics)
        if jax.tree.map(np.shape, weights.params) != jax.tree.map(np.shape, shapes):
            raise UserError(
                f"Cannot read {source} as a model, because its weights do not have the shapes of "
                f"{self.spec.model.architecture}. If you changed its code, change it back."
            )
        return weights

    def _plane_counts(self, statistics: Statistics) -> tuple[int, int]:
        count = len(statistics.fields)
        return count, self.planes(statistics, statistics.names) - count

    # What it fits without gradients

    @property
    def fits_each_domain(self) -> bool:
        """Whether `fit` uses the training data of a domain that no stage trains on."""
        return False

    def fit(self, examples: Dataset, statistics: Statistics) -> Fitted:
        """What is known before the first update."""
        return Fitted(statistics)

    def refit(self, examples: Dataset, weights: Weights) -> Weights:
        """Fits what depends on the network, before each validation and each checkpoint."""
        return weights

    def calibrate(self, examples: Dataset, weights: Weights) -> tuple[tuple[Any, ...], list[str]]:
        """The content of `Fitted.intervals`, and the reasons why any of it is missing."""
        return (), []

    def is_calibrated(self, weights: Weights) -> bool:
        """Whether `calibrate` has nothing to add to these weights."""
        return bool(weights.fitted.intervals)

    # What it refuses

    def faults(self, statistics: Statistics, fields: FieldNames) -> list[str]:
        """The reasons why this data would spoil the run. The user may accept them with `force`."""
        return []

    def check_weights(self, weights: Weights, examples: Dataset, source: object) -> None:
        """Refuses the weights from `source` if they cannot serve on these examples."""

    # Its baselines and scores

    def baselines(self, examples: Dataset, domain: str) -> dict[str, Predict]:
        """What the model has to beat, by name."""
        raise NotImplementedError

    def other_scores(
        self, examples: Dataset, domain: str, windows: Windows, weights: Weights
    ) -> Scores:
        """Scores of its own, beside the usual errors."""
        return {}

    def interval_scores(
        self,
        examples: Dataset,
        domain: str,
        windows: Windows,
        weights: Weights,
        shared: Sequence[str],
        blocks: int,
    ) -> Scores:
        """The result of an `IntervalScorer`, or under "no_intervals" why there is none."""
        return {"no_intervals": ""}


@functools.lru_cache(32)
def _shapes(network: Network, fields: int, others: int) -> Params:
    return jax.eval_shape(lambda: initial_params(network, 0, fields, others))


@functools.lru_cache(32)
def _noise_shapes(noise: Perturbations | None) -> Params:
    return jax.eval_shape(lambda: noise.initial_params(0)) if noise else {}
