"""The one judge of whether a model beat a baseline, for the commands and the report alike."""

import math
from collections.abc import Mapping
from typing import Literal, TypeVar

_T = TypeVar("_T")


def outcome(error: float, rival: float) -> Literal["win", "tie", "loss"]:
    """How an error compares with a rival's. An error that is not finite always loses.

    Errors that agree in the three digits that we print are a tie.
    """
    if not math.isfinite(error):
        return "loss"
    if f"{error:.3g}" == f"{rival:.3g}":
        return "tie"
    return "loss" if rival < error else "win"


def strongest(errors: Mapping[_T, float]) -> _T | None:
    """The key of the lowest finite error, if there is one."""
    finite = [key for key, error in errors.items() if math.isfinite(error)]
    return min(finite, key=errors.__getitem__, default=None)
