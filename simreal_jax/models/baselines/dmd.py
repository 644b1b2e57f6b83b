"""Dynamic mode decomposition with time delays.

Frames are reduced to their coefficients in the leading POD modes of the training frames. A ridge
regression maps the last few sets of coefficients to all the following ones. The part of the last
frame that the modes miss stays in place and fades.
"""

import itertools
from typing import NamedTuple

import einops
import numpy as np
from jaxtyping import Float

from simreal_jax.models.baselines.sampler import Sampler
from simreal_jax.models.gaps import Arrays, Fluctuations

_RANKS = (2, 5, 10, 20, 40, 80, 160)
_DELAYS = (1, 3, 10, 20)
_RIDGES = 10.0 ** np.arange(-12, 1.1, 0.5)  # relative to the regression's largest eigenvalue
_SNAPSHOT_WINDOWS = 128
_SNAPSHOTS = 640
_SNAPSHOT_VALUES = 2**25

Modes = Float[np.ndarray, "mode value"]  # orthonormal; a value is one field at one point


class _Projected(NamedTuple):
    """The windows of one split in the POD basis, and two sums that the basis does not capture."""

    past: Float[np.ndarray, "window time mode"]
    future: Float[np.ndarray, "window time mode"]
    energy: float  # of the last input frames
    overlap: Float[np.ndarray, " time"]  # the product of those frames with each target frame

    def regression(self, rank: int, delays: int) -> tuple[np.ndarray, np.ndarray]:
        """The inputs and the outputs of the regression, with a row for each window."""
        known, wanted = self.past[:, -delays:, :rank], self.future[..., :rank]
        return known.reshape(len(known), -1), wanted.reshape(len(known), -1)


class _Trial(NamedTuple):
    error: float  # the squared validation error, less the energy of the targets
    rank: int
    delays: int
    ridge: float
    fading: Float[np.ndarray, " time"]


def fit(sampler: Sampler) -> Arrays:
    """The validation windows choose the rank, the number of delays, the ridge and the fading."""
    modes = _pod(sampler)
    train, val = (_projected(sampler, split, modes) for split in ("train", "val"))
    ranks = sorted({min(rank, len(modes)) for rank in _RANKS})
    delays = sorted({min(delay, sampler.frames) for delay in _DELAYS})
    trials = (_trial(train, val, *pair) for pair in itertools.product(ranks, delays))
    _, rank, delay, ridge, fading = min(trials, key=lambda trial: trial.error)
    known, wanted = train.regression(rank, delay)
    left, right, variances = _factored(known, wanted, np.eye(known.shape[1]))
    operator = (left / (variances + ridge * (variances[-1] or 1))) @ right
    return sampler.fitted(
        modes=modes[:rank].reshape(rank, -1, *sampler.grid),
        operator=operator.reshape(delay, rank, -1, rank),
        fading=fading,
    )


def advance(arrays: Arrays, x: Fluctuations) -> Fluctuations:
    """The forecast of cleaned fluctuations, in NumPy or JAX."""
    modes, operator, fading = arrays["modes"], arrays["operator"], arrays["fading"]
    delays, rank, frames, _ = operator.shape
    basis = modes.reshape(rank, -1)
    past = einops.rearrange(x[:, :, -delays:], "b f t y x -> b t (f y x)") @ basis.T
    future = past.reshape(len(x), -1) @ operator.reshape(delays * rank, -1)
    future = future.reshape(-1, frames, rank) - fading[:, None] * past[:, -1:]
    resolved = (future @ basis).reshape(-1, frames, *modes.shape[1:]).swapaxes(1, 2)
    return resolved + fading[:, None, None] * x[:, :, -1:]


def _flat(frames: Float[np.ndarray, "field time y x"]) -> Float[np.ndarray, "time value"]:
    return einops.rearrange(frames, "f t y x -> t (f y x)")


def _pod(sampler: Sampler) -> Modes:
    """The leading modes, by the method of snapshots. There is always at least one."""
    most = min(_SNAPSHOTS, max(2, _SNAPSHOT_VALUES // (len(sampler.fields) * sampler.points)))
    windows = sampler.windows("train", min(most, _SNAPSHOT_WINDOWS))
    rng, chosen = np.random.default_rng(0), []
    for inputs, targets, _ in sampler.examples(windows):
        frames = np.concatenate([_flat(inputs), _flat(targets)])
        chosen.append(frames[rng.permutation(len(frames))[: most // len(windows)]])
    snapshots = np.concatenate(chosen, dtype=float)
    is_tall = len(snapshots) > snapshots.shape[1]  # on a tiny grid, the spatial form is smaller
    energies, vectors = np.linalg.eigh(
        snapshots.T @ snapshots if is_tall else snapshots @ snapshots.T
    )
    rank = np.clip((energies > 1e-12 * energies[-1]).sum(), 1, max(_RANKS))
    leading = vectors.T[::-1][:rank]
    modes = leading if is_tall else leading @ snapshots
    return (modes / np.maximum(np.linalg.norm(modes, axis=1, keepdims=True), 1e-30)).astype("f4")


def _projected(sampler: Sampler, split: str, modes: Modes) -> _Projected:
    coefficients, products = [], np.zeros(sampler.frames + 1)
    for inputs, targets, _ in sampler.examples(sampler.windows(split)):
        frames = np.concatenate([_flat(inputs), _flat(targets)])
        coefficients.append(frames @ modes.T)
        onwards = frames[sampler.frames - 1 :].astype(float)
        products += onwards @ onwards[0]
    past, future = np.split(np.array(coefficients, float), 2, axis=1)
    return _Projected(past, future, products[0], products[1:])


def _factored(
    known: np.ndarray, wanted: np.ndarray, new: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A, B and λ such that the regression with ridge r maps the inputs `new` to A/(λ + r) @ B."""
    if len(known) > known.shape[1]:
        variances, vectors = np.linalg.eigh(known.T @ known)
        return new @ vectors, (known @ vectors).T @ wanted, variances
    variances, vectors = np.linalg.eigh(known @ known.T)  # the dual form is smaller
    return new @ known.T @ vectors, vectors.T @ wanted, variances


def _trial(train: _Projected, val: _Projected, rank: int, delays: int) -> _Trial:
    """The best ridge and fading for this rank and number of delays."""
    val_known, val_wanted = val.regression(rank, delays)
    left, right, variances = _factored(*train.regression(rank, delays), val_known)
    # The squared error is a quadratic form in the gains, so one product serves every ridge.
    gains = 1 / (variances + _RIDGES[:, None] * (variances[-1] or 1))
    form, pull = (left.T @ left) * (right @ right.T), (left * (val_wanted @ right.T)).sum(0)
    errors = (gains * (gains @ form - 2 * pull)).sum(1)

    # What the modes miss is orthogonal to them, so its error is a separate term.
    last = val.past[:, -1, :rank]
    missed = val.energy - np.square(last).sum()
    lasting = val.overlap - np.einsum("wm,wtm->t", last, val.future[..., :rank])
    fading = np.clip(lasting / missed, 0, 1) if missed > 1e-5 * val.energy else 0 * lasting
    error = errors.min() + (fading**2 * missed - 2 * fading * lasting).sum()
    return _Trial(error, rank, delays, float(_RIDGES[errors.argmin()]), fading)
