"""What PIVlab, DaVis, OpenFOAM and Tecplot write that looks like something else."""

from types import SimpleNamespace

import numpy as np
import pytest
import pyvista
import scipy.io

from simreal_jax import read
from simreal_jax.errors import UserError
from tests.sources.test_understanding import BAD, FLOW, X, Y, rows, some
from tests.support import assert_fields, shared, waves

UV = some("uv")
STATISTICS = {
    "MEAN": lambda a: a.mean(0),
    "STDEV": lambda a: a.std(0, ddof=1),
    "SUM": lambda a: a.sum(0),
    "TKE": lambda a: 4 * a.var(0, ddof=1),  # PIVlab converts it like a speed, so it has a factor
}


def with_statistics(fields, kinds):
    return {k: np.array([*a, *(STATISTICS[kind](a) for kind in kinds)]) for k, a in fields.items()}


def pivlab(folder, form, fields, kinds=(), factors=(1e-4, 0.1), label="m/s", types=1):
    u, v = with_statistics(fields, kinds).values()
    types = np.broadcast_to(types, u.shape)
    if form == "mat":
        arrays = {"u_original": u, "v_original": v, "typevector_original": types}
        cells = {name: np.fromiter(values, object) for name, values in arrays.items()}
        scipy.io.savemat(folder / "a.mat", cells)
        return folder
    sources = ["A: a.png"] * (len(u) - len(kinds)) + [f"{kind} of frames 1:12" for kind in kinds]
    for t, source in enumerate(sources):
        path = folder / f"PIVlab_{t + 1:04}.{'vtk' if form == 'vtk' else 'txt'}"
        about = f"FRAME: {t + 1}, filenames: {source} & {source}, conversion factor xy (px -> m): "
        about += "{:g}, conversion factor uv (px/frame -> m/s): {:g}".format(*factors)
        names = ["x [m]", "y [m]", f"u [{label}]", f"v [{label}]"]
        header = {
            "text": f"PIVlab, ASCII chart output\n{about}\n{','.join(names)},Vector type [-]",
            "tecplot": f"# PIVlab, TECPLOT output\n# {about}\n# {' '.join(names)} isNaN?\n"
            'VARIABLES = "x", "y", "u", "v", "isNaN"\nZONE I=5, J=4, K=1, F=POINT',
        }.get(form, "")
        table = np.stack([X, Y, u[t], v[t], types[t] * (form != "tecplot")]).T.reshape(-1, 5)
        if form == "vtk":
            mesh = pyvista.PolyData(table[:, :3] * [1, 1, 0])
            mesh["velocity_vectors"] = table[:, 2:] * [1, 1, 0]
            mesh.save(path)
            path.write_bytes(path.read_bytes().replace(b"vtk output", b"VTK from PIVlab [m/s]"))
        else:
            np.savetxt(path, table, "%.10g", ",", header=header, comments="")
    return folder


@pytest.mark.parametrize("form", ["text", "tecplot", "bare", "vtk", "mat"])
@pytest.mark.parametrize("kinds", [[], ["MEAN"], list(STATISTICS)])
def test_pivlabs_statistics_are_not_frames(tmp_path, form, kinds):
    assert_fields(read(pivlab(tmp_path, form, UV, kinds)), UV, atol=1e-6)


@pytest.mark.parametrize("kinds", [[], *([kind] for kind in STATISTICS)])
def test_unnamed_statistics_after_many_frames(tmp_path, kinds):
    fields = waves("uv", 150, (4, 5))
    assert_fields(read(pivlab(tmp_path, "mat", fields, kinds)), fields)


@pytest.mark.parametrize("noise", [0, 0.01])
def test_a_steady_flow_is_not_its_own_mean(tmp_path, noise):
    rng = np.random.default_rng(0)
    fields = {name: rng.normal(values[0], noise, values.shape) for name, values in UV.items()}
    assert_fields(read(pivlab(tmp_path, "mat", fields)), fields)


def test_a_mean_may_be_read_alone_but_a_deviation_is_no_velocity(tmp_path):
    pivlab(tmp_path, "text", UV, ["MEAN", "STDEV"])
    means = {name: values.mean(0, keepdims=True) for name, values in UV.items()}
    assert_fields(read(tmp_path / "PIVlab_0013.txt"), means, atol=1e-6)
    with pytest.raises(UserError, match=r"STDEV.*not a velocity"):
        read(tmp_path / "PIVlab_0014.txt")


@pytest.mark.parametrize("form", ["text", "tecplot"])
@pytest.mark.parametrize(
    ("factors", "label", "units"),
    [
        ((1.25e-4, 0.125), "m/frame", ["m", "m/s"]),
        ((2e-5, -2e-5), "m/s", ["m", "m/frame"]),
        ((1, -1), "m/s", ["px", "px/frame"]),
    ],
)
def test_pivlabs_factors_overrule_its_labels(tmp_path, form, factors, label, units):
    found = read(pivlab(tmp_path, form, some("uv", slice(2)), (), factors, label))
    assert [found[name].attrs["units"] for name in "xuyv"] == 2 * units


def test_pivlabs_vector_types_without_a_header(tmp_path):
    types = np.where(BAD, 2, 1 + 2 * (X > 1.7)) * (Y > 0)  # 3 is a second peak, and is measured
    types[0] = 1
    found = read(pivlab(tmp_path, "bare", some("uv", invalid=types == 0), types=types))
    assert_fields(found, some("uv", invalid=types % 2 == 0))


def test_openpivs_fifth_column_is_not_taken_for_pivlabs(tmp_path):
    with pytest.raises(UserError, match="`invalid='flag_5=1'`"):
        read(pivlab(tmp_path, "bare", UV, types=BAD))


@pytest.fixture
def vc7(tmp_path, monkeypatch):
    """A file for which lvpyio gives planes of u and v with these choices of vector."""
    lvpyio = pytest.importorskip("lvpyio")
    from lvpyio.types.frame import VectorFrame

    def file(choices):
        planes = {f"{k.upper()}0": list(values[: len(choices)]) for k, values in UV.items()}
        planes["ENABLED"] = planes["MASK"] = SimpleNamespace(planes=np.ones_like(choices))
        planes["ACTIVE_CHOICE"] = SimpleNamespace(planes=list(choices))
        length, speed = (SimpleNamespace(slope=1, offset=0, unit=unit) for unit in ("mm", "m/s"))
        scales = SimpleNamespace(x=length, y=length, z=length, i=speed)
        field = VectorFrame(planes, scales, {}, SimpleNamespace(x=2, y=2, z=4), 1)
        buffer = type("Buffer", (list,), {"attributes": {}})([field])
        monkeypatch.setattr(lvpyio, "read_buffer", lambda path: buffer)
        (tmp_path / "B1.vc7").touch()
        return tmp_path / "B1.vc7"

    return file


def test_davis_planes_are_a_volume(vc7):
    path = vc7(np.zeros((3, 4, 5), int))
    with pytest.raises(UserError, match="z runs from 2 to 10"):
        read(path)
    assert_fields(read(path, plane="z=10"), some("uv", [2]), atol=1e-6)


@pytest.mark.parametrize(("usual", "rare"), [(0, 4), (0, 5), (5, 4), (4, 4)])
def test_davis_vectors_that_are_filled_in_or_all_smoothed(vc7, caplog, usual, rare):
    bad = np.arange(20).reshape(4, 5) == 7
    path = vc7(np.where(bad, rare, usual)[None])
    assert_fields(read(path), some("uv", [0], bad & (usual != rare)))
    assert ("100% of the vectors have an ACTIVE_CHOICE of 4 or 5" in caplog.text) == (usual > 0)
    assert np.isnan(read(path, invalid=f"ACTIVE_CHOICE={usual}")["u"]).all()


@pytest.mark.parametrize("place", ["point", "face"])
def test_openfoam_11_surfaces(tmp_path, place):
    columns = {f"{place}_x": X, f"{place}_y": Y, f"{place}_z": 0, "p": FLOW["p"]}
    columns |= {"U_x": UV["u"], "U_y": UV["v"], "U_z": 0}
    for t in range(3):
        (folder := tmp_path / f"0.{t + 1}").mkdir()
        text = "\n".join(["# " + ",".join(columns), *rows(columns, t)])
        (folder / "plane.xy").write_text(text.replace(",", "   "))
    assert_fields(found := read(tmp_path), some("uvp", slice(3)))
    assert [found[name].attrs["units"] for name in "uxt"] == ["m/s", "m", "s"]


def zones(path, blocks, shift=0):
    """Each block is a frame's number and a slice of its four rows."""
    lines = ['VARIABLES = "x" "y" "u" "v"']
    for t, part in blocks:
        cells = np.reshape(rows({"x": X + shift * t, "y": Y} | UV, t), (4, 5))[part]
        lines += [f"ZONE I=5, J={len(cells)}, F=POINT", *cells.ravel()]
    path.write_text("\n".join(lines))
    return path


@pytest.mark.parametrize("parts", [(slice(2), slice(2, 4)), (slice(3), slice(2, 4))])
def test_tecplot_blocks_without_times(tmp_path, parts):
    for t in range(3):
        zones(tmp_path / f"flow_{t}.dat", [(t, part) for part in parts])
    assert_fields(read(tmp_path), some("uv", slice(3)))
    assert_fields(read(tmp_path / "flow_0.dat"), some("uv", slice(1)))
    blocks = [(t, part) for t in range(3) for part in parts]
    for order in (blocks, blocks[::2] + blocks[1::2]):
        assert_fields(read(zones(tmp_path / "all.dat", order)), some("uv", slice(3)))


def test_tecplot_zones_of_a_moving_mesh_are_frames(tmp_path):
    path = zones(tmp_path / "a.dat", [(t, slice(4)) for t in range(3)], shift=0.1)
    assert read(path, grid="3x3")["u"].shape == (3, 3, 3)


@pytest.mark.parametrize(
    ("name", "frames"),
    [("pivlab_with_statistics", 12), ("openfoam_11_raw", 4), ("tecplot_blocks", 3)],
)
def test_the_shared_examples_hold_one_flow(name, frames):
    found = read(shared(f"data/troubles/{name}"))
    assert found["u"].shape == (frames, 24, 32)
    np.testing.assert_allclose(found["u"][:3, 0, 0], [0.886480, 0.878421, 0.875209], atol=1e-6)
