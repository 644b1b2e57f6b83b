import h5py
import numpy as np
import pytest
import scipy.io
import xarray
import zarr

from simreal_jax import open_store
from simreal_jax.cli.app import main
from simreal_jax.sources.files import formats
from simreal_jax.sources.files.frames import Frame
from simreal_jax.sources.files.lazy import as_variable
from tests.support import assert_fields, waves

FIELDS = waves("uvp", frames=6)
X, Y, T = np.arange(12) * 0.5, np.arange(8) - 2.0, np.arange(6) * 0.01
MESH = dict(zip("XY", np.meshgrid(X, Y), strict=True))


def npz(path):
    np.savez(path, **FIELDS, x=X, y=Y, t=T, Re=150, note="text", extra={"a": 1})


def hdf5_with_falling_y(path):
    with h5py.File(path, "w") as file:
        for name, values in FIELDS.items():
            file[f"measured_data/{name.upper()}"] = values[:, ::-1].astype(">f8")
        file["X"], file["Y"] = np.meshgrid(X, Y[::-1])
        file["measured_data/t"], file["empty"] = T[:, None], h5py.Empty("f")
        file.attrs.update(Re=150, operator="text")


def labelled():
    variables = {name: (("time", "y", "x"), values) for name, values in FIELDS.items()}
    dataset = xarray.Dataset(variables, {"time": T, "y": Y, "x": X}, {"Re": 150})
    return dataset.rename(u="Vx", v="Vy", p="Pressure").expand_dims("z").transpose("x", "z", ...)


def plain_zarr(path):
    group = zarr.open_group(path, mode="w", attributes={"Re": 150})
    for name, values in {**FIELDS, "x": X, "y": Y, "t": T}.items():
        group[name] = values


def matlab_5(path):
    last = {name: np.moveaxis(values, 0, -1) for name, values in FIELDS.items()}
    scipy.io.savemat(path, {"flow": {**last, **MESH}, "dt": 0.01, "Re": 150})


def matlab_cells(path):
    cells = {name: np.empty((6, 1), object) for name in FIELDS}
    for name, t in np.ndindex(3, 6):
        cells["uvp"[name]][t, 0] = FIELDS["uvp"[name]][t]
    scipy.io.savemat(path, {**cells, **MESH, "t": T, "Re": 150})


def matlab_73(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in {**FIELDS, "x": X, "y": Y, "t": T, "Re": 150.0}.items():
            file[name] = np.atleast_2d(values).T.astype(float)  # MATLAB is column-major
            file[name].attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def shuffled_points(path):
    order = np.random.default_rng(0).permutation(96)
    flat = {name: values.reshape(6, -1)[:, order] for name, values in FIELDS.items()}
    np.savez(path, **flat, **{k: v.ravel()[order] for k, v in MESH.items()}, t=T, Re=150)


@pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:numpy.ndarray size changed")
@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.npz", npz),
        ("a.H5", hdf5_with_falling_y),
        ("a.nc", lambda path: labelled().to_netcdf(path, engine="netcdf4")),
        ("a.zarr", lambda path: labelled().to_zarr(path)),
        ("a.zarr", plain_zarr),
        ("a.mat", matlab_5),
        ("a.mat", matlab_cells),
        ("a.mat", matlab_73),
        ("a.npz", shuffled_points),
    ],
)
def test_every_format_and_layout_gives_the_same_trajectory(tmp_path, imported, name, write):
    write(tmp_path / name)
    fields, info = imported(tmp_path / name, "--stride=3", "--time-stride=2")
    assert_fields(fields, {name: values[::2, ::3, ::3] for name, values in FIELDS.items()})
    assert (info.name, info.x, info.y) == ("a", tuple(X[::3]), tuple(Y[::3]))
    assert (info.dt, info.parameters) == (pytest.approx(0.02), {"Re": 150})


def test_a_new_format_needs_only_a_reader_and_its_suffix(tmp_path, imported, monkeypatch):
    def read_frames(path, options):
        x, y, u, v = np.fromfile(path).reshape(4, -1)
        yield 0, Frame(str(path), {"x": x, "y": y, "u": u, "v": v}, units={"x": "mm"})

    def read_arrays(path, stack):
        file = stack.enter_context(h5py.File(path))
        return {name: as_variable(file[name]) for name in file}

    monkeypatch.setitem(formats.FRAME_READERS, ".frame", read_frames)
    monkeypatch.setitem(formats.ARRAY_READERS, ".arrays", read_arrays)
    expected = {name: FIELDS[name] for name in "uv"}
    (folder := tmp_path / "frames").mkdir()
    for t, velocity in enumerate(zip(*expected.values(), strict=True)):
        np.array([*MESH.values(), *velocity]).tofile(folder / f"{t}.frame")
    with h5py.File(tmp_path / "a.arrays", "w") as file:
        file.update(expected)
    assert_fields(imported(folder)[0], expected)
    assert_fields(imported(tmp_path / "a.arrays")[0], expected)


@pytest.mark.filterwarnings("error::UserWarning")
def test_axes_with_one_name_twice_or_with_no_name(tmp_path, imported):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["u"], file["calibration"] = FIELDS["u"].T, np.eye(3)
        file["u"].dims[0].label, file["u"].dims[1].label = "x", "y"
        for axis in file["calibration"].dims:
            axis.label = "camera"
    assert_fields(imported(tmp_path / "a.h5")[0], {"u": FIELDS["u"]})


def test_a_lone_array_and_its_axes(tmp_path, imported, not_imported):
    np.save(tmp_path / "a.npy", FIELDS["u"].T)
    assert_fields(imported(tmp_path / "a.npy", "--axes=xyt")[0], {"u": FIELDS["u"]})
    np.save(tmp_path / "b.npy", np.stack(list(FIELDS.values()), axis=1))
    assert_fields(imported(tmp_path / "b.npy", "--axes=tcyx", "--columns=u,v,p")[0], FIELDS)
    assert "--axes" in not_imported(tmp_path / "b.npy")
    assert "--columns" in not_imported(tmp_path / "b.npy", "--axes=tcyx")


def test_components_beside_a_scalar_and_y_without_x(tmp_path, imported):
    velocity = np.stack([FIELDS["u"], FIELDS["v"]], -1)
    np.savez(tmp_path / "a.npz", velocity=velocity, p=FIELDS["p"], y=-Y, t=T, dt=1e-5)
    fields, info = imported(tmp_path / "a.npz", "--axes=tyxc")
    assert_fields(fields, {name: values[:, ::-1] for name, values in FIELDS.items()})
    assert info.dt == pytest.approx(0.01)
    assert_fields(imported(tmp_path / "a.npz")[0], fields)


def test_flags_name_scale_and_mask(tmp_path, imported):
    u, body = np.where(FIELDS["u"] > 4.5, np.inf, FIELDS["u"]), np.eye(8, 12, dtype=bool)
    np.savez(tmp_path / "a.npz", along=u, v=FIELDS["v"], mask=body, a=X, y=Y)
    flags = ["--fields=u=along,v,x=a", "--name=day 1", "--parameter=Hz=0.5", "--dt=4"]
    flags += ["--scale=2", "--scale=y=-1,v=-2", "--invalid=mask=1", "--invalid=v>8"]
    fields, info = imported(tmp_path / "a.npz", *flags)
    gone = np.where(body | (FIELDS["v"] > 8), np.nan, 1)
    expected = {"u": 2 * np.where(np.isinf(u), np.nan, u) * gone, "v": -2 * FIELDS["v"] * gone}
    assert_fields(fields, {name: values[:, ::-1] for name, values in expected.items()})
    assert (info.name, info.parameters, info.dt) == ("day 1", {"Hz": 0.5}, 4)


def test_importing_adds_and_replacing_must_be_asked_for(tmp_path, refused):
    command = ["import", f"--store={tmp_path}/store", "--domain=exp"]
    for name in "ab":
        np.savez(tmp_path / name, **FIELDS)
        main([*command, f"{tmp_path}/{name}.npz"])
    assert "--replace" in refused(*command, tmp_path / "a.npz")
    main([*command, "--replace", "--time-stride=2", f"{tmp_path}/a.npz"])
    store = open_store(tmp_path / "store")
    assert [store.info("exp", name).frames for name in store.names("exp")] == [3, 6]


@pytest.mark.parametrize(
    ("name", "content", "flags", "message"),
    [
        ("a.npz", None, [], "no file"),
        ("a.xlsx", b"1,2", [], "one of: .txt"),
        *[(f"a.{s}", b"<html>", [], "Cannot read") for s in ("npz", "npy", "h5", "nc", "mat")],
        ("a.npz", {"note": "text"}, [], "no array"),
        ("a.npz", {"u": FIELDS["u"], "U": FIELDS["u"]}, [], "both u and U"),
        ("a.npz", {"u": FIELDS["u"], "v": FIELDS["v"][1:]}, [], "share one"),
        ("a.npz", {**FIELDS, "x": X[1:], "y": Y}, [], "--axes"),
        ("a.npz", {**FIELDS, "x": X**2, "y": Y}, [], "--grid"),
        ("a.npz", {**FIELDS, "t": [0, 1, 2, 4, 5, 6]}, [], "from 2 to 4 after frame 2"),
        ("a.npz", {**FIELDS, "z": T}, [], "is a volume"),
        ("a.npz", FIELDS, ["--fields=w"], "Choose from: u, v, p"),
        ("a.npz", FIELDS, ["--stride=0"], "--stride"),
        ("a.npz", FIELDS, ["--parameter=Re"], "Re=100"),
        ("a.npz", FIELDS, ["--invalid=u"], "flag=0"),
        ("a.npz", FIELDS, ["--scale=x=2"], "Choose from: u, v, p"),
        ("a.npz", FIELDS, ["--grid=4x4"], "no x and y"),
        ("a.npz", FIELDS, ["--grid=99999x99999"], "16,777,216"),
    ],
)
def test_bad_input_is_explained(tmp_path, not_imported, name, content, flags, message):
    if isinstance(content, bytes):
        (tmp_path / name).write_bytes(content)
    elif content:
        np.savez(tmp_path / name, **content)
    assert message in not_imported(*flags, tmp_path / name)


def test_an_absurd_declared_grid_is_refused(tmp_path, not_imported):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("u", (2, 10**6, 10**6), "f4", chunks=(1, 8, 8))
    assert "limit is 16,777,216" in not_imported(tmp_path / "a.h5")
