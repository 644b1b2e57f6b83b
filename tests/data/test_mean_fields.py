import numpy as np

from simreal_jax.config.specs import DataSpec
from simreal_jax.data.mean_fields import mean_fields
from simreal_jax.data.store import Store
from simreal_jax.sources.datasets import open_dataset
from tests.support import waves, write_store


def test_the_cache_spares_reading_and_is_never_stale_or_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def check(seed, frames, windows):
        store, flow = tmp_path / str(seed), waves("u", seed=seed)
        if not store.exists():
            write_store(store, sim={"cfd": flow})
        found = mean_fields(open_dataset(DataSpec(str(store), frames)), "sim")["u"]
        expected = np.mean([flow["u"][t : t + frames] for t in range(windows)], (0, 1))
        np.testing.assert_allclose(found, expected, rtol=1e-5)

    check(0, 4, 29)
    (cached,) = (tmp_path / "cache").rglob("*.npz")
    cached.write_bytes(cached.read_bytes()[:100])
    for case in [(0, 4, 29), (1, 4, 29), (0, 3, 33)]:
        check(*case)
    monkeypatch.delattr(Store, "read")
    check(0, 4, 29)
