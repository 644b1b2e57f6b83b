"""VTK files and OpenFOAM cases, through pyvista."""

import contextlib
import dataclasses
import math
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from simreal_jax.data.recording import MOST_POINTS, check_grid
from simreal_jax.errors import UserError, require
from simreal_jax.sources.files.frames import (
    Frame,
    Options,
    Part,
    Series,
    as_user_errors,
    unit_in_name,
    usual,
)
from simreal_jax.sources.files.times import timed_series
from simreal_jax.sources.files.velocity import is_velocity

_COUNTS = re.compile(
    rb"^(?:POINTS|CELLS|CELL_TYPES|POLYGONS|LINES|VERTICES|TRIANGLE_STRIPS|POINT_DATA|CELL_DATA"
    rb"|[XYZ]_COORDINATES)[ \t]+(?:\d+[ \t]+(?=\d))?(\d+)"  # the legacy format
    rb"|^DIMENSIONS((?:[ \t]+\d+){3})|^\S+((?:[ \t]+\d+){2})[ \t]+(?:float|double|int)"
    rb"|NumberOf\w+=\"\s*(\d+)|Extent=\"([-\d\s]+)",
    re.MULTILINE | re.IGNORECASE,
)
_PIECES = re.compile(rb'<(?:DataSet|Piece)\b[^>]*\b(?:file|Source)="([^"]+)"')


def is_case(path: Path) -> bool:
    """Whether the folder is an OpenFOAM case, whole or decomposed."""
    return any((path / part / "constant" / "polyMesh").is_dir() for part in ("", "processor0"))


@contextlib.contextmanager
def _pyvista() -> Iterator[Any]:
    pyvista = require("pyvista", "readers")
    with pyvista.VtkErrorCatcher(raise_errors=True, send_to_logging=False):
        yield pyvista


def read_vtk(path: Path, options: Options) -> Iterator[Part]:
    """The data at a mesh's points, or at its cells' centres if only those have a velocity."""
    _check_counts(path)
    with _pyvista() as pyvista:
        frame = _frame(str(path), pyvista.read(path))
    with path.open("rb") as file:
        found = re.search(rb"VTK from PIVlab \[(.*?)\]", file.read(200))
    if found:
        speed = found[1].decode(errors="replace")
        units = {key: speed.split("/")[0] if usual(key) else speed for key in frame.variables}
        frame = dataclasses.replace(frame, units=units, header="VTK from PIVlab")
    yield 0, frame


def _check_counts(path: Path, depth: int = 2) -> None:
    """Refuses a header that declares more values than the file and its pieces can hold.

    VTK would allocate that much memory before it finds that the file has ended.
    """
    with path.open("rb") as file:
        head, size = file.read(2**16), path.stat().st_size
    pieces = [path.parent / name.decode(errors="replace") for name in _PIECES.findall(head)]
    for piece in pieces:
        if depth and piece.is_file():
            _check_counts(piece, depth - 1)
            size += piece.stat().st_size
    for *counts, extent in _COUNTS.findall(head):
        bounds = list(map(int, extent.split()))
        lengths = [high - low + 1 for low, high in zip(bounds[::2], bounds[1::2], strict=False)]
        count = math.prod(lengths or map(int, b" ".join(counts).split()))
        if count > max(MOST_POINTS, size * (1000 if b"compressor" in head else 1)):
            raise UserError(
                f"{path} declares {count:,} values, and has only {size:,} bytes. Export or copy "
                "it again."
            )


def mesh_series(path: Path, options: Options, stack: contextlib.ExitStack) -> Series:
    """The times of an OpenFOAM case, or of a ParaView collection."""
    is_foam = path.suffix.lower() != ".pvd" or path.is_dir()
    with _pyvista() as pyvista:
        reader = _foam_reader(pyvista, path, stack) if is_foam else pyvista.get_reader(path)
        times = list(reader.time_values)
    if is_foam and not any(times):
        raise UserError(f"{path} has no time folder after 0. Run the solver first.")

    def frame(number: int) -> Frame:
        origin = f"{path} at t = {times[number]:g}"
        with as_user_errors(origin), _pyvista():
            reader.set_active_time_value(times[number])
            for piece in getattr(reader, "active_datasets", ()):
                _check_counts(path.parent / piece.path)
            found = _frame(origin, reader.read())
        units = {**found.units, **dict.fromkeys("xyz", "m"), "t": "s"} if is_foam else found.units
        return dataclasses.replace(found, units=units)

    return timed_series(str(path), times, frame, options)


def _foam_reader(pyvista: Any, path: Path, stack: contextlib.ExitStack) -> Any:
    # VTK wants a .foam file in the case, which may be read-only. So it gets a folder of links.
    case = (path if path.is_dir() else path.parent).absolute()
    links = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    for entry in case.iterdir():
        if entry.is_dir():
            (links / entry.name).symlink_to(entry)
    (links / "case.foam").touch()
    with pyvista.VtkErrorCatcher(send_to_logging=False):  # it first looks for a whole mesh
        reader = pyvista.POpenFOAMReader(links / "case.foam")

    def count(folder: Path) -> int:
        return len(list(folder.glob("[0-9]*/")))

    if count(case / "processor0") > count(case):
        reader.case_type = "decomposed"
    # Time 0 holds the initial guess, not a solution, unless the run began earlier.
    reader.skip_zero_time = not any([*case.glob("-[0-9]*/"), *case.glob("processor0/-[0-9]*/")])
    reader.cell_to_point_creation = False
    reader.reader.SetAddDimensionsToArrayNames(True)
    reader.reader.UpdateInformation()
    reader.disable_all_patch_arrays()
    reader.enable_patch_array("internalMesh")
    return reader


def _frame(origin: str, mesh: Any) -> Frame:
    time = None
    while True:
        stamps = [key for key in mesh.field_data if key.lower() in ("time", "timevalue")]
        time = float(mesh.field_data[stamps[0]][0]) if stamps else time
        if not hasattr(mesh, "n_blocks"):
            break
        inner = [name for name in mesh.keys() if str(name).startswith("internal")]  # noqa: SIM118
        if inner:  # OpenFOAM's fluid, without its boundaries
            mesh = mesh[inner[0]]
        else:
            mesh = mesh[0] if mesh.n_blocks == 1 else mesh.combine(merge_points=True)
    if not mesh.n_points:
        raise UserError(f"{origin} holds no points. Export it again.")
    check_grid(origin, mesh.n_points)
    at_nodes = not mesh.cell_data or any(usual(k) == "u" or is_velocity(k) for k in mesh.point_data)
    if not at_nodes:
        points, arrays = mesh.cell_centers(vertex=False).points, dict(mesh.cell_data)
    else:
        is_complete = set(mesh.cell_data) <= set(mesh.point_data)
        from_cells = {} if is_complete else mesh.cell_data_to_point_data().point_data
        points, arrays = mesh.points, {**from_cells, **mesh.point_data}
    variables = dict(zip("xyz", np.array(points).T, strict=True))
    units: dict[str, str] = {}
    for key, values in arrays.items():
        if values.dtype.kind not in "fiub":
            continue
        name = re.sub(r"\s+\[.*\]$", "", key) if values.ndim > 1 else key
        names = [f"{name}:{i}" for i in range(values.shape[1])] if values.ndim > 1 else [name]
        variables |= dict(zip(names, np.array(values).reshape(len(points), -1).T, strict=True))
        units |= dict.fromkeys(names, unit_in_name(key))
    mesh = mesh.copy(deep=False)
    mesh.clear_data()  # only its cells are needed later
    return Frame(origin, variables, time, units, has_cells=at_nodes, mesh=mesh)
