"""What a run fits to each domain without gradients.

For the lab recipe, these are scales, classical forecasts and their weights. For reconstruction,
they are scales and intervals.
"""

import dataclasses
import math

import jax
import numpy as np

from simreal_jax.config.specs import RunSpec
from simreal_jax.data.dataset import Dataset
from simreal_jax.data.pipeline import data_mesh, ordered_batches, replicated
from simreal_jax.data.statistics import DomainStatistics
from simreal_jax.models.adaptation import FITTED, replaced
from simreal_jax.models.baselines import ensemble
from simreal_jax.models.baselines.sampler import Sampler
from simreal_jax.models.layers import Params
from simreal_jax.runs.weights import Weights
from simreal_jax.tasks.forecast.scales import describe, describe_chain
from simreal_jax.tasks.reconstruct import intervals as correction_intervals

_VALIDATION_WINDOWS = 48
_PIECES_FOR_SCALES = 4


def fit_domains(spec: RunSpec, dataset: Dataset) -> tuple[tuple[DomainStatistics, ...], Params]:
    """Each domain's statistics, and the branch of the weights that holds its fitted arrays."""
    statistics = []
    fitted: Params = {}
    for domain, fields in dataset.fields.items() if spec.is_fitted else ():
        if spec.reconstructs:
            known, arrays = _of_chain(dataset, domain), correction_intervals.unknown(fields)
        else:
            known = describe(domain, sampler := Sampler(dataset, domain))
            arrays = ensemble.fit(sampler) if spec.lab.ensemble else {}
        shapes = tuple((name, x.shape) for name, x in arrays.items())
        statistics.append(dataclasses.replace(known, shapes=shapes))
        fitted |= {domain: arrays} if arrays else {}
    return tuple(statistics), {FITTED: fitted} if fitted else {}


def _of_chain(dataset: Dataset, domain: str) -> DomainStatistics:
    train = dataset.windows[domain]["train"]
    names = train.names[:: math.ceil(len(train.names) / _PIECES_FOR_SCALES)]
    pieces = [dataset.store.read(domain, name) for name in names]
    inputs = {field: np.concatenate([p[field] for p in pieces]) for field in train.task.inputs}
    averaging = dataset.store.info(domain, names[0]).parameters["averaging"]
    return describe_chain(domain, inputs, averaging)


def refitted(dataset: Dataset, model: Weights) -> Params:
    """The model's weights, with the arrays that depend on its network fitted to validation data.

    A forecast of a domain that has not been trained on stays the network's alone, so that it is
    scored zero-shot.
    """
    if FITTED not in (params := model.params):
        return params
    here = dataclasses.replace(model, params=jax.device_put(params, replicated(data_mesh())))
    for domain in dataset.fields:
        if model.manifest.config.reconstructs:
            arrays = correction_intervals.calibrated(dataset, domain, here)
        elif domain in model.manifest.domains_by(model.step):
            arrays = _ensemble_weights(dataset, domain, here)
        else:
            continue
        places = {name: params[FITTED][domain][name].sharding for name in arrays}
        params = replaced(params, {FITTED: {domain: jax.device_put(arrays, places)}})
    return params


def _ensemble_weights(dataset: Dataset, domain: str, model: Weights) -> dict[str, np.ndarray]:
    mesh, size, products = data_mesh(), model.manifest.config.batch_size, []
    windows = dataset.windows[domain]["val"].thinned(_VALIDATION_WINDOWS)
    network, arrays = model.forecaster.on(domain).network_forecast, model.params[FITTED][domain]
    for batch in ordered_batches(dataset, domain, windows, size + -size % mesh.size, mesh):
        forecast = network(model.params, batch.inputs, batch.parameters)
        found = ensemble.error_products(arrays, batch.inputs, forecast, batch.targets)
        products.append(np.asarray(found, float))
    return ensemble.weights_from(np.sum(products, 0))
