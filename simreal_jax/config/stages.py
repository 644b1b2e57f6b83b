"""A protocol as data: stages, each with a length, a weight for each domain and an optimiser."""

import collections
import math
from collections.abc import Mapping
from typing import NamedTuple

from simreal_jax.config.specs import PROTOCOLS, RunSpec
from simreal_jax.errors import UserError, unknown

_KINDS = ("sim", "exp", "joint", "blend")
# The keys that only choose among ways of combining the domains.
COMBINING = ("protocol", "stages", "sim_weight", "blend")


class Stage(NamedTuple):
    """`steps` updates of the optimiser on the weighted sum of some domains' risks.

    A stage without weights trains nothing. Its one step blends the two stages before it.
    """

    name: str
    steps: int
    weights: Mapping[str, float]
    learning_rate: float
    beta2: float
    optimizer: str = "adam"


def stages_of(spec: RunSpec) -> tuple[Stage, ...]:
    """The run's stages. A kind that comes again is numbered: sim, exp, sim2."""
    if bool(spec.stages) != (spec.protocol == "staged"):
        raise UserError(
            "The key stages goes with the protocol staged, as in `simreal train staged "
            "--config.stages=sim,joint:500:0.1,exp:200`."
        )
    stages: list[Stage] = []
    seen = collections.Counter[str]()
    for text in spec.stages or PROTOCOLS[spec.protocol]:
        stage = _parse(text, spec)
        if not stage.weights and len(stages) < 2:
            raise UserError("blend mixes the two stages before it. Write stages=sim,exp,blend.")
        seen[name := stage.name] += 1
        stages.append(stage._replace(name=name if seen[name] == 1 else f"{name}{seen[name]}"))
    return tuple(stages)


def _parse(text: str, spec: RunSpec) -> Stage:
    kind, *numbers = (part.strip() for part in text.lower().split(":"))
    if kind not in _KINDS:
        raise unknown("stage", kind, _KINDS)
    length, share, *_ = *numbers, "", ""
    try:
        steps, weight = int(length or spec.steps), float(share or spec.sim_weight)
    except ValueError:
        steps, weight = 0, 0
    most = {"joint": 2, "blend": 0}.get(kind, 1)
    if len(numbers) > most or steps < 1 or not 0 < weight < math.inf:
        raise UserError(
            f"Cannot read the stage {text!r}. Write sim[:UPDATES], exp[:UPDATES], "
            "joint[:UPDATES[:SIM_WEIGHT]] or blend, with numbers above zero."
        )
    weights = {"joint": {"sim": weight, "exp": 1.0}, "blend": {}}.get(kind, {kind: 1.0})
    optimizer = spec.learning_rate, spec.beta2, spec.optimizer
    return Stage(kind, steps if weights else 1, weights, *optimizer)


def idle_keys(spec: RunSpec) -> set[str]:
    """The keys for combining the domains that make no difference to this run's stages."""
    weights = [stage.weights for stage in stages_of(spec)]
    used = {
        "sim_weight": any(len(w) == 2 for w in weights),
        "blend": not all(weights),
        "data.exp_fraction": any("exp" in w for w in weights),
    }
    return {key for key, is_used in used.items() if not is_used}
