"""Adds a physical penalty to the risk: an incompressible, planar flow has no divergence.

    python examples/divergence_penalty.py [STORE [STEPS]]

It trains with and without the penalty, and compares the forecasts. Without a store, it uses the
built-in synthetic wakes.
"""

import sys

import jax.numpy as jnp

import simreal_jax

# The risk is in standardised units, and a squared divergence in 1/time². So choose this weight for
# your own data, by the error on the validation windows.
WEIGHT = 3.0


def mean_square_divergence(fields, spacing):
    """The fields are (batch, t, y, x), in the data's units. Only a saved forecast has NaN."""
    (dy, dx), u, v = spacing, fields["u"], fields["v"]
    du_dx = (u[..., 1:-1, 2:] - u[..., 1:-1, :-2]) / (2 * dx)
    dv_dy = (v[..., 2:, 1:-1] - v[..., :-2, 1:-1]) / (2 * dy)
    return jnp.nanmean((du_dx + dv_dy) ** 2)


def penalty(fields, spacing):
    return WEIGHT * mean_square_divergence(fields, spacing)


def main(store="", steps=300):
    for name, function in (("plain", ""), ("penalised", "divergence_penalty:penalty")):
        config = simreal_jax.config.get_config("exp_only", "tuned")
        config.data.store, config.data.frames, config.steps = store, 4, int(steps)
        config.model.depth, config.penalty = 1, function
        results = simreal_jax.train(config, run := f"runs/{name}")

        data = simreal_jax.open_store(results["data"]["store"])
        info = data.info("exp", data.names("exp")[0])
        forecast = simreal_jax.load(run)(data.read("exp", info.name, 0, 4))
        spacing = [axis[1] - axis[0] if axis else 1 for axis in (info.y, info.x)]
        divergence = mean_square_divergence(forecast, spacing) ** 0.5
        rmse = results["stages"][-1]["exp"]["rmse"]
        print(f"{name}: test RMSE {rmse:.3g}, RMS divergence of one forecast {divergence:.3g}")


if __name__ == "__main__":
    main(*sys.argv[1:])
