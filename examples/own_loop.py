"""A training loop written by hand, on the package's batches and objective.

    python examples/own_loop.py [STORE [STEPS]]

It tries an idea that no protocol has: the simulation's weight fades from 1 to 0.1.
"""

import sys

import jax
import optax

import simreal_jax


def main(store="", steps=300):
    config = simreal_jax.config.get_config("joint", "tuned")
    config.data.store, config.data.frames, config.model.depth = store, 4, 1
    problem, steps = simreal_jax.Problem(config), int(steps)
    optimizer = optax.adamw(optax.cosine_decay_schedule(config.learning_rate, steps))

    @jax.jit
    def update(params, state, batches, weights):
        gradient, risks = problem.objective.gradient(params, batches, weights)
        changes, state = optimizer.update(gradient, state, params)
        return optax.apply_updates(params, changes), state, risks

    params, state = problem.params, optimizer.init(problem.params)
    print("Validation RMSE before:", problem.validate(params)["balanced"]["rmse"])
    sim, exp = problem.batches("sim"), problem.batches("exp")
    for step in range(steps):
        batches, weights = (
            {"sim": next(sim), "exp": next(exp)},
            {"sim": 0.1 ** (step / steps), "exp": 1.0},
        )
        params, state, risks = update(params, state, batches, weights)
        if step % 50 == 0:
            print(f"step {step}: R_sim {risks['sim']:.3g}, R_exp {risks['exp']:.3g}")
    print("Validation RMSE after:", problem.validate(params)["balanced"]["rmse"])


if __name__ == "__main__":
    main(*sys.argv[1:])
