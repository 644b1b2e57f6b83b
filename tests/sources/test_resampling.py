"""Linear interpolation must reproduce a linear field exactly, from any set of points."""

import numpy as np
import pytest
import pyvista
from scipy.spatial import Delaunay

from simreal_jax import add_trajectory, open_store, read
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
    fields = expected(3)
    for values in fields.values():
        values[:, 2, 3] = np.nan  # the disc's hole
    assert_fields(imported(tmp_path / "cfd", *VIEW)[0], fields, atol=1e-4)


def lattice(x, y):
    return np.reshape(np.meshgrid(x, y), (2, -1))


def rings(radii, count):
    r, angle = lattice(radii, np.linspace(0, 2 * np.pi, count, endpoint=False))
    return np.array([r * np.cos(angle), r * np.sin(angle)])


def assert_holes(found, distance, margin):
    """`distance` from the body is negative inside it. Within the margin, a node may be either."""
    x, y = np.meshgrid(found["x"], found["y"])
    u, distance = found["u"].values[0], distance(x, y)
    assert (distance < -margin).any() and np.isnan(u[distance < -margin]).all()
    np.testing.assert_allclose(u[distance > margin], flow(x, y)["u"][distance > margin], atol=1e-4)


def cylinder(x, y):
    return np.hypot(x, y) - 0.5


EVEN, RANDOM = np.linspace(-3, 3, 61), np.random.default_rng(0).uniform(-3, 3, (2, 4000))


@pytest.mark.parametrize(
    ("points", "body", "margin"),
    [
        (rings(np.geomspace(0.5, 4, 20), 24), cylinder, 0.01),
        (rings(0.5 + np.geomspace(1e-4, 4, 40), 90), cylinder, 0.01),
        (lattice(EVEN, EVEN), cylinder, 0.1),
        (RANDOM, cylinder, 0.2),
        (lattice(EVEN, EVEN), lambda x, y: np.maximum(x, y + 1), 0.1),  # a step
        (lattice(EVEN, EVEN), lambda x, y: np.hypot((x + 1) % 2 - 1, (y + 1) % 2 - 1) - 0.75, 0.1),
    ],
)
def test_a_body_among_points_stays_invalid(tmp_path, points, body, margin):
    path = save(tmp_path / "a.npz", *points[:, body(*points) > -1e-9])
    assert_holes(read(path, grid="50x50", view=(-2, 2, -2, 2)), body, margin)


@pytest.mark.parametrize(
    "points",
    [
        lattice(np.geomspace(1e-3, 4, 30), np.geomspace(1e-4, 3, 20)),
        lattice(np.linspace(0, 10, 12), np.tanh(np.linspace(-3, 3, 80))),
        np.array([[1, 3], [0, 1]]) @ lattice(np.linspace(0, 10, 20), np.linspace(0, 1, 100)),
        np.c_[lattice(EVEN[::10], EVEN[::10]), lattice(EVEN[20:41], EVEN[20:41])],
        *np.random.default_rng(1).uniform(0, 5, (8, 2, 400)),
        RANDOM,
    ],
)
def test_graded_stretched_and_random_points_have_no_holes(tmp_path, points):
    found = read(save(tmp_path / "a.npz", *points), grid="60x60")
    nodes = np.stack(np.meshgrid(found["x"], found["y"]), -1)
    is_inside = Delaunay(points.T).find_simplex(nodes) >= 0
    assert np.isfinite(found["u"].values[0, is_inside]).all()


@pytest.mark.parametrize(("layers", "options"), [(0, {}), (1, {}), (3, {"plane": "y=0"})])
@pytest.mark.parametrize("at", ["points", "cells"])
def test_a_mesh_shows_a_hole_of_one_cell(tmp_path, layers, options, at):
    """The plane is in x and z, and the file is in mm."""
    edges = np.arange(-3500, 3501, 1000.0)
    mesh = pyvista.RectilinearGrid(edges, np.arange(layers + 1.0) - layers / 2, edges)
    mesh = mesh.extract_cells(np.hypot(*mesh.cell_centers().points.T[::2]) > 1)
    mesh.clear_data()
    where = mesh if at == "points" else mesh.cell_centers()
    u, v, _ = flow(*where.points.T[::2] / 1000).values()
    (mesh.point_data if at == "points" else mesh.cell_data)["U"] = np.c_[u, 0 * u, v]
    mesh.save(tmp_path / "a.vtu")
    found = read(tmp_path, grid="25x25", view=(-3, 3, -3, 3), scale="x=1e-3,y=1e-3", **options)
    assert_holes(found, lambda x, y: np.maximum(abs(x), abs(y)) - 0.5, 1e-9)


def test_a_volume_and_a_broken_mesh_are_refused(tmp_path, not_imported):
    sphere = pyvista.Sphere()
    sphere["U"] = sphere.points
    sphere.save(tmp_path / "a.vtp")
    assert "not a plane" in not_imported(tmp_path / "a.vtp", "--grid=4x4")
    (tmp_path / "b.vtu").write_text("<html>")
    assert "b.vtu" in not_imported(tmp_path / "b.vtu", "--grid=4x4")
