"""Taylor's hypothesis: the fluctuations of the last frame travel with a steady flow, and fade.

That flow is the mean convection velocity, measured from the training frames in points per frame.
It is close to the mean flow, but it needs no units or coordinates, and no field called u or v.
Large and small eddies fade at rates of their own.
"""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from simreal_jax.models.baselines.sampler import Example, Sampler
from simreal_jax.models.gaps import Arrays, Either, Fluctuations, smoothed

_WINDOWS = {"train": 48, "val": 24}
_WIDTHS = (2.0, 8.0)  # in points, over which the convection velocity is averaged
_SPEEDS = (0.8, 1.0, 1.25)  # factors on that velocity
_LARGE = 1.5  # the width of the smoothing that separates large eddies from small ones

Vectors = Float[np.ndarray, "2 y x"]  # along y and x, in points


def fit(sampler: Sampler) -> Arrays:
    """Fits the convection velocity and the fading.

    The validation windows choose how smooth that velocity is, and a factor on its speed.
    """
    train, val = (sampler.stacked(split, most) for split, most in _WINDOWS.items())
    training, validation = _Regression(train), _Regression(val)

    def trial(velocity: Vectors) -> tuple[float, Arrays]:
        origins = _origins(velocity, sampler.frames)
        gram, cross = training.moments(origins)
        fading = np.linalg.solve(gram + 1e-6 * np.eye(2), cross)
        gram, cross = validation.moments(origins)
        error = (fading * (gram @ fading - 2 * cross)).sum()
        return error, sampler.fitted(origins=origins, fading=fading[..., 0])

    def trials() -> Iterator[tuple[float, Arrays]]:
        yield trial(np.zeros((2, *sampler.grid)))
        for width in _WIDTHS:
            velocity = _convection(train, width)
            yield from (trial(speed * velocity) for speed in _SPEEDS)

    return min(trials(), key=lambda scored: scored[0])[1]


def advance(arrays: Arrays, x: Fluctuations) -> Fluctuations:
    """The forecast of cleaned fluctuations, in NumPy or JAX."""
    origins, fading = arrays["origins"], arrays["fading"]  # (time, 2, y, x) and (time, field, size)
    moved = _sampled(_eddies(x[:, :, -1]), origins[:, 0], origins[:, 1])
    large, small = (moved[..., i, :] * fading[:, None, None, :, i, None] for i in (0, 1))
    return (large + small).transpose(4, 3, 0, 1, 2)


def _eddies(frames: Float[Either, "batch field y x"]) -> Float[Either, "y x field size batch"]:
    """The large and the small eddies. The grid's axes come first, for fast interpolation."""
    large = smoothed(frames, _LARGE)
    parts = [part.transpose(2, 3, 1, 0) for part in (large, frames - large)]
    return frames.__array_namespace__().stack(parts, axis=3).copy()


def _sampled(planes: Either, y: Either, x: Either) -> Either:
    """Interpolates (y, x, ...) at these positions, in NumPy or JAX. The edge values continue."""
    rows, columns = planes.shape[:2]
    y, x = y.clip(0, rows - 1), x.clip(0, columns - 1)
    i, j = y.astype("int32"), x.astype("int32")
    below, right = (i + 1).clip(0, rows - 1), (j + 1).clip(0, columns - 1)
    a, b = ((z % 1).astype("float32").reshape(z.shape + (1,) * (planes.ndim - 2)) for z in (y, x))
    upper, lower = ((1 - b) * planes[row, j] + b * planes[row, right] for row in (i, below))
    return (1 - a) * upper + a * lower


def _origins(velocity: Vectors, frames: int) -> Float[np.ndarray, "time 2 y x"]:
    """Where the fluid at each point was in the last input frame, for each lead time."""
    places = [np.indices(velocity.shape[1:], float)]
    for _ in range(frames):
        there = _sampled(np.moveaxis(velocity, 0, -1), *places[-1])
        places.append(places[-1] - np.moveaxis(there, -1, 0))
    return np.stack(places[1:])


def _convection(train: Example, width: float) -> Vectors:
    """The steady velocity that best carries a frame into a later one, by Lucas and Kanade's method.

    It begins with blurred frames one step apart, which find a fast flow. It ends with sharper
    frames that are further apart, which measure a slow flow precisely.
    """
    frames, *grid = train.targets.shape[2:]
    velocity, places = np.zeros((2, *grid)), np.indices(grid)
    for blur, longest in ((3, 1), (1.5, 1), (1, 2), (1, 4)):
        lead = min(longest, frames)
        pair = train.inputs[:, :, -1], train.targets[:, :, lead - 1]
        before, after = (
            smoothed(frame, blur).transpose(2, 3, 0, 1).reshape(*grid, -1).copy() for frame in pair
        )
        for _ in range(2):
            moved = _sampled(before, *(places - lead * velocity))
            padded = np.pad((moved + after) / 2, ((1, 1), (1, 1), (0, 0)), "edge")
            along = padded[2:, 1:-1] - padded[:-2, 1:-1], padded[1:-1, 2:] - padded[1:-1, :-2]
            slopes = np.stack(along, axis=2) / 2
            # At each point, tensor @ velocity = pull. Both are averaged over the neighbourhood.
            tensor = slopes @ slopes.mT
            pull = tensor @ np.moveaxis(velocity, 0, -1)[..., None]
            pull += slopes @ (moved - after)[..., None] / lead
            tensor, pull = (smoothed(a.T, width).T for a in (tensor, pull))
            floor = 1e-4 * np.abs(tensor).mean() + 1e-12
            velocity = np.moveaxis(np.linalg.solve(tensor + floor * np.eye(2), pull)[..., 0], -1, 0)
    return velocity


class _Regression:
    """The least-squares problem for the fading of large and small eddies, on some windows."""

    def __init__(self, examples: Example) -> None:
        self._eddies = _eddies(examples.inputs[:, :, -1])
        self._targets, self._measured = (
            np.ascontiguousarray(a.transpose(2, 3, 4, 1, 0))[..., None, :] for a in examples[1:]
        )

    def moments(self, origins: Float[np.ndarray, "time 2 y x"]) -> tuple[np.ndarray, np.ndarray]:
        """XᵀX and XᵀY, for each lead time and field."""
        grams, crosses = [], []
        for places, target, measured in zip(origins, self._targets, self._measured, strict=True):
            moved = _sampled(self._eddies, *places) * measured
            grams.append(np.einsum("yxfaw,yxfbw->yxfab", moved, moved).sum((0, 1), float))
            crosses.append(np.einsum("yxfaw,yxfbw->yxfab", moved, target).sum((0, 1), float))
        return np.array(grams), np.array(crosses)
