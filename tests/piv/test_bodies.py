"""Bodies that a user gives as outlines or as a mask, and the force on them."""

import numpy as np
import pandas as pd
import pytest
import xarray

from benchmarks.pressure import measured, swinging_cylinder
from benchmarks.reconstruction import flow, pressure_error
from simreal_jax import UserError, read, reconstruct
from simreal_jax.cli.app import main
from simreal_jax.sources.bodies import masks_of
from simreal_jax.sources.recordings import opened
from simreal_jax.sources.sensor import Sensor
from tests.support import relative_error

pytestmark = pytest.mark.usefixtures("small_patches")

TRUE = swinging_cylinder(points=12, frames=36, period=36, view=6)
FILLED = TRUE[["u", "v"]].fillna(0.3)  # PIV software finds some vectors inside a body too
ANGLES, CENTRES = np.linspace(0, 2 * np.pi, 400), np.sin(2 * np.pi * TRUE.t.values)
OUTLINES = np.stack([np.c_[x + np.cos(ANGLES), np.sin(ANGLES)] for x in CENTRES])
MASK = TRUE.u.isnull()


def test_a_swinging_cylinder_feels_its_added_mass(tmp_path):
    noisy = measured(TRUE, Sensor(0.04 * np.pi, None))[0].fillna(0.3)
    np.savez(source := tmp_path / "in.npz", **noisy.variables)
    np.save(body := tmp_path / "body.npy", OUTLINES)
    flags = "--units=u=m/s,x=m,t=s", "--density=2", "--viscosity=0", f"--body={body}"
    main(["reconstruct", str(source), f"--out={tmp_path}/out.nc", *flags])
    with xarray.open_dataset(tmp_path / "out.nc") as found:
        assert (found.u.isnull() == MASK).all() and pressure_error(found, 2 * TRUE) < 0.15
        assert relative_error(found.force_x.values, 2 * TRUE.force_x.values) < 0.15
        errors = np.hypot(found.force_x - 2 * TRUE.force_x, found.force_y)
        assert (errors < 3 * found.force_error).mean() > 0.8 and found.force_x.units == "N/m"
        assert found.force_error.mean() < 0.15 * found.force_x.std()
    assert "force_x" not in read(tmp_path / "out.nc")


def test_a_steady_vortex_in_a_stream_has_the_lift_of_kutta_and_joukowski():
    axis = np.linspace(-3, 3, 48)
    z = (axis + 1j * axis[:, None])[None]
    w = np.where(abs(z) > 1, 1 - z**-2 + 0.7j / z, complex(np.nan, np.nan))
    given = flow([0.0], axis, axis, u=w.real, v=-w.imag)
    found = reconstruct(given, viscosity=0)
    np.testing.assert_allclose([found.force_x[0], found.force_y[0]], [0, 1.4 * np.pi], atol=0.1)
    assert "force_x" not in reconstruct(given.isel(x=slice(24, None)), viscosity=0)


def saved(kind, folder):
    rows = pd.DataFrame(OUTLINES.reshape(-1, 2), columns=["X (m)", "Y (m)"])
    if kind in ("frame", "t"):
        rows.insert(0, kind, np.repeat(np.arange(36), 400))
        (folder / "body.csv").write_text("My cylinder\n" + rows.to_csv(sep=";", index=False))
        return folder / "body.csv"
    if kind == "folder":
        for number, outline in enumerate(OUTLINES):
            np.savetxt(folder / f"outline{number}.txt", outline)
        return folder
    if kind == "npz":
        np.savez(folder / "body.npz", mask=MASK[:, ::-1], x=MASK.x, y=MASK.y[::-1])
        return folder / "body.npz"
    return {"array": MASK.values, "labelled": MASK.transpose("x", "y", "t"), "list": [*OUTLINES]}[
        kind
    ]


@pytest.mark.parametrize("kind", ["frame", "t", "folder", "npz", "array", "labelled", "list"])
def test_each_way_to_give_a_body_means_the_same(tmp_path, kind):
    with opened(
        FILLED.isel(y=slice(3, None)) if kind != "array" else FILLED, time_stride=2
    ) as given:
        masks, rows = masks_of(saved(kind, tmp_path), given), given.shape[1]
    np.testing.assert_array_equal([masks(n) for n in range(18)], MASK[::2, -rows:])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (OUTLINES[:5], "has 5 frames"),
        (1000 * OUTLINES, "the units of the input"),
        (~MASK.values, "0 in the fluid"),
        (MASK.values[:, 1:], "a mask of 36×36"),
        (OUTLINES * [1, np.nan], "lacks its x or its y"),
        ("absent.csv", "no file or folder"),
    ],
)
def test_a_body_that_does_not_fit_is_refused(body, message):
    with pytest.raises(UserError, match=message):
        reconstruct(FILLED, body=body)


def test_a_mask_needs_coordinates_if_the_input_was_put_in_order():
    with pytest.raises(UserError, match="give the `body` mask x and y"):
        reconstruct(FILLED.isel(y=slice(None, None, -1)), body=MASK.values)
