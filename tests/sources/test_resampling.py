"""Linear interpolation must reproduce a linear field exactly, from any set of points."""

import numpy as np
import pytest
import pyvista

from simreal_jax import add_trajectory, open_store
from simreal_jax.cli.app import main
from tests.support import assert_fields

VIEW = ["--grid=5x7", "--view=1,4,1,3"]
NODES = np.meshgrid(np.linspace(1, 4, 7), np.linspace(1, 3, 5))


def flow(x, y, t=0):
    return {"u": 2 * x - y + t, "v": x + 3 * y, "p": 5 - y - t}


def expected(frames, x=NODES[0], y=NODES[1]):
    return {k: np.stack([flow(x, y, t)[k] for t in range(frames)]) for k in "uvp"}


def save(path, x, y):
    np.savez(path, x=x, y=y, **expected(3, x, y))
    return path


@pytest.mark.parametrize("seed", range(3))
def test_scattered_points(tmp_path, imported, seed):
    x, y = np.random.default_rng(seed).uniform(0, 5, (2, 400))
    assert_fields(imported(save(tmp_path / "a.npz", x, y), *VIEW)[0], expected(3), atol=1e-5)


def test_a_stretched_grid_keeps_its_edges_and_is_invalid_outside(tmp_path, imported, not_imported):
    path = save(tmp_path / "a.npz", *np.meshgrid(np.geomspace(1, 4, 9), np.geomspace(1, 3, 8)))
    assert_fields(imported(path, "--grid=5x7")[0], expected(3), atol=1e-5)
    wider, _ = imported(path, "--grid=5x9", "--view=1,5,1,3")
    assert np.isnan(wider["u"][..., 7:]).all() and np.isfinite(wider["u"][..., :7]).all()
    assert "--scale" in not_imported(path, "--grid=5x7", "--view=100,400,100,300")


def test_onto_the_other_domains_grid_in_its_units(tmp_path):
    store = tmp_path / "store"
    add_trajectory(store, "exp", "piv", expected(2), x=1e3 * NODES[0][0], y=1e3 * NODES[1][:, 0])
    path = save(tmp_path / "a.npz", *np.random.default_rng(0).uniform(0, 5, (2, 400)))
    main(
        [
            "import",
            f"--store={store}",
            "--domain=sim",
            "--grid=exp",
            "--scale=x=1e3,y=1e3",
            str(path),
        ]
    )
    assert_fields(open_store(store).read("sim", "a"), expected(3), atol=1e-5)


@pytest.mark.parametrize(
    ("suffix", "at"), [(".vtk", "points"), (".vtp", "points"), (".vtu", "cells")]
)
def test_a_folder_of_vtk_files(tmp_path, imported, suffix, at):
    (tmp_path / "cfd").mkdir()
    for t in range(3):
        mesh = pyvista.Disc(center=(2.5, 2, 0), inner=0.2, outer=4, r_res=9, c_res=30)
        mesh = mesh.cast_to_unstructured_grid() if suffix == ".vtu" else mesh
        where = mesh if at == "points" else mesh.cell_centers()
        u, v, p = flow(*where.points.T[:2], t).values()
        data = mesh.point_data if at == "points" else mesh.cell_data
        data["U"], data["p"] = np.stack([u, v, 0 * u], -1), p
        mesh.save(tmp_path / "cfd" / f"slice_{100 * t}{suffix}")
    assert_fields(imported(tmp_path / "cfd", *VIEW)[0], expected(3), atol=1e-4)


def test_a_volume_and_a_broken_mesh_are_refused(tmp_path, not_imported):
    sphere = pyvista.Sphere()
    sphere["U"] = sphere.points
    sphere.save(tmp_path / "a.vtp")
    assert "not a plane" in not_imported(tmp_path / "a.vtp", "--grid=4x4")
    (tmp_path / "b.vtu").write_text("<html>")
    assert "b.vtu" in not_imported(tmp_path / "b.vtu", "--grid=4x4")
