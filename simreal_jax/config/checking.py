"""Setting a config's keys from text, and checking the config to make a frozen `RunSpec`."""

import dataclasses
import math
import shlex
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from simreal_jax.config.presets import SCENARIOS
from simreal_jax.config.specs import PROTOCOLS, RunSpec, flatten
from simreal_jax.config.stages import stages_of
from simreal_jax.errors import UserError, location, unknown

_DEFAULTS = dict(flatten(dataclasses.asdict(RunSpec())))
_CHOICES = {
    "protocol": tuple(PROTOCOLS),
    "scenario": ("", *SCENARIOS),
    "precision": ("auto", "float32", "bfloat16"),
    "kernels": ("auto", "plain", "fused"),
    "parallelism": ("jit", "pmap"),
    "optimizer": ("adam", "soap", "muon"),
    "data.splits": ("shipped", "clean"),
}
_MAY_BE_ZERO = {
    "seed",
    "micro_batch",
    "profile_step",
    "model.dropout",
    "augment.mask_probability",
    "augment.noise",
    "augment.withhold",
    "augment.sensor",
    "data.window",
    "blend",
}
_AT_MOST = {
    "seed": 2**31 - 1,
    "steps": 10**9,
    "model.depth": 256,
    "model.patch": 256,
    **{f"model.{key}": 2**20 for key in ("dim", "mlp_dim", "conv_filters", "max_patches")},
    "model.dropout": 0.99,
    "augment.mask_probability": 1,
    "augment.withhold": 1,
    "augment.sensor": 5,
    "data.exp_fraction": 1,
    "data.window": 8,
    "init.level": 4,
    "blend": 1,
    "beta2": 0.99999,
}
_EXPECTED = {bool: "true or false", int: "a whole number", float: "a number"}


def override(config: ConfigDict, overrides: Mapping[str, str]) -> None:
    """Sets dotted keys, such as "model.dim", from values that are given as text."""
    for key, text in overrides.items():
        if key not in _DEFAULTS:
            raise unknown("config key", key, _DEFAULTS)
        if key in ("scenario", "words"):
            raise UserError(
                f"A preset sets several keys, so it follows the protocol: joint:{text}."
            )
        config.update_from_flattened_dict({key: parse(f"config.{key}", text, _DEFAULTS[key])})


def parse(name: str, text: str, default: Any) -> Any:
    """Converts the text for the setting `name` to the type of its default."""
    if (kind := type(default)) is tuple:
        return tuple(filter(None, map(str.strip, text.split(","))))
    try:
        if kind is bool:
            return {"true": True, "1": True, "false": False, "0": False}[text.lower()]
        return kind(text) if kind in _EXPECTED else text
    except (KeyError, ValueError):
        raise UserError(f"{name} takes {_EXPECTED[kind]}, not {text!r}.") from None


def check(config: ConfigDict) -> RunSpec:
    """The frozen spec of a config, or an error that names the first bad key."""
    if not isinstance(config, ConfigDict):
        raise UserError(f"Expected a config from get_config, and got a {type(config).__name__}.")
    for key, value in flatten(config.to_dict()):
        _check_value(key, value)
    spec = RunSpec.from_dict(config.to_dict())
    stages_of(spec)
    if spec.init.level < 4 and not spec.init.source:
        raise UserError(
            f"init.level={spec.init.level} would freeze random weights. Name a trained model with "
            "config.init.source."
        )
    store = spec.data.store and str(location(spec.data.store))
    if spec.scenario and not (store and location(store).exists()):
        place = shlex.quote(spec.data.store or f"stores/{spec.scenario}")
        raise UserError(
            f"The {spec.scenario} scenario needs its store. Make it with `simreal prepare "
            f"{spec.scenario} --store {place}`, then train with config.data.store={place}."
        )
    max_frames = max(spec.model.max_frames, spec.data.frames)
    return dataclasses.replace(
        spec,
        data=dataclasses.replace(spec.data, store=store),
        model=dataclasses.replace(spec.model, max_frames=max_frames),
    )


def _check_value(key: str, value: Any) -> None:
    if key not in _DEFAULTS:
        raise unknown("config key", key, _DEFAULTS)
    if value is None:
        raise UserError(f"{key} is None. Give it a value, or leave it at its default.")
    if key in _CHOICES and value not in _CHOICES[key]:
        raise unknown(key, value, filter(None, _CHOICES[key]))
    if type(_DEFAULTS[key]) in (int, float):
        if not math.isfinite(value) or value < 0 or (value == 0 and key not in _MAY_BE_ZERO):
            bound = "zero or more" if key in _MAY_BE_ZERO else "more than zero"
            raise UserError(f"{key} is {value}. Set it to a number that is {bound}.")
        if value > _AT_MOST.get(key, math.inf):
            raise UserError(f"{key} is {value}. Set it to at most {_AT_MOST[key]}.")
