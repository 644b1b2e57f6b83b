"""A task that the package does not know, defined in this one file."""

import jax.numpy as jnp
import numpy as np
import pytest

import simreal_jax
from simreal_jax.cli.app import main
from simreal_jax.tasks import Baseline, Task
from tests.support import command, results, waves, write_store

NOISE = 1.0


def with_noise(batch):
    """Adds a checkerboard, which stands for a camera's fixed pattern."""
    pattern = NOISE * (-1.0) ** np.indices(batch.grid).sum(0)
    return {name: x + jnp.float32(pattern) for name, x in batch.inputs.items()}


class Denoising(Task):
    summary = "remove a fixed pattern from frames"
    known_baselines = {"noisy": Baseline("Noisy input", "The input is left as it is.")}  # noqa: RUF012

    def model(self, network, statistics):
        inner = super().model(network, statistics)
        return lambda params, batch: inner(params, batch.replace(inputs=with_noise(batch)))

    def baselines(self, examples, domain):
        return {"noisy": with_noise}


def test_it_is_trained_scored_and_reported(tmp_path, capsys, refused, unrendered):
    store = write_store(tmp_path / "store", sim={"a": waves("uvp")}, exp={"b": waves("uv", seed=1)})
    keys = [f"data.task={__name__}:Denoising", "model.residual=false", "augment.withhold=0"]
    keys += ["steps=150", "checkpoint_every=150", "validate_every=150", "learning_rate=2e-2"]
    arguments = command(
        "joint:tuned", store, run := tmp_path / "run", *(f"--config.{k}" for k in keys)
    )
    main(arguments)
    assert (
        "beats the best baseline (Noisy input) on the simulation and the" in capsys.readouterr().out
    )
    found = results(run)
    assert found["baselines"]["noisy"]["exp"]["rmse"] == pytest.approx(NOISE)
    assert found["stages"][0]["exp"]["rmse"] < 0.5 * NOISE
    assert simreal_jax.evaluate(run)["stages"] == found["stages"]

    main(["report", str(run), f"--out={tmp_path}/report"])
    page = (tmp_path / "report" / "index.html").read_text()
    assert Denoising.summary in page and "beats the Noisy input baseline on the simulation" in page
    assert (tmp_path / "report" / "figures" / "frame-exp.png").exists()
    assert "another task" in refused("predict", run, store, f"--out={tmp_path}/next.npz")
    assert "no effect" in refused(*arguments, f"--workdir={tmp_path}/b", "--config.lab.cleaning")
