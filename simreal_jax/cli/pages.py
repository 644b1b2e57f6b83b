"""Huge memory pages for the process, which make an update on a CPU faster.

XLA allocates its scratch memory again in every update, and Linux then provides it 4 kB at a
time. glibc can ask for pages of 2 MB instead, but it reads that setting only as a process starts.
"""

import os
import platform
import sys

_SETTING = "glibc.malloc.hugetlb"


def use_huge_pages() -> None:
    """Starts this program again from its first line, unless the setting is already made.

    Only a program's entry point may call it, before it has read or written anything.
    """
    tunables, arguments = os.environ.get("GLIBC_TUNABLES", ""), sys.argv[1:]
    # Under `runpy`, the process may be another program, which must not start again.
    own_process = arguments and sys.orig_argv[-len(arguments) :] == arguments
    if own_process and _SETTING not in tunables and platform.libc_ver()[0] == "glibc":
        os.environ["GLIBC_TUNABLES"] = f"{tunables}:{_SETTING}=1".lstrip(":")
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
