"""A protocol as data: named stages, each with a length and a weight for each domain's risk."""

import collections
import math
from collections.abc import Mapping
from typing import NamedTuple

from simreal_jax.config.specs import PROTOCOLS, RunSpec
from simreal_jax.errors import UserError, unknown

_KINDS = ("sim", "exp", "joint", "blend")
# The keys that only choose among ways of combining the domains.
COMBINING = ("protocol", "stages", "sim_weight", "blend")


class Plan(NamedTuple):
    """A stage. One without weights trains nothing: its one step blends the two stages before it."""

    name: str
    steps: int
    weights: Mapping[str, float]


def plans_of(spec: RunSpec) -> tuple[Plan, ...]:
    """The run's stages. A kind that comes again is numbered: sim, exp, sim2."""
    if bool(spec.stages) != (spec.protocol == "staged"):
        raise UserError(
            "The key stages goes with the protocol staged, as in `simreal train staged "
            "--config.stages=sim,joint:500:0.1,exp:200`."
        )
    plans: list[Plan] = []
    seen = collections.Counter[str]()
    for text in spec.stages or PROTOCOLS[spec.protocol]:
        plan = _parse(text, spec)
        if not plan.weights and len(plans) < 2:
            raise UserError("blend mixes the two stages before it. Write stages=sim,exp,blend.")
        seen[name := plan.name] += 1
        plans.append(plan._replace(name=name if seen[name] == 1 else f"{name}{seen[name]}"))
    return tuple(plans)


def _parse(text: str, spec: RunSpec) -> Plan:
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
    if kind == "blend":
        return Plan(kind, 1, {})
    return Plan(kind, steps, {"sim": weight, "exp": 1.0} if kind == "joint" else {kind: 1.0})


def idle_keys(spec: RunSpec) -> set[str]:
    """The keys that make no difference to what these stages learn."""
    weights = [plan.weights for plan in plans_of(spec)]
    used = {
        "sim_weight": any(len(w) == 2 for w in weights),
        "blend": not all(weights),
        "data.exp_fraction": any("exp" in w for w in weights),
    }
    return {key for key, is_used in used.items() if not is_used}


def shared_stages(first: RunSpec, spec: RunSpec) -> int:
    """How many stages `first` has, if they are exactly how `spec` begins; otherwise 0."""
    plans = plans_of(first)
    apart = {"protocol", "stages", "sim_weight", *idle_keys(first)}
    differs = spec.differences(first).keys() - apart
    return len(plans) if not differs and plans == plans_of(spec)[: len(plans)] else 0
