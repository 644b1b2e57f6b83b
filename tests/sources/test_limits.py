"""Files that declare more than they hold, and results that find no room."""

import h5py
import netCDF4
import numpy as np
import pytest
import xarray
import zarr

from simreal_jax import read
from simreal_jax.errors import UserError
from simreal_jax.inference.field_files import write_fields
from simreal_jax.sources.files import containers
from tests.support import assert_fields, files, waves
from tests.training.test_faults import no_room_for_files_over

UV = waves("uv", 12, (20, 24))


def hdf5(path, shapes):
    with h5py.File(path, "w") as file:
        for name, shape in shapes.items():
            file.create_dataset(name, shape, "f4", chunks=True)


def netcdf(path, shapes):
    with netCDF4.Dataset(path, "w") as file:
        for axis, size in zip("tyx", shapes["u"], strict=True):
            file.createDimension(axis, size)
        for name, shape in shapes.items():
            file.createVariable(name, "f4", tuple("tyx"[: len(shape)]))


def zarr_group(path, shapes):
    group = zarr.open_group(path, mode="w")
    for name, shape in shapes.items():
        group.create_array(name, shape=shape, dtype="f4", dimension_names=[*"tyx"[: len(shape)]])


def npy(path, shapes):
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": shapes["u"]}
        np.lib.format.write_array_header_1_0(file, header)


@pytest.mark.parametrize(
    ("name", "write"), [("a.h5", hdf5), ("a.nc", netcdf), ("a.zarr", zarr_group), ("a.npy", npy)]
)
@pytest.mark.parametrize(("frames", "more"), [(10**8, {}), (10**9, {"t": (10**9,)})])
def test_frames_that_are_only_declared(tmp_path, refused, name, write, frames, more):
    write(tmp_path / name, dict.fromkeys("uv", (frames, 4, 5)) | more)
    message = refused("reconstruct", tmp_path / name, f"--out={tmp_path}/out.npz")
    assert "too small" in message and str(frames) in message


def test_a_small_file_may_point_to_values_in_another(tmp_path, monkeypatch):
    monkeypatch.setattr(containers, "_SMALL", 0)
    monkeypatch.setattr(containers, "_MOST_COMPRESSION", 0.5)
    with h5py.File(tmp_path / "values.h5", "w") as file, h5py.File(tmp_path / "a.h5", "w") as links:
        layout = h5py.VirtualLayout(UV["u"].shape, "f4")
        layout[:] = h5py.VirtualSource(file.create_dataset("u", data=UV["u"]))
        links.create_virtual_dataset("u", layout)
    assert_fields(read(tmp_path / "a.h5"), {"u": UV["u"]})


LEGACY = "# vtk DataFile Version 3.0\na\nASCII\nDATASET "
ONE_POINT = f"{LEGACY}POLYDATA\nPOINTS 1 float\n0 0 0\n"
XML = '<VTKFile type="{0}"><{0} {1}><Piece {2}></Piece></{0}></VTKFile>'


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        (".vtk", f"{LEGACY}POLYDATA\nPOINTS 1600000000 float\n0 0 0\n"),
        (".vtk", f"{LEGACY}STRUCTURED_POINTS\nDIMENSIONS 40000 40000 1\n"),
        (".vtk", f"{ONE_POINT}POLYGONS 1 1600000000\n"),
        (".vtk", f"{ONE_POINT}POINT_DATA 1\nFIELD a 1\nU 1 1600000000 float\n"),
        (".vtu", XML.format("UnstructuredGrid", "", 'NumberOfPoints="1600000000"')),
        (".vti", XML.format("ImageData", 'WholeExtent="0 39999 0 39999 0 0"', "")),
    ],
)
def test_a_vtk_header_that_asks_for_gigabytes(tmp_path, suffix, text):
    (tmp_path / f"a{suffix}").write_text(text)
    blocks = f'<vtkMultiBlockDataSet><DataSet index="0" file="a{suffix}"/></vtkMultiBlockDataSet>'
    (tmp_path / "b.vtm").write_text(f'<VTKFile type="vtkMultiBlockDataSet">{blocks}</VTKFile>')
    for name in (f"a{suffix}", "b.vtm"):
        with pytest.raises(UserError, match="declares 1,600,000,000 values"):
            read(tmp_path / name)


def test_an_import_without_room_changes_nothing(tmp_path, refused, imported, monkeypatch):
    np.savez(path := tmp_path / "a.npz", **UV)
    imported(path)
    before = files(tmp_path)
    for store in ("store0", "new"):
        command = "import", f"--store={tmp_path / store}", "--domain=exp", "--replace", path
        with no_room_for_files_over(10_000):
            assert f"Cannot write in {tmp_path / store} (File too large)" in refused(*command)
    monkeypatch.setattr(containers, "_SMALL", 0)
    with no_room_for_files_over(10_000):
        assert "set TMPDIR" in refused(*command)
    assert files(tmp_path) == before


@pytest.mark.parametrize("suffix", [".npz", ".nc", ".h5"])
@pytest.mark.parametrize("limit", [100, 30_000])
def test_a_result_without_room_leaves_the_earlier_one(tmp_path, suffix, limit):
    axes = {axis: np.arange(size) for axis, size in zip("tyx", UV["u"].shape, strict=True)}
    dataset = xarray.Dataset({name: (tuple(axes), values) for name, values in UV.items()}, axes)
    write_fields(tmp_path / f"a{suffix}", dataset.isel(t=[0]))
    before = files(tmp_path)
    with no_room_for_files_over(limit), pytest.raises(OSError, match=r"Cannot write.*too large"):
        write_fields(tmp_path / f"a{suffix}", dataset)
    assert files(tmp_path) == before
