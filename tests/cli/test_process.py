"""The entry points start again with huge pages, once, and only as their own process."""

import os
import platform
import subprocess
import sys
from importlib.util import find_spec

import pytest

PROGRAM = """
import os, sys
from simreal_jax.cli.process import set_up_process
print("started", flush=True)
{}
set_up_process()
print(os.environ["GLIBC_TUNABLES"], sys.argv[1:], sys.stdin.read())
"""
EFFORT = "--xla_backend_optimization_level"
OTHER, OFF = "glibc.malloc.top_pad=4096", "glibc.malloc.hugetlb=0"


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the setting is glibc's")
@pytest.mark.parametrize(
    ("tunables", "line", "expected"),
    [
        (OTHER, "", f"started\n{OTHER}:glibc.malloc.hugetlb=1 ['a b']"),
        (OFF, "", f"{OFF} ['a b']"),
        (OTHER, "sys.argv = ['simreal', 'train']", f"{OTHER} ['train']"),
    ],
)
def test_the_restart_keeps_the_arguments_the_input_and_the_users_choice(tunables, line, expected):
    command = [sys.executable, "-c", PROGRAM.format(line), "a b"]
    environment = os.environ | {"GLIBC_TUNABLES": tunables}
    output = subprocess.check_output(command, input="input", env=environment, text=True)
    assert output == f"started\n{expected} input\n"


@pytest.mark.parametrize(
    ("given", "has_a_gpu", "expected"),
    [("", False, f"{EFFORT}=1"), (f"{EFFORT}=3", False, f"{EFFORT}=3"), ("", True, "")],
)
def test_only_a_cpu_compiles_with_less_effort(tmp_path, given, has_a_gpu, expected):
    if has_a_gpu:
        (tmp_path / "jax_plugins").mkdir()
    elif any(map(find_spec, ["jax_plugins", "libtpu"])):
        pytest.skip("needs a JAX without accelerators")
    program = PROGRAM.format("").replace("GLIBC_TUNABLES", "XLA_FLAGS")
    environment = os.environ | {"XLA_FLAGS": given}
    output = subprocess.check_output(
        [sys.executable, "-c", program], input="", env=environment, text=True, cwd=tmp_path
    )
    assert output == f"started\n{expected} [] \n"
