"""Each defect is planted in a flow that obeys the laws of fluids, and must get its own warning."""

import numpy as np
import pytest

from simreal_jax import add_trajectory
from simreal_jax.cli.app import main
from tests.support import command, shared, vortices, write_store

X, Y = np.linspace(0, 6, 24), np.linspace(-2, 2, 16)


@pytest.fixture
def findings(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("simreal_jax.data.picture.draw", lambda *_: None)

    def warnings(store=tmp_path / "store"):
        main(["inspect", str(store), f"--out={tmp_path}/a.png"])
        return [line for line in capsys.readouterr().out.splitlines() if line[:7] == "warning"]

    return warnings


def planted(store, spoil=lambda u, v: None, clock=1.0, **axes):
    add_trajectory(store, "sim", "cfd", vortices(0.1 * np.arange(200), Y, X), x=X, y=Y, dt=0.1)
    rng, flow = np.random.default_rng(0), vortices(3 + 0.1 * clock * np.arange(100), Y, X)
    u, v = (rng.normal(flow[name], 0.02) for name in "uv")
    u[rng.random(u.shape) < 0.02] = np.nan
    spoil(u, v)
    add_trajectory(store, "exp", "piv", {"u": u, "v": v}, **{"x": X, "y": Y, "dt": 0.1, **axes})
    return store


def setting(where, value, fields="uv"):
    def spoil(u, v):
        for name in fields:
            {"u": u, "v": v}[name][where] = value

    return spoil


def shuffled(u, v):
    order = np.random.default_rng(1).permutation(len(u))
    u[:], v[:] = u[order], v[order]


DEFECTS = {
    "few zeros": (
        {"spoil": setting(np.s_[:, 4:10, 5:12], 0)},
        "exactly zero in part of piv (10.9%",
    ),
    "many zeros": ({"spoil": setting(np.s_[:, :, :9], 0)}, "--invalid speed=0"),
    "wide spikes": (
        {"spoil": setting(np.s_[7:9, 3:6, 4:8], np.arange(24).reshape(2, 3, 4) / 9 + 12, "u")},
        "u has spikes in piv",
    ),
    "a marker": ({"spoil": setting(np.s_[::3, :5], -9999)}, "exactly -9999 at 4080 points"),
    "small spikes": (
        {"spoil": setting(np.s_[7, 3:6, 4:7], 4 + np.arange(9).reshape(3, 3) / 50, "u")},
        "has spikes",
    ),
    "a near marker": ({"spoil": setting(np.s_[:, 2:5, :4], -2)}, "is exactly -2 at"),
    "a rare marker": ({"spoil": setting(np.s_[::30, 2, 2], 9.99e9)}, "marker for missing data"),
    "another view": ({"x": X + 4}, "x runs from 0 to 6 in sim and from 4 to 10 in exp"),
    "a hidden clock": ({"clock": 2.7, "dt": None}, "in one frame of exp as in 2.7 of sim"),
    "snapshots": ({"spoil": shuffled}, "not time-resolved"),
    "no test target": ({"spoil": setting(np.s_[85:], np.nan)}, "test split of exp has no valid"),
    "v downwards": ({"spoil": lambda u, v: np.negative(v, v)}, "sign of v disagrees with y"),
}


@pytest.mark.parametrize("defect", DEFECTS)
def test_each_defect_gets_its_own_warning_alone(findings, tmp_path, defect):
    changes, expected = DEFECTS[defect]
    planted(tmp_path / "store", **changes)
    found = findings()
    assert found and all(expected in line for line in found), found
    assert "time-stride" not in "".join(found)


def test_other_units_are_found_unless_they_are_declared(findings, tmp_path):
    assert findings(planted(tmp_path / "clean")) == []
    found = "\n".join(findings(planted(tmp_path / "mm", x=1000 * X, y=1000 * Y)))
    assert "about 1000 times as fast" in found and "different extents: y" in found
    assert "different extents: y" in "".join(findings(planted(tmp_path / "tall", y=10 * Y)))

    flow, units = vortices(0.1 * np.arange(90), Y, X), {"u": "m s-1", "x": "mm", "y": "mm"}
    add_trajectory(tmp_path / "said", "exp", "a", flow, x=1e3 * X, y=1e3 * Y, dt=0.1, units=units)
    assert findings(tmp_path / "said") == []


@pytest.mark.parametrize(("radius", "speed"), [(2, 0.3), (4, 1), (7, 3)])
def test_a_lone_vortex_in_a_stream_is_no_spike(findings, tmp_path, radius, speed):
    t, y, x = np.meshgrid(np.arange(70), *2 * [np.arange(64) - 31.5], indexing="ij")
    x = (x - speed * t + 32) % 64 - 32
    swirl = 4 * speed * np.exp(-(x**2 + y**2) / radius**2) / radius
    add_trajectory(tmp_path / "store", "sim", "a", {"u": speed - y * swirl, "v": x * swirl})
    assert findings() == []


def test_strong_noise_is_no_other_clock_and_hides_no_unit(findings, tmp_path):
    def noisy(u, v):
        u += np.random.default_rng(1).normal(0, 0.15, u.shape)

    assert findings(planted(tmp_path / "a", noisy)) == []
    assert "not in the units" in "".join(findings(planted(tmp_path / "b", noisy, dt=100)))


def test_the_real_wake_is_clean_and_the_real_jet_is_not(findings, tmp_path):
    main(
        [
            "import",
            f"--store={tmp_path}/a",
            "--domain=sim",
            str(shared("data/cfd_cylinder_wake.npz")),
        ]
    )
    assert findings(tmp_path / "a") == []
    main(["import", f"--store={tmp_path}/b", "--domain=exp", str(shared("data/piv_jet.npz"))])
    found = "\n".join(findings(tmp_path / "b"))
    assert "u has spikes" in found and "not in the units of x and t" in found
    assert "sign of v" not in found and "time-resolved" not in found


@pytest.fixture
def before_training(monkeypatch, capsys):
    """The messages of a training command that is stopped just before it compiles."""

    def messages(store, *flags):
        monkeypatch.setattr("simreal_jax.training.run._train", lambda *_: exit(77))
        with pytest.raises(SystemExit) as stopped:
            main(command("joint", store, store.with_name("run"), *flags))
        return stopped.value.code, capsys.readouterr().err

    return messages


def test_training_shows_the_findings_and_refuses_an_empty_test_split(before_training, tmp_path):
    store = planted(tmp_path / "store", **DEFECTS["v downwards"][0])
    add_trajectory(store, "sim", "slow", vortices(0.3 * np.arange(60), Y, X), x=X, y=Y, dt=0.3)
    status, text = before_training(store)
    assert status == 77 and "sign of v" in text and "time steps from 0.1 to 0.3" in text
    status, text = before_training(planted(tmp_path / "empty", setting(np.s_[80:], np.nan)))
    assert status == 2 and "test split of exp has no valid target" in text


def test_training_warns_that_masking_does_not_suit_an_absolute_pressure(before_training, tmp_path):
    flow = vortices(0.1 * np.arange(60), Y, X)
    absolute, measured = flow | {"p": 101325 + 100 * flow["p"]}, {"u": flow["u"]}
    store = write_store(tmp_path / "store", sim={"cfd": absolute}, exp={"piv": measured})
    assert "--config.augment.mask_probability=0" in before_training(store)[1]
    cures = "--config.augment.mask_probability=0", "--config.augment.noise=0"
    assert "from zero" not in before_training(store, *cures)[1]
