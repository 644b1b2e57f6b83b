"""Files that PIV programs really wrote."""

import numpy as np
import pytest
import scipy.io

from tests.support import assert_fields, shared


def test_the_jets_frames_equal_its_arrays(imported):
    fields, info = imported(shared("data/piv_jet_frames"))
    arrays = np.load(shared("data/piv_jet.npz"))
    assert_fields(fields, {name: arrays[name][:12] for name in "uv"})
    assert (info.x, info.y) == (tuple(arrays["x"]), tuple(arrays["y"]))


@pytest.mark.parametrize(
    ("name", "title_lines", "velocity", "is_invalid"),
    [
        ("cfd_ascii/cfd_data1.dat", 3, 2, lambda row: row[2] == row[3] == 0),  # a body
        ("davis_txt/B00001.txt", 1, 2, lambda row: row[2] == row[3] == 0),
        ("openpiv_txt/OpenPIVtxtFilePair0.txt", 1, 2, lambda row: row[4] or row[5]),
        ("openpiv_txt/exp1_001_b.txt", 0, 2, lambda row: False),
        ("pivview_netcdf/avg.dat", 21, 3, lambda row: False),
        ("tecplot_ascii/example_vel_000005.dat", 3, 3, lambda row: False),
        ("tsi_insight_vec/Run000001.T000.D000.P000.H001.L.vec", 1, 2, lambda row: row[4] < 0),
        ("tsi_insight_vec/day2a005000.T000.D000.P003.H001.L.vec", 1, 2, lambda row: row[4] < 0),
    ],
)
def test_each_row_lands_at_its_coordinates(imported, name, title_lines, velocity, is_invalid):
    path = shared(f"data/formats/{name}")
    fields, info = imported(path)
    text = path.read_text().replace(", ", " ").replace(",", ".")
    rows = np.loadtxt(text.splitlines()[title_lines:])
    assert len(rows) == fields["u"].size and min(np.diff(info.x)) > 0 < min(np.diff(info.y))
    at = 0, np.searchsorted(info.y, rows[:, 1]), np.searchsorted(info.x, rows[:, 0])
    expected = np.float32([[np.nan] * 2 if is_invalid(r) else r[velocity:][:2] for r in rows])
    np.testing.assert_array_equal(np.stack([fields["u"][at], fields["v"][at]], -1), expected)


def test_pivlab(imported):
    fields, _ = imported(shared("data/formats/pivlab_mat"))
    cells = scipy.io.loadmat(next(shared("data/formats/pivlab_mat").iterdir()))
    u, v, kind = (np.stack(cells[key].ravel()) for key in ("u", "v", "typevector_filt"))
    assert_fields(
        fields, {"u": np.where(kind == 1, u, np.nan), "v": np.where(kind == 1, v, np.nan)}
    )


def test_pivview_agrees_with_its_own_text_export(imported):
    fields, info = imported(shared("data/formats/pivview_netcdf"))
    average, same = imported(shared("data/formats/pivview_netcdf/avg.dat"))
    assert fields["u"].shape == (4, 15, 31)
    np.testing.assert_allclose([*info.x, *info.y], [*same.x, *same.y], atol=1e-3)
    assert np.corrcoef(np.nanmean(fields["u"], 0).ravel(), average["u"].ravel())[0, 1] > 0.9


def test_davis_binary_shows_a_rising_jet_that_slows(imported):
    pytest.importorskip("lvpyio")
    fields, info = imported(shared("data/formats/davis_vc7"))
    assert fields["v"].shape == (2, 128, 128) and 0.03 < np.isnan(fields["v"]).mean() < 0.1
    assert np.diff(info.y) == pytest.approx(16 * 0.115125)
    assert info.dt == pytest.approx(1.778899 - 1.529976)  # the two AcqTimeSeries
    peak = np.nanmax(fields["v"][0], axis=1)
    assert peak[10:30].mean() > peak[-30:].mean() > 5
