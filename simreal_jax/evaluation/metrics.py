"""RealPDEBench's metrics, accumulated batch by batch. `docs/scoring.md` defines them.

The device reduces each window to a few sums, and the host adds those in float64. A point whose
target is NaN leaves every mean and has no error in a transform.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from simreal_jax.data.recording import with_nan
from simreal_jax.errors import UserError

_WINDOWS_AT_A_TIME = 4
_exact_einsum = functools.partial(jnp.einsum, precision="highest")


class _Spread(NamedTuple):
    """How many windows have a valid target, its mean and squared deviations: (F, T, H, W) each."""

    windows: Array
    mean: Array
    squares: Array


class Scorer:
    """Scores of any number of windows, in memory that does not grow with them.

    `shared` indexes the fields that are scored together, and `velocity` the two that make up the
    kinetic energy, if there are such.
    """

    def __init__(self, shared: Sequence[int], velocity: tuple[int, int] | None) -> None:
        self._shared, self._velocity = list(shared), velocity
        self._totals: dict[str, np.ndarray] = {}
        self._spread: _Spread | None = None
        self._waiting: list[dict[str, Array]] = []

    def add(self, prediction: Sequence[Array], target: Sequence[Array]) -> None:
        """Takes one batch as a (B, T, H, W) array for each field."""
        if self._spread is None:
            self._spread = _Spread(*np.zeros((3, len(target), *target[0].shape[1:]), np.float32))
        sums, self._spread = _reduce(prediction, target, self._spread, self._velocity)
        self._collect()  # the batch before, so the device has this one to work on
        self._waiting.append(sums)

    def _collect(self) -> None:
        while self._waiting:
            sums = {k: np.asarray(v) for k, v in self._waiting.pop().items()}
            for name, total in self._over_windows(sums).items():
                self._totals[name] = self._totals.get(name, 0) + total

    def _groups(self, per_field: np.ndarray) -> np.ndarray:
        """(F, ...) → (F + 1, ...) in float64: each field, then the sum of the shared ones."""
        per_field = per_field.astype(np.float64)
        return np.concatenate([per_field, per_field[self._shared].sum(0, keepdims=True)])

    def _over_windows(self, sums: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        by_lead = {k: self._groups(sums[k]) for k in ("count by lead", "error² by lead")}
        count, error = (values.sum(-1) for values in by_lead.values())
        target = self._groups(sums["target²"])
        has_norm = target > 0
        totals = {
            **by_lead,
            "count": count,
            "error²": error,
            "|error|": self._groups(sums["|error|"]),
            "windows": count > 0,
            "relative": np.sqrt(error / np.where(has_norm, target, 1)) * has_norm,
            "windows with a norm": has_norm,
            "frequency": np.abs(np.fft.fft(self._groups(sums["error by frame"]))).mean(-1),
        }
        totals |= {k: sums[k] for k in ("error shells", "target shells", "energy") if k in sums}
        return {name: values.sum(1, dtype=np.float64) for name, values in totals.items()}

    def result(self) -> tuple[dict[str, float], list[dict[str, float]]]:
        """The scores of the shared fields together, and of each field; none that is undefined."""
        self._collect()
        assert self._spread is not None, "no batch was added"
        squares = np.asarray(self._spread.squares)
        variation = self._groups(squares.sum((1, 2, 3), dtype=np.float64))
        members = [*([i] for i in range(len(squares))), self._shared]
        *fields, shared = (
            self._scores(group, indexes, variation[group], squares[0].size)
            for group, indexes in enumerate(members)
        )
        if "energy" in self._totals and self._totals["energy"][1]:
            shared["ke"] = float(np.divide(*self._totals["energy"]))
        return shared, fields

    def by_lead(self) -> tuple[list[float | None], list[list[float | None]]]:
        """The RMSE of each frame, grouped as `result` is; None where no target is valid."""
        self._collect()
        groups = zip(self._totals["error² by lead"], self._totals["count by lead"], strict=True)
        *fields, shared = (
            [math.sqrt(error / count) if count else None for error, count in zip(*g, strict=True)]
            for g in groups
        )
        return shared, fields

    def _scores(
        self, group: int, fields: list[int], variation: float, size: int
    ) -> dict[str, float]:
        totals = self._totals
        count, squared, windows = (totals[k][group] for k in ("count", "error²", "windows"))
        if not count:
            return {}
        scores = {"rmse": np.sqrt(squared / count), "mae": totals["|error|"][group] / count}
        if with_norm := totals["windows with a norm"][group]:
            scores["rel_l2"] = totals["relative"][group] / with_norm
        if variation:
            scores["r2"] = 1 - squared / variation
        error, target = (
            np.sqrt(totals[k][fields] / windows) / size for k in ("error shells", "target shells")
        )
        shells = error.shape[1]
        edges = [0, round(shells / 3), round(2 * shells / 3), shells]
        if shells:
            scores["frmse"] = error.mean()
        for band, start, stop in zip(("low", "mid", "high"), edges, edges[1:], strict=False):
            if stop > start:
                scores[f"frmse_{band}"] = error[:, start:stop].mean()
                if target[:, start:stop].all():
                    scores[f"rel_frmse_{band}"] = (
                        error[:, start:stop] / target[:, start:stop]
                    ).mean()
        scores["fe"] = totals["frequency"][group] / windows
        return {name: float(value) for name, value in scores.items()}


@functools.partial(jax.jit, static_argnames="velocity")
def _reduce(
    predictions: Sequence[Array],
    targets: Sequence[Array],
    spread: _Spread,
    velocity: tuple[int, int] | None,
) -> tuple[dict[str, Array], _Spread]:
    """Sums for each field and window, as (F, B, ...), and the spread with this batch in it."""
    prediction, target = jnp.stack(predictions), jnp.stack(targets)
    valid = ~jnp.isnan(target)
    prediction, target = jnp.where(valid, prediction, 0), jnp.where(valid, target, 0)
    error = prediction - target
    sums = {
        "count by lead": valid.sum((3, 4)),
        "error² by lead": (error**2).sum((3, 4)),
        "|error|": jnp.abs(error).sum((2, 3, 4)),
        "target²": (target**2).sum((2, 3, 4)),
        "error by frame": error.sum((3, 4)),
        "error shells": _shell_power(error),
        "target shells": _shell_power(target),
    }
    if velocity is not None:
        pair = np.array(velocity)
        frames = valid[pair].sum(2)
        ours, theirs = (_moments(x[pair], valid[pair], 2)[2] for x in (prediction, target))
        difference = jnp.abs(((ours - theirs) / jnp.maximum(frames, 1)).sum(0) / 2)
        defined = (frames > 0).all(0)
        sums["energy"] = jnp.stack([(difference * defined).sum((1, 2)), defined.sum((1, 2))])

    count, mean, squares = _moments(target, valid, 1)
    shift, share = mean - spread.mean, count / jnp.maximum(spread.windows + count, 1)
    squares += spread.squares + shift**2 * spread.windows * share
    return sums, _Spread(spread.windows + count, spread.mean + shift * share, squares)


def _moments(x: Array, valid: Array, axis: int) -> tuple[Array, Array, Array]:
    """The count, mean and sum of squared deviations along an axis of `x`, which is 0 if invalid."""
    count = valid.sum(axis)
    mean = x.sum(axis) / jnp.maximum(count, 1)
    return count, mean, (valid * (x - jnp.expand_dims(mean, axis)) ** 2).sum(axis)


def _shell_power(x: Array) -> Array:
    """(F, B, T, H, W) → (F, B, n), the power in the n = min(T, H, W) // 2 lowest shells.

    No shell holds a wavenumber of n or more, so three small matmuls replace the whole FFT.
    """
    n = min(x.shape[2:]) // 2
    k = np.arange(n)
    in_t, in_y, in_x = (np.exp(-2j * np.pi * np.outer(np.arange(m), k) / m) for m in x.shape[2:])
    parts = _exact_einsum("fbtyx,xk->fbtyk", x, np.concatenate([in_x.real, in_x.imag], axis=1))
    modes = jax.lax.complex(parts[..., :n], parts[..., n:])
    modes = _exact_einsum("fbtyk,yj,ti->fbijk", modes, in_y, in_t)
    shell = np.sqrt(k[:, None, None] ** 2 + k[:, None] ** 2 + k**2).astype(int)
    power = modes.real**2 + modes.imag**2
    return _exact_einsum("fbijk,ijks->fbs", power, (shell[..., None] == k).astype(np.float32))


def score(prediction: ArrayLike, target: ArrayLike) -> dict[str, float]:
    """Every metric of (B, T, H, W, F) arrays, over all fields together.

    NaN or a mask in `target` marks an invalid point. `ke` takes the first two fields as u and v. A
    metric that the data leaves undefined, such as `ke` of one field, is absent.
    """
    ours, theirs = with_nan(prediction), with_nan(target)
    if ours.shape != theirs.shape or theirs.ndim != 5 or not theirs.size:
        raise UserError(
            f"Expected arrays of one shape (B, T, H, W, F), got {ours.shape} and {theirs.shape}."
        )
    fields = range(theirs.shape[-1])
    scorer = Scorer(fields, (0, 1) if len(fields) > 1 else None)
    for start in range(0, len(theirs), _WINDOWS_AT_A_TIME):
        windows = slice(start, start + _WINDOWS_AT_A_TIME)
        scorer.add(
            [jnp.asarray(ours[windows, ..., f], jnp.float32) for f in fields],
            [jnp.asarray(theirs[windows, ..., f], jnp.float32) for f in fields],
        )
    return scorer.result()[0]
