"""The reconstruction task, from training to a corrected file and a report."""

import dataclasses
import shutil

import jax
import numpy as np
import pytest
import xarray

import simreal_jax
from simreal_jax.cli.app import main
from simreal_jax.config import checking, get_config
from simreal_jax.config.specs import DataSpec
from simreal_jax.config.stages import stages_of
from simreal_jax.data.splits import Framing
from simreal_jax.piv.chain import Chain
from simreal_jax.piv.cleaning import Sample, fit_cleaner
from simreal_jax.runs.checkpoints import Checkpoint
from simreal_jax.sources.datasets import open_dataset
from simreal_jax.tasks import task_of
from simreal_jax.tasks.loading import load_weights
from simreal_jax.tasks.reconstruct.intervals import errors_of
from simreal_jax.tasks.reconstruct.model import FrameByFrame
from simreal_jax.tasks.reconstruct.pairs import pairs_of, sensor_of
from simreal_jax.training.workload import Workload
from tests.support import batch_of, results, vortices

AXES = {"t": 0.1 * np.arange(60), "y": 0.2 * np.arange(12), "x": 0.2 * np.arange(14)}
TRUTH = vortices(*AXES.values())
WINDOW = 3  # in vector spacings


def measured():
    """A window's effect on this flow is known exactly. A body covers one corner."""
    rng, gain = np.random.default_rng(0), np.sinc(1.7 * 0.2 * WINDOW / 2 / np.pi) ** 2
    lost = rng.random(TRUTH["u"].shape) < 0.05
    lost[:, :2, :3] = True
    fields = {n: mean + gain * (TRUTH[n] - mean) for n, mean in (("u", 1), ("v", 0))}
    fields = {n: np.where(lost, np.nan, rng.normal(x, 0.01)) for n, x in fields.items()}
    return xarray.Dataset({n: (tuple(AXES), x) for n, x in fields.items()}, AXES)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """The simulation's pressure is that of water, with a large constant part."""
    path, where = tmp_path_factory.mktemp("correction") / "store", {"x": AXES["x"], "y": AXES["y"]}
    simulated = {**TRUTH, "p": 1e4 + 1000 * TRUTH["p"]}
    simreal_jax.add_trajectory(path, "sim", "cfd", simulated, dt=0.1, **where)
    simreal_jax.add_trajectory(path, "exp", "piv", measured())
    return path


@pytest.fixture(scope="module")
def run(store):
    keys = f"data.store={store} data.window={WINDOW} data.frames=3 model.dim=24 steps=150"
    flags = (f"--config.{key}" for key in keys.split())
    main(["train", "joint:reconstruct", *flags, f"--workdir={store.with_name('run')}"])
    return store.with_name("run")


def test_a_float32_run_has_the_same_model_on_a_gpu(run, as_on_a_gpu):
    task = task_of((weights := load_weights(run)).manifest.config)
    expected = task.true_flow(weights).func
    as_on_a_gpu()
    assert task.true_flow(weights).func == expected


def test_the_experiments_targets_are_measured_vectors_that_the_input_lacks(store):
    spec = DataSpec(str(store), 3, task="reconstruct", window=WINDOW)
    pairs, raw = pairs_of(open_dataset(spec, framing=Framing(3, 0)), spec), np.float32(measured().u)
    test = pairs.store.read("exp", "test0")
    hidden = np.isfinite(test["u"])
    assert 0.01 < hidden.mean() < 0.2 and np.isnan(test["u_raw"][hidden]).all()
    np.testing.assert_array_equal(test["u"][hidden], raw[48:][hidden])
    simulated = pairs.store.read("sim", "test0")
    np.testing.assert_allclose(simulated["v"], TRUTH["v"][48:], atol=1e-6)
    assert simulated["p_chain"].std() == pytest.approx(simulated["p"].std(), rel=0.2)


def test_a_hidden_vector_that_cannot_be_filled_is_no_target():
    velocity = np.float32([measured().u, measured().v])
    hidden = np.zeros(velocity.shape[1:], bool)
    hidden[10:20], hidden[30, 5, 5] = True, True
    chain = Chain("uv", fit_cleaner(Sample.of([velocity])), None)
    inputs, targets = chain.hiding(velocity, hidden)
    assert np.isnan(inputs["u_chain"][12:18]).all() and np.isfinite(targets["u"][30, 5, 5])
    assert np.isfinite(inputs["u_chain"][np.isfinite(targets["u"])]).all()


def test_a_simulated_body_that_is_written_as_zeros_is_not_taken_for_fluid(tmp_path):
    body = np.zeros(TRUTH["u"].shape, bool)
    body[:, 4:7, 5:8] = True
    simulated = {name: np.where(body, 0, x) for name, x in TRUTH.items()}
    simreal_jax.add_trajectory(tmp_path, "sim", "cfd", simulated, dt=0.1, x=AXES["x"], y=AXES["y"])
    spec = DataSpec(str(tmp_path), 3, task="reconstruct")
    test = pairs_of(open_dataset(spec, framing=Framing(3, 0)), spec).store.read("sim", "test0")
    for name in ("u", "u_chain", "p", "p_chain"):
        np.testing.assert_array_equal(np.isnan(test[name]), body[48:])


def test_a_run_undoes_the_window_and_so_beats_the_chain_against_the_truth(run):
    def errors(**options):
        found = simreal_jax.reconstruct(measured(), **options)
        assert np.isnan(found.u[:, :2, :3]).all() and np.isfinite(found.p[:, 2:]).all()
        p = found.p - TRUTH["p"]
        return np.array([np.nanstd(q) for q in (found.v - TRUTH["v"], p - p.mean(("y", "x")))])

    assert (errors(run=run) < 0.7 * errors()).all()
    found = results(run)
    assert found["stages"][0]["sim"]["rmse"] < 0.7 * found["baselines"]["chain"]["sim"]["rmse"]
    assert found["stages"][0]["exp"]["coverage"] == pytest.approx(0.9, abs=0.07)


def test_an_export_corrects_a_file_in_other_units_and_gives_bounds(run, tmp_path, capsys):
    main(["export", str(run), f"--out={tmp_path}/model.npz"])
    slow = (measured() / 10).assign_coords(t=10 * AXES["t"])
    np.savez(tmp_path / "piv.npz", **slow.variables)
    flags = f"--run={tmp_path}/model.npz", "--level=0.9", "--density=100"
    main(["reconstruct", str(tmp_path / "piv.npz"), f"--out={tmp_path}/out.npz", *flags])
    said, file = capsys.readouterr().err, np.load(tmp_path / "out.npz")
    assert "with the run and" in said and "time step is not the run's" in said
    usual = simreal_jax.reconstruct(measured(), run, level=0.9)
    for name, factor in {"u": 10, "v_upper": 10, "p": 1}.items():
        np.testing.assert_allclose(factor * file[name], usual[name], atol=2e-3)
    p = TRUTH["p"] + 0 * usual.p
    assert (abs(p - p.mean(("y", "x")) - usual.p) < usual.p_upper - usual.p)[:, 2:].mean() > 0.8
    assert usual.p_error.mean() < simreal_jax.reconstruct(measured()).p_error.mean()
    assert ((usual.u_lower < TRUTH["u"]) & (TRUTH["u"] < usual.u_upper))[:, 2:].mean() > 0.85


def test_a_run_leaves_the_pressure_of_another_kind_of_recording_uncorrected(run):
    snapshots = measured().drop_vars("t")
    found, classical = (simreal_jax.reconstruct(snapshots, each) for each in (run, None))
    assert "another kind: planar snapshots" in found.correction
    assert (found.p - classical.p).std() < 0.3 * classical.p.std()


def test_a_run_that_lost_on_validation_data_gives_the_classical_result(run, tmp_path):
    last = Checkpoint.at(shutil.copytree(run / "checkpoints" / "150", tmp_path / "150"))
    fitted = last.weights().fitted
    assert all(0 < each["ratio"] < 1.1 for each in fitted.intervals)
    lost = tuple(each | {"ratio": 1.01} for each in fitted.intervals)
    last.replace_fitted(dataclasses.replace(fitted, intervals=lost))
    found, classical = (simreal_jax.reconstruct(measured(), each) for each in (last.path, None))
    for name in "u", "p", "p_error":
        np.testing.assert_allclose(found[name], classical[name], atol=1e-3)


def test_a_correction_that_is_too_strong_is_tempered_on_validation_data(run):
    weights = load_weights(run)
    task = task_of(spec := weights.manifest.config)
    examples = task.examples(open_dataset(spec.data, framing=task.framing()))
    decoder = jax.tree.map(lambda x: 4 * x, weights.params["decoder"])
    strong = dataclasses.replace(weights, params=weights.params | {"decoder": decoder})
    strong = task.refit(examples, strong)
    assert strong.fitted.baselines["sim"]["p_share"] == pytest.approx(0.25, abs=0.06)
    usual, tempered = (
        errors_of(examples, "sim", each, task.predictor(each))["p"].std()
        for each in (weights, strong)
    )
    assert tempered < 1.001 * usual


def test_the_simulation_becomes_snapshots_if_the_experiment_is(tmp_path):
    where, order = {"x": AXES["x"], "y": AXES["y"]}, np.random.default_rng(0).permutation(60)
    simreal_jax.add_trajectory(tmp_path, "sim", "cfd", TRUTH, dt=0.1, **where)
    simreal_jax.add_trajectory(tmp_path, "exp", "piv", measured().isel(t=order).drop_vars("t"))
    spec = DataSpec(str(tmp_path), 3, task="reconstruct")
    pairs = pairs_of(open_dataset(spec, framing=Framing(3, 0)), spec)
    found = pairs.store.read("sim", "train0")
    assert sensor_of(pairs).kind == "planar snapshots"
    assert np.diff(found["v"], axis=0).std() > found["v"].std()
    assert np.nanstd(found["p_chain"] - found["p"]) < 0.3 * np.nanstd(found["p"])


def test_a_snapshot_is_corrected_without_its_neighbours():
    def summed(weights, batch):
        return {"u": batch.inputs["u"].sum(1, keepdims=True) * np.arange(1, 4)[:, None, None]}

    u = np.random.default_rng(0).normal(size=(2, 3, 4, 5)).astype(np.float32)
    np.testing.assert_array_equal(FrameByFrame(summed, 3)(None, batch_of({"u": u}))["u"], u)


def test_a_checkpoint_without_intervals_is_calibrated_on_its_store(run, tmp_path):
    last = Checkpoint.at(shutil.copytree(run / "checkpoints" / "150", tmp_path / "150"))
    last.replace_fitted(last.weights().fitted.without_intervals())
    found, expected = (simreal_jax.reconstruct(measured(), r, level=0.9) for r in (last.path, run))
    xarray.testing.assert_allclose(found.u_upper, expected.u_upper)


def test_the_report_compares_the_run_with_the_chain(run, tmp_path):
    main(["report", str(run), f"--out={tmp_path}"])
    page = (tmp_path / "index.html").read_text()
    assert (
        "beats the Classical reconstruction baseline on the simulation" in page
        and "ersistence" not in page
    )
    assert {"frame-sim", "frame-exp", "coverage"} <= {p.stem for p in tmp_path.glob("figures/*")}


def test_each_task_refuses_what_belongs_to_the_other(run, trained, tmp_path, refused):
    np.savez(source := tmp_path / "piv.npz", **measured().variables)
    out = f"--out={tmp_path}/out.npz"
    assert "does not forecast" in refused("predict", run, source, out)
    assert "joint:reconstruct" in refused("reconstruct", source, out, "--run", trained("joint"))
    assert "such as --level 0.9" in refused("reconstruct", source, out, "--level=90")
    assert "Leave out --blocks" in refused("evaluate", run, "--blocks=2")
    assert "would have no effect" in refused(
        "train", "joint:reconstruct", "--config.augment.noise=0.1"
    )
    assert "would have no effect" in refused("train", "joint:lab", "--config.data.window=2")
    assert "another task" in refused("train", "joint:lab", "--config.data.task=reconstruct")
    for change, cause in (
        (measured()[["u"]], "The run corrects u, v"),
        (measured().isel(t=slice(2)), "3 frames at a time"),
    ):
        with pytest.raises(simreal_jax.UserError, match=cause):
            simreal_jax.reconstruct(change, run)
    assert not (tmp_path / "out.npz").exists()


def test_a_step_is_planned_from_the_fields_of_a_store_alone():
    spec = checking.check(get_config("joint", "reconstruct"))
    fields = {"sim": ("u", "v", "p", "T"), "exp": ("u", "v", "p")}
    workload = Workload(spec, dict.fromkeys(fields, (8, 9)), fields)
    step = workload.step(stages_of(spec)[0])
    assert jax.eval_shape(step.__call__, *workload.arguments(step))[1].keys() == {"sim", "exp"}
