"""Each defect is planted in a flow that obeys the laws of fluids, and must get its own finding."""

import shutil

import numpy as np
import pytest

from simreal_jax import Problem, add_trajectory, open_store
from simreal_jax.cli.app import main
from simreal_jax.config import get_config
from simreal_jax.data.corrections import corrections_of
from tests.support import command, shared, tiny, unfinished, vortices, write_store

X, Y = np.linspace(0, 6, 24), np.linspace(-2, 2, 16)


@pytest.fixture
def findings(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("simreal_jax.data.picture.draw", lambda *_: None)

    def lines(store=tmp_path / "store"):
        main(["inspect", str(store), f"--out={tmp_path}/a.png"])
        kinds = "warning:", "corrected:", "note:"
        return [line for line in capsys.readouterr().out.splitlines() if line.startswith(kinds)]

    return lines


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


ZEROS = "corrected: In exp/piv, these values count as invalid: vectors of exactly zero"
DEFECTS = {
    "few zeros": ({"spoil": setting(np.s_[:, 4:10, 5:12], 0)}, ZEROS),
    "many zeros": ({"spoil": setting(np.s_[:, :, :9], 0)}, ZEROS),
    "a marker": ({"spoil": setting(np.s_[::3, :5], -9999)}, "invalid: u = -9999, v = -9999"),
    "a near marker": ({"spoil": setting(np.s_[:, 2:5, :4], -2)}, "invalid: u = -2"),
    "a rare marker": ({"spoil": setting(np.s_[::30, 2, 2], 9.99e9)}, "invalid: u = 9.99e+09"),
    "another view": ({"x": X + 4}, "x runs from 0 to 6 in sim and from 4 to 10 in exp"),
    "a hidden clock": ({"clock": 2.7, "dt": None}, "in one frame of exp as in 2.7 of sim"),
    "snapshots": ({"spoil": shuffled}, "not time-resolved"),
    "no test target": ({"spoil": setting(np.s_[85:], np.nan)}, "test split of exp has no valid"),
    "v downwards": ({"spoil": lambda u, v: np.negative(v, v)}, "sign of v disagrees with y"),
}


@pytest.mark.parametrize("defect", DEFECTS)
def test_each_defect_gets_its_own_finding_alone(findings, tmp_path, defect):
    changes, expected = DEFECTS[defect]
    planted(tmp_path / "store", **changes)
    found = findings()
    assert found and all(expected in line for line in found), found
    assert "time-stride" not in "".join(found)


SPIKES = {
    "wide": (np.s_[7:9, 3:6, 4:8], np.arange(24).reshape(2, 3, 4) / 9 + 12),
    "small": (np.s_[7, 3:6, 4:7], 4 + np.arange(9).reshape(3, 3) / 50),
    "lone": (np.s_[7, 3, 4], 500),
}


@pytest.mark.parametrize("kind", SPIKES)
def test_spikes_become_invalid(tmp_path, kind):
    where, values = SPIKES[kind]
    store = open_store(planted(tmp_path, setting(where, values, "u")))
    expected = store.read("exp", "piv")["u"]
    expected[where] = np.nan
    found = store.corrected(corrections_of(store)).read("exp", "piv")["u"]
    np.testing.assert_array_equal(found, expected)


def test_other_units_are_found_unless_they_are_declared(findings, tmp_path):
    assert findings(planted(tmp_path / "clean")) == []
    found = "\n".join(findings(planted(tmp_path / "mm", x=1000 * X, y=1000 * Y)))
    assert "as mm are for m/s" in found and "different extents: y" in found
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
    assert "time step disagree" in "".join(findings(planted(tmp_path / "b", noisy, dt=100)))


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
    assert "as mm are for m/s" in found and "u outside" in found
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


def test_training_shows_the_notes_and_refuses_the_faults_unless_forced(before_training, tmp_path):
    store = planted(tmp_path / "store", **DEFECTS["another view"][0])
    add_trajectory(store, "sim", "slow", vortices(0.3 * np.arange(60), Y, X), x=X, y=Y, dt=0.3)
    status, text = before_training(store)
    assert status == 2 and "time steps from 0.1 to 0.3" in text and "add --force" in text
    status, text = before_training(store, "--force")
    assert status == 77 and "Accepted with --force" in text and "different extents" in text
    empty = planted(tmp_path / "empty", setting(np.s_[80:], np.nan))
    status, text = before_training(empty, "--force")
    assert status == 2 and "test split of exp has no valid target" in text
    status, text = before_training(planted(tmp_path / "no val", setting(np.s_[60:80], np.nan)))
    assert status == 2 and "val split of exp has no valid target" in text


def test_training_refuses_a_slip_only_if_the_other_trajectories_lack_it(
    before_training, findings, tmp_path
):
    def exchanged(u, v):
        u[:], v[:] = v.copy(), u.copy()

    status, text = before_training(store := planted(tmp_path / "store", exchanged))
    assert status == 2 and "u and v are exchanged. Add --fields u=v,v=u" in text
    shutil.rmtree(store / "sim")
    (note,) = findings(store)
    assert note.startswith("note:") and "u and v are exchanged" in note


def test_training_refuses_mixed_time_steps_that_the_files_do_not_state(before_training, tmp_path):
    store = planted(tmp_path / "store")
    add_trajectory(store, "sim", "slow", vortices(0.3 * np.arange(60), Y, X), x=X, y=Y)
    status, text = before_training(store)
    assert status == 2 and "the eddies of slow move 3" in text.replace("2.9", "3")


def test_a_study_is_refused_and_forced_in_the_same_way(tmp_path, refused, monkeypatch):
    store, started = planted(tmp_path / "store", lambda u, v: np.multiply(u, 1e3, u)), []
    monkeypatch.setattr(
        "simreal_jax.training.run._train", lambda _, w, *__: exit(started.append(w))
    )
    study = ["study", f"--out={tmp_path}/out", f"--config.data.store={store}", "--protocols=joint"]
    assert "different scales" in refused(*study) and not started
    with pytest.raises(SystemExit):
        main([*study, "--force", *tiny("")])
    assert "different scales" in started[0].manifest.accepted[0]
    assert started[0].manifest.conditions["sim"].reading == "as given"


def test_a_run_that_has_begun_is_not_checked_again(trained, pair, tmp_path, monkeypatch):
    run = unfinished(trained("joint"), tmp_path / "run", 4)
    monkeypatch.setattr("simreal_jax.training.admission.refusals", lambda *_: ["A new rule."])
    monkeypatch.setattr("simreal_jax.training.run._train", lambda *_: exit(77))
    for workdir, status in (run, 77), (tmp_path / "new", 2):
        with pytest.raises(SystemExit, match=str(status)):
            main(command("joint", pair, workdir))


def test_an_absolute_pressure_is_masked_to_its_mean_except_in_the_papers_scenarios(
    before_training, tmp_path
):
    flow = vortices(0.1 * np.arange(60), Y, X)
    fast = {"u": 100 + flow["u"]}  # the noise of a velocity grows with its size
    store = write_store(
        tmp_path / "store", sim={"cfd": fast | {"p": 101325 + 100 * flow["p"]}}, exp={"piv": fast}
    )

    def window(words, masking):
        config = get_config("joint", words)
        config.data.update(store=str(store), frames=4)
        config.augment.update(mask_probability=masking, noise=0.1)
        config.model.update(dim=16, depth=1, mlp_dim=32, max_patches=16)
        return next(Problem(config).batches("sim")).targets

    np.testing.assert_allclose(window("combustion,nano", 1.0)["p"], 101325, atol=1)
    assert not window("cylinder,nano", 1.0)["p"].any()
    noisy = window("nano", 0.0)
    assert noisy["p"].std() == pytest.approx(100 * flow["p"].std(), rel=0.1)
    assert noisy["u"].std() == pytest.approx(10, rel=0.1)
    status, text = before_training(store, "--config.data.zero_fill")
    assert status == 2 and "Leave out --config.data.zero_fill" in text
