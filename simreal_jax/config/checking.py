"""The door: overrides go into a ConfigDict, and a checked RunSpec comes out."""

import dataclasses
import math
import shlex
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from simreal_jax.config.presets import SCENARIOS
from simreal_jax.config.specs import PROTOCOLS, ModelSpec, RunSpec, flatten
from simreal_jax.config.stages import plans_of
from simreal_jax.errors import UserError, location, unknown

_DEFAULTS = dict(flatten(dataclasses.asdict(RunSpec())))
_CHOICES = {
    "protocol": tuple(PROTOCOLS),
    "scenario": ("", *SCENARIOS),
    "precision": ("auto", "float32", "bfloat16"),
    "kernels": ("auto", "plain", "fused"),
    "parallelism": ("jit", "pmap"),
    "data.splits": ("shipped", "clean"),
    "model.position": ("linear", "bilinear"),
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
    "blend",
}
_AT_MOST = {
    "seed": 2**31 - 1,
    "model.dropout": 0.99,
    "augment.mask_probability": 1,
    "augment.withhold": 1,
    "augment.sensor": 5,
    "data.exp_fraction": 1,
    "init.level": 4,
    "blend": 1,
    "beta2": 0.99999,
}
_EXPECTED = {bool: "true or false", int: "a whole number", float: "a number"}


def override(config: ConfigDict, overrides: Mapping[str, str]) -> None:
    """Sets dotted keys from the text of `--config.KEY=VALUE` flags."""
    for key, text in overrides.items():
        if key not in _DEFAULTS:
            raise unknown("config key", key, _DEFAULTS)
        if key == "scenario":
            raise UserError(f"A scenario is a word, which sets several keys. Write joint:{text}.")
        kind = type(_DEFAULTS[key])
        try:
            config.update_from_flattened_dict({key: _parse(text, kind)})
        except (KeyError, ValueError):
            raise UserError(f"--config.{key} takes {_EXPECTED[kind]}, not {text!r}.") from None


def _parse(text: str, kind: type) -> Any:
    if kind is bool:
        return {"true": True, "1": True, "false": False, "0": False}[text.lower()]
    if kind is tuple:
        return tuple(filter(None, map(str.strip, text.split(","))))
    return kind(text)


def check(config: ConfigDict) -> RunSpec:
    """The frozen spec of a config, or an error that names the first bad key."""
    for key, value in flatten(config.to_dict()):
        _check_value(key, value)
    spec = RunSpec.from_dict(config.to_dict())
    check_model(spec.model)
    plans_of(spec)
    if spec.init.level < 4 and not spec.init.source:
        raise UserError(
            f"init.level={spec.init.level} would freeze random weights. Name a trained model with "
            "--config.init.source."
        )
    store = spec.data.store and str(location(spec.data.store))
    if spec.scenario and not (store and location(store).exists()):
        place = shlex.quote(spec.data.store or f"stores/{spec.scenario}")
        raise UserError(
            f"The {spec.scenario} scenario needs its store. Make it with `simreal prepare "
            f"{spec.scenario} --store {place}`, then train with --config.data.store={place}."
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


def check_model(model: ModelSpec) -> None:
    """Refuses an architecture that cannot be built."""
    _check_value("model.position", model.position)
    for name, heads in (("heads", model.heads), ("field_heads", model.field_heads)):
        if heads < 1 or model.dim % heads:
            raise UserError(f"{name} is {heads}. Choose a divisor of the model's dim, {model.dim}.")
    if model.conv_filters % 8:
        raise UserError(f"model.conv_filters is {model.conv_filters}. Choose a multiple of 8.")
