"""Formats with a layout and flags of their own: PIVlab, PIVview, DaVis .vc7 and VTK."""

from pathlib import Path
from typing import Any

import numpy as np

from simreal_jax.data.recording import check_grid
from simreal_jax.errors import UserError, require
from simreal_jax.sources.files.containers import Arrays
from simreal_jax.sources.files.frames import Frame, usual

VTK = (".vtk", ".vtu", ".vtp", ".vts", ".vtr", ".vti")

_PIVLAB_MASKED, _PIVLAB_REJECTED = 0, 2
_PIVVIEW_ACTIVE = 1
_PIVVIEW_UNMEASURED = 2 | 4 | 8 | 32  # masked, no result, disabled, interpolated


def plain_arrays(arrays: Arrays) -> Arrays:
    """Converts PIVlab's and PIVview's variables to x, y, u and v. Other arrays are unchanged."""
    if "piv_flags" in arrays and "velocity" in arrays:
        return _pivview(arrays)
    for suffix in ("_filtered", "_filt", "_original", ""):
        keys = [f"{name}{suffix}" for name in ("u", "v", "typevector")]
        if all(key in arrays and 0 not in arrays[key].shape for key in keys):
            u, v, kind = (np.asarray(arrays[key][...]) for key in keys)
            invalid = np.isin(kind, (_PIVLAB_MASKED, _PIVLAB_REJECTED))
            position = {axis: arrays[axis] for axis in "xy" if axis in arrays}
            return position | {"u": np.where(invalid, np.nan, u), "v": np.where(invalid, np.nan, v)}
    return arrays


def _pivview(arrays: Arrays) -> Arrays:
    variable = arrays["velocity"]
    check_grid("PIVview's velocity", *variable.shape[:3])
    (velocity,), (flags,) = np.array(variable, float), np.asarray(arrays["piv_flags"], int)
    velocity[(flags & _PIVVIEW_ACTIVE == 0) | (flags & _PIVVIEW_UNMEASURED != 0)] = np.nan
    low, high = variable.attrs["coord_min"], variable.attrs["coord_max"]
    x, y = (np.linspace(low[i], high[i], flags.shape[1 - i]) for i in (0, 1))
    position = dict(zip("xy", np.meshgrid(x, y), strict=True))
    return position | dict(zip("uvw", np.moveaxis(velocity, -1, 0), strict=False))


def read_vc7(path: Path) -> list[Frame]:
    """A DaVis vector field, with each vector at the centre of its window."""
    frames = []
    for field in require("lvpyio", "readers").read_buffer(str(path)):
        vectors, scales = field.as_masked_array(), field.scales
        rows, columns = np.indices(vectors.shape) + 0.5
        variables = {
            "x": scales.x.offset + scales.x.slope * field.grid.x * columns,
            "y": scales.y.offset + scales.y.slope * field.grid.y * rows,
            **{name: vectors[name].filled(np.nan) for name in vectors.dtype.names},
        }
        frames.append(Frame(str(path), variables))
    return frames


def read_vtk(path: Path) -> list[Frame]:
    """The data at a mesh's points, or at its cells' centres if only those have a velocity."""
    pyvista = require("pyvista", "readers")
    with pyvista.VtkErrorCatcher(raise_errors=True, send_to_logging=False):
        mesh = pyvista.read(path)
    if not mesh.n_points:
        raise UserError(f"{path} holds no points. Export it again.")
    check_grid(path, mesh.n_points)
    at_points = _vtk_variables(mesh)
    if mesh.cell_data and "u" not in map(usual, at_points):
        return [Frame(str(path), _vtk_variables(mesh.cell_centers()))]
    return [Frame(str(path), _vtk_variables(mesh.cell_data_to_point_data()) | at_points)]


def _vtk_variables(mesh: Any) -> dict[str, np.ndarray]:
    variables = dict(zip("xyz", np.array(mesh.points).T, strict=True))
    for name, values in mesh.point_data.items():
        if values.ndim == 1:
            variables[name] = np.array(values)
        else:
            variables |= {f"{name}:{i}": column for i, column in enumerate(np.array(values).T)}
    return variables
