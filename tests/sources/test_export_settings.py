"""The less usual settings of each program, and the corners of each format."""

import shutil
import tarfile

import h5py
import netCDF4
import numpy as np
import pytest
import pyvista
import scipy.io

from simreal_jax import read
from simreal_jax.errors import UserError
from tests.sources.test_exports import ARCHIVE
from tests.support import assert_fields, waves

UV = {name: values.round(3) for name, values in waves("uv", 2, (4, 5)).items()}
U, V = UV.values()
X, Y = np.meshgrid(np.arange(5) * 0.5, np.arange(4) * 0.25)
BAD = np.eye(4, 5, dtype=bool)
MASKED = {name: np.where(BAD, np.nan, values) for name, values in UV.items()}
ZEROS = [np.where(BAD, 0, values) for values in (U, V)]


def frames(folder, header, columns, separator=",", names=("f1.txt", "f2.txt")):
    for t, name in enumerate(names):
        cells = [np.broadcast_to(values, U.shape)[t].ravel() for values in columns]
        rows = [separator.join(map(str, row)) for row in zip(*cells, strict=True)]
        (folder / name).write_text("\n".join([header, *rows]) + "\n")
    return folder


def block(*arrays):
    return "".join(" ".join(map(str, np.ravel(values))) + "\n" for values in arrays)


@pytest.mark.parametrize(
    ("header", "columns", "separator"),
    [
        ("x (mm)[mm],y (mm)[mm],U[m/s],V[m/s],Status", [U, V, 16 * BAD], ","),
        ("x [mm];y [mm];Velocity u [m/s];Velocity v [m/s]", ZEROS, ";"),
        ('#DaVis 10.1 2C vector field 4 4 5 "x [mm]";"y [mm]";"Vx [m/s]";"Vy [m/s]"', ZEROS, "\t"),
        ('VARIABLES="X mm","Y mm","U m/s","V m/s","CHC" ZONE I=5, J=4', [U, V, 1 - BAD], ","),
        ("x,y,u,v,level", [*ZEROS, 3 * BAD], ","),
        ("x,y,u,v,valid", [*ZEROS, ~BAD], ","),
    ],
)
def test_invalid_vectors_are_found(tmp_path, header, columns, separator):
    assert_fields(read(frames(tmp_path, header, [X, Y, *columns], separator)), MASKED)


def test_dantecs_pixels_are_preferred_to_its_indexes(tmp_path):
    header = "x,y,x (pix)[pix],y (pix)[pix],U pix[pix],V pix[pix],Status"
    found = read(frames(tmp_path, header, [2 * X, 4 * Y, 64 * X, 128 * Y, U, V, 1 * BAD]))
    assert_fields(found, MASKED)
    np.testing.assert_allclose(found["x"], 64 * X[0])


def test_a_rule_replaces_the_programs_opposite_rule(tmp_path):
    frames(tmp_path, "# x y u v mask", [X, Y, U, V, 1 - BAD], " ")
    assert_fields(read(tmp_path, invalid="mask=0"), MASKED)


@pytest.mark.parametrize("word", ["-1.#IND00e+000", "1.#J", "Infinity"])
def test_a_row_without_a_vector_does_not_hide_the_rows_above_it(tmp_path, word):
    bad = np.roll(BAD, 1, axis=1)
    frames(tmp_path, "x y u v", [X, Y, *(np.where(bad, word, a.astype(str)) for a in (U, V))], " ")
    assert_fields(read(tmp_path), {name: np.where(bad, np.nan, a) for name, a in UV.items()})


@pytest.mark.parametrize(
    "header",
    [
        "x / mm;y / mm;u / m s-1;v / m s-1",
        "x;y;comp1.u (m/s);comp1.v (m/s)",
        "x;y;Velocity field, x-component (m/s);Velocity field, y-component (m/s)",
        "X [ m ];Y [ m ];Velocity in Stn Frame u [ m s^-1 ];Velocity in Stn Frame v [ m s^-1 ]",
    ],
)
def test_more_names_of_the_velocity(tmp_path, header):
    assert_fields(read(frames(tmp_path, header, [X, Y, U, V], ";")), UV)


def test_numbered_scalars_are_no_vector_but_lettered_ones_may_be(tmp_path):
    np.savez(tmp_path / "a.npz", c0=U, c1=V)
    assert_fields(read(tmp_path / "a.npz"), {"c1": V, "c0": U})
    np.savez(tmp_path / "a.npz", piv_u=U, piv_v=V)
    with pytest.raises(UserError, match="fields='u=piv_u,v=piv_v'"):
        read(tmp_path / "a.npz")


def test_names_with_a_plus_or_a_minus(tmp_path):
    frames(tmp_path, "x,y,u,v", [X, Y, U, V], names=["t_-0.5.csv", "t_+0.5.csv"])
    assert_fields(read(tmp_path), UV)


def test_tecplot_as_fortran_writes_it(tmp_path):
    repeats = ", ".join(f"5*{y}" for y in Y[:, 0]) + "\n"
    zones = [
        f"ZONE I=5, J=4, F=BLOCK, SOLUTIONTIME={t + 1}.0D-02\n{block(X)}{repeats}{block(u, v)}"
        for t, (u, v) in enumerate(zip(U, V, strict=True))
    ]
    (tmp_path / "a.dat").write_text("VARIABLES = x, y, u, v\n" + "".join(zones))
    assert_fields(found := read(tmp_path), UV)
    np.testing.assert_allclose(found["t"], [0.01, 0.02])


def test_tecplot_with_cell_centred_variables(tmp_path):
    corners = np.meshgrid(np.arange(6) * 0.5 - 0.25, np.arange(5) * 0.25 - 0.125)
    zone = "ZONE I=6, J=5, K=1, DATAPACKING=BLOCK, VARLOCATION=([3-4]=CELLCENTERED)"
    (tmp_path / "a.dat").write_text(
        f"VARIABLES = x, y, u, v\n{zone}\n{block(*corners, U[0], V[0])}"
        f"{zone}, VARSHARELIST=([1,2]=1)\n{block(U[1], V[1])}"
    )
    assert_fields(found := read(tmp_path), UV)
    np.testing.assert_allclose([*found["x"], *found["y"]], [*X[0], *Y[:, 0]])


@pytest.mark.parametrize(
    "attrs", [{"_FillValue": -999.9}, {"valid_range": [-50, 50]}, {"valid_min": -50}]
)
def test_hdf5_marks_in_another_precision_than_the_values(tmp_path, attrs):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("u", data=np.where(BAD, -999.9, U), dtype="f4").attrs.update(attrs)
    assert_fields(read(tmp_path), {"u": MASKED["u"]})


@pytest.mark.filterwarnings("ignore:WARNING. missing_value")
def test_netcdf_missing_value_in_another_precision_than_the_values(tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        for name, size in zip("tyx", U.shape, strict=True):
            file.createDimension(name, size)
        file.createVariable("u", "f4", ("t", "y", "x"))[:] = np.where(BAD, -999.9, U)
        file["u"].setncattr("missing_value", -999.9)
    assert_fields(read(tmp_path), {"u": MASKED["u"]})


def test_points_by_time_with_an_array_for_each_component(tmp_path):
    fields = {f"{name.upper()}_star": a.reshape(2, -1).T for name, a in UV.items()}
    np.savez(tmp_path / "a.npz", X_star=np.c_[X.ravel(), Y.ravel()], t=[0, 1], **fields)
    assert_fields(read(tmp_path), UV)


def test_pdebench_shallow_water(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["0000/data"] = U.swapaxes(1, 2)[..., None]
        file["0000/grid/x"], file["0000/grid/y"], file["0000/grid/t"] = X[0], Y[:, 0], [0, 1]
    assert_fields(read(tmp_path), {"h": U})


def test_pivlab_cells_that_end_at_the_last_validated_frame(tmp_path):
    original = {name: [*a, a[0]] for name, a in (UV | {"typevector": 1 + 0 * U}).items()}
    cells = {}
    for name, values in original.items():
        cells[f"{name}_original"] = np.fromiter(values, object)
        cells[f"{name}_filtered"] = np.fromiter([3 * a for a in values[:2]], object)
    scipy.io.savemat(tmp_path / "a.mat", cells)
    assert_fields(read(tmp_path), {name: np.stack([*3 * a, a[0]]) for name, a in UV.items()})


def test_two_layers_of_cells_are_a_volume(tmp_path):
    mesh = pyvista.ImageData(dimensions=(6, 5, 3))
    mesh.cell_data["U"] = np.c_[U.ravel() + np.repeat([0, 5], 20), V.ravel(), 0 * U.ravel()]
    mesh.save(tmp_path / "a.vti")
    with pytest.raises(UserError, match="is a volume"):
        read(tmp_path)
    assert_fields(read(tmp_path, plane="z=0.5"), {"u": U[:1], "v": V[:1]})


def test_an_openfoam_run_that_passes_through_time_zero(tmp_path):
    with tarfile.open(ARCHIVE) as archive:
        members = [member for member in archive if "foam_case" in member.name]
        archive.extractall(tmp_path, members, filter="data")
    case = tmp_path / "exports" / "foam_case"
    for time, folder in enumerate(sorted(case.glob("0.*")), start=-2):
        shutil.move(folder, case / str(time))
    expected = np.load(case.with_suffix(".expected.npz"))
    assert_fields(found := read(case), {name: expected[name] for name in "uvp"})
    np.testing.assert_allclose(found["t"], [-2, -1, 0, 1])
