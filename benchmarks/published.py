"""Times one update of Poseidon or Walrus on a CPU, beside the original in each of its modes.

    python benchmarks/published.py poseidon OTHER/bin/python CHECKOUT

CHECKOUT holds camlab-ethz/poseidon or PolymathicAI/walrus_steering. OTHER is an environment with
PyTorch, einops and transformers 4.29.2. Each program trains on one synthetic window at size Ti,
with Adam. They take turns at being timed, so that a machine whose speed drifts slows them alike.
Compiling the original for the first time can take twenty minutes.
"""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import time
from unittest.mock import Mock

ROUNDS, CALLS = 15, 5
FRAMES, SIDE, FIELDS = 10, 64, 3


def ours(name, precision):
    """A function that makes one update."""
    from simreal_jax.cli.process import set_up_process

    set_up_process()
    import jax
    import optax

    from simreal_jax.config.specs import ModelSpec
    from simreal_jax.models.architectures import build_network
    from simreal_jax.models.network import initial_params

    spec = ModelSpec(256, 4, 4, mlp_dim=1024, patch=4, architecture=name)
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


def poseidon(checkout):
    """The original, and a function that makes one pass for each lead time."""
    sys.path.insert(0, checkout)
    import torch
    from scOT.model import ScOT, ScOTConfig

    levels = {"depths": [4] * 4, "num_heads": [1, 1, 2, 4], "skip_connections": [2, 2, 2, 0]}
    others = {"window_size": 16, "drop_path_rate": 0.0, "use_conditioning": True}
    model = ScOT(ScOTConfig(SIDE, 4, FRAMES * FIELDS, FIELDS, 32, **levels, **others))
    x = torch.randn(1, FRAMES * FIELDS, SIDE, SIDE).repeat(FRAMES, 1, 1, 1)
    leads = torch.linspace(0.1, 1, FRAMES)
    return model, lambda: model(x, leads).output


def walrus(checkout):
    """Only the original's blocks, on our 17×17 tokens. Its encoder and decoder would add time."""
    sys.path.insert(0, f"{checkout}/walrus_steering")
    sys.modules |= dict.fromkeys(["timm.layers", "walrus_steering.models.isotropic_model"], Mock())
    import torch
    from walrus_steering.models.spatial_blocks.full_attention import FullAttention
    from walrus_steering.models.temporal_blocks.axial_time_attention import AxialTimeAttention

    times = [AxialTimeAttention(256, 4, causal_in_time=True) for _ in range(4)]
    views = [FullAttention(256, 4) for _ in times]
    tokens = torch.randn(FRAMES, 256, 17, 17, 1, requires_grad=True)

    def forward(x=tokens):
        for in_time, in_view in zip(times, views, strict=True):
            x = in_view(in_time(x[:, None])[0][:, 0], None, None)[0]
        return x[-1]

    return torch.nn.ModuleList(times + views), forward


def original(model, forward, precision, compiled):
    import torch

    adam = torch.optim.Adam(model.parameters(), 1e-4, fused=True)
    target = torch.randn_like(forward())

    def loss():
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bfloat16"):
            return ((forward().float() - target) ** 2).mean()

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


def compare(name, python, checkout):
    children, times = {}, {}
    settings = os.environ | {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": settings}
    for case in itertools.product(("ours", "eager", "compiled"), ("bfloat16", "float32")):
        program = sys.executable if "ours" in case else python
        command = [program, __file__, name, python, checkout, "--case", *case]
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
    originals = {"poseidon": poseidon, "walrus": walrus}
    parser.add_argument("name", choices=originals)
    parser.add_argument("python", metavar="OTHER/bin/python")
    parser.add_argument("checkout", metavar="CHECKOUT")
    parser.add_argument("--case", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if not args.case:
        compare(args.name, args.python, args.checkout)
    elif "ours" in args.case:
        serve(ours(args.name, args.case[1]))
    else:
        serve(original(*originals[args.name](args.checkout), args.case[1], "compiled" in args.case))
