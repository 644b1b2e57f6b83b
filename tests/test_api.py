"""The library as a researcher uses it: their own network and loss, and xarray in and out."""

import itertools
import json
import shutil
import sys

import jax
import numpy as np
import pytest
import xarray

import simreal_jax
from simreal_jax import UserError
from simreal_jax.cli.app import main
from simreal_jax.cli.flags import with_flags
from simreal_jax.config.checking import override
from simreal_jax.config.specs import DataSpec
from simreal_jax.sources.datasets import open_dataset
from tests.support import assert_same_weights, command, logged, results, unfinished, waves

MINE = """
import flax.linen as nn
import jax.numpy as jnp
import simreal_jax

class PerField(simreal_jax.Network):
    width: int = 3

    @nn.compact
    def __call__(self, x, slots, seeds):
        x = x.transpose(4, 0, 2, 3, 1)
        hidden = [nn.Dense(self.width, name=f"in{s}")(x[i]) for i, s in enumerate(slots)]
        return nn.Dense(x.shape[-1])(jnp.stack(hidden)).transpose(1, 4, 2, 3, 0)

class AcrossFields(simreal_jax.Network):
    @nn.compact
    def __call__(self, x, slots, seeds):
        return nn.Dense(len(slots))(x)

class LastFrame(simreal_jax.Network):
    @nn.compact
    def __call__(self, x, slots, seeds):
        return x[:, -1:] * self.param("gain", nn.initializers.ones, ())

class Plain:
    def __init__(self, *_):
        raise SystemError("instantiated")

def absolute(prediction, target):
    return abs(prediction - target)

def size_of_u(fields, spacing):
    return spacing[1] * jnp.mean(fields["u"])

def each_u(fields, spacing):
    return fields["u"]

def mean(prediction, target):
    return absolute(prediction, target).mean()
"""
SETTINGS = {"data.frames": "4", "steps": "6", "checkpoint_every": "2", "log_every": "1"}


@pytest.fixture
def mine(tmp_path, monkeypatch, pair):
    """Makes configs for the module `mine`, which lies in the current folder."""
    (tmp_path / "mine.py").write_text(MINE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])

    def config(network="PerField", loss="absolute", **keys):
        config = simreal_jax.config.get_config("joint", "tuned")
        override(config, SETTINGS | keys | {"data.store": str(pair)})
        config.model.architecture, config.loss = f"mine:{network}", f"mine:{loss}"
        return config

    yield config
    sys.modules.pop("mine", None)


def test_a_users_network_and_loss_train_resume_and_reload(mine, tmp_path):
    config, run = mine(**{"model.options": "width=5"}), tmp_path / "run"
    found = simreal_jax.train(config, run)
    assert found == results(run) == simreal_jax.train(config, run)
    assert simreal_jax.evaluate(run)["stages"] == found["stages"]
    simreal_jax.train(config, again := unfinished(run, tmp_path / "again", 2))
    assert_same_weights(simreal_jax.load(again), model := simreal_jax.load(run))
    assert model.params["in2"]["kernel"].shape == (4, 5)

    problem = simreal_jax.Problem(config)
    batches = {domain: next(problem.batches(domain)) for domain in ("sim", "exp")}
    _, risks = jax.jit(problem.objective.joint)(problem.params, batches, {"sim": 1, "exp": 1})
    for domain, risk in risks.items():
        assert risk == pytest.approx(logged(run, f"loss/{domain}")[0][1], rel=1e-5)
    assert problem.validate(model.params)["exp"]["rmse"] == logged(run, "val/exp/rmse")[-1][1]

    (tmp_path / "mine.py").write_text(
        MINE.replace("nn.Dense(x.shape[-1])(jnp.stack(hidden))", "jnp.stack(hidden)[..., :4]")
    )
    del sys.modules["mine"]
    with pytest.raises(UserError, match="do not have the shapes of mine:PerField"):
        simreal_jax.evaluate(run)

    config.loss = "mse"
    with pytest.raises(UserError, match="loss was 'mine:absolute'"):
        simreal_jax.train(config, run)


def test_a_penalty_gets_the_datas_units_and_spacing(mine, tmp_path):
    where = {"x": 0.25 * np.arange(12), "y": 3.0 * np.arange(8)}
    simreal_jax.add_trajectory(store := tmp_path / "store", "exp", "a", waves("uv"), **where)
    risks = []
    for penalty in ("", "mine:size_of_u"):
        config = simreal_jax.config.get_config("exp_only", "tuned")
        override(config, {"data.store": str(store), "data.frames": "4", "penalty": penalty})
        batch = next((problem := simreal_jax.Problem(config)).batches("exp"))
        risks.append(float(jax.jit(problem.objective.risk)(problem.params, batch)))
    held = float(batch.inputs["u"][:, -1].mean())  # an untrained model is persistence
    assert risks[1] - risks[0] == pytest.approx(0.25 * held, rel=1e-4)


def test_both_domains_give_a_penalty_the_same_unit_of_length(tmp_path):
    for domain, unit, step in (("sim", "m", 0.01), ("exp", "mm", 10)):
        axes = {"x": step * np.arange(12), "y": 2 * step * np.arange(8)}
        units = {"x": unit, "y": unit}
        simreal_jax.add_trajectory(tmp_path, domain, "a", waves("uv"), units=units, **axes)
    dataset = open_dataset(DataSpec(str(tmp_path), 4))
    assert [*dataset.spacing("sim"), *dataset.spacing("exp")] == pytest.approx([0.02, 0.01] * 2)


def test_a_study_reports_on_a_users_network(mine, pair, tmp_path, unrendered):
    keys = SETTINGS | {"data.store": pair, "model.architecture": "mine:PerField"}
    flags = [f"--config.{key}={value}" for key, value in keys.items()]
    flags.append("--protocols=sim_only,sim_to_exp")
    main(["study", "--out=all", "--words=tuned", "--config.loss=mine:absolute", *flags])
    assert len(list(tmp_path.glob("all/runs/*/results.json"))) == 2
    page = (tmp_path / "all" / "index.html").read_text(encoding="utf-8")
    assert "mine:PerField" in page and "loss=mine:absolute" in page


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"network": "Plain"}, "subclass of simreal_jax.Network"),
        ({"network": "Absent"}, "no Absent"),
        ({"network": "AcrossFields"}, "which fields a domain has"),
        ({"network": "LastFrame"}, r"shape \(2, 4, 8, 12, 3\), and gave \(2, 1,"),
        ({"loss": "mean"}, "one value for each element"),
        ({"loss": "jnp"}, "must be a function"),
        ({"penalty": "mine:jnp"}, r"function of \(fields, spacing\)"),
        ({"penalty": "mine:each_u"}, "must return one number"),
        ({"data.task": "mine:Plain"}, "must subclass simreal_jax.tasks.Task"),
        ({"data.task": "forecasts"}, "Did you mean 'forecast'"),
        ({"model.options": "widht=2"}, "Did you mean 'width'"),
        ({"model.options": "width=wide"}, "whole number"),
    ],
)
def test_a_users_mistake_is_named(mine, arguments, message):
    with pytest.raises(UserError, match=message):
        simreal_jax.train(mine(**arguments), "run")


@pytest.mark.parametrize(
    ("folder", "name", "message"),
    [
        (".", "trap:Net", "needs the module trap"),
        (".", "run.trap:Net", "inside a run's folder"),
        ("run", "trap:Net", "needs the module trap"),
        (".", "run/trap.py:Net", "Write module:Name"),
        (".", "unittest.__main__:Net", "Write module:Name"),
    ],
)
def test_nothing_is_imported_from_a_runs_folder(
    mine, trained, tmp_path, monkeypatch, folder, name, message
):
    main(["export", str(trained("joint")), "--out=model.npz"])
    saved = dict(np.load("model.npz"))
    about = json.loads(str(saved["about"]))
    about["run"]["config"]["model"]["architecture"] = name
    run = shutil.copytree(trained("joint"), tmp_path / "run")
    np.savez(run / "model.npz", **saved | {"about": json.dumps(about)})
    (run / "trap.py").write_text("raise SystemError('imported')")
    monkeypatch.chdir(folder)
    with pytest.raises(UserError, match=message):
        simreal_jax.load(run / "model.npz")
    sys.modules.pop("run", None)


@pytest.fixture
def recording():
    fields = {name: (("t", "y", "x"), x) for name, x in waves("uv", 6, (6, 6)).items()}
    coordinates = {"t": 2 + 0.5 * np.arange(6), "y": np.arange(6) / 8, "x": 1 + np.arange(6) / 4}
    return xarray.Dataset(fields, coordinates, {"Re": 100.0})


def test_a_dataset_in_any_order_gives_the_commands_forecast(trained, recording, tmp_path):
    run, file, out = trained("joint"), tmp_path / "piv.nc", tmp_path / "next.nc"
    recording.to_netcdf(file)
    main(["predict", str(run), str(file), "--frames=5", f"--out={out}"])
    expected, model = xarray.load_dataset(out), simreal_jax.load(run)
    np.testing.assert_array_equal(expected["t"], 5 + 0.5 * np.arange(5))
    by_position = model({name: x.values[-4:] for name, x in recording.items()}, frames=5)
    np.testing.assert_array_equal(expected["v"], by_position["v"])

    mixed = recording.assign(v=recording["v"].transpose("x", "t", "y"))
    timed = recording.assign_coords(t=(1000 * recording["t"].values).astype("m8[ms]"))
    others = mixed, recording.rename(t="time", u="Vx"), recording.sortby("y", False), file
    for dataset in (
        *(recording.transpose(*axes) for axes in itertools.permutations("tyx")),
        *others,
    ):
        xarray.testing.assert_identical(model.predict(dataset, frames=5), expected)
    expected["t"].attrs["units"] = "s"
    xarray.testing.assert_identical(model.predict(timed, frames=5), expected)
    with pytest.raises(UserError, match="xarray Dataset, not a DataArray"):
        model.predict(recording["u"])


def test_read_takes_the_options_of_import(recording, tmp_path):
    recording.rename(u="a").transpose("x", "y", "t").to_netcdf(file := tmp_path / "piv.nc")
    found = simreal_jax.read(file, fields={"u": "a", "v": "v"}, scale=2, stride=2, time_stride=3)
    expected = (2 * recording).isel(t=slice(0, 6, 3), y=slice(0, 6, 2), x=slice(0, 6, 2))
    xarray.testing.assert_allclose(found, expected)
    assert found.attrs == {"Re": 100}
    with pytest.raises(UserError, match=r"^`axes` takes") as error:
        simreal_jax.read(file, axes="tz")
    assert with_flags(str(error.value)).startswith("--axes takes")


def test_only_arguments_and_keys_become_flags():
    text = "In config.txt and my/config.seed, `flag` is bad. Set config.seed=1 or `invalid='a>1'`."
    expected = text.replace(" config.seed", " --config.seed").replace(
        "`invalid='a>1'`", "--invalid 'a>1'"
    )
    assert with_flags(text) == expected


@pytest.mark.parametrize(
    ("protocol", "setting"),
    [
        ("joint:unet", "model.dropout=0.1"),
        ("joint:tuned,fno", "model.heads=4"),
        ("joint:tuned", "model.field_heads=4"),
        ("joint:dpot", "model.max_patches=64"),
        ("joint", "init.mlp_rank=4"),
        ("sim_to_exp", "sim_weight=2"),
        ("joint", "blend=0.2"),
        ("sim_only", "data.exp_fraction=0.5"),
        ("exp_only", "augment.noise=0.3"),
        ("sim_only", "log_cosine=true"),
    ],
)
def test_a_key_that_would_be_ignored_is_refused(refused, tmp_path, protocol, setting):
    message = refused("train", protocol, f"--config.{setting}", f"--workdir={tmp_path}/run")
    assert f"--config.{setting.partition('=')[0]} would have no effect" in message
    assert not (tmp_path / "run").exists()


def test_a_key_is_kept_where_any_run_uses_it_or_the_run_exists(
    refused, pair, tmp_path, monkeypatch
):
    study = ["study", "--list", f"--out={tmp_path}", f"--config.data.store={pair}"]
    main([*study, "--words=tuned,unet,Ti", "--config.model.dim=36", "--config.sim_weight=2"])
    assert "no effect" in refused(*study, "--protocols=sim_only,exp_only", "--config.sim_weight=2")

    arguments = command("joint", pair, tmp_path / "old", "--config.blend=0.2")
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("simreal_jax.training.run.check_settings", lambda _: None)
        main(arguments)
    (tmp_path / "old" / "results.json").unlink()
    main(arguments)
    assert results(tmp_path / "old")["config"]["blend"] == 0.2


def test_dpot_refuses_a_rank_for_attention(refused, tmp_path, monkeypatch):
    monkeypatch.setattr("simreal_jax.training.checks.with_its_model", lambda spec: spec)
    flags = [f"--config.init.{flag}" for flag in ("source=run", "level=1", "attention_rank=4")]
    message = refused("train", "joint:dpot", *flags, f"--workdir={tmp_path}/run")
    assert "LoRA adapts only the MLPs of dpot" in message
