"""Files with more than one reading: each gives the right arrays, or advice that leads to them."""

import re

import numpy as np
import pytest

from simreal_jax import read
from simreal_jax.errors import UserError
from simreal_jax.sources.files import text
from simreal_jax.sources.recordings import opened
from tests.support import assert_fields, waves

FLOW = {name: values.round(3) for name, values in waves("uvwp", 12, (4, 5)).items()}
X, Y = np.meshgrid(np.arange(5) * 0.5, np.arange(4) * 0.25)
BAD = np.random.default_rng(0).random((12, 4, 5)) < 0.15


def some(names, frames=slice(None), invalid=False):
    return {name: np.where(invalid, np.nan, FLOW[name])[frames] for name in names}


def rows(columns, t):
    cells = [np.broadcast_to(values, (12, 4, 5))[t].ravel() for values in columns.values()]
    return [",".join(f"{value:.7g}" for value in row) for row in zip(*cells, strict=True)]


def frames(folder, columns, numbers=range(12), keep=lambda t, lines: lines):
    columns = {"x": X, "y": Y} | columns
    for t, number in enumerate(numbers):
        lines = [",".join(columns), *keep(t, rows(columns, t))]
        (folder / f"f_{number}.csv").write_text("\n".join(lines) + "\n")
    return folder


def advice(path, **options):
    """The sets of options that the refusal suggests."""
    with pytest.raises(UserError) as error:
        read(path, **options)
    return [{name: value} for name, value in re.findall(r"`(\w+)='([^`]*)'`", str(error.value))]


@pytest.mark.parametrize(
    "names",
    [
        "Ub_x Ub_y Ub_z p",
        "velocity_s:0 velocity_s:1 velocity_s:2 p",
        "UMean_0 UMean_1 UMean_2 p",
        "Velocity[i]_(m/s) Velocity[j]_(m/s) Velocity[k]_(m/s) Pressure_(Pa)",
        "u/U0 v/U0 w/U0 p/Pa",
    ],
)
def test_the_velocity_is_found_under_other_names(tmp_path, names):
    names = [name.replace("_(", " (") for name in names.split()]
    columns = dict(zip(names, FLOW.values(), strict=True)) | {"force_x": X, "force_y": Y}
    assert_fields(read(frames(tmp_path, columns, range(2))), some("uvwp", slice(2)))


@pytest.mark.parametrize(
    "names", ["u_filt v_filt", "q_x q_y", "x-shift y-shift", "U.air_x U.air_y U.oil_x U.oil_y"]
)
def test_an_unclear_velocity_is_never_dropped(tmp_path, names):
    columns = dict(zip(names.split(), [FLOW["u"], FLOW["v"], X, Y], strict=False))
    choices = advice(frames(tmp_path, columns | {"p": FLOW["p"]}, range(2)))
    assert len(choices) == len(columns) // 2
    assert_fields(read(tmp_path, **choices[0]), some("uvp", slice(2)))


def test_a_third_component_that_starts_at_zero_is_never_dropped(tmp_path):
    w = FLOW["w"] * (np.arange(12) > 5)[:, None, None]
    keep, drop = advice(frames(tmp_path, some("uv") | {"w": w}))
    assert_fields(read(tmp_path, **keep), some("uv") | {"w": w})
    assert_fields(read(tmp_path, **drop), some("uv"))


def zeros_where(bad):
    return {name: np.where(bad, 0, FLOW[name]) for name in "uv"}


def test_a_code_of_the_zero_vectors_may_first_appear_late(tmp_path):
    bad = BAD & (np.arange(12) > 6)[:, None, None]
    found = read(frames(tmp_path, zeros_where(bad) | {"code": np.where(bad, 7, X > 1)}))
    assert_fields(found, some("uv", invalid=bad))


def test_a_wall_is_not_invalid_because_its_speed_and_energy_are_zero(tmp_path):
    wall = zeros_where(Y == 0)
    more = {"Length": np.hypot(*wall.values()), "k": Y * 1.1, "node": X * 2 + Y * 20}
    assert_fields(
        read(frames(tmp_path, wall | more, range(3))), {k: v[:3] for k, v in wall.items()}
    )
    assert_fields(read(tmp_path, invalid="speed=0"), some("uv", slice(3), Y == 0))


def test_a_flow_that_starts_from_rest_is_valid(tmp_path):
    start = zeros_where((np.arange(12) == 0)[:, None, None])
    assert_fields(read(frames(tmp_path, start | {"vorticity": start["u"] / 7})), start)


@pytest.mark.parametrize("frame", [1, 9])
def test_a_code_that_also_goes_with_a_good_vector_is_not_applied(tmp_path, frame):
    marked = BAD.copy()
    marked[frame] = True
    frames(tmp_path, zeros_where(BAD) | {"code": 9 * marked})
    options = {}
    if frame == 9:  # the first frames have been marked by then
        apply, options = advice(tmp_path)
        assert_fields(read(tmp_path, **apply), some("uv", invalid=marked))
    assert_fields(read(tmp_path, **options), zeros_where(BAD))


UNEVEN = [
    np.cumsum([0, *[0.1] * 9, 0.14, 0.06]),
    np.cumsum([0, *[0.1] * 4, *[0.14] * 4, *[0.06] * 3]),
    np.cumsum([0, *[0.1] * 6, *[0.11] * 5]),
    np.cumsum([0, *[1] * 10, 2]),
    np.cumsum([0, *[0.1] * 5, 0, *[0.1] * 5]),
]
EVEN = [
    (np.arange(12) / 3000).round(4),
    (np.arange(12) / 400).round(3),
    np.arange(12) / 8 - 1,
    np.float32(1000 + np.arange(12) / 1000),
    np.array([float(f"{t:.6g}") for t in 99.99 + np.arange(12) / 300]),
]


@pytest.mark.parametrize("times", UNEVEN)
def test_uneven_times_are_refused_wherever_they_are_recorded(tmp_path, times):
    np.savez(tmp_path / "a.npz", **FLOW, t=times)
    for name in ("column", "names", "folders"):
        (tmp_path / name).mkdir()
    frames(tmp_path / "column", some("uv") | {"time": times[:, None, None]})
    frames(tmp_path / "names", some("uv"), [f"{t:.2f}" for t in times])
    for path in (tmp_path / "names").iterdir():
        (folder := tmp_path / "folders" / path.stem[2:]).mkdir()
        (folder / "U.raw").write_text(path.read_text())
    # A repeated name is one file, and a skipped number is a missing frame.
    has_names = bool(np.diff(times).min() > 0 and np.diff(times).max() < 2)
    for name in ("a.npz", "column", *["names", "folders"] * has_names):
        with pytest.raises(UserError, match="even"):
            read(tmp_path / name)
        if np.diff(times).max() < 2:  # a skipped frame stays a gap: see test_times.py
            assert read(tmp_path / name, dt=2)["t"][-1] == 22


@pytest.mark.parametrize(
    ("times", "dt"), list(zip(EVEN, [1 / 3000, 1 / 400, 1 / 8, 1e-3, 1 / 300], strict=True))
)
def test_rounded_times_are_even(tmp_path, times, dt):
    np.savez(tmp_path / "a.npz", **FLOW, t=times)
    np.testing.assert_allclose(np.diff(read(tmp_path / "a.npz")["t"]), dt, rtol=0.02)


def test_a_temperature_is_not_a_time(tmp_path):
    temperature = 300 + X * np.arange(12)[:, None, None]
    found = read(frames(tmp_path, some("uv") | {"T": temperature}), fields="u,T")
    assert_fields(found, some("u") | {"T": temperature})


def test_absent_rows_are_invalid_in_any_frame(tmp_path):
    bad = BAD.copy()
    bad[:, -1, -1] = bad[1] = False
    frames(tmp_path, some("uv"), keep=lambda t, lines: np.array(lines)[~bad[t].ravel()])
    assert_fields(read(tmp_path), some("uv", invalid=bad))


@pytest.mark.parametrize("lost", [1, 3, 7])
def test_a_frame_is_cut_short_although_the_first_has_a_hole(tmp_path, lost):
    def keep(t, lines):
        return lines[:6] + lines[7 : 20 - lost * (t == 2)]

    (choice,) = advice(frames(tmp_path, some("uv"), range(4), keep))
    assert np.isnan(read(tmp_path, **choice)["u"][2]).sum() == lost + 1


def test_notes_beside_the_frames_are_left_out(tmp_path):
    for name in ("notes1.txt", "notes2.txt", "README", "log.csv"):
        (tmp_path / name).write_text("The laser failed at 10:30.\nRepeat run 3\n")
    assert_fields(read(frames(tmp_path, some("uv"))), some("uv"))


@pytest.mark.parametrize("other", ["f_{}_mean.csv", "g{}.csv"])
def test_the_suggested_pattern_selects_one_whole_recording(tmp_path, other):
    frames(tmp_path, some("uv"))
    for t in range(3):
        (tmp_path / other.format(t)).write_text((tmp_path / "f_5.csv").read_text())
    assert_fields(read(tmp_path, **advice(tmp_path)[0]), some("uv"))


@pytest.mark.parametrize(
    "numbers", [np.arange(-12, 0), np.arange(-6, 6) / 4, np.arange(-12, 0) / 10]
)
def test_negative_numbers_in_names(tmp_path, numbers):
    assert_fields(read(frames(tmp_path, some("uv"), numbers)), some("uv"))


def test_six_bare_columns_have_two_readings(tmp_path):
    lines = rows({"x": X, "y": Y, "z": 0} | some("uvw"), 0)
    (tmp_path / "a.txt").write_text("\n".join(lines))
    stereo, _ = advice(tmp_path / "a.txt")
    assert_fields(read(tmp_path / "a.txt", **stereo), some("uvw", slice(1)))


def test_cfd_post_with_its_faces(tmp_path):
    names = "X [ m ], Y [ m ], Z [ m ], Velocity [ m s^-1 ], "
    names += "Velocity u [ m s^-1 ], Velocity v [ m s^-1 ]"
    lines = rows({"x": X, "y": Y, "z": 0, "speed": 1} | some("uv"), 0)
    content = ["", "[Name]", "Plane 1", "", "[Data]", names, *lines, "", "[Faces]", "0, 1, 6, 5"]
    (tmp_path / "a.csv").write_text("\n".join(content))
    assert_fields(found := read(tmp_path / "a.csv"), some("uv", slice(1)))
    assert found["u"].attrs["units"] == "m/s"


def test_davis_10_as_tecplot(tmp_path):
    names = ["x [mm]", "y [mm]", "Velocity u [m/s]", "Velocity v [m/s]", "du/dx [1/s]", "isValid"]
    header = ["VARIABLES = " + ", ".join(f'"{name}"' for name in names), 'ZONE T="0", I=5, J=4']
    lines = rows({"x": X, "y": Y} | some("uv") | {"shear": 1, "valid": ~BAD}, 0)
    (tmp_path / "B1.dat").write_text("\n".join(header + lines))
    assert_fields(read(tmp_path / "B1.dat"), some("uv", slice(1), BAD))


def test_points_that_paraview_found_outside_the_mesh(tmp_path):
    found = read(frames(tmp_path, some("uv") | {"vtkValidPointMask": ~BAD}))
    assert_fields(found, some("uv", invalid=BAD))


def test_tecplot_blocks_of_one_mesh_and_passive_variables(tmp_path):
    zones = ['VARIABLES = "x" "y" "u" "v" "w"']
    for t, half in np.ndindex(3, 2):
        zones.append(f"ZONE I=5, J=2, F=POINT, SOLUTIONTIME={t}, PASSIVEVARLIST=[5]")
        zones += rows({"x": X, "y": Y} | some("uv"), t)[10 * half :][:10]
    (tmp_path / "a.dat").write_text("\n".join(zones))
    assert_fields(read(tmp_path / "a.dat"), some("uv", slice(3)))


@pytest.mark.parametrize("layout", ["by time", "shuffled", "zones"])
def test_a_file_is_read_in_parts(tmp_path, monkeypatch, layout):
    monkeypatch.setattr(text, "_CHARACTERS", 900)
    columns = {"x": X, "y": Y, **some("uv"), "time": np.arange(12)[:, None, None] / 4}
    lines = [line for t in range(12) for line in rows(columns, t)]
    if layout == "shuffled":
        np.random.default_rng(0).shuffle(lines)
    if layout == "zones":
        lines[::20] = [f"ZONE I=5, J=4\n{line}" for line in lines[::20]]
    header = "VARIABLES=" * (layout == "zones") + ",".join(columns)
    (tmp_path / "a.csv").write_text("\n".join([header, *lines]))
    assert_fields(found := read(tmp_path / "a.csv"), some("uv"))
    np.testing.assert_allclose(found["t"], np.arange(12) / 4)


def test_a_window_does_not_parse_the_frames_before_it(tmp_path):
    frames(tmp_path, some("uv") | {"t": np.arange(12)[:, None, None] / 4})
    (tmp_path / "f_6.csv").write_text("damaged")
    with opened(tmp_path) as recording:
        assert_fields(recording.window(["v"], 8, 12, 1), some("v", slice(8, 12)))
        assert recording.dt == 0.25
    with pytest.raises(UserError, match=r"f_6\.csv"):
        read(tmp_path)
