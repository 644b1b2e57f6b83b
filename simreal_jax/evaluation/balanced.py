"""The paper's scores across both domains."""

import math
from collections.abc import Mapping
from typing import Any

from simreal_jax.errors import UserError

_POWERS = {"rmse": 2, "rel_l2": 1, "frmse": 2}


def balanced_scores(
    sim: Mapping[str, Any], exp: Mapping[str, Any], weight: float = 0.5
) -> dict[str, float]:
    """Combines both domains' `rmse`, `rel_l2` and `frmse`, with `weight` (λ) on the simulation.

    RMSE and fRMSE combine as root mean squares, relative L2 as a plain mean.
    """
    if not 0 <= weight <= 1:
        raise UserError(f"The weight on simulation is {weight}. Give one from 0 to 1.")
    return {
        name: math.pow(weight * sim[name] ** power + (1 - weight) * exp[name] ** power, 1 / power)
        for name, power in _POWERS.items()
        if name in sim and name in exp
    }


def with_balanced(by_domain: dict[str, Any]) -> dict[str, Any]:
    """Adds the "balanced" scores, if there are scores of both domains."""
    if len(by_domain) == 1:
        return by_domain
    return {**by_domain, "balanced": balanced_scores(by_domain["sim"], by_domain["exp"])}


def retention(fine_tuned: float, joint: float) -> float:
    """The percentage by which Joint's pressure RMSE lies below Sim→Exp's."""
    return 100 * (fine_tuned - joint) / fine_tuned
