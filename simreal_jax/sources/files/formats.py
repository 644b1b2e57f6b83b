"""Which function reads which file. To add a format, write a reader and add its suffix to a table.

The readers leave the names, the order of the points and the units as the file has them. Later steps
find u, v, x and y among the names, apply the options, and join a folder of files into a recording.

A reader in `FRAME_READERS` yields each frame after its number. `davis.py` has a short one:

    def read_mine(path: Path, options: Options) -> Iterator[Part]:
        x, y, u, v = np.fromfile(path).reshape(4, -1)
        yield 0, Frame(str(path), {"x": x, "y": y, "u": u, "v": v}, time=None, units={"x": "mm"})

A reader in `ARRAY_READERS` returns whole arrays, such as u with the axes (t, y, x). It puts open
files on the `stack`, which closes them after the last frame. `containers.py` has several:

    def read_mine(path: Path, stack: contextlib.ExitStack) -> Arrays:
        file = stack.enter_context(my_library.open(path))
        return {name: as_variable(file[name]) for name in file}

A new kind of text table seldom needs a reader. `frames.py` has the usual names of variables, and
`programs.py` says how each PIV program marks its invalid vectors.
"""

import contextlib
from collections.abc import Callable, Iterable
from pathlib import Path

from simreal_jax.sources.files import containers, davis, folders, matlab, meshes, text
from simreal_jax.sources.files.frames import Options, Part
from simreal_jax.sources.files.lazy import Arrays

FrameReader = Callable[[Path, Options], Iterable[Part]]
ArrayReader = Callable[[Path, contextlib.ExitStack], Arrays]

FRAME_READERS: dict[str, FrameReader] = {
    **dict.fromkeys([".txt", ".dat", ".csv", ".tsv", ".tab", ".asc", ".ascii"], text.read_text),
    **dict.fromkeys([".vec", ".v3d", ".tec", ".plt"], text.read_text),  # TSI and Tecplot
    **dict.fromkeys([".raw", ".xy"], text.read_text),  # OpenFOAM's sampled surfaces
    ".vc7": davis.read_vc7,
    **dict.fromkeys([".vtk", ".vtu", ".vtp", ".vts", ".vtr", ".vti"], meshes.read_vtk),
    **dict.fromkeys([".vtm", ".pvtu"], meshes.read_vtk),  # these list other files as their pieces
}
ARRAY_READERS: dict[str, ArrayReader] = {
    ".npz": containers.read_npz,
    ".npy": containers.read_npy,
    **dict.fromkeys([".h5", ".hdf5", ".hdf", ".he5"], containers.read_hdf5),
    **dict.fromkeys([".nc", ".nc4", ".cdf"], containers.read_netcdf),
    ".mat": matlab.read_matlab,
}
# Each of these files stands for a whole series of meshes, which `meshes.mesh_series` reads.
MESH_SERIES = (".foam", ".openfoam", ".pvd")


def suffixes() -> tuple[str, ...]:
    """The suffixes of the files that may be the frames of a folder."""
    return (*FRAME_READERS, *ARRAY_READERS)


def frame_reader(path: Path) -> FrameReader | None:
    """The reader of the file's frames, if it has one. A file without a suffix is text."""
    return FRAME_READERS.get(folders.suffix(path) or ".txt")


def has_arrays(path: Path) -> bool:
    """Whether `open_arrays` can read this file or folder."""
    return containers.is_zarr(path) if path.is_dir() else folders.suffix(path) in ARRAY_READERS


def open_arrays(path: Path, stack: contextlib.ExitStack) -> Arrays:
    """The file's arrays of real numbers. If the format allows, they are read only on demand."""
    if path.is_dir():
        return containers.usable(path, containers.read_zarr(path))
    return containers.usable(path, ARRAY_READERS[folders.suffix(path)](path, stack))
