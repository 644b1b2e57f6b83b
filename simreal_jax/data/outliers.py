"""Values that are not the flow: markers of missing data, spikes, and masks written as zeros."""

import numpy as np
from jaxtyping import Bool, Float

from simreal_jax.data.recording import Frames

Block = Float[np.ndarray, "time y x"]
Marks = Bool[np.ndarray, "time y x"]

VELOCITIES = "u", "v", "w"
_REPEATS = 3  # a value that comes less often is a spike, not a marker
_LEVELS = 20  # a field with fewer distinct values is not continuous, and may have gaps between them
_FAR = 4.5  # widths of the central 90%, from its middle
_GROUP = 5  # the frames in one median over time
_REACH = 4  # of the median round a brief spike, in points
_MOST_BRIEF = 0.05  # the largest share of a block that can be spikes


def at_rest(frames: Frames) -> Marks:
    """Where all components of the velocity are exactly zero."""
    zeros = [values == 0 for name, values in frames.items() if name in VELOCITIES]
    return np.all(zeros, 0) if zeros else np.zeros(frames[min(frames)].shape, bool)


def markers(block: Block) -> list[float]:
    """The largest and the smallest value, if they repeat exactly and a gap sets them apart."""
    values = block[~np.isnan(block)]
    extremes = (values.min(), values.max()) if values.size else ()
    others = _sample(values[~np.isin(values, extremes)])
    if len(np.unique(others[:1000])) < _LEVELS:
        return []
    low, high = np.percentile(others, [0.05, 99.95])
    apart = (x for x in extremes if x and max(low - x, x - high) > (high - low) / 2)
    return [float(x) for x in apart if (values == x).sum() >= _REPEATS]


def spikes(block: Block) -> Marks:
    """Far values that rise sharply in space or in time. The core of a vortex does neither."""
    if not (values := _sample(block[~np.isnan(block)])).size:
        return np.zeros(block.shape, bool)
    low, high = np.percentile(values, [5, 95])
    distance = np.abs(block - (low + high) / 2)
    sharp = (distance > max(_FAR * (high - low), np.nanmax(distance) / 2)) & (high > low)
    around = _around(distance, sharp, 1) / distance[sharp][:, None]
    has_slope = ((around > 0.25) & (around < 0.75)).any(1)
    sharp[sharp.copy()] = (around <= 0.25).any(1) & ~has_slope
    brief = _brief(block)
    brief[brief.copy()] = np.nanmedian(_around(distance, brief, _REACH), 1) < distance[brief] / 3
    return sharp | brief


def _brief(block: Block) -> Marks:
    """The values that lie a whole range outside the range of what lasts for a few frames."""
    whole = block[: len(block) // _GROUP * _GROUP].reshape(-1, _GROUP, *block.shape[1:])
    lasting = np.sort(whole, 1)[:, _GROUP // 2][~np.isnan(whole).any(1)]
    low, high = np.percentile(_sample(lasting), [0.05, 99.95]) if lasting.size else (0, 0)
    brief = (block < 2 * low - high) | (block > 2 * high - low)
    return brief & (high > low) & (brief.mean() < _MOST_BRIEF)


def _around(block: Block, centres: Marks, reach: int) -> Float[np.ndarray, "centres neighbours"]:
    wide = np.pad(block, [(0, 0), (reach, reach), (reach, reach)], constant_values=np.nan)
    squares = np.lib.stride_tricks.sliding_window_view(wide, (2 * reach + 1,) * 2, (1, 2))
    return squares[centres].reshape(-1, (2 * reach + 1) ** 2)


def _sample(values: np.ndarray) -> np.ndarray:
    return values[:: 1 + 2 * (values.size // 200_000)]
