"""A command loads only the heavy libraries that it uses."""

import subprocess
import sys

import numpy as np

from tests.support import vortices

PROGRAM = """
import contextlib, sys
from simreal_jax.cli.app import main
for command in sys.argv[1:]:
    with contextlib.redirect_stdout(sys.stderr), contextlib.suppress(SystemExit):
        main(command.split())
    print(*sys.modules)
"""
FOR_NETWORKS = {"jax", "flax", "optax", "orbax", "grain"}


def test_each_command_adds_only_what_it_needs(tmp_path):
    t, y, x = 0.1 * np.arange(4), 0.15 * np.arange(8), 0.12 * np.arange(8)
    np.savez(tmp_path / "in.npz", t=t, y=y, x=x, u=vortices(t, y, x)["u"])
    unused = {
        "--help": {"numpy", "scipy", "matplotlib", "jinja2", "tqdm"},
        "reconstruct in.npz --out out.npz": {"tensorstore", "scipy.spatial", "jinja2"},
        "import in.npz --store store --domain exp": {"scipy.spatial"},
        "inspect store": set(),
    }
    call = [sys.executable, "-c", PROGRAM, *unused]
    lines = subprocess.check_output(call, text=True, cwd=tmp_path).splitlines()
    assert (tmp_path / "out.png").exists() and (tmp_path / "store-inspect.png").exists()
    for (command, modules), line in zip(unused.items(), lines, strict=True):
        assert not (FOR_NETWORKS | modules) & set(line.split()), command
