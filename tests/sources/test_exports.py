"""Synthetic files that are laid out as PIV and CFD programs write them, with their true arrays."""

import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

import simreal_jax
from simreal_jax.cli.app import main
from simreal_jax.errors import UserError

ARCHIVE = Path(__file__).with_name("exports.tar.xz")
with tarfile.open(ARCHIVE) as archive:
    CASES = [Path(name).name[:-13] for name in archive.getnames() if name.endswith(".expected.npz")]


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("exports"), filter="data")
    return folder / "exports"


def edited(exports, tmp_path, case, *replacements):
    """A copy of a case, with pairs of old and new text replaced in every file."""
    for path in shutil.copytree(exports / case, tmp_path / case).iterdir():
        text = path.read_text()
        for old, new in zip(replacements[::2], replacements[1::2], strict=True):
            text = text.replace(old, new)
        path.write_text(text)
    return tmp_path / case


def assert_same(found, exports, case, number=""):
    expected = np.load(exports / f"{case}.expected.npz")
    assert set(found) == {*"uvwp"} & set(expected)
    for name in found:
        np.testing.assert_allclose(found[name], expected[name + number], atol=1e-4, strict=False)
        assert found[name].shape == expected[name].shape
    return expected


@pytest.mark.parametrize("case", CASES)
def test_each_imports_with_no_flags(exports, tmp_path, case):
    main(["import", f"--store={tmp_path}", "--domain=exp", str(exports / case)])
    store = simreal_jax.open_store(tmp_path)
    for name, number in zip(store.names("exp"), ["", "_1"], strict=False):
        expected, info = (
            assert_same(store.read("exp", name), exports, case, number),
            store.info("exp", name),
        )
        assert info.dt == (pytest.approx(expected["dt"], rel=0.005) if "dt" in expected else None)
        if case != "pdebench_incompressible":  # it has no coordinates
            np.testing.assert_allclose(
                [*info.x, *info.y], [*expected["x"], *expected["y"]], atol=1e-4
            )
    assert len(store.names("exp")) == 1 + ("u_1" in expected)


@pytest.mark.parametrize(
    ("case", "length"),
    [
        *[(case, "mm") for case in ("dantec_csv", "davis10_txt", "tsi_v3d", "slash_units")],
        *[(f"pivlab_{kind}", "m") for kind in ("txt", "tecplot", "vtk")],
        *[(case, "m") for case in ("comsol_txt", "foam_case", "foam_surfaces")],
    ],
)
def test_stated_units_are_kept(exports, case, length):
    found = simreal_jax.read(exports / case)
    assert [found[name].attrs["units"] for name in "uvxy"] == ["m/s", "m/s", length, length]


@pytest.mark.parametrize(
    ("case", "replacements"),
    [
        ("dantec_csv", (",", "\t", ".", ",")),
        ("dantec_csv", ("TimeStamp:", "TimeStamp:#7, ", "Status", "Status[-]")),
        (
            "dantec_csv",
            (",0\n", ',"Valid"\n', ",1\n", ',"Rejected"\n', ",16\n", ',"Substituted"\n'),
        ),
        ("davis10_txt", (".", ",", ";0;0\n", ";0;-0\n")),
        ("pivlab_txt", (",", " ")),
        ("pivlab_txt", ("x [m],y [m],u [m/s],v [m/s],Vector type [-]\n", "")),
        ("openpiv_mask", ("mask\n", "mask\tnote\n", "\t0\n", "\t0\tok\n", "\t1\n", "\t1\tok\n")),
        ("dantec_csv", ("[m/s]", "[M/S]", "(mm)", "\uff08mm\uff09")),
        ("fluent_no_suffix", (",", " ")),
        ("comsol_txt", (" " * 25, ",", "  ", " ")),
        ("tecplot_shared_grid", ("VARSHARELIST=([1,2]=1)", "VARSHARELIST=([1-2])")),
        ("tecplot_shared_grid", ("VARSHARELIST=([1,2]=1)", "D=(1,2)", "DATAPACKING", "F")),
    ],
)
def test_a_programs_other_settings_give_the_same(exports, tmp_path, case, replacements):
    found = simreal_jax.read(edited(exports, tmp_path, case, *replacements))
    if "dt" in (expected := assert_same(found, exports, case)):
        np.testing.assert_allclose(np.diff(found["t"]), expected["dt"])


def test_the_import_says_what_it_understood(exports, imported, capsys):
    imported(exports / "dantec_csv")
    assert capsys.readouterr().out.splitlines()[1:] == [
        "  fields: u from 'U[m/s]', v from 'V[m/s]'",
        "  axes: x = 2 to 5 (from 'x (mm)[mm]'); y = -1 to 0 (from 'y (mm)[mm]')",
        "  time step: 0.025, from the recorded times",
        "  units: u in m/s, v in m/s, x in mm, y in mm, t in s",
        # Three of the 35 vectors in each frame have a status.
        "  invalid: 8.57% of the points; Status != 0 (Dantec DynamicStudio): 8.57%",
    ]


def test_one_of_several_trajectories(exports):
    with pytest.raises(UserError, match="holds 2 trajectories"):
        simreal_jax.read(exports / "the_well")
    found = simreal_jax.read(exports / "the_well", trajectory=1)
    assert_same(found, exports, "the_well", "_1")
    assert found.attrs == {"Reynolds": 300}
    found = simreal_jax.read(exports / "pdebench_incompressible", trajectory=0, axes="txyc")
    assert_same(found, exports, "pdebench_incompressible")  # and not its force


def test_a_case_needs_no_foam_file_and_may_be_decomposed(exports, tmp_path):
    case = shutil.copytree(exports / "foam_case", tmp_path / "whole")
    assert_same(simreal_jax.read(case / "case.foam"), exports, "foam_case")
    (case / "case.foam").unlink()
    shutil.copytree(case / "0.1", case / "0")  # an initial guess
    assert_same(simreal_jax.read(case), exports, "foam_case")
    shutil.copytree(case, tmp_path / "parts" / "processor0")
    (tmp_path / "parts" / "constant").mkdir()
    shutil.copytree(case / "system", tmp_path / "parts" / "system")
    assert_same(simreal_jax.read(tmp_path / "parts"), exports, "foam_case")


def test_the_pattern_for_one_of_two_surfaces(exports, tmp_path):
    case = shutil.copytree(exports / "foam_surfaces", tmp_path / "surfaces")
    for path in list(case.glob("*/*.raw")):
        path.with_stem(path.stem + "2").write_text(path.read_text().replace(" 0.3 ", " 0.6 "))
    with pytest.raises(UserError, match=r"pattern='\*_plane.raw'"):
        simreal_jax.read(case)
    assert_same(simreal_jax.read(case, pattern="*_plane.raw"), exports, "foam_surfaces")
