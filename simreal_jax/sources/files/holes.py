"""Finding the nodes of a grid that lie in a hole of a mesh or of a cloud of points: a body."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy  # it loads scipy.spatial only on first use
from jaxtyping import Bool, Float, Int

from simreal_jax.errors import require

Nodes = Float[np.ndarray, "nodes 2"]
Marks = Bool[np.ndarray, " nodes"]
Covers = Callable[[Nodes], Marks | None]  # which nodes lie in a cell, or None without cells

_DENSER = 2.7  # how much larger a hole is than any gap among the points around it


def in_cells(
    mesh: Any, axes: str, scale: Sequence[float], level: float | None, nodes: Nodes
) -> Marks | None:
    """Which nodes lie in a cell of a pyvista mesh. None if it has only points or lines.

    `axes` are the mesh's two in the plane, and then the one that is cut at `level`.
    """
    pyvista, (*along, across) = require("pyvista", "readers"), map("xyz".index, axes)
    mesh = mesh.cast_to_unstructured_grid()
    low, high = mesh.bounds[2 * across : 2 * across + 2]
    examples = np.unique(mesh.celltypes, return_index=True)[1]
    if any(mesh.get_cell(int(i)).dimension == 3 for i in examples):
        margin = 1e-4 * (high - low)  # a cut along the outer face would miss the cells
        origin = np.array(mesh.center)
        if level is not None:
            origin[across] = np.clip(level, low + margin, high - margin)
        mesh = mesh.slice(normal=axes[2], origin=origin).cast_to_unstructured_grid()
    mesh = mesh.triangulate()
    if (triangles := mesh.cells_dict.get(pyvista.CellType.TRIANGLE)) is None:
        return None
    corners = np.c_[mesh.points[:, along].astype(float), np.zeros(mesh.n_points)]
    flat = pyvista.PolyData.from_regular_faces(corners, triangles)
    targets = pyvista.PolyData(np.c_[nodes / scale, np.zeros(len(nodes))])
    found = targets.sample(flat, tolerance=1e-6 * flat.length, locator="static_cell")
    return np.array(found["vtkValidPointMask"], bool)


def in_holes(
    mesh: "scipy.spatial.Delaunay", nodes: Nodes, triangle: Int[np.ndarray, " nodes"]
) -> Marks:
    """Which nodes lie in an empty circle that has much denser points all around it.

    The circle through the corners of a Delaunay triangle is empty. In a coarse, stretched or
    random part of a mesh, there is a similar gap behind at least one of the corners.
    """
    tree, hull = (
        scipy.spatial.KDTree(mesh.points),
        scipy.spatial.Delaunay(mesh.points[np.unique(mesh.convex_hull)]),
    )
    numbers = np.unique(triangle[triangle >= 0])
    corners = mesh.points[mesh.simplices[numbers]]
    centre = _circumcentres(corners)
    outward = corners - centre[:, None]
    outward = (outward[..., 0] + 1j * outward[..., 1]) / np.linalg.norm(outward, axis=-1)
    # A thin triangle at the edge of the data has its centre far outside, and is no hole.
    centre = np.where(hull.find_simplex(centre)[:, None] < 0, corners.mean(1), centre)
    radius = tree.query(centre)[0]

    def is_dense_behind(reach: np.ndarray) -> Marks:
        left, probes = np.arange(len(numbers)), np.zeros(len(numbers))
        for share, angle, corner in itertools.product((1, 0.7, 0.4), (0, -0.6, 0.6), range(3)):
            step = share * reach[left] * outward[left, corner] * np.exp(1j * angle)
            places = corners[left, corner] + np.c_[step.real, step.imag]
            probes[left] += (is_inside := hull.find_simplex(places) >= 0)
            left = left[~is_inside | (_DENSER * tree.query(places)[0] < reach[left])]
        return np.isin(np.arange(len(numbers)), left) & (probes >= 9)

    # The shorter reach finds bodies that are close to each other.
    is_hole = is_dense_behind(radius) | is_dense_behind(radius / 4)
    if _is_random(mesh):
        # Of n random points within two radii, all miss the inner circle with probability (3/4)^n.
        # So an empty circle is a hole only if n is large enough to rule out chance.
        around = tree.query_ball_point(centre[is_hole], 2 * radius[is_hole], return_length=True)
        is_hole[is_hole] = around > np.log(1e5 * mesh.npoints) / np.log(4 / 3)
    marks = np.isin(triangle, numbers[is_hole])
    for near in scipy.spatial.KDTree(nodes).query_ball_point(
        centre[is_hole], 0.999 * radius[is_hole]
    ):
        marks[near] = True
    return marks


def _is_random(mesh: "scipy.spatial.Delaunay") -> bool:
    """Whether neighbouring triangles differ in area as those of random points do, by about 2."""
    corners = mesh.points[mesh.simplices]
    area = np.abs(np.linalg.det(corners[:, 1:] - corners[:, :1])) + np.finfo(float).tiny
    change = np.log(area[mesh.neighbors]) - np.log(area[:, None])
    return bool(np.median(np.abs(change[mesh.neighbors >= 0])) > 0.3)


def _circumcentres(corners: Float[np.ndarray, "n 3 2"]) -> Float[np.ndarray, "n 2"]:
    sides = corners[:, 1:] - corners[:, :1]
    return corners[:, 0] + (np.linalg.pinv(2 * sides) @ (sides**2).sum(-1, keepdims=True))[..., 0]
