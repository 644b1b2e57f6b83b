"""The 3-D solver against an exact flow and known statistics, and the planes through its flow."""

import numpy as np
import pytest
from scipy import stats

from simreal_jax import open_store
from simreal_jax.config import get_config
from simreal_jax.config.checking import check
from simreal_jax.sources import turbulence3d
from simreal_jax.sources.datasets import store_path
from simreal_jax.sources.isotropic import Cube, Solver
from tests.support import relative_error


def test_an_abc_flow_decays_with_its_exact_velocity_and_pressure():
    solver, (z, y, x) = Solver(Cube(0.1, 0, 12)), np.indices((12, 12, 12)) * np.pi / 6
    start = np.stack([np.sin(z) + np.cos(y) / 2, np.sin(x) + np.cos(z), np.sin(y) / 2 + np.cos(x)])
    found, true = solver.advanced(solver.forward(start), 1), start * np.exp(-0.1)
    np.testing.assert_allclose(solver.backward(found), true, atol=1e-5)
    p = -(true**2).sum(0) / 2
    np.testing.assert_allclose(solver.backward(solver.pressure(found)), p - p.mean(), atol=1e-5)


def test_the_turbulence_is_isotropic_and_skewed_and_dissipates_its_power():
    solver = Solver(cube := Cube(0.035, 0.4, 32))
    velocity, slopes = solver.advanced(solver.random_velocity(np.random.default_rng(0)), 5), []
    for _ in range(8):
        velocity = solver.advanced(velocity, 0.5)
        slopes.append(solver.backward(1j * solver.k[:, None] * velocity))
    along, across = (
        np.array(slopes)[:, i, j] for i, j in (np.diag_indices(3), np.triu_indices(3, 1))
    )
    assert stats.skew(along, None) == pytest.approx(-0.42, abs=0.12)
    assert across.var() / along.var() == pytest.approx(2, rel=0.1)
    assert 15 * cube.viscosity * along.var() == pytest.approx(cube.power, rel=0.15)


def test_the_planes_obey_the_momentum_equation_and_hide_their_truth(tmp_path, monkeypatch):
    """w ∂u/∂z is not in a plane, so the equation holds only where w is small."""
    cubes = {"sim": Cube(0.01, 0, 18), "exp": Cube(0, 0, 18)}  # so that only the pressure acts
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for name, value in {
        "CUBES": cubes,
        "FRAMES": 5,
        "_DEPTHS": 1,
        "_SPIN_UP": (0.01, 0.01),
    }.items():
        monkeypatch.setattr(turbulence3d, name, value)
    monkeypatch.setattr(turbulence3d, "DT", 0.01)
    config = get_config("joint", "turbulence3d")
    config.data.frames = 2
    store = open_store(store_path(check(config).data))
    assert "SYNTHETIC" in store.description and store.info("sim", "plane1").fields == (*"uvp",)
    assert len(store.names("exp")) == 3  # one across each axis
    for name in store.names("exp"):
        seen, true = store.read("exp", name), turbulence3d.true_flow(name)
        assert [*seen] == [*"uv"] and np.nanmedian(abs(seen["v"] - true["v"])) < 0.05
        steps = turbulence3d.DT, turbulence3d.SPACING, turbulence3d.SPACING
        for field, axis in ("u", 2), ("v", 1):
            q_t, q_y, q_x = np.gradient(true[field], *steps)
            calm = np.pad(abs(true["w"][1:-1, 1:-1, 1:-1]) < 0.03, 1)
            force = -np.gradient(true["p"], *steps)[axis]
            assert (
                relative_error((q_t + true["u"] * q_x + true["v"] * q_y)[calm], force[calm]) < 0.15
            )
