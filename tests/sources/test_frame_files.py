import numpy as np
import pytest

from tests.support import assert_fields, waves

FIELDS = {name: values.round(3) for name, values in waves("uv", 12, (4, 5)).items()}
FIRST = {name: values[:1] for name, values in FIELDS.items()}
X, Y = np.meshgrid(np.arange(5) * 0.5 - 1, np.arange(4) / 3)


def table(t=0, separator=",", order=None, more=()):
    columns = [X, Y, FIELDS["u"][t], FIELDS["v"][t], *more]
    rows = np.stack([np.ravel(column) for column in columns], -1)
    return "".join(
        separator.join(f"{v:.3f}" for v in row) + "\n" for row in rows[order or slice(None)]
    )


def write(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text.encode())
    return path


def folder(tmp_path, numbers, name="frame{}.csv"):
    for t, number in enumerate(numbers):
        order = np.random.default_rng(t).permutation(20).tolist()
        write(tmp_path / "run" / name.format(number), "x,y,u,v\n" + table(t, order=order))
    return tmp_path / "run"


SAVED_AS = {
    "clean": "x,y,u,v\n" + table(),
    "semicolons and decimal commas": "x;y;u;v\n" + table(separator=";").replace(".", ","),
    "spaces and decimal commas": "x y u v\n" + table(separator="  ").replace(".", ","),
    "quoted decimal commas": "x,y,u,v\n"
    + "".join(f'"{row}"\n' for row in table(separator='","').replace(".", ",").split()),
    "Windows": "\ufeff" + ("X,Y,U,V\n" + table()).replace("\n", "\r\n"),
    "titles and blank lines": "Run 3, 12 m/s\n2026\n\n,,,\nx,y,u,v\n\n"
    + table().replace("\n", "\n\n"),
    "units": "x [mm]\ty [mm]\tu [m/s]\tv [m/s]\t\n" + table(separator="\t"),
    "units among spaces": "# x (mm) y (mm) Vx (m/s) Vy (m/s)\n" + table(separator=" "),
    "a row of units": "x,y,u,v\nmm,mm,m/s,m/s\n" + table(separator=", ") + "End of data\n",
    "ParaView": '"Points:0","Points:1","U:0","U:1"\n' + table(),
    "trailing separators": "x;y;u;v;\n" + table(separator=";").replace("\n", ";\n"),
    "pandas' index": ",x,y,u,v\n" + "".join(f"{i},{r}\n" for i, r in enumerate(table().split())),
    "a column of words": "x,y,u,v,note\n" + table().replace("\n", ",fine\n"),
    "a title like a zone": "Recirculation zone of the jet, N=12\nx,y,u,v\n"
    + table()
    + "20 vectors\n",
    "titles and no header": "2021 05 12\nPIV of the wake\n" + table(separator=" "),
    "a date and no header": "2021 05 12\n" + table(separator=" "),
    "commas twice over": "x, y, u, v\n" + table(separator=", ").replace(".", ","),
    "speed and fluctuation": "x,y,u,v,|V|,u'\n" + table(more=[X, Y]),
    "no header": table(separator=" "),
    "Tecplot": 'TITLE="a"\nVARIABLES = "X"\n"Y"\n"U"\n"V"\nZONE T="1", I=5, J=4\n'
    + table(separator=" "),
    "Tecplot blocks": "VARIABLES=X,Y,U,V\nZONE I=5, J=4, DATAPACKING=BLOCK\n"
    + "\n".join(
        " ".join(column) for column in zip(*(r.split(",") for r in table().split()), strict=True)
    ),
    "Tecplot elements": 'VARIABLES="X","Y","U","V"\nZONE N=20, E=1, F=FEPOINT\n'
    + table(separator=" ")
    + "1 2 7 6\n",
}


@pytest.mark.parametrize("style", SAVED_AS)
def test_text_gives_the_same_arrays_however_it_was_saved(tmp_path, imported, style):
    fields, info = imported(write(tmp_path / "a.TXT", SAVED_AS[style]))
    assert_fields(fields, FIRST)
    np.testing.assert_allclose(np.meshgrid(info.x, info.y), [X, Y], atol=1e-3)


@pytest.mark.parametrize(
    ("header", "more", "flags"),
    [
        (
            'VARIABLES="X mm","Y mm","U m/s","V m/s","CHC" ZONE I=5, J=4\n',
            lambda bad: [1 - 2 * bad],
            [],
        ),
        ("# x y u v flags mask\n", lambda bad: [bad * (X < 0), bad * (X >= 0)], []),
        ("x y u v isValid\n", lambda bad: [1 - bad], []),
        ("x y u v valid\n", lambda bad: [1 - bad], []),
        (
            "# status flag: 0=Disabled, 3=ValidData, 5=Interpolated\nx y u v flag\n",
            lambda bad: [np.where(bad, 5 * (X < 0), 3 + (X < 0))],
            [],
        ),
        ("x y u v status\n", lambda bad: [1 + 4 * bad], ["--invalid=status&4"]),
        ("", lambda bad: [3 - 2 * bad], ["--columns=x,y,u,v,snr", "--invalid=snr<1.5"]),
    ],
)
def test_invalid_flags_become_nan(tmp_path, imported, header, more, flags):
    bad = np.eye(4, 5)
    path = write(tmp_path / "a.vec", header + table(separator=" ", more=more(bad)))
    assert_fields(
        imported(path, *flags)[0], {k: np.where(bad, np.nan, v) for k, v in FIRST.items()}
    )


@pytest.mark.parametrize(
    "header", ['#DaVis 8.1 2D-vector 32 4 5 "mm"', '"#davis;8,1;2D-vector;32;4;5";;']
)
def test_davis_zeros_are_invalid_however_its_header_was_saved(tmp_path, imported, header):
    rows = table(separator=";").split()
    rows[3] = rows[3].rsplit(";", 2)[0] + ";0;-0"
    fields, _ = imported(write(tmp_path / "B1.txt", "\n".join([header, *rows])))
    assert np.flatnonzero(np.isnan(fields["v"])).tolist() == [3]


def test_the_frames_own_times_give_the_step_and_must_be_even(tmp_path, imported, not_imported):
    for i, t in enumerate([0, 0.1, 0.2, 0.9]):
        write(tmp_path / "run" / f"{i}.csv", "x,y,u,v,t\n" + table(i, more=[0 * X + t]))
    assert "3.csv is at t = 0.9" in not_imported(tmp_path / "run")
    assert imported(tmp_path / "run", "--pattern=[012].csv")[1].dt == 0.1
    zones = "".join(f"ZONE I=5, J=4, SOLUTIONTIME={t / 2}\n{table(t)}" for t in (1, 2, 0))
    fields, info = imported(write(tmp_path / "a.dat", "VARIABLES=x,y,u,v\n" + zones))
    assert_fields(fields, {name: values[:3] for name, values in FIELDS.items()})
    assert info.dt == 0.5


@pytest.mark.parametrize("name", ["flag", "Mask", "status", "type"])
def test_an_unknown_flag_stops_and_names_both_cures(tmp_path, imported, not_imported, name):
    path = write(tmp_path / "a.csv", f"x,y,u,v,{name}\n" + table(more=[bad := np.eye(4, 5)]))
    message = not_imported(path)
    assert f"--invalid {name}=1" in message and "--invalid none" in message
    masked = {k: np.where(bad, np.nan, v) for k, v in FIRST.items()}
    assert_fields(imported(path, f"--invalid={name}=1")[0], masked)
    assert_fields(imported(path, "--invalid=none")[0], FIRST)


@pytest.mark.parametrize(
    ("name", "values"), [("flag", 0 * X + 3), ("cell-type", np.eye(4, 5)), ("flag", Y + 0.1)]
)
def test_a_flag_that_marks_no_vector_is_no_reason_to_stop(tmp_path, imported, name, values):
    path = write(tmp_path / "a.csv", f"x,y,u,v,{name}\n" + table(more=[values]))
    assert_fields(imported(path)[0], FIRST)


def test_empty_cells_and_absent_rows_are_invalid(tmp_path, imported):
    rows = table().split()
    rows[6] = rows[6].rsplit(",", 2)[0] + ",,#N/A"
    fields, _ = imported(write(tmp_path / "a.csv", "\n".join(["x,y,u,v", *rows[:7], *rows[8:]])))
    assert np.flatnonzero(np.isnan(fields["u"])).tolist() == [6, 7]


@pytest.mark.parametrize(
    ("numbers", "name"),
    [
        (range(1, 13), "frame{}.csv"),
        (range(0, 24, 2), "A{:03}_v2.dat"),
        (np.arange(12) / 4, "t={:g}.txt"),
        (range(2, 14), "run1.{}.csv"),
        (range(12), "slice0.{}.csv"),
        (np.arange(1, 13) * 5e-5, "U_{:g}.csv"),
    ],
)
def test_frames_sort_by_number_whatever_their_row_order(tmp_path, imported, capsys, numbers, name):
    fields, info = imported(folder(tmp_path, numbers, name))
    assert_fields(fields, FIELDS)
    assert info.name == "run" and not capsys.readouterr().err


def test_a_gap_is_reported_and_keeps_the_clock(tmp_path, imported, capsys):
    fields, _ = imported(folder(tmp_path, [8, 9, 11, 12]))
    assert_fields(fields, {k: np.insert(v[:4], 2, np.nan, axis=0) for k, v in FIELDS.items()})
    assert "gap between frame9.csv and frame11.csv" in capsys.readouterr().err


def test_two_recordings_need_a_pattern(tmp_path, imported, not_imported):
    for name in ("run1_{}.csv", "run2_{}.csv"):
        path = folder(tmp_path, range(3), name)
    assert "--pattern 'run1*.csv'" in not_imported(path)
    assert imported(path, "--pattern=run1*.csv")[1].frames == 3


def test_one_file_can_hold_many_frames(tmp_path, imported):
    zones = "VARIABLES=x,y,u,v\n" + "".join(f"ZONE I=5, J=4\n{table(t)}" for t in range(12))
    assert_fields(imported(write(tmp_path / "zones.dat", zones))[0], FIELDS)
    long = "x,y,u,v,time\n" + "".join(table(t, more=[0 * X + t / 4]) for t in reversed(range(12)))
    fields, info = imported(write(tmp_path / "long.csv", long))
    assert_fields(fields, FIELDS)
    assert info.dt == 0.25


def test_a_folder_of_array_files(tmp_path, imported):
    (tmp_path / "run").mkdir()
    for t in range(12):
        np.savez(
            tmp_path / "run" / f"{t}.npz", x=X, y=Y, t=t, **{k: v[t] for k, v in FIELDS.items()}
        )
    assert_fields(imported(tmp_path / "run")[0], FIELDS)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y,u,v\n" + table()[:-14], "line 21 has"),
        ("x,y,u,v\n" + table(order=list(range(19))), "lacks points"),
        ("x,y,u,v\n" + table(order=list(range(15))), "another grid"),
        ("x,y,u,v\n" + table().replace("1.000,", "1.700,"), "not on a regular grid"),
        ("x,y,u,v\n" + table() + table(), "more than once"),
        ("x,y,u,v\n" + table().replace(".", ","), "decimal commas"),
        ("x;y;u;v\n" + table(separator=";").replace("-1.000", "-1,000"), "decimal mark"),
        ("x,y,u,v\n" + table().replace("0.333", "0.3.3", 1), "line 7: '0.3.3'"),
        ("x,y,u,v\n" + table().replace("-1.000", "(1.000)"), "line 2: '(1.000)'"),
        ("a,b,u,v\n" + table(), "Choose from: a, b, u, v"),
        ("VARIABLES=x,y,u,v\nZONE I=5, J=5\n" + table(), "declares 25 points and holds 20"),
        ("VARIABLES=x,y,u,v\nZONE I=2000000, J=2000000\n" + table(), "limit is 16,777,216"),
        ("#DaVis 8.1 2D-vector 32 99999 99999\n" + table(), "limit is 16,777,216"),
        ("<html>Not found</html>", "no table of numbers"),
    ],
)
def test_a_bad_frame_is_named(tmp_path, not_imported, text, message):
    path = folder(tmp_path, range(3))
    write(path / "frame3.csv", text)
    error = not_imported(path)
    assert "frame3.csv" in error and message in error
