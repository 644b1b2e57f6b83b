"""Sharing out NumPy's work, and limiting the threads of BLAS."""

import os

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from benchmarks.reconstruction import flow
from simreal_jax import reconstruct, threads
from simreal_jax.sources.sensor import Sensor
from tests.support import vortices


def blas_threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


@pytest.mark.parametrize(("setting", "expected"), [({}, 1), ({"OMP_NUM_THREADS": "3"}, 3)])
def test_blas_is_limited_only_within_the_block_and_without_a_users_setting(
    monkeypatch, setting, expected
):
    monkeypatch.setattr(os, "environ", setting)
    with threadpool_limits(3, "blas"):
        if blas_threads() != {3}:
            pytest.skip("this BLAS has no threads to set")
        with threads.one_blas_thread():
            assert blas_threads() == {expected}
        assert blas_threads() == {3}


def test_a_reconstruction_is_the_same_on_any_number_of_cores(monkeypatch):
    axes = 0.1 * np.arange(18), 0.15 * np.arange(10), 0.12 * np.arange(12)
    true = vortices(*axes)
    u, v = Sensor(0.01).measure(np.stack([true["u"], true["v"]]), np.random.default_rng(0))
    for name in (
        "data.outliers._POINTS_AT_ONCE",
        "data.outliers._SUSPECTS_AT_ONCE",
        "piv.clusters._AT_ONCE",
        "piv.patches._AT_ONCE",
    ):
        monkeypatch.setattr(f"simreal_jax.{name}", 8)  # so that there are many pieces
    results = []
    for cores in (1, 3):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _, n=cores: range(n), raising=False)
        results.append(reconstruct(flow(*axes, u=u, v=v)))
    assert "p" in results[0] and results[0].identical(results[1])
