"""The forecaster: a network inside the wrappers that the run's settings ask for."""

from simreal_jax.config.specs import RunSpec
from simreal_jax.data.statistics import Statistics
from simreal_jax.models.cleaning import FLAGS, Cleaned
from simreal_jax.models.model import Compiled, Model, NetworkModel
from simreal_jax.models.network import Network
from simreal_jax.models.symmetries import MeanOverMirrors, Mirrors, RandomMirror
from simreal_jax.models.wrappers import (
    Clipped,
    Residual,
    Scaled,
    Scales,
    ZeroFilled,
    by_domain,
    in_units_of_change,
)


def for_training(spec: RunSpec, network: Network, statistics: Statistics) -> Model:
    """The model that the loss sees. In the paper's recipe it is `Scaled(NetworkModel(...))`."""
    parameters = tuple(scale.name for scale in statistics.parameters)
    extras = (FLAGS,) if spec.lab.cleaning else ()
    model: Model = NetworkModel(network, statistics.names, extras, parameters)
    if spec.lab.cleaning:
        model = Cleaned(model, by_domain(statistics.own_scales), spec.model.residual)
    elif spec.model.residual:
        model = Residual(model)
    return Scaled(model, scales(spec, statistics), statistics.parameters)


def for_use(spec: RunSpec, network: Network, statistics: Statistics, is_random: bool) -> Model:
    """The same weights, with the wrappers that need no training. An ensemble may follow.

    One that `is_random` is for the later blocks of a member, and needs the batch's seeds.
    """
    model = for_training(spec, network, statistics)
    if is_random:
        mirrors = (
            Mirrors.of(statistics) if spec.lab.symmetries else Mirrors(by_domain(lambda _: ()))
        )
        model = RandomMirror(model, mirrors)
    elif spec.lab.symmetries:
        model = MeanOverMirrors(model, Mirrors.of(statistics))
    if spec.lab.cleaning:
        model = Clipped(model, by_domain(statistics.own_scales))
    if spec.data.zero_fill:
        model = ZeroFilled(model, statistics.names)
    return Compiled(model)


def scales(spec: RunSpec, statistics: Statistics) -> Scales:
    """The paper scales both domains alike. With cleaning, the unit is each one's typical change."""
    return (
        in_units_of_change(statistics)
        if spec.lab.cleaning
        else by_domain(lambda _: statistics.fields)
    )
