"""A short description of a run's settings: the nearest presets, and the keys that differ."""

import functools
import itertools
from typing import NamedTuple

from simreal_jax.config import presets
from simreal_jax.config.specs import RunSpec
from simreal_jax.config.stages import COMBINING, idle_keys

# The report shows these keys elsewhere: in the rows of a table, or in the data's name.
_APART = {"protocol", "seed", "data.store", "data.builtin"}


class Settings(NamedTuple):
    """The preset words and the config keys that reproduce a run."""

    size: str
    recipe: str
    architecture: str  # empty for the recipe's own
    keys: tuple[str, ...]  # such as "steps=500"

    @property
    def words(self) -> tuple[str, ...]:
        """The words and the keys in one list, without the default recipe."""
        named = (word for word in (self.recipe, self.architecture) if word not in ("", "paper"))
        return (self.size, *named, *self.keys)

    @property
    def common(self) -> tuple[str, ...]:
        """The words without those that only say how the domains are combined."""
        return tuple(word for word in self.words if word.partition("=")[0] not in COMBINING)


@functools.cache
def settings_of(spec: RunSpec) -> Settings:
    """The description of `spec` that needs the fewest keys."""
    ours, ways = spec.defining(), []
    apart = _APART | idle_keys(spec) - {"data.exp_fraction"} | {"model.architecture"}
    if spec.init.source:  # which decides the architecture
        apart |= {key for key in ours if key.startswith("model.") and key != "model.dropout"}
    for size, recipe in itertools.product(presets.SIZES, presets.RECIPES):
        config = presets.get_config(spec.protocol, f"{spec.scenario},{size},{recipe}")
        preset = RunSpec.from_dict(config.to_dict()).defining()
        keys = [f"{k}={_text(v)}" for k, v in ours.items() if k not in apart and v != preset[k]]
        is_usual = spec.init.source or spec.model.architecture == config.model.architecture
        ways.append(Settings(size, recipe, "" if is_usual else spec.model.architecture, (*keys,)))
    return min(ways, key=lambda s: (sum(key.startswith("model.") for key in s.keys), len(s.keys)))


def _text(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
