"""The corrector: a network that estimates the error of the classical reconstruction."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from simreal_jax.data.pipeline import Batch, Fields
from simreal_jax.data.recording import Frames
from simreal_jax.data.statistics import DomainStatistics, Scale, Statistics
from simreal_jax.models.model import Model, NetworkModel
from simreal_jax.models.network import Network
from simreal_jax.models.symmetries import mirror_axes
from simreal_jax.piv.sensor import spread
from simreal_jax.sources.sensor import averaged

SUFFIXES = ("_chain", "_raw", "_residual")  # of the inputs that belong to one field

# Typical sizes, in standard deviations of the field.
_ERROR = 0.05  # of the classical reconstruction's velocity
_PRESSURE_ERRORS = {
    "planar series": 0.1,
    "planar snapshots": 0.2,
    "3-D series": 0.5,
    "3-D snapshots": 0.5,
}
_CURVATURE = 0.2  # the Laplacian, in points
_RESIDUAL = 0.05  # that of the momentum equation, times a spacing
# The unit of the loss. Measured targets count for less, because most of their error is noise.
_LOSS_UNIT = {"sim": 0.15, "exp": 0.3}


def input_names(fields: Collection[str]) -> tuple[str, ...]:
    """The inputs of a corrector of these fields. `piv.chain.Chain.inputs` says what they are."""
    inputs = [f"{name}_{kind}" for name in "uvw" if name in fields for kind in ("chain", "raw")]
    inputs += ["p_chain", "u_residual", "v_residual"] if "p" in fields else []
    return (*inputs, "edge")


@dataclass(frozen=True)
class Corrector:
    """Estimates the true flow. Untrained, it changes nothing.

    The network gets three planes for each field, one for the gaps and one for the edges.
    """

    network: Network
    statistics: Statistics
    frames: int  # that the network takes

    def __call__(self, params: Any, batch: Batch) -> Fields:
        scales, inputs = self.statistics.own_scales(batch.domain), batch.inputs
        chain = {s.name: inputs[f"{s.name}_chain"] for s in scales}
        extras: Fields = {}
        for s in scales:
            if s.name == "p":
                extras |= {f"{n} rest": inputs[f"{n}_residual"] / (_RESIDUAL * s.std) for n in "uv"}
            else:
                change = inputs[f"{s.name}_raw"] - chain[s.name]
                extras[f"{s.name} change"] = change / (_ERROR * s.std)
                extras[f"{s.name} curvature"] = _laplacian(chain[s.name]) / (_CURVATURE * s.std)
        extras["gaps"] = jnp.isnan(inputs[f"{scales[0].name}_raw"]) + 0 * inputs["edge"]
        extras["edge"] = inputs["edge"]
        planes = {s.name: (chain[s.name] - s.mean) / s.std for s in scales} | extras
        model: Model = NetworkModel(self.network, tuple(chain), tuple(extras))
        if has_snapshots(self.statistics):
            model = FrameByFrame(model, self.frames)
        y = model(params, batch.replace(inputs=planes))
        sizes = {s.name: s.change / 3 if s.name == "p" else _ERROR * s.std for s in scales}
        return {name: jnp.nan_to_num(x) + sizes[name] * y[name] for name, x in chain.items()}


def has_snapshots(statistics: Statistics) -> bool:
    """Whether the run is for frames that are unrelated."""
    return any(domain.kind.endswith("snapshots") for domain in statistics.domains)


@dataclass(frozen=True)
class FrameByFrame:
    """Gives each frame to the model as the first of a window, whose other frames are empty."""

    model: Model
    frames: int

    def __call__(self, weights: Any, batch: Batch) -> Fields:
        def alone(x: Array) -> Array:
            first = x.reshape(-1, 1, *x.shape[2:])
            return jnp.pad(first, [(0, 0), (0, self.frames - 1), (0, 0), (0, 0)])

        found = self.model(weights, batch.replace(inputs=jax.tree.map(alone, batch.inputs)))
        return {name: x[:, 0].reshape(batch.inputs[name].shape) for name, x in found.items()}


def first_frame(batch: Batch, keys: Array) -> Batch:
    """An augmentation, so that an update of `FrameByFrame` costs no more than another."""
    inputs, targets = jax.tree.map(lambda x: x[:, :1], (batch.inputs, batch.targets))
    return batch.replace(inputs=inputs, targets=targets)


@dataclass(frozen=True)
class Tempered:
    """Applies only a share of the correction to p. Its weights are the model's and that share.

    A network partly memorises the pressure of a 3-D flow, so a part of its correction is better
    than all of it or none.
    """

    model: Model

    def __call__(self, weights: tuple[Any, Array], batch: Batch) -> Fields:
        found = self.model(weights[0], batch)
        if "p" in found:
            found["p"] += (1 - weights[1]) * (jnp.nan_to_num(batch.inputs["p_chain"]) - found["p"])
        return found


@dataclass(frozen=True)
class InFluid:
    """Makes the output NaN outside the fluid."""

    model: Model

    def __call__(self, weights: Any, batch: Batch) -> Fields:
        return {n: x + 0 * batch.inputs["edge"] for n, x in self.model(weights, batch).items()}


@dataclass(frozen=True)
class AsMeasured:
    """Turns an estimate of the true flow into one of the domain's targets.

    The experiment's targets have passed through interrogation windows, and have no pressure.
    """

    model: Model
    statistics: Statistics

    def __call__(self, weights: Any, batch: Batch) -> Fields:
        found, known = self.model(weights, batch), self.statistics.of(batch.domain)
        if batch.domain == "sim":
            return found
        variance, fluid = known.averaging if known else 0, jnp.isfinite(batch.inputs["edge"])
        return {name: averaged(x, variance, fluid) for name, x in found.items() if name != "p"}


def describe(domain: str, inputs: Frames, averaging: float, kind: str) -> DomainStatistics:
    """A corrector's scales, from some of its inputs."""
    chain = {n.removesuffix("_chain"): x for n, x in inputs.items() if n.endswith("_chain")}
    speed, fields = spread(np.stack([x for name, x in chain.items() if name != "p"])), {}
    for name, x in chain.items():
        if name == "p":
            mean, std, unit = 0.0, spread(x[None]), 3 * _PRESSURE_ERRORS[kind]
        else:
            mean, std, unit = float(np.nanmean(x)), speed, _LOSS_UNIT[domain]
        low, high = float(np.nanmin(x)), float(np.nanmax(x))
        fields[name] = Scale(name, mean, std, low, high, fluctuation=std, change=unit * std)
    grid, mirrors = inputs["edge"].shape[1:], mirror_axes(fields)
    return DomainStatistics(domain, grid, tuple(fields.values()), mirrors, averaging, kind=kind)


def _laplacian(x: Array) -> Array:
    """In points. It is the effect of a narrow window, divided by half the window's variance."""
    return (averaged(x, 0.1, jnp.isfinite(x)) - x) / 0.05
