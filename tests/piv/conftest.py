import pytest


@pytest.fixture
def small_patches(monkeypatch):
    """For tests that are not about noise: the POD of full-sized patches is most of their time."""
    monkeypatch.setattr("simreal_jax.piv.patches._SIDES", (5, 4, 3))
