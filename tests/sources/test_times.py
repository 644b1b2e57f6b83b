"""The order of frames, gaps between them, and options that correct a file's reading."""

import numpy as np
import pytest
import xarray

from simreal_jax import read, reconstruct
from simreal_jax.errors import UserError
from simreal_jax.sources.recordings import opened
from tests.sources.test_understanding import X, Y, advice, frames, rows, some
from tests.support import assert_fields

UV, BACKWARDS = some("uv"), some("uv", slice(None, None, -1))
STEPS = np.arange(12)
KINDS = ["arrays", "table", "files"]


def named(folder, names, times=None):
    columns = {"x": X, "y": Y} | UV | ({} if times is None else {"t": times[:, None, None]})
    for t, name in enumerate(names):
        (folder / name).write_text("\n".join([",".join(columns), *rows(columns, t)]))
    return folder


def recorded(folder, kind, times, unit=""):
    """Twelve frames with these times, in a Dataset, in one table, or in a file each."""
    if kind == "arrays":
        t = "t", times, {"units": unit}
        fields = {name: (("t", "y", "x"), values) for name, values in UV.items()}
        return xarray.Dataset(fields, {"t": t, "y": Y[:, 0], "x": X[0]})
    columns = UV | {f"t [{unit}]" if unit else "t": np.array(times)[:, None, None]}
    if kind == "files":
        return frames(folder, columns)
    columns = {"x": X, "y": Y} | columns
    lines = [line for t in STEPS for line in rows(columns, t)]
    (folder / "a.csv").write_text("\n".join([",".join(columns), *lines]))
    return folder / "a.csv"


@pytest.mark.parametrize("name", ["t{:.1f}.csv", "run2_Time{:.2f}.dat"])
def test_a_dash_after_t_has_two_readings_and_a_cure_for_each(tmp_path, name):
    minus, separator = advice(named(tmp_path, map(name.format, (STEPS - 12) / 5)))
    assert_fields(read(tmp_path, **minus), UV)
    assert_fields(read(tmp_path, **separator), BACKWARDS)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("dt", [None, 0.2])
def test_recorded_times_settle_what_the_dash_means(tmp_path, sign, dt):
    times = (STEPS + 1) / 5 if sign > 0 else (STEPS - 12) / 5
    found = read(named(tmp_path, [f"t-{abs(t):.1f}.csv" for t in times], times), dt=dt)
    assert_fields(found, UV)
    np.testing.assert_allclose(found["t"], times - times[0] * bool(dt), atol=1e-9)


@pytest.mark.parametrize(
    ("name", "numbers"),
    [
        ("frame-{:04}.csv", STEPS + 1),
        ("t-{:04}.csv", STEPS + 1),
        ("FFF.1-{:04}", 5 * STEPS + 5),
        ("field-{:.3f}", (STEPS + 1) / 200),
        ("jet-{:.1f}.csv", (STEPS + 1) / 10),
        ("t-{:.1f}.csv", STEPS / 10),
        ("t-5_frame{}.csv", STEPS),
    ],
)
def test_other_dashes_are_separators(tmp_path, name, numbers):
    assert_fields(read(named(tmp_path, map(name.format, numbers))), UV)


@pytest.mark.parametrize("dt", [None, 1])
def test_arrays_are_read_in_the_order_of_their_times(tmp_path, dt):
    dataset = recorded(tmp_path, "arrays", STEPS)
    for order in (STEPS[::-1], np.argsort(STEPS.astype(str))):
        assert_fields(read(dataset.isel(t=order), dt=dt), UV)


@pytest.mark.parametrize("kind", KINDS)
def test_the_scale_of_t(tmp_path, kind):
    source = recorded(tmp_path, kind, 10 + 2 * STEPS, "ms")
    assert_fields(found := read(source, scale="t=-1"), BACKWARDS)
    np.testing.assert_allclose(found["t"], -32 + 2 * STEPS)
    found = read(source, scale="t=-0.001", time_stride=5)
    assert_fields(found, some("uv", [11, 6, 1]))
    np.testing.assert_allclose(found["t"], [-0.032, -0.022, -0.012])
    assert found["t"].attrs["units"] == "s"
    assert_fields(found := read(source, scale="t=2"), UV)
    np.testing.assert_allclose(found["t"], 20 + 4 * STEPS)


def test_frames_without_times_can_be_reversed_but_not_scaled(tmp_path):
    found = read(frames(tmp_path, UV, [*range(11), 12]), scale="t=-1", dt=0.5)
    assert_fields(found, {k: np.insert(v, 1, np.nan, 0) for k, v in BACKWARDS.items()})
    np.testing.assert_allclose(found["t"], np.arange(13) / 2)
    with pytest.raises(UserError, match=r"needs recorded times.*`dt`"):
        read(tmp_path, scale="t=2")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("unit", "options", "expected"),
    [
        ("ms", {}, ("ms", None)),
        ("ms", {"dt": 2.05}, ("ms", None)),
        ("ms", {"dt": 0.002}, ("s", None)),
        ("ms", {"dt": 4}, ("ms", 2)),
        ("ms", {"dt": 0.001, "time_stride": 3}, ("s", 0.006)),
        ("ms", {"dt": 2, "units": "t=s"}, ("s", 0.002)),
        ("ms", {"dt": 0.06}, (None, 2)),
        ("s", {"dt": 0.01}, ("s", 2)),
        ("", {"dt": 2.2}, (None, 2)),
        ("index", {"dt": 0.1}, (None, None)),
    ],
)
def test_a_step_that_contradicts_the_recorded_one(tmp_path, kind, unit, options, expected):
    with opened(recorded(tmp_path, kind, 2 * STEPS, unit), **options) as recording:
        assert (recording.units.get("t"), recording.recorded_dt) == pytest.approx(expected)
        assert recording.dt == options.get("dt", 2) * options.get("time_stride", 1)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("times", [(1.25 * STEPS).round(), STEPS + 0.17 * (STEPS % 2)])
def test_a_step_replaces_coarse_or_unsteady_times(tmp_path, kind, times):
    with opened(recorded(tmp_path, kind, times), dt=0.00125) as recording:
        assert_fields(recording.window("uv", 0, recording.shape[0], 1), UV)
        assert recording.recorded_dt is None or kind == "files"  # it samples only five files


@pytest.mark.parametrize("kind", ["arrays", "table", "names"])
def test_a_step_keeps_skipped_frames_as_invalid(tmp_path, kind):
    numbers = STEPS + 3 * (STEPS > 7)
    if kind == "names":
        source = frames(tmp_path, UV, numbers)
    else:
        source = recorded(tmp_path, kind, numbers / 10)
    expected = {name: np.insert(values, [8] * 3, np.nan, 0) for name, values in UV.items()}
    assert_fields(read(source, dt=0.1), expected)
    assert_fields(read(source, dt=0.1, time_stride=3), {k: v[::3] for k, v in expected.items()})


@pytest.mark.parametrize("kind", [*KINDS, "names"])
@pytest.mark.parametrize(
    "numbers",
    [
        STEPS + 30 * (STEPS > 5),
        10 * STEPS + 44 * (STEPS > 5),
        np.cumsum([0, 1, *[3, 7, 4, 9, 2] * 2]),
    ],
)
def test_a_step_does_not_close_a_long_or_uneven_gap(tmp_path, kind, numbers):
    source = frames(tmp_path, UV, numbers) if kind == "names" else recorded(tmp_path, kind, numbers)
    with pytest.raises(UserError, match="Frames are missing there"):
        read(source, dt=1)


def test_a_step_does_not_hide_a_gap_that_only_the_files_times_show(tmp_path):
    with pytest.raises(UserError, match=r"f_8.csv is at t = 9 .* Frames are missing"):
        read(recorded(tmp_path, "files", STEPS + (STEPS > 7)), dt=1)


def test_a_step_overrules_the_counter_of_an_adaptive_solver(tmp_path):
    counter = np.cumsum([0, 137, 67, 216, 90, 301, 55, 170, 120, 260, 75, 190])
    assert_fields(read(frames(tmp_path, UV, counter), dt=0.1), UV)


@pytest.mark.parametrize("names", ["u v", "Vx Vy", "Ub_x Ub_y"])
def test_exchanging_the_components(tmp_path, names):
    columns = dict(zip(names.split(), [UV["v"], UV["u"]], strict=True))
    np.savez(tmp_path / "a.npz", **columns)
    assert_fields(read(tmp_path / "a.npz", fields="u=v,v=u"), UV)
    assert_fields(read(frames(tmp_path, columns), pattern="*.csv", fields="u=v,v=u"), UV)


@pytest.mark.parametrize("kind", ["vectors", "mesh", "its own mesh", "Dataset", "folder"])
def test_a_square_array_with_x_before_y(tmp_path, kind):
    square = {name: values[..., :4] for name, values in UV.items()}
    saved = {name: values.swapaxes(1, 2) for name, values in square.items()}
    x, y, source = X[0, :4], Y[:, 0], tmp_path
    if kind == "Dataset":
        fields = {name: (("t", "y", "x"), values) for name, values in saved.items()}
        source = xarray.Dataset(fields, {"x": x, "y": y})
    elif kind == "folder":
        for t in STEPS:
            np.savez(tmp_path / f"{t}.npz", x=x, y=y, **{k: v[t] for k, v in saved.items()})
    else:
        mesh = np.meshgrid(x, y, indexing="xy" if kind == "mesh" else "ij")
        position = dict(zip("xy", (x, y) if kind == "vectors" else mesh, strict=True))
        np.savez(tmp_path / "a.npz", **saved, **position)
    assert_fields(found := read(source, axes="txy"), square)
    np.testing.assert_array_equal([found["x"], found["y"]], [x, y])


def test_the_units_of_u_and_x_hold_for_v_w_and_y(tmp_path, imported):
    np.savez(path := tmp_path / "a.npz", **some("uvwp"), x=X, y=Y, t=STEPS)
    units = imported(path, "--units=u=m/s,x=mm,t=s")[1].units
    assert units == dict.fromkeys("uvw", "m/s") | {"x": "mm", "y": "mm", "t": "s"}
    found = read(path, units="u=m/s,w=mm/s,y=m", scale="x=1000,v=-1")
    assert [found[name].attrs.get("units") for name in "uvwxy"] == ["m/s", "m/s", "mm/s", None, "m"]


@pytest.mark.parametrize("function", [read, reconstruct])
def test_an_unknown_keyword_lists_the_options(tmp_path, function):
    with pytest.raises(UserError, match=r"Unknown option.*'mask'.*fields, grid, invalid"):
        function(recorded(tmp_path, "arrays", STEPS), mask=X > 0)
