"""Frozen settings. The defaults are the paper's; `docs/configuration.md` describes each key."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

DOMAINS = ("sim", "exp")
TEST_MODES = ("all", "seen", "in_dist", "out_dist", "unseen")  # RealPDEBench's groups of flows

# A protocol is a sequence of stages, as stages.py reads them. Those of "staged" are the user's.
PROTOCOLS: dict[str, tuple[str, ...]] = {
    "joint": ("joint",),
    "sim_only": ("sim",),
    "exp_only": ("exp",),
    "sim_to_exp": ("sim", "exp"),
    "replay": ("sim", "joint"),
    "sim_joint_exp": ("sim", "joint", "exp"),
    "blend": ("sim", "exp", "blend"),
    "staged": (),
}


@dataclass(frozen=True)
class ModelSpec:
    """The `model.*` keys. Each network reads some of them. The defaults are MORPH at size Ti."""

    dim: int = 256
    depth: int = 4
    heads: int = 4
    field_heads: int = 32
    mlp_dim: int = 1024
    patch: int = 4
    conv_filters: int = 8
    max_components: int = 1
    max_fields: int = 20
    max_frames: int = 20
    max_patches: int = 2048
    position: str = "linear"
    dropout: float = 0.1
    architecture: str = "morph"
    residual: bool = False
    options: tuple[str, ...] = ()  # NAME=VALUE for attributes of the network's own class


@dataclass(frozen=True)
class DataSpec:
    """Which windows a run sees. An empty `store` means the data set that `builtin` names."""

    store: str = ""
    frames: int = 20
    splits: str = "shipped"
    val: tuple[str, ...] = ()
    test: tuple[str, ...] = ()
    parameters: tuple[str, ...] = ()
    zero_fill: bool = False
    exp_fraction: float = 1.0
    builtin: str = "wake"
    task: str = "forecast"  # see tasks/
    window: float = 0.0  # for reconstruction: the interrogation window in vector spacings, if known


@dataclass(frozen=True)
class AugmentSpec:
    """What is done to simulation training windows."""

    mask_probability: float = 0.1
    noise: float = 0.1
    withhold: float = 0.0
    sensor: float = 0.0


@dataclass(frozen=True)
class InitSpec:
    """The trained model that a run starts from, if any, and which of its weights are trained."""

    source: str = ""
    level: int = 4
    attention_rank: int = 16
    mlp_rank: int = 12


@dataclass(frozen=True)
class LabSpec:
    """The parts of the lab recipe that surround the network. Each can be used without the rest."""

    cleaning: bool = False  # of the input; see models/cleaning.py
    symmetries: bool = False  # see models/symmetries.py
    ensemble: bool = False  # with the fitted baselines; see models/baselines/ensemble.py
    noise: bool = False  # which makes members of the forecast; see models/members.py


@dataclass(frozen=True)
class RunSpec:
    """Everything that defines a run."""

    protocol: str = "joint"
    scenario: str = ""
    model: ModelSpec = ModelSpec()
    data: DataSpec = DataSpec()
    augment: AugmentSpec = AugmentSpec()
    steps: int = 10_000
    batch_size: int = 6
    learning_rate: float = 1e-4
    seed: int = 0
    precision: str = "auto"
    micro_batch: int = 0
    parallelism: str = "jit"
    checkpoint_every: int = 500
    keep_checkpoints: int = 2
    validate_every: int = 500
    validation_windows: int = 32
    log_every: int = 20
    profile_step: int = 0
    log_cosine: bool = False
    init: InitSpec = InitSpec()
    stages: tuple[str, ...] = ()
    sim_weight: float = 1.0
    blend: float = 0.5
    beta2: float = 0.999
    kernels: str = "auto"
    loss: str = "mse"
    words: str = ""  # the presets that the config began with
    optimizer: str = "adam"
    lab: LabSpec = LabSpec()
    penalty: str = ""  # module:name of a function whose value is added to each domain's risk

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "RunSpec":
        """The inverse of `dataclasses.asdict`, also after a trip through JSON."""
        groups = {"model": ModelSpec, "data": DataSpec, "augment": AugmentSpec, "init": InitSpec}
        groups["lab"] = LabSpec
        nested = {key: kind(**_with_tuples(values.get(key, {}))) for key, kind in groups.items()}
        return cls(**_with_tuples(values) | nested)

    def defining(self) -> dict[str, Any]:
        """By dotted key, the settings that decide what is learned and so cannot change mid-run."""
        return {k: v for k, v in flatten(dataclasses.asdict(self)) if k not in _OPERATIONAL}

    def differences(self, saved: "RunSpec") -> dict[str, tuple[Any, Any]]:
        """The defining settings that differ, as they were and as they are.

        A store may move, so compare its contents instead. `init.source` decides the architecture.
        """
        before, now = saved.defining(), self.defining()
        if before["data.store"] and now["data.store"]:
            del now["data.store"]
        if self.init.source:
            now = {k: v for k, v in now.items() if k == "model.dropout" or k[:6] != "model."}
        return {key: (before[key], value) for key, value in now.items() if before[key] != value}

    def changes_since(self, saved: "RunSpec") -> list[str]:
        """The differences as phrases, such as "seed was 0, now 1"."""
        return [f"{k} was {a!r}, now {b!r}" for k, (a, b) in self.differences(saved).items()]


_OPERATIONAL = {
    "micro_batch",
    "checkpoint_every",
    "keep_checkpoints",
    "validate_every",
    "validation_windows",
    "log_every",
    "parallelism",
    "profile_step",
    "log_cosine",
    "kernels",
    "words",
}


def _with_tuples(values: Mapping[str, Any]) -> dict[str, Any]:
    return {k: tuple(v) if isinstance(v, list) else v for k, v in values.items()}


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The leaves of nested dicts under dotted keys."""
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
