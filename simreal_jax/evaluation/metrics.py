"""RealPDEBench's metrics, accumulated batch by batch.

The device reduces each window to a few sums, and the host adds those in float64. A point whose
target is NaN is left out of every mean, and counts as zero error in a Fourier transform.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float
from numpy.typing import ArrayLike

from simreal_jax.data.pipeline import data_mesh, replicated
from simreal_jax.data.recording import with_nan
from simreal_jax.errors import UserError
from simreal_jax.evaluation import spectra
from simreal_jax.evaluation.probes import Probes, place_probes
from simreal_jax.evaluation.spectra import Frames, Shells

_WINDOWS_AT_A_TIME = 4  # few enough to stay in a CPU's cache
# The predicted variance in time minus the true one, stacked on the number of valid frames.
_Variances = Float[Array, "2 batch y x"]


class _Running(NamedTuple):
    """What stays on the device from batch to batch, for one field."""

    windows: Float[Array, "time y x"]  # the number of windows with a valid target at each element
    mean: Float[Array, "time y x"]  # the mean of those targets
    power: Float[Array, "kt ky kx"] | None  # the error's power spectrum, only for `frmse_full`


class _Sums(NamedTuple):
    """The sums over one batch of one field that are sent to the host."""

    by_window: dict[str, Float[Array, "batch ..."]]
    by_batch: dict[str, Array]


class Scorer:
    """Accumulates the scores of any number of windows in constant memory.

    `shared` indexes the fields that are scored together, and `velocity` the two that make up the
    kinetic energy, if there are any. `probes` adds `mvpe`, and `full_spectrum` `frmse_full`.
    """

    def __init__(
        self,
        shared: Sequence[int],
        velocity: tuple[int, int] | None,
        probes: Probes | None = None,
        full_spectrum: bool = False,
    ) -> None:
        self._shared, self._velocity, self._probes = list(shared), velocity, probes
        self._full_spectrum = full_spectrum
        self._totals: dict[str, np.ndarray] = {}
        self._running: list[_Running] = []
        self._waiting: list[tuple[list[_Sums], Array | None]] = []

    def add(self, prediction: Sequence[Frames], target: Sequence[Frames]) -> None:
        """Adds one batch, given as one array for each field."""
        if not self._running:
            zeros: Any = np.zeros(target[0].shape[1:], np.float32)
            power = zeros[..., : zeros.shape[-1] // 2 + 1] if self._full_spectrum else None
            self._running = [_Running(zeros, zeros, power)] * len(target)
        fields = zip(prediction, target, self._running, strict=True)
        reduced = [_reduce(*field, self._probes) for field in fields]
        sums, variances, self._running = map(list, zip(*reduced, strict=True))
        energy = _energy(*(variances[i] for i in self._velocity)) if self._velocity else None
        self._collect()  # fetches the previous batch while the device works on this one
        self._waiting.append((sums, energy))

    def _collect(self) -> None:
        while self._waiting:
            sums, energy = on_host(self._waiting.pop())
            by_window, by_batch = jax.tree.map(lambda *fields: np.array(fields, float), *sums)
            found = self._over_windows(by_window) | by_batch
            if energy is not None:
                found["energy"] = energy
            for name, total in found.items():
                self._totals[name] = self._totals.get(name, 0) + total.astype(float)

    def _over_windows(self, by_window: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Sums over the windows, with a row for each field and a last one for the shared fields."""
        sums = {
            name: np.concatenate([by_field, by_field[self._shared].sum(0, keepdims=True)])
            for name, by_field in by_window.items()
        }
        count, error = sums["count by lead"].sum(-1), sums["error² by lead"].sum(-1)
        has_norm = sums["target²"] > 0
        sums |= {
            "count": count,
            "error²": error,
            "windows": count > 0,
            "relative": np.sqrt(error / np.where(has_norm, sums["target²"], 1)) * has_norm,
            "windows with a norm": has_norm,
            "frequency": np.abs(np.fft.fft(sums["error by lead"])).mean(-1),
        }
        return {name: values.sum(1) for name, values in sums.items()}

    def result(self) -> tuple[dict[str, float], list[dict[str, float]]]:
        """The defined scores of the shared fields together, and those of each field alone."""
        self._collect()
        totals, shape = self._totals, self._running[0].mean.shape
        shells = {k: spectra.corner_shells(totals[f"{k} power"]) for k in ("error", "target")}
        if self._full_spectrum:
            power = np.array(on_host([field.power for field in self._running]))
            shells["whole"] = spectra.whole_shells(power, shape)

        def scores(group: int, members: list[int]) -> dict[str, float]:
            if not (windows := totals["windows"][group]):
                return {}
            roots = {k: np.sqrt(s[members] / windows) / math.prod(shape) for k, s in shells.items()}
            found = self._pointwise(group, members) | _spectral(**roots)
            return {name: float(value) for name, value in found.items()}

        shared = scores(-1, self._shared)
        if "energy" in totals and totals["energy"][1]:
            shared["ke"] = float(np.divide(*totals["energy"]))
        return shared, [scores(i, [i]) for i in range(len(self._running))]

    def by_lead(self) -> tuple[list[float | None], list[list[float | None]]]:
        """The RMSE of each frame, grouped as `result` is; None where no target is valid."""
        self._collect()
        groups = zip(self._totals["error² by lead"], self._totals["count by lead"], strict=True)
        *fields, shared = (
            [math.sqrt(error / count) if count else None for error, count in zip(*g, strict=True)]
            for g in groups
        )
        return shared, fields

    def _pointwise(self, group: int, members: list[int]) -> dict[str, float]:
        totals = self._totals
        count, squared = totals["count"][group], totals["error²"][group]
        scores = {"rmse": np.sqrt(squared / count), "mae": totals["|error|"][group] / count}
        if with_norm := totals["windows with a norm"][group]:
            scores["rel_l2"] = totals["relative"][group] / with_norm
        if variation := totals["variation"][members].sum():
            scores["r2"] = 1 - squared / variation
        if self._probes and totals["probes"][group]:
            scores["mvpe"] = totals["probe error"][group] / totals["probes"][group]
        return scores | {"fe": totals["frequency"][group] / totals["windows"][group]}


def on_host(tree: Any) -> Any:
    """Copies arrays to NumPy. With several hosts, it first gathers the other hosts' parts."""
    if not all(leaf.is_fully_addressable for leaf in jax.tree.leaves(tree)):
        tree = jax.device_put(tree, replicated(data_mesh()))
    return jax.device_get(tree)


def _spectral(error: Shells, target: Shells, whole: Shells | None = None) -> dict[str, float]:
    """The fRMSE scores, from amplitudes by shell. `whole` is the error over the full spectrum."""
    scores = {} if whole is None else {"frmse_full": whole.mean()}
    if shells := error.shape[1]:
        scores["frmse"] = error.mean()
    edges = [0, round(shells / 3), round(2 * shells / 3), shells]
    for band, start, stop in zip(("low", "mid", "high"), edges, edges[1:], strict=False):
        if stop > start:
            scores[f"frmse_{band}"] = error[:, start:stop].mean()
            if target[:, start:stop].all():
                scores[f"rel_frmse_{band}"] = (error[:, start:stop] / target[:, start:stop]).mean()
    return scores


@functools.partial(jax.jit, static_argnames="probes")
def _reduce(
    prediction: Frames, target: Frames, running: _Running, probes: Probes | None
) -> tuple[_Sums, _Variances, _Running]:
    """Reduces one batch of one field to sums, and updates `running`."""
    valid = ~jnp.isnan(target)
    error, target = jnp.where(valid, prediction - target, 0), jnp.where(valid, target, 0)
    weight = valid.astype(jnp.float32)
    by_window = {
        "count by lead": weight.sum((2, 3)),
        "error by lead": error.sum((2, 3)),
        "error² by lead": (error**2).sum((2, 3)),
        "|error|": jnp.abs(error).sum((1, 2, 3)),
        "target²": (target**2).sum((1, 2, 3)),
    }
    if probes:
        at = (..., *np.ix_(probes.rows, probes.columns))
        frames = weight[at].sum(1)
        by_window["probes"] = (frames > 0).sum((1, 2))
        by_window["probe error"] = jnp.abs(error[at].sum(1) / jnp.maximum(frames, 1)).sum((1, 2))

    # Chan's update of squared deviations: those within the batch, and those of its mean.
    count = weight.sum(0)
    own_mean = target.sum(0) / jnp.maximum(count, 1)
    shift, share = own_mean - running.mean, count / jnp.maximum(running.windows + count, 1)
    within = (weight * (target - own_mean) ** 2).sum()
    by_batch = {
        "variation": within + (shift**2 * running.windows * share).sum(),
        "error power": spectra.corner_power(error),
        "target power": spectra.corner_power(target),
    }
    power = None if running.power is None else running.power + spectra.whole_power(error)
    running = _Running(running.windows + count, running.mean + shift * share, power)
    return _Sums(by_window, by_batch), _variance_error(error, target, weight), running


def _variance_error(error: Frames, target: Frames, weight: Frames) -> _Variances:
    frames = weight.sum(1, keepdims=True)
    share = 1 / jnp.maximum(frames, 1)
    both = error + 2 * target  # var a − var b = cov(a − b, a + b)
    covariance = (error * (both - both.sum(1, keepdims=True) * share)).sum(1, keepdims=True) * share
    return jnp.stack([covariance, frames])[:, :, 0]


@jax.jit
def _energy(u: _Variances, v: _Variances) -> Float[Array, " 2"]:
    """The summed absolute error of the fluctuations' kinetic energy, and the number of points."""
    defined = (u[1] > 0) & (v[1] > 0)
    return jnp.stack([(jnp.abs(u[0] + v[0]) / 2 * defined).sum(), defined.sum()])


def score(
    prediction: ArrayLike,
    target: ArrayLike,
    probes: Mapping[str, float] | None = None,
    full_spectrum: bool = False,
) -> dict[str, float]:
    """Every metric, over all fields together, of arrays with axes (batch, time, y, x, field).

    NaN or a mask in `target` marks an invalid point. `ke` takes the first two fields as u and v. A
    metric that the data leaves undefined, such as `ke` of one field, is absent. `mvpe` needs
    `probes`: a body's size and centre in grid points, as {"d": 18, "cx": 32, "cy": 32}.
    `full_spectrum` adds `frmse_full`, which costs a whole FFT.
    """
    ours, theirs = with_nan(prediction), with_nan(target)
    if ours.shape != theirs.shape or theirs.ndim != 5 or not theirs.size:
        raise UserError(
            "Expected two arrays of one shape (batch, time, y, x, field), and got "
            f"{ours.shape} and {theirs.shape}."
        )
    fields = range(theirs.shape[-1])
    placed = None if probes is None else place_probes(probes, theirs.shape[2:4], "the arrays")
    scorer = Scorer(fields, (0, 1) if len(fields) > 1 else None, placed, full_spectrum)
    for start in range(0, len(theirs), _WINDOWS_AT_A_TIME):
        parts = (np.moveaxis(x[start : start + _WINDOWS_AT_A_TIME], -1, 0) for x in (ours, theirs))
        scorer.add(*(list(np.ascontiguousarray(part, np.float32)) for part in parts))
    return scorer.result()[0]
