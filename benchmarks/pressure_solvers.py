"""Times the pressure alone, beside the meshless solver SPICY (Sperotto, Pieraccini, Mendez, 2022).

Usage: python benchmarks/pressure_solvers.py [--data DIR]
It needs `pip install spicy-vki`, and the CFD wake of the real data. Both solvers get the exact
velocity. SPICY has no ∂u/∂t, so we add that of our differences to its boundary condition.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from spicy_vki import Spicy

import simreal_jax
from simreal_jax.cli.tables import aligned
from simreal_jax.piv import pressure
from simreal_jax.threads import one_blas_thread

VISCOSITY, FRAME = 0.01, 100


def ours(flow):
    """The pressure of every frame."""
    dt, dy, dx = (float(flow[axis][1] - flow[axis][0]) for axis in "tyx")
    grid = pressure.Integrator(np.ones(flow.u.shape[1:], bool), (dy, dx))
    return pressure.balance(grid, np.stack([flow.u, flow.v]), dt, VISCOSITY)[0]


def spicy(flow, points_per_basis):
    """The pressure of one frame: a regression of the velocity, and then a Poisson problem."""
    x, y = (q.ravel() for q in np.meshgrid(flow.x, flow.y))
    dt = float(flow.t[1] - flow.t[0])
    u, v = (flow[name].values[FRAME].ravel().astype(float) for name in "uv")
    rates = np.stack([pressure.rates(flow[n].values, dt, 0)[FRAME].ravel() for n in "uv"])
    normals = np.stack([(q == q.max()) * 1.0 - (q == q.min()) for q in (x, y)])
    edge = np.abs(normals).sum(0) == 1
    basis = {"n_K": points_per_basis, "r_mM": [0.5, 5.0], "eps_l": 0.88}  # the best of five tries

    velocity = Spicy([u, v], [x, y], verbose=0)
    velocity.collocation(**basis)
    velocity.vector_constraints()
    velocity.Assembly_Regression()
    velocity.Solve()
    slope = velocity.get_pressure_neumann([x[edge], y[edge]], [*normals[:, edge]], 1.0, VISCOSITY)
    slope = slope - (normals * rates).sum(0)[edge]

    p = Spicy([velocity.get_source_term([x, y], 1.0)], [x, y], model="scalar", verbose=0)
    p.collocation(**basis)
    p.scalar_constraints([x[:1], y[:1], np.zeros(1)], [x[edge], y[edge], *normals[:, edge], slope])
    p.Assembly_Poisson()
    p.Solve()
    return p.get_sol([x, y]).reshape(flow.u.shape[1:])


def rows(flow):
    yield ["solver", "frames", "CPU seconds for each frame", "error in one frame"]
    true = flow.p.values[FRAME]
    for title, frames, solve in [
        ("ours", len(flow.t), lambda: ours(flow)[FRAME]),
        ("SPICY, 20 points for each basis", 1, lambda: spicy(flow, [20, 100])),
        ("SPICY, 6 points for each basis", 1, lambda: spicy(flow, [6, 60])),
    ]:
        start = time.process_time()
        error = np.std(solve() - true) / np.std(true)
        yield [title, f"{frames}", f"{(time.process_time() - start) / frames:.2g}", f"{error:.2%}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    wake = simreal_jax.read(parser.parse_args().data / "cfd_cylinder_wake.npz")
    with one_blas_thread():
        print(aligned(list(rows(wake.isel(t=slice(1, None))))))  # its first frame is out of step
