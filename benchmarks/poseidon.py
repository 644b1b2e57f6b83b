"""Times one update of Poseidon with Adam on a CPU, beside the original in each of its modes.

    python benchmarks/poseidon.py OTHER/bin/python CHECKOUT

CHECKOUT holds camlab-ethz/poseidon, and OTHER is an environment with PyTorch, einops and
transformers 4.29.2. Each program takes one synthetic window at size Ti, and makes one pass for each
lead time. They take turns at being timed, so that a machine whose speed drifts slows them alike.
"""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import time

ROUNDS, CALLS = 15, 5
FRAMES, SIDE, FIELDS = 10, 64, 3


def ours(precision):
    """A function that makes one update."""
    from simreal_jax.cli.process import set_up_process

    set_up_process()
    import jax
    import optax

    from simreal_jax.config.specs import ModelSpec
    from simreal_jax.models.architectures import build_network
    from simreal_jax.models.network import initial_params

    spec = ModelSpec(256, 4, 4, mlp_dim=1024, patch=4, architecture="poseidon")
    network, adam = build_network(spec, FRAMES, FIELDS, precision), optax.adam(1e-4)
    params = initial_params(network, 0, FIELDS)
    x, target = jax.random.normal(jax.random.key(0), (2, 1, FRAMES, SIDE, SIDE, FIELDS))

    def loss(params, x, target):
        return ((network.apply({"params": params}, x, range(FIELDS)) - target) ** 2).mean()

    @jax.jit(donate_argnums=(0, 1))
    def step(params, moments, x, target):
        changes, moments = adam.update(jax.grad(loss)(params, x, target), moments)
        return optax.apply_updates(params, changes), moments

    state = [params, adam.init(params)]

    def update():
        state[:] = jax.block_until_ready(step(*state, x, target))

    return update


def original(precision, compiled):
    import torch
    from scOT.model import ScOT, ScOTConfig

    levels = {"depths": [4] * 4, "num_heads": [1, 1, 2, 4], "skip_connections": [2, 2, 2, 0]}
    others = {"window_size": 16, "drop_path_rate": 0.0, "use_conditioning": True}
    model = ScOT(ScOTConfig(SIDE, 4, FRAMES * FIELDS, FIELDS, 32, **levels, **others))
    adam = torch.optim.Adam(model.parameters(), 1e-4, fused=True)
    x = torch.randn(1, FRAMES * FIELDS, SIDE, SIDE).repeat(FRAMES, 1, 1, 1)
    target, leads = torch.randn(FRAMES, FIELDS, SIDE, SIDE), torch.linspace(0.1, 1, FRAMES)

    def loss():
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bfloat16"):
            return ((model(x, leads).output.float() - target) ** 2).mean()

    loss = torch.compile(loss, dynamic=False) if compiled else loss

    def update():
        adam.zero_grad()
        loss().backward()
        adam.step()

    return update


def serve(update):
    """Prints the seconds of the first update, and then of one more round for each line of input."""
    for calls in itertools.chain([1], (CALLS for _ in sys.stdin)):
        start = time.perf_counter()
        for _ in range(calls):
            update()
        print((time.perf_counter() - start) / calls, flush=True)


def compare(python, checkout):
    children, times = {}, {}
    settings = os.environ | {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": settings}
    for case in itertools.product(("ours", "eager", "compiled"), ("bfloat16", "float32")):
        program = sys.executable if "ours" in case else python
        command = [program, __file__, python, checkout, "--case", *case]
        children[case] = subprocess.Popen(command, 0, **pipes)
        times[case] = [float(children[case].stdout.readline())]
    for case in [*children] * ROUNDS:
        children[case].stdin.write(b"\n")
        times[case].append(float(children[case].stdout.readline()))
    for case, (first, *rounds) in times.items():
        children[case].communicate()
        low, middle, high = statistics.quantiles(rounds)
        print(*case, f"{middle:.3f} s, quartiles {low:.3f} and {high:.3f}, first {first:.0f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("python", metavar="OTHER/bin/python")
    parser.add_argument("checkout", metavar="CHECKOUT")
    parser.add_argument("--case", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.case:
        mode, precision = args.case
        sys.path.insert(0, args.checkout)
        serve(ours(precision) if mode == "ours" else original(precision, mode == "compiled"))
    else:
        compare(args.python, args.checkout)
