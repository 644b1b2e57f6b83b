"""A cache on disk for arrays that are fitted to some windows, so that later runs need not."""

import contextlib
import hashlib
import json
import zipfile
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from simreal_jax.data.dataset import Dataset
from simreal_jax.data.output import replacing
from simreal_jax.data.store import cache_folder


def fingerprint(dataset: Dataset, domain: str, splits: Sequence[str]) -> list:
    """All that decides the values in the windows of these splits."""
    corrections = dataset.store.corrections.get(domain, {})
    found: list = [dataset.fields[domain]]
    for windows in (dataset.windows[domain][split] for split in splits):
        sources = [(dataset.contents[domain][n], repr(corrections.get(n))) for n in windows.names]
        found += [
            sources,
            repr(windows.framing),
            windows.trajectory.tolist(),
            windows.start.tolist(),
        ]
    return found


def cached(
    folder: str, source: list, make: Callable[[], Mapping[str, np.ndarray]]
) -> dict[str, np.ndarray]:
    """The arrays from `make`, which must depend on the `source` alone."""
    key = hashlib.sha256(json.dumps(source).encode()).hexdigest()
    path = cache_folder() / folder / f"{key}.npz"
    with contextlib.suppress(OSError, zipfile.BadZipFile), path.open("rb") as file:
        return dict(np.lib.npyio.NpzFile(file))
    arrays: dict = dict(make())
    with contextlib.suppress(OSError), replacing(path) as partial:  # the cache may be read-only
        np.savez(partial, **arrays)
    return arrays
