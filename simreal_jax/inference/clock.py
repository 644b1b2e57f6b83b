"""The ratio of two flows' clocks.

Each has a structure function D(lag), the mean squared change over that many frames. The clock is
the one for which noise + gain × D_sim(clock × lag) fits D_exp(lag) best.
"""

import numpy as np
from jaxtyping import Float

ByLag = Float[np.ndarray, " lag"]

_MOST_LAGS = 128
_FEWEST_LAGS = 6
_BEYOND = 6  # how many times the largest fitted D the largest measured D may be
_MOST_MISFIT = 0.25  # the share of the experiment's change over time that is left unexplained
_CLOSE_FIT = 0.03
_GAIN_ERROR = 1.02
_CLOCKS = np.geomspace(1 / 16, 16, 2219)  # a quarter of a percent apart


def fit_clock(sim: ByLag, exp: ByLag, gain: float | None) -> float | None:
    """The simulation's frames in one of the experiment, unless the data leaves that open.

    The `gain` is fitted too, unless it is known.
    """
    if min(len(sim), len(exp)) <= _FEWEST_LAGS or not (sim.max() > 0 and exp.max() > 0):
        return None
    best = (misfits := _misfits(sim, exp, gain)).argmin()
    # Until D levels off, a faster clock looks like a larger gain, unless the shapes agree closely.
    is_open = gain is None and any(d[-1] >= max(d.max(), 1.2 * d[len(d) // 2]) for d in (sim, exp))
    is_sound = misfits[best] <= (_CLOSE_FIT if is_open else _MOST_MISFIT)
    return float(_CLOCKS[best]) if is_sound and 0 < best < len(_CLOCKS) - 1 else None


def _misfits(sim: ByLag, exp: ByLag, gain: float | None) -> Float[np.ndarray, " clock"]:
    """The relative residuals of linear fits of D_exp to D_sim, one for each clock.

    Short lags have most weight.
    """
    lags = np.arange(1, min(len(exp), _MOST_LAGS))
    used = _CLOCKS[:, None] * lags <= len(sim) - 1
    weights = used / lags / np.maximum((used / lags).sum(1, keepdims=True), 1)
    # Near zero, D grows as the square of the lag, so its square root interpolates better.
    simulated = np.interp(_CLOCKS[:, None] * lags, np.arange(len(sim)), np.sqrt(sim)) ** 2
    a, b = (d - (weights * d).sum(1, keepdims=True) for d in (simulated, exp[lags]))
    ours, both, theirs = ((weights * product).sum(1) for product in (a * a, a * b, b * b))
    gains = np.divide(both, ours, out=0 * both, where=both > 0)
    gains = gains if gain is None else gains.clip(gain / _GAIN_ERROR, gain * _GAIN_ERROR)
    explained = np.divide(gains * (2 * both - gains * ours), theirs, out=0 * both, where=both > 0)
    offsets = (weights * (exp[lags] - gains[:, None] * simulated)).sum(1)
    # A fit to the first few lags is wrong if the experiment goes on to change far more.
    explained *= exp[lags].max() <= _BEYOND * (offsets + gains * sim.max())
    return np.where(used.sum(1) < _FEWEST_LAGS, np.inf, np.sqrt((1 - explained).clip(0)))
