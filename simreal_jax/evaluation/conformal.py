"""Intervals for any estimate, by split conformal prediction with a learned scale.

One sample of held-out errors e fits a scale s = exp(w · features). A second sample gives the
quantile q of |e| / s. The interval is then the estimate ± q · s. Nothing here knows the task.

The errors of a flow are correlated in space and time. So the rank of q comes from the number of
independent values, which we call the evidence, and not from the number of points.
"""

import numbers
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from simreal_jax.errors import UserError

LEVELS = np.array([*range(10, 1000, 10), 995, 999]) / 1000  # those whose quantiles are kept

# The weight of each feature, and the lowest and highest value that the feature had in the fit.
Regression = Float[np.ndarray, "3 feature"]
Quantiles = Float[np.ndarray, "*group level"]

_ROUNDS = 12
_RIDGE = 1e-3
_SPIKE = 6.0  # in the fit, no error counts as more than this many times its scale
_MOST_RAISED = 0.04


def check_level(level: object) -> None:
    """Refuses a level that is not a probability in the range of `LEVELS`."""
    if not isinstance(level, numbers.Real) or not LEVELS[0] <= level <= LEVELS[-1]:
        raise UserError(
            f"`level` is {level!r}. Give the share of values that the bounds should hold, from "
            f"{LEVELS[0]:g} to {LEVELS[-1]:g}, such as `level='0.9'`."
        )


def fit_scale(
    features: Float[np.ndarray, "feature value"], errors: Float[np.ndarray, " value"]
) -> Regression:
    """Fits the mean of |error|, up to a factor. Errors that are not finite are left out.

    This is a gamma regression with a logarithmic link, solved by Fisher scoring.
    """
    valid = np.isfinite(errors)
    x, size = features.compress(valid, 1), np.abs(errors[valid])
    if not size.any():
        return np.zeros((3, len(features)), np.float32)
    low, high = x.min(1), x.max(1)
    deviation = np.where(high > low, x.std(1), np.inf)
    x = (x - x.mean(1, keepdims=True)) / deviation[:, None]
    inverse = np.linalg.inv(x @ x.T / len(size) + _RIDGE * np.eye(len(x)))
    weights, offset = np.zeros(len(x), x.dtype), np.log(np.median(size[size > 0]))
    for _ in range(_ROUNDS):
        excess = np.minimum(size * np.exp(-offset - weights @ x), _SPIKE) - 1
        weights += 0.7 * inverse @ (x @ excess / len(size) - _RIDGE * weights)
        offset += np.log1p(excess.mean())
    return np.array([weights / deviation, low, high], np.float32)


def scale(
    regression: Regression, features: Sequence[np.ndarray] | np.ndarray
) -> Float[np.ndarray, "..."]:
    """The scale at each value. The features broadcast, and are held to the range of the fit."""
    terms = zip(*regression, features, strict=True)
    return np.exp(sum(w * (x.clip(low, high) - (low + high) / 2) for w, low, high, x in terms))


def quantiles(ratios: Float[np.ndarray, "..."]) -> Quantiles:
    """For each of `LEVELS`, the size that a new ratio stays within with that probability.

    Of n finite ratios, it is the ⌈(n + 1) · level⌉-th smallest. If there are too few, it is inf.
    """
    ordered = np.append(np.sort(np.abs(ratios[np.isfinite(ratios)])), np.inf)
    return ordered[np.ceil(len(ordered) * LEVELS - 1e-9).astype(int) - 1].astype(np.float32)


def highest_level(table: Quantiles) -> float:
    """The highest level at which every group has a quantile, or 0."""
    return float(LEVELS[np.isfinite(table).reshape(-1, len(LEVELS)).all(0)].max(initial=0))


def at_level(table: Quantiles, level: float) -> Float[np.ndarray, "*group"]:
    """The quantiles of any level, interpolated between those of `LEVELS`."""
    place = round(float(np.interp(level, LEVELS, np.arange(len(LEVELS)))), 6)
    below, share = int(place), place % 1
    if not share:
        return table[..., below]
    return (1 - share) * table[..., below] + share * table[..., below + 1]


def supported(table: Quantiles, evidence: float) -> Quantiles:
    """The quantiles for n independent values: those at the levels (n + 1) · level / n.

    They are inf for levels above n / (n + 1). A level rises by at most `_MOST_RAISED` of itself,
    since the many correlated values between the independent ones also tell something.
    """
    known = np.where(np.isfinite(table), table, 0)
    known = np.maximum.accumulate(known, -1)  # above the last known quantile, we keep that one
    raised = LEVELS * (1 + min(1 / evidence, _MOST_RAISED))
    places = np.interp(raised, LEVELS, np.arange(len(LEVELS))).round(6)
    below, above, share = np.floor(places).astype(int), np.ceil(places).astype(int), places % 1
    found = ((1 - share) * known[..., below] + share * known[..., above]).astype(table.dtype)
    return np.where(np.isfinite(table) & (evidence / (evidence + 1) >= LEVELS), found, np.inf)


def independent_values(sizes: Float[np.ndarray, "group window y x"]) -> float:
    """How many independent values one group of correlated errors is worth. NaN counts for none.

    We mark the largest tenth of each group. The number of values is then divided by the length over
    which the marks are correlated, along the windows, along y and along x.
    """
    valid = np.isfinite(sizes)
    large = sizes >= 0.999 * np.nanquantile(sizes, 0.9, (1, 2, 3), keepdims=True)  # with ties
    marks = np.where(valid, large - np.float32(large[valid].mean()), 0)
    lengths = [_correlation_length(marks, axis) for axis in (1, 2, 3)]
    return max(1.0, float(valid.sum() / len(sizes) / np.prod(lengths)))


def _correlation_length(x: np.ndarray, axis: int) -> float:
    """The sum of the autocorrelation over all lags of either sign, up to its first zero."""
    rows = np.moveaxis(x, axis, -1).reshape(-1, x.shape[axis])
    products = rows.T @ rows
    by_lag = np.array([np.trace(products, lag) for lag in range(len(products))])
    positive = by_lag[np.cumprod(by_lag > 0, dtype=bool)]
    return float(2 * positive.sum() / positive[0] - 1) if len(positive) else 1.0


def interval_score(
    lower: np.ndarray, upper: np.ndarray, truth: np.ndarray, level: float
) -> np.ndarray:
    """The width, plus 2 / (1 − level) times the distance by which the truth lies outside.

    Lower is better, and the true quantiles have the lowest mean (Gneiting and Raftery, 2007).
    """
    missed = np.maximum(np.maximum(lower - truth, truth - upper), 0)
    return upper - lower + 2 / (1 - level) * missed
