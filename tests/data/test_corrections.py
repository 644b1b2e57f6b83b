"""A run sees its store in one set of units, and without the values that were never measured."""

import shutil

import numpy as np
import pytest

from simreal_jax import Problem, add_trajectory, open_store
from simreal_jax.cli.app import main
from simreal_jax.config import get_config
from simreal_jax.config.specs import DataSpec
from simreal_jax.data import corrections
from simreal_jax.data.corrections import corrections_of, described
from simreal_jax.data.mean_fields import mean_fields
from simreal_jax.data.screen import Screen
from simreal_jax.data.statistics import has_zeros
from simreal_jax.data.store import Correction
from simreal_jax.data.writer import write_root
from simreal_jax.runs.manifest import Manifest
from simreal_jax.sources.datasets import open_dataset
from simreal_jax.tasks.scoring import evaluate
from tests.support import assert_fields, command, files, results, unfinished, waves, write_store

SI, MM = ({"u": unit, "v": unit} for unit in ("m/s", "mm/s"))


def corrected(path, wanted=None):
    store = open_store(path)
    return store.corrected(corrections_of(store, wanted))


@pytest.mark.parametrize("other", ["sim", "exp"])
@pytest.mark.parametrize(
    ("units", "p_factor", "p_units"),
    [
        (MM, 1e6, {}),
        ({"u": "mm/s"}, 1e6, {}),
        (MM | {"p": "mm2/s2"}, 1e6, {"p": "m2/s2"}),
        (MM | {"p": "kPa"}, 1e-3, {"p": "Pa"}),
        (MM | {"p": "Pa"}, 1, {"p": "Pa"}),
    ],
)
def test_declared_units_are_converted_and_the_pressure_follows(
    tmp_path, other, units, p_factor, p_units
):
    flow = waves("uvp", 12)
    given = {"u": 1e3 * flow["u"], "v": 1e3 * flow["v"], "p": p_factor * flow["p"]}
    add_trajectory(tmp_path, "sim", "a", given, units=units)
    add_trajectory(tmp_path, other, "b", flow, units=SI | p_units)
    store = corrected(tmp_path)
    for domain, name in ("sim", "a"), (other, "b"):
        assert_fields(store.read(domain, name), flow, atol=1e-5)
        assert store.info(domain, name).units == SI | p_units
    (line,) = described(store.corrections)
    assert "In sim/a" in line and "u by 0.001 to m/s" in line


def test_units_that_agree_stay_unless_others_are_wanted(tmp_path):
    for domain in ("sim", "exp"):
        add_trajectory(tmp_path, domain, "a", waves("uv", 12), units=MM)
    assert corrected(tmp_path).corrections == {}
    in_cm = corrected(tmp_path, {"u": "cm/s"}).read("exp", "a")
    assert_fields(in_cm, {name: x / 10 for name, x in waves("uv", 12).items()}, atol=1e-6)


def spoiled(where, value, frames=60):
    given, expected = waves("uv", frames), waves("uv", frames)
    for name in "uv":
        given[name][where], expected[name][where] = value, np.nan
    return given, expected


@pytest.mark.parametrize("value", [-9999, 9.99e9, 0])
def test_a_marker_or_a_mask_is_invalid_even_in_one_frame_of_many(tmp_path, monkeypatch, value):
    monkeypatch.setattr(corrections, "_BLOCK_VALUES", 1)
    given, expected = spoiled(np.s_[45, 2:5, 3:7], value, frames=200)
    store = corrected(write_store(tmp_path, exp={"a": given}))
    assert_fields(store.read("exp", "a"), expected)


def test_limits_apply_to_the_stored_numbers_and_to_whole_vectors(tmp_path):
    given, expected = waves("uv"), spoiled(np.s_[7, 3, 4], 0)[1]
    given["u"][7, 3, 4] = 50
    correction = Correction(Screen(limits={"u": (0, 9)}), {"u": 8, "v": 8})
    store = open_store(write_store(tmp_path, exp={"a": given})).corrected(
        {"exp": {"a": correction}}
    )
    assert_fields(store.read("exp", "a"), {name: 8 * x for name, x in expected.items()})


def test_a_simulated_body_stays_at_rest_and_the_run_knows(tmp_path):
    given = spoiled(np.s_[:, 2:5, 3:7], 0)[0]
    dataset = open_dataset(
        DataSpec(str(write_store(tmp_path, sim={"a": given}, exp={"a": given})), 4)
    )
    dataset = dataset.corrected(corrections_of(dataset.store))
    assert_fields(dataset.store.read("sim", "a"), given)
    assert has_zeros(dataset, "sim") and not has_zeros(dataset, "exp")


def test_a_benchmark_keeps_its_published_numbers(tmp_path):
    write_store(tmp_path, exp={"a": spoiled(np.s_[:, 2:5, 3:7], 0)[0]})
    assert corrected(tmp_path).corrections
    write_root(tmp_path, benchmark={"scenario": "cylinder"})
    assert not corrected(tmp_path).corrections


def test_the_cached_mean_field_follows_the_corrections(tmp_path):
    dataset = open_dataset(DataSpec(str(write_store(tmp_path, exp={"a": waves("u")})), 4))
    stored = mean_fields(dataset, "exp")["u"]
    doubled = dataset.corrected({"exp": {"a": Correction(factors={"u": 2})}})
    np.testing.assert_allclose(mean_fields(doubled, "exp")["u"], 2 * stored, rtol=1e-6)


@pytest.fixture
def slipped(pair, tmp_path):
    """The pair with its experiment in mm/s, and with -9999 for its gaps."""
    old, path = open_store(pair), tmp_path / "store"
    measured = {n: np.nan_to_num(1e3 * x, nan=-9999) for n, x in old.read("exp", "piv").items()}
    add_trajectory(path, "sim", "cfd", old.read("sim", "cfd"), units=SI)
    add_trajectory(path, "exp", "piv", measured, units=MM)
    return path


def test_other_units_and_a_marker_give_the_same_run(trained, slipped, tmp_path, capsys):
    before, run, expected = files(slipped), tmp_path / "run", results(trained("joint"))
    main(command("joint", slipped, run))
    said = capsys.readouterr().err
    assert "u by 0.001 to m/s" in said and "invalid: u = -9999" in said
    assert Manifest.read(run).conditions["exp"].units == SI and files(slipped) == before
    main(command("joint", slipped, resumed := unfinished(run, tmp_path / "copy", 4)))
    for found in (results(run), results(resumed)):
        for key in ("rmse", "coverage", "interval_width"):
            assert found["stages"][0]["exp"][key] == pytest.approx(
                expected["stages"][0]["exp"][key], 1e-3
            )
        for name in ("mean", "persistence"):
            assert found["baselines"][name]["balanced"] == pytest.approx(
                expected["baselines"][name]["balanced"], 1e-4
            )

    slipped = shutil.copytree(slipped, tmp_path / "other")
    shutil.rmtree(slipped / "sim")  # now only the run says that the units are m/s
    transferred = evaluate(run, transfer_to=str(slipped))["stages"][0]["exp"]
    assert transferred["rmse"] == pytest.approx(expected["stages"][0]["exp"]["rmse"], 1e-3)
    config = get_config("exp_only")
    config.data.update(store=str(slipped), frames=4)
    config.init.source = str(run)
    assert np.nanmean(next(Problem(config).batches("exp")).inputs["v"]) == pytest.approx(6, abs=1.5)
