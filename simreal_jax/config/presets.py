"""Presets: named groups of settings for the data, the size, the recipe and the network.

A user chooses them by name, as in `joint:fsi,S,lab`. The code calls such a list of names `words`.
"""

import dataclasses
from typing import Any

from ml_collections import ConfigDict

from simreal_jax.config.specs import PROTOCOLS, RunSpec
from simreal_jax.errors import UserError, unknown

# Each preset lists the keys in which it departs from the defaults in specs.py.
SCENARIOS: dict[str, dict[str, Any]] = {
    "cylinder": {"data.frames": 20},
    "controlled_cylinder": {"data.frames": 10, "data.parameters": ("Re", "Hz")},
    "fsi": {"data.frames": 20, "augment.mask_probability": 0.5},
    "foil": {"data.frames": 20, "batch_size": 3},
    "combustion": {"data.frames": 20, "augment.mask_probability": 0.5, "augment.noise": 0.0},
}
PAPER_SCENARIOS = ("cylinder", "controlled_cylinder", "fsi", "foil")

# The data sets that a run without a store can use. sources/datasets.py makes them.
BUILTINS = {name: {"data.builtin": name} for name in ("wake", "turbulence", "turbulence3d")}


def _size(dim: int, heads: int, depth: int) -> dict[str, Any]:
    return {"model.dim": dim, "model.heads": heads, "model.depth": depth, "model.mlp_dim": 4 * dim}


SIZES: dict[str, dict[str, Any]] = {
    "nano": {
        **_size(48, 2, 2),
        "model.field_heads": 8,
        "model.max_patches": 512,
        "model.dropout": 0.0,
        "data.frames": 10,
        "steps": 1000,
        "batch_size": 2,
        "learning_rate": 2e-3,
        "checkpoint_every": 200,
        "validate_every": 200,
    },
    "Ti": _size(256, 4, 4),
    "S": _size(512, 8, 4),
    "M": _size(768, 12, 8),
    "L": {**_size(1024, 16, 16), "model.position": "bilinear"},
}

_RECURRENT = {
    "model.architecture": "recurrent",
    "model.dropout": 0.0,
    "augment.mask_probability": 0.0,
    "augment.noise": 0.0,
    "lab.symmetries": True,
    "loss": "huber",
    "optimizer": "soap",
    "learning_rate": 5e-3,
    "beta2": 0.97,
}
RECIPES: dict[str, dict[str, Any]] = {
    "paper": {},
    "tuned": {
        "model.architecture": "stacked",
        "model.residual": True,
        "model.dropout": 0.0,
        "augment.mask_probability": 0.0,
        "augment.noise": 0.0,
        "augment.withhold": 0.25,
        "beta2": 0.95,
    },
    "lab": {
        **_RECURRENT,
        "model.residual": True,
        "augment.withhold": 0.25,
        "lab.cleaning": True,
        "lab.ensemble": True,
        "lab.noise": True,
    },
    "reconstruct": {
        **_RECURRENT,
        "data.task": "reconstruct",
        "data.frames": 5,
        "learning_rate": 2.5e-3,
    },
}
_STEPS_AT_NANO = {"lab": 4000, "reconstruct": 6000}
_TUNED_RATE = 0.36  # over the model's dim

# Each built-in network is this class in the module of that name, in models/networks/.
ARCHITECTURES = {
    "morph": "Morph",
    "stacked": "Stacked",
    "unet": "UNet",
    "fno": "FNO",
    "vit": "ViT",
    "dpot": "DPOT",
    "poseidon": "Poseidon",
    "walrus": "Walrus",
    "recurrent": "Recurrent",
}

# Each built-in task is this class in the package of that name, in tasks/.
TASKS = {"forecast": "Forecasting", "reconstruct": "Reconstruction"}

KINDS: dict[str, dict[str, Any]] = {
    "scenario": SCENARIOS,
    "built-in data set": BUILTINS,
    "size": SIZES,
    "recipe": RECIPES,
    "architecture": ARCHITECTURES,
}


def parse_words(words: str) -> dict[str, str]:
    """The words by kind, spelled as in the tables above: "ti,FSI" gives a size and a scenario."""
    known = {name.lower(): (kind, name) for kind, table in KINDS.items() for name in table}
    chosen: dict[str, str] = {}
    for word in filter(None, map(str.strip, words.split(","))):
        if word.lower() not in known:
            raise unknown("preset", word, (name for _, name in known.values()))
        kind, name = known[word.lower()]
        if chosen.setdefault(kind, name) != name:
            raise UserError(f"Both {chosen[kind]} and {name} name a {kind}. Keep one of them.")
    return chosen


def get_config(protocol: str, words: str = "") -> ConfigDict:
    """The locked config of a protocol, with the presets that the comma-separated `words` name."""
    if protocol not in PROTOCOLS:
        raise unknown("protocol", protocol, PROTOCOLS)
    chosen = parse_words(words)
    scenario, recipe = chosen.get("scenario", ""), chosen.get("recipe", "paper")
    size = chosen.get("size", "Ti" if scenario else "nano")
    config = ConfigDict(dataclasses.asdict(RunSpec(protocol, scenario))).lock()
    config.update_from_flattened_dict(SIZES[size] | SCENARIOS.get(scenario, {}) | RECIPES[recipe])
    config.model.architecture = chosen.get("architecture", config.model.architecture)
    config.update_from_flattened_dict(
        BUILTINS.get(builtin := chosen.get("built-in data set", ""), {})
    )
    named = [scenario, builtin, size, recipe, chosen.get("architecture")]
    config.words = ",".join(filter(None, named))
    if recipe == "tuned":
        config.learning_rate = float(f"{_TUNED_RATE / config.model.dim:.2g}")
    if size == "nano" and recipe in _STEPS_AT_NANO:
        config.steps = _STEPS_AT_NANO[recipe]
        config.checkpoint_every = config.validate_every = config.steps // 4
    # A lazy reference: until the user sets this key, it follows any change of the protocol.
    # ml_collections has no public way to apply a function to a reference.
    config.sim_weight = config.get_ref("protocol")._apply_op(_sim_weight).to_float()
    return config


def _sim_weight(protocol: str) -> float:
    return 0.1 if protocol == "replay" else 1.0
