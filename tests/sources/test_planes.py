"""A cut through a linear field must be exact, whichever way the volume is stored."""

import numpy as np
import pytest
import pyvista
import xarray

from simreal_jax import read
from simreal_jax.errors import UserError
from simreal_jax.sources.files.frames import Options
from simreal_jax.sources.files.gridding import to_recording
from simreal_jax.sources.files.layouts import trajectories
from simreal_jax.sources.files.lazy import as_variable
from tests.support import assert_fields

AXES = {"x": np.arange(6.0), "y": np.arange(5) / 2, "z": np.array([0, 0.1, 0.3, 0.7])}


def flow(x, y, z):
    return {"u": x + 2 * y + 3 * z, "v": y - z + 0 * x, "w": 1 + x * 0.5 + z + 0 * y}


def on_plane(normal, level, axes=AXES):
    """The components along the plane's two axes and across it, as (1, rows, columns)."""
    first, second = (axis for axis in "xyz" if axis != normal)
    points = dict(zip((first, second), np.meshgrid(axes[first], axes[second]), strict=True))
    velocity = dict(zip("xyz", flow(**points, **{normal: level}).values(), strict=True))
    return {
        name: velocity[axis][None]
        for name, axis in zip("uvw", (first, second, normal), strict=True)
    }


def table(path, x, y, z, fields=None):
    columns = [np.ravel(values) for values in (x, y, z, *(fields or flow(x, y, z)).values())]
    order = np.random.default_rng(0).permutation(len(columns[0]))
    np.savetxt(path, np.stack(columns, -1)[order], header="x y z u v w")
    return path


def volume(tmp_path, kind):
    x, y, z = np.meshgrid(*AXES.values(), indexing="ij")
    if kind == "csv":
        return table(tmp_path / "a.csv", x, y, z)
    if kind == "vtu":
        mesh = pyvista.RectilinearGrid(*AXES.values()).cast_to_unstructured_grid()
        mesh["U"] = np.stack(list(flow(*mesh.points.T).values()), -1)
        mesh.save(tmp_path / "a.vtu")
    elif kind == "npz":
        np.savez(tmp_path / "a.npz", **{k: v.T[None] for k, v in flow(x, y, z).items()}, **AXES)
    else:
        fields = {name: (tuple(AXES), values) for name, values in flow(x, y, z).items()}
        xarray.Dataset(fields, AXES).to_netcdf(tmp_path / "a.nc")
    return tmp_path / f"a.{kind}"


@pytest.mark.parametrize("kind", ["csv", "vtu", "npz", "nc"])
def test_a_volume_is_cut_between_its_layers_or_at_one(tmp_path, kind):
    path = volume(tmp_path, kind)
    for level in (0, 0.1, 0.25, 0.7):
        assert_fields(read(path, plane=f"z={level}"), on_plane("z", level), atol=1e-5)
    found = read(path, plane="y=0.8", grid="4x6", view=(0, 5, 0, 0.6))
    expected = on_plane("y", 0.8, AXES | {"z": np.arange(4) * 0.2})
    assert_fields(found[["u", "v", "w"]], expected, atol=1e-5)
    with pytest.raises(UserError, match=r"is a volume.*`plane='z="):
        read(path)
    with pytest.raises(UserError, match=r"z from 0 to 0\.7"):
        read(path, plane="z=1")


def test_several_planes_of_one_volume_are_trajectories_of_their_own(tmp_path):
    path = volume(tmp_path, "npz")
    for number, level in enumerate((0.1, 0.25)):
        found = read(path, plane="z=0.1,0.25", trajectory=number)
        assert_fields(found, on_plane("z", level), atol=1e-5)
    with pytest.raises(UserError, match="holds 3 trajectories"):
        read(path, plane="z=0.1,0.25,y=0.8")
    with pytest.raises(UserError, match="takes an axis and values"):
        read(path, plane="0.1,0.25")


def test_scattered_points_in_a_volume(tmp_path, imported):
    path = table(tmp_path / "a.txt", *np.random.default_rng(0).uniform(-2, 7, (3, 1500)))
    fields, _ = imported(path, "--plane=z=0.1", "--grid=5x6", "--view=0,5,0,2")
    assert_fields(fields, on_plane("z", 0.1), atol=1e-5)


def test_a_plane_in_x_and_z_has_u_and_w_as_its_velocity(tmp_path):
    axes = AXES | {"y": [2.0], "z": np.arange(4.0)}
    found = read(table(tmp_path / "a.txt", *np.meshgrid(*axes.values())))
    assert_fields(found[["u", "v", "w"]], on_plane("y", 2, axes), atol=1e-5)


def test_two_faces_are_one_plane_unless_they_differ(tmp_path):
    x, y, z = np.meshgrid(AXES["x"], AXES["y"], [0.0, 1.0])
    assert_fields(read(table(tmp_path / "a.txt", x, y, z, flow(x, y, 0))), on_plane("z", 0))
    with pytest.raises(UserError, match=r"`plane='z=0\.5'`"):
        read(table(tmp_path / "b.txt", x, y, z))


def test_vtk_blocks_carry_their_time(tmp_path):
    for t in range(3):
        mesh = pyvista.RectilinearGrid(AXES["x"], AXES["y"], [0.0, 1.0])
        mesh["U"] = np.stack(list(flow(*mesh.points.T).values()), -1)
        mesh.field_data["TimeValue"] = [t / 4]
        blocks = pyvista.MultiBlock({"internal": mesh, "boundary": pyvista.Sphere()})
        blocks.save(tmp_path / f"case_{[10, 23, 31][t]}.vtm")  # the solver's steps vary
    assert_fields(found := read(tmp_path), {k: v[[0] * 3] for k, v in on_plane("z", 0.5).items()})
    np.testing.assert_array_equal(found["t"], [0, 0.25, 0.5])


def test_a_paraview_collection(tmp_path):
    entries = ""
    for t in range(3):
        mesh = pyvista.RectilinearGrid(AXES["x"], AXES["y"], [0.0])
        mesh["U"] = t + np.stack(list(flow(*mesh.points.T).values()), -1)
        mesh.save(tmp_path / f"{t}.vtr")
        entries += f'<DataSet timestep="{t / 4}" file="{t}.vtr"/>'
    text = f'<VTKFile type="Collection"><Collection>{entries}</Collection></VTKFile>'
    (tmp_path / "flow.pvd").write_text(text)
    expected = {k: v + np.arange(3)[:, None, None] for k, v in on_plane("z", 0).items()}
    assert_fields(found := read(tmp_path), expected)
    np.testing.assert_array_equal(found["t"], [0, 0.25, 0.5])


def test_coordinates_are_converted_to_the_unit_of_the_grid(caplog):
    x, y = np.meshgrid(AXES["x"], AXES["y"])
    arrays = {"x [m]": x, "y [m]": y, "u": flow(x, y, 0)["u"]}
    variables = {key: as_variable(values) for key, values in arrays.items()}
    options = Options(grid=(1e3 * AXES["y"], 1e3 * AXES["x"]), grid_units={"x": "mm", "y": "mm"})
    with caplog.at_level("INFO"):
        recording = to_recording("a", trajectories("a", variables, options)[0](), options)
    assert_fields(recording.window("u", 0, 1, 1), {"u": arrays["u"][None]}, atol=1e-5)
    assert recording.units == {"x": "mm", "y": "mm"} and "from m to the grid's mm" in caplog.text
