"""Prints each baseline's validation and test RMSE, and the CPU time that fitting takes.

Usage: python benchmarks/baselines.py DATA...    Each DATA is a store or a built-in data set.
"""

import argparse
import functools
import time

import numpy as np

from simreal_jax.cli.tables import aligned
from simreal_jax.config.presets import BUILTINS
from simreal_jax.config.specs import DataSpec
from simreal_jax.data.mean_fields import mean_fields
from simreal_jax.data.pipeline import data_mesh, ordered_batches
from simreal_jax.models.baselines.methods import METHODS, fitted, persistence
from simreal_jax.models.baselines.sampler import Sampler
from simreal_jax.sources.datasets import open_dataset


def rmse(dataset, domain, split, forecast):
    """Over the fields that both domains have, as in a run's table."""
    squares = count = 0
    for batch in ordered_batches(dataset, domain, dataset.windows[domain][split], 2, data_mesh()):
        predicted = forecast(batch)
        for field in dataset.shared_fields:
            target = np.asarray(batch.targets[field], float)
            error = (np.asarray(predicted[field]) - target)[~np.isnan(target)]
            squares, count = squares + error @ error, count + error.size
    return np.sqrt(squares / count)


def rows(name, frames):
    where = {"builtin": name} if name in BUILTINS else {"store": name}
    dataset = open_dataset(DataSpec(frames=frames, **where))
    for domain in dataset.windows:
        for method in ("persistence", *METHODS):
            start = time.process_time()
            if method in METHODS:
                forecast = fitted(METHODS[method], Sampler(dataset, domain))
            else:
                forecast = functools.partial(persistence, mean_fields(dataset, domain))
            seconds = time.process_time() - start
            errors = (f"{rmse(dataset, domain, s, forecast):#.3g}" for s in ("val", "test"))
            yield [name, domain, method, *errors, f"{seconds:.2f}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--frames", type=int, default=10)
    args = parser.parse_args()
    header = ["data", "domain", "baseline", "validation", "test", "seconds to fit"]
    print(aligned([header, *(row for name in args.data for row in rows(name, args.frames))]))
