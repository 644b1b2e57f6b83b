"""The most updates a second that the host can feed to a device, at the shapes of `joint:lab`.

    python benchmarks/ceiling.py [--json]

Both cases are real runs on the built-in turbulence, and the figures are those of their own logs.
With a network that does nothing, the step still cleans and augments its batches, on this CPU.
"""

import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
from clu.metrics import Average
from report import show

import simreal_jax
from simreal_jax.models.network import Network
from simreal_jax.runs.curves import curve
from simreal_jax.training.step import Step

UPDATES = 3000


class Idle(Network):
    is_convolutional = True

    @nn.compact
    def __call__(self, x, slots, seeds=None):
        return self.param("gain", nn.initializers.zeros, ()) * x[..., : len(slots)]


def idle_step(_, state, losses, batches):
    """It reads one value of each array, so that all of them must arrive."""
    for domain, batch in batches.items():
        value = sum(jax.numpy.isnan(x.ravel()[0]) for x in jax.tree.leaves(batch))
        losses = losses | {domain: losses[domain].merge(Average.from_model_output(1.0 * value))}
    return state, losses


def rate(case: str) -> dict[str, Any]:
    config = simreal_jax.config.get_config("joint", "lab,turbulence")
    config.model.architecture, config.lab.ensemble = "ceiling:Idle", False
    config.steps = config.validate_every = config.checkpoint_every = UPDATES
    with tempfile.TemporaryDirectory() as run:
        simreal_jax.train(config, run)
        logged = ("updates_per_second", "data_wait_share")
        return {"case": case} | {n: statistics.median(curve(Path(run), n).values()) for n in logged}


def main() -> None:
    rows = [rate("a network that does nothing")]
    Step.__call__ = idle_step
    rows.append(rate("a step that does nothing"))
    show(rows, {}, "--json" in sys.argv)


if __name__ == "__main__":
    main()
