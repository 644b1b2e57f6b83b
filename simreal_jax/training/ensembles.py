"""What the lab recipe fits without gradients: scales, classical forecasts and their weights."""

import dataclasses

import jax
import numpy as np

from simreal_jax.classical import ensemble
from simreal_jax.classical.fitting import Sampler
from simreal_jax.classical.spreads import describe
from simreal_jax.config.specs import LabSpec
from simreal_jax.data.dataset import Dataset
from simreal_jax.data.pipeline import data_mesh, ordered_batches, replicated
from simreal_jax.data.statistics import DomainStatistics
from simreal_jax.models.adaptation import ENSEMBLE, replaced
from simreal_jax.models.layers import Params
from simreal_jax.runs.weights import Weights

_VALIDATION_WINDOWS = 48


def fit_domains(lab: LabSpec, dataset: Dataset) -> tuple[tuple[DomainStatistics, ...], Params]:
    """Each domain's statistics, and the branch of the weights that holds its ensemble."""
    statistics, fitted = [], {}
    for domain in dataset.fields if lab != LabSpec() else ():
        known = describe(domain, sampler := Sampler(dataset, domain))
        if lab.ensemble:
            fitted[domain] = ensemble.fit(sampler)
            shapes = tuple((name, x.shape) for name, x in fitted[domain].items())
            known = dataclasses.replace(known, shapes=shapes)
        statistics.append(known)
    return tuple(statistics), {ENSEMBLE: fitted} if fitted else {}


def reweighted(dataset: Dataset, model: Weights) -> Params:
    """The model's weights, with the ensembles' weights fitted to the network as it is now.

    A domain that has not been trained on keeps the network alone, so that it is scored zero-shot.
    """
    if ENSEMBLE not in (params := model.params):
        return params
    mesh, size = data_mesh(), model.manifest.config.batch_size
    here = jax.device_put(params, replicated(mesh))
    for domain in sorted(model.manifest.domains_by(model.step)):
        windows = dataset.windows[domain]["val"].thinned(_VALIDATION_WINDOWS)
        network, products = model.forecaster.on(domain).network_forecast, []
        for batch in ordered_batches(dataset, domain, windows, size + -size % mesh.size, mesh):
            forecast = network(here, batch.inputs, batch.parameters)
            found = ensemble.error_products(
                here[ENSEMBLE][domain], batch.inputs, forecast, batch.targets
            )
            products.append(np.asarray(found, float))
        weights = ensemble.best_weights(np.sum(products, 0))
        weights = jax.device_put(weights, params[ENSEMBLE][domain]["weights"].sharding)
        params = replaced(params, {ENSEMBLE: {domain: {"weights": weights}}})
    return params
