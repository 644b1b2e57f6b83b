"""The time mean of each field. It is cached, since computing it reads every training frame."""

import numpy as np
from jaxtyping import Float

from simreal_jax.data.cache import cached, fingerprint
from simreal_jax.data.dataset import Dataset
from simreal_jax.data.statistics import training_moments

_VERSION = 2  # of the cached arrays; raise it whenever their values change


def mean_fields(dataset: Dataset, domain: str) -> dict[str, Float[np.ndarray, "y x"]]:
    """Each field's mean over the training windows."""
    fields = dataset.fields[domain]

    def make() -> dict[str, np.ndarray]:
        moments = training_moments(dataset, domain)
        return {"means": np.stack([moments[field].mean_field(field) for field in fields])}

    found = cached(f"mean-fields-{_VERSION}", fingerprint(dataset, domain, ["train"]), make)
    return dict(zip(fields, found["means"], strict=True))
