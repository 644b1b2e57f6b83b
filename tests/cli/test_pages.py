"""The entry points start again with huge pages, once, and only as their own process."""

import os
import platform
import subprocess
import sys

import pytest

PROGRAM = """
import os, sys
from simreal_jax.cli.pages import use_huge_pages
print("started", flush=True)
{}
use_huge_pages()
print(os.environ["GLIBC_TUNABLES"], sys.argv[1:], sys.stdin.read())
"""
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
