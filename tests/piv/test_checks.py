"""Slips in a recording are corrected, withheld or refused, and sound recordings pass."""

import numpy as np
import pytest

from benchmarks.checks import SLIPS, measured, outcome, plain_flows
from benchmarks.reconstruction import AXES, flow, potential_flow, pressure_error, taylor_green
from simreal_jax import UserError, read, reconstruct
from tests.support import shared, vortices

pytestmark = pytest.mark.usefixtures("small_patches")

SI = "u=m/s,x=m,t=s"


def exact(frames=24, dt=0.1, grid=(20, 24), spacing=(0.12, 0.12)):
    axes = [step * np.arange(n) for n, step in zip((frames, *grid), (dt, *spacing), strict=True)]
    return flow(*axes, **vortices(*axes))


TRUE = exact()
GIVEN = TRUE[["u", "v"]]


@pytest.mark.parametrize("slip", SLIPS)
def test_no_slip_in_a_random_noisy_flow_gives_a_wrong_number(slip):
    assert {outcome(slip, seed) for seed in (100, 101)} <= {"right", "withheld", "refused"}


@pytest.mark.parametrize(
    ("data", "options", "said"),
    [
        (GIVEN.assign(u=GIVEN.v, v=GIVEN.u), {}, "exchanged back"),
        (GIVEN.assign(v=-GIVEN.v), {}, "v is reversed"),
        (GIVEN, {"dt": 0.05}, "`dt` is ignored"),
        (GIVEN, {"dt": 0.2}, "`dt` is ignored"),
        (GIVEN.assign_coords(x=1e3 * GIVEN.x, y=1e3 * GIVEN.y), {}, "as mm are for m/s"),
        (GIVEN.assign_coords(t=np.arange(24.0)), {"dt": 0.1}, "as read"),
    ],
)
def test_the_only_reading_that_is_left_is_taken(data, options, said):
    found = reconstruct(data, **options)
    assert said in found.input and pressure_error(found, TRUE) < 0.01
    for name in "uvt":
        np.testing.assert_allclose(found[name], TRUE[name], atol=1e-3)


SQUARE = exact(grid=(20, 20))[["u", "v"]]
OBLONG = exact(grid=(24, 24), spacing=(0.08, 0.16))[["u", "v"]]


def transposed(data):
    return data.assign({name: (AXES, data[name].values.swapaxes(1, 2)) for name in "uv"})


@pytest.mark.parametrize(
    ("data", "cure"),
    [
        (transposed(SQUARE), {"axes": "txy"}),
        (transposed(OBLONG), {"axes": "txy"}),
        (SQUARE.assign(u=SQUARE.v, v=SQUARE.u), {"fields": "u=v,v=u"}),
        (GIVEN.isel(t=slice(None, None, -1)).assign_coords(t=GIVEN.t), {"scale": "t=-1"}),
        (-GIVEN, {"scale": "-1"}),
        (GIVEN.assign(u=-GIVEN.u), {"scale": "u=-1"}),
        (GIVEN.assign_coords(t=GIVEN.t / 2), {"dt": 0.1}),
        (GIVEN.assign_coords(t=GIVEN.t * 1.5), {"dt": 0.1}),
    ],
)
def test_two_readings_are_refused_and_the_named_cure_works(tmp_path, data, cure):
    np.savez(path := tmp_path / "in.npz", **data.variables)
    ((name, value),) = cure.items()
    with pytest.raises(UserError, match=f"`{name}='{value if name != 'dt' else '0.'}"):
        reconstruct(path)
    found = reconstruct(path, **cure)
    true = vortices(0.1 * np.arange(24), found.y.values, found.x.values)
    assert pressure_error(found, flow(found.t, found.y, found.x, **true)) < 0.02
    forced = reconstruct(path, force=True)
    assert "p" in forced and abs(forced.u - data.u.values).max() < 0.01


def test_a_flow_that_starts_late_is_judged_where_it_moves():
    late = exact(140)[["u", "v"]]
    late = late.where(late.t > 7, late.isel(t=70, drop=True))
    with pytest.raises(UserError, match="time step disagree"):
        reconstruct(late.assign_coords(t=2 * late.t))


def test_declared_units_that_the_flow_contradicts_are_refused():
    with pytest.raises(UserError, match=r"move (9\d0|1[01]00) times as far"):
        reconstruct(GIVEN.assign_coords(x=1e3 * GIVEN.x, y=1e3 * GIVEN.y), units=SI)


def test_mirrored_snapshots_keep_their_signs_and_get_the_right_pressure():
    true = read(shared("data/cfd_cylinder_wake.npz"), stride=2).isel(t=slice(1, 184, 3))
    given = true.isel(t=np.random.default_rng(0).permutation(61)).assign_coords(t=true.t)
    found = reconstruct(given.assign(v=-given.v))
    assert pressure_error(found, given) < 0.2 and abs(found.v + given.v).max() < 0.02
    assert (found.p_mean - true.p.mean("t")).std() < 0.1 * true.p.mean("t").std()


def test_a_dt_that_contradicts_the_file_gets_no_pressure_if_the_flow_cannot_tell():
    pulsating = plain_flows()["pulsating"]
    pulsating = pulsating.assign(u=pulsating.u * (1 + pulsating.x), v=-pulsating.u * pulsating.y)
    assert "p" in reconstruct(pulsating)
    found = reconstruct(pulsating, dt=0.2)
    assert list(found) == ["u", "v", "measured"] and "the file records 0.1" in found.pressure


@pytest.mark.parametrize("name", plain_flows())
@pytest.mark.parametrize("noise", [0, 0.1])
def test_flows_that_show_nothing_pass_as_they_are(name, noise):
    true = plain_flows()[name]
    found = reconstruct(measured(true, noise, np.random.default_rng(0)) if noise else true)
    assert found.input == "as read" and (found.u - true.u).std() <= noise + 1e-3
    assert ("p" in found) == (name not in ("only u", "sound wave", "source"))


def test_an_axisymmetric_vortex_ring_is_no_slip_and_gets_its_pressure():
    axes = 0.05 * np.arange(12), np.linspace(-1.8, 1.8, 40), np.linspace(-1.5, 2.5, 44)
    t, r, x = np.meshgrid(*axes, indexing="ij")
    z, square = x - t, r**2 + (x - t) ** 2  # Hill's spherical vortex
    u = np.where(square < 1, 2.5 - 3 * r**2 - 1.5 * z**2, (z**2 - r**2 / 2) / square**2.5)
    v = 1.5 * r * z / np.maximum(square, 1) ** 2.5
    p = -((u - 1) ** 2 + v**2) / 2 - np.where(square < 1, 7.5 * 0.75 * r**2 * (1 - square), 0)
    found = reconstruct(flow(*axes, u=u, v=v))
    assert found.input == "as read" and pressure_error(found, flow(*axes, p=p)) < 0.1


def test_a_periodic_flow_under_a_slow_laser_is_not_refused():
    period = 2 * np.pi / 1.7
    found = reconstruct((true := exact(20, 0.95 * period))[["u", "v"]])
    assert pressure_error(found, true) < 0.1 and "periodic" in found.pressure
    mean = exact(20, period / 20).p.mean("t")
    assert (found.p_mean - mean).std() < 0.03 * mean.std()


@pytest.mark.parametrize(("frames", "has_mean"), [(24, False), (160, True)])
def test_a_plane_through_a_3d_flow_has_a_mean_pressure_only_if_it_is_long(frames, has_mean):
    true = exact(frames, grid=(14, 18))
    found = reconstruct(true.assign(u=true.u + 0.3 * np.sin(2.9 * (true.x - true.t) + true.y)))
    assert "crosses the plane" in found.pressure and found.input == "as read"
    assert ("p_mean" in found) == has_mean


@pytest.mark.parametrize(("dt", "grid"), [(0.001, (17, 17)), (0.5, (17, 9))])
def test_a_motion_that_is_too_small_or_too_large_to_measure_is_no_slip(dt, grid):
    assert reconstruct(exact(13, dt, grid)).input == "as read"


@pytest.mark.parametrize(("dt", "noise"), [(0.7, 0), (0.008, 0.03)])
def test_frames_too_far_apart_or_too_close_lean_on_taylors_hypothesis(dt, noise):
    found = reconstruct(measured(true := exact(48, dt), noise, np.random.default_rng(0)))
    assert pressure_error(found, true) < 0.15


def test_one_frame_has_a_pressure_only_if_it_obeys_the_steady_equations():
    steady = potential_flow(40)
    assert pressure_error(reconstruct(steady[["u", "v"]]), steady) < 0.01
    found = reconstruct(GIVEN.isel(t=[0]))
    assert list(found) == ["u", "v", "measured"] and "steady equations" in found.pressure


def channel(noise=0.0):
    axes = 0.1 * np.arange(6), np.linspace(-1e-3, 1e-3, 24), np.linspace(0, 3e-3, 30)
    _, y, x = np.meshgrid(*axes, indexing="ij")
    true = flow(*axes, u=0.1 * (1 - (y / 1e-3) ** 2), v=0 * y, p=-2 * 1.002e-3 * 0.1 * x / 1e-6)
    return measured(true, noise, np.random.default_rng(0), gaps=1e-9) if noise else true, true


@pytest.mark.parametrize("noise", [0, 0.02])
def test_a_laminar_channel_needs_its_viscosity(noise):
    given, true = channel(noise)
    with pytest.raises(UserError, match="Give the kinematic `viscosity`"):
        reconstruct(given, units=SI)
    assert "p" in reconstruct(given, units=SI, viscosity=0)
    with pytest.raises(UserError, match="the unit of x and y"):
        reconstruct(given, units="u=m/s", fluid="water")
    if not noise:
        assert pressure_error(reconstruct(given, units=SI, fluid="water"), true) < 0.01


def test_a_viscosity_that_the_flow_contradicts_is_refused():
    small = GIVEN.assign_coords({axis: GIVEN[axis] / 100 for axis in "tyx"})
    with pytest.raises(UserError, match=r"contradicts a `viscosity` of 0\.001"):
        reconstruct(small, units=SI, density=998, viscosity=1e-3)
    assert pressure_error(reconstruct(small, units=SI, viscosity=1e-6), TRUE) < 0.01
    viscous = taylor_green(24, 0.2)[["u", "v"]]
    for given in (None, 0.002, 2):
        with pytest.raises(UserError, match=r"of about 0\.2"):
            reconstruct(viscous, viscosity=given)


@pytest.mark.parametrize("name", ["piv_jet.npz", "troubles/lamprey_small.npz"])
def test_real_piv_passes_and_its_slips_do_not(name):
    given = read(shared(f"data/{name}"), units="u=m/s,x=mm,t=s").isel(t=slice(24))
    sound = reconstruct(given, fluid="air")
    mirrored = reconstruct(given.assign(v=-given.v), fluid="air")
    assert sound.input == "as read" and "sign of v" in mirrored.input
    if "jet" in name:
        assert (sound.p_mean - mirrored.p_mean).std() < 0.1 * sound.p_mean.std()
    else:  # the fish hardly moves in this time
        assert "p_mean" not in sound and "independent frames" in sound.pressure
