"""The features from which the size of a forecast's error is learned, at each point and lead."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from simreal_jax.data.recording import Frames
from simreal_jax.evaluation.intervals import Block
from simreal_jax.models.gaps import smoothed
from simreal_jax.models.members import SPREAD
from simreal_jax.tasks.forecast.error_models import Maps

Feature = Float[np.ndarray, "#time #y #x"]

_NEAR, _AROUND, _FAR = 0.7, 1.5, 5.0  # widths of Gaussian averages, in points
_FLOOR = 0.01  # sizes far below this share of the field's spread all count as small
_OF_MAPS = 4  # the number of features that need the maps; they come first


def features(inputs: Frames, block: Frames, name: str, maps: Maps, mapped: bool) -> list[Feature]:
    """The features of one field in a block of a forecast, which may hold its ensemble's spread.

    Unless `mapped` is set, they use only the overall size of the maps, and so suit any grid.
    """
    past, forecast, unit = inputs.get(name), block[name], maps.spread.mean()

    def size(x: np.ndarray, width: float) -> Feature:
        return np.log(local_mean(np.abs(x), width) / unit + _FLOOR)

    if past is None:  # it is inferred
        past = np.full_like(forecast, np.nan)
    else:  # nothing constrains the forecast inside a body
        forecast = np.where(np.isnan(past).all(0), np.nan, forecast)
    gaps = np.isnan(past).astype(np.float32)
    newest = len(past) - 1 - gaps[::-1].argmin(0)
    last = np.take_along_axis(past, newest[None], 0)
    activity = time_mean(np.abs(past - time_mean(past)))
    found = [
        size(activity, _NEAR),
        size(activity, _FAR),
        size(time_mean(np.abs(np.diff(past, 2, axis=0))), _AROUND),  # mostly noise
        size(time_mean(np.diff(past[-2:], axis=0)), _AROUND),
        size(last - local_mean(last, _NEAR), _NEAR),  # spurious vectors and small eddies
        gaps[-1:],
        smoothed(gaps[-3:].mean(0, keepdims=True), _AROUND),
        size(forecast - last, _AROUND),
        size(_steps(forecast, 0), _AROUND),
        size(np.hypot(_steps(forecast, 1), _steps(forecast, 2)), _NEAR),
    ]
    if (spread := block.get(name + SPREAD)) is not None:
        spread = spread + 0 * forecast
        found += [size(spread, _AROUND), size(spread, _FAR), size(time_mean(spread), _AROUND)]
    if not mapped:
        return [np.zeros((1, 1, 1), np.float32)] * _OF_MAPS + found
    fixed = np.log(np.stack([maps.spread, *maps.error])[:, None] / unit + _FLOOR)
    return [*fixed, size(forecast - maps.mean, _AROUND), *found]


def without_maps(found: Sequence[Feature]) -> list[Feature]:
    """What `features` would have given without `mapped`."""
    return [x * (i >= _OF_MAPS) for i, x in enumerate(found)]


def with_lead(found: Sequence[Feature], frames: int) -> list[Feature]:
    """Adds the lead, and its product with each feature, so that weights change along a block."""
    lead = np.log(np.arange(1, frames + 1, dtype=np.float32))
    lead = (lead - lead.mean()).reshape(-1, *[1] * (found[0].ndim - 1))
    return [*found, lead, lead**2, *(lead * x for x in found)]


def local_mean(x: Float[np.ndarray, "*batch y x"], width: float) -> Float[np.ndarray, "*batch y x"]:
    """A Gaussian average of the finite values. It is 0 where none is in reach."""
    if (valid := np.isfinite(x)).all():
        return smoothed(x, width)
    return smoothed(np.where(valid, x, 0), width) / (smoothed(valid.astype(x.dtype), width) + 1e-9)


def time_mean(x: Block) -> Float[np.ndarray, "1 y x"]:
    """The mean of each point's finite values, or NaN if it has none."""
    valid = np.isfinite(x)
    count = valid.sum(0, keepdims=True, dtype=np.float32)
    return np.where(valid, x, 0).sum(0, keepdims=True) / np.where(count, count, np.nan)


def _steps(x: Block, axis: int) -> Block:
    return np.gradient(x, axis=axis) if x.shape[axis] > 1 else np.zeros_like(x)
