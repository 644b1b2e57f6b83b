import dataclasses
import json
import types

import jax
import numpy as np
import pytest

from simreal_jax.cli.app import main
from simreal_jax.config.specs import DataSpec, ModelSpec, RunSpec
from simreal_jax.config.stages import stages_of
from simreal_jax.data import pipeline
from simreal_jax.models.network import initial_params
from simreal_jax.models.networks.morph import Morph
from simreal_jax.parallel import planning
from simreal_jax.parallel.compilation import compile_lowered
from simreal_jax.sources.realpdebench.catalogue import FLOW
from simreal_jax.training import fit
from simreal_jax.training.workload import Workload
from tests.support import TINY


def test_model_flops_are_just_under_what_xla_counts():
    model = Morph(ModelSpec(depth=1))
    shapes = jax.eval_shape(lambda: initial_params(model, 0))
    gradient = jax.grad(lambda p, x: (model.apply({"params": p}, x) ** 2).sum())
    x = jax.ShapeDtypeStruct((1, 20, 64, 128, 3), np.float32)
    counted = jax.jit(gradient).lower(shapes, x).cost_analysis()["flops"]
    assert 0.93 < 6 * model.multiplications(20, (64, 128), 3) / counted < 1


@pytest.mark.parametrize(
    ("devices", "batch", "frames", "shape"),
    [
        (4, 6, 20, (2, 2)),
        (8, 6, 20, (2, 4)),
        (4, 3, 20, (1, 4)),
        (8, 3, 20, (2, 4)),
        (4, 8, 20, (4, 1)),
    ],
)
def test_frames_are_split_rather_than_devices_left_idle(monkeypatch, devices, batch, frames, shape):
    monkeypatch.setattr(pipeline, "Mesh", lambda devices, _: devices.shape)
    assert pipeline.data_mesh(batch, frames, list(range(devices))) == shape


def test_an_accelerator_takes_as_many_windows_as_its_memory_holds(monkeypatch):
    tpu, mesh = types.SimpleNamespace(platform="tpu"), types.SimpleNamespace(shape={"frames": 1})
    monkeypatch.setattr(planning, "data_mesh", lambda *_: mesh)

    def windows(model, memory):
        spec = RunSpec(model=model, data=DataSpec(frames=20))
        workload = Workload(spec, dict.fromkeys(FLOW, (64, 128)), FLOW)
        return workload.step(*stages_of(spec), [tpu], memory).layout.micro_batch

    large = dataclasses.replace(ModelSpec(), dim=768, depth=8, heads=12)
    assert windows(large, 16e9) == 1 < 6 <= windows(ModelSpec(), 16e9) < windows(ModelSpec(), 64e9)
    assert windows(large, 0) == 6  # this device does not say how much memory it has


def test_fit_compares_the_compiled_step_with_the_memory(monkeypatch, capsys, pair):
    """A CPU stands in for the absent accelerator, whose compiler is a large extra."""
    monkeypatch.setattr(fit, "absent_devices", lambda *_: jax.devices())
    arguments = ["fit", "exp_only", *TINY, f"--config.data.store={pair}", "--device=h100", "--json"]
    main(arguments)
    (stage,) = json.loads(capsys.readouterr().out.splitlines()[-1])["stages"]
    assert stage["needed_gb"] - stage["temporaries_gb"] > 3 * 4 * 43_448 / 1e9  # weights and Adam
    with pytest.raises(SystemExit, match="1"):
        main([*arguments, f"--memory={stage['needed_gb']}"])  # of which JAX takes three quarters
    assert "does not fit" in (said := capsys.readouterr().out)
    assert "--config.precision=float32" in said  # the smaller GPU may be an old one


def test_only_a_failure_to_tile_a_matmul_is_compiled_again():
    """The second attempt reaches the real compiler, which refuses an option unknown to it."""
    lowered = jax.jit(lambda x: x @ x).lower(matrix := np.float32([[1, 2], [3, 4]]))

    def failing_with(message):
        def compile(options=None):
            if not options:
                raise jax.errors.JaxRuntimeError(message)
            return lowered.compile(options)

        return types.SimpleNamespace(compile=compile)

    untiled = failing_with("INTERNAL: Couldn't find output tile sizes that satisfy hlo: %dot.807")
    np.testing.assert_array_equal(compile_lowered(untiled)(matrix), matrix @ matrix)
    with pytest.raises(jax.errors.JaxRuntimeError, match="RESOURCE_EXHAUSTED"):
        compile_lowered(failing_with("RESOURCE_EXHAUSTED"))


def test_fit_writes_the_compiled_step_but_over_no_other_file(monkeypatch, refused, pair, tmp_path):
    monkeypatch.setattr(fit, "absent_devices", lambda *_: jax.devices())
    hlo = tmp_path / "step.txt"
    arguments = ["fit", "exp_only", *TINY, f"--config.data.store={pair}", "--device=h100"]
    main([*arguments, f"--hlo={hlo}"])
    assert fit.is_hlo(hlo)
    assert "is_scheduled=true" in hlo.read_text() and "ENTRY" in hlo.read_text()
    hlo.write_text("notes")
    assert "another --hlo" in refused(*arguments, f"--hlo={hlo}") and hlo.read_text() == "notes"
