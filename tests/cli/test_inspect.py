import jax
import matplotlib.image
import numpy as np
import pytest

from simreal_jax import add_trajectory
from simreal_jax.cli.app import main
from tests.support import shared, unfinished, waves


@pytest.fixture
def inspect(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    add_trajectory("store", "sim", "$a_", waves("uvp"), dt=0.1)
    add_trajectory("store", "sim", "b", waves("uvp", seed=1), dt=0.1)

    def report(store="store"):
        main(["inspect", store])
        return capsys.readouterr().out

    return report


def test_a_sound_store_is_described_and_drawn(inspect):
    measured = waves("uv", grid=(5, 10), seed=2)
    measured["u"][:, 0] = np.nan
    add_trajectory("store", "exp", "c", measured, dt=0.1, x=np.arange(10), y=np.arange(5))
    report = inspect()
    assert "No problem found" in report and "grid 5×10, x 0 to 9, y 0 to 4" in report
    assert "2 train, 2 val, 2 test" in report and "time step 0.1" in report
    u = measured["u"][:, 1:]
    numbers = [f"{value:.4g}" for value in (u.min(), u.max(), np.sqrt((u**2).mean()))]
    assert ["u", *numbers, "20.00%"] in [line.split() for line in report.splitlines()]
    assert matplotlib.image.imread("store-inspect.png").std() > 0.1


def changed(function, seed=3):
    return {name: function(values) for name, values in waves("uvp", seed=seed).items()}


REFUSED = "warning: Training will refuse this store."


@pytest.mark.parametrize(
    ("domain", "fields", "dt", "kind", "text"),
    [
        ("exp", changed(lambda v: 100 * v), 0.1, REFUSED, "different scales"),
        ("exp", changed(lambda v: 4 * v), 0.1, "note:", "differ in speed"),
        ("exp", changed(lambda v: v), 0.2, "note:", "different clocks"),
        ("exp", changed(lambda v: np.repeat(v, 20, axis=0)), None, "note:", "may be on different"),
        ("sim", changed(lambda v: v), 0.5, REFUSED, "sim trajectories are on different clocks"),
        ("sim", changed(lambda v: v / 100), 0.1, REFUSED, "are in different units"),
        ("sim", changed(lambda v: v, seed=1), 0.1, "note:", "sim/b, sim/c are duplicates"),
        ("sim", changed(lambda v: 0 * v + v.mean()), 0.1, "note:", "constant in c"),
        ("exp", changed(lambda v: v[:30]), 0.1, REFUSED, "too short"),
    ],
)
def test_each_finding_says_what_training_will_do(
    inspect, monkeypatch, domain, fields, dt, kind, text
):
    monkeypatch.setattr("simreal_jax.data.picture.draw", lambda *_: None)
    add_trajectory("store", domain, "c", fields, dt=dt)
    lines = inspect().splitlines()
    assert any(line.startswith(kind) and text in line for line in lines)
    assert sum(line.startswith("warning") for line in lines) == (kind == REFUSED)
    assert ("Training accepts this store." in lines) == (kind != REFUSED)


def test_leaking_splits_are_reported(inspect):
    main(["prepare", "foil", "--store=foil", f"--source={shared('reference/realpdebench/hf')}"])
    assert "of test are shared with train" in inspect("foil")


def test_a_run_shows_its_progress_data_environment_and_settings(trained, tmp_path, capsys):
    run = unfinished(trained("sim_to_exp"), tmp_path / "run", 10)
    capsys.readouterr()
    main(["inspect", str(run)])
    text = " ".join(capsys.readouterr().out.split())
    for part in ("not finished", "sim 6 of 6 6 exp 4 of 6 10", "exp: u, v; identity", "steps 6"):
        assert part in text
    assert "from step 0: 1 × cpu" in text and f"jax {jax.__version__}" in text
    assert "computed in float32 with plain kernels" in text
