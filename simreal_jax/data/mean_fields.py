"""The time mean of each field. It is cached, since computing it reads every training frame."""

import contextlib
import hashlib
import json
import zipfile

import numpy as np
from jaxtyping import Float

from simreal_jax.data.dataset import Dataset
from simreal_jax.data.output import replacing
from simreal_jax.data.statistics import training_moments
from simreal_jax.data.store import cache_folder

FORMAT = 1


def mean_fields(dataset: Dataset, domain: str) -> dict[str, Float[np.ndarray, "y x"]]:
    """Each field's mean over the training windows. The cache is keyed by their content."""
    windows, fields = dataset.windows[domain]["train"], dataset.fields[domain]
    contents = [dataset.contents[domain][name] for name in windows.names]
    source = [fields, contents, windows.frames, windows.trajectory.tolist(), windows.start.tolist()]
    corrections = dataset.store.corrections.get(domain, {})
    source += [repr(corrections.get(name)) for name in windows.names]
    key = hashlib.sha256(json.dumps(source).encode()).hexdigest()
    path = cache_folder() / f"mean-fields-{FORMAT}" / f"{key}.npz"
    with contextlib.suppress(OSError, zipfile.BadZipFile), path.open("rb") as file:
        return dict(zip(fields, np.lib.npyio.NpzFile(file)["means"], strict=True))
    means = {f: m.mean_field(f) for f, m in training_moments(dataset, domain).items()}
    with contextlib.suppress(OSError), replacing(path) as partial:  # the cache may be read-only
        np.savez(partial, means=[means[field] for field in fields])
    return means
