"""Putting points on a grid by their coordinates, with x and y rising along columns and rows."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy  # it loads scipy.spatial only on first use
from jaxtyping import Float, Int

from simreal_jax.data.recording import Plane
from simreal_jax.errors import UserError
from simreal_jax.sources.files.holes import Covers, in_holes

Points = Float[np.ndarray, " points"]

_SAME = 1e-5  # coordinates this close, as a share of their range, are one grid line
_OFF_GRID = 0.1  # how far rounding may move a line, as a share of the spacing

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Placement:
    """A grid, and the function that puts values from a file's points on it."""

    y: Float[np.ndarray, " y"]
    x: Float[np.ndarray, " x"]
    place: Callable[[Points], Plane]
    nodes: Int[np.ndarray, " points"] | None = None  # of each point, unless it is resampled

    def __str__(self) -> str:
        extent = f"x {self.x[0]:g} to {self.x[-1]:g}, y {self.y[0]:g} to {self.y[-1]:g}"
        return f"{len(self.y)}×{len(self.x)} ({extent})"


def on_own_grid(origin: str, x: Points, y: Points) -> Placement:
    """Places the points of a regular grid, in any order. Nodes without a point become invalid."""
    (rows, row), (columns, column) = _lines(y), _lines(x)
    size = len(rows) * len(columns)
    if size > 2 * len(x) or not (_is_even(rows) and _is_even(columns)):
        raise UserError(
            f"The points of {origin} are not on a regular grid. Resample them with `grid='HxW'`, "
            "or onto a domain's grid with `grid='sim'` or `grid='exp'`."
        )
    return _at_nodes(origin, x, y, rows, columns, row * len(columns) + column)


def on_same_grid(
    origin: str, x: Points, y: Points, first: Placement, may_end_early: bool
) -> Placement:
    """Places a later frame on the grid of the first. Its absent points become invalid."""
    row, column = _nearest(first.y, y), _nearest(first.x, x)
    if row is None or column is None:
        raise another_grid(origin, on_own_grid(origin, x, y), first)
    found = _at_nodes(origin, x, y, first.y, first.x, row * len(first.x) + column)
    if may_end_early or len(x) == len(first.y) * len(first.x):
        return found
    if len(np.unique(row)) * len(np.unique(column)) == len(x):  # a smaller rectangle
        raise another_grid(origin, on_own_grid(origin, x, y), first)
    if _is_cut_short(found, first):
        raise UserError(
            f"{origin} lacks points at its end that the first frame has. If the file is cut short, "
            "export it again. If your program leaves out invalid vectors, add `invalid='absent'`."
        )
    return found


def another_grid(origin: str, found: object, first: object) -> UserError:
    """The error for a frame whose grid differs from that of the first frame."""
    return UserError(
        f"{origin} is on another grid, {found}, than the first frame, {first}. If it is cut short, "
        "export it again. Otherwise move it away, or resample every frame with `grid='HxW'`."
    )


def _nearest(lines: np.ndarray, coordinates: Points) -> Int[np.ndarray, " points"] | None:
    """The grid line of each point, or None if some point is on no line."""
    index = np.searchsorted((lines[1:] + lines[:-1]) / 2, coordinates)
    is_near = np.abs(lines[index] - coordinates).max() <= _OFF_GRID * np.ptp(lines) / len(lines)
    return index if is_near else None


def _is_cut_short(frame: Placement, first: Placement) -> bool:
    """Whether more points are absent from the end of the file than its other holes explain."""
    assert frame.nodes is not None and first.nodes is not None
    grid = np.arange(len(first.y) * len(first.x)).reshape(len(first.y), -1)
    scans = [g[::i, ::j].ravel() for g in (grid, grid.T) for i in (1, -1) for j in (1, -1)]
    for order in (first.nodes, *scans):
        order = order[np.isin(order, first.nodes)]
        is_present = np.isin(order, frame.nodes)
        if np.array_equal(order[is_present], frame.nodes[np.isin(frame.nodes, order)]):
            at_end = int(is_present[::-1].argmax())
            return at_end > min(int((~is_present).sum()) - at_end, max(grid.shape))
    return False


def _at_nodes(
    origin: str, x: Points, y: Points, rows: np.ndarray, columns: np.ndarray, node: np.ndarray
) -> Placement:
    size = len(rows) * len(columns)
    if (counts := np.bincount(node, minlength=size)).max() > 1:
        twice = np.flatnonzero(counts[node] > 1)[0]
        raise UserError(
            f"{origin} has the point x={x[twice]:g}, y={y[twice]:g} more than once. Export one "
            "plane at one time, or name its time or its third coordinate, as in `fields='t=NAME'`."
        )

    def place(values: np.ndarray) -> np.ndarray:
        grid = np.full(size, np.nan, np.float32)
        grid[node] = values
        return grid.reshape(len(rows), len(columns))

    return Placement(rows, columns, place, node)


def _lines(coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct coordinates, and which of them each point has."""
    values, inverse = np.unique(coordinates, return_inverse=True)
    starts_line = np.diff(values, prepend=-np.inf) > _SAME * np.ptp(values)
    return values[starts_line], (np.cumsum(starts_line) - 1)[inverse]


def _is_even(lines: np.ndarray) -> bool:
    even = np.linspace(lines[0], lines[-1], len(lines))
    return bool(np.abs(lines - even).max() <= _OFF_GRID * np.ptp(lines) / max(len(lines) - 1, 1))


def resampled(
    origin: str, x: Points, y: Points, rows: np.ndarray, columns: np.ndarray, covers: Covers | None
) -> Placement:
    """Linear interpolation over the points' triangulation. Holes and the outside are invalid."""
    try:
        mesh = scipy.spatial.Delaunay(np.stack([x, y], -1))
    except scipy.spatial.QhullError:
        raise UserError(
            f"The points of {origin} do not span a plane in x and y. If it lies in other "
            "coordinates, name them, as in `fields='y=Z'`."
        ) from None
    nodes = np.stack(np.meshgrid(columns, rows), -1).reshape(-1, 2)
    triangle = mesh.find_simplex(nodes, tol=1e-6)
    if (outside := triangle < 0).all():
        raise UserError(
            f"{origin} spans x {x.min():g} to {x.max():g} and y {y.min():g} to {y.max():g}, and "
            f"the grid x {columns[0]:g} to {columns[-1]:g} and y {rows[0]:g} to {rows[-1]:g} lies "
            "outside it. Bring them to the same units with `scale='x=F,y=F'`, or change `view`."
        )
    is_covered = covers(nodes) if covers else None
    outside |= in_holes(mesh, nodes, triangle) if is_covered is None else ~is_covered
    if outside.any():
        _log.warning(f"{origin} does not cover {outside.mean():.1%} of the grid, which is invalid.")
    transform = mesh.transform[triangle]
    weights = np.einsum("nij,nj->ni", transform[:, :2], nodes - transform[:, 2])
    weights = np.concatenate([weights, 1 - weights.sum(1, keepdims=True)], 1)
    corners = mesh.simplices[triangle]

    def place(values: np.ndarray) -> np.ndarray:
        # A corner with no weight must not pass its NaN on.
        grid = np.where(np.abs(weights) > 1e-9, weights * values[corners], 0).sum(1)
        return np.where(outside, np.nan, grid).reshape(len(rows), len(columns))

    return Placement(rows, columns, place)
