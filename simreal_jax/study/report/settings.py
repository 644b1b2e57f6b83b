"""A run's settings said briefly: the nearest presets, and the keys set beyond them."""

import itertools
from typing import NamedTuple

from simreal_jax.config import presets
from simreal_jax.config.specs import RunSpec

# Told elsewhere: by the row of a table, or by the data's name.
_APART = {"protocol", "seed", "data.store"}


class Settings(NamedTuple):
    """What `--words` and `--config` would be given."""

    size: str
    recipe: str
    keys: tuple[str, ...]  # such as "steps=500"

    @property
    def words(self) -> tuple[str, ...]:
        """All of it, without the default recipe."""
        return (self.size, *([] if self.recipe == "paper" else [self.recipe]), *self.keys)


def settings_of(spec: RunSpec) -> Settings:
    """The shortest way to ask for `spec`."""
    ours, ways = spec.defining(), []
    for size, recipe in itertools.product(presets.SIZES, presets.RECIPES):
        config = presets.get_config(spec.protocol, f"{spec.scenario},{size},{recipe}")
        preset = RunSpec.from_dict(config.to_dict()).defining()
        changed = [key for key in ours if key not in _APART and ours[key] != preset[key]]
        ways.append(Settings(size, recipe, tuple(f"{key}={_text(ours[key])}" for key in changed)))
    return min(ways, key=lambda s: (sum(key.startswith("model.") for key in s.keys), len(s.keys)))


def _text(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
