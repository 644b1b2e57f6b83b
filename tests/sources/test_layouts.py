"""Array files with packed numbers, several runs or a program's own layout. All are synthetic."""

import json

import h5py
import netCDF4
import numpy as np
import pytest
import scipy.io

from simreal_jax import read
from simreal_jax.errors import UserError
from simreal_jax.sources.files import containers, lazy
from tests.support import assert_fields, waves

FLOW = waves("uvp", frames=6)
UV = {name: FLOW[name] for name in "uv"}
X, Y, T = np.arange(12) * 0.5, np.arange(8) - 2.0, np.arange(6) * 0.01
MESH = dict(zip("xy", np.meshgrid(X, Y), strict=True))


def two_runs(values):
    """(run, t, x, y), where run 1 has these values."""
    return np.stack([-values, values]).swapaxes(2, 3)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
def test_a_large_npz_is_read_in_pieces(tmp_path, monkeypatch, save, order):
    monkeypatch.setattr(containers, "_SMALL", 0)
    monkeypatch.setattr(lazy, "_MAPPED_BYTES", 1000)
    last = {name: np.moveaxis(values, 0, -1).copy(order) for name, values in FLOW.items()}
    save(tmp_path / "a.npz", **last, x=X, y=Y, t=T, Re=5)
    assert_fields(read(tmp_path / "a.npz", time_stride=2), {k: v[::2] for k, v in FLOW.items()})


def test_a_forecasts_units(tmp_path):
    units = json.dumps({"u": "m/s", "x": "mm", "t": "index"})
    np.savez(tmp_path / "a.npz", **UV, x=X, y=Y, t=np.arange(6), units=units, u_lower=UV["u"])
    found = read(tmp_path / "a.npz")
    assert [found[name].attrs.get("units") for name in "uvxt"] == ["m/s", None, "mm", "index"]


def test_netcdf_packing_ranges_and_groups(tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        for name, size in zip("tyx", (6, 8, 12), strict=True):
            file.createDimension(name, size)
        u = file.createGroup("piv").createVariable("u", "i2", ("t", "y", "x"))
        u.setncatts({"scale_factor": 0.001, "add_offset": 3.0})
        u[:5] = UV["u"][:5]
        v = file["piv"].createVariable("v", "f4", ("x", "y", "t"))
        v.valid_max, v[:] = np.float32(8), UV["v"].T
    expected = {"u": UV["u"].copy(), "v": np.where(UV["v"] > 8, np.nan, UV["v"])}
    expected["u"][5] = np.nan
    assert_fields(read(tmp_path / "a.nc"), expected, atol=6e-4)


def test_hdf5_frames_that_were_never_written(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("u", (6, 8, 12), "f4", fillvalue=-999)[:4] = UV["u"][:4]
    assert_fields(
        read(tmp_path / "a.h5"), {"u": np.where(T[:, None, None] < 0.035, UV["u"], np.nan)}
    )


def test_pdebench_compressible(tmp_path):
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        file.update(zip(("Vx", "Vy", "pressure"), map(two_runs, FLOW.values()), strict=True))
        file.update({"x-coordinate": X, "y-coordinate": Y, "t-coordinate": np.arange(7) * 0.01})
        file["density"] = two_runs(FLOW["p"])
    assert_fields(found := read(tmp_path / "a.hdf5", trajectory=1), FLOW)
    np.testing.assert_allclose([*found["t"], *found["x"]], [*T, *X])


@pytest.mark.parametrize("columns", [8, 12])
def test_pdebench_diffusion_reaction_has_two_concentrations_with_y_first(tmp_path, columns):
    expected = {"activator": UV["u"][..., :columns], "inhibitor": UV["v"][..., :columns]}
    data = np.stack(list(expected.values()), -1)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for i, run in enumerate([-data, data]):
            group = file.create_group(f"{i:04}")
            group.update({"data": run, "grid/x": X[:columns], "grid/y": Y, "grid/t": T})
    assert_fields(dict(sorted(read(tmp_path / "a.h5", trajectory=1).items())), expected)


def test_an_axis_of_runs(tmp_path):
    velocity = np.stack([two_runs(values) for values in UV.values()], -1)
    np.savez(tmp_path / "a.npz", velocity=velocity, p=two_runs(FLOW["p"]), Re=[10, 20], t=T)
    with pytest.raises(UserError, match="`axes`"):
        read(tmp_path / "a.npz")
    assert_fields(found := read(tmp_path / "a.npz", axes="rtxyc", trajectory=1), FLOW)
    assert found.attrs == {"Re": 20}


def test_the_components_never_come_from_the_wrong_array(tmp_path):
    packed = np.stack(list(UV.values()), -1)
    np.savez(tmp_path / "a.npz", force=-packed, flow=packed)
    with pytest.raises(UserError, match="`fields='force/u,force/v'` or `fields='flow/u,flow/v'`"):
        read(tmp_path / "a.npz", axes="tyxc")
    assert_fields(read(tmp_path / "a.npz", axes="tyxc", fields="flow/u,flow/v"), UV)
    np.savez(tmp_path / "b.npz", load=-packed, velocity=packed[None])
    with pytest.raises(UserError, match="r for separate runs"):
        read(tmp_path / "b.npz", axes="tyxc")


def test_points_by_time_with_a_column_of_coordinates_for_each_time(tmp_path):
    columns = {f"{name.upper()}_star": values.reshape(6, -1).T for name, values in FLOW.items()}
    points = {f"{name}_star": np.tile(values.reshape(-1, 1), 6) for name, values in MESH.items()}
    scipy.io.savemat(tmp_path / "a.mat", columns | points | {"t_star": T})
    assert_fields(read(tmp_path / "a.mat"), FLOW)


def test_matlab_without_coordinates_names_both_readings(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {k: np.moveaxis(v, 0, -1) for k, v in UV.items()})
    with pytest.raises(UserError, match=r"`axes='yxt'` for 6 frames of 8×12.*'tyx'` for 8 frames"):
        read(tmp_path / "a.mat")
    assert_fields(read(tmp_path / "a.mat", axes="yxt"), UV)
    scipy.io.savemat(tmp_path / "tall.mat", {name: values.T for name, values in UV.items()})
    with pytest.raises(UserError, match="`axes='yxt'` for 6 frames of 12×8"):
        read(tmp_path / "tall.mat")


def save_cells(path, variables, version):
    if version == 5:
        cells = {name: np.empty((6, 1), object) for name in variables}
        for name, t in ((name, t) for name in variables for t in range(6)):
            cells[name][t, 0] = variables[name][t]
        return scipy.io.savemat(path, cells | {"units": "[m] respectively [m/s]"})
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, frames in variables.items():
            cells = file.create_dataset(name, (1, 6), h5py.ref_dtype)
            for t, frame in enumerate(frames):
                cell = file.create_dataset(
                    f"#refs#/{name}{t}", data=frame.T if frame.size else [0, 0]
                )
                cell.attrs.update({} if frame.size else {"MATLAB_empty": 1})
                cells[0, t] = cell.ref
        file["units"] = np.array([[ord(c)] for c in "[m] respectively [m/s]"], "u2")
        file["units"].attrs["MATLAB_class"] = np.bytes_("char")


@pytest.mark.parametrize("version", [5, 7.3])
def test_pivlab_with_only_some_frames_validated(tmp_path, version):
    kind, none = 1 + np.eye(8, 12), [np.empty((0, 0))] * 4
    variables = {name: [values] * 6 for name, values in MESH.items()}
    variables |= {
        "typevector_original": np.ones((6, 8, 12)),
        "typevector_filtered": [kind] * 2 + none,
    }
    for name, values in UV.items():
        variables |= {f"{name}_original": values, f"{name}_filtered": [*2 * values[:2], *none]}
    save_cells(tmp_path / "a.mat", variables, version)
    factors = np.stack([np.where(kind == 1, 2, np.nan)] * 2 + [np.ones((8, 12))] * 4)
    assert_fields(found := read(tmp_path / "a.mat"), {k: v * factors for k, v in UV.items()})
    assert (found["u"].attrs["units"], found["x"].attrs["units"]) == ("m/s", "m")
