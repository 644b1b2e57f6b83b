"""Trains your own network with your own loss, and then forecasts from an xarray Dataset.

    python examples/own_network.py [STORE [STEPS]]

Without a store, it uses the built-in synthetic wakes. Run it again, and it resumes.
"""

import sys

import flax.linen as nn
import optax
import xarray

import simreal_jax
from simreal_jax.models.channels import FromFields, ToFields, as_channels, as_frames


class SmallConvolution(simreal_jax.Network):
    width: int = 16  # config.model.options = ("width=32",) would change it

    @nn.compact
    def __call__(self, x, slots, seeds=None):
        """x is (batch, time, y, x, planes), and the result has one plane for each slot."""
        hidden = FromFields(self.spec, self.width)(as_channels(x), slots)
        hidden += nn.gelu(nn.Conv(self.width, (3, 3))(hidden))
        return as_frames(ToFields(self.spec, x.shape[1])(hidden, slots))


def huber(prediction, target):
    """A spurious vector pulls less on this loss than on the squared error."""
    return optax.huber_loss(prediction, target, delta=0.5)


def main(store="", steps=300):
    config = simreal_jax.config.get_config("joint", "tuned")
    config.data.store, config.data.frames, config.steps = store, 4, int(steps)
    config.model.architecture = "own_network:SmallConvolution"
    config.loss = "own_network:huber"
    results = simreal_jax.train(config, "runs/own_network")
    print("Balanced RMSE:", results["stages"][-1]["balanced"]["rmse"])
    print("Persistence:  ", results["baselines"]["persistence"]["balanced"]["rmse"])

    data = simreal_jax.open_store(results["data"]["store"])
    fields = data.read("exp", data.names("exp")[0], 0, 4)
    past = xarray.Dataset({name: (("time", "y", "x"), x) for name, x in fields.items()})
    model = simreal_jax.load("runs/own_network")
    print(model.predict(past.transpose("x", "y", "time"), frames=12))


if __name__ == "__main__":
    main(*sys.argv[1:])
