"""How a run chooses between plain and fused kernels. A CPU is taken for an H100 throughout."""

import json
import types
from unittest import mock

import numpy as np
import pytest

import simreal_jax
from simreal_jax.config import get_config
from simreal_jax.config.checking import check, override
from simreal_jax.config.specs import DOMAINS, DataSpec, ModelSpec, RunSpec
from simreal_jax.models.kernels import attention, fused_attention, fused_mlp, mlp
from simreal_jax.parallel import hosts
from simreal_jax.training import arithmetic, trial
from simreal_jax.training.workload import Workload
from tests.interpreter import interpreted
from tests.support import command, logged, tiny, unfinished

COVERED = [f"--config.model.{size}" for size in ("dim=64", "heads=1", "mlp_dim=128")]
MODEL = ModelSpec(64, 1, 1, mlp_dim=128, architecture="stacked")
WORKLOAD = Workload(
    RunSpec(model=MODEL, data=DataSpec(frames=2), batch_size=2, precision="bfloat16"),
    {"exp": (4, 12)},
    {"exp": ("u",)},
)


@pytest.fixture
def hopper(monkeypatch):
    monkeypatch.setattr(arithmetic, "_is_hopper", lambda _: True)


@pytest.fixture
def stand_ins(monkeypatch):
    """Plain kernels in place of the fused ones, with a chosen error. They compile quickly."""

    def use(error):
        monkeypatch.setattr(fused_attention, "attention", attention.attention)
        monkeypatch.setattr(fused_mlp, "mlp", lambda *given: mlp.mlp(*given) * (1 + error))

    return use


def train(store, run):
    """It leaves out the finishing, in which the kernels play no part."""
    config = get_config("exp_only", "stacked")
    flags = (
        *tiny("stacked"),
        *COVERED,
        "--config.precision=bfloat16",
        f"--config.data.store={store}",
    )
    override(config, dict(flag.removeprefix("--config.").split("=") for flag in flags))
    with mock.patch("simreal_jax.training.run.finish"):
        simreal_jax.train(config, run)
    return json.loads((run / "run.json").read_text())["kernels"]


def test_a_run_goes_on_after_a_failed_trial_and_keeps_the_result_of_a_passed_one(
    hopper, stand_ins, monkeypatch, caplog, pair, tmp_path
):
    caplog.set_level("INFO", "simreal_jax")
    plain, fused = tmp_path / "plain", tmp_path / "fused"
    assert train(pair, plain) == "plain"  # a CPU cannot compile them
    (line,) = (line for line in caplog.messages if "Leaving out" in line)
    assert "their trial failed" in line

    monkeypatch.setattr(trial, "objection", lambda _: "")
    assert train(pair, unfinished(plain, tmp_path / "still plain", 4)) == "plain"
    stand_ins(error=2**-7)
    assert train(pair, fused) == "fused"
    monkeypatch.setattr(trial, "objection", None)
    assert train(pair, unfinished(fused, tmp_path / "still fused", 4)) == "fused"
    assert logged(fused, "loss/exp") != logged(plain, "loss/exp")
    np.testing.assert_allclose(logged(fused, "loss/exp"), logged(plain, "loss/exp"), rtol=2**-8)

    monkeypatch.undo()
    assert train(pair, unfinished(fused, tmp_path / "moved to a CPU", 4)) == "plain"
    assert "they need an H100" in caplog.text


def test_the_trial_wants_agreement_and_speed(monkeypatch, stand_ins):
    monkeypatch.setattr(trial, "_TIMED_UPDATES", 1)
    measure, known = trial._gradient, {}

    def once(workload):
        if (key := repr(workload)) not in known:
            known[key] = measure(workload)
        return known[key]

    monkeypatch.setattr(trial, "_gradient", once)
    with interpreted():
        assert trial.compare(WORKLOAD, extra_work=0) == ""
        assert "times as long" in trial.compare(WORKLOAD, extra_work=1e6)
    stand_ins(error=0.3)
    joint = Workload(WORKLOAD.spec, dict.fromkeys(DOMAINS, (4, 12)), dict.fromkeys(DOMAINS, ("u",)))
    assert "differs" in trial.compare(joint, extra_work=0)


def test_a_trial_that_hangs_or_crashes_is_an_objection(monkeypatch):
    monkeypatch.setattr(trial.sys, "executable", "false")
    assert "crashed" in trial.objection(WORKLOAD)
    monkeypatch.undo()
    monkeypatch.setattr(trial, "_LIMIT_SECONDS", 0.01)
    assert "did not end" in trial.objection(WORKLOAD)


def test_one_hosts_objection_holds_for_all(hopper, monkeypatch):
    monkeypatch.setattr(trial, "objection", lambda _: "")
    assert arithmetic.settled(WORKLOAD).spec.kernels == "fused"
    monkeypatch.setattr(hosts, "all_agree", lambda _: False)
    assert arithmetic.settled(WORKLOAD).spec.kernels == "plain"


@pytest.mark.parametrize(
    ("capability", "settings", "kernels"),
    [
        ("9.0", {}, "fused"),
        ("9.0", {"kernels": "plain"}, "plain"),
        ("9.0", {"precision": "float32"}, "plain"),
        ("9.0", {"model": ModelSpec(heads=2)}, "plain"),
        ("9.0", {"model": ModelSpec(architecture="unet")}, "plain"),
        ("8.0", {}, "plain"),
    ],
)
def test_what_the_fused_kernels_cover(capability, settings, kernels):
    gpu = types.SimpleNamespace(platform="gpu", device_kind="GPU", compute_capability=capability)
    workload = Workload(RunSpec(**settings), {}, {})
    assert arithmetic.fused_if_possible(workload, gpu).spec.kernels == kernels


def test_fused_kernels_are_refused_where_they_cannot_run(refused, pair, tmp_path):
    arguments = command("joint", pair, tmp_path / "run", "--config.kernels=fused")
    assert "Set --config.kernels=auto" in refused(*arguments)


@pytest.mark.parametrize(
    ("words", "units", "recorded", "expected"),
    [
        ("Ti", ["avx512_bf16"], (), "bfloat16"),
        ("S,tuned", ["avx512_bf16", "amx_bf16"], (), "bfloat16"),
        ("Ti", [], (), "float32"),
        ("nano", ["avx512_bf16"], (), "float32"),
        ("Ti,fno", ["avx512_bf16"], (), "float32"),
        ("Ti", ["avx512_bf16"], ("float32", "plain"), "float32"),  # a run resumes
        ("Ti", [], ("bfloat16", "plain"), "bfloat16"),
    ],
)
def test_the_precision_that_auto_picks_on_a_cpu(monkeypatch, words, units, recorded, expected):
    monkeypatch.setattr(arithmetic, "cpu_bfloat16", lambda: units)
    workload = Workload(check(get_config("exp_only", words)), WORKLOAD.grids, WORKLOAD.fields)
    assert arithmetic.settled(workload, *recorded).spec.precision == expected


@pytest.mark.parametrize(("capability", "expected"), [("7.5", "float32"), ("8.6", "bfloat16")])
def test_the_precision_that_auto_picks_on_a_gpu(monkeypatch, capability, expected):
    gpu = types.SimpleNamespace(platform="gpu", device_kind="GPU", compute_capability=capability)
    monkeypatch.setattr(arithmetic.jax, "local_devices", lambda: [gpu])
    assert arithmetic.settled(WORKLOAD.using(precision="auto")).spec.precision == expected
